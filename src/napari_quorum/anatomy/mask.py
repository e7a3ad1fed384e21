"""A brain's mask: by the learned prior, or by intensities alone where that cannot apply."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from napari_quorum.anatomy.brain import find_brain
from napari_quorum.anatomy.coarse import Coarse
from napari_quorum.anatomy.contrast import CONTRAST
from napari_quorum.anatomy.head import WINDOWS, Head
from napari_quorum.anatomy.morphology import dilate
from napari_quorum.anatomy.scaled_scan import NoBrainError, is_thin, noise_ceiling
from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Volume
from napari_quorum.io.inputs import as_channels


def brain_mask(
    scan: Any, *, spacing: Sequence[float] | None = None, contrast: str = "auto"
) -> Array:
    """Find the brain and its CSF in an MR scan of a head, without segmenting it.

    The mask comes from the learned prior. Where that cannot apply, as in a single slice, it comes
    from the intensities alone. A skull-stripped scan keeps all of its voxels but the background.

    Parameters
    ----------
    scan
        A path, a Volume or an array.
    spacing
        The voxel size in mm, for an image that does not state its own. The default is 1 mm.
    contrast
        "T1", "T2", "PD" or "FLAIR". With "auto", the contrast of a whole head is recognised, and a
        slice or a thin slab is taken to be T1.

    Returns
    -------
    array
        bool, with the shape and axes of the scan. It is a Dask array if the scan is one.

    Raises
    ------
    ValueError
        If the scan shows no plausible brain.

    Examples
    --------
    >>> scan = nq.samples.brain(3).image
    >>> mask = nq.brain_mask(scan)
    >>> mask.dtype, mask.shape == scan.data.shape
    (dtype('bool'), True)
    """
    volume = as_channels(scan, spacing)[0]
    with suppress(NoBrainError):
        return volume.grid.from_canonical(find_brain(volume, contrast).mask)
    mask = mask_for_contrast(volume, contrast)
    return np.isfinite(volume.data) & (volume.data != 0) if mask is None else mask


def mask_for_contrast(volume: Volume, contrast: str) -> Array | None:
    """The mask by intensities, or None for a stripped scan whose background is 0 or NaN."""
    contrast = CONTRAST.check("contrast", contrast)
    try:
        coarse = Coarse.of(volume)
        # A few slices can show too little to know a brain by, so a stated contrast is believed.
        believed = contrast != "auto" and is_thin(volume) and coarse.background is not None
        try:
            head = Head(coarse.image, coarse.voxel)
        except NoBrainError:
            if believed:
                return _signal(coarse)
            raise
        if head.has_skull():
            brain = head.brain(WINDOWS.get(contrast, WINDOWS["T1"]))
            head.check_size(brain)
            head.check_enclosed(brain)
            return coarse.on_source(brain)
        if not believed:
            head.check_size(head.outline)
            head.check_folds()
        if coarse.background is None:
            head.check_alone()
    except NoBrainError as cause:
        remedy = "give a mask"
        if volume.spacing is None:
            remedy += ", or the spacing if its voxels are not 1 mm"
        kind = "" if contrast == "auto" else f"{contrast} "
        raise ValueError(
            f"No {kind}brain was found in {volume.name!r}, as {cause}; {remedy}."
        ) from None
    return _without_background(coarse, head)


def _signal(coarse: Coarse) -> Array | None:
    """All but a flat background, or None where that is exactly 0 or NaN."""
    data, background = coarse.source.data, coarse.background
    if background is None or not (background.tolerance or abs(background.level) > 0):
        return None
    return np.isfinite(data) & background.excludes(data)


def _without_background(coarse: Coarse, head: Head) -> Array | None:
    """The mask of a stripped scan, which loses no voxel that differs from the background."""
    near = dilate(head.outline, 6 * head.mm)
    stray = coarse.sample[coarse.signal & ~coarse.on_sample(near)]
    if coarse.background is not None and stray.size < 0.1 * np.count_nonzero(coarse.signal):
        return _signal(coarse)
    if stray.size == 0:
        return coarse.on_source(head.outline)
    above_noise = coarse.source.data > noise_ceiling(stray)
    return coarse.on_source(head.deeper_than(3)) | (coarse.on_source(near) & above_noise)
