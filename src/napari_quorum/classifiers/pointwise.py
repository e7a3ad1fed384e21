"""The classifiers that look at one voxel at a time, and so serve tables of points too."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.classifiers.base import Classifier
from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.model import Features, Model, distances
from napari_quorum.parameters import parameter

if TYPE_CHECKING:
    from napari_quorum.kernels.packed import PackedSample, PackedVoxels


def percentiles(values: Floats, shares: list[float]) -> Floats:
    """Order statistics, rounded towards the middle so that a lone outlier is never one."""
    ranks = (len(values) - 1) * np.array(shares)
    ranks = np.where(ranks < len(values) / 2, np.ceil(ranks), np.floor(ranks)).astype(int)
    chosen: Floats = np.sort(values)[ranks].astype(float)
    return chosen


def evenly_spaced(sample: PackedSample, n_classes: int) -> Model:
    """The start. Quantiles would give a large flat region identical centres, which never part."""
    return Model.at(_along_principal_axis(sample.values, n_classes))


def _along_principal_axis(points: Floats, n: int) -> Floats:
    """Centres spaced evenly between the 1st and 99th percentiles of (channels, points)."""
    middle, axis = np.zeros(1), np.ones(1)
    if len(points) > 1:
        middle, axis = points.mean(axis=1, dtype=float), np.linalg.eigh(np.cov(points))[1][:, -1]
        axis = axis if axis[0] >= 0 else -axis
    along = points[0] if len(points) == 1 else ((points.T - middle) * axis).sum(axis=1)
    low, high = percentiles(along, [0.01, 0.99])
    if low == high:
        low, high = along.min(), along.max()
    steps = low + (high - low) * (np.arange(n) + 0.5) / n
    return np.asarray(middle + steps[:, None] * axis)


@dataclass(frozen=True, kw_only=True)
class FCM(Classifier):
    """Fuzzy c-means (Bezdek 1981): each voxel by its intensity alone.

    u = U[d] and v = V[u^m, x].
    """

    id = "fcm"
    title = "FCM"

    def fit_afresh(self, sample: PackedSample, n_classes: int) -> Model:
        """The fit that the other classifiers start from.

        Even spacing can leave two centres on one peak and one between two others, as with air in
        CT. A centre is then moved across, for as long as that clearly lowers the objective.
        """
        model = self.fit(sample, evenly_spaced(sample, n_classes))
        for _ in range(n_classes if model.stop_reason == "converged" else 0):
            mass, scatter = self.class_moments(sample, model)
            if (start := _relocated(sample, model.centers, mass, scatter)) is None:
                break
            other = self.fit(sample, Model.at(start))
            if self.class_moments(sample, other)[1].sum() > 0.8 * scatter.sum():
                break
            model = replace(other, sweeps=model.sweeps + other.sweeps)
        return model


def _relocated(
    sample: PackedSample, centers: Floats, mass: Floats, scatter: Floats
) -> Floats | None:
    """Merge the cheapest pair and split the widest other class, if that may pay."""
    first, second = np.triu_indices(len(centers), 1)
    gaps = distances(centers, centers.T)[first, second]
    costs = gaps * mass[first] * mass[second] / (mass[first] + mass[second])
    i, j = first[costs.argmin()], second[costs.argmin()]
    others = scatter.copy()
    others[[i, j]] = 0
    if others.max() <= costs.min():
        return None
    points, wide = sample.values, others.argmax()
    own = points[:, distances(centers, points).argmin(axis=0) == wide]
    if own.shape[1] < 2:
        return None
    moved = centers.copy()
    moved[i] = np.average(centers[[i, j]], axis=0, weights=mass[[i, j]])
    moved[[j, wide]] = _along_principal_axis(own, 2)
    return moved


def _k_parameter(default: float) -> Any:
    help = "Width of a class as a multiple of its FCM variance. Wide classes can merge."
    return parameter(default, help, low=0, high=100, above_low=True)


@dataclass(frozen=True, kw_only=True)
class Possibilistic(Classifier):
    """A classifier with typicalities, t = 1 / (1 + (b d / γ)^(1/(η−1))).

    γ = K Σ u^m d / Σ u^m comes from converged FCM, and then stays.
    """

    eta: float = parameter(2.0, "Fuzzifier of the typicalities.", low=1, above_low=True)
    k: float = _k_parameter(1.0)

    def begin(self, sample: PackedSample, fcm: Model) -> Model:
        mass, scatter = self.class_moments(sample, fcm)
        return replace(fcm, spread=self.k * scatter / mass)

    def widths(self, model: Model) -> Floats:
        """γ / b."""
        return model.spread

    def typicalities(
        self,
        patch: PackedVoxels,
        model: Model,
        normalised: bool = False,
        besides: Floats | None = None,
    ) -> Floats:
        """t, (classes, voxels), which leaves the memberships ``besides`` as they are."""
        t = patch.room(len(model.centers), besides)
        space, gamma = patch.space(Features(patch.x), model.table), self.widths(model)
        patch.kernels.typicalities(
            patch.groups(), patch.inside, space, gamma, self.eta, normalised, t
        )
        return t


@dataclass(frozen=True, kw_only=True)
class HPFCM(Possibilistic):
    """Hybrid possibilistic FCM (El Harchaoui et al. 2013): PCM started from FCM's result.

    v = V[t^η, x]. Its memberships are the typicalities, scaled to sum to 1.
    """

    id = "hpfcm"
    title = "HPFCM"

    def memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        return self.typicalities(patch, model)

    def update(self, sample: PackedSample, seen: Features, model: Model, u: Floats) -> Model:
        return model.moved(sample.sums(u, self.eta, seen))

    def label(self, patch: PackedVoxels, model: Model) -> Floats:
        return self.typicalities(patch, model, normalised=True)


@dataclass(frozen=True, kw_only=True)
class PCM(HPFCM):
    """Possibilistic c-means (Krishnapuram and Keller 1993): each class climbs to a histogram peak.

    HPFCM's sweeps, from evenly spaced centres. A class with no peak merges with another.
    """

    id = "pcm"
    title = "PCM"

    def begin(self, sample: PackedSample, fcm: Model) -> Model:
        centers = evenly_spaced(sample, len(fcm.centers)).centers
        return replace(super().begin(sample, fcm), centers=centers)


@dataclass(frozen=True, kw_only=True)
class PFCM(Possibilistic):
    """Possibilistic fuzzy c-means (Pal et al. 2005): FCM whose centres discount outliers.

    u = U[d] and v = V[a u^m + b t^η, x].
    """

    id = "pfcm"
    title = "PFCM"

    k: float = _k_parameter(0.25)  # the published 1 lets the centres of an image merge
    a: float = parameter(1.0, "Weight of the memberships.", low=0, high=100, above_low=True)
    b: float = parameter(1.0, "Weight of the typicalities.", low=0, high=100, above_low=True)

    def widths(self, model: Model) -> Floats:
        return model.spread / self.b

    def update(self, sample: PackedSample, seen: Features, model: Model, u: Floats) -> Model:
        typical = sample.sums(self.typicalities(sample, model, besides=u), self.eta, seen)
        return model.moved(self.a * sample.sums(u, self.m, seen) + self.b * typical)
