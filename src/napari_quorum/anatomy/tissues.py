"""The tissues' brightnesses and the gain, from a mixture under the warped atlas."""

from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.atlas import of_tissue, table
from napari_quorum.anatomy.gain import smooth_fit
from napari_quorum.anatomy.raster import Axis, Raster
from napari_quorum.anatomy.structures import CSF
from napari_quorum.core.arrays import Floats

T: dict[str, Any] = {
    "floor": 0.05,
    "mixed": 0.3,
    "gw": 1.0,
    "s0": 24.0,
    "p0": 4,
    "s1": 9.0,
    "p1": 1,
    "rounds": 4,
    "q": 0.25,
    "cfloor": 0.05,
    "cmixed": 0.3,
}

PLAIN = table(
    of_tissue(CSF), ["cortex", "cerebellum", "hippocampus", "amygdala"], ["white", "arbor"]
)
"""The classes whose brightness is that of their tissue."""


class Mixture(NamedTuple):
    """CSF, GM and WM."""

    centres: Floats
    spreads: Floats

    def shares(self, values: Floats, priors: Floats, mixed: float) -> Floats:
        """(3, n): how surely each value is pure tissue of each kind, and not mixed or foreign."""
        centres, spreads = (row.astype(np.float32)[:, None] for row in self)
        density = np.exp(np.maximum(-0.5 * ((values - centres) / spreads) ** 2, -30))
        density *= priors / (2.5 * spreads)
        return np.asarray(density / (density.sum(axis=0) + np.float32(mixed / np.ptp(centres))))

    def refitted(self, values: Floats, shares: Floats) -> "Mixture":
        """The means and spreads under ``shares``."""
        total = shares.sum(axis=1) + 1e-6
        offsets = values - self.centres.astype(np.float32)[:, None]
        move = np.einsum("kn,kn->k", shares, offsets) / total
        variance = np.einsum("kn,kn,kn->k", shares, offsets, offsets) / total - move**2
        centres = self.centres + move
        span = np.ptp(centres)
        return Mixture(centres, np.sqrt(variance.clip((0.02 * span) ** 2, (0.2 * span) ** 2)))


def first_mixture(levels: list[float]) -> Mixture:
    """A wide mixture about rough brightnesses."""
    gap = max(abs(levels[2] - levels[1]), 0.1 * max(levels[1:]))
    return Mixture(np.array(levels), np.array([0.15 * np.ptp(levels), 0.4 * gap, 0.3 * gap]))


def fit_gains(
    values: Floats,
    points: Floats,
    priors: Floats,
    mixture: Mixture,
    start: Raster,
    nodes: tuple[Axis, ...],
) -> tuple[dict[str, Raster], Mixture]:
    """The logarithm of a smooth and of a fine gain, from cells at ``points``, by EM.

    ``priors`` are the shares of `PLAIN` tissue. CSF is too dark or too varied to have a say.
    """
    index = [
        np.rint((p - a.first) / a.step).astype(np.intp) for p, a in zip(points, nodes, strict=True)
    ]
    shape = tuple(axis.size for axis in nodes)
    node = np.ravel_multi_index(index, shape, mode="clip")
    logs, plain = np.log(np.maximum(values, 1e-3)), priors.sum(axis=0).clip(0, 1) ** 2
    priors = priors + np.float32(T["floor"])

    def improve(
        log_gain: Raster, mixture: Mixture, sigma: float, passes: int
    ) -> tuple[Raster, Mixture]:
        seen = log_gain.at(points)[0]
        corrected = np.exp(logs - seen)
        shares = mixture.shares(corrected, priors, T["mixed"]) * plain
        mixture = mixture.refitted(corrected, shares)
        centres = np.maximum(mixture.centres[1:], 1e-3)
        grey, white = (
            shares[1:] * np.asarray((centres / mixture.spreads[1:]) ** 2, np.float32)[:, None]
        )
        grey *= T["gw"]
        weight = grey + white
        left = (
            weight * (logs - seen)
            - grey * float(np.log(centres[0]))
            - white * float(np.log(centres[1]))
        )
        total, weight = (
            np.bincount(node, row, np.prod(shape)).reshape(shape) for row in (left, weight)
        )
        sums = np.array([total + weight * log_gain.values, weight], np.float32)
        if passes > 1:
            field = smooth_fit(Raster(sums, nodes), sigma, passes)
            return Raster(
                field - np.average(field, weights=weight + 1e-9).astype(np.float32), nodes
            ), mixture
        sums[0] -= sums[1] * gains["smooth"].values
        total, weight = Raster(sums, nodes).blurred(sigma).values
        return Raster(
            gains["smooth"].values + total / (weight + 0.1 * weight.max() + 1e-9), nodes
        ), mixture

    log_gain, gains = start.on(nodes), {}
    for _ in range(T["rounds"]):
        log_gain, mixture = improve(log_gain, mixture, T["s0"], T["p0"])
    gains["smooth"] = log_gain
    for _ in range(2):
        log_gain, _ = improve(log_gain, mixture, T["s1"], 1)
    return gains | {"fine": log_gain}, mixture


def fit_centres(values: Floats, priors: Floats, mixture: Mixture) -> Mixture:
    """The mixture of single voxels, which are purer and noisier than cells."""
    plain = priors.sum(axis=0).clip(0, 1) ** 2
    priors = priors + np.float32(T["cfloor"])
    for _ in range(4):
        mixture = mixture.refitted(values, mixture.shares(values, priors, T["cmixed"]) * plain)
    return mixture


def pure_fluid(values: Floats, mixture: Mixture) -> float:
    """CSF's brightness from voxels of the ventricles: the quartile that is least like tissue."""
    csf, grey, _ = mixture.centres
    if len(values) < 20:
        return float(csf)
    return float(np.quantile(values, T["q"] if csf < grey else 1 - T["q"]))
