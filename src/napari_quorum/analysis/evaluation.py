"""Score an ensemble against a reference segmentation.

Every voxel that either the reference or the result labels is scored. So a mask gains nothing by
leaving out difficult tissue, and tissue that the reference does not have is a false positive.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from napari_quorum.analysis import freesurfer
from napari_quorum.analysis.errors import Reference, ScoringRule
from napari_quorum.anatomy.structures import CLASS_NAMES, CSF, LESION, TISSUES
from napari_quorum.core.arrays import Array, Integers, Labels
from napari_quorum.ensemble import scoring
from napari_quorum.ensemble.alignment import in_last_class, overlap_table, ranks
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.label_values import find_values, recode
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
    "NDA_errors": "Fraction of errors, non-diverse",
    "DA_errors": "Fraction of errors, diverse",
    "HDA_errors": "Fraction of errors, healthy",
    "UDA_errors": "Fraction of errors, unhealthy",
    "outside_errors": "Fraction of errors, outside the mask",
    "AUROC_D": "How well D predicts errors",
    "AUROC_uncertainty": "How well the uncertainty predicts errors",
    "scored": "Voxels scored",
    "missed": "Reference voxels outside the mask",
    "unscored": "Mask voxels with no reference",
}
"""The full name of each overall score."""

Table = list[dict[str, Any]]

_LEAST_OUTER_CSF = 0.02
"""If less than this fraction of a reference is outer CSF, that CSF is taken as not drawn."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(Mapping[str, float]):
    """The scores of one label map against a reference. It is a mapping of the overall scores.

    Scores are fractions from 0 to 1, and are NaN if undefined. The keys are:

    - "SA" is the segmentation accuracy, and "SA_inside" is the same inside the result's mask.
    - "NDA_MR", "DA_MR", "HDA_MR" and "UDA_MR" are the fractions of wrong voxels in the non-diverse,
      diverse, healthy and unhealthy regions.
    - "NDA_errors", "DA_errors", "HDA_errors", "UDA_errors" and "outside_errors" are the fractions
      of all errors that lie in those regions, or outside the mask.
    - "AUROC_D" is the area under the ROC curve of the diversity as a predictor of errors. The
      consensus also has "AUROC_uncertainty".
    - "scored", "missed" and "unscored" count the voxels that were scored, those of the reference
      outside the mask, and those of the mask that were not scored.

    Attributes
    ----------
    figures
        The overall scores, as a dict.
    classes
        By class name, the "sensitivity", "specificity", "accuracy" and "Dice" of that class. If the
        reference has FreeSurfer's codes, the consensus of brain mode also has each structure here.
    confusion
        The number of scored voxels, with a row for each value in `match`, and a column for each
        label from 0 to c.
    match
        The class of each scored value of the reference. It is 0 for the background, and None if no
        class matches.

    Examples
    --------
    >>> result = nq.combine({"rater": np.array([[1, 1, 2, 2]])})
    >>> scores = result.evaluate(np.array([[10, 20, 20, 20]]))
    >>> rater = scores.members["rater"]
    >>> rater["SA"], rater.match
    (0.75, {10: 1, 20: 2})
    """

    figures: Mapping[str, float]
    classes: Mapping[str, Mapping[str, float]]
    confusion: Integers
    match: Mapping[int, int | None]
    _labels: Array
    _reference: Reference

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
        """Make a map of the wrong voxels.

        Returns
        -------
        array
            uint8 with the axes of the image: 1 where a scored voxel is wrong, and 0 elsewhere. It
            is a Dask array if the result's maps are.

        Examples
        --------
        >>> result = nq.combine({"rater": np.array([[1, 1, 2, 2]])})
        >>> scores = result.evaluate(np.array([[10, 20, 20, 20]]))
        >>> scores.error_map()
        array([[0, 1, 0, 0]], dtype=uint8)
        """
        return self._reference.error_map(self._labels)

    def class_table(self) -> Table:
        """Make a table of `classes`.

        Returns
        -------
        list of dict
            A row for each class or structure, with its name as "class" and its four scores.

        Examples
        --------
        >>> result = nq.combine({"rater": np.array([[1, 1, 2, 2]])})
        >>> scores = result.evaluate(np.array([[10, 20, 20, 20]]))
        >>> [(row["class"], round(row["Dice"], 2)) for row in scores.class_table()]
        [('class 1', 0.67), ('class 2', 0.8)]
        """
        return [{"class": name, **figures} for name, figures in self.classes.items()]

    def confusion_table(self) -> Table:
        """Make a table of `confusion`.

        Returns
        -------
        list of dict
            A row for each value of the reference, with that value as "truth" and the number of its
            voxels that got each label.

        Examples
        --------
        >>> result = nq.combine({"rater": np.array([[1, 1, 2, 2]])})
        >>> scores = result.evaluate(np.array([[10, 20, 20, 20]]))
        >>> scores.confusion_table()[1]
        {'truth': 20, 'background': 0, 'class 1': 1, 'class 2': 2}
        """
        names = ["background", *self._class_names]
        return [
            {"truth": value, **dict(zip(names, row, strict=True))}
            for value, row in zip(self.match, self.confusion.tolist(), strict=True)
        ]

    def match_table(self) -> Table:
        """Make a table of `match`.

        Returns
        -------
        list of dict
            A row for each value of the reference, with that value as "truth" and its "class".

        Examples
        --------
        >>> result = nq.combine({"rater": np.array([[1, 1, 2, 2]])})
        >>> scores = result.evaluate(np.array([[10, 20, 20, 20]]))
        >>> scores.match_table()
        [{'truth': 10, 'class': 'class 1'}, {'truth': 20, 'class': 'class 2'}]
        """
        names = ["background", *self.classes]
        return [
            {"truth": value, "class": "no class" if label is None else names[label]}
            for value, label in self.match.items()
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Score):
    """The scores of an ensemble against a reference segmentation. `Result.evaluate` gives it.

    It is the `Score` of the consensus: a mapping of overall scores such as the accuracy "SA", with
    the attributes ``classes``, ``confusion`` and ``match``.

    Attributes
    ----------
    members
        The `Score` of each member, by name. All use the consensus's match of values to classes.
    notes
        Sentences that say which voxels were scored, and which were not.

    Examples
    --------
    >>> sample = nq.samples.phantom_2d()
    >>> scores = nq.segment(sample.image, 4, members=["fcm", "sfcm", "frbs"]).evaluate(sample.truth)
    >>> scores["SA"] > scores.members["fcm"]["SA"]
    True
    >>> scores["UDA_MR"] > scores["NDA_MR"]  # errors are more common where members disagree
    True
    """

    members: Mapping[str, Score]
    notes: tuple[str, ...]

    def member_table(self) -> Table:
        """Make a table that compares the consensus with each member.

        Returns
        -------
        list of dict
            A row for the consensus and then for each member, with its "SA" and each class's Dice.

        Examples
        --------
        >>> result = nq.combine({"rater": np.array([[1, 1, 2, 2]])})
        >>> scores = result.evaluate(np.array([[10, 20, 20, 20]]))
        >>> [(row["member"], row["SA"]) for row in scores.member_table()]
        [('consensus', 0.75), ('rater', 0.75)]
        """
        return [
            {"member": name, "SA": score["SA"]}
            | {f"Dice {label}": score.classes[label]["Dice"] for label in self._class_names}
            for name, score in [("consensus", self), *self.members.items()]
        ]


