"""The voxels that a classifier works on, and the operations that all classifiers share."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.arrays import Floats, Integers, Labels
from napari_quorum.classifiers import features, kernels
from napari_quorum.classifiers.fields import Mesh, gather, scatter
from napari_quorum.classifiers.kernels import Hood, Space
from napari_quorum.classifiers.lanes import WIDTH
from napari_quorum.classifiers.layout import Layout, neighbour_offsets, occupied_groups, scratch
from napari_quorum.classifiers.model import Features, Field, Model

_ABSENT = np.empty((0, 0), np.float32)


class Patch:
    """Scaled intensities and a mask in a flat `Layout`.

    Results are right in the core and, where an operation takes a ``depth``, that far beyond it.
    They live in named buffers of the thread, so the next result of that name overwrites them.
    """

    kernels, features = kernels, features

    def __init__(self, layout: Layout, spacing: Sequence[float], x: Floats, inside: Floats) -> None:
        self.layout = layout
        self.spacing = tuple(spacing)
        self.x = x
        """(channels, voxels)"""
        self.inside = inside
        """(voxels,): 1 in the mask, else 0."""
        self._occupied = occupied_groups(inside)
        self._vacant = np.flatnonzero(~self._occupied) * WIDTH
        self._groups: dict[int, Integers] = {}
        self._hoods: dict[tuple[int, bool], Hood] = {}
        self._buffers: dict[tuple[str, int], NDArray[Any]] = {}

    def fork(self) -> Self:
        """The same voxels with no results yet, for another classifier or thread."""
        twin = copy.copy(self)
        twin._buffers = {}
        return twin

    @staticmethod
    def optional(array: Floats | None) -> Floats:
        """An optional array as a kernel takes it."""
        return _ABSENT if array is None else array

    def groups(self, depth: int = 0) -> Integers:
        """What a kernel visits."""
        if depth not in self._groups:
            self._groups[depth] = self.layout.groups(self._occupied, depth)
        return self._groups[depth]

    def buffer(
        self, name: str, rows: int, *, cleared: bool = False, dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        """(rows, voxels) of working memory.

        Kernels pass over the groups that lie outside the mask. A buffer that neighbours or the
        output read from must be ``cleared`` there.
        """
        if (name, rows) not in self._buffers:
            memory = scratch(name, rows * self.layout.size, dtype).reshape(rows, -1)
            self._buffers[name, rows] = memory
            if cleared:
                kernels.clear(self._vacant, memory)
        return self._buffers[name, rows]

    def membership_buffer(self, n_classes: int, besides: Floats | None = None) -> Floats:
        """One of two buffers for memberships: the one that does not hold ``besides``."""
        first = self.buffer("u", n_classes, cleared=True)
        return self.buffer("other u", n_classes, cleared=True) if besides is first else first

    def space(self, seen: Features, model: Model) -> Space:
        """What a kernel measures distances with."""
        return seen.z, self.optional(seen.w), self.optional(seen.floor), model.table

    def hood(self, radius: int, by_distance: bool = False) -> Hood:
        """A voxel's neighbours, each with a weight of 1 or of 1 / distance."""
        if (radius, by_distance) not in self._hoods:
            offsets = neighbour_offsets(self.layout.axes, radius)
            weights = np.ones(len(offsets), np.float32)
            if by_distance:
                weights /= np.sqrt(np.square(offsets * self.spacing).sum(axis=1)) / min(
                    self.spacing
                )
            self._hoods[radius, by_distance] = self.layout.steps(offsets), weights
        return self._hoods[radius, by_distance]

    def memberships(self, seen: Features, model: Model, m: float, depth: int = 0) -> Floats:
        """U[D], (classes, voxels)."""
        u = self.membership_buffer(len(model.centers))
        kernels.fcm(self.groups(depth), self.inside, self.space(seen, model), m, u)
        return u

    def distances(self, seen: Features, model: Model, sigma: float = 0.0) -> Floats:
        """D or, for a σ above 0, exp(−D / σ²); (classes, voxels)."""
        d = self.buffer("d", len(model.centers))
        kernels.distances(self.groups(), self.space(seen, model), sigma, d)
        return d

    def blend_neighbours(
        self,
        alpha: float,
        radius: int,
        depth: int = 0,
        *,
        bias: Floats | None = None,
        of_mean: bool = False,
        h: float = 0.0,
    ) -> Features:
        """The features of a distance with a neighbour term; see `features.blend_neighbours`."""
        blend, floor = self.buffer("z", len(self.x)), self.buffer("floor", 1)
        voxels = self.groups(depth), self.inside, self.hood(radius)[0], self.x, self.optional(bias)
        features.blend_neighbours(*voxels, alpha, of_mean, h, blend, floor)
        return Features(blend, floor=floor)

    def vote(self, u: Floats, total: Floats | None = None) -> Labels:
        """The labels of the core; ``u`` is added to any ``total``."""
        labels: Labels = self.buffer("labels", 1, cleared=True, dtype=np.uint8)[0]
        kernels.vote(self.groups(), self.inside, u, labels, self.optional(total))
        return labels

    def evaluate(self, field: Field, depth: int = 0, into: str = "field") -> Floats:
        """A field's rows at the voxels."""
        raise NotImplementedError


