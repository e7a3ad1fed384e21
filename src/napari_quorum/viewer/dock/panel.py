"""The metrics dock."""

from functools import partial
from pathlib import Path

from magicgui.widgets import PushButton
from napari.components import ViewerModel
from qtpy.QtWidgets import QFileDialog, QMessageBox, QTabWidget, QVBoxLayout, QWidget
from superqt import QElidingLabel

from napari_quorum.core.arrays import is_lazy
from napari_quorum.io.names import safe_names
from napari_quorum.store.record import is_result
from napari_quorum.store.save import save_result
from napari_quorum.viewer.dock.compare import ComparePage
from napari_quorum.viewer.dock.controls import Controls
from napari_quorum.viewer.dock.members import MembersPage
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.places import PlacesPage
from napari_quorum.viewer.dock.readout import Readout
from napari_quorum.viewer.dock.region import RegionPage
from napari_quorum.viewer.dock.summary import SummaryPage
from napari_quorum.viewer.dock.truth import TruthPage
from napari_quorum.viewer.widgets.background import Background, Saving, plain_label
from napari_quorum.viewer.widgets.layout import column, listen, row
from napari_quorum.viewer.workspace import Workspace


class MetricsDock(QWidget):
    """Shows the workspace's current result, and follows the selection of layers."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace = Workspace.of(napari_viewer)
        self.counting, self.saving, self.acting = Background(), Saving(), Background()
        self.title, self.headline = QElidingLabel(), plain_label()
        self.title.setTextFormat(self.headline.textFormat())
        self.title.setStyleSheet("font-weight: bold;")
        self.edit = PushButton(text="Edit a copy", tooltip="Correct the consensus with the brush.")
        self.save_button = PushButton(text="Save…", tooltip="Save the result as a folder.")
        self.controls, self.readout = Controls(workspace, self.acting), Readout(workspace)
        self.summary, self.members = SummaryPage(workspace), MembersPage(workspace)
        self.places, self.compare = PlacesPage(workspace), ComparePage(workspace)
        self.truth, self.region = TruthPage(workspace), RegionPage(workspace)
        self.tabs = QTabWidget()
        for name in ("summary", "members", "places", "compare", "truth", "region"):
            self.tabs.addTab(getattr(self, name), name.capitalize())
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 2px; margin: 0; }")
        self._empty = plain_label("No result yet. Press Run, or drop a saved result on napari.")
        self._body = column(
            row(self.title, self.edit, self.save_button, stretch=(1,)),
            *(
                self.saving,
                self.acting,
                self.controls,
                self.headline,
                self.counting,
                self.tabs,
                self.readout,
            ),
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 4, 2)
        layout.addWidget(self._empty)
        layout.addWidget(self._body, 1)

        self.edit.clicked.connect(self._edit_copy)
        self.save_button.clicked.connect(self._ask_to_save)
        self.tabs.currentChanged.connect(self._refresh_page)
        listen(self, workspace.changed, self.refresh)
        listen(self, workspace.displayed, self._follow_display)
        self.refresh()

    @property
    def busy(self) -> bool:
        """Whether anything is still being worked out."""
        return any(each.busy for each in self.findChildren(Background))

    def refresh(self) -> None:
        """Show the current result, once its votes are counted."""
        view = self.workspace.current
        self._empty.setVisible(view is None)
        self._body.setVisible(view is not None)
        if view is None:
            for each in self.findChildren(Background):
                if each is not self.saving:
                    each.cancel()
            return
        result = view.result
        self.title.setText(result.name)
        self.controls.follow(view)
        self.tabs.setEnabled(not is_lazy(result.patterns))
        if is_lazy(result.patterns):
            self.headline.clear()
            self.counting.start("Counting the votes…", lambda _: result.tally, self._on_counted)
            return
        self.headline.setText(
            "{NDR:.1%} non-diverse · {HDR:.1%} healthy · {UDR:.1%} unhealthy".format(
                **result.metrics
            )
        )
        self.truth.follow()
        self.readout.refresh()
        self._refresh_page()

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Save the current result in a worker."""
        if self.members.background.busy:
            self.acting.say("The ensemble is still changing; save it in a moment.", is_error=True)
        elif (view := self.workspace.current) is not None:
            write = partial(save_result, view.result, folder, overwrite=overwrite)
            self.saving.add(Path(folder).name, lambda progress: write(progress=progress))

    def _on_counted(self, _: object) -> None:
        self.refresh()

    def _refresh_page(self) -> None:
        page = self.tabs.currentWidget()
        if self.workspace.current is not None and isinstance(page, Page):
            page.refresh()

    def _follow_display(self) -> None:
        if self.workspace.current is not None:
            self.controls.follow(self.workspace.current)

    def _edit_copy(self) -> None:
        with self.acting.reporting():
            self.summary.view.copy_consensus().mode = "paint"

    def _ask_to_save(self) -> None:
        (name,) = safe_names([f"{self.summary.view.result.name}_quorum"])
        option = QFileDialog.Option.DontConfirmOverwrite
        if folder := QFileDialog.getSaveFileName(self, "Name a new folder", name, options=option)[
            0
        ]:
            question = "A result is saved there already. Replace it?"
            if not is_result(folder):
                self.save(folder)
            elif QMessageBox.question(self, "Save", question) == QMessageBox.StandardButton.Yes:
                self.save(folder, overwrite=True)
