"""The quality measures that come from the intensities of the tissues, such as SNR and CNR.

They are computed on a seeded random sample of voxels and their neighbours, so they cost little.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import GM, TISSUES, WM
from napari_quorum.core.arrays import Array, Floats, Integers, Mask
from napari_quorum.core.boxes import bounding_box
from napari_quorum.core.subsample import every_nth
from napari_quorum.results.run import Run

_MOST_VOXELS, _FEWEST_VOXELS = 100_000, 30
"""The size of the sample, and the fewest voxels from which a measure is computed."""
_COARSE_LENGTH = 32
"""The air is looked for in a subsample of about this many voxels along each axis."""
_AIR_DISTANCE = 1.4
"""Air is at least this many times as far from the middle of the mask as the mask's surface is."""
_COARSE_VOXEL_MM = 1.9
"""From this voxel size on, a tissue has too few inner voxels to leave out those at its edge."""
_MAD_TO_SD = 1.4826
"""The standard deviation of a normal distribution, divided by its median absolute deviation."""
_BiasAt = Callable[[Integers], Floats]
"""Gives the bias field at some voxels, (3, n)."""


class _Sample(NamedTuple):
    """Voxels of the mask as (voxels,), and their neighbours on both sides as (axes, 2, voxels)."""

    labels: Integers
    near_labels: Integers
    """They are 0 beyond the edge of the image."""
    values: Floats
    """The intensities after bias correction."""
    near_values: Floats
    bias: Floats
    at_edge: Mask
    """Whether a neighbour is outside the mask or has no signal. An outlier counts as inside."""


def measure_tissues(
    run: Run, image: Array, labels: Array, outliers: Array, bias: _BiasAt
) -> dict[str, float]:
    """Compute the measures below, as far as the image allows. The maps have canonical axes.

    Let μ be a tissue's median, σ its standard deviation, and s its robust standard deviation. The
    contrast is C = |μ_WM − μ_GM|. Then::

        SNR = the mean of μ / σ over the tissues
        CNR = C / √(σ_GM² + σ_WM² + s_air²)
        CJV = (s_GM + s_WM) / C
        noise = s(x − the mean of its n neighbours, inside WM) / (C √(1 + 1/n))

    "sharpness" is 1 / the FWHM of the blur. "gain_range" is the range of the bias field from its
    5th to its 95th percentile, divided by its median. "cut_edge" is the fraction of the mask's edge
    that is WM. If the classes have no tissue names, the two brightest stand for GM and WM.
    """
    sample = _draw_sample(image, labels, outliers, bias)
    if len(sample.labels) < _FEWEST_VOXELS:
        return {}
    spacing = np.array(run.grid.canonical_spacing or (1, 1, 1))[np.array(labels.shape) > 1]
    with np.errstate(all="ignore"):
        return _measure_sample(run, sample, spacing, _air(image, labels))


def _draw_sample(image: Array, labels: Array, outliers: Array, bias: _BiasAt) -> _Sample:
    """Draw voxels of the mask at random. A regular stride could miss a cut along one plane."""
    shape = np.array(labels.shape)[:, None]
    step = np.where(shape > _COARSE_LENGTH, 4, 1)  # a subsample is enough to find the mask's box
    box = bounding_box(every_nth(labels, tuple(step.flat))) or [slice(0, n) for n in labels.shape]
    low = np.maximum(step * [[side.start - 1] for side in box], 0)
    high = np.minimum(step * [[side.stop] for side in box] + 1, shape)
    size = (high - low).prod()
    drawn = np.sort(np.random.default_rng(0).integers(size, size=_MOST_VOXELS))
    flat = drawn if size > _MOST_VOXELS else np.arange(size)
    points = low + np.unravel_index(flat, (high - low)[:, 0])
    points = points[:, labels[tuple(points)] > 0]

    near = points + np.eye(3, dtype=int)[shape[:, 0] > 1][:, None, :, None] * [[[-1]], [[1]]]
    in_image = ((near >= 0) & (near < shape)).all(axis=2)
    at, beside = tuple(points), tuple(np.moveaxis(near.clip(0, shape - 1), 2, 0))
    factors = bias(points).astype(float)
    values, near_values = image[at] / factors, image[beside] / factors
    near_labels = labels[beside] * in_image
    continues = (near_labels | outliers[beside] * in_image).astype(bool) & (near_values != 0)
    at_edge = (values != 0) & ~continues.all(axis=(0, 1))
    return _Sample(labels[at], near_labels, values, near_values, factors, at_edge)


