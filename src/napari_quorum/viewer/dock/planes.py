"""The Planes dock, which shows the planes through the crosshair that the canvas does not show."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.components import ViewerModel
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QWidget

from napari_quorum.charts import render
from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.viewer.dock.overlay import Overlay, draw_crosshair, draw_sides, draw_text
from napari_quorum.viewer.scene import slices
from napari_quorum.viewer.scene.navigation import ORDERS, move_crosshair
from napari_quorum.viewer.scene.placement import GRID, Placement, plane_titles
from napari_quorum.viewer.state.probe import describe_position
from napari_quorum.viewer.widgets import layout
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.events import Delay, listen
from napari_quorum.viewer.workspace import Workspace

_AFTER_CANVAS_MS = 5
"""The planes are drawn this long after a change, so that the canvas is drawn first."""
_MARGIN = 1.08
"""A pane shows this much more than the box around the mask."""
_HEIGHT = 2 / 7
"""The fraction of the window's height that the dock takes at first."""
_REDRAWN_BY = {
    *("inserted", "removed", "reordered", "visible", "data", "labels_update", "paint"),
    *("colormap", "contrast_limits", "gamma", "opacity", "blending", "contour", "scale"),
    *("translate", "affine"),
}


class Pane(QWidget):
    """One plane. A click moves the crosshair or paints, and the wheel changes the slice."""

    def __init__(self, workspace: Workspace, plane: str) -> None:
        super().__init__()
        self.plane, self._canvas, self._viewer = plane, workspace.canvas, workspace.viewer
        self.title = plane.title()
        self.window_: slices.Window | None = None
        """The rectangle that the pane shows. Qt already uses the name `window`."""
        self.pixels: Array = np.zeros((1, 1, 3), np.uint8)
        self._drag = ExitStack()
        self._last: Floats = np.zeros(0)
        self._is_pressed = False
        self.setMinimumSize(80, 80)
        self.setMouseTracking(True)
        self.setToolTip("Click to move the crosshair, or to paint. Double-click to enlarge.")

    def aim(self, extent: Floats) -> slices.Window:
        """Choose the rectangle to show: a whole box, or less if the canvas is zoomed in."""
        viewer, axes = self._viewer, [axis - 3 for axis in ORDERS[self.plane][1:]]
        center, shape = np.array(viewer.dims.point), (self.height(), self.width())
        if self._is_pressed and self.window_ is not None:  # Hold still under the mouse.
            center[axes], step = self.window_.center[axes], abs(self.window_.step[0])
        else:
            (low, high), size = extent[:, axes], np.ptp(extent[:, axes], axis=0)
            step = _MARGIN * max(size / shape)
            if viewer.dims.ndisplay == 2:
                step = min(step, min(viewer.canvas.size) / viewer.scene.camera.zoom / min(shape))
            half = np.minimum(step * np.array(shape), size) / 2
            center[axes] = np.clip(center[axes], low + half, high - half)
        self.window_ = slices.Window(center, tuple(axes), step * slices.directions(viewer), shape)
        return self.window_

    def paintEvent(self, _event: Any) -> None:
        height, width, _ = self.pixels.shape
        rgb: Any = self.pixels.data  # Qt takes any buffer, but its stubs name only bytes.
        painter = QPainter(self)
        painter.fillRect(self.rect(), QColor("black"))
        if self.window_ is not None and len(self._viewer.dims.point) == len(self.window_.center):
            image = QImage(rgb, width, height, 3 * width, QImage.Format.Format_RGB888)
            painter.drawImage(0, 0, image)
            row, column = self.window_.pixel_at(self._viewer.dims.point) + 0.5
            draw_crosshair(painter, self.size(), row, column)
            area, corner = self.rect().adjusted(4, 1, -4, -1), Qt.AlignmentFlag.AlignTop
            draw_text(painter, area, corner, self.title)
            draw_sides(painter, area, self._canvas.sides(self.window_.axes))
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.window_ is not None:
            self._drag.close()
            self._is_pressed, self._last = True, np.zeros(0)
            if slices.can_paint(layer := self._viewer.layers.selection.active):
                self._drag.enter_context(layer.block_history())  # One stroke is one undo.
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: Any) -> None:
        if self.window_ is None:
            return
        point = self.window_.point_at(event.position().y(), event.position().x())
        layer = self._viewer.layers.selection.active
        self._viewer.cursor.position = tuple(point.tolist())
        if self._is_pressed and slices.can_paint(layer):
            slices.paint(layer, self.window_, self._last if len(self._last) else point, point)
            self._last = point
        elif self._is_pressed:
            move_crosshair(self._viewer, point)

    def mouseReleaseEvent(self, _event: Any) -> None:
        self._is_pressed = False
        self._drag.close()

    def mouseDoubleClickEvent(self, event: Any) -> None:
        if slices.can_paint(self._viewer.layers.selection.active):
            self.mousePressEvent(event)
        else:
            self._canvas.show_plane(self.plane)

    def wheelEvent(self, event: Any) -> None:
        dims = self._viewer.dims
        if dims.ndim > 2:
            axis = dims.ndim - 3 + ORDERS[self.plane][0]
            step = int(np.sign(event.angleDelta().y()))
            dims.set_current_step(axis, dims.current_step[axis] + step)


