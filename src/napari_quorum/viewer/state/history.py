"""The history of a scan's corrections, for undo. It belongs to the scan and not to one run."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from napari_quorum.core.arrays import Array, Integers, Labels
from napari_quorum.results.corrections import Corrections

if TYPE_CHECKING:
    from napari_quorum.results.run import Run


class Change(NamedTuple):
    """The voxels at which two maps of corrections differ, with their values in each."""

    shape: tuple[int, ...]
    where: tuple[Integers, ...]
    before: Labels
    after: Labels

    @classmethod
    def between(cls, before: Array | None, after: Array | None, shape: tuple[int, ...]) -> Self:
        """Compare two maps of corrections. None stands for a map with no correction."""
        first, second = _voxels(before, shape), _voxels(after, shape)
        where = np.nonzero(first != second if before is not after else np.zeros([0] * len(shape)))
        return cls(shape, where, first[where], second[where])

    @property
    def is_empty(self) -> bool:
        """Whether the two maps are equal."""
        return not self.after.size

    def reversed(self) -> Self:
        """Return the change that undoes this one."""
        return self._replace(before=self.after, after=self.before)

    def apply(self, corrections: Array | None) -> Array | None:
        """Return a changed copy of ``corrections``, or None if the copy holds no correction.

        A voxel that has got another value meanwhile, such as from a second reviewer, keeps that
        value.
        """
        changed = _voxels(corrections, self.shape).copy("K")
        now = changed[self.where]
        changed[self.where] = np.where(now == self.before, self.after, now)
        return changed if changed.any() else None


def _voxels(corrections: Array | None, shape: tuple[int, ...]) -> Labels:
    return np.zeros(shape, np.uint8) if corrections is None else np.asarray(corrections)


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
        return not is_saved and self.latest.corrections is not None

    def note(self, run: "Run") -> None:
        """Record the corrections of ``run`` as the latest ones."""
        self.latest = Corrections(run.corrections, run.structure_corrections)

    def carried_to(self, run: "Run") -> Corrections | None:
        """Return the corrections for a new run of the scan, or None to leave the run as it is.

        A run without corrections gets all of them. A run with its own keeps those, and gets the
        user's edits at its other voxels.
        """
        shape, (latest, structures) = run.grid.shape, self.latest
        has_own = run.corrections is not None or run.structure_corrections is not None
        if (latest is None and structures is None) or (has_own and not self.done):
            return None
        now = _voxels(latest, shape)
        first = now.copy("K")
        for change in reversed(self.done):
            first[change.where] = change.before
        if has_own:
            own = _voxels(run.corrections, shape)
            merged = np.where((own == 0) & (now != first), now, own)
            return Corrections(merged, run.structure_corrections)
        if first.any():  # The corrections that the earlier run came with can be undone too.
            self.done.insert(0, Change.between(None, first, shape))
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
