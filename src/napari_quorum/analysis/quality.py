"""The quality measures of a scan, and the flags that follow from them.

This module collects the measures. `tissue_quality`, `ghosts`, `bands` and `head_size` compute and
define them, and `flags` holds the limits.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_quorum.analysis.bands import slice_step
from napari_quorum.analysis.flags import find_flags
from napari_quorum.analysis.ghosts import ghosting
from napari_quorum.analysis.head_size import could_be_head, size_of_head
from napari_quorum.analysis.tissue_quality import measure_tissues
from napari_quorum.analysis.whole import is_large
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.chunks import compute
from napari_quorum.results.data import Derived
from napari_quorum.results.derived import BIAS_FIELD, SUMS_BY_CODE
from napari_quorum.results.run import OUTLIER_VOXELS, Run
from napari_quorum.results.slabs import bias_at, count_slabs
from napari_quorum.results.volumes import lazy_sums_by_code

QUALITY_NAMES = {
    "SNR": "Signal-to-noise ratio",
    "CNR": "Contrast-to-noise ratio",
    "CJV": "Coefficient of joint variation",
    "noise": "Noise, as a fraction of the contrast",
    "sharpness": "Sharpness, per mm",
    "ghosting": "Strongest ghost",
    "slice_step": "Largest step in brightness between slices",
    "gain_range": "Range of the bias field",
    "structural": "Probability of a structural MR scan of a brain",
    "atlas_fit": "Fit of the atlas",
    "head_ml": "Size of the head, mL",
    "head_distortion": "Distortion of the head",
    "outside_fov": "Brain outside the field of view",
    "cut_edge": "Fraction of the mask's edge in white matter",
    "outliers_ml": "Outliers, mL",
}
"""The full name of each quality measure."""


def quality_of(run: Run) -> dict[str, float]:
    """Get the measures of `QUALITY_NAMES` for the first channel. An undefined one is NaN."""
    return run.derived(QUALITY)


def flags_of(run: Run) -> tuple[str, ...]:
    """Get a sentence for each problem that is found in this one scan."""
    return run.derived(FLAGS)


def compute_with_quality(run: Run, *lazy: Any) -> tuple[Any, ...]:
    """Do `Run.compute_with`, and read what the measures and the flags need in the same pass.

    A lazy brain would otherwise be labelled twice more.
    """
    is_needed = run.is_lazy and not run.has(QUALITY)
    if not is_needed or not (maps := _maps_to_measure(run)) or run.structures is None:
        return run.compute_with(*lazy)
    summing = lazy_sums_by_code(run.structures, run.diversity)
    sums, image, labels, outliers, bias, *computed = run.compute_with(summing, *maps, *lazy)
    run.store(SUMS_BY_CODE, sums)
    if run.outliers is not None:
        run.store(OUTLIER_VOXELS, float(np.count_nonzero(outliers)))
    run.store(QUALITY, _measure(run, [image, labels, outliers, bias]))
    return tuple(computed)


def _is_measured(run: Run) -> bool:
    """Most measures need the whole image in memory. A Dask array is read only for a brain."""
    return not run.is_lazy or (run.anatomy is not None and not is_large(run.labels))


def _maps_to_measure(run: Run) -> list[Array]:
    """List the image, the labels, the outliers and the bias field, if they are to be measured.

    The bias field of a large image is left out, because only a sample of it is needed.
    """
    if not _is_measured(run) or run.fitted is None:
        return []
    # The outliers are used only to extend the mask, so the labels can stand in for them.
    outliers = run.labels if run.outliers is None else run.outliers
    maps = [run.fitted.channels[0].data, run.labels, outliers]
    is_too_large = count_slabs(run) > 1 and not (run.is_lazy or run.has(BIAS_FIELD))
    if is_too_large or (bias := run.derived(BIAS_FIELD)) is None:
        return maps
    return [*maps, bias[0] if bias.ndim > len(run.grid.shape) else bias]


def _measure(run: Run, maps: Sequence[Array] = ()) -> dict[str, float]:
    """Measure what the run still has the data for, and keep the saved values of the rest.

    ``maps`` are the `_maps_to_measure`, if they have been computed already.
    """
    saved = {key: value for key, value in run.origin.quality.items() if value is not None}
    figures = {key: saved.get(key, math.nan) for key in QUALITY_NAMES}
    if run.anatomy:
        figures |= {"atlas_fit": run.anatomy.fit, "outside_fov": run.anatomy.outside}
        figures["head_distortion"] = run.anatomy.distortion or math.nan
        if run.anatomy.structural is not None:
            figures["structural"] = run.anatomy.structural
    elif run.fitted and run.fitted.missed_brain and could_be_head(run.grid):
        figures["structural"] = 0.0
    if not _is_measured(run):
        return figures
    figures["outliers_ml"] = run.outliers_ml
    if run.anatomy:
        figures["head_ml"] = run.icv_ml / (1 - run.anatomy.outside)
    if run.fitted is None or not (maps := maps or compute(*_maps_to_measure(run))):
        return figures

    grid = run.grid
    image, labels, outliers, *whole_bias = map(grid.to_canonical, maps)

    def bias(voxels: Integers) -> Floats:
        return np.asarray(whole_bias[0][tuple(voxels)]) if whole_bias else bias_at(run, voxels)

    if zero := float(run.fitted.correction.zero[0]):  # as in a z-scored scan
        image = image - np.float32(zero)
    figures["ghosting"] = ghosting(image)
    missed_brain = run.fitted.missed_brain and grid.spacing is not None
    # An image with no affine may be a microscope's stack, which normally grows darker with depth.
    if run.anatomy or (missed_brain and grid.affine is not None):
        figures["slice_step"] = slice_step(image, np.logical_or(labels, outliers))
    if missed_brain and (size := size_of_head(image, np.array(grid.canonical_spacing))):
        figures["head_ml"], figures["head_distortion"] = size
    figures |= measure_tissues(run, image, labels, outliers, bias)
    return {key: float(value) if np.isfinite(value) else math.nan for key, value in figures.items()}


def _find_flags(run: Run) -> tuple[str, ...]:
    return tuple(find_flags(run, quality_of(run)))


QUALITY = Derived(_measure, ("labels", "uncorrected_outliers", "anatomy", "fitted"))
FLAGS = Derived(_find_flags, (*QUALITY.depends_on, "members", "regions", "structure_corrections"))
