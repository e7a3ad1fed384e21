"""The dock for going through a study."""

from collections.abc import Callable
from functools import partial

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QLineEdit, QPushButton, QVBoxLayout, QWidget

from napari_quorum.cohort.review import Subject
from napari_quorum.viewer.review import Review
from napari_quorum.viewer.widgets.background import Background, plain_label
from napari_quorum.viewer.widgets.choices import narrow
from napari_quorum.viewer.widgets.closing import guard_closing
from napari_quorum.viewer.widgets.forms import tooltip
from napari_quorum.viewer.widgets.layout import (
    SMALL_TEXT,
    button,
    column,
    listen,
    one_shot,
    row,
    spare_the_sides,
)
from napari_quorum.viewer.workspace import Workspace

_SAVE_MS = 3000
"""Corrections are saved when the brush has rested this long, and on leaving a subject."""
_MOST_LINES = 5
_MARKS = {"pass": "✓ ", "fail": "✗ ", "": ""}


class StudyDock(QWidget):
    """The subject on screen with its flags, and the verdict on it."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace, self.background = Workspace.of(napari_viewer), Background()
        self.subjects, self.flags, self.comment = QComboBox(), plain_label(), QLineEdit()
        self.buttons: dict[str, QPushButton] = {}
        self._commented: str | None = None
        actions: list[tuple[str, str, Callable[[Review], None]]] = [
            ("◀", "Previous subject (Page Up)", partial(Review.step, by=-1)),
            ("▶", "Next subject (Page Down)", Review.step),
            ("Pass", "Pass, and go on (Shift+P)", partial(Review.decide, verdict="pass")),
            ("Fail", "Fail, and go on (Shift+F)", partial(Review.decide, verdict="fail")),
        ]
        for text, about, action in actions:
            self.buttons[text] = button(text, about, partial(self._act, action))
        narrow(self.subjects)
        self.subjects.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.flags.setStyleSheet(Background.ERROR_STYLE + SMALL_TEXT)
        self.flags.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.comment.setPlaceholderText("Comment")
        self.comment.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        before, after, *verdicts = self.buttons.values()
        self._empty = plain_label("Open a study's folder with the Run widget.")
        self._body = column(
            row(before, self.subjects, after, *verdicts, self.comment, stretch=(0, 3, 0, 0, 0, 2)),
            self.flags,
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 0, 4, 2)
        for widget in (self._empty, self._body, self.background):
            layout.addWidget(widget)
        self.subjects.activated.connect(self._on_choice)
        self.comment.editingFinished.connect(self._on_comment)
        listen(self, self.workspace.reviewed, self.refresh)
        listen(self, self.workspace.study_key, self._act)
        self._saving_soon = one_shot(self, _SAVE_MS, self._save)
        listen(self, self.workspace.changed, self._on_changed)
        listen(self, self.workspace.closing, self._on_comment)
        self.refresh()

    def showEvent(self, _event: object) -> None:
        spare_the_sides(self)
        guard_closing(self.workspace, self)

    def resizeEvent(self, _event: object) -> None:
        self._fit_flags()

    def _fit_flags(self) -> None:
        """A dock makes no room for wrapped text by itself."""
        self.flags.setMinimumHeight(0)
        most = _MOST_LINES * self.flags.fontMetrics().lineSpacing()
        self.flags.setMinimumHeight(min(max(self.flags.heightForWidth(self.width() - 8), 0), most))

    def _on_changed(self) -> None:
        if self.workspace.review is not None and self.workspace.review.has_changes:
            self._saving_soon.start()

    def _save(self) -> None:
        with self.background.reporting():
            self.workspace.review.save()

    def refresh(self) -> None:
        """Show the subject that is on screen."""
        review = self.workspace.review
        self._empty.setVisible(review is None)
        self._body.setVisible(review is not None)
        if review is None or (subject := review.subject) is None:
            return
        subjects = review.study.subjects
        self.subjects.clear()
        self.subjects.addItems([_title(one, i, len(subjects)) for i, one in enumerate(subjects, 1)])
        self.subjects.setCurrentIndex(review.names.index(subject.name))
        remarks = [*review.failures.values(), subject.error, *subject.flags]
        if review.view is not None and review.view.source is None:
            remarks.append("Its scan was not found, so the labels are shown alone.")
        self.flags.setText(" ".join(filter(None, remarks)))
        self.flags.setToolTip(tooltip(self.flags.text()))
        self.flags.setVisible(any(remarks))
        self._fit_flags()
        if self._commented != subject.name:
            self._on_comment()
            self._commented = subject.name
        if not self.comment.isModified():  # a script may have written one
            self.comment.setText(subject.comment)

    def _act(self, action: Callable[[Review], None]) -> None:
        if (review := self.workspace.review) is not None:
            self._on_comment()
            self.background.say("")
            with self.background.reporting():
                action(review)

    def _on_choice(self, index: int) -> None:
        self._act(lambda review: review.go_to(review.names[index]))

    def _on_comment(self) -> None:
        """A comment goes to the subject for whom it was typed."""
        if self.comment.isModified() and self.workspace.review is not None:
            self.comment.setModified(False)
            self.comment.clearFocus()  # so that the keys work again
            with self.background.reporting():
                self.workspace.review.judge(comment=self.comment.text(), name=self._commented)


def _title(subject: Subject, rank: int, count: int) -> str:
    flag = " ⚑" if subject.flags or subject.error else ""
    return f"{_MARKS[subject.verdict]}{subject.name}{flag}  ({rank} of {count})"
