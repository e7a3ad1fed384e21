"""What every classifier has: parameters, the steps of a sweep, and the loops that run them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.model import Features, Model
from napari_quorum.parameters import parameter, parameters_of, validate, values_of

if TYPE_CHECKING:
    from napari_quorum.kernels.packed import PackedSample, PackedVoxels


def radius_parameter(default: int) -> Any:
    """Declare the size of a neighbourhood, with a ``default`` of 1 or 2. The halo follows it."""
    help = "Neighbourhood radius in voxels: a square in 2-D, an octahedron in 3-D."
    return parameter(default, help, low=1, high=2, is_reach=True)


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """A classifier's parameters and equations. The first line of a docstring is its help.

    The steps here are FCM's; a classifier overrides those in which it differs. Equations use
    U[D] for u_i = D_i^(−1/(m−1)) / Σ_j D_j^(−1/(m−1)), V[w, z] for v_i = Σ w_i z / Σ w_i,
    d_i for (x − v_i)², and ⟨f⟩ for the mean of f over a voxel's in-mask neighbours.
    """

    id: ClassVar[str]
    title: ClassVar[str]
    feedback: ClassVar[int] = 0
    """How often labelling feeds the neighbours' memberships back in."""

    m: float = parameter(2.0, "Fuzzifier: larger gives softer memberships.", low=1, above_low=True)
    tolerance: float = parameter(
        1e-4, "The fit stops when no centre moves this far, in scaled intensity.", low=0, high=0.1
    )
    max_sweeps: int = parameter(300, "Most sweeps of the fit.", low=1, high=10_000)

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "id") and not cls.__module__.startswith("napari_quorum."):
            cls.id = cls.__name__.lower()
        if not hasattr(cls, "title") and hasattr(cls, "id"):
            cls.title = cls.__name__

    def __post_init__(self) -> None:
        validate(self, f"{self.title}'s ")

    @cached_property
    def reach(self) -> int:
        """How far one sweep looks from a voxel."""
        values = zip(parameters_of(self).values(), values_of(self).values(), strict=True)
        return max((int(value) for declared, value in values if declared.is_reach), default=0)

    @property
    def halo(self) -> int:
        """How far `label` looks from a voxel."""
        return self.reach * max(self.feedback, 1)

    def begin(self, sample: PackedSample, fcm: Model) -> Model:
        """The model that the fit starts from, given converged FCM."""
        return fcm

    def observe(self, patch: PackedVoxels, model: Model) -> Features:
        """What the distances are measured from. It changes only with the model's field."""
        return Features(patch.x)

    def unbiased(self, patch: PackedVoxels, model: Model, depth: int) -> Floats:
        """The intensities without the model's field, from which tissue fractions are read."""
        return patch.x

    def memberships(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        """One sweep's memberships, (classes, voxels); ``previous`` are the last sweep's."""
        return patch.memberships(seen, model, self.m, depth)

    def update(self, sample: PackedSample, seen: Features, model: Model, u: Floats) -> Model:
        """The model that follows from memberships."""
        return model.moved(sample.sums(u, self.m, seen))

    def class_moments(self, sample: PackedSample, fcm: Model) -> tuple[Floats, Floats]:
        """Σ u^m and Σ u^m d of each class, under FCM. The latter add up to its objective."""
        sample, seen = sample.fork(), Features(sample.x)
        u, d = sample.memberships(seen, fcm, self.m), sample.distances(seen, fcm)
        mass, scatter = (sample.sums(u, self.m, seen, factor)[1, :, 0] for factor in (None, d))
        return np.maximum(mass, 1e-30), scatter

    def fit(self, sample: PackedSample, start: Model) -> Model:
        """Sweep from ``start`` until the centres rest. A field stays as it is."""
        sample = sample.fork()
        model, seen, u = start, self.observe(sample, start), None
        if self.feedback:  # the ring around a sampled box keeps these first memberships
            u = self._sweep(sample, seen, model, None, self.reach)
            sample.room(len(u), besides=u)[...] = u
        for sweep in range(1, self.max_sweeps + 1):
            u = self._sweep(sample, seen, model, u, 0)
            model, before = self.update(sample, seen, model, u), model
            if np.abs(model.centers - before.centers).max() < self.tolerance:
                return replace(model, sweeps=sweep, stop_reason="converged")
        return replace(model, sweeps=self.max_sweeps, stop_reason="sweep limit")

    def label(self, patch: PackedVoxels, model: Model) -> Floats:
        """The memberships in a patch's core, which sum to 1 inside the mask.

        Feedback runs a fixed number of sweeps from a halo that deep, so chunks cannot matter.
        """
        seen = self.observe(patch, model)
        u = self._sweep(patch, seen, model, None, self.feedback * self.reach)
        for remaining in reversed(range(self.feedback)):
            u = self._sweep(patch, seen, model, u, remaining * self.reach)
        return u

    def _sweep(
        self, patch: PackedVoxels, seen: Features, model: Model, previous: Floats | None, depth: int
    ) -> Floats:
        return patch.checked(self.memberships(patch, seen, model, previous, depth), model)
