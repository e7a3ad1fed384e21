"""Add marks in a small box to a run's corrections."""

import copy
from typing import NamedTuple, TypeVar

import numpy as np

from napari_quorum.core.arrays import Array, Integers, Mask
from napari_quorum.core.boxes import Box
from napari_quorum.core.chunks import compute
from napari_quorum.results.corrections import ERASE, tissues_of
from napari_quorum.results.run import Run

_R = TypeVar("_R", bound=Run)


class Marks(NamedTuple):
    """New answers for some voxels of a box."""

    box: Box
    values: Integers
    """Class numbers or structure codes, `ERASE` for no label, and 0 where nothing changes."""
    are_structures: bool = False


def answer_marks(run: Run, box: Box, mask: Mask, answers: Integers) -> Marks:
    """Make the marks that give some voxels a member's answer, from `votes_in` their box."""
    return Marks(box, np.where(answers, answers, ERASE) * mask, run.anatomy is not None)


def with_marks(run: _R, marks: Marks) -> _R:
    """Correct a run. The marks overrule earlier corrections, and a structure brings its tissue."""
    box, values, are_structures = marks
    if not are_structures:
        return run.with_corrections(_overlaid(run, run.corrections, box, values, values != 0))
    codes = values * (values != ERASE)
    tissues = np.where(codes, tissues_of(codes), values)
    run = run.with_corrections(_overlaid(run, run.corrections, box, tissues, values != 0))
    return run.with_structure_corrections(
        _overlaid(run, run.structure_corrections, box, codes, values != 0)
    )


def _overlaid(run: Run, earlier: Array | None, box: Box, values: Integers, where: Mask) -> Array:
    """Copy a map of corrections, which may be lazy, with other values in a box."""
    changed = np.zeros_like(run.labels) if earlier is None else copy.copy(earlier)
    changed[box] = np.where(where, values, compute(changed[box])[0])
    return changed
