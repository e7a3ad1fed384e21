"""What a user waits for in napari on a 1 mm head, from a real control to the redrawn canvas.

A stall is the longest that the window did not answer, until all that the action started had ended.
Needs a display; without one, run it under ``xvfb-run -a -s "-screen 0 1600x1000x24"``.
"""

import itertools
import math
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from weakref import ref

import dask.array as da
import napari
import nibabel as nib
import numpy as np
from common import BRAINWEB, BRAINWEB_HEAD, kmeans, print_table, seconds
from napari.layers import Labels
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtTest import QTest

import napari_quorum as nq
from napari_quorum import cli
from napari_quorum.viewer.widgets.background import Background

PLUGIN = "napari-quorum"


class Window:
    """A viewer that reports how long an action takes, and how long it stops responding."""

    def __init__(self, scan=BRAINWEB_HEAD):
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1366, 768)
        [self.scan] = self.viewer.open(scan, plugin=PLUGIN)
        dock, self.run = self.viewer.window.add_plugin_dock_widget(PLUGIN, "Run")
        self.main, self.beats = dock.window(), []
        self.canvas = self.main.findChild(QOpenGLWidget)
        self._heart = QTimer(self.main)  # it beats whenever a key would get through
        self._heart.timeout.connect(self._beat)
        self._heart.start(4)
        self.rest()

    def _beat(self):
        self.beats.append((time.perf_counter(), time.thread_time()))

    def until(self, condition):
        """Process events until ``condition`` holds."""
        deadline, loop = time.perf_counter() + 300, QEventLoop()

        def check():
            if condition() or time.perf_counter() > deadline:
                loop.quit()

        self._heart.timeout.connect(check)
        loop.exec()
        self._heart.timeout.disconnect(check)
        if time.perf_counter() > deadline:
            raise TimeoutError([each.message.text() for each in self.main.findChildren(Background)])

    def rest(self):
        """Wait until nothing has been at work for half a second."""
        end = time.perf_counter() + 0.5

        def is_idle():
            nonlocal end
            if any(each.busy for each in self.main.findChildren(Background)):
                end = time.perf_counter() + 0.5
            return time.perf_counter() > end

        self.until(is_idle)

    def time(self, action, is_done=lambda: True):
        """Seconds until the outcome is drawn; the longest stall; and its CPU time."""
        self.beats, drawn = [], []

        def on_frame():
            if is_done():
                drawn.append(time.perf_counter())

        self._beat()
        action()
        self.canvas.frameSwapped.connect(on_frame)
        self.until(is_done)
        self.canvas.update()  # in case nothing else asks for a frame
        self.until(lambda: drawn)
        self.canvas.frameSwapped.disconnect(on_frame)
        took = drawn[0] - self.beats[0][0]
        self.rest()
        return took, *np.diff(self.beats, axis=0).max(axis=0)

    def median(self, action, is_done=lambda: True, before=lambda: None, repeats=5):
        """`time`, once all has been done before."""
        times = []
        for _ in range(repeats):
            before()
            self.rest()
            times.append(self.time(action, is_done))
        return [statistics.median(column) for column in zip(*times, strict=True)]

    def key(self, key):
        return partial(QTest.keyClick, self.main, key)


def one_scan(window):
    """Each action, the first time and from then on."""
    workspace, dims, before = window.run.workspace, window.viewer.dims, {}

    def is_shown(key):
        layer = workspace.current and workspace.current.layers.get(key)
        return bool(layer and layer.visible)

    def remember():
        before["result"] = ref(workspace.current.result)  # a user at the window holds none

    def has_changed():
        return workspace.current.result is not before["result"]()

    def both(name, action, is_done=lambda: True, prepare=lambda: None):
        prepare()
        window.rest()
        return name, window.time(action, is_done), window.median(action, is_done, prepare)

    def has_all_layers():
        return is_shown("doubt") and not workspace.current.layers.missing()

    def close():
        workspace.current.close()

    press_run = window.run.run_button.native.click
    first = window.time(press_run, has_all_layers)
    yield "Run, to all layers", first, window.median(press_run, has_all_layers, close)
    later = window.median(press_run, partial(is_shown, "doubt"), close, 3)
    yield "Run, to the overview", (math.nan,) * 3, later
    remember()
    yield (
        "Run again",
        window.time(press_run, has_changed),
        window.median(press_run, has_changed, remember, 3),
    )
    view, dock = workspace.current, workspace.open_dock()
    yield both("Change the slice", lambda: dims.set_current_step(0, dims.current_step[0] + 1))
    yield both("A step of the tour", window.key("n"), partial(is_shown, "answers"))
    yield both(
        "Take a member's answer",
        window.key("t"),
        has_changed,
        lambda: (view.next_place(), remember()),
    )
    yield both("Undo", window.key("u"), has_changed, remember)

    dock.page("Review").brush.classes[2].click()
    spots = (window.canvas.rect().center() + QPoint(25 * i, 15) for i in itertools.count(-3))

    def stroke():
        QTest.mouseClick(window.canvas, Qt.MouseButton.LeftButton, pos=next(spots))

    yield both("A stroke of the brush", stroke, has_changed, remember)
    view.set_brush(None)
    view.end_tour()
    thetas = itertools.cycle([0.3, 0.6, 0.45])
    yield both("Change θ", lambda: setattr(dock.controls.threshold, "value", next(thetas)))
    yield both("Step to the next member", window.key("."), partial(is_shown, "member"))
    view.show("overview")
    yield both("Hide or show the labels", window.key("h"))
    view.show("overview")
    for name, button in {"grid": dock.controls.grid, "3-D": dock.controls.volume}.items():
        click = button.click
        yield both(f"Show the {name} view", click, partial(is_shown, name), view.show_slices)
        yield both("and leave it", click, partial(is_shown, "doubt"), partial(view.show, name))
    dock.tabs.setCurrentWidget(dock.page("Members"))

    def toggle():
        tick = dock.page("Members").members.cells.item(0, 0)
        is_in = tick.checkState() == Qt.CheckState.Checked
        tick.setCheckState(Qt.CheckState.Unchecked if is_in else Qt.CheckState.Checked)

    yield both("Toggle a member", toggle, has_changed, remember)
    dock.tabs.setCurrentWidget(dock.page("Review"))


