"""The classifiers that resist noise by looking at a voxel's neighbours."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_quorum.classifiers.base import Classifier, radius_parameter
from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.model import Features, Model
from napari_quorum.parameters import parameter

if TYPE_CHECKING:
    from napari_quorum.kernels.packed import PackedSample, PackedVoxels, Sweep


@dataclass(frozen=True, kw_only=True)
class FeedbackClassifier(Classifier):
    """An FCM whose memberships depend on the last sweep's, and settle over several."""

    feedback = 3

    @property
    def halo(self) -> int:
        return super().halo + 1

    def memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        if previous is None:  # a first guess as smooth and crisp as the outcome saves a sweep
            smooth = patch.keep(
                ("smooth", id(patch.x), depth),
                len(patch.x),
                lambda out: patch.blend_neighbours(4.0, 1, depth, of_mean=True, out=out),
            )
            return patch.memberships(Features(smooth), model, (1 + self.m) / 2, depth)
        return patch.feed_back(self.sweep(patch), seen, model, self.m, previous, depth)

    def sweep(self, patch: PackedVoxels) -> Sweep:
        """The kernel of a sweep, its neighbours, and its parameters after m."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class MFCM(FeedbackClassifier):
    """Modified FCM (Mohamed, Ahmed and Farag 1999): neighbours in a class shorten the way to it.

    u = U[d (1 − α ⟨u⟩)²], with neighbours weighted by 1 / distance.
    """

    id = "mfcm"
    title = "mFCM"

    alpha: float = parameter(0.9, "Pull of the neighbours.", low=0, high=1)
    radius: int = radius_parameter(1)

    def sweep(self, patch: PackedVoxels) -> Sweep:
        return patch.kernels.mfcm, patch.neighbours(self.radius, by_distance=True), (self.alpha,)


@dataclass(frozen=True, kw_only=True)
class SFCM(Classifier):
    """Spatial FCM (Chuang et al. 2006): memberships are multiplied by their local mean.

    u' = u^p (⟨u⟩⁺)^q, normalised, for u = U[d]; v = V[u'^m, x]. ⟨·⟩⁺ includes the voxel.
    """

    id = "sfcm"
    title = "sFCM"

    p: float = parameter(1.0, "Exponent of the voxel's own membership.", low=0, high=10)
    q: float = parameter(1.0, "Exponent of the neighbourhood's membership.", low=0, high=10)
    radius: int = radius_parameter(2)

    def memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        u = super().memberships(patch, seen, model, None, self.radius)
        sweep = patch.kernels.sfcm, patch.neighbours(self.radius), (self.p, self.q)
        return patch.smooth(sweep, u)


@dataclass(frozen=True, kw_only=True)
class SKFCM(FeedbackClassifier):
    """Spatial kernel FCM (Zhang and Chen 2004): a Gaussian kernel, and a penalty from neighbours.

    u = U[1 − κ + α ⟨(1 − u)^m⟩] and v = V[u^m κ, x], for κ = exp(−d / σ²).
    """

    id = "skfcm"
    title = "SKFCM"

    sigma: float = parameter(0.6, "Kernel width, in scaled intensity.", low=0.01, high=10)
    alpha: float = parameter(0.07, "Weight of the neighbours' penalty.", low=0, high=10)
    radius: int = radius_parameter(1)

    def sweep(self, patch: PackedVoxels) -> Sweep:
        return patch.kernels.skfcm, patch.neighbours(self.radius), (self.alpha, self.sigma)

    def update(self, sample: PackedSample, seen: Features, model: Model, u: Floats) -> Model:
        kappa = sample.distances(seen, model, self.sigma)
        return model.moved(sample.sums(u, self.m, seen, kappa))


@dataclass(frozen=True, kw_only=True)
class FCM_S1(Classifier):
    """FCM with a mean filter (Chen and Zhang 2004): the local mean counts beside the voxel.

    u = U[d + α (x̄ − v)²] and v = V[u^m, (x + α x̄) / (1 + α)], for x̄ = ⟨x⟩⁺.
    """

    id = "fcm_s1"
    title = "FCM_S1"

    alpha: float = parameter(1.0, "Weight of the local mean.", low=0, high=100)
    radius: int = radius_parameter(1)

    def observe(self, patch: PackedVoxels, model: Model) -> Features:
        return patch.blend_neighbours(self.alpha, self.radius, of_mean=True)


@dataclass(frozen=True, kw_only=True)
class FRBS(Classifier):
    """Fuzzy rules after FCM, in our own form (after Tolias and Panas 1998).

    A uniform neighbourhood imposes its mean, and a mixed one changes nothing:
    u ← H ⟨u⟩ + (1 − H) u, normalised, for H = 1 − 4 (⟨u²⟩ − ⟨u⟩²). It runs once, on FCM's result.
    """

    id = "frbs"
    title = "FRBS"

    radius: int = radius_parameter(1)

    def label(self, patch: PackedVoxels, model: Model) -> Floats:
        u = self._sweep(patch, self.observe(patch, model), model, None, self.radius)
        return patch.smooth((patch.kernels.frbs, patch.neighbours(self.radius), ()), u)


@dataclass(frozen=True, kw_only=True)
class HMRF(Classifier):
    """A Gaussian mixture with class priors and a Markov field, fitted by mean-field EM.

    u ∝ π exp(−d / 2σ² + β ⟨u⟩) and v = V[u, x]. The classes share σ², as with one each a class
    can collapse. The priors enter as offsets, −2σ² ln π. m only shapes the FCM that it starts from.
    """

    id = "hmrf"
    title = "HMRF"
    feedback = 2

    beta: float = parameter(4.0, "Strength of the Markov field.", low=0, high=20)
    radius: int = radius_parameter(1)

    def begin(self, sample: PackedSample, fcm: Model) -> Model:
        mass, scatter = self.class_moments(sample, fcm)
        return replace(fcm, spread=np.full(len(mass), scatter.sum() / mass.sum() / len(sample.x)))

    def memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        u = patch.room(len(model.centers), besides=previous)
        voxels = patch.groups(depth), patch.inside, patch.space(seen, model.table)
        pull = patch.neighbours(self.radius), patch.optional(previous)
        patch.kernels.hmrf(*voxels, *pull, float(model.spread[0]), self.beta, u)
        return u

    def update(self, sample: PackedSample, seen: Features, model: Model, u: Floats) -> Model:
        sums = sample.sums(u, 1, seen)
        model = model.moved(sums)
        scatter = sample.sums(u, 1, seen, sample.distances(seen, Model.at(model.centers)))[1]
        variance = np.full(len(u), scatter.sum() / sums[1].sum() / len(seen.z))
        priors = np.maximum(sums[1, :, 0] / sums[1, :, 0].max(), 1e-6)
        return replace(model, spread=variance, offsets=-2 * variance * np.log(priors))
