"""Learn how far to trust each member from the votes alone, by expectation-maximisation.

Both models take the members' errors to be independent, so near-copies vouch for each other.
"""

import math
from collections.abc import Callable

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.ensemble.tally import sum_votes
from napari_quorum.kernels.jit import kernel

_TOLERANCE = 1e-5
"""The largest change of a probability at which the sweeps stop, as in ITK."""

_MAX_SWEEPS = 1000
_GROUP_CODES = 256
_NEVER = 1e-25
"""The least probability of a vote, so that eight of them multiplied stay in range."""


def estimate_weights(patterns: Patterns, n_classes: int) -> Floats:
    """The log-odds weight log((K − 1) p / (1 − p)) of members that are right with probability p.

    K counts the answers given inside the mask. No weight is below 0, and they sum to 1.
    """
    inside = patterns.votes.any(axis=1)
    votes, counts = patterns.votes[inside], patterns.counts[inside]
    answers = np.bincount(votes.ravel(), minlength=n_classes + 1) > 0
    wrong_answers = max(answers.sum() - 1, 1)

    width, table = n_classes + 1, _Table(Patterns(votes, counts), n_classes + 1)

    def accuracy(joint: Floats) -> Floats:
        # One vote right and one wrong in advance keep a flawless member's weight finite.
        p: Floats = (np.trace(joint, axis1=1, axis2=2) + 1) / (counts.sum() + 2)
        return p

    def weights(p: Floats) -> Floats:
        odds: Floats = np.log(wrong_answers * p / (1 - p))
        return np.maximum(odds, 1e-9)  # if all are at chance, all are equal

    def sweep(p: Floats) -> Floats:
        odds = np.exp(weights(p)[:, None, None] * np.eye(width))
        return accuracy(table.expect(answers * 1.0, odds))

    found = weights(_converge(sweep, accuracy(table.by_shares())))
    shares: Floats = found / found.sum()
    return shares


def fit_staple(patterns: Patterns, n_classes: int) -> tuple[Floats, Floats]:
    """Multi-label STAPLE (Warfield, Zou and Wells 2004), with the background as label 0.

    Returns the logs of the prior (labels,), which is the labels' share of all votes, and of
    P(vote | true label) for each member (members, votes, labels).
    """
    table = _Table(patterns, n_classes + 1)
    first = table.by_shares()
    prior = first[0].sum(axis=0) / patterns.counts.sum()

    def confusion(joint: Floats) -> Floats:
        totals: Floats = joint.sum(axis=1, keepdims=True)
        return joint / np.where(totals > 0, totals, 1)

    def sweep(theta: Floats) -> Floats:
        return confusion(table.expect(prior, np.maximum(theta, _NEVER)))

    return _log(prior), _log(_converge(sweep, confusion(first)))


class _Table:
    """Patterns whose members are taken a few at a time, so that a sweep needs few look-ups."""

    def __init__(self, patterns: Patterns, width: int) -> None:
        self.patterns, self.width = patterns, width
        n_members = patterns.votes.shape[1]
        size = min(max(int(math.log(_GROUP_CODES + 0.5, width)), 1), n_members)
        self.answers = np.array(list(np.ndindex((width,) * size)))
        """(codes, members of a group)"""
        padded = np.pad(patterns.votes, [(0, 0), (0, -n_members % size)])
        powers = width ** np.arange(size, dtype=np.uint16)[::-1]
        self.codes = padded.reshape(len(padded), -1, size) @ powers
        self._marks = (self.answers[:, :, None] == np.arange(width)).reshape(
            -1, size * width
        ).T * 1.0

    def by_shares(self) -> Floats:
        """`expect`, taking a pattern's shares of the votes for its posterior."""
        votes, counts = self.patterns
        posterior = sum_votes(votes, self.width - 1) * (counts / votes.shape[1])[:, None]
        n_codes = len(self.answers)
        sums = [[np.bincount(own, p, n_codes) for p in posterior.T] for own in self.codes.T]
        return self._by_member(np.swapaxes(sums, 1, 2))

    def expect(self, prior: Floats, likelihoods: Floats) -> Floats:
        """The expected voxels with each vote and true label. Both are (members, votes, labels)."""
        (n_members, width, _), size = likelihoods.shape, self.answers.shape[1]
        padded = np.concatenate([likelihoods, np.ones((-n_members % size, width, width))])
        by_group = padded.reshape(-1, size, width, width)[:, range(size), self.answers].prod(axis=2)
        sums = np.zeros(by_group.shape)
        _expect(self.codes, self.patterns.counts, prior, np.ascontiguousarray(by_group), sums)
        return self._by_member(sums)

    def _by_member(self, sums: Floats) -> Floats:
        joint: Floats = (self._marks @ sums).reshape(-1, self.width, self.width)
        return joint[: self.patterns.votes.shape[1]]


@kernel
def _expect(codes: Integers, counts: Integers, prior: Floats, odds: Floats, sums: Floats) -> None:
    """Add each pattern's posterior to the ``sums`` of its codes: (groups, codes, labels)."""
    posterior, width = np.empty_like(prior), np.uint64(len(prior))
    for row in range(len(codes)):
        total = 1.0
        for group in range(codes.shape[1]):
            # Many members would take the product out of range.
            scale, total = 1.0 if 1e-50 < total < 1e50 else 1 / total, 0.0
            for label in range(width):
                before = posterior[label] * scale if group else prior[label]
                posterior[label] = before * odds[group, codes[row, group], label]
                total += posterior[label]
        weight = counts[row] / total
        for group in range(codes.shape[1]):
            for label in range(width):
                sums[group, codes[row, group], label] += weight * posterior[label]


def _converge(sweep: Callable[[Floats], Floats], estimate: Floats) -> Floats:
    for _ in range(_MAX_SWEEPS):
        previous, estimate = estimate, sweep(estimate)
        if np.abs(estimate - previous).max() < _TOLERANCE:
            break
    return estimate


def _log(probabilities: Floats) -> Floats:
    logs: Floats = np.log(np.maximum(probabilities, 1e-300))
    return logs