def _air(image: Array, labels: Array) -> Floats:
    """Sample intensities far from the mask and above its middle, where there is no face or neck."""
    steps = tuple(max(length // _COARSE_LENGTH, 1) for length in labels.shape)
    image, labels = every_nth(image, steps), every_nth(labels, steps)
    values, inside = image.ravel(), labels.ravel() > 0
    if not inside.any():
        return np.zeros(0)
    positions = np.indices(labels.shape, float).reshape(3, -1)
    positions -= positions[:, inside].mean(axis=1, keepdims=True)
    # The radius of a filled ellipsoid is √5 times the standard deviation of its positions.
    squared_radii = 5 * positions[:, inside].var(axis=1, keepdims=True) + 1e-9
    is_far = (positions**2 / squared_radii).sum(axis=0) > _AIR_DISTANCE**2
    return np.asarray(values[is_far & (positions[0] >= 0) & np.isfinite(values)], float)


def _robust_sd(x: Floats) -> float:
    """Estimate the standard deviation from the median absolute deviation."""
    return float(_MAD_TO_SD * np.median(abs(x - np.median(x)))) if x.size else math.nan


def _measure_sample(run: Run, sample: _Sample, spacing: Floats, air: Floats) -> dict[str, float]:
    labels, near_labels, values, near_values, bias, at_edge = sample
    names, c = run.class_names, run.n_classes
    is_brain = TISSUES[GM] in names and TISSUES[WM] in names
    gm, wm = [names.index(TISSUES[k]) + 1 for k in (GM, WM)] if is_brain else (c - 1, c)
    is_inner = (near_labels == labels).all(axis=(0, 1))
    is_pure = is_inner | (spacing.max() >= _COARSE_VOXEL_MM)
    tissues = {k: values[is_pure & (labels == k)] for k in range(1, run.settings.c + 1)}
    tissues = {k: own for k, own in tissues.items() if len(own) >= _FEWEST_VOXELS}
    figures: dict[str, Any] = {"gain_range": np.ptp(np.percentile(bias, (5, 95))) / np.median(bias)}
    if tissues:
        figures["SNR"] = np.mean([np.median(own) / own.std(ddof=1) for own in tissues.values()])
    if is_brain and at_edge.any():
        figures["cut_edge"] = np.mean(labels[at_edge] == wm)
    if not {gm, wm} <= tissues.keys():
        return figures
    contrast = abs(np.median(tissues[wm]) - np.median(tissues[gm]))
    variances = tissues[gm].var(), tissues[wm].var(), np.nan_to_num(_robust_sd(air)) ** 2
    figures["CNR"] = contrast / np.sqrt(sum(variances))
    figures["CJV"] = (_robust_sd(tissues[gm]) + _robust_sd(tissues[wm])) / contrast

    residuals = (values - near_values.mean(axis=(0, 1)))[is_inner & (labels == wm)]
    figures["noise"] = _robust_sd(residuals) / math.sqrt(1 + 1 / (2 * len(spacing))) / contrast

    # Blurring white noise with a Gaussian whose FWHM is h √(−2 ln 2 / ln ρ) gives voxels that are
    # h apart the correlation ρ. So the correlation of neighbours in GM and WM gives the FWHM.
    is_tissue = np.isin(labels, (gm, wm)) & np.isin(near_labels[:, 1], (gm, wm))
    pairs = zip(near_values[:, 1], is_tissue, strict=True)
    correlations = np.array([np.corrcoef(values[at], near[at])[0, 1] for near, at in pairs])
    widths = spacing * np.sqrt(-2 * math.log(2) / np.log(correlations))
    figures["sharpness"] = 1 / widths.mean()
    return figures
