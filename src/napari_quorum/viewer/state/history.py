"""A scan's corrections and the steps that led to them. They outlive any one run of the scan."""

from dataclasses import dataclass, field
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
        """Compare two maps. None is a map with no correction."""
        first, second = _voxels(before, shape), _voxels(after, shape)
        where = np.nonzero(first != second if before is not after else np.zeros([0] * len(shape)))
        return cls(shape, where, first[where], second[where])

    @property
    def is_empty(self) -> bool:
        """Whether the two maps are equal."""
        return not self.after.size

    def reversed(self) -> Self:
        """The change that takes this one back."""
        return self._replace(before=self.after, after=self.before)

    def apply(self, corrections: Array | None) -> Array | None:
        """A changed copy of ``corrections``, or None if that holds no correction.

        A voxel that has got another value meanwhile, as from a second reviewer, keeps it.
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
    """The scan's, for messages."""
    latest: Corrections = field(default_factory=Corrections)
    done: list[Change] = field(default_factory=list)
    undone: list[Change] = field(default_factory=list)
    n_edits: int = 0
    """Counts each correction, undo and redo."""
    n_saved: int = 0
    """What that count was when the corrections were last saved into a study."""
    n_exported: int = 0
    """What it was when they were last saved to a folder of the user's choice."""

    @property
    def would_be_lost(self) -> bool:
        """Whether there are corrections that are saved nowhere."""
        is_saved = self.n_edits in (self.n_saved, self.n_exported)
        return not is_saved and self.latest.corrections is not None

    def note(self, run: "Run") -> None:
        """Take the corrections of ``run`` as the latest."""
        self.latest = Corrections(run.corrections, run.structure_corrections)

    def carried_to(self, run: "Run") -> Corrections | None:
        """The corrections that a new run of the scan is to have; None to leave it as it is.

        A run with no corrections gets them all. One with its own keeps those, and gets the user's
        steps at its other voxels.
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
        if first.any():  # those that the earlier run came with can be taken back, too
            self.done.insert(0, Change.between(None, first, shape))
        return self.latest


class Histories(dict[tuple[tuple[str, ...], tuple[int, ...]], History]):
    """Those of one scan, by class names and shape. A class number means nothing without these."""

    def of(self, run: "Run") -> History:
        """The history that applies to ``run``."""
        return self.setdefault((run.class_names, run.grid.shape), History(run.name))