def evaluate(
    result: Run, truth: Any, *, align: bool = True, score_background: bool = True
) -> Evaluation:
    """Score a result against a reference. `Result.evaluate` documents the parameters."""
    voxels = on_grid(truth, result.grid, "reference")
    [values] = find_values({"reference": voxels})
    if not values:
        raise ValueError("The reference is 0 everywhere. Give a map that labels some voxels.")
    c = result.n_classes
    if is_freesurfer := len(values) > c and freesurfer.has_freesurfer_codes(values):
        values = [value for value in values if freesurfer.tissue_of(value)]
    [codes] = recode([voxels], [ranks(values)])

    # One pass counts each combination of the votes, the consensus and the reference's code.
    maps = [member.labels for member in result.members.values()]
    table, counts = count_patterns([*maps, result.labels, codes])
    votes, winners, code = table[:, :-2], table[:, -2], table[:, -1]
    inside = np.asarray(table[:, :-1].any(axis=1))
    if not (inside & (code > 0)).any():
        raise ValueError(
            "The reference labels no voxel of the result's mask. Check that it is of the same scan."
        )

    shape = (len(values) + 1, c + 1)
    overlap = overlap_table(code, winners, shape, counts * inside)
    sizes = np.bincount(code, counts, len(overlap))
    rule = _match(result, values, overlap, sizes, is_freesurfer, align, score_background)
    reference = Reference(codes, result.regions, rule)
    # The reference's 0 has a row in the tables only if some of its voxels are scored.
    first_row = 0 if (rule.is_scored(winners, code, inside) & (code == 0)).any() else 1
    classes = [None if k == scoring.NO_CLASS else k for k in rule.classes.tolist()]
    match = dict(zip([0, *values][first_row:], classes[first_row:], strict=True))

    def score(labels: Array, column: Labels, **more: float) -> Score:
        """Score one map, whose label in each row of the table is ``column``."""
        scored = rule.is_scored(column, code, inside)
        tally = Tally(votes[scored], winners[scored], counts[scored], c)
        right = rule.classes[code[scored]]
        figures = scoring.overall_figures(tally, column[scored], right, result.theta)
        figures |= {"unscored": int(counts[inside & ~scored].sum()), **more}
        confusion = overlap_table(code, column, shape, counts * scored)
        names = enumerate(result.class_names, 1)
        return Score(
            figures={key: figures[key] for key in EVALUATION_NAMES if key in figures},
            classes={name: scoring.class_figures(confusion, rule.classes, k) for k, name in names},
            confusion=confusion[first_row:],
            match=match,
            _labels=labels,
            _reference=reference,
        )

    histogram = reference.histogram(result.labels, result.uncertainty)
    consensus = score(result.labels, winners, AUROC_uncertainty=scoring.auroc(histogram))
    if is_freesurfer and (structures := result.structures) is not None:
        by_structure = freesurfer.score_structures(
            structures, codes, values, result.sides_known, score_background
        )
        consensus = replace(consensus, classes={**consensus.classes, **by_structure})
    members = dict(zip(result.members, map(score, maps, votes.T), strict=True))
    notes = tuple(_notes(consensus, is_freesurfer, score_background))
    return Evaluation(**vars(consensus), members=members, notes=notes)


