"""The page that scores the ensemble against a truth."""

from functools import partial

from magicgui.widgets import PushButton
from napari.layers import Image, Labels

from napari_quorum.analysis.evaluation import EVALUATION_NAMES, Evaluation
from napari_quorum.api.result import Result
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.summary import fill_figures
from napari_quorum.viewer.dock.table import Rows, Table
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.widgets.choices import LayerChoice, users_layers
from napari_quorum.viewer.widgets.layout import one_shot, row
from napari_quorum.viewer.workspace import Workspace


def _class_rows(evaluation: Evaluation) -> Rows:
    first = ("class", "Dice")
    return [{key: row[key] for key in (*first, *row)} for row in evaluation.class_table()]


_TABLES = {
    "By class": _class_rows,
    "By member": Evaluation.member_table,
    "Confusion": Evaluation.confusion_table,
    "Truth's values and their classes": Evaluation.match_table,
}


class TruthPage(Page):
    """Choose a truth layer, and get the evaluation and a layer of errors."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.truth = LayerChoice(workspace, self._candidates, "none", name="truth")
        self.errors, self.notes = PushButton(text="Show errors"), plain_label()
        self.tables = {title: Table(title, wide=True) for title in _TABLES}
        self.figures = Table("Evaluation")
        controls = row(plain_label("Truth"), self.truth, self.errors, stretch=(0, 1))
        by_class, *others = self.tables.values()
        self.arrange(controls, self.notes, by_class, self.figures, *others)
        self._soon = one_shot(self, 0, self._score)
        self.truth.changed.connect(self._on_choice)
        self.errors.clicked.connect(self._show_errors)

    def follow(self) -> None:
        """Score the current result again if it has changed. Other pages need that too."""
        view = self.view
        with self.truth.changed.blocked():
            self.truth.value = view.truth if self._is_listed(view.truth) else None
        if view.truth is None:
            self.background.cancel()
            self.background.say("")
        elif view.evaluation is None:
            self.background.cancel()
            self._soon.start()  # napari tells of a stroke before it writes it

    def _score(self) -> None:
        view = self.workspace.current
        if view is not None and view.truth is not None and view.evaluation is None:
            with self.background.reporting():
                result, voxels = view.result, view.voxels(view.truth, "truth")
                done = partial(self._apply, view, result)
                self.background.start("Scoring…", lambda _: result.evaluate(voxels), done)

    def refresh(self) -> None:
        evaluation = self.view.evaluation
        self.errors.enabled = evaluation is not None
        for title, rows_of in _TABLES.items():
            self.tables[title].fill([] if evaluation is None else rows_of(evaluation))
        fill_figures(self.figures, evaluation or {}, EVALUATION_NAMES)
        hint = ["Choose a layer with the true labels."] if self.view.truth is None else []
        self.notes.setText("\n".join(hint if evaluation is None else evaluation.notes))

    def _candidates(self) -> list[Labels]:
        scans = [view.source for view in self.workspace.views]
        return [one for one in users_layers(self.workspace, Labels, Image)() if one not in scans]

    def _is_listed(self, truth: object) -> bool:
        return any(truth is choice for choice in self.truth.choices)

    def _on_choice(self) -> None:
        if (view := self.workspace.current) is not None and view.truth is not self.truth.value:
            view.set_truth(self.truth.value)

    def _apply(self, view: ResultView, result: Result, evaluation: Evaluation) -> None:
        if view.result is result and view.truth is not None and view in self.workspace.views:
            view.set_evaluation(evaluation)

    def _show_errors(self) -> None:
        with self.background.reporting():
            self.view.show("errors")