class PlanesDock(QWidget):
    """Shows two planes while the canvas shows a slice, and all three while it shows 3-D."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace = Workspace.of(napari_viewer)
        self.panes = {plane: Pane(workspace, plane) for plane in ORDERS}
        self.position, self.reading = layout.Label(style=layout.SMALL), Background()
        self._has_been_shown = False
        self._drawn: dict[str, Any] = {}
        """For each pane that is up to date, the rectangle that it shows."""
        self._point = ()
        self._soon = Delay(self, _AFTER_CANVAS_MS, self.refresh)
        panes = layout.row(*self.panes.values(), stretch=(1, 1, 1))
        layout.stack(self, panes, self.position, self.reading).setStretch(0, 1)
        for pane in self.panes.values():
            pane.installEventFilter(self)
        dims, camera = workspace.viewer.dims.events, workspace.viewer.scene.camera.events
        moves = dims.point, dims.order, dims.ndisplay, camera.zoom, camera.orientation
        listen(self._soon.request, *moves)
        listen(self._redraw_soon, workspace.displayed, workspace.changed)
        listen(self._on_layers, workspace.viewer.layers.events)

    def refresh(self) -> None:
        """Draw the planes through the crosshair."""
        viewer, canvas = self.workspace.viewer, self.workspace.canvas
        dims, layers = viewer.dims, canvas.in_slices
        if not self.isVisible():
            return
        across = dims.order[-3] - dims.ndim + 3 if dims.ndisplay == 2 and dims.ndim > 2 else None
        for plane, pane in self.panes.items():
            pane.setVisible(dims.ndim > 2 and ORDERS[plane][0] != across)
        if (placement := self._placement()) is not None:
            for plane, title in plane_titles(placement.grid).items():
                self.panes[plane].title = title
        voxel = placement and describe_position(placement.grid, placement.voxel_at(dims.point))
        self.position.setText(voxel or "")
        if dims.ndim < 3 or not viewer.layers:
            return
        extent = canvas.current.extent if canvas.current else np.zeros((2, 0))
        if extent.shape[1] < 3:
            extent = viewer.layers.extent.world[:, -3:] + np.array([[-0.5], [0.5]])
        self._point, panes, jobs = dims.point, [], []
        for pane in (pane for pane in self.panes.values() if pane.isVisible()):
            window = pane.aim(extent)
            pane.update()
            rectangle = *window.center, *window.step, window.shape
            if self._drawn.get(pane.plane) != rectangle:
                self._drawn[pane.plane] = rectangle
                panes.append(pane)
                jobs.append((slices.slice_layers(layers, window), window.shape))

        def draw(_: object) -> list[Array]:
            return [render.draw(*job) for job in jobs]

        if any(is_lazy(layer.data) for slice_stack, _ in jobs for layer in slice_stack):
            self._drawn.clear()  # The next refresh may cancel this job, so it must draw them all.
            self.reading.start("", draw, lambda pictures: self._show(panes, pictures))
        else:
            self._show(panes, draw(None))

    def _show(self, panes: Sequence[Pane], pictures: Sequence[Array]) -> None:
        for pane, pixels in zip(panes, pictures, strict=True):
            pane.pixels = pixels
            pane.update()

    def _placement(self) -> Placement | None:
        """Get the placement of the topmost visible scan or result."""
        viewer, view = self.workspace.viewer, self.workspace.current
        scans = [layer for layer in viewer.layers if layer.visible and GRID in layer.metadata]
        if view is not None and (not scans or self.workspace.canvas.is_ours(scans[-1])):
            return view.layers.placement
        return Placement.of_layer(scans[-1]) if scans else None

    def _on_layers(self, event: Any) -> None:
        # napari sends "set_data" both for a new slice and for an undo. Only an undo changes voxels.
        is_undo = event.type == "set_data" and self.workspace.viewer.dims.point == self._point
        is_unseen = event.type == "inserted" and not event.value.visible
        if (event.type in _REDRAWN_BY and not is_unseen) or is_undo:
            self._redraw_soon()

    def _redraw_soon(self) -> None:
        self._drawn.clear()
        self._soon.request()

    def eventFilter(self, _watched: QObject | None, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._soon.start()
        return False

    def showEvent(self, _event: Any) -> None:
        if not self._has_been_shown and (window := layout.main_window(self)) is not None:
            self._has_been_shown = True
            layout.keep_side_docks_tall(self)
            height = int(_HEIGHT * window.height())
            window.resizeDocks([self.parent()], [height], Qt.Orientation.Vertical)
        self._show_crosshair(True)
        self._redraw_soon()

    def hideEvent(self, _event: Any) -> None:
        self._show_crosshair(False)

    def _show_crosshair(self, is_on: bool) -> None:
        if (overlay := Overlay.of(self.workspace, self)) is not None:
            overlay.has_crosshair = is_on
            overlay.refresh()