def _match(
    result: Run,
    values: Sequence[int],
    overlap: Integers,
    sizes: Array,
    is_freesurfer: bool,
    align: bool,
    scores_zero: bool,
) -> ScoringRule:
    """Decide which label is correct for the reference's 0 and for each of its ``values``.

    ``overlap`` counts their voxels in the mask by consensus label, and ``sizes`` all their voxels.
    """
    # If all members are imported maps, the background is one of their labels. The reference's 0 is
    # then that background, unless the maps label most of it.
    all_imported = not any(member.classifier for member in result.members.values())
    may_be_class = scores_zero and (not all_imported or 2 * overlap[0].sum() > sizes[0])
    if not is_freesurfer:
        # Without alignment, only a reference with four values can have one for Lesion.
        if result.has_lesion_class and (align or len(values) < LESION):
            is_tissue = ~(in_last_class(overlap) & align)
            own = list(compress(values, is_tissue[1:]))
            classes = np.full(len(overlap), LESION, np.uint8)
            classes[is_tissue] = scoring.match_reference(
                overlap[is_tissue, :-1], own, align, may_be_class and bool(own)
            )
        else:
            classes = scoring.match_reference(overlap, values, align, may_be_class)
        return ScoringRule(classes, scores_zero, excused=scoring.NO_CLASS)

    tissues, names = np.array([0, *map(freesurfer.tissue_of, values)]), result.class_names
    label_of = np.full(1 + LESION, scoring.NO_CLASS, np.uint8)
    if set(names) <= set(CLASS_NAMES):
        label_of[[0, *(1 + CLASS_NAMES.index(name) for name in names)]] = range(1 + len(names))
    else:
        by_tissue = np.eye(1 + LESION, LESION, dtype=int)[tissues].T @ overlap
        label_of[:LESION] = scoring.match_reference(by_tissue, list(TISSUES), align, may_be_class)
    outer_csf = sizes[1:][np.equal(values, freesurfer.OUTER_CSF)].sum()
    has_outer_csf = outer_csf >= _LEAST_OUTER_CSF * sizes[1:].sum()
    excused = scoring.NO_CLASS if has_outer_csf else int(label_of[CSF])
    return ScoringRule(label_of[tissues], scores_zero, excused)


def _notes(score: Score, is_freesurfer: bool, scores_zero: bool) -> Iterator[str]:
    """Describe what was scored and what was not, one sentence at a time."""
    if is_freesurfer:
        yield "The reference has FreeSurfer's codes, which were grouped into tissues."
    if label := score.match.get(0):
        yield f"The reference's 0 is scored as {list(score.classes)[label - 1]}."
    elif 0 in score.match and (beyond := score.confusion[0, 1:].sum()):
        yield f"Labelled voxels where the reference is 0 count as wrong: {beyond:,}."
    if left_over := [str(value) for value, label in score.match.items() if label is None]:
        yield f"No class matches the reference's {', '.join(left_over)}, which counts as wrong."
    if missed := score["missed"]:
        yield f"Voxels of the reference that lie outside the mask count as wrong: {missed:,}."
    if (unscored := score["unscored"]) and scores_zero:
        yield f"The reference has no outer CSF, so {unscored:,} voxels of CSF are not scored."
    elif unscored:
        yield f"Voxels of the mask where the reference is 0 are not scored: {unscored:,}."