def napari_alone(window):
    """Seconds that napari takes to add copies of the result's layers, hidden and with no redraw."""
    layers = window.run.workspace.current.layers.values()
    arrays = [(each.data, isinstance(each, Labels)) for each in layers]
    viewer = napari.Viewer()

    def add():
        for array, is_labels in arrays:
            (viewer.add_labels if is_labels else viewer.add_image)(array, visible=False)

    taken = seconds(add, 1, warm=False)
    viewer.close()
    return len(arrays), taken


def study(window, scan, folder):
    """Copies of the scan with unlike shapes, as every layer must then be moved."""
    image = nib.load(scan)
    for i in range(5):
        nib.save(image.slicer[i:, i:], folder / f"{i}.nii")
    cli.main(["segment", *map(str, folder.glob("*.nii")), "-o", str(folder / "out"), "--quiet"])
    window.viewer.layers.clear()
    window.run.opener.open([folder / "out"])
    window.rest()
    review, before = window.run.workspace.review, {}

    def remember():
        before["name"] = review.name

    step = window.key(Qt.Key.Key_PageDown), lambda: review.name != before["name"]
    remember()
    return "The next subject of a study", window.time(*step), window.median(*step, remember, 3)


def lazy_result(window, folder):
    """27 brains, too many for memory. Each step goes far enough to need other chunks."""
    tiled = da.tile(da.from_array(np.asarray(nq.load(BRAINWEB).data)), (3, 3, 3))
    nq.segment(tiled, contrast=None).save(folder / "lazy")
    window.run.workspace.review.close()
    window.run.opener.open([folder / "lazy"])
    window.rest()
    viewer, slices = window.viewer, itertools.count(30, 85)

    def step():
        viewer.dims.set_current_step(0, next(slices))

    def is_read():
        return all(layer.loaded for layer in viewer.layers if layer.visible)

    return (
        "A slice of a large lazy result",
        window.time(step, is_read),
        window.median(step, is_read),
    )


def main(scan=BRAINWEB_HEAD):
    window = Window(scan)
    steps = one_scan(window)
    rows = [next(steps)]
    n_layers, adding = napari_alone(window)
    rows += steps
    result = window.run.workspace.current.full
    voxels = result.source.data[result.labels > 0]
    in_python = seconds(partial(nq.segment, result.source), 3)
    with tempfile.TemporaryDirectory() as folder:
        rows.append(study(window, scan, Path(folder)))
        rows.append(lazy_result(window, Path(folder)))
        window.viewer.close()
    peer = seconds(lambda: kmeans(voxels), 3)
    first, later = (1e3 * (times[0] - in_python) for times in rows[0][1:])
    print(f"One KMeans on the brain's voxels: {1e3 * peer:.0f} ms")
    print(f"The run in Python: {1e3 * in_python:.0f} ms")
    print(f"Run to all layers takes {first:.0f} ms more at first, and {later:.0f} ms later")
    print(f"napari alone takes {1e3 * adding:.0f} ms to add those {n_layers} layers\n")
    print_table(
        ["Action", "ms, first / later", "Longest stall", "Its CPU time", "Share of one KMeans"],
        [
            (
                name,
                *(
                    f"{1e3 * a:.0f} / {1e3 * b:.0f}".replace("nan", "-")
                    for a, b in zip(first, later, strict=True)
                ),
                f"{later[0] / peer:.2f}",
            )
            for name, first, later in rows
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
