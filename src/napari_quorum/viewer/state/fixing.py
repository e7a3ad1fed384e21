"""Finding and fixing errors: the tour of the places, and local corrections."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from napari_quorum.analysis.places import Place
from napari_quorum.analysis.spreading import REACH, usual_reach
from napari_quorum.analysis.whole import check_whole
from napari_quorum.api.result import Result
from napari_quorum.core.arrays import Array
from napari_quorum.core.chunks import compute
from napari_quorum.results.maps import ERASE
from napari_quorum.viewer.state.result import ResultState
from napari_quorum.viewer.state.steps import Steps, play

Sparse = tuple[Array, Array] | None
"""Corrections as flat indices and values; None for those that the run came with."""


class FixingState(ResultState):
    """A result's state, with where the user is on the tour and what they have corrected."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.tour: list[Place] | None = None
        """The places, once found. Corrections leave the list as it is, in the same order."""
        self.place: Place | None = None
        self.verdicts: dict[int, str] = {}
        """By index on the tour, whose answer was taken there."""
        self.brush: int | None = None
        """The class that the brush paints, or `ERASE`; None if it is put away."""
        self.reach = usual_reach(result.grid)
        self._undone: list[Sparse] = []
        self._done: list[Sparse] = []

    def set_run(self, result: Result) -> None:
        self._done, self._undone, self.brush = [], [], None
        super().set_run(result)

    def _on_other_votes(self) -> None:
        self.tour, self.place, self.verdicts = None, None, {}

    # The tour

    def hotspots(self, count: int = 20) -> list[Place]:
        """The places with the most volume likely to be wrong, the worst first."""
        return self.result.places(count)

    def plan_tour(self) -> None:
        """Find the places of `tour`, unless that has been done."""
        play(self._plan_tour())

    def _plan_tour(self) -> Steps:
        while self.tour is None:
            result = self.result
            places = yield result.places
            if self.tour is None and self.result.diversity is result.diversity:
                self.tour = places
                self.displayed.emit()

    @property
    def place_index(self) -> int | None:
        """Where on the tour `place` lies."""
        return next((i for i, one in enumerate(self.tour or ()) if one is self.place), None)

    def next_place(self, by: int = 1) -> None:
        """Go to the next place of the tour, or back with -1."""
        play(self._next_place(by))

    def _next_place(self, by: int) -> Steps:
        yield from self._plan_tour()
        if not self.tour:
            raise ValueError("The members agree everywhere, so there is no place to visit.")
        index = self.place_index
        self.go_to(self.tour[(min(by, 0) if index is None else index + by) % len(self.tour)])

    def go_to(self, place: Place) -> None:
        """Outline a place. The member that differs most there becomes the current one."""
        members = self.result.members
        maps = (self.result.labels, *(member.labels for member in members.values()))
        labels, *votes = (part[place.mask] for part in compute(*(m[place.box] for m in maps)))
        self.member = list(members)[int(np.argmax([(own != labels).sum() for own in votes]))]
        self.place = place
        self.displayed.emit()

    def end_tour(self) -> None:
        """Take the outline away."""
        self.place = None
        self.displayed.emit()

    def take(self, name: str | None = None) -> None:
        """Correct the outlined place to a member's answer, by default the current member's."""
        place, name = self._outlined(), self._known(name or self.member)
        check_whole("A correction", self.result.labels)
        (answer,) = compute(self.full.members[name].labels[place.box])
        marks = np.zeros(self.result.grid.shape, np.uint8)
        marks[place.box][place.mask] = np.where(answer, answer, ERASE)[place.mask]
        self._record(name)
        if self.showing in ("member", "differences"):
            self.show("overview")
        self.correct(marks, reach=0)

    def keep(self) -> None:
        """Leave the outlined place as it is, and go on."""
        self._outlined()
        if self.place_index not in self.verdicts:
            self._record("consensus")
        self.next_place()

    def _outlined(self) -> Place:
        if self.place is None:
            raise ValueError("No place is outlined; go to one first.")
        return self.place

    def _record(self, verdict: str) -> None:
        if (index := self.place_index) is not None:
            self.verdicts[index] = verdict

    # Corrections

    def set_brush(self, answer: str | int | None) -> None:
        """Take the brush with a class, by name or number, or with `ERASE`. None puts it away."""
        names = self.result.class_names
        number = 1 + names.index(answer) if answer in names else answer
        if number not in (None, ERASE, *range(1, len(names) + 1)):
            raise ValueError(f"There is no class {answer!r}; use {', '.join(names)} or nq.ERASE.")
        if number is not None:
            check_whole("A layer to paint on", self.result.labels)
            self.show_slices()
        self.brush = None if number is None else int(number)
        self.displayed.emit()

    def set_reach(self, mm: float) -> None:
        """Set how far a mark spreads; 0 is exact painting."""
        self.reach = REACH.check("reach", mm)
        self.displayed.emit()

    def correct(self, marks: Any, reach: float | None = None) -> None:
        """Apply marks: a layer or whatever `Result.correct` takes. `undo` takes them back."""
        play(self._correct(self.voxels(marks, "marks"), self.reach if reach is None else reach))

    def _correct(self, marks: Any, reach: float) -> Steps:
        image = self._image()
        yield from self._edit(lambda result: result.correct(marks, reach, image=image), self._done)
        self._undone.clear()

    def _image(self) -> Any:
        """The scan, where the result has none of its own."""

    def keep_corrections(self, earlier: Result) -> None:
        """Put the corrections of an earlier run of the scan on this one, if the classes agree."""
        now = self.result
        is_like = (earlier.class_names, earlier.grid.shape) == (now.class_names, now.grid.shape)
        if is_like and earlier.corrections is not None:
            play(
                self._edit(lambda result: result.with_corrections(earlier.corrections), self._done)
            )

    @property
    def can_undo(self) -> bool:
        """Whether there is a correction to take back."""
        return bool(self._done)

    @property
    def can_redo(self) -> bool:
        """Whether one was taken back."""
        return bool(self._undone)

    def undo(self) -> None:
        """Take the last correction back."""
        play(self._restore(self._done, self._undone))

    def redo(self) -> None:
        """Apply it again."""
        play(self._restore(self._undone, self._done))

    def _restore(self, source: list[Sparse], history: list[Sparse]) -> Steps:
        yield None  # after any correction that is under way
        if source:
            self.verdicts.pop(-1 if self.place_index is None else self.place_index, None)
            yield from self._edit(partial(self._with_sparse, source.pop()), history)

    def _with_sparse(self, sparse: Sparse, result: Result) -> Result:
        corrections = self.full.corrections
        if sparse is not None:
            corrections = np.zeros(result.grid.shape, np.uint8)
            corrections.put(*sparse)
        return self._ensemble(result.settings, corrections)

    def _edit(self, change: Callable[[Result], Result], history: list[Sparse]) -> Steps:
        """Work on the ensemble as it is, and again if that has changed meanwhile."""

        def work(before: Result) -> tuple[Result, Sparse]:
            after = change(before)
            if not after.is_lazy:
                _ = after.tally
            if before.corrections is run.corrections:
                return after, None
            (corrections,) = compute(before.corrections)
            where = np.flatnonzero(corrections != 0)
            return after, (where, corrections[np.unravel_index(where, corrections.shape)])

        run, before = self.full, None
        while before is not self.result:
            after, sparse = yield partial(work, before := self.result)
            if self.full is not run:
                return
        history.append(sparse)
        self._update(after)
