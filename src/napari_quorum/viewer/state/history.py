"""The history of a scan's corrections, for undo. It belongs to the scan and not to one run."""

import operator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from napari_quorum.core.arrays import Array, Integers, Labels
from napari_quorum.results.corrections import Corrections

if TYPE_CHECKING:
    from napari_quorum.results.run import Run


class Change(NamedTuple):
    """The voxels at which two sets of corrections differ, with their values in each."""

    shape: tuple[int, ...]
    where: tuple[Integers, ...]
    before: Labels
    after: Labels
    """(2, voxels): the correction of the label, and that of the structure."""

    @classmethod
    def between(cls, before: Corrections, after: Corrections, shape: tuple[int, ...]) -> Self:
        """Compare two sets of corrections."""
        pairs = [pair for pair in zip(before, after, strict=True) if operator.is_not(*pair)]
        differ = [_voxels(first, shape) != _voxels(second, shape) for first, second in pairs]
        where = np.nonzero(reduce(operator.or_, differ) if differ else np.zeros([0] * len(shape)))
        return cls(shape, where, _at(before, shape, where), _at(after, shape, where))

    @property
    def is_empty(self) -> bool:
        """Whether the two sets are equal."""
        return not self.after.size

    def reversed(self) -> Self:
        """Return the change that undoes this one."""
        return self._replace(before=self.after, after=self.before)

    def apply(self, corrections: Corrections) -> Corrections:
        """Return a changed copy of ``corrections``.

        A voxel that has got another value meanwhile, such as from a second reviewer, keeps that
        value.
        """
        now = _at(corrections, self.shape, self.where)
        values = np.where((now == self.before).all(axis=0), self.after, now)
        maps = [_voxels(each, self.shape).copy("K") for each in corrections]
        for changed, own in zip(maps, values, strict=True):
            changed[self.where] = own
        return Corrections(*(changed if changed.any() else None for changed in maps))


def _voxels(corrections: Array | None, shape: tuple[int, ...]) -> Labels:
    return np.zeros(shape, np.uint8) if corrections is None else np.asarray(corrections)


def _at(corrections: Corrections, shape: tuple[int, ...], where: tuple[Integers, ...]) -> Labels:
    return np.array([_voxels(each, shape)[where] for each in corrections])


@dataclass(eq=False)
class History:
    """The corrections of one scan in one set of classes."""

    name: str
    """The scan's name, for messages."""
    latest: Corrections = field(default_factory=Corrections)
    done: list[Change] = field(default_factory=list)
    undone: list[Change] = field(default_factory=list)
    n_edits: int = 0
    """The number of corrections, undos and redos so far."""
    n_saved: int = 0
    """The value of `n_edits` when the corrections were last saved into a study."""
    n_exported: int = 0
    """The value of `n_edits` when they were last saved to a folder of the user's choice."""

    @property
    def would_be_lost(self) -> bool:
        """Whether there are corrections that have not been saved anywhere."""
        is_saved = self.n_edits in (self.n_saved, self.n_exported)
        return not is_saved and not self.latest.is_empty

    def note(self, run: "Run") -> None:
        """Record the corrections of ``run`` as the latest ones."""
        self.latest = Corrections.of(run)

    def carried_to(self, run: "Run") -> Corrections | None:
        """Return the corrections for a new run of the scan, or None to leave the run as it is.

        A run without corrections gets all of them. A run with its own keeps those, and gets the
        user's edits at its other voxels.
        """
        shape, own, none = run.grid.shape, Corrections.of(run), Corrections()
        if self.latest.is_empty or not (own.is_empty or self.done):
            return None
        first = reduce(
            lambda now, change: change.reversed().apply(now), self.done[::-1], self.latest
        )
        if not own.is_empty:
            edits = Change.between(first, self.latest, shape)
            return edits._replace(before=0 * edits.before).apply(own)
        if not first.is_empty:  # The corrections that the earlier run came with can be undone too.
            self.done.insert(0, Change.between(none, first, shape))
        return self.latest


class Histories(dict[tuple[tuple[str, ...], tuple[int, ...]], History]):
    """The histories of one scan, by class names and shape.

    A class number means something else in a run with other classes, so such a run has its own
    history.
    """

    def of(self, run: "Run") -> History:
        """Return the history that applies to ``run``, or a new one if there is none."""
        key = run.class_names, run.grid.shape
        if key not in self:
            # Corrections in a run of version 0.2 also hold in a new run, which has Lesion too.
            same = (
                own
                for (names, shape), own in self.items()
                if shape == key[1] and run.keeps_classes(names)
            )
            first = next(same, History(run.name))
            self[key] = replace(first, done=list(first.done), undone=list(first.undone))
        return self[key]
