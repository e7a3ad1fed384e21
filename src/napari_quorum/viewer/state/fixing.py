"""The state of finding and fixing errors: the tour of the places, the brush, and undo."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from napari_quorum.analysis.marks import answer_marks, with_marks
from napari_quorum.analysis.places import Place, answer_map, answer_name, main_dispute
from napari_quorum.analysis.spreading import REACH, default_reach
from napari_quorum.analysis.whole import check_whole
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.api.result import Result
from napari_quorum.charts.palette import ANSWER_COLORS
from napari_quorum.core.arrays import Array, Integers
from napari_quorum.core.chunks import compute
from napari_quorum.results.corrections import ERASE, Corrections
from napari_quorum.results.structure_votes import votes_in
from napari_quorum.viewer.state.history import Change, Histories, History
from napari_quorum.viewer.state.result import Glow, ResultState
from napari_quorum.viewer.state.steps import Steps, finish, play

_Edit = Callable[[Result], Result] | Literal["undo", "redo"]


class FixingState(ResultState):
    """A result's state, with where the user is on the tour and what they have corrected."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.tour: list[Place] | None = None
        """The places to review, once they are found. Corrections do not change this list."""
        self.place: Place | None = None
        """The place that is outlined."""
        self.verdicts: dict[int, str] = {}
        """For each index in `tour` that was decided, the member that was taken, or "consensus"."""
        self.brush: int | None = None
        """The class that the brush paints, or `ERASE`. It is None while the brush is off."""
        self.paints_structure = False
        """Whether `brush` is a structure's code. A mark gets the code of the side that it is on."""
        self.picks_lesions = False
        """Whether a click on the scan adds or removes a lesion."""
        self.reach = default_reach(result.grid)
        self.histories = Histories()
        """The scan's corrections. The workspace keeps them when this view is closed."""
        self.history.note(result)
        self._pending: deque[_Edit] = deque()
        """The edits that the user has asked for and that are not applied yet, the oldest first."""

    @property
    def history(self) -> History:
        """The history of the corrections that apply to the run on screen."""
        return self.histories.of(self.result)

    def set_run(self, run: Result) -> None:
        """Show another run of the scan, with the corrections that were made in its classes."""
        self.finish_edits()
        self._show_run(run, self._with_history(run))

    def set_saved_run(self, run: Result, histories: Histories) -> None:
        """Show a run with only the corrections that it was saved with, and their history."""
        self.finish_edits()
        self.histories = histories
        histories.of(run).note(run)
        self._show_run(run, run)

    def resume(self, histories: Histories) -> None:
        """Go on with the corrections that were made on this scan in an earlier view."""
        self.histories = histories
        result = self._with_history(self.result)
        if result is not self.result:
            self._update(result)

    def set_result(self, result: Result) -> None:
        self.tour, self.verdicts = None, {}  # Other votes give other places.
        self._leave_tour()
        super().set_result(result)

    def _with_history(self, run: Result) -> Result:
        """Give a new run the corrections that were made on earlier runs of the scan."""
        history = self.histories.of(run)
        if (carried := history.carried_to(run)) is not None:
            run = run.with_corrections_of(carried)
        history.note(run)
        return run

    def _show_run(self, run: Result, corrected: Result) -> None:
        self.full, self.wanted, self.brush = run.with_all_members(), None, None
        self.tour, self.verdicts, self.picks_lesions = None, {}, False
        self._leave_tour()
        if self.glow and (self.glow.member not in run.members or not run.anatomy):
            self.glow = Glow() if run.anatomy else None
        if self.member not in run.members:
            self.member = next(iter(run.members))
        if self.against not in run.members:
            self.against = None
        self.tissue = min(self.tissue, run.n_classes - 1)
        self._update(corrected)
        self.displayed.emit()

    # The tour

    def hotspots(self, count: int = 20) -> list[Place]:
        """List the places to review first: those that are most likely to be wrong.

        Parameters
        ----------
        count
            The largest number of places to list.

        Returns
        -------
        list of Place
            The worst first, as `Result.places` gives them for the ensemble on screen.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.go_to(view.hotspots(3)[0])
        """
        return self.result.places(count)

    def plan_tour(self) -> Steps:
        """Find the places of `tour` in a worker, unless they are known."""
        while self.tour is None:
            result = self.result
            places = yield result.places
            if self.tour is None and self.result.diversity is result.diversity:
                self.tour = places
                self.displayed.emit()

    @property
    def place_index(self) -> int | None:
        """The index of `place` in `tour`, or None if it is not there."""
        return next((i for i, one in enumerate(self.tour or ()) if one is self.place), None)

    def next_place(self, by: int = 1) -> None:
        """Go to the next place of the tour, and show the answers there. This is the key N.

        Parameters
        ----------
        by
            How many places to go on. A negative number goes back.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.next_place()
        >>> view.place is view.tour[0]
        True
        """
        play(self._next_place(by))

    def _next_place(self, by: int) -> Steps:
        yield from self.plan_tour()
        if not self.tour:
            raise ValueError("The members agree everywhere, so there is no place to visit.")
        index = min(by, 0) if self.place_index is None else self.place_index + by
        self.go_to(self.tour[index % len(self.tour)])

    def go_to(self, place: Place) -> None:
        """Show the answers at a place. Its rival becomes the current member."""
        self.place, self.brush, self.picks_lesions = place, None, False
        self.member = place.rival if place.rival in self.full.members else self.member
        self.show("answers")

    def show(self, what: str) -> None:
        if what == "answers":
            self._outlined_place()
        super().show(what)

    def step(self, by: int = 1) -> None:
        if self.showing != "answers":
            return super().step(by)
        rivals = self.rivals or [self.member]
        index = rivals.index(self.member) if self.member in rivals else -max(by, 0)
        self.member = rivals[(index + by) % len(rivals)]
        return self.displayed.emit()

    @property
    def answer_map(self) -> Array:
        """The map in which answers are given: the structures, or else the labels."""
        return answer_map(self.result)

    @property
    def answers(self) -> tuple[Integers, dict[str, Integers]]:
        """The consensus in the box of the outlined place, and each member's answer there."""
        place = self._outlined_place()
        votes = votes_in(self.full, place.box)
        [consensus] = compute(self.answer_map[place.box])
        return consensus, dict(zip(self.full.members, votes, strict=True))

    @property
    def rivals(self) -> list[str]:
        """The members that differ from the consensus at the outlined place, the furthest first."""
        (consensus, votes), mask = self.answers, self._outlined_place().mask
        counts = {name: np.count_nonzero((own != consensus)[mask]) for name, own in votes.items()}
        return sorted(filter(counts.__getitem__, counts), key=lambda name: -counts[name])

    @property
    def outlines(self) -> dict[int, tuple[str, str]]:
        """The name and the colour of what the consensus and the current member see at the place."""
        place, (consensus, votes) = self._outlined_place(), self.answers
        if np.array_equal(consensus[place.mask], own := votes[self.member][place.mask]):
            [consensus] = compute(answer_map(self.full)[place.box])  # The answer has been taken.
        pair = zip(
            main_dispute(self.result, consensus[place.mask], own), ANSWER_COLORS, strict=True
        )
        return {value: (answer_name(self.result, value), color) for value, color in pair if value}

    def _leave_tour(self) -> None:
        self.place = None
        if self.showing == "answers":
            self.showing = self.in_slices
        if self._over_scan == "answers":
            self._over_scan = self.in_slices

    def _is_in_view(self, place: Place) -> bool:
        """Whether the slices on screen pass through a place. A view knows that."""
        return True

    def _was_shown(self, *as_one_of: str) -> bool:
        """Tell whether the user sees the place. If not, show it, so that they can decide then."""
        place, member = self._outlined_place(), self.member
        if not (is_shown := self.showing in as_one_of and self._is_in_view(place)):
            self.go_to(place)
            self.member = member
            self.displayed.emit()
        return is_shown

    def take(self, name: str | None = None) -> None:
        """Correct the outlined place to one member's answer. This is the key T.

        Parameters
        ----------
        name
            The member. The default is the current member. If its answer is not on screen, the call
            only shows it.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.next_place()
        >>> view.take("sfcm")
        >>> view.verdicts
        {0: 'sfcm'}
        """
        if name is None and not self._was_shown("answers", "member", "differences"):
            return
        place, name = self._outlined_place(), self._checked_member(name or self.member)
        check_whole("A correction", self.result.labels)
        marks = answer_marks(self.result, place.box, place.mask, self.answers[1][name])
        if self.place_index is not None:
            self.verdicts[self.place_index] = name
        if self.showing in ("member", "differences"):
            self.show("overview")
        self._request(partial(with_marks, marks=marks))

    def keep(self) -> None:
        """Keep the consensus at the outlined place, and go to the next. This is the key K.

        If the answers at the place are not on screen, the call only shows them.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.next_place()
        >>> view.keep()
        >>> view.verdicts
        {0: 'consensus'}
        """
        if not self._was_shown("answers"):
            return
        if self.place_index is not None:
            self.verdicts.setdefault(self.place_index, "consensus")
        self.next_place()

    def _outlined_place(self) -> Place:
        if self.place is None:
            raise ValueError("No place is outlined; go to one first.")
        return self.place

    # Corrections

    def set_brush(self, answer: str | int | None) -> None:
        """Choose what the brush paints.

        Parameters
        ----------
        answer
            A class, by its name or its number from 1, or a structure, such as "hippocampus".
            `ERASE` takes voxels out of the mask, and None turns the brush off.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_brush("class 2")
        >>> view.layers["brush"].selected_label
        2
        """
        names, titles = self.result.class_names, [kind.structure.title for kind in KINDS.values()]
        number = 1 + names.index(answer) if answer in names else answer
        if is_structure := answer in titles:
            number = KINDS[self._checked_structure(str(answer))].codes[0]
        elif number not in (None, ERASE, *range(1, len(names) + 1)):
            raise ValueError(f"There is no class {answer!r}; use {', '.join(names)} or nq.ERASE.")
        if number is not None:
            check_whole("A layer to paint on", self.result.labels)
            self.show_slices()
            self.picks_lesions = False
        if is_structure != self.paints_structure:
            self.finish_edits()  # Marks that are not yet applied would get another meaning.
        self.brush, self.paints_structure = None if number is None else int(number), is_structure
        self.show("structures") if is_structure else self.displayed.emit()

    def pick_lesions(self, is_on: bool = True) -> None:
        """Let each click on the scan call `toggle_lesion` there. This turns the brush off.

        Parameters
        ----------
        is_on
            With False, a click only moves the crosshair again.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> view = nq.show(nq.segment(nq.samples.brain(3).image, members="fcm"), ViewerModel())
        >>> view.pick_lesions()
        >>> view.picks_lesions
        True
        """
        if is_on:
            self.show_slices()
        self.picks_lesions, self.brush = is_on, None if is_on else self.brush
        self.displayed.emit()

    def set_reach(self, mm: float) -> None:
        """Set how far a mark of the brush may spread to similar voxels.

        Parameters
        ----------
        mm
            The distance, from 0 to 15 mm. With 0, only the painted voxels change.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_reach(2.5)
        >>> view.reach
        2.5
        """
        self.reach = REACH.check("reach", mm)
        self.displayed.emit()

    @property
    def can_undo(self) -> bool:
        """Whether there is a correction to undo."""
        return bool(self.history.done)

    @property
    def can_redo(self) -> bool:
        """Whether there is an undone correction to apply again."""
        return bool(self.history.undone)

    def undo(self) -> None:
        """Undo the last correction, if there is one. This is the key U.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.correct(np.ones_like(view.result.labels), reach=0)
        >>> view.undo()
        >>> view.result.corrections is None
        True
        """
        self._request("undo")

    def redo(self) -> None:
        """Apply the last undone correction again, if there is one. This is Shift+U.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.correct(np.ones_like(view.result.labels), reach=0)
        >>> view.undo()
        >>> view.redo()
        >>> view.result.corrections is None
        False
        """
        self._request("redo")

    def finish_edits(self) -> None:
        """Apply now every correction, undo and redo that still waits for a worker."""
        finish(self._apply_edits())

    def finish_all(self) -> None:
        """Apply now the waiting edits, and also a waiting choice of members or rule."""
        self.finish_edits()
        wanted, self.wanted = self.wanted, None
        if wanted is not None:
            self.set_result(self.recombine(*wanted))

    def _request(self, edit: _Edit) -> None:
        self._pending.append(edit)
        play(self._apply_edits(is_queued=len(self._pending) > 1))

    def _apply_edits(self, is_queued: bool = False) -> Steps:
        """Apply the pending edits in order, each in a worker."""
        if is_queued:
            yield None  # The action of the earlier edit will apply this one too.
        while self._pending:
            edit, before, history = self._pending[0], self.result, self.history
            source, target = history.done, history.undone
            if edit == "redo":
                source, target = target, source
            if not (callable(edit) or source):
                self._pending.popleft()
                continue
            work = edit if callable(edit) else partial(_reverse, source[-1])
            try:
                after, change = yield partial(_edited, work, before)
            except Exception:
                if self._pending and self._pending[0] is edit:
                    self._pending.popleft()
                raise
            # Meanwhile, `finish_edits` may have applied it, or the ensemble may have changed.
            if self.result is not before:
                continue
            if callable(self._pending.popleft()):
                history.done.append(change)
                history.undone.clear()
            else:
                target.append(source.pop().reversed())
                if self.place_index is not None:
                    self.verdicts.pop(self.place_index, None)
            history.note(after)
            history.n_edits += 1
            self._update(after)


def _reverse(change: Change, result: Result) -> Result:
    return result.with_corrections_of(change.reversed().apply(Corrections.of(result)))


def _edited(edit: Callable[[Result], Result], before: Result) -> tuple[Result, Change]:
    """Apply an edit, and return the new result with the change to its corrections."""
    after = edit(before)
    if not after.is_lazy:
        _ = after.tally  # Count the votes here, and not later in the window's thread.
    return after, Change.between(Corrections.of(before), Corrections.of(after), before.grid.shape)
