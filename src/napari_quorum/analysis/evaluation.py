"""Score an ensemble against a truth.

Every voxel that the truth or the result labels is scored. So a mask gains nothing by cutting away
hard tissue, and tissue that the truth does not have counts as a false positive.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_quorum.analysis.errors import Truth
from napari_quorum.analysis.freesurfer import (
    OUTER_CSF,
    has_freesurfer_codes,
    score_structures,
    tissue_of,
)
from napari_quorum.core.arrays import Array, Integers, Labels
from napari_quorum.engine.classes import TISSUES
from napari_quorum.ensemble.alignment import overlap_table, ranks
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.label_values import find_values, recode
from napari_quorum.ensemble.scoring import NO_CLASS, Answers, auroc, class_figures, match_truth
from napari_quorum.ensemble.tally import Tally
from napari_quorum.io.inputs import on_grid
from napari_quorum.results.run import Run

EVALUATION_NAMES = {
    "SA": "Segmentation accuracy",
    "SA_inside": "Accuracy inside the mask",
    "NDA_MR": "Misclassified ratio, non-diverse",
    "DA_MR": "Misclassified ratio, diverse",
    "HDA_MR": "Misclassified ratio, healthy",
    "UDA_MR": "Misclassified ratio, unhealthy",
    "NDA_errors": "Share of errors, non-diverse",
    "DA_errors": "Share of errors, diverse",
    "HDA_errors": "Share of errors, healthy",
    "UDA_errors": "Share of errors, unhealthy",
    "outside_errors": "Share of errors, outside the mask",
    "AUROC_D": "How well D predicts errors",
    "AUROC_uncertainty": "How well the uncertainty predicts errors",
    "scored": "Voxels scored",
    "missed": "Truth voxels outside the mask",
    "unscored": "Mask voxels with no truth",
}

Table = list[dict[str, Any]]

_LEAST_OUTER_CSF = 0.02
"""A truth whose outer CSF is less than this share of it has not drawn that CSF."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(Mapping[str, float]):
    """How right one label map is: a mapping with keys of `EVALUATION_NAMES`. NaN is undefined."""

    figures: Mapping[str, float]
    classes: Mapping[str, Mapping[str, float]]
    """Sensitivity, specificity, accuracy and Dice, by class name. Against a truth in FreeSurfer's
    codes, the consensus of brain mode has its structures here too, after the classes."""
    confusion: Integers
    """Scored voxels, with a row for each value of `match` and a column for each label 0..c."""
    match: Mapping[int, int | None]
    """The class of each scored value of the truth: 0 for the background, None for no class."""
    _labels: Array
    _truth: Truth

    def __getitem__(self, key: str) -> float:
        return self.figures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: SA {self['SA']:.2%} of {self['scored']} voxels>"

    @property
    def _class_names(self) -> list[str]:
        return list(self.classes)[: self.confusion.shape[1] - 1]

    def error_map(self) -> Array:
        """uint8: 1 where a scored voxel is wrong. It is made now, and lazy if the result is."""
        return self._truth.error_map(self._labels)

    def class_table(self) -> Table:
        """A row of `classes` for each class."""
        return [{"class": name, **figures} for name, figures in self.classes.items()]

    def confusion_table(self) -> Table:
        """A row of `confusion` for each value of the truth."""
        names = ["background", *self._class_names]
        return [
            {"truth": value, **dict(zip(names, row, strict=True))}
            for value, row in zip(self.match, self.confusion.tolist(), strict=True)
        ]

    def match_table(self) -> Table:
        """A row of `match` for each value of the truth."""
        names = ["background", *self.classes]
        return [
            {"truth": value, "class": "no class" if label is None else names[label]}
            for value, label in self.match.items()
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Score):
    """The score of the consensus, with those of the members under the same match."""

    members: Mapping[str, Score]
    notes: tuple[str, ...]
    """What was scored and what was not, in words."""

    def member_table(self) -> Table:
        """SA and each class's Dice, for the consensus and then for each member."""
        return [
            {"member": name, "SA": score["SA"]}
            | {f"Dice {label}": score.classes[label]["Dice"] for label in self._class_names}
            for name, score in [("consensus", self), *self.members.items()]
        ]


