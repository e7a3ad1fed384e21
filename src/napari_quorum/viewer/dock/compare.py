"""The page that sets ensembles side by side."""

from functools import partial

from magicgui.widgets import LineEdit, PushButton

from napari_quorum.charts.comparison import draw_comparison
from napari_quorum.viewer.dock.chart import Chart
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.widgets.layout import row
from napari_quorum.viewer.workspace import Workspace

_CHART_HEIGHT = 150


class ComparePage(Page):
    """The pinned ensembles beside the current one, in the paper's table and charts."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.name = LineEdit(name="pin_name")
        self.name.native.setPlaceholderText("Name (optional)")
        self.pin, self.clear = PushButton(text="Pin"), PushButton(text="Unpin all")
        self.hint = plain_label("Pin this ensemble, then change its members or rule to compare.")
        self.table = Table("Ensembles", wide=True)
        self.charts = Chart("Comparison", workspace.viewer, 2 * _CHART_HEIGHT)
        controls = row(self.name, self.pin, self.clear, stretch=(1,))
        self.arrange(controls, self.hint, self.table, self.charts)
        self.pin.clicked.connect(self._pin)
        self.clear.clicked.connect(self._unpin)

    def refresh(self) -> None:
        comparison = self.view.comparison()
        self.hint.setVisible(not self.view.pinned)
        self.table.fill(comparison.table())
        self.charts.canvas.setFixedHeight((2 + comparison.has_truth) * _CHART_HEIGHT)
        self.charts.plot(partial(draw_comparison, comparison=comparison))

    def _pin(self) -> None:
        with self.background.reporting():
            self.view.pin(self.name.value.strip())
            self.name.value = ""

    def _unpin(self) -> None:
        self.view.unpin()
