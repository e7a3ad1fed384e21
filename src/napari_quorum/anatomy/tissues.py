"""The tissues' brightnesses and the coil's gain, from a mixture under the warped atlas."""

import math
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.atlas import of_tissue, table
from napari_quorum.anatomy.raster import Axis, Raster, smooth_fit
from napari_quorum.anatomy.structures import CSF
from napari_quorum.core.arrays import Floats

T: dict[str, Any] = {
    "floor": 0.05,
    "mixed": 0.3,
    "gw": 1.5,
    "s0": 24.0,
    "p0": 3,
    "slope": 120,
    "pmax": 18,
    "s1": 9.0,
    "rounds": 2,
    "q": 0.1,
    "cmixed": 0.3,
    "amixed": 0.02,
    "reg": 0.1,
    "cfloor": 0.05,
}

PLAIN = table(
    of_tissue(CSF), ["cortex", "cerebellum", "hippocampus", "amygdala"], ["white", "arbor"]
)
"""The classes whose brightness is that of their tissue."""


class Mixture(NamedTuple):
    """CSF, GM and WM. CSF's centre is given, as most of the outer CSF is mixed with its walls."""

    centres: Floats
    spreads: Floats

    @classmethod
    def about(cls, levels: list[float]) -> "Mixture":
        """A wide mixture about rough brightnesses."""
        gap = max(abs(levels[2] - levels[1]), 0.1 * max(levels[1:]))
        return cls(np.array(levels), np.array([0.15 * np.ptp(levels), 0.4 * gap, 0.3 * gap]))

    def step(
        self, values: Floats, priors: Floats, mixed: float, floor: float
    ) -> tuple[Floats, "Mixture"]:
        """One round of EM: (3, n) how surely each value is pure tissue, and the next mixture.

        ``priors`` are the shares of `PLAIN` tissue. ``mixed`` is the weight of a flat density that
        takes up mixed voxels and those of no tissue.
        """
        centres, spreads = (row.astype(np.float32)[:, None] for row in self)
        offsets, span = values - centres, float(np.ptp(centres))
        shares = np.exp(np.maximum(np.square(offsets) * (-0.5 / spreads**2), -30))
        shares *= (priors + floor) / (2.5 * spreads)
        shares *= np.square(priors.sum(axis=0)) / (shares.sum(axis=0) + mixed / span)
        total = shares.sum(axis=1) + 1e-6
        move = np.einsum("kn,kn->k", shares, offsets) / total
        variance = np.einsum("kn,kn,kn->k", shares, offsets, offsets) / total - move**2
        spreads = np.sqrt(variance.clip((0.02 * span) ** 2, (0.2 * span) ** 2))
        return shares, Mixture(self.centres + move, spreads)

    def fitted(self, values: Floats, priors: Floats, mixed: float) -> "Mixture":
        """The mixture after a few rounds."""
        mixture = self
        for _ in range(4):
            _, mixture = mixture.step(values, priors, mixed, T["cfloor"])
        return mixture


def fit_gains(
    values: Floats, points: Floats, priors: Floats, mixture: Mixture, start: Raster
) -> tuple[dict[str, Raster], Mixture]:
    """The logarithms of a smooth and of a fine gain, at the nodes of ``start``.

    ``values`` are cells at ``points``. Each tells how far it lies from GM or WM, as surely as it
    is pure. CSF is too dark or too varied to have a say.
    """
    nodes, shape = start.axes, start.values.shape
    node = _nearest(points, nodes)
    logs = np.log(np.maximum(values, 1e-3))

    def misfit(log_gain: Floats, mixture: Mixture) -> tuple[Floats, Floats, Mixture]:
        """At each node, the weighted sum of the gains that its cells ask for, and the weight."""
        left = logs - Raster(log_gain, nodes).at(points)[0]
        (_, grey, white), mixture = mixture.step(np.exp(left), priors, T["mixed"], T["floor"])
        centres = np.maximum(mixture.centres, 1e-3)
        _, of_grey, of_white = ((centres / mixture.spreads) ** 2).tolist()
        grey, white = T["gw"] * of_grey * grey, of_white * white
        left = grey * (left - math.log(centres[1])) + white * (left - math.log(centres[2]))
        total, weight = (
            np.bincount(node, row, math.prod(shape)).reshape(shape).astype(np.float32)
            for row in (left, grey + white)
        )
        return total + weight * log_gain, weight, mixture

    smooth = start.values
    for _ in range(T["rounds"]):
        total, weight, mixture = misfit(smooth, mixture)
        # A strong gain has strong detail. In a weak one, detail would be anatomy.
        strength = np.sqrt(np.cov(smooth.ravel(), aweights=weight.ravel() + 1e-9))
        passes = int(np.clip(T["slope"] * strength, T["p0"], T["pmax"]))
        smooth = smooth_fit(Raster(np.stack([total, weight]), nodes), T["s0"], passes)
        smooth -= np.average(smooth, weights=weight + 1e-9)
    fine = smooth
    for _ in range(2):
        total, weight, _ = misfit(fine, mixture)
        sums = Raster(np.stack([total - weight * smooth, weight]), nodes).blurred(T["s1"]).values
        fine = smooth + sums[0] / (sums[1] + T["reg"] * sums[1].max() + 1e-9)
    return {"smooth": Raster(smooth, nodes), "fine": Raster(fine, nodes)}, mixture


def _nearest(points: Floats, axes: tuple[Axis, ...]) -> np.ndarray:
    pairs = zip(points, axes, strict=True)
    index = [np.rint((along - axis.first) / axis.step).astype(np.intp) for along, axis in pairs]
    return np.asarray(np.ravel_multi_index(index, [axis.size for axis in axes], mode="clip"))


def fit_centres(
    voxels: Floats, priors: Floats, ventricles: Floats, mixture: Mixture
) -> tuple[dict[str, Floats], Floats]:
    """The centres by two estimators, and the spreads.

    ``voxels`` are purer than cells. ``ventricles`` are the cells that the atlas puts there.
    """
    modes = mixture.fitted(voxels, priors, T["cmixed"])
    means = mixture.fitted(voxels, priors, T["amixed"])
    fluid = [modes.centres[0]] * 2
    if len(ventricles) >= 20:
        shares = np.array([T["q"], 0.4])
        fluid = np.quantile(
            ventricles, shares if fluid[0] < modes.centres[1] else 1 - shares
        ).tolist()
    centres = {
        "ventricles": np.array([fluid[0], *modes.centres[1:]]),
        "atlas": np.array([fluid[1], *means.centres[1:]]),
    }
    return centres, modes.spreads
