"""The Compare page, which sets ensembles side by side."""

from functools import partial
from typing import Any

from qtpy.QtWidgets import QLineEdit

from napari_quorum.charts.comparison import draw_comparison
from napari_quorum.viewer.dock.chart import Chart
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.summary import PLAIN_NAMES
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.choices import Choice
from napari_quorum.viewer.widgets.layout import SMALL, Label, button, row

_CHART_HEIGHT = 150


class ComparePage(Page):
    """Shows the pinned ensembles beside the current one, in the paper's table and charts."""

    def build(self) -> list[Any]:
        self.name = QLineEdit()
        self.name.setPlaceholderText("Name (optional)")
        self.pin = button("Pin", "Keep this ensemble for comparison.", self._pin)
        self.clear = button("Unpin all", "", self.act, ResultView.unpin)
        self.hint = Label("Pin this ensemble, then change its members or rule to compare.")
        self.table = Table("Ensembles", wide=True)
        self.charts = Chart("Comparison", self.workspace.viewer, 2 * _CHART_HEIGHT)
        controls = row(self.name, self.pin, self.clear, stretch=(1,))
        self.other = Choice(tooltip="A pinned ensemble.")
        self.map = button("Show where they differ", "", self.act, self._show_map)
        self.other.native.activated.connect(self._on_other)
        self._map_row, self.key = (
            row("Against", self.other, self.map, stretch=(0, 1)),
            Label(style=SMALL),
        )
        self.table.tips = PLAIN_NAMES | {"SA": "Fraction of voxels that are right"}
        return [controls, self.hint, self._map_row, self.table, self.key, self.charts]

    def refresh(self) -> None:
        comparison = self.view.comparison()
        self.hint.setVisible(not self.view.pinned)
        self._map_row.setVisible(bool(self.view.pinned))
        self.other.choices = list(self.view.pinned)
        if self.view.compared is not None:
            self.other.value = self.view.compared
        self.table.fill(rows := comparison.table())
        tips = self.table.tips
        self.key.say(" · ".join(f"{key}: {tips[key]}" for key in rows[0] if key in tips))
        self.charts.canvas.setFixedHeight((2 + comparison.has_truth) * _CHART_HEIGHT)
        self.charts.plot(partial(draw_comparison, comparison=comparison))

    def _show_map(self, view: ResultView) -> None:
        view.show_comparison(self.other.value)

    def _on_other(self, _index: int) -> None:
        self.act(self._show_map)

    def _pin(self) -> None:
        with self.background.reporting():
            self.view.pin(self.name.text().strip())
            self.name.clear()
