"""Add a missed lesion, or remove a false one, from a single voxel of it.

Each function gives the marks that do so: class numbers in a box, and 0 where nothing changes.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_quorum.analysis.lesions import lesions_of
from napari_quorum.anatomy.structures import CSF, GM, LESION, WM
from napari_quorum.core.arrays import Array, Floats, Labels, Mask
from napari_quorum.core.boxes import Box, grow, has_voxel, shift
from napari_quorum.core.chunks import compute
from napari_quorum.results.run import Run

_REACH_MM = 45
"""A region that reaches this far from the click has leaked, as into the cortex."""
_FRACTIONS = (0.55, 0.65, 0.75, 0.85)
"""The thresholds that are tried in turn, as fractions of the way from WM to the clicked voxel."""
_MOST_GROWTH = 4
"""A region has also leaked if it is this many times as large as at the next threshold."""
_FALLBACK_MM = 4
"""If all thresholds leak, the region is limited to this radius."""
_BLUR_MM = 0.6


def marks_to_add(run: Run, voxel: Sequence[int], channels: Sequence[Array]) -> tuple[Box, Labels]:
    """Grow a lesion in 3-D, in the channel in which the voxel differs most from the WM near it."""
    spacing = np.array(run.grid.spacing or (1, 1, 1))
    box = grow(tuple(slice(i, i + 1) for i in voxel), np.ceil(_REACH_MM / spacing).astype(int))
    labels, *images = compute(run.labels[box], *(channel[box] for channel in channels))
    seed = tuple(i - side.start for i, side in zip(voxel, box, strict=True))
    if not labels[seed]:
        raise ValueError("That voxel lies outside the brain; choose one inside the lesion.")
    sides = zip(np.indices(labels.shape, sparse=True), seed, spacing, strict=True)
    distance = np.sqrt(sum(np.square((index - at) * mm) for index, at, mm in sides))
    normal = labels == (WM if (labels == WM).any() else labels[seed])
    scores = (_scores(image, normal, spacing) for image in images)
    score = max(scores, key=lambda own: abs(own[seed]))
    # It is 0 in normal WM, and 1 at the click. Fluid can look like a lesion, so it is a barrier.
    likeness = score / (score[seed] or 1) * ((labels > CSF) | (labels == labels[seed]))
    likeness[seed] = 1
    regions = [_connected((likeness > each) & (labels != LESION), seed) for each in _FRACTIONS]
    found = _connected(regions[0] & (distance <= _FALLBACK_MM), seed)
    for region, tighter in zip(regions, [*regions[1:], regions[-1]], strict=True):
        is_bounded = distance[region].max(initial=0) < _REACH_MM - spacing.max()
        if is_bounded and region.sum() <= _MOST_GROWTH * max(tighter.sum(), found.sum()):
            found = ndimage.binary_fill_holes(region) & (labels > 0)
            break
    return box, (LESION * found).astype(np.uint8)


def _scores(image: Array, normal: Mask, spacing: Floats) -> Floats:
    """Measure each voxel's difference from the ``normal`` ones, in their robust spread."""
    values = ndimage.gaussian_filter(np.nan_to_num(image.astype(np.float32)), _BLUR_MM / spacing)
    low, middle, high = np.quantile(values[normal], (0.25, 0.5, 0.75))
    return np.asarray((values - middle) / (high - low or 1))


def _connected(mask: Mask, seed: tuple[int, ...]) -> Mask:
    parts = ndimage.label(mask)[0]
    return np.asarray(mask & (parts == parts[seed]))


def marks_to_remove(run: Run, voxel: Sequence[int], image: Array | None) -> tuple[Box, Labels]:
    """Give each voxel of a lesion the nearest GM or WM, or CSF where ``image`` shows fluid."""
    if compute(run.labels[tuple(voxel)])[0] != LESION:
        raise ValueError("That voxel is no lesion; choose one inside the lesion to remove.")
    lesion = next(each for each in lesions_of(run) if _holds(each.box, each.mask, voxel))
    wide = grow(lesion.box, (2, 2, 2))
    within = shift(lesion.box, [side.start for side in wide])
    [labels] = compute(run.labels[wide])
    is_solid, tissues = (labels == GM) | (labels == WM), np.full(lesion.mask.shape, CSF, np.uint8)
    if is_solid.any():
        nearest = ndimage.distance_transform_edt(~is_solid, run.grid.spacing, False, True)
        tissues = labels[*nearest][within]
    if image is not None and (centers := run.class_levels) is not None:
        [values] = compute(image[lesion.box])
        # A lesion on T2 can be nearest to CSF and still be far from it.
        gap = abs(centers[1:] - centers[0]).min()
        tissues[abs(values - centers[0]) < gap / 4] = CSF
    return lesion.box, tissues * lesion.mask


def _holds(box: Box, mask: Mask, voxel: Sequence[int]) -> bool:
    index = tuple(i - side.start for i, side in zip(voxel, box, strict=True))
    return has_voxel(mask.shape, index) and bool(mask[index])
