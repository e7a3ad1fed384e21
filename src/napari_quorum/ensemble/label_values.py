"""Find the values that label maps from elsewhere use, and recode them as uint8.

0 is the background. The maps come from `on_grid`, so they hold no NaN.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute
from napari_quorum.io.read import LABEL_ROUNDING

MAX_VALUES = 255

_FEW = 16


def find_values(maps: Mapping[str, Array], mask: Array | None = None) -> list[list[int]]:
    """The sorted values but 0 of each map inside ``mask``. The keys name the maps in messages."""
    function = partial(_find_block, roles=list(maps))
    _, found = map_voxels(function, _with_mask(list(maps.values()), mask), merge=_unite)
    values = [sorted(each) for each in compute(found)[0]]
    for role, each in zip(maps, values, strict=True):
        _check_count(role, len(each))
    return values


def recode(
    maps: Sequence[Array], codes: Sequence[Mapping[int, int]], mask: Array | None = None
) -> list[Array]:
    """New uint8 maps with each value replaced by its code. The rest is 0, as is all outside
    ``mask``."""
    function = partial(_recode_block, codes=codes)
    return map_voxels(function, _with_mask(maps, mask), [np.uint8] * len(maps))[0]


def _with_mask(maps: Sequence[Array], mask: Array | None) -> Sequence[Array]:
    return maps if mask is None else [*maps, mask]


def _voxels(block: Block, index: int, n_maps: int) -> NDArray[Any]:
    """A map's block, with 0 outside the mask if one follows the maps."""
    voxels = block.inputs[index]
    return voxels * block.inputs[-1] if len(block.inputs) > n_maps else voxels


def _find_block(block: Block, roles: Sequence[str]) -> list[set[int]]:
    return [_distinct(_voxels(block, i, len(roles)), role) for i, role in enumerate(roles)]


def _distinct(voxels: NDArray[Any], role: str) -> set[int]:
    if voxels.dtype.kind == "f":
        whole = np.rint(voxels)
        if np.abs(voxels - whole).max() > LABEL_ROUNDING:
            raise ValueError(
                f"The {role} has values that are not whole numbers, as a scan or a probability map "
                "does; give a map of labels, resampled only by nearest neighbour."
            )
        voxels = whole
    low, high = int(voxels.min()), int(voxels.max())
    if max(-low, high) <= _FEW:  # a few comparisons are far quicker than a sort
        between = {value for value in range(low + 1, high) if value and (voxels == value).any()}
        return {low, high, *between} - {0}
    values = np.unique(voxels[voxels != 0])
    _check_count(role, len(values))
    return set(map(int, values))


def _check_count(role: str, count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(
            f"The {role} has more than {MAX_VALUES} different values, as a scan does; "
            "give a map of class labels."
        )


def _unite(parts: list[list[set[int]]]) -> list[set[int]]:
    return [set().union(*each) for each in zip(*parts, strict=True)]


def _recode_block(block: Block, codes: Sequence[Mapping[int, int]]) -> None:
    for i, (output, code_of) in enumerate(zip(block.outputs, codes, strict=True)):
        voxels = _voxels(block, i, len(codes))
        if voxels.dtype.kind == "f":
            voxels = np.rint(voxels)
        if all(value == code for value, code in code_of.items()):
            output[...] = voxels
        elif len(code_of) > _FEW:
            values, new = np.array(sorted(code_of.items())).T
            given = voxels[at := np.nonzero(voxels)]
            place = np.searchsorted(values, given).clip(max=len(values) - 1)
            output[at] = new[place] * (values[place] == given)
        else:
            for value, code in code_of.items():
                output += (voxels == value).view(np.uint8) * np.uint8(code)
