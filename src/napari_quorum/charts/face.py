"""Keep a person's face out of saved pictures.

A picture shows only the mask and a small margin. That is enough for a brain mask. In plain
clustering, however, the mask of a head includes the face. So a coarse copy of the image is searched
for a head, and if the mask covers much of its skin, only the head's core is shown. The core is the
head eroded by 50 mm and dilated again by 25 mm. This removes the outer 25 mm and smooths the
profile of the nose and the chin away.

The sheet of slices also shows the brain that a mask may lack. That is where the atlas expects it,
but never in the skin. Without a registration to the atlas, it is the head's core.
"""

import math
from functools import partial
from itertools import combinations

import numpy as np

from napari_quorum.anatomy.head import Head, foreground_of
from napari_quorum.anatomy.morphology import dilate, main_parts
from napari_quorum.anatomy.scaled_scan import NoBrainError
from napari_quorum.charts.render import resized
from napari_quorum.charts.speckle import without_speckle
from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.volume import Grid
from napari_quorum.results.run import Run

HIDDEN, SURFACE, UNDER_SKIN, CORE = range(4)
"""The values of `behind_face`. The surface may be shown only near the mask. If no head is found,
all voxels count as under the skin."""

_MARGIN = 0.03
"""The margin, as a fraction of the mask's length in a slice. For a head this is about 5 mm, even if
the file states a wrong voxel size."""
_COARSE_LENGTH = 64
"""The coarse copy has at most this many voxels along each axis."""
_MIN_PIXELS = 32
"""An image with fewer voxels along its second longest axis cannot show a face."""
_MICROSCOPY_MM = 20
"""An image that is smaller than this comes from a microscope."""
_MIN_AREA = 100
"""In voxels of the coarse copy. A smaller object is too small in the picture to be recognised."""
_HEAD_AREA_MM2 = 28_000
"""The area of a head's largest slice. It sets the scale, as the stated voxel size may be wrong."""
_SKIN_MM, _HIDDEN_MM = 5, 25
"""The depth of the skin, and the depth that is hidden, which ends behind the eyes."""
_SCALP_MM = 10
"""Beyond the mask's margin, nothing is shown that lies closer than this to the air."""
_SMOOTHING_MM = 25
"""The radius of the ball that smooths the profile away."""
_MAX_SKIN_FRACTION = 0.15
"""A mask may cover this much of the skin. A brain mask does so where the scan is cut off."""
_MIN_SCALP_FRACTION = 0.1
"""A whole head has at least this much signal outside its mask, relative to the mask's size."""
_MIN_NECK_FRACTION = 0.04
"""A neck covers at least this much of one side of the image."""
_MAX_TOUCHING_FRACTION = 0.25
"""A nose or the top of the head covers at most this much of another side."""
_MIN_CONNECTED_FRACTION = 0.5
"""At least this much of a head is one piece. A dark skull can cut the brain off the rest."""


def behind_face(result: Run, anatomy: Array | None) -> Array:
    """Find the voxels that a picture may show, as a coarse map in canonical axes.

    Its values go from `HIDDEN`, which is 0, to `CORE`. It is lazy if an input is. Without the scan,
    the labels take its place, because the classes are numbered from dark to bright.
    """
    grid = result.grid
    image = result.labels if anatomy is None else anatomy
    maps = [grid.to_canonical(result.labels), grid.to_canonical(image)]
    shape = maps[0].shape
    if sorted(shape)[1] < _MIN_PIXELS:
        return np.full((1, 1, 1), UNDER_SKIN, np.uint8)
    steps = tuple(math.ceil(length / _COARSE_LENGTH) for length in shape)
    maps = [grid.canonical.cut(array, [slice(None, None, n) for n in steps]) for array in maps]
    function = partial(
        _fill_behind_face,
        spacing=np.multiply(grid.canonical_spacing or 1.0, steps),
        is_unrecognized=result.anatomy is None and not _is_microscopic(grid),
        has_affine=grid.affine is not None,
        has_scalp=result.anatomy is not None and not result.anatomy.stripped,
    )
    return map_blocks(function, maps, [np.uint8], shape=maps[0].shape, halo=(0, 0, 0))[0][0]


