"""The Metrics dock, which shows the current result."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import ref

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QTabWidget, QWidget
from superqt import QElidingLabel

from napari_quorum.api.result import Result
from napari_quorum.charts.figure import FORMATS
from napari_quorum.io.names import safe_names
from napari_quorum.io.units import SizeUnit, format_number
from napari_quorum.store.record import is_result
from napari_quorum.viewer.dock.compare import ComparePage
from napari_quorum.viewer.dock.controls import Controls
from napari_quorum.viewer.dock.legend import Legend
from napari_quorum.viewer.dock.members import MembersPage
from napari_quorum.viewer.dock.overlay import Overlay
from napari_quorum.viewer.dock.places import PlacesPage
from napari_quorum.viewer.dock.readout import Readout
from napari_quorum.viewer.dock.region import RegionPage
from napari_quorum.viewer.dock.summary import SummaryPage
from napari_quorum.viewer.dock.truth import TruthPage
from napari_quorum.viewer.scene.captions import brief
from napari_quorum.viewer.state.steps import Steps
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets import layout
from napari_quorum.viewer.widgets.background import Background, Saving
from napari_quorum.viewer.widgets.closing import guard_closing
from napari_quorum.viewer.widgets.events import Delay, listen
from napari_quorum.viewer.widgets.layout import BOLD, Label, button, column, fixed_lines, row, stack
from napari_quorum.viewer.workspace import Workspace

_PAGES = {
    "Review": PlacesPage,
    "Summary": SummaryPage,
    "Members": MembersPage,
    "Compare": ComparePage,
    "Truth": TruthPage,
    "Region": RegionPage,
}


_STATUS_LINES = 5
_PREVIEW_MS = 60
_STORAGES = {"Maps as OME-TIFF (*)": True, "Maps as NIfTI (*)": False}


def _headline(view: ResultView) -> list[str]:
    """Write lines for the volumes, for Dice if there is a reference, and for the disagreement."""
    result, unit = view.result, SizeUnit.of(view.result.grid)
    sizes = (f"{k}: {format_number(unit.size(size.voxels))}" for k, size in result.volumes.items())
    lines = [f"{' · '.join(sizes)} {unit.name}"]
    if view.truth is not None:
        scores = view.evaluation.classes if view.evaluation else {}
        dice = " · ".join(f"{name} {score['Dice']:.4f}" for name, score in scores.items())
        lines.append(f"Dice: {dice or '…'}")
    return [*lines, "Disagreement: {HDR:.1%} mild · {UDR:.1%} strong".format(**result.metrics)]


class MetricsDock(QWidget):
    """Shows the workspace's current result, which follows the selected layer."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace = Workspace.of(napari_viewer)
        self.saving, self.acting = Saving(), Background()
        self.checking, self.counting, building = Background(), Background(), Background()
        self._checked: ref[Result] | None = None
        """The run whose flags are on screen."""
        self.title, self.headline = QElidingLabel(), Label()
        self.title.setTextFormat(Qt.TextFormat.PlainText)
        self.title.setStyleSheet(BOLD)
        tip = "Choose the slice on screen for the figure."
        self.add_slice = button("+ Slice", tip, self.act, ResultView.add_to_figure)
        tip = "Save the chosen slices, or the three at the crosshair, as PNG, SVG or PDF."
        self.figure = button("Figure…", tip, self._ask_for_figure)
        self.save_button = button("Save…", "Save the result as a folder.", self._ask_to_save)
        self.controls, self.readout = Controls(workspace, self.act), Readout(workspace)
        self.tabs: Any = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 2px; margin: 0; }")
        self.page("Review")
        self._empty = Label("No result yet. Press Run, or drop a saved result on napari.")
        messages = self.acting, self.saving, self.counting, self.checking
        self.legend, status = (
            Legend(workspace),
            fixed_lines(_STATUS_LINES, self.headline, *messages),
        )
        self._body = column(
            row(self.title, self.add_slice, self.figure, self.save_button, stretch=(1,)),
            *(self.controls, self.legend, status, self.tabs, self.readout),
            growing=self.tabs,
        )
        stack(self, self._empty, self._body, building, margins=(4, 2, 4, 2)).setStretch(1, 1)
        building.hide()

        # napari signals a stroke before it writes the voxels.
        self._after_stroke = Delay(self, 0, partial(self.act, ResultView.correct))
        self.tabs.currentChanged.connect(self._refresh_page)
        listen(self.refresh, workspace.changed)
        listen(self._follow_display, workspace.displayed)
        listen(self.act, workspace.view_key)
        listen(self._after_stroke.restart, workspace.painted)
        self._after_move = Delay(self, _PREVIEW_MS, self._preview_brush)
        listen(self._after_move.request, workspace.hovered)
        self.refresh()
        building.play(self._build_pages())

    def page(self, title: str) -> Any:
        """Get the page of a tab. If it is not built yet, build it and the pages before it."""
        index = list(_PAGES).index(title)
        for name in list(_PAGES)[self.tabs.count() : index + 1]:
            self.tabs.addTab(_PAGES[name](self.workspace, self.act), name)
        return self.tabs.widget(index)

    def _build_pages(self) -> Steps:
        """Build the pages one at a time, because all at once would stall the window."""
        for title in _PAGES:
            yield None
            self.page(title)

    def act(self, method: Callable[..., object], *arguments: object) -> None:
        """Call a method of the current view for the user, with its slow parts in a worker."""
        if (view := self.workspace.current) is not None:
            self.acting.say("")
            if not self.saving.busy:
                self.saving.say("")
            with self.acting.reporting():
                method(view, *arguments)

    def refresh(self) -> None:
        """Show the current result. If its votes are not counted yet, count them first."""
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
        self._follow_display()
        self.tabs.setEnabled(result.is_counted)
        if not result.is_counted:
            self.headline.clear()
            self.counting.start("Counting the votes…", lambda _: result.tally, self._on_counted)
            return
        self.headline.say(*_headline(view))
        if view.truth is not None or self.tabs.count() > list(_PAGES).index("Truth"):
            self.page("Truth").follow()
        self._check(view)
        self.readout.refresh()
        self._refresh_page()

    def save(
        self, folder: str | Path, *, overwrite: bool = False, tiff: bool | None = None
    ) -> None:
        """Save the current result in a worker."""
        if (view := self.workspace.current) is not None:
            with self.acting.reporting():
                self.saving.add(Path(folder).name, view.prepare_save(folder, overwrite, tiff))

    def showEvent(self, _event: object) -> None:
        Overlay.of(self.workspace, self)
        guard_closing(self.workspace, self)

    def _preview_brush(self) -> None:
        if (view := self.workspace.current) is not None:
            with self.acting.reporting():
                view.preview_brush()

    def _check(self, view: ResultView) -> None:
        """Show the flags of a new run, unless the Study dock shows them already."""
        run, review = view.full, self.workspace.review
        if self._checked is None or self._checked() is not run:
            self._checked = ref(run)
            self.checking.cancel()
            self.checking.say("")
            if not run.is_lazy and not (review and review.view is view):
                self.checking.start("", lambda _: run.flags, self._show_flags)

    def _show_flags(self, flags: tuple[str, ...]) -> None:
        self.checking.say(brief(flags) if flags else "", is_error=True)
        self.checking.setToolTip(layout.tooltip(" ".join(flags)))

    def _on_counted(self, _: object) -> None:
        self.refresh()

    def _refresh_page(self) -> None:
        if self.workspace.current is not None:
            self.tabs.currentWidget().refresh()

    def _follow_display(self) -> None:
        if (view := self.workspace.current) is not None:
            self.controls.follow(view)
            self.page("Review").follow()
            n_slices = len(view.figure_slices)
            self.figure.setText(f"Figure of {n_slices}…" if n_slices else "Figure…")

    def _ask_for_figure(self) -> None:
        if path := layout.ask_for_file(self, "figure", FORMATS):
            self.act(lambda view: self.acting.play(self._save_figure(view, path)))

    def _save_figure(self, view: ResultView, path: Path) -> Steps:
        yield from view.saving_figure(path)
        self.acting.say(f"Saved as {path.name}.")

    def _ask_to_save(self) -> None:
        result = self.page("Review").view.result
        (name,) = safe_names([f"{result.name}_quorum"])
        kinds = ";;".join(_STORAGES if result.grid.affine is None and not result.is_lazy else ())
        option = QFileDialog.Option.DontConfirmOverwrite
        folder, kind = QFileDialog.getSaveFileName(
            self, "Name a new folder", name, kinds, options=option
        )
        question, yes = "A result is saved there. Replace it?", QMessageBox.StandardButton.Yes
        if folder and not is_result(folder):
            self.save(folder, tiff=_STORAGES.get(kind))
        elif folder and QMessageBox.question(self, "Save", question) == yes:
            self.save(folder, overwrite=True, tiff=_STORAGES.get(kind))
