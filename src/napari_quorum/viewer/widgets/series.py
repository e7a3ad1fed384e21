"""The question which series of a DICOM folder to open."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QListWidget, QListWidgetItem, QWidget

from napari_quorum.viewer.widgets.layout import Label, stack

_QUESTION = "Tick the series to open. Several, such as T1 and FLAIR, are segmented together."
_WIDTH = 620


class SeriesDialog(QDialog):
    """A tick box for each series."""

    def __init__(self, parent: QWidget, titles: list[str]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Open DICOM")
        self.setMinimumWidth(_WIDTH)
        self.items, listing = [QListWidgetItem(title) for title in titles], QListWidget()
        for item in self.items:
            item.setCheckState(Qt.CheckState.Unchecked)
            listing.addItem(item)
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Open | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.open_button = buttons.button(kinds.Open)
        listing.itemChanged.connect(self._on_tick)
        self._on_tick()
        stack(self, Label(_QUESTION), listing, buttons, margins=(8, 8, 8, 8))

    def ask(self) -> list[int]:
        """Wait for the user, and get the indices of the ticked series. Cancel gives none."""
        ticked = self._ticked() if self.exec() else []
        self.deleteLater()
        return ticked

    def _ticked(self) -> list[int]:
        return [i for i, one in enumerate(self.items) if one.checkState() == Qt.CheckState.Checked]

    def _on_tick(self, _item: object = None) -> None:
        assert self.open_button is not None
        self.open_button.setEnabled(bool(self._ticked()))
