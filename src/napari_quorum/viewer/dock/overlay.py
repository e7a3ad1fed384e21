"""Paint the caption and the crosshair over napari's canvas, with Qt.

napari's own crosshair follows the mouse and not the planes. Its text overlays would double the time
that each change of the layers takes.
"""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QEvent, QLineF, QObject, QRect, QSize, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QWidget

from napari_quorum.viewer.scene import slices
from napari_quorum.viewer.scene.modes import GridMode
from napari_quorum.viewer.widgets.events import listen
from napari_quorum.viewer.widgets.layout import main_window
from napari_quorum.viewer.workspace import Workspace

_CROSSHAIR, _GAP = QColor(120, 220, 255, 150), 9
_SHADE, _MARGIN = QColor(0, 0, 0, 175), 4
_ALIGN = Qt.AlignmentFlag
_EDGES = (
    _ALIGN.AlignLeft | _ALIGN.AlignVCenter,
    _ALIGN.AlignRight | _ALIGN.AlignVCenter,
    _ALIGN.AlignTop | _ALIGN.AlignHCenter,
    _ALIGN.AlignBottom | _ALIGN.AlignHCenter,
)


def draw_crosshair(painter: QPainter, size: QSize, row: float, column: float) -> None:
    """Draw two lines through a pixel, with a gap where they would meet."""
    painter.setPen(_CROSSHAIR)
    for start, end in ((0, column - _GAP), (column + _GAP, size.width())):
        painter.drawLine(QLineF(start, row, end, row))
    for start, end in ((0, row - _GAP), (row + _GAP, size.height())):
        painter.drawLine(QLineF(column, start, column, end))


def draw_text(painter: QPainter, area: QRect, where: Any, text: str) -> None:
    """Draw plain text on a dark shade, so that it is legible over any image."""
    if text:
        flags = int(where) | int(Qt.TextFlag.TextWordWrap)
        painter.fillRect(painter.boundingRect(area, flags, text).adjusted(-3, 0, 3, 0), _SHADE)
        painter.setPen(QColor("white"))
        painter.drawText(area, flags, text)


def draw_sides(painter: QPainter, area: QRect, letters: Sequence[str]) -> None:
    """Draw the letters from `Canvas.sides` at the four edges of an area."""
    for edge, text in zip(_EDGES, letters, strict=True):
        draw_text(painter, area, edge, text)


class Overlay(QWidget):
    """A transparent widget over the canvas. Mouse events pass through it."""

    def __init__(self, workspace: Workspace, canvas: QWidget) -> None:
        super().__init__(canvas)
        self._canvas, self._viewer = workspace.canvas, workspace.viewer
        self.has_crosshair = False
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.resize(canvas.size())
        canvas.installEventFilter(self)
        dims, camera = self._viewer.dims.events, self._viewer.scene.camera.events
        listen(self.refresh, self._canvas.annotated, dims.point, camera.center, camera.zoom)
        self.show()

    @staticmethod
    def of(workspace: Workspace, dock: QWidget) -> "Overlay | None":
        """Get or make the overlay of a dock's window. Return None if the dock is in no window."""
        window = main_window(dock)
        if (canvas := window and window.findChild(QOpenGLWidget)) is None:
            return None
        return canvas.findChild(Overlay) or Overlay(workspace, canvas)

    def refresh(self) -> None:
        """Ask Qt to paint the overlay again."""
        self.update()

    def eventFilter(self, _watched: QObject | None, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(event.size())
        return False

    def paintEvent(self, _event: Any) -> None:
        viewer, canvas, painter = self._viewer, self._canvas, QPainter(self)
        area = self.rect().adjusted(_MARGIN, _MARGIN, -_MARGIN, -_MARGIN)
        if not viewer.canvas.grid.enabled and not isinstance(canvas.mode, GridMode):
            if self.has_crosshair and viewer.dims.ndisplay == 2 and viewer.dims.ndim > 2:
                pixel = slices.canvas_window(viewer).pixel_at(viewer.dims.point) + 0.5
                draw_crosshair(painter, self.size(), *pixel)
            # napari draws the left and right letters, so that they are in its screenshots too.
            draw_sides(painter, area, ["", "", *canvas.sides()[2:]])
            area.adjust(
                2, self.fontMetrics().height() + 2, -70, 0
            )  # Leave room for the colour bar.
        draw_text(painter, area, _ALIGN.AlignTop | _ALIGN.AlignLeft, canvas.caption)
        painter.end()
