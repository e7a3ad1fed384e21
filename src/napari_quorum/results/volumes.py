"""Volumes that need a pass over the maps, because the table of vote patterns cannot give them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import STRUCTURES, Structure
from napari_quorum.core.arrays import Array, Floats, Integers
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
    low_ml: float
    high_ml: float
    """The smallest and the largest volume that a member or the consensus gives the structure."""


def structure_volumes(
    sums: Floats,
    changes: Integers,
    voxel_ml: float,
    table: Mapping[int, Structure] = STRUCTURES,
) -> dict[str, StructureVolume]:
    """Each structure's volume, by its name in ``table``. Codes that share a name are summed.

    ``sums`` are the `sums_by_code`. ``changes``, (members, codes), says how many more voxels each
    member gives to each code.
    """
    by_code = np.vstack([sums, changes[:, : sums.shape[1]]])
    by_name: dict[str, Floats] = {}
    for code, structure in table.items():
        by_name[structure.name] = by_name.get(structure.name, 0) + by_code[:, code]
    return {name: _volume(*own.tolist(), voxel_ml=voxel_ml) for name, own in by_name.items()}


def _volume(n: float, mass: float, *changes: float, voxel_ml: float) -> StructureVolume:
    low, high = ((n + extreme(0, *changes)) * voxel_ml for extreme in (min, max))
    return StructureVolume(int(n), n * voxel_ml, mass / n if n else math.nan, low, high)


def sums_by_code(structures: Array, diversity: Array) -> Floats:
    """Count the voxels of each code, and sum their diversity: (2, codes)."""
    return np.asarray(compute(map_voxels(_sum_by_code, [structures, diversity], merge=sum)[1])[0])


def _sum_by_code(block: Block) -> Floats:
    codes, diversity = block.inputs
    inside = codes > 0
    codes, diversity = codes[inside], diversity[inside]
    n = max(STRUCTURES) + 1
    return np.array([np.bincount(codes, weights, n) for weights in (None, diversity)], float)


def total(array: Array) -> float:
    """The sum of a map, in float64."""
    return float(compute(array.sum(dtype=float))[0])