class BlockPatch(Patch):
    """One box of the image, to be labelled."""

    origin: Sequence[int] = (0, 0, 0)
    """Where the box's first voxel lies in the image."""

    def evaluate(self, field: Field, depth: int = 0, into: str = "field") -> Floats:
        """A field's rows at the voxels, interpolated."""
        values = self.buffer(f"{into} {len(field.nodes)}", len(field.nodes))
        planes = self.layout.core[0]
        first, (z, y, x) = max(planes.start - depth, 0), self.origin
        for nodes, box in zip(field.nodes, self.layout.boxes(values)[..., 0], strict=True):
            field.mesh.interpolate(nodes, (z + first, y, x), box[first : planes.stop + depth])
        return values


class SamplePatch(Patch):
    """Voxels that stand for the whole image in a fit."""

    def __init__(
        self,
        layout: Layout,
        spacing: Sequence[float],
        x: Floats,
        inside: Floats,
        corners: Integers,
        extent: Sequence[slice],
    ) -> None:
        super().__init__(layout, spacing, x, inside)
        self.weight = np.zeros_like(inside)
        """Each voxel's say in the centres; 0 outside the core."""
        layout.boxes(self.weight)[layout.core] = layout.boxes(inside)[layout.core]
        self.counted = np.flatnonzero(self.weight > 0)
        self.corners = corners
        """(3, boxes), int32: where each box starts in the image."""
        self.extent = extent
        """The part of the image that the sample spans, and its step."""
        self.has_true_zero = np.ones(len(x), bool)
        """By channel, whether 0 means no signal. Without that, a gain has no meaning."""
        self._cells: dict[Mesh, Integers] = {}

    @property
    def values(self) -> Floats:
        """(channels, n): the intensities of the voxels that count."""
        return self.x.take(self.counted, axis=1)

    def sums(
        self, u: Floats, m: float, seen: Features, factor: Floats | None = None
    ) -> NDArray[np.float64]:
        """(2, classes, channels): the numerators and denominators of V[u^m factor, z]."""
        rest = self.optional(factor), seen.z, self.optional(seen.w)
        return np.asarray(kernels.weighted_sums(self.groups(), self.weight, u, float(m), *rest))

    def class_sums(self, u: Floats, m: float, values: Floats) -> Floats:
        """Σ_i values_ri u_i^m at each voxel, for each row r of ``values``."""
        out = self.buffer("class sums", len(values))
        values = np.ascontiguousarray(values, np.float32)
        kernels.class_sums(self.groups(), u, float(m), values, out)
        return out

    def mesh(self, sigma_mm: float) -> Mesh:
        """The mesh for fields of that smoothness."""
        return Mesh.over(self.extent, self.spacing, sigma_mm)

    def _cells_in(self, mesh: Mesh) -> Integers:
        if mesh not in self._cells:
            cells = np.zeros(self.layout.size, np.uint32)
            mesh.number_cells(self.corners, self.layout.boxes(cells))
            self._cells[mesh] = cells
        return self._cells[mesh]

    def cell_sums(self, mesh: Mesh, f: Floats) -> Floats:
        """The sum of each row of ``f`` over the in-mask voxels of each cell."""
        sums = np.zeros((len(f), np.prod(mesh.shape)), np.float32)
        scatter(self.groups(), self._cells_in(mesh), self.inside, f, sums)
        return sums

    def evaluate(self, field: Field, depth: int = 0, into: str = "field") -> Floats:
        """A field's rows at the voxels, by cell: its change within one averages out of a fit."""
        values = self.buffer(f"{into} {len(field.nodes)}", len(field.nodes))
        gather(self.groups(depth), self._cells_in(field.mesh), field.nodes, values)
        return values
