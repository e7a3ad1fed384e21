"""The rules that combine hard votes.

Of tied labels, that of the earliest member wins. Letting the lowest label win would inflate the
darkest class.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.ensemble.reliability import estimate_weights, fit_staple
from napari_quorum.ensemble.tally import sum_votes

Rule = Callable[[Labels], Labels]
"""From votes (patterns, members) to each pattern's winner. It must pickle, for Dask's workers."""

_TIE = 1e-10
"""Scores this close are equal, so that weights of 0.1 and 0.2 tie with one of 0.3."""


def majority(votes: Labels, n_classes: int, weights: Floats | None = None) -> Labels:
    """The label with the most weight."""
    shares = None if weights is None else weights / weights.sum()
    return _best(sum_votes(votes, n_classes, shares), votes)


def staple(votes: Labels, log_prior: Floats, log_confusion: Floats) -> Labels:
    """The most probable label under `fit_staple`'s model, which no member need have voted for."""
    scores = np.tile(log_prior, (len(votes), 1))
    for member, column in zip(log_confusion, votes.T, strict=True):
        scores += member[column]
    return _best(scores, votes)


def _best(scores: Floats, votes: Labels) -> Labels:
    rows = np.arange(len(votes))
    leading = np.take_along_axis(scores, votes, axis=1) >= scores.max(axis=1)[:, None] - _TIE
    earliest = votes[rows, leading.argmax(axis=1)]
    best: Labels = np.where(leading.any(axis=1), earliest, scores.argmax(axis=1)).astype(np.uint8)
    return best


def vote_rule(
    name: str, n_classes: int, weights: Sequence[float] | None, patterns: Callable[[], Patterns]
) -> Rule:
    """The rule of that name. Those that learn from the votes call ``patterns``: a further pass."""
    if name == "staple":
        log_prior, log_confusion = fit_staple(patterns(), n_classes)
        return partial(staple, log_prior=log_prior, log_confusion=log_confusion)
    if name == "majority":
        return partial(majority, n_classes=n_classes)
    found = estimate_weights(patterns(), n_classes) if weights is None else np.array(weights)
    return partial(majority, n_classes=n_classes, weights=found)
