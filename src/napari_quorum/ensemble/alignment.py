"""Match the classes of one label map to those of another, by their overlap."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from napari_quorum.core.arrays import Integers, Mask

_LEAST_SHARE_IN_LAST = 0.2


def overlap_table(
    rows: Integers, columns: Integers, shape: tuple[int, int], counts: Integers | None = None
) -> Integers:
    """Count how often each pair of labels occurs, as a table of the given ``shape``.

    ``rows`` and ``columns`` are 1-D arrays of labels. Each pair counts once, or ``counts`` times.
    """
    cells = rows.astype(np.intp) * shape[1] + columns
    return np.bincount(cells, counts, shape[0] * shape[1]).reshape(shape).astype(np.int64)


def match_classes(overlap: Integers, preferred: Sequence[int] | None = None) -> Integers:
    """Match rows to columns one to one, with the largest total overlap (the Hungarian method).

    Returns the column of each row, or -1 for a row that is left over. Of equally good matches, the
    one that gives the most rows their ``preferred`` column wins. By default row i prefers column i.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    n_rows, n_columns = overlap.shape
    wanted = np.arange(n_rows) if preferred is None else np.array(preferred, int)
    # All bonuses together are less than one voxel, so they only break ties.
    bonus = (wanted[:, None] == np.arange(n_columns)) / (n_rows + 1)
    rows, columns = linear_sum_assignment(overlap + bonus, maximize=True)
    match = np.full(n_rows, -1)
    match[rows] = columns
    return match


def number_values(values: Sequence[int], n_classes: int) -> dict[int, int]:
    """Give class numbers to a map's sorted label values.

    The values keep their own numbers if they all lie in 1..c. Otherwise they get their `ranks`.
    """
    keep = all(1 <= value <= n_classes for value in values)
    return {value: value for value in values} if keep else ranks(values)


def ranks(values: Sequence[int]) -> dict[int, int]:
    """Number sorted label values from 1."""
    return {value: rank for rank, value in enumerate(values, 1)}


def in_last_class(overlap: Integers) -> Mask:
    """Tell which rows of ``overlap`` stand for its last class, which most maps do not have.

    That class is Lesion. A one-to-one match would give it to any value that is left over. The first
    row is the background's.
    """
    is_last: Mask = overlap[:, -1] > _LEAST_SHARE_IN_LAST * overlap.sum(axis=1)
    is_last[0] = False
    return is_last


def match_values(
    overlap: Integers, values: Sequence[int], has_lesion: bool = False
) -> dict[int, int]:
    """Assign a class to each of a map's label ``values``.

    ``overlap`` is (1 + values, 1 + classes), with the background first on both axes. A value that
    is left over by the one-to-one match joins the class that it overlaps most, which may be the
    background. ``has_lesion`` says that the last class is Lesion.
    """
    if has_lesion:
        is_tissue = ~in_last_class(overlap)
        tissues = match_values(overlap[is_tissue, :-1], list(compress(values, is_tissue[1:])))
        return {value: tissues.get(value, overlap.shape[1] - 1) for value in values}
    numbers = number_values(values, overlap.shape[1] - 1)
    match = match_classes(overlap[1:, 1:], [number - 1 for number in numbers.values()])
    classes = np.where(match < 0, overlap[1:].argmax(axis=1), match + 1)
    return dict(zip(values, classes.tolist(), strict=True))
