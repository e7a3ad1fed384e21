"""The figures of an evaluation, from patterns of votes whose right answer is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Integers, Labels
from napari_quorum.ensemble.alignment import match_classes, number_values, overlap_table
from napari_quorum.ensemble.metrics import areas, ratio
from napari_quorum.ensemble.tally import Tally

NO_CLASS = 255
"""The right answer for a value of the truth that no class stands for: every label is wrong."""


def match_truth(
    overlap: Integers, values: Sequence[int], align: bool, zero_may_be_class: bool
) -> Labels:
    """The right label for the truth's 0 and for each of its ``values``.

    ``overlap`` is (1 + values, 1 + classes) inside the mask. The truth's 0 is a class when there is
    a class to spare for it, and that class lies mostly in it.
    """
    c = overlap.shape[1] - 1
    if len(values) < c and zero_may_be_class:
        # Unaligned, a truth numbered from 0 is taken in rising order like any other.
        classes = match_classes(overlap[:, 1:]) + 1 if align else np.arange(1, len(overlap) + 1)
        if 2 * overlap[0, classes[0]] > overlap[:, classes[0]].sum():
            return classes.astype(np.uint8)
    own = np.array(list(number_values(values, c).values()))
    classes = match_classes(overlap[1:, 1:], (own - 1).tolist()) + 1 if align else own
    return np.array([0, *np.where((classes < 1) | (classes > c), NO_CLASS, classes)], np.uint8)


class Answers(NamedTuple):
    """The scored patterns, those outside the mask included, and the right label for each."""

    tally: Tally
    right: Labels
    theta: float

    def figures(self, labels: Labels) -> dict[str, float]:
        """The figures of one label a pattern: the tally's `winners`, or a column of its `votes`."""
        counts, inside = self.tally.counts, self.tally.votes.any(axis=1)
        inside = inside | (self.tally.winners > 0)  # a user may have added to the mask
        wrong = labels != self.right
        errors = counts * wrong
        levels, level = np.unique(self.tally.diversity, return_inverse=True)
        by_level = overlap_table(level, wrong.view(np.uint8), (len(levels), 2), counts * inside)
        figures = {
            "SA": ratio((counts - errors).sum(), counts.sum()),
            "SA_inside": ratio((counts - errors)[inside].sum(), counts[inside].sum()),
            "outside_errors": ratio(errors[~inside].sum(), errors.sum()),
            "AUROC_D": auroc(by_level),
            "scored": int(counts.sum()),
            "missed": int(counts[~inside].sum()),
        }
        for stem, rows in areas(self.tally, self.theta).items():
            here = errors[rows & inside].sum()
            figures[f"{stem}A_MR"] = ratio(here, counts[rows & inside].sum())
            figures[f"{stem}A_errors"] = ratio(here, errors.sum())
        return figures


def auroc(histogram: Integers) -> float:
    """The chance that a wrong voxel scores above a right one, a tie counting half.

    ``histogram`` is (rising levels of the score, right or wrong).
    """
    right, wrong = histogram.T.astype(float)
    return ratio((wrong * (right.cumsum() - right / 2)).sum(), right.sum() * wrong.sum())


def class_figures(confusion: Integers, right: Labels) -> list[dict[str, float]]:
    """Each class against the rest, from (truth values, 1 + classes) and each row's right label."""
    n, figures = confusion.sum(), []
    for label in range(1, confusion.shape[1]):
        true, said = confusion[right == label].sum(), confusion[:, label].sum()
        hits = confusion[right == label, label].sum()
        rejections = n - true - said + hits
        figures.append(
            {
                "sensitivity": ratio(hits, true),
                "specificity": ratio(rejections, n - true),
                "accuracy": ratio(hits + rejections, n),
                "Dice": ratio(2 * hits, true + said),
            }
        )
    return figures
