"""A matplotlib chart in napari's theme, which exports as PNG or SVG."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from napari.components import ViewerModel
from napari.utils.theme import get_theme
from qtpy.QtCore import Signal  # type: ignore[attr-defined]
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QFileDialog

from napari_quorum.io.atomic import staged
from napari_quorum.viewer.dock.section import Section
from napari_quorum.viewer.widgets.layout import listen, one_shot

_REDRAW_MS = 150
"""A chart takes longer to draw than the canvas, so it waits for a slider to pause.
Those of one page take turns."""


class _Canvas(FigureCanvasQTAgg):
    exposed = Signal()

    def paintEvent(self, event: Any) -> None:
        super().paintEvent(event)  # type: ignore[no-untyped-call]
        self.exposed.emit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # so that the page scrolls


class Chart(Section):
    """Shows what a function draws on a figure."""

    def __init__(self, title: str, viewer: ViewerModel, height: int, turn: int = 0) -> None:
        self.figure = Figure(layout="constrained")
        self.canvas: Any = _Canvas(self.figure)  # type: ignore[no-untyped-call]
        self._viewer = viewer
        super().__init__(title, self.canvas, {"PNG/SVG": self._ask_to_export})
        self._draw: Callable[[Figure], Any] | None = None
        self._timer = one_shot(self, _REDRAW_MS * (1 + 2 * turn), self.redraw)
        self._is_stale = False
        self.canvas.exposed.connect(self._on_exposed)
        self.canvas.setFixedHeight(height)
        self.figure.set_facecolor(self._style()["figure.facecolor"])
        listen(self, viewer.events.theme, self.redraw)
        self.hide()

    def plot(self, draw: Callable[[Figure], Any] | None) -> None:
        """Show what ``draw`` draws, once it is in view; with None, the chart is hidden."""
        self._draw, self._is_stale = draw, True
        self.setVisible(draw is not None)
        self._timer.stop()
        self.canvas.update()

    def _on_exposed(self) -> None:
        if self._is_stale and not self._timer.isActive():
            self._timer.start()

    def redraw(self) -> None:
        """Draw now."""
        self._timer.stop()
        self._is_stale = False
        self.figure.clear()
        if self._draw is not None:
            with matplotlib.rc_context(style := self._style()):
                self.figure.set_facecolor(style["figure.facecolor"])
                self._draw(self.figure)
                self.canvas.draw()

    def export(self, path: str | Path) -> None:
        """Write the chart on white, for a paper, in the format of the path's suffix."""
        figure = Figure(1.4 * self.figure.get_size_inches(), layout="constrained")
        if self._draw is not None:
            self._draw(figure)
        with staged(Path(path)) as draft:
            figure.savefig(draft, dpi=200)

    def _ask_to_export(self) -> None:
        kinds = "PNG (*.png);;SVG (*.svg)"
        path, kind = QFileDialog.getSaveFileName(self, "Export", f"{self.title}.png", kinds)
        if path:
            self.export(path if Path(path).suffix else f"{path}.{kind[:3].lower()}")

    def _style(self) -> dict[Any, Any]:
        theme = get_theme(self._viewer.theme)
        ink, paper = theme.text.as_hex(), theme.background.as_hex()
        inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
        papered = ("figure.facecolor", "axes.facecolor")
        return {"font.size": 8, **dict.fromkeys(inked, ink), **dict.fromkeys(papered, paper)}
