"""Match the classes of other tools' maps to the classes of an ensemble, by their overlap."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.classifiers import FCM
from napari_quorum.core.arrays import Array, Integers, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.engine.inputs import ImportedMap
from napari_quorum.engine.label import FittedEnsemble
from napari_quorum.engine.preprocessing import Preprocessing
from napari_quorum.ensemble.alignment import match_values, overlap_table, ranks
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.label_values import find_values, recode
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.kernels.layout import MAX_RADIUS
from napari_quorum.preparation.sample import Points, as_boxes
from napari_quorum.preparation.scan import in_three_axes


class Match(NamedTuple):
    """The class that each value of a map stands for, with 0 for the background."""

    classes: dict[int, int]
    flags: tuple[str, ...] = ()
    """What is suspicious about the match. Each flag completes a sentence about the map."""

    def probabilities(self, imported: ImportedMap, n_classes: int) -> list[Array]:
        """The map's probability of each class. The list is empty for a label map."""
        if not imported.probabilities:
            return []
        sums = [np.zeros_like(imported.probabilities[0])] * n_classes
        for value, label in self.classes.items():
            if label:
                sums[label - 1] = sums[label - 1] + imported.probabilities[value - 1]
        return sums

    def maps(self, imported: ImportedMap, n_classes: int) -> list[Array]:
        """What the labelling pass reads: the `probabilities`, or else the renumbered labels."""
        return self.probabilities(imported, n_classes) or recode([imported.labels], [self.classes])


def label_values(maps: Mapping[str, Array], inside: Array | None) -> list[list[int]]:
    """The values apart from 0 that each of the named label maps has ``inside`` a mask."""
    return find_values({f"label map {name!r}": labels for name, labels in maps.items()}, inside)


def count_overlap(
    maps: Mapping[str, Array], inside: Array | None, settled: Sequence[Array]
) -> tuple[list[list[int]], Patterns]:
    """Find each map's values, and count the patterns that `match_by_overlap` takes.

    ``settled`` lists the labels of the members that have their classes already. It may be empty.
    """
    arrays = list(maps.values())
    if inside is not None or any(each.dtype != np.uint8 for each in arrays):
        values = label_values(maps, inside)
        return values, count_patterns([*recode(arrays, list(map(ranks, values)), inside), *settled])
    # Maps of bytes can be counted as they are, which saves two passes.
    table, counts = count_patterns([*arrays, *settled])
    values = [np.unique(column[column > 0]).tolist() for column in table.T[: len(maps)]]
    for column, own in zip(table.T, values, strict=False):
        column[:] = np.searchsorted([0, *own], column)
    return values, Patterns(table, counts)


def match_by_overlap(
    ranked: Patterns, values: Sequence[Sequence[int]], c: int, has_lesion: bool = False
) -> list[Match]:
    """Match each map to all maps before it, so that one poor map cannot mislead the others.

    ``values`` lists each map's values apart from 0. The first columns of ``ranked`` hold each
    map's rank of its value, counted from 1. Any further columns hold classes that are settled.
    """
    (table, counts), n = ranked, len(values)
    earlier, matches = list(table.T[n:]), {}
    if not earlier and not any(0 < len(own) <= c for own in values):
        raise ValueError(
            f"Every map has more than {c} classes, so none shows which to merge; raise n_classes."
        )
    # A map with too many values goes last, as the others must show which of its values to merge.
    for i in sorted(range(n), key=lambda i: len(values[i]) > c):
        shape = (len(values[i]) + 1, c + 1)
        overlap = np.zeros(shape, np.int64)
        for votes in earlier:
            overlap += overlap_table(table[:, i], votes, shape, counts)
        classes = match_values(overlap, values[i], has_lesion)
        matches[i] = Match(classes, _flags(classes, overlap))
        earlier.append(np.array([0, *classes.values()])[table[:, i]])
    return [matches[i] for i in range(n)]


def _flags(classes: Mapping[int, int], overlap: Integers) -> tuple[str, ...]:
    if not classes:
        return ("labels no voxel",)
    flags = []
    for k in range(overlap.shape[1]):
        own = [str(value) for value in classes if classes[value] == k]
        shared = overlap[1:, k][np.array(list(classes.values())) == k].sum()
        if k == 0:
            if own:
                flags.append(f"has more classes than the ensemble: {', '.join(own)} counts as 0")
        elif len(own) > 1:
            flags.append(f"has more classes than the ensemble: {', '.join(own)} merge in class {k}")
        elif own and not shared and overlap[:, k].any():
            flags.append(f"its value {own[0]} counts as class {k}, though the two never overlap")
        elif not own and overlap[0, k] > overlap[1:, k].sum():
            flags.append(f"says background for class {k}; if its 0 is a class, add 1 to the map")
    return tuple(flags)


def match_before_labelling(
    imported: Mapping[str, ImportedMap], ensemble: FittedEnsemble, preprocessing: Preprocessing
) -> dict[str, Match]:
    """Match maps to the classifiers, so that all of them can then vote in one pass.

    The overlap is counted on the strided sample, where a voxel has the class of the nearest centre.
    That is enough for a plain one-to-one match. It is not enough to merge small structures into
    tissues, so such maps are compared with the classifiers' labels at every voxel.
    """
    if not imported:
        return {}
    points, fit = preprocessing.strided.points, next(iter(ensemble.members.values()))
    sample = preprocessing.pack(as_boxes(points))
    sample = fit.preparation._replace(filter=None).apply(sample, MAX_RADIUS)
    classes = sample.vote(FCM().label(sample, fit.model)).take(sample.counted)
    maps = {name: each.labels for name, each in imported.items()}
    turned = {name: ensemble.image.frame.apply(in_three_axes(one)) for name, one in maps.items()}
    sampled = {name: _values_at(labels, points)[None] for name, labels in turned.items()}
    values, ranked = count_overlap(sampled, None, [classes[None]])
    matches = match_by_overlap(ranked, values, preprocessing.n_classes)
    # The sample has no lesions, so it cannot tell whether a map with few values is one of lesions.
    is_unclear = fit.lesion and any(len(own) < preprocessing.n_classes for own in values)
    is_unclear = is_unclear or any(match.flags for match in matches)
    if is_unclear or values != label_values(turned, preprocessing.scan.mask):
        votes = list(ensemble.label(list(ensemble.members), {}, "majority").members.values())
        values, ranked = count_overlap(maps, votes[0] != 0, votes)
        matches = match_by_overlap(ranked, values, fit.n_classes, fit.lesion is not None)
    return dict(zip(imported, matches, strict=True))


def _values_at(labels: Array, points: Points) -> Array:
    indexed = labels.vindex if is_lazy(labels) else labels  # type: ignore[attr-defined]
    values: Array = compute(indexed[tuple(points.positions)])[0]
    return values
