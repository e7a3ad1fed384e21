"""Volumes that need a pass over the maps, because the table of vote patterns cannot give them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.core.arrays import Array, Floats, is_lazy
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


def named_volumes(
    sums: Floats, names: Iterable[str], voxel_ml: float
) -> dict[str, StructureVolume]:
    """Turn columns of sums into volumes. Columns that share a name are added.

    A column holds a region's voxels, their summed diversity, and then how many more voxels each
    member gives to the region.
    """
    by_name: dict[str, Floats] = {}
    for name, column in zip(names, sums.T, strict=True):
        by_name[name] = by_name.get(name, 0) + column
    return {name: _volume(*own.tolist(), voxel_ml=voxel_ml) for name, own in by_name.items()}


def _volume(n: float, mass: float, *changes: float, voxel_ml: float) -> StructureVolume:
    low, high = ((n + extreme(0, *changes)) * voxel_ml for extreme in (min, max))
    return StructureVolume(int(n), n * voxel_ml, mass / n if n else math.nan, low, high)


def sums_by_code(structures: Array, diversity: Array) -> Floats:
    """Count the voxels of each code, and sum their diversity: (2, codes)."""
    return np.asarray(compute(lazy_sums_by_code(structures, diversity))[0])


def lazy_sums_by_code(structures: Array, diversity: Array) -> Any:
    """Do `sums_by_code`, but leave the sums of lazy maps to a later `compute`."""
    return map_voxels(_sum_by_code, [structures, diversity], merge=sum)[1]


def _sum_by_code(block: Block) -> Floats:
    codes, diversity = block.inputs
    inside = codes > 0
    codes, diversity = codes[inside], diversity[inside]
    n = max(STRUCTURES) + 1
    return np.array([np.bincount(codes, weights, n) for weights in (None, diversity)], float)


def totals(maps: Sequence[Array]) -> list[float]:
    """Sum each of some maps in float64. Lazy ones are read in one pass."""
    if not any(map(is_lazy, maps)):
        return [float(each.sum(dtype=float)) for each in maps]
    return list(map(float, compute(map_voxels(_sum_each, maps, merge=sum)[1])[0]))


def _sum_each(block: Block) -> Floats:
    return np.array([each.sum(dtype=float) for each in block.inputs])
