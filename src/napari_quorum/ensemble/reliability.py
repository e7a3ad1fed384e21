"""Learn how far to trust each member from the votes alone, by expectation-maximisation.

Both models take the members' errors to be independent, so near-copies vouch for each other.
"""

from collections.abc import Callable

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.ensemble.tally import sum_votes

_TOLERANCE = 1e-5
"""The largest change of a probability at which the sweeps stop, as in ITK."""

_MAX_SWEEPS = 1000


def estimate_weights(patterns: Patterns, n_classes: int) -> Floats:
    """The log-odds weight log((K − 1) p / (1 − p)) of members that are right with probability p.

    K counts the answers given inside the mask. No weight is below 0, and they sum to 1.
    """
    inside = patterns.votes.any(axis=1)
    votes, counts = patterns.votes[inside], patterns.counts[inside]
    answers = np.bincount(votes.ravel(), minlength=n_classes + 1) > 0
    wrong_answers = max(answers.sum() - 1, 1)

    def accuracy(posterior: Floats) -> Floats:
        # One vote right and one wrong in advance keep a flawless member's weight finite.
        right = counts @ np.take_along_axis(posterior, votes, axis=1)
        p: Floats = (right + 1) / (counts.sum() + 2)
        return p

    def weights(p: Floats) -> Floats:
        odds: Floats = np.log(wrong_answers * p / (1 - p))
        return np.maximum(odds, 1e-9)  # if all are at chance, all are equal

    def sweep(p: Floats) -> Floats:
        return accuracy(
            _softmax(np.where(answers, sum_votes(votes, n_classes, weights(p)), -np.inf))
        )

    found = weights(_converge(sweep, accuracy(sum_votes(votes, n_classes) / votes.shape[1])))
    shares: Floats = found / found.sum()
    return shares


def fit_staple(patterns: Patterns, n_classes: int) -> tuple[Floats, Floats]:
    """Multi-label STAPLE (Warfield, Zou and Wells 2004), with the background as label 0.

    Returns the logs of the prior (labels,), which is the labels' share of all votes, and of
    P(vote | true label) for each member (members, votes, labels).
    """
    from scipy.sparse import csr_array

    votes, counts = patterns
    (n_patterns, n_members), width = votes.shape, n_classes + 1
    columns = (votes + np.arange(n_members) * width).ravel()
    starts = np.arange(n_patterns + 1) * n_members
    cast = csr_array((np.ones(votes.size), columns, starts), (n_patterns, n_members * width))
    shares = sum_votes(votes, n_classes) / n_members
    log_prior = _log(counts @ shares / counts.sum())

    def confusion(posterior: Floats) -> Floats:
        joint: Floats = (cast.T @ (counts[:, None] * posterior)).reshape(n_members, width, width)
        totals: Floats = joint.sum(axis=1, keepdims=True)
        return joint / np.where(totals > 0, totals, 1)

    def sweep(theta: Floats) -> Floats:
        return confusion(_softmax(log_prior + cast @ _log(theta).reshape(-1, width)))

    return log_prior, _log(_converge(sweep, confusion(shares)))


def _converge(sweep: Callable[[Floats], Floats], estimate: Floats) -> Floats:
    for _ in range(_MAX_SWEEPS):
        previous, estimate = estimate, sweep(estimate)
        if np.abs(estimate - previous).max() < _TOLERANCE:
            break
    return estimate


def _log(probabilities: Floats) -> Floats:
    logs: Floats = np.log(np.maximum(probabilities, 1e-300))
    return logs


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    posterior: Floats = odds / odds.sum(axis=1, keepdims=True)
    return posterior
