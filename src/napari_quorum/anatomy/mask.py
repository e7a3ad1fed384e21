"""Decide between a whole head, a stripped brain and neither, and give the mask for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_quorum.anatomy.coarse import Coarse, NoBrainError, is_signal
from napari_quorum.anatomy.head import WINDOWS, Head
from napari_quorum.anatomy.morphology import dilate
from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Volume
from napari_quorum.io.inputs import as_channels
from napari_quorum.parameters import Parameter

_CONTRAST = Parameter("T1", "The scan's MR contrast.", str, choices=tuple(WINDOWS))


def brain_mask(scan: Any, *, spacing: Sequence[float] | None = None, contrast: str = "T1") -> Array:
    """The brain and its CSF, as a bool array in the scan's axes, which is lazy if the scan is.

    ``scan`` is a path, a Volume or an array; an array without ``spacing`` is taken to have 1 mm
    voxels. A scan that is already stripped keeps all its voxels but the background. Where there
    is no plausible brain, this raises ValueError.
    """
    volume = as_channels(scan, spacing)[0]
    mask = mask_for_contrast(volume, contrast)
    return is_signal(volume.data, 0) if mask is None else mask


def mask_for_contrast(volume: Volume, contrast: str) -> Array | None:
    """`brain_mask`, or None for a stripped scan whose background is exactly 0 or NaN."""
    contrast = _CONTRAST.check("contrast", contrast)
    try:
        coarse = Coarse.of(volume)
        head = Head(coarse.image, coarse.voxel)
        if head.has_skull():
            brain = head.brain(WINDOWS[contrast])
            head.check_size(brain)
            head.check_enclosed(brain)
            return coarse.on_source(brain)
        head.check_size(head.outline)
        head.check_folds()
        if coarse.fill is None:
            head.check_alone()
    except NoBrainError as cause:
        remedy = "give a mask"
        if volume.spacing is None:
            remedy += ", or the spacing if its voxels are not 1 mm"
        raise ValueError(
            f"No {contrast} brain was found in {volume.name!r}, as {cause}; {remedy}."
        ) from None
    return _without_background(coarse, head)


def _without_background(coarse: Coarse, head: Head) -> Array | None:
    """The mask of a stripped scan, which loses no voxel that differs from the background."""
    data, near = coarse.source.data, dilate(head.outline, 6 * head.mm)
    signal = is_signal(coarse.sample, coarse.fill)
    stray = coarse.sample[signal & ~coarse.on_sample(near)]
    if coarse.fill is not None and stray.size < 0.1 * np.count_nonzero(signal):
        return is_signal(data, coarse.fill) if abs(coarse.fill) > 0 else None
    if stray.size == 0:
        return coarse.on_source(head.outline)
    middle, top = np.percentile(stray[:: stray.size // 100_000 + 1], [50, 99])
    above_noise = data > middle + 2.5 * (top - middle)
    return coarse.on_source(head.deeper_than(3)) | (coarse.on_source(near) & above_noise)
