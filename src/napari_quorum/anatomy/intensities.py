"""Fit the bias field and the brightness of each class to a scan, under its learned prior.

The model of a cell's value is b Σ_k μ_k p_k, for the bias field b, the class means μ and the
prior's probabilities p. The means are taken where a class is nearly pure. The logarithm of b is a
smooth fit to the log residuals in GM and WM. The two steps alternate.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.learned_prior import LearnedPrior
from napari_quorum.anatomy.networks import CLASSES
from napari_quorum.anatomy.scaled_scan import NoBrainError, ScaledScan
from napari_quorum.anatomy.structures import GM, WM, of_tissue
from napari_quorum.core.arrays import Array, Floats, Integers, Mask
from napari_quorum.core.axes import block_centers
from napari_quorum.registration.raster import Raster, smooth_fit

TYPICAL_GM, TYPICAL_WM = ("cortex", "cerebellum", "hippocampus", "amygdala"), ("white", "arbor")
"""The classes that have the brightness of their tissue. The nuclei and the brainstem do not."""
_SOLID = [CLASSES.index(name) for name in (*of_tissue(GM), *of_tissue(WM))]

_MOST_CELLS, _FEWEST_CELLS = 60_000, 1000
_PUREST_FRACTION = 0.35
"""A tissue's centre comes from this fraction of its cells: those with the highest probability."""
_SMOOTH_MM, _FINE_MM = 24, 9
"""σ of the two bias fields."""
_NODE_CELLS = 3
"""The distance between the bias field's nodes."""
_PASSES = (2, 8)
"""Of `smooth_fit`, in the first round and at least in the second. A stiff start keeps a lesion that
the prior has missed out of the field."""
_PASSES_PER_SD, _MOST_PASSES = 120, 18
"""A strong field has strong detail, so it gets more passes. In a weak one, detail is anatomy."""
_OUTLIER_LOG_RATIO = 0.5
_PURE_WIDTH, _LEAST_PURE_WIDTH = 0.25, 0.04
"""σ of a pure tissue's log intensity: a fraction of the gap between GM and WM, and its least."""
_PRIOR_FLOOR, _MIXED_DENSITY = 0.05, 0.2
"""A cell that mixes tissues has this flat density, relative to the peak of a pure one."""
_FINE_DAMPING = 0.1
_DARKEST = 0.02
_VENTRICLE_QUANTILES = {"ventricles": 0.2, "atlas": 0.5}
"""From the purest end. Most outer CSF is mixed with its walls, so it is not used."""


class Intensities(NamedTuple):
    """All values are on the scale of the `ScaledScan`, after correction for the smooth field."""

    log_bias: dict[str, Raster]
    """The logarithms of the "smooth" and of the "fine" bias field."""
    means: Floats
    """Of each of the prior's classes."""
    centers: dict[str, Floats]
    """Of CSF, GM and WM. See `Brain.centers`."""
    spread: float
    """The standard deviation of the scan's own voxels within GM and within WM."""

    def corrected(self, image: Raster) -> Raster:
        """Divide an image by the smooth bias field."""
        log_bias = self.log_bias["smooth"].on(image.axes).values
        return Raster(image.values * np.exp(-log_bias), image.axes)


