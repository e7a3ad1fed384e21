"""The controls of the tour and of the brush, on the Review page."""

import math

import numpy as np
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QDoubleSpinBox, QGridLayout, QPushButton, QWidget
from superqt.utils import signals_blocked

from napari_quorum.analysis.places import answer_name
from napari_quorum.analysis.spreading import REACH
from napari_quorum.anatomy.structures import KINDS, structure_table
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Mask
from napari_quorum.io.units import MM_BY_UNIT, length_unit
from napari_quorum.results.corrections import ERASE
from napari_quorum.results.structure_votes import in_brain
from napari_quorum.viewer.dock.page import Act
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.choices import Choice
from napari_quorum.viewer.widgets.layout import SMALL, Label, button, fixed_lines, row, stack

_COLUMNS = 5
_HINT = "At each place, you see the competing outlines side by side, and choose one."


class Tour(QWidget):
    """Goes from place to place, lists the votes there, and takes the user's decision."""

    def __init__(self, act: Act, *beside: QWidget) -> None:
        super().__init__()
        self.previous = button("◀", "Previous place (Shift+N)", act, ResultView.next_place, -1)
        self.next = button("Next place (N)", "", act, ResultView.next_place)
        self.end = button("Whole image", "Leave the tour.", act, ResultView.end_tour)
        self.take = button("", "The keys , and . choose the member.", act, ResultView.take)
        self.take.setMinimumWidth(60)
        self.keep = button("Keep (K)", "Keep the consensus, and go on.", act, ResultView.keep)
        self.votes, decision = Label(), row(self.keep, self.take, *beside, stretch=(0, 1))
        moves = row(self.previous, self.next, self.end, stretch=(0, 1))
        stack(self, moves, decision, fixed_lines(2, self.votes))

    def follow(self, view: ResultView) -> None:
        """Say what each member mainly sees at the view's outlined place."""
        for part in (self.end, self.keep, self.take):
            part.setEnabled(view.place is not None)
        member = view.member.replace("&", "&&")
        self.take.setText("Take (T)" if view.place is None else f"Take {member} (T)")
        self.votes.say(_HINT if view.place is None else _votes(view, view.place.mask))


def _votes(view: ResultView, mask: Mask) -> str:
    voters: dict[str, list[str]] = {}
    for name, own in view.answers[1].items():
        value = int(np.bincount(in_brain(own[mask])).argmax())
        voters.setdefault(answer_name(view.result, value), []).append(name)
    return " · ".join(f"{answer}: {', '.join(names)}" for answer, names in voters.items())


class Brush(QWidget):
    """A button for each class, the structures and the reach. The page places undo and redo."""

    def __init__(self, act: Act) -> None:
        super().__init__()
        self._act, self._grid = act, QGridLayout()
        self.classes: dict[int, QPushButton] = {}
        self._names: tuple[str, ...] = ()
        self.reach = QDoubleSpinBox()
        self._mm_per_unit = 1.0
        self.reach.setToolTip("The brush's reach: how far a mark spreads. With 0, it does not.")
        self.reach.setKeyboardTracking(False)
        self.reach.valueChanged.connect(self._on_reach)
        self.undo = button("Undo", "Undo the last correction (U).", act, ResultView.undo)
        self.redo = button("Redo", "Apply it again (Shift+U).", act, ResultView.redo)
        self.note = Label("Corrections made with other classes return with those classes.", SMALL)
        titles = [kind.structure.title for kind in KINDS.values()]
        self.structure = Choice("Structure…", choices=titles, tooltip="Paint with a structure.")
        self.structure.native.activated.connect(self._on_structure)
        below = row(self.structure, "Reach", self.reach, stretch=(1,))
        stack(self, below, self.note).insertLayout(0, self._grid)

    def follow(self, view: ResultView) -> None:
        """Set the controls from ``view``."""
        if view.result.class_names != self._names:
            self._make_buttons(view.result.class_names, view.result.anatomy is not None)
        for number, each in self.classes.items():
            each.setChecked(number == view.brush and not view.paints_structure)
        code = view.brush if view.paints_structure else None
        self.structure.value = code and structure_table(sides_known=False)[code].title
        self.structure.visible = view.result.anatomy is not None
        with signals_blocked(self.reach):
            grid = view.result.grid
            self._mm_per_unit = MM_BY_UNIT[unit := length_unit(grid)]
            voxel = min(grid.spacing or [1]) / self._mm_per_unit
            self.reach.setRange(REACH.low, REACH.high / self._mm_per_unit)
            self.reach.setDecimals(max(1, math.ceil(-math.log10(voxel))))
            self.reach.setSingleStep(voxel)
            self.reach.setSuffix(f" {unit}" if grid.spacing else " voxels")
            self.reach.setValue(view.reach / self._mm_per_unit)
        self.undo.setEnabled(view.can_undo)
        self.redo.setEnabled(view.can_redo)
        others = (history for history in view.histories.values() if history is not view.history)
        self.note.setVisible(any(not one.latest.is_empty for one in others))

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

    def _on_structure(self, _index: int) -> None:
        self._act(ResultView.set_brush, self.structure.value)

    def _on_reach(self, reach: float) -> None:
        self._act(ResultView.set_reach, reach * self._mm_per_unit)
        self.reach.clearFocus()  # Give the keyboard back to the canvas.


def _toggle_brush(view: ResultView, number: int) -> None:
    view.set_brush(None if view.brush == number and not view.paints_structure else number)
