"""Where the brain should be, so that a picture can show what a wrong mask lacks.

The answer comes from the registered atlas. Unlike the mask and the network's prior, the atlas has a
whole brain even if a user, a skull-stripping program or the network has removed a part.
"""

import numpy as np

from napari_quorum.anatomy.atlas import INSIDE, Atlas, Warp
from napari_quorum.core.arrays import Labels
from napari_quorum.core.axes import Axis, node_positions, spacing_of
from napari_quorum.core.volume import Grid

NEAR_BRAIN, DEEP_IN_BRAIN = 30, 245
"""The levels of `expected_brain` about 5 mm outside the inner skull, and about 7 mm inside it."""

_CELL_MM, _SMOOTHING_MM = 6, 4
_MAX_CELLS = 80
"""Along each axis. This bounds the work if the field of view is very wide."""


def expected_brain(warp: Warp, size: float, grid: Grid) -> Labels:
    """The atlas's smoothed intracranial mask, from 0 to 255, on coarse cells that fill the grid.

    The axes are canonical. ``size`` is the true length of one mm of the warp.
    """
    shape, spacing = np.array(grid.canonical_shape), np.array(spacing_of(grid))
    counts = np.ceil(shape * spacing / _CELL_MM).astype(int).clip(1, _MAX_CELLS)
    steps = zip(shape / counts, spacing / size, counts, strict=True)
    cells = tuple(Axis((step - 1) / 2 * mm, step * mm, n) for step, mm, n in steps)
    in_atlas = node_positions(cells, warp.affine)
    if warp.coarse is not None:
        in_atlas += warp.coarse.on(cells).values
    inside = Atlas.load().smoothed(INSIDE, _SMOOTHING_MM).at(in_atlas)[0]
    return np.asarray(255 * inside.clip(0, 1), np.uint8)
