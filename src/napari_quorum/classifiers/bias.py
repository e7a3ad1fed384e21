"""The classifiers that estimate a smooth bias or gain along with their centres."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.classifiers.base import Classifier, radius_parameter
from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.model import Features, Model
from napari_quorum.parameters import parameter

if TYPE_CHECKING:
    from napari_quorum.kernels.packed import PackedSample, PackedVoxels, Support


def _sigma_parameter(default: float) -> Any:
    help = "Smoothness of the field in mm. A field finer than the anatomy absorbs it."
    return parameter(default, help, low=1, high=1000)


@dataclass(frozen=True, kw_only=True)
class FieldClassifier(Classifier):
    """A classifier whose model has a smooth field. Without one yet, it sees the plain image."""

    sigma: float = _sigma_parameter(20.0)

    def update_field(self, support: Support, model: Model, u: Floats) -> Model:
        """The model with the field that follows from its centres and memberships."""
        raise NotImplementedError

    def fit_field(self, sample: PackedSample, start: Model) -> Model:
        """Sweep over centres and field together, until both rest."""
        sample = sample.fork()
        model, support = start, sample.support(self.sigma)
        for sweep in range(1, self.max_sweeps + 1):
            before, seen = model, self.observe(sample, model)
            u = self._sweep(sample, seen, model, None, 0)
            model = self.update_field(support, self.update(sample, seen, model, u), u)
            if before.field is not None and model.field is not None:
                drift = support.mean(np.abs(model.field.nodes - before.field.nodes)).max()
                if max(drift, np.abs(model.centers - before.centers).max()) < self.tolerance:
                    return replace(model, sweeps=sweep, stop_reason="converged")
        return replace(model, sweeps=self.max_sweeps, stop_reason="sweep limit")


@dataclass(frozen=True, kw_only=True)
class BCFCM(FieldClassifier):
    """Bias-corrected FCM (Ahmed et al. 2002): an additive bias, and a pull from the neighbours.

    For z = x − β: u = U[(z − v)² + α ⟨(z − v)²⟩] and v = V[u^m, (z + α ⟨z⟩) / (1 + α)].
    β = G r / G 1, less its mean, for r = x − Σ u^m v / Σ u^m. The published β = r absorbs the
    whole image.
    """

    id = "bcfcm"
    title = "BCFCM"

    alpha: float = parameter(0.85, "Weight of the neighbours.", low=0, high=100)
    radius: int = radius_parameter(1)

    def observe(self, patch: PackedVoxels, model: Model) -> Features:
        return self._blend(patch, model, h=0.0)

    def unbiased(self, patch: PackedVoxels, model: Model, depth: int) -> Floats:
        return patch.x if model.field is None else patch.x - patch.evaluate(model.field, depth)

    def _blend(self, patch: PackedVoxels, model: Model, h: float) -> Features:
        bias = None if model.field is None else patch.evaluate(model.field, self.radius)
        return patch.blend_neighbours(self.alpha, self.radius, bias=bias, h=h)

    def update_field(self, support: Support, model: Model, u: Floats) -> Model:
        sample = support.sample
        sums = sample.class_sums(u, self.m, np.vstack([model.centers.T, np.ones(len(u))]))
        residual = sample.x - sums[:-1] / np.maximum(sums[-1], np.float32(1e-30))
        bias = support.of_voxels(residual, neutral=0) / support.of_one
        return replace(model, field=support.field(bias - support.mean(bias)))


@dataclass(frozen=True, kw_only=True)
class BCFCM_WA(BCFCM):
    """BCFCM with weighted neighbours, in our own form (after Yuan et al. 2005).

    A neighbour's weight in ⟨·⟩ is 1 / (1 + ((x − median) / h)²), which mutes outliers and voxels
    across an edge. The median is that of the voxel and its neighbours.
    """

    id = "bcfcm_wa"
    title = "BCFCM_WA"

    h: float = parameter(
        0.2, "Scaled distance from the median at which a neighbour counts half.", low=0.001, high=10
    )

    def observe(self, patch: PackedVoxels, model: Model) -> Features:
        return self._blend(patch, model, self.h)


@dataclass(frozen=True, kw_only=True)
class CLIC(FieldClassifier):
    """Coherent local intensity clustering (Li et al. 2009): a smooth gain, with no noise model.

    For x ≈ b v: u = U[x² G1 − 2 v x Gb + v² G(b²)], v = Σ u^m x Gb / Σ u^m G(b²), and
    b = G(x Σ v u^m) / G(Σ v² u^m), with mean 1. The field's rows complete the square of that
    distance: Gb / G(b²), then G(b²), then G1 − (Gb)² / G(b²), each for every channel.
    """

    id = "clic"
    title = "CLIC"

    sigma: float = _sigma_parameter(15.0)
    damping: float = parameter(
        0.0,
        "Holds the gain near 1 where squared intensities are not well above this.",
        low=0,
        high=1,
    )

    def observe(self, patch: PackedVoxels, model: Model) -> Features:
        if model.field is None:
            return Features(patch.x)
        ratio, w, rest = patch.evaluate(model.field).reshape(3, *patch.x.shape)
        z, floor = patch.buffer("z", len(patch.x)), patch.buffer("floor", 1)
        patch.features.apply_gain(patch.groups(), patch.x, ratio, rest, z, floor)
        return Features(z, w, floor)

    def unbiased(self, patch: PackedVoxels, model: Model, depth: int) -> Floats:
        ratio = 1 if model.field is None else patch.evaluate(model.field, depth)[: len(patch.x)]
        return patch.x * ratio

    def update_field(self, support: Support, model: Model, u: Floats) -> Model:
        sample, v = support.sample, model.centers.T
        sums = sample.class_sums(u, self.m, np.vstack([v, v * v]))
        sums[: len(v)] *= sample.x
        smooth = support.of_voxels(sums, neutral=1) + np.float32(self.damping) * support.of_one
        gain = (smooth[: len(v)] / smooth[len(v) :]).clip(0.1, 10)
        gain[~sample.has_true_zero] = 1
        mean = support.mean(gain)
        gain /= mean
        first, second = support.of_nodes(np.vstack([gain, gain * gain])).reshape(2, *gain.shape)
        ratio = first / second
        nodes = np.vstack([ratio, second, np.maximum(support.of_one - ratio * first, 0)])
        return replace(model, centers=model.centers * mean.T, field=support.field(nodes))
