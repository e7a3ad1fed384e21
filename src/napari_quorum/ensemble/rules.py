"""The rules that combine hard votes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from napari_quorum.arrays import Floats, Labels
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.ensemble.tally import sum_votes

Rule = Callable[[Labels], Labels]
"""From votes (patterns, members) to each pattern's winner. It must pickle, for Dask's workers."""


def majority(votes: Labels, n_classes: int, weights: Floats | None = None) -> Labels:
    """The label with the most weight. Of tied labels, that of the earliest member wins.

    Letting the lowest label win would inflate the darkest class.
    """
    rows = np.arange(len(votes))
    # Rounded, so that weights of 0.1 and 0.2 tie with one of 0.3.
    totals = sum_votes(votes, n_classes, None if weights is None else weights / weights.sum())
    support = totals.round(12)[rows[:, None], votes]
    winners: Labels = votes[rows, support.argmax(axis=1)]
    return winners


def vote_rule(
    name: str, n_classes: int, weights: Sequence[float] | None, patterns: Callable[[], Patterns]
) -> Rule:
    """The rule of that name. Those that learn from the votes call ``patterns``: a further pass."""
    if name == "majority" or weights is not None:
        given = None if weights is None else np.array(weights)
        return partial(majority, n_classes=n_classes, weights=given)
    raise NotImplementedError(name)
