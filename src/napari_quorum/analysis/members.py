"""What each member adds to an ensemble, judged without a truth."""

import math

import numpy as np

from napari_quorum.analysis.evaluation import Table
from napari_quorum.arrays import Floats
from napari_quorum.engine.fuse import count_patterns
from napari_quorum.ensemble.metrics import diversity_metrics
from napari_quorum.ensemble.patterns import Patterns, merge_patterns
from napari_quorum.ensemble.reliability import estimate_weights
from napari_quorum.ensemble.rules import vote_rule
from napari_quorum.ensemble.tally import Tally
from napari_quorum.result import Result
from napari_quorum.settings import MEMBERSHIP_RULES


def pairwise_agreement(result: Result) -> Floats:
    """(members, members): the share of the mask on which two members give the same label."""
    votes, counts = result.tally.votes, result.tally.counts
    shares: Floats = np.array([counts @ (votes == own[:, None]) for own in votes.T]) / counts.sum()
    return shares


def consensus_agreement(result: Result) -> dict[str, float]:
    """The share of the mask on which each member gives the label of the consensus."""
    tally = result.tally
    shares = tally.counts @ (tally.votes == tally.winners[:, None]) / tally.counts.sum()
    return dict(zip(result.members, shares.tolist(), strict=True))


def estimated_weights(result: Result) -> dict[str, float]:
    """The weights that the weighted rule uses when none are given. They sum to 1."""
    weights = estimate_weights(Patterns(result.tally.votes, result.tally.counts), result.n_classes)
    return dict(zip(result.members, weights.tolist(), strict=True))


def leave_one_out(result: Result) -> Table:
    """For each member, what leaving it out does: the share of labels changed, and the new ratios
    less the old. Under a rule on memberships each row costs a labelling pass.
    """
    names, rows = list(result.members), []
    for name in names if len(names) > 1 else ():
        tally, changed = _without(result, name)
        metrics = diversity_metrics(tally, result.theta)
        deltas = {f"Δ{key}": metrics[key] - result.metrics[key] for key in ("NDR", "HDR", "UDR")}
        rows.append({"member": name, "changed": changed / result.metrics["N"], **deltas})
    return rows


def _without(result: Result, name: str) -> tuple[Tally, float]:
    """The tally of the other members, and the number of voxels whose consensus changes."""
    settings, tally, c = result.settings, result.tally, result.n_classes
    if settings.rule in MEMBERSHIP_RULES:
        rest = result.subset(other for other in result.members if other != name)
        pairs, counts = count_patterns([result.labels, rest.labels])
        return rest.tally, float(counts @ (pairs[:, 0] != pairs[:, 1]))
    keep = np.array([other != name for other in result.members])
    weights = [weight for other, weight in (settings.weights or {}).items() if other != name]
    if weights and not any(weights):  # the member left out held all the weight
        weights = [1.0] * len(weights)
    votes = tally.votes[:, keep]

    def patterns() -> Patterns:  # STAPLE learns from the voxels outside too
        outside = math.prod(result.grid.shape) - tally.counts.sum()
        background = Patterns(np.zeros_like(votes[:1]), np.array([outside]))
        return merge_patterns([Patterns(votes, tally.counts), background])

    winners = vote_rule(settings.rule, c, weights or None, patterns)(votes) * votes.any(axis=1)
    changed = float(tally.counts @ (winners != tally.winners))
    return Tally.from_table(np.column_stack([votes, winners]), tally.counts, c), changed