def fit_intensities(prior: LearnedPrior, scan: ScaledScan, usable: Mask) -> Intensities:
    """Fit the model to a sample of the ``usable`` cells of the prior."""
    cells = np.flatnonzero(usable & (prior.of_classes(["background", "missing"]) < 0.2))
    if len(cells) < _FEWEST_CELLS:
        raise NoBrainError("too little of it lies in the mask")
    # Small ventricles have so few pure cells that a sample of them would make CSF's centre noisy.
    ventricles = _purest(cells, prior.of_classes(["ventricle"]).take(cells))
    cells = cells[:: len(cells) // _MOST_CELLS + 1]
    p = prior.probabilities.reshape(len(CLASSES), -1).take(cells, axis=1)
    values, index = prior.image.values.take(cells), np.unravel_index(cells, usable.shape)
    places = prior.positions(index)
    log_bias = _fit_bias_fields(prior, p, values, index, places)

    def corrected_voxels(at: Floats) -> tuple[Floats, Floats]:
        inverse = np.exp(-log_bias["smooth"].at(at)[0])
        return scan.image.nearest(at * prior.size) * inverse, inverse

    voxels, inverse = corrected_voxels(places)
    values = values * inverse
    typical = _of_typical_tissue(p)
    pure = [_purest(voxels, own) for own in typical]
    medians = [np.median(own) for own in pure]
    deviations = [1.4826 * np.median(abs(own - m)) for own, m in zip(pure, medians, strict=True)]
    means = _class_means(p, values)

    fluid, _ = corrected_voxels(prior.positions(np.unravel_index(ventricles, usable.shape)))
    sign = 1 if np.median(fluid) < np.mean(medians) else -1
    csf = {name: sign * np.quantile(sign * fluid, q) for name, q in _VENTRICLE_QUANTILES.items()}
    mixed = [np.average(voxels, weights=own + 1e-9) for own in typical]
    centers = {
        "ventricles": np.array([csf["ventricles"], *medians], float),
        "atlas": np.array([csf["atlas"], *mixed], float),
    }
    return Intensities(log_bias, means, centers, float(np.mean(deviations)))


def _class_means(p: Floats, values: Floats) -> Floats:
    """Average with high powers of the probabilities as weights, which leaves mixed cells out."""
    weights = np.square(np.square(np.square(p + np.float32(1e-3))))
    return np.asarray(np.einsum("kn,n->k", weights, values) / weights.sum(axis=1))


def _purest(values: Array, probability: Floats) -> Array:
    count = max(round(_PUREST_FRACTION * float(probability.sum())), 20)
    return values[np.argpartition(-probability, count)[:count]]


def _of_typical_tissue(p: Floats) -> Floats:
    """Get the probabilities of `TYPICAL_GM` and of `TYPICAL_WM`, (2, n)."""
    groups = TYPICAL_GM, TYPICAL_WM
    return np.array([sum(p[CLASSES.index(name)] for name in own) for own in groups])


def _residuals_of_prior(p: Floats, logs: Floats, limit: float) -> tuple[Floats, Floats]:
    """Compare log intensities with those that the prior predicts. Gives residuals and weights."""
    model = np.einsum("k,kn->n", _class_means(p, np.exp(logs)), p)
    residuals = logs - np.log(np.maximum(model, _DARKEST))
    # CSF is too dark or too varied to tell the bias.
    solid = np.square(np.square(p[_SOLID].sum(axis=0)) * p[_SOLID].max(axis=0))
    return residuals, solid / (1 + np.square(np.square(residuals / limit)))


def _residuals_of_posterior(typical: Floats, logs: Floats) -> tuple[Floats, Floats]:
    """Compare log intensities with pure GM or WM, whichever each cell probably is."""
    centers = np.array([np.median(_purest(logs, own)) for own in typical])[:, None]
    sigma = max(_PURE_WIDTH * np.ptp(centers), _LEAST_PURE_WIDTH)
    joint = (typical + _PRIOR_FLOOR) * np.exp(-0.5 * np.square((logs - centers) / sigma))
    total = joint.sum(axis=0) + 1e-12
    weights = np.square(np.square(typical.sum(axis=0))) * total / (total + _MIXED_DENSITY)
    return (joint * (logs - centers)).sum(axis=0) / total, weights


def _fit_bias_fields(
    prior: LearnedPrior, p: Floats, values: Floats, index: tuple[Integers, ...], places: Floats
) -> dict[str, Raster]:
    """Average the log residuals at each node, weighted by how surely a cell is GM or WM.

    The first rounds trust the prior, as a strong field makes intensities misleading. The last ones
    use the intensities too, so that the prior's errors do not enter the field.
    """
    nodes = block_centers(prior.image.axes, [_NODE_CELLS] * 3)
    shape = tuple(axis.size for axis in nodes)
    node = np.ravel_multi_index([i // _NODE_CELLS for i in index], shape)
    logs = np.log(np.maximum(values, _DARKEST))

    def sums(log_bias: Floats, compare: Callable[[Floats], tuple[Floats, Floats]]) -> Raster:
        at_cells = Raster(log_bias, nodes).at(places)[0]
        residuals, weights = compare(logs - at_cells)
        rows = weights * (residuals + at_cells), weights
        totals = [np.bincount(node, row, log_bias.size) for row in rows]
        return Raster(np.array(totals, np.float32).reshape(2, *shape), nodes)

    by_posterior = partial(_residuals_of_posterior, _of_typical_tissue(p))
    start = sums(np.zeros(shape, np.float32), partial(_residuals_of_prior, p, limit=np.inf))
    smooth = smooth_fit(start, _SMOOTH_MM, _PASSES[0])
    for compare in (partial(_residuals_of_prior, p, limit=_OUTLIER_LOG_RATIO), by_posterior):
        found = sums(smooth, compare)
        weight = found.values[1] + 1e-9
        variance = np.average((smooth - np.average(smooth, weights=weight)) ** 2, weights=weight)
        passes = int(np.clip(_PASSES_PER_SD * np.sqrt(variance), _PASSES[1], _MOST_PASSES))
        smooth = smooth_fit(found, _SMOOTH_MM, passes)
        smooth -= np.average(smooth, weights=weight)
    total, weight = sums(smooth, by_posterior).values
    total, weight = Raster(np.stack([total - weight * smooth, weight]), nodes).blurred(_FINE_MM)[0]
    fine = smooth + total / (weight + _FINE_DAMPING * weight.max() + 1e-9)
    return {"smooth": Raster(smooth, nodes), "fine": Raster(fine, nodes)}
