"""Match the classes of one labelling to those of another, by their overlap."""

from collections.abc import Sequence

import numpy as np

from napari_quorum.core.arrays import Integers


def overlap_table(
    rows: Integers, columns: Integers, shape: tuple[int, int], counts: Integers | None = None
) -> Integers:
    """How often each pair of labels occurs. ``counts`` gives the voxels behind each entry."""
    cells = rows.astype(np.intp) * shape[1] + columns
    return np.bincount(cells, counts, shape[0] * shape[1]).reshape(shape).astype(np.int64)


def match_classes(overlap: Integers, preferred: Sequence[int] | None = None) -> Integers:
    """The column of each row in the one-to-one match of most overlap; -1 for a row left over.

    Of equally good matches, that which gives most rows their ``preferred`` column wins.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    n_rows, n_columns = overlap.shape
    wish = np.arange(n_rows) if preferred is None else np.array(preferred, int)
    bonus = (wish[:, None] == np.arange(n_columns)) / (n_rows + 1)
    rows, columns = linear_sum_assignment(overlap + bonus, maximize=True)
    match = np.full(n_rows, -1)
    match[rows] = columns
    return match


def number_values(values: Sequence[int], n_classes: int) -> dict[int, int]:
    """Numbers for sorted label values: themselves if all lie in 1..c, else their ranks from 1."""
    keep = all(1 <= value <= n_classes for value in values)
    return {value: value for value in values} if keep else ranks(values)


def ranks(values: Sequence[int]) -> dict[int, int]:
    """Numbers from 1 for sorted label values."""
    return {value: rank for rank, value in enumerate(values, 1)}


def place_values(overlap: Integers, values: Sequence[int]) -> dict[int, int]:
    """The class of each value, from the overlap (1 + values, 1 + classes) with backgrounds first.

    Values left over by the one-to-one match join what they overlap most, be it the background.
    """
    own = number_values(values, overlap.shape[1] - 1)
    match = match_classes(overlap[1:, 1:], [number - 1 for number in own.values()])
    classes = np.where(match < 0, overlap[1:].argmax(axis=1), match + 1)
    return dict(zip(values, classes.tolist(), strict=True))
