"""What a user waits for in napari, from a click on a real control to the redrawn canvas.

Needs a display; without one, run it under ``xvfb-run -a -s "-screen 0 1600x1000x24"``.
"""

import itertools
import statistics
import time

import napari
import numpy as np
from common import BRAINWEB, cmeans, kmeans, print_table, seconds
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QOpenGLWidget

from napari_quorum.viewer.widgets.background import Background

PLUGIN = "napari-quorum"


class Window:
    """A viewer that reports how long an action takes, and how long it stops responding."""

    def __init__(self, scan=BRAINWEB):
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 768)
        [self.scan] = self.viewer.open(scan, plugin=PLUGIN)
        dock, self.run = self.viewer.window.add_plugin_dock_widget(PLUGIN, "Run")
        self.main, self.frames = dock.window(), 0
        for canvas in self.main.findChildren(QOpenGLWidget):
            canvas.frameSwapped.connect(self._count_frame)
        self.until(lambda: not self.run.compiling.busy)

    def _count_frame(self):
        self.frames += 1

    def until(self, condition):
        """Process events until ``condition`` holds; return the longest that one round took."""
        longest, deadline = 0, time.perf_counter() + 60
        while not condition():
            if (start := time.perf_counter()) > deadline:
                raise TimeoutError(self.run.background.message.text())
            QApplication.processEvents()
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.0005)
        return longest

    def rest(self):
        """Let the remaining layers and the charts finish."""
        self.until(lambda: not any(each.busy for each in self.main.findChildren(Background)))
        end = time.perf_counter() + 0.5
        self.until(lambda: time.perf_counter() > end)

    def time(self, action, is_done=lambda: True):
        """Seconds until the canvas has been redrawn with the outcome, and the longest stall."""
        QApplication.processEvents()
        start = time.perf_counter()
        action()
        stall = time.perf_counter() - start
        frames = self.frames

        def is_drawn():
            nonlocal frames
            if not is_done():
                frames = self.frames
            return self.frames > frames

        stall = max(stall, self.until(is_drawn))
        return time.perf_counter() - start, stall


def median(window, action, is_done=lambda: True, before=lambda: None, repeats=7):
    """`Window.time`, with a first go to warm up."""
    times = []
    for _ in range(1 + repeats):
        window.rest()
        before()
        times.append(window.time(action, is_done))
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def main():
    window = Window()
    run, workspace = window.run, window.run.workspace
    press_run, rows, shown = run.run_button.native.click, [], {}

    def close():
        for view in list(workspace.views):
            view.close()

    def remember():
        shown["result"] = workspace.current.result

    def has_changed():
        return workspace.current.result is not shown["result"]

    def is_complete():
        return workspace.current and not workspace.current.layers.missing()

    first = median(window, press_run, lambda: workspace.current, close, 3)
    rows.append(("Run, to the map on screen", *first, "scikit-fuzzy", 0.2))
    whole = median(window, press_run, is_complete, close, 3)
    rows.append(("Run, to all layers and the dock", *whole, "scikit-fuzzy", ""))
    again = median(window, press_run, has_changed, remember, 3)
    rows.append(("Run again, into the same layers", *again, "scikit-fuzzy", ""))

    dock = window.viewer.window.dock_widgets[f"Metrics ({PLUGIN})"]
    thetas = itertools.cycle([0.3, 0.6, 0.45])

    def move_slider():
        dock.controls.threshold.value = next(thetas)

    def toggle():
        tick = dock.members.members.cells.item(0, 0)
        is_in = tick.checkState() == Qt.CheckState.Checked
        tick.setCheckState(Qt.CheckState.Unchecked if is_in else Qt.CheckState.Checked)

    rows.append(("Change θ", *median(window, move_slider), "KMeans", 0.25))
    dock.tabs.setCurrentWidget(dock.members)
    # With one member out for good, no toggle returns to the run's own maps, which are kept.
    workspace.current.set_members(list(workspace.current.full.members)[:-1])
    rows.append(("Toggle a member", *median(window, toggle, has_changed, remember), "KMeans", 1))
    settled = median(window, toggle, lambda: not dock.members.background.busy)
    rows.append(("The same, with the uncertainty map", *settled, "KMeans", ""))
    step = median(window, dock.controls.next.native.click, repeats=len(shown["result"].members))
    rows.append(("Step to the next member", *step, "KMeans", 0.25))

    voxels = np.asarray(window.scan.data[window.scan.data > 0])
    peers = {
        "KMeans": seconds(lambda: kmeans(voxels)),
        "scikit-fuzzy": seconds(lambda: cmeans(voxels), repeats=1, warm=False),
    }
    print_table(["Peer", "Seconds"], [(name, f"{took:.2f}") for name, took in peers.items()])
    print_table(
        ["Action", "ms", "Longest stall, ms", "Peer", "Share of the peer's time", "At most"],
        [
            (name, round(1e3 * took), round(1e3 * stall), peer, f"{took / peers[peer]:.2f}", target)
            for name, took, stall, peer, target in rows
        ],
    )
    window.viewer.close()


if __name__ == "__main__":
    main()
