"""What a fit produces, and what a classifier sees of a voxel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from napari_quorum.core.arrays import Floats, Integers

if TYPE_CHECKING:
    from napari_quorum.kernels.fields import Field


def distances(a: Floats, b: Floats) -> Floats:
    """Squared, between the rows of ``a`` and the columns of ``b``."""
    return np.asarray(sum(np.square(np.subtract.outer(p, q)) for p, q in zip(a.T, b, strict=True)))


class Features(NamedTuple):
    """Every classifier's distance has the form D_i = Σ_channels w (z − v_i)² + floor."""

    z: Floats
    """(channels, voxels)"""
    w: Floats | None = None
    """(channels, voxels); None for 1."""
    floor: Floats | None = None
    """(1, voxels); None for 0."""


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted classifier, in scaled intensities. It is all that labelling a voxel needs."""

    centers: Floats
    """(classes, channels)"""
    offsets: Floats
    """(classes,): added to a class's distance, which moves its boundaries inwards."""
    spread: Floats
    """(classes,): PCM's γ, or the mixture's variance."""
    field: "Field | None" = None
    sweeps: int = 0
    stop_reason: str = "converged"
    limits: Floats | None = None
    """(2, classes, channels): the least and the most that a fit may make of the centres."""

    @classmethod
    def at(cls, centers: Floats) -> Self:
        """A model that has only centres."""
        return cls(centers, np.zeros(len(centers)), np.ones(len(centers)))

    @property
    def gaps(self) -> Floats:
        """(classes, classes): the squared distances between the centres."""
        return distances(self.centers, self.centers.T)

    @cached_property
    def table(self) -> Floats:
        """Each class's centre followed by its offset, in float32."""
        table = np.concatenate([self.centers, self.offsets[:, None]], axis=1)
        return np.ascontiguousarray(table, np.float32)

    def moved(self, sums: Floats) -> Self:
        """With centres V from their numerators and denominators. A class with no weight stays."""
        centers = np.divide(sums[0], sums[1], out=self.centers.copy(), where=sums[1] > 1e-9)
        return replace(self, centers=centers if self.limits is None else centers.clip(*self.limits))

    def reordered(self, order: Integers) -> Self:
        """With its classes in that order."""
        by_class = ("centers", "offsets", "spread")
        return replace(self, limits=None, **{name: getattr(self, name)[order] for name in by_class})
