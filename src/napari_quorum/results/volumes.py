"""Volumes that need a pass over the maps, because the table of vote patterns cannot give them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import STRUCTURES, Structure
from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute

RANGE_NOTE = (
    "A range runs from the smallest to the largest volume that a member gives. It is not a "
    "confidence interval."
)


class StructureVolume(NamedTuple):
    """A structure's size, and how much the members disagree inside it."""

    voxels: int
    ml: float
    diversity: float
    """The mean diversity D. It is NaN for a structure with no voxel."""


def structure_volumes(
    structures: Array,
    diversity: Array,
    voxel_ml: float,
    table: Mapping[int, Structure] = STRUCTURES,
) -> dict[str, StructureVolume]:
    """Each structure's volume, by its name in ``table``. Codes that share a name are summed."""
    by_code = compute(map_voxels(_sum_by_code, [structures, diversity], merge=sum)[1])[0]
    by_name: dict[str, Floats] = {}
    for code, structure in table.items():
        by_name[structure.name] = by_name.get(structure.name, 0) + by_code[:, code]
    return {
        name: StructureVolume(n := int(voxels), n * voxel_ml, float(mass / n) if n else math.nan)
        for name, (voxels, mass) in by_name.items()
    }


def _sum_by_code(block: Block) -> Floats:
    codes, diversity = block.inputs
    inside = codes > 0
    codes, diversity = codes[inside], diversity[inside]
    n = max(STRUCTURES) + 1
    return np.array([np.bincount(codes, weights, n) for weights in (None, diversity)], float)


def total(array: Array) -> float:
    """The sum of a map, in float64."""
    return float(compute(array.sum(dtype=float))[0])
