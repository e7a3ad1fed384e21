"""The controls of the tour and of the brush, on the Review page."""

import math

from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QDoubleSpinBox, QGridLayout, QPushButton, QWidget
from superqt.utils import signals_blocked

from napari_quorum.analysis.spreading import REACH
from napari_quorum.charts import palette
from napari_quorum.results.corrections import ERASE
from napari_quorum.viewer.dock.page import Act
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.layout import SMALL, Label, button, row, stack

_COLUMNS = 5


class Tour(QWidget):
    """Goes from place to place, lists the votes there, and takes the user's decision."""

    def __init__(self, act: Act) -> None:
        super().__init__()
        self.previous = button("◀", "Previous place (Shift+N)", act, ResultView.next_place, -1)
        self.next = button("Next place (N)", "", act, ResultView.next_place)
        self.end = button("Whole image", "Leave the tour.", act, ResultView.end_tour)
        self.take = button("", "The keys , and . choose the member.", act, ResultView.take)
        self.take.setMinimumWidth(60)
        self.keep = button("Keep (K)", "Keep the consensus, and go on.", act, ResultView.keep)
        self.votes, self._decision = Label(style=SMALL), row(self.take, self.keep, stretch=(1,))
        moves = row(self.previous, self.next, self.end, stretch=(0, 1))
        stack(self, moves, self.votes, self._decision)

    def follow(self, view: ResultView) -> None:
        """Describe the view's outlined place."""
        place = view.place
        for part in (self.votes, self._decision):
            part.setVisible(place is not None)
        self.end.setEnabled(place is not None)
        if place is not None:
            lines = ["Each member's most frequent class here"]
            for answer in dict.fromkeys((*place.classes, *place.votes.values())):
                if voters := [name for name, vote in place.votes.items() if vote == answer]:
                    lines.append(f"{answer}: {', '.join(voters)}")
            self.votes.say(*lines)
            self.take.setText(f"Take {view.member.replace('&', '&&')}'s answer (T)")


class Brush(QWidget):
    """A coloured button for each class, the brush's reach, and undo and redo."""

    def __init__(self, act: Act) -> None:
        super().__init__()
        self._act, self._grid = act, QGridLayout()
        self.classes: dict[int, QPushButton] = {}
        self._names: tuple[str, ...] = ()
        self.reach = QDoubleSpinBox()
        self.reach.setRange(REACH.low, REACH.high)
        self.reach.setToolTip(REACH.help)
        self.reach.setKeyboardTracking(False)
        self.reach.valueChanged.connect(self._on_reach)
        self.undo = button("Undo (U)", "Undo the last correction.", act, ResultView.undo)
        self.redo = button("Redo", "Apply it again (Shift+U).", act, ResultView.redo)
        self.note = Label("Corrections made with other classes return with those classes.", SMALL)
        below = row("Brush reach", self.reach, self.undo, self.redo, stretch=(0, 1))
        stack(self, below, self.note).insertLayout(0, self._grid)

    def follow(self, view: ResultView) -> None:
        """Set the controls from ``view``."""
        if view.result.class_names != self._names:
            self._make_buttons(view.result.class_names, view.result.anatomy is not None)
        for number, each in self.classes.items():
            each.setChecked(number == view.brush)
        with signals_blocked(self.reach):
            voxel = min(view.result.grid.spacing or [1])
            self.reach.setDecimals(max(1, math.ceil(-math.log10(voxel))))
            self.reach.setSingleStep(voxel)
            self.reach.setSuffix(" mm" if view.result.grid.spacing else " voxels")
            self.reach.setValue(view.reach)
        self.undo.setEnabled(view.can_undo)
        self.redo.setEnabled(view.can_redo)
        others = (history for history in view.histories.values() if history is not view.history)
        self.note.setVisible(any(one.latest.corrections is not None for one in others))

    def _make_buttons(self, names: tuple[str, ...], is_brain: bool) -> None:
        for old in self.classes.values():
            old.hide()
            old.deleteLater()
        self._names, self.classes = names, {}
        entries = dict(enumerate(zip(names, palette.CLASS_COLORS, strict=False), 1))
        entries[ERASE] = "Not brain" if is_brain else "Outside", palette.NEUTRAL
        for i, (number, (name, color)) in enumerate(entries.items()):
            tip = "Take voxels out of the mask." if number == ERASE else "Paint with this class."
            self.classes[number] = each = button(name, tip, self._act, _toggle_brush, number)
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(color))
            each.setIcon(QIcon(swatch))
            each.setCheckable(True)
            self._grid.addWidget(each, *divmod(i, _COLUMNS))

    def _on_reach(self, mm: float) -> None:
        self._act(ResultView.set_reach, mm)
        self.reach.clearFocus()  # Give the keyboard back to the canvas.


def _toggle_brush(view: ResultView, number: int) -> None:
    view.set_brush(None if view.brush == number else number)