def shown_pixels(inside: Mask, allowed: Array, spacing: Floats) -> Mask:
    """The pixels of a slice that are drawn: those near the mask ``inside`` that are ``allowed``.

    ``allowed`` is the same slice of `behind_face`, and ``spacing`` is the pixel size.
    """
    if not inside.any():
        return inside
    square = resized(inside, np.rint(inside.shape * spacing / min(spacing)).astype(int))
    length = max(np.ptp(np.flatnonzero(square.any(axis=axis))) + 1 for axis in (0, 1))
    near = resized(dilate(square, _MARGIN * length), inside.shape)
    return np.asarray(near & resized(allowed != HIDDEN, inside.shape))


def _is_microscopic(grid: Grid) -> bool:
    """An image with a scanner's affine never counts as microscopic, whatever its voxel size."""
    if grid.affine is not None or grid.spacing is None:
        return False
    return bool(max(np.multiply(grid.shape, grid.spacing)) < _MICROSCOPY_MM)


def _fill_behind_face(
    block: Block, spacing: Floats, is_unrecognized: bool, has_affine: bool, has_scalp: bool
) -> None:
    (labels, image), (out,) = block.inputs, block.outputs
    out[...] = UNDER_SKIN
    lengths = (image.shape * spacing)[np.array(image.shape) > 1]
    isotropic = tuple(np.ceil(lengths * _COARSE_LENGTH / lengths.max()).astype(int).tolist())
    inside, image = (resized(array.squeeze(), isotropic) for array in (labels > 0, image))
    # A run without its scan has only the mask's intensities, and so no scalp.
    is_head = has_scalp and np.count_nonzero(image[~inside]) > _MIN_SCALP_FRACTION * inside.sum()
    if (head := _find_head(image, is_unrecognized, has_affine, bool(is_head))) is None:
        return
    skin = head.outline & ~head.deeper_than(_SKIN_MM)
    core = dilate(head.deeper_than(_HIDDEN_MM + _SMOOTHING_MM), _SMOOTHING_MM * head.mm)
    depth = np.full(core.shape, HIDDEN, np.uint8)
    if np.count_nonzero(inside & skin) <= _MAX_SKIN_FRACTION * np.count_nonzero(skin):
        depth[...] = np.where(head.deeper_than(_SCALP_MM), UNDER_SKIN, SURFACE)
    depth[core] = CORE
    out[...] = resized(depth, out.squeeze().shape).reshape(out.shape)


def _find_head(image: Array, is_unrecognized: bool, has_affine: bool, is_head: bool) -> Head | None:
    """The main object of the image if it may be a head, and otherwise None.

    A dark skull is one sign of a head, but CT has none and it is faint in some MR scans. So if
    brain mode has not recognised the image, any body that leaves the image as a neck does also
    counts. Many photographs and microscope stacks show such an object. So if the image has no
    scanner's affine, the object must also be one thick body that touches few sides of the image.
    No such sign is needed if ``is_head`` says that brain mode has seen a whole head.
    """
    image = np.nan_to_num(image.astype(np.float32), nan=0, posinf=0, neginf=0)
    air, top = np.percentile(image, (5, 99))
    if top <= air:
        return None
    image = (image.clip(air, top) - air) / (top - air)
    if is_unrecognized and image.ndim == 3 and min(image.shape) > 2:
        cleaned = without_speckle(image, zero=0, usual=0.5)  # the air of an MP2RAGE is bright
        image = image if cleaned is None else cleaned
    solid = foreground_of(image)
    area = max(np.max(solid.sum(axis=plane)) for plane in combinations(range(image.ndim), 2))
    if area < _MIN_AREA:
        return None
    try:
        head = Head(image, math.sqrt(_HEAD_AREA_MM2 / area))
    except NoBrainError:
        return None
    sides = sorted(head.outline.take(end, a).mean() for a in range(image.ndim) for end in (0, -1))
    if not (has_affine or is_head):
        is_thick = head.deeper_than(_HIDDEN_MM + _SMOOTHING_MM).any()
        is_connected = main_parts(solid, 1).sum() > _MIN_CONNECTED_FRACTION * solid.sum()
        if not (is_thick and is_connected and sides[-image.ndim] < _MAX_TOUCHING_FRACTION):
            return None
    has_neck = is_unrecognized and sides[-1] > _MIN_NECK_FRACTION
    return head if is_head or has_neck or head.has_skull() else None
