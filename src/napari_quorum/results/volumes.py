"""Volumes that need a pass over the maps, and not just the table of votes."""

import math
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute


class StructureVolume(NamedTuple):
    """A structure's size, and how much the members disagree inside it."""

    voxels: int
    ml: float
    diversity: float
    """The mean of D; NaN for a structure with no voxel."""


def range_note(is_brain_mode: bool) -> str:
    """What to say beside a range of volumes. benchmarks/uncertainty.py measures it."""
    if is_brain_mode:
        return (
            "A range runs from the least to the most that a member gives. WM's held the "
            "reference volume on 10 of 10 real scans; it is no confidence interval."
        )
    return (
        "A range runs from the least to the most that a member gives. In plain clustering the "
        "members are much alike: WM's held the experts' volume on 2 of 6 real scans."
    )


def structure_volumes(
    structures: Array, diversity: Array, voxel_ml: float
) -> dict[str, StructureVolume]:
    """By FreeSurfer's names."""
    sizes, mass = compute(map_voxels(_sum_by_code, [structures, diversity], merge=sum)[1])[0]
    return {
        structure.name: StructureVolume(
            n := int(sizes[code]), n * voxel_ml, float(mass[code] / n) if n else math.nan
        )
        for code, structure in STRUCTURES.items()
    }


def _sum_by_code(block: Block) -> Floats:
    codes, diversity = block.inputs
    inside = codes > 0
    codes, diversity = codes[inside], diversity[inside]
    return np.array([np.bincount(codes, weights, 256) for weights in (None, diversity)], float)


def total(array: Array) -> float:
    """The sum of a map, in float64."""
    return float(compute(array.sum(dtype=float))[0])