def evaluate(
    result: Run, truth: Any, *, align: bool = True, score_background: bool = True
) -> Evaluation:
    """Score ``result`` against ``truth``: an array, a Volume or a path, with any label values.

    With ``align`` the truth's values are matched one to one to the classes of the consensus;
    without it they are taken in rising order. FreeSurfer's codes are grouped into tissues first.
    Without ``score_background``, no voxel is scored where the truth is 0.
    """
    voxels = on_grid(truth, result.grid, "truth")
    [values] = find_values({"truth": voxels})
    if not values:
        raise ValueError("The truth is 0 everywhere; give a map that labels some voxels.")
    c = result.n_classes
    if is_freesurfer := len(values) > c and has_freesurfer_codes(values):
        values = [value for value in values if tissue_of(value)]
    [codes] = recode([voxels], [ranks(values)])
    maps = [member.labels for member in result.members.values()]
    table, counts = count_patterns([*maps, result.labels, codes])
    votes, winners, code = table[:, :-2], table[:, -2], table[:, -1]
    inside = np.asarray(table[:, :-1].any(axis=1))
    if not (inside & (code > 0)).any():
        raise ValueError(
            "The truth labels no voxel that the result does; check that both are of one scan."
        )

    shape = (len(values) + 1, c + 1)
    overlap = overlap_table(code, winners, shape, counts * inside)
    # Among label maps alone the background is a vote. There the truth's 0 is that background,
    # unless the maps label most of it.
    imported = not any(member.classifier for member in result.members.values())
    may_be_class = not imported or 2 * overlap[0].sum() > counts[code == 0].sum()
    may_be_class = may_be_class and score_background
    excused = NO_CLASS
    if is_freesurfer:
        tissues = np.array([0, *map(tissue_of, values)])
        by_tissue = _match_tissues(overlap, tissues, result.class_names, align, may_be_class)
        classes, outer = by_tissue[tissues], code == ranks(values).get(OUTER_CSF)
        if counts[outer].sum() < _LEAST_OUTER_CSF * counts[code > 0].sum():
            excused = int(by_tissue[1])
    else:
        classes = match_truth(overlap, values, align, may_be_class)
    known = Truth(codes, result.regions, classes, score_background, excused)
    shown = slice(0 if (known.is_scored(winners, code, inside) & (code == 0)).any() else 1, None)
    labels_of = [None if k == NO_CLASS else k for k in classes.tolist()]
    match = dict(list(zip([0, *values], labels_of, strict=True))[shown])

    def fields(labels: Array, column: Labels, **more: float) -> dict[str, Any]:
        scored = known.is_scored(column, code, inside)
        tally = Tally(votes[scored], winners[scored], counts[scored], c)
        figures = Answers(tally, classes[code[scored]], result.theta).figures(column[scored])
        figures |= {"unscored": int(counts[inside & ~scored].sum()), **more}
        confusion = overlap_table(code, column, shape, counts * scored)
        return {
            "figures": {key: figures[key] for key in EVALUATION_NAMES if key in figures},
            "classes": dict(
                zip(result.class_names, class_figures(confusion, classes), strict=True)
            ),
            "confusion": confusion[shown],
            "match": match,
            "_labels": labels,
            "_truth": known,
        }

    histogram = known.histogram(result.labels, result.uncertainty)
    consensus = fields(result.labels, winners, AUROC_uncertainty=auroc(histogram))
    if is_freesurfer and (structures := result.structures) is not None:
        consensus["classes"] |= score_structures(
            structures, codes, values, result.sides_known, score_background
        )
    members = zip(result.members, maps, votes.T, strict=True)
    return Evaluation(
        **consensus,
        members={name: Score(**fields(labels, column)) for name, labels, column in members},
        notes=tuple(_notes(Score(**consensus), known, is_freesurfer, result.class_names)),
    )


def _match_tissues(
    overlap: Integers, tissues: Integers, names: Sequence[str], align: bool, may_be_class: bool
) -> Labels:
    """The right label for the background, CSF, GM and WM. ``tissues`` is that of each row."""
    if set(names) == set(TISSUES.names):
        return np.array([0, *(names.index(name) + 1 for name in TISSUES.names)], np.uint8)
    by_tissue = np.eye(4, dtype=int)[tissues].T @ overlap
    return match_truth(by_tissue, [1, 2, 3], align, may_be_class)


def _notes(score: Score, truth: Truth, is_freesurfer: bool, names: Sequence[str]) -> Iterator[str]:
    if is_freesurfer:
        yield "The truth has FreeSurfer's codes, which were grouped into CSF, GM and WM."
    if label := score.match.get(0):
        yield f"The truth's 0 is scored as {names[label - 1]}."
    elif 0 in score.match and (beyond := score.confusion[0, 1:].sum()):
        yield f"Labelled voxels where the truth is 0 count as wrong: {beyond:,}."
    if left_over := [str(value) for value, label in score.match.items() if label is None]:
        yield f"No class matches the truth's {', '.join(left_over)}, which counts as wrong."
    if missed := score["missed"]:
        yield f"Voxels of the truth outside the mask count as wrong: {missed:,}."
    if (unscored := score["unscored"]) and truth.scores_zero:
        yield f"The truth has no outer CSF, so CSF where it is 0 is not scored: {unscored:,}."
    elif unscored:
        yield f"Voxels of the mask where the truth is 0 are not scored: {unscored:,}."
