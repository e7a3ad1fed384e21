"""The list of lesions on the Review page, and the switch that adds or removes one by a click."""

from qtpy.QtWidgets import QWidget

from napari_quorum.analysis.lesions import Lesion
from napari_quorum.analysis.whole import is_large
from napari_quorum.viewer.dock.page import Act
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.layout import SMALL, Label, button, row, stack

_VISIBLE_ROWS = 4
_NO_DIAGNOSIS = (
    "Lesion stands for white matter hyperintensities, plaques, tumours and infarcts alike. It is "
    "no diagnosis."
)


class Lesions(QWidget):
    """Counts and lists the lesions of a result in brain mode. A click on a row goes to one."""

    def __init__(self, act: Act) -> None:
        super().__init__()
        self._act, self._lesions, self.finding = act, list[Lesion](), Background()
        self.count, self.table = Label(), Table("Lesions", most_rows=_VISIBLE_ROWS)
        self.count.setToolTip(_NO_DIAGNOSIS)
        tip = "While this is on, a click on the scan adds a missed lesion or removes a false one."
        self.picking = button("Add or remove by a click", tip, act, _toggle_picking)
        self.picking.setCheckable(True)
        self.table.cells.cellClicked.connect(self._go_to)
        note = Label("This is no diagnosis.", SMALL)
        stack(self, row(self.count, self.picking, stretch=(1,)), self.table, note, self.finding)

    def refresh(self, view: ResultView) -> None:
        """List the lesions in a worker."""
        result = view.result
        self.setVisible(is_shown := result.has_lesion_class and not is_large(result.labels))
        if is_shown:
            self.finding.start("", lambda _: result.lesions(), self._show)
        else:
            self.finding.cancel()
            self._show([])

    def follow(self, view: ResultView) -> None:
        """Set the switch from ``view``."""
        self.picking.setChecked(view.picks_lesions)

    def _show(self, lesions: list[Lesion]) -> None:
        self._lesions = lesions
        self.count.say({0: "No lesion", 1: "1 lesion"}.get(len(lesions), f"{len(lesions)} lesions"))
        self.table.fill([{"place": each.place, "mL": each.ml} for each in lesions])

    def _go_to(self, index: int, _column: int) -> None:
        self._act(ResultView.go_to, self._lesions[index].voxel)


def _toggle_picking(view: ResultView) -> None:
    view.pick_lesions(not view.picks_lesions)
