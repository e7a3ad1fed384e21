"""Score an ensemble against a truth.

Every voxel that the truth labels is scored. One that lies outside the result's mask is an error,
so a mask that cuts away hard tissue gains nothing. The truth's 0 is scored too, inside the mask,
where it is an answer that the members could give: one of their classes, or a background vote.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from napari_quorum.analysis.errors import Truth
from napari_quorum.core.arrays import Array, Integers, Labels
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(Mapping[str, float]):
    """How right one label map is: a mapping with keys of `EVALUATION_NAMES`. NaN is undefined."""

    figures: Mapping[str, float]
    classes: Mapping[str, Mapping[str, float]]
    """Sensitivity, specificity, accuracy and Dice, by class name."""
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

    def error_map(self) -> Array:
        """uint8: 1 where a scored voxel is wrong. It is made now, and lazy if the result is."""
        return self._truth.error_map(self._labels)

    def class_table(self) -> Table:
        """A row of `classes` for each class."""
        return [{"class": name, **figures} for name, figures in self.classes.items()]

    def confusion_table(self) -> Table:
        """A row of `confusion` for each value of the truth."""
        names = ["background", *self.classes]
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
            | {f"Dice {label}": figures["Dice"] for label, figures in score.classes.items()}
            for name, score in [("consensus", self), *self.members.items()]
        ]


def evaluate(
    result: Run, truth: Any, *, align: bool = True, score_background: bool | None = None
) -> Evaluation:
    """Score ``result`` against ``truth``: an array, a Volume or a path, with any label values.

    With ``align`` the truth's values are matched one to one to the classes of the consensus;
    without it they are taken in rising order. ``score_background`` says whether the truth's 0 is
    scored inside the mask, in place of the rule above.
    """
    voxels = on_grid(truth, result.grid, "truth")
    [values] = find_values({"truth": voxels})
    if not values:
        raise ValueError("The truth is 0 everywhere; give a map that labels some voxels.")
    [codes] = recode([voxels], [ranks(values)])
    maps = [member.labels for member in result.members.values()]
    table, counts = count_patterns([*maps, result.labels, codes])
    votes, winners, code = table[:, :-2], table[:, -2], table[:, -1]
    inside, c = votes.any(axis=1), result.n_classes
    if not (inside & (code > 0)).any():
        raise ValueError(
            "The truth labels no voxel that the result does; check that both are of one scan."
        )

    shape = (len(values) + 1, c + 1)
    overlap = overlap_table(code, winners, shape, counts * inside)
    # Among label maps alone the background is a vote, so a false positive must count. There the
    # truth's 0 is that background, unless the maps label most of it.
    imported = not any(member.classifier for member in result.members.values())
    may_be_class = not imported or 2 * overlap[0].sum() > counts[code == 0].sum()
    classes = match_truth(overlap, values, align, may_be_class and score_background is not False)
    if score_background is None:
        score_background = imported or bool(classes[0])
    scored = (code > 0) | (inside & score_background)
    shown = slice(0 if (scored & (code == 0)).any() else 1, None)
    labels_of = [None if k == NO_CLASS else k for k in classes.tolist()]
    match = dict(list(zip([0, *values], labels_of, strict=True))[shown])
    answers = Answers(
        Tally(votes[scored], winners[scored], counts[scored], c),
        classes[code[scored]],
        result.theta,
    )
    known = Truth(codes, result.regions, classes, score_background)
    unscored = int(counts[inside & ~scored].sum())

    def fields(labels: Array, column: Labels, **more: float) -> dict[str, Any]:
        figures = answers.figures(column[scored]) | {"unscored": unscored, **more}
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
    members = zip(result.members, maps, votes.T, strict=True)
    return Evaluation(
        **consensus,
        members={name: Score(**fields(labels, column)) for name, labels, column in members},
        notes=_notes(consensus["figures"], match, result),
    )


def _notes(
    figures: Mapping[str, float], match: Mapping[int, int | None], result: Run
) -> tuple[str, ...]:
    notes = []
    if label := match.get(0):
        notes.append(f"The truth's 0 is scored as {result.class_names[label - 1]}.")
    if left_over := [str(value) for value, label in match.items() if label is None]:
        notes.append(f"No class matches the truth's {', '.join(left_over)}, which counts as wrong.")
    if missed := figures["missed"]:
        notes.append(f"Voxels of the truth outside the mask count as wrong: {missed:,}.")
    if unscored := figures["unscored"]:
        notes.append(f"Voxels of the mask where the truth is 0 are not scored: {unscored:,}.")
    return tuple(notes)
