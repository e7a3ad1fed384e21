"""Where the brain should be, so that a picture can show what a wrong mask lacks.

The answer comes from the registered atlas. Unlike the mask and the network's prior, the atlas has a
whole brain even if a user, a skull-stripping program or the network has removed a part.
"""

import numpy as np

from napari_quorum.anatomy.atlas import INSIDE, Atlas
from napari_quorum.core.arrays import Labels
from napari_quorum.core.axes import Axis, node_positions, spacing_of
from napari_quorum.core.blas import serial_blas
from napari_quorum.results.run import Run

NEAR_BRAIN, DEEP_IN_BRAIN = 30, 245
"""The levels of `expected_brain` about 5 mm outside the inner skull, and about 7 mm inside it."""

_CELL_MM, _SMOOTHING_MM = 6, 4
_MAX_CELLS = 80
"""Along each axis. This bounds the work if the field of view is very wide."""


@serial_blas()
def expected_brain(result: Run) -> Labels | None:
    """The atlas's smoothed intracranial mask, from 0 to 255, on coarse cells that fill the grid.

    The axes are canonical. It is None if the run has no registration to the atlas.
    """
    if result.transform is None:
        return None
    grid = result.grid
    shape = np.array(grid.canonical_shape)
    counts = np.ceil(shape * spacing_of(grid) / _CELL_MM).astype(int).clip(1, _MAX_CELLS)
    cells = tuple(
        Axis((step - 1) / 2, step, n) for step, n in zip(shape / counts, counts, strict=True)
    )
    in_scanner = node_positions(cells, grid.canonical_affine[:3]).reshape(3, -1)
    # The atlas's axes run to superior, anterior and right, which is the reverse of RAS.
    in_atlas = result.transform.apply(in_scanner.T).T[::-1].astype(np.float32)
    inside = Atlas.load().smoothed(INSIDE, _SMOOTHING_MM).at(in_atlas)[0]
    return np.asarray(255 * inside.clip(0, 1), np.uint8).reshape(counts)
