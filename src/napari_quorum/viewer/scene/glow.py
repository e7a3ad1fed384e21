"""The strong disagreement in 3-D, as a glow.

Thin lines of disagreement follow every boundary, and together they would hide all else. So the glow
shows their density, and stays dark where it is only that of a single line.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_quorum.analysis.places import answer_map
from napari_quorum.analysis.whole import whole
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.core.arrays import Floats, Mask
from napari_quorum.results.run import Run
from napari_quorum.results.structure_votes import in_brain, structures_of
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.looks import GLOW
from napari_quorum.viewer.scene.placement import PLANES, Placement
from napari_quorum.viewer.scene.scans import set_data
from napari_quorum.viewer.state.result import Glow

_CELLS = 110
"""The longest side of the image has about this many cells. More would turn slowly without a GPU."""
_SMOOTHING = 0.8
"""In cells."""
_LIMITS, _LIMITS_OF_MEMBER = (0.3, 0.9), (0.2, 0.8)
"""The densities at which the glow starts and is full. One member has fewer lines."""
_MARGIN = 2
"""In cells. The disagreement this near to a structure belongs to it."""


class Density(NamedTuple):
    """The fraction of each cell with strong disagreement, in the axes of a layer."""

    values: Floats
    cell: tuple[int, ...]
    """In voxels."""


def density_of(result: Run, full: Run, glow: Glow, placement: Placement) -> Density:
    """Compute the glow of a result. ``full`` has all members. A worker may call this."""
    diversity = result.structure_diversity if result.anatomy else result.diversity
    maps = [diversity, result.corrections, answer_map(result)]
    if glow.member is not None:
        member = full.members[glow.member]
        maps.append(structures_of(full, member) if full.anatomy else member.labels)
    diversity, corrections, consensus, *own = whole("A 3-D view", maps)
    is_strong = diversity >= np.float32(result.theta)
    if corrections is not None:
        is_strong &= corrections == 0
    for answer in own:
        is_strong &= in_brain(answer) != in_brain(consensus)
    sizes = np.abs(placement.geometry["scale"])
    cell = np.maximum(np.rint((sizes * placement.shape).max() / _CELLS / sizes), 1).astype(int)
    values = ndimage.gaussian_filter(_by_cell(placement.to_layer(is_strong), cell), _SMOOTHING)
    if glow.structure is not None:
        inside = _by_cell(placement.to_layer(np.isin(consensus, KINDS[glow.structure].codes)), cell)
        values *= ndimage.binary_dilation(inside > 0, iterations=_MARGIN)
    return Density(values, tuple(cell.tolist()))


def _by_cell(mask: Mask, cell: Floats) -> Floats:
    counts = mask.view(np.uint8)
    for axis, size in enumerate(cell):
        counts = np.add.reduceat(counts, range(0, mask.shape[axis], size), axis, np.uint16)
    return counts / np.float32(math.prod(cell))


def show_glow(layers: ResultLayers) -> None:
    """Put the state's glow into its layer, without the part that the cut takes away."""
    state, geometry = layers.state, layers.placement.geometry
    if state.glow is None:
        layers.remove(GLOW)
        return
    (values, cell), scale = layers.glow[1], geometry["scale"]
    if GLOW not in layers:
        translate = geometry["translate"] + scale * np.subtract(cell, 1) / 2
        look = {"colormap": colormaps.glow(), "blending": "additive", "rendering": "mip"}
        own = {**geometry, "scale": scale * cell, "translate": translate}
        layers.add_off_grid(GLOW, values, "image", **own, **look, rgb=False)
    layer = layers[GLOW]
    if state.cut is not None:
        axis = PLANES.index(state.cut)
        first = layer.data_to_world((0, 0, 0))[axis]
        step = layer.data_to_world(np.eye(3)[axis])[axis] - first
        is_kept = first + step * np.arange(values.shape[axis]) >= layers.viewer.dims.point[axis - 3]
        values = values * np.expand_dims(is_kept, [i for i in range(3) if i != axis])
    set_data(layer, values)
    layer.contrast_limits = _LIMITS if state.glow.member is None else _LIMITS_OF_MEMBER
    layer.visible = True
