"""What each member adds to an ensemble, judged without a truth."""

import math
from dataclasses import replace

import numpy as np

from napari_quorum.analysis.evaluation import Table
from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.engine.settings import MEMBERSHIP_RULES
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.metrics import diversity_metrics
from napari_quorum.ensemble.patterns import Patterns, merge_patterns
from napari_quorum.ensemble.reliability import estimate_weights
from napari_quorum.ensemble.rules import vote_rule
from napari_quorum.ensemble.tally import Tally
from napari_quorum.results.run import Run


def pairwise_agreement(result: Run) -> Floats:
    """(members, members): the share of the mask on which two members give the same label."""
    votes, counts = result.tally.votes, result.tally.counts
    shares: Floats = np.array([counts @ (votes == own[:, None]) for own in votes.T]) / counts.sum()
    return shares


def consensus_agreement(result: Run) -> dict[str, float]:
    """The share of the mask on which each member gives the label of the consensus."""
    tally = result.tally
    shares = tally.counts @ (tally.votes == tally.winners[:, None]) / tally.counts.sum()
    return dict(zip(result.members, shares.tolist(), strict=True))


def estimated_weights(result: Run) -> dict[str, float]:
    """The weights that the weighted rule uses when none are given. They sum to 1."""
    weights = estimate_weights(Patterns(result.tally.votes, result.tally.counts), result.n_classes)
    return dict(zip(result.members, weights.tolist(), strict=True))


def leave_one_out(result: Run) -> Table:
    """For each member, the share of labels that change without it, and the new ratios less the old.

    Under a rule on memberships "changed" costs a labelling pass, and is NaN for a saved result.
    """
    tally, old, rows = result.tally, result.metrics, []
    for i, name in enumerate(result.members if len(result.members) > 1 else ()):
        votes = np.delete(tally.votes, i, axis=1)
        # The ratios do not depend on the consensus, so the old one can stand in.
        rest = Tally.from_table(
            np.column_stack([votes, tally.winners]), tally.counts, tally.n_classes
        )
        new = diversity_metrics(replace(rest, corrected=tally.corrected), result.theta)
        if result.settings.rule in MEMBERSHIP_RULES:
            changed = _changed_by_memberships(result, name)
        else:
            changed = _changed_by_votes(result, name, votes)
        deltas = {f"Δ{key}": new[key] - old[key] for key in ("NDR", "HDR", "UDR")}
        rows.append({"member": name, "changed": changed / old["N"], **deltas})
    return rows


def _changed_by_memberships(result: Run, name: str) -> float:
    if result.fitted is None:
        return math.nan
    rest = result.subset(other for other in result.members if other != name)
    pairs, counts = count_patterns([result.labels, rest.labels])
    return float(counts @ (pairs[:, 0] != pairs[:, 1]))


def _changed_by_votes(result: Run, name: str, votes: Labels) -> float:
    settings, tally = result.settings, result.tally
    weights = [weight for other, weight in (settings.weights or {}).items() if other != name]
    if weights and not any(weights):  # the member left out held all the weight
        weights = [1.0] * len(weights)

    def patterns() -> Patterns:  # STAPLE learns from the voxels outside too
        outside = math.prod(result.grid.shape) - tally.counts.sum()
        background = Patterns(np.zeros_like(votes[:1]), np.array([outside]))
        return merge_patterns([Patterns(votes, tally.counts), background])

    rule = vote_rule(settings.rule, result.n_classes, weights or None, patterns)
    return float(tally.counts @ (rule(votes) * votes.any(axis=1) != tally.winners))
