"""The table from which every metric of an ensemble follows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_quorum.core.arrays import Floats, Integers, Labels
from napari_quorum.ensemble.diversity import diversity_of, regions_of
from napari_quorum.ensemble.patterns import Patterns, merge_patterns


def sum_votes(votes: Labels, n_classes: int, weights: Floats | None = None) -> Floats:
    """From votes (patterns, members) to the weight behind each label (patterns, 1 + classes)."""
    n_patterns, width = len(votes), n_classes + 1
    cells = (np.arange(n_patterns)[:, None] * width + votes).ravel()
    each = None if weights is None else np.tile(weights, n_patterns)
    return np.bincount(cells, each, n_patterns * width).reshape(n_patterns, width).astype(float)


@dataclass(frozen=True, eq=False)
class Tally:
    """Each pattern of votes inside the mask, with its consensus and its number of voxels."""

    votes: Labels
    """(patterns, members); 0 where an imported map says background."""
    winners: Labels
    counts: Integers
    n_classes: int
    corrected: tuple[int, ...] = ()
    """The voxels of each class that a user has settled. They are in no pattern."""

    @classmethod
    def from_table(cls, table: Labels, counts: Integers, n_classes: int) -> "Tally":
        """From rows of the members' votes followed by the consensus. Rows outside are dropped."""
        inside = table[:, :-1].any(axis=1)
        return cls(table[inside, :-1], table[inside, -1], counts[inside], n_classes)

    @classmethod
    def of(cls, patterns: Patterns, corrected: Patterns | None, n_classes: int) -> "Tally":
        """From the patterns of all voxels, and those of the corrected ones among them."""
        if corrected is None:
            return cls.from_table(*patterns, n_classes)
        rest = merge_patterns([patterns, Patterns(corrected.votes, -corrected.counts)])
        sizes = np.bincount(corrected.votes[:, -1], corrected.counts, n_classes + 1)[1:]
        return replace(cls.from_table(*rest, n_classes), corrected=tuple(map(int, sizes)))

    @cached_property
    def shares(self) -> Floats:
        """(patterns, 1 + classes): the share of the votes for each label."""
        shares: Floats = sum_votes(self.votes, self.n_classes) / self.votes.shape[1]
        return shares

    @cached_property
    def diversity(self) -> Floats:
        """D of each pattern."""
        return diversity_of(self.shares, self.n_classes)

    def regions(self, theta: float) -> Labels:
        """The region of each pattern."""
        return regions_of(self.diversity, np.ones(len(self.votes), bool), theta)

    def class_sizes(self, labels: Labels) -> Integers:
        """Voxels of classes 1..c, given one label a pattern: `winners` or a column of `votes`."""
        sizes = np.bincount(labels, self.counts, self.n_classes + 1)[1:].astype(np.int64)
        return np.asarray(sizes + np.array(self.corrected or 0))
