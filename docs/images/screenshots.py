"""Make the pictures of the README and the walkthrough from the simulated brain, at 9% noise.

Needs a display; without one, run it under ``xvfb-run -a -s "-screen 0 1600x1000x24"``.
"""

import time
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from napari_quorum.viewer.widgets.background import Background

PLUGIN = "napari-quorum"


def settle():
    """Wait until the workers, the canvas and the charts have been idle for a second."""
    last_busy = time.monotonic()
    while time.monotonic() < last_busy + 1:
        start = time.monotonic()
        QApplication.processEvents()
        is_working = any(isinstance(w, Background) and w.busy for w in QApplication.allWidgets())
        if is_working or time.monotonic() > start + 0.1:
            last_busy = time.monotonic()
        time.sleep(0.005)


def shoot(viewer, name):
    settle()
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture.save(Path(__file__).with_name(f"{name}.png"), optimize=True)


def main():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    _, truth = viewer.open_sample(PLUGIN, "brain", noise=0.09)
    _, run = viewer.window.add_plugin_dock_widget(PLUGIN, "Run")
    run.form.basic["contrast"].value = "T1"
    shoot(viewer, "run")

    run.run_button.native.click()
    settle()
    dock, view = viewer.window.dock_widgets[f"Metrics ({PLUGIN})"], run.workspace.current
    spot = view.hotspots()[0]
    slice_index = view.result.grid.shape[2] // 2
    disputed = np.argwhere(view.result.diversity[:, :, slice_index] > view.result.theta)
    view.go_to((*disputed[len(disputed) // 2], slice_index))
    viewer.fit_to_view()
    shoot(viewer, "result")

    dock.tabs.setCurrentWidget(dock.places)
    settle()
    dock.places.hotspots.cells.selectRow(0)
    view.go_to(spot)
    shoot(viewer, "places")

    dock.tabs.setCurrentWidget(dock.members)
    view.show_plane("coronal")
    view.show("grid")
    shoot(viewer, "grid")

    dock.truth.truth.value = truth
    view.pin("all")
    dock.members.members.cells.item(0, 0).setCheckState(Qt.CheckState.Unchecked)
    settle()
    dock.tabs.setCurrentWidget(dock.compare)
    view.show("3-D")
    shoot(viewer, "3d")
    viewer.close()


if __name__ == "__main__":
    main()
