"""The voxels that a classifier works on, and the operations that all classifiers share."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.arrays import Floats, Integers, Labels
from napari_quorum.classifiers import kernels
from napari_quorum.classifiers.fields import Mesh, gather, scatter
from napari_quorum.classifiers.layout import Layout, neighbour_offsets, occupied_groups, scratch
from napari_quorum.classifiers.model import Features, Field, Model

_ABSENT = np.empty((0, 0), np.float32)


class Patch:
    """Scaled intensities and a mask in a flat `Layout`.

    Results are right in the core and, where an operation takes a ``depth``, that far beyond it.
    They live in named buffers of the thread, so the next result of that name overwrites them.
    """

    kernels = kernels

    def __init__(self, layout: Layout, spacing: Sequence[float], x: Floats, inside: Floats) -> None:
        self.layout = layout
        self.spacing = tuple(spacing)
        self.x = x
        """(channels, voxels)"""
        self.inside = inside
        """(voxels,): 1 in the mask, else 0."""
        self._occupied = occupied_groups(inside)
        self._tiles: dict[int, Integers] = {}
        self._buffers: dict[str, NDArray[Any]] = {}
        self._counted: dict[str, int] = {}

    def fork(self) -> Self:
        """The same voxels with no results yet, for another classifier or thread."""
        twin = copy.copy(self)
        twin._buffers, twin._counted = {}, {}
        return twin

    @staticmethod
    def optional(array: Floats | None) -> Floats:
        """An optional array as a kernel takes it."""
        return _ABSENT if array is None else array

    def tiles(self, depth: int = 0) -> Integers:
        """What a kernel visits."""
        if depth not in self._tiles:
            self._tiles[depth] = self.layout.tiles(self._occupied, depth)
        return self._tiles[depth]

    def buffer(
        self, name: str, rows: int, *, zeroed: bool = False, dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        """(rows, voxels) of working memory. What neighbours read from must start ``zeroed``."""
        key = f"{name} {rows}"
        if key not in self._buffers:
            self._buffers[key] = scratch(name, rows * self.layout.size, dtype).reshape(rows, -1)
            if zeroed:
                self._buffers[key].view(np.uint8).fill(0)
        return self._buffers[key]

    def distances(self, seen: Features, model: Model, depth: int = 0, into: str = "u") -> Floats:
        """D, (classes, voxels)."""
        d = self.buffer(into, len(model.centers), zeroed=True)
        w, floor = self.optional(seen.w), self.optional(seen.floor)
        v, offsets = model.centers.astype(np.float32), model.offsets.astype(np.float32)
        kernels.distances(self.tiles(depth), seen.z, w, floor, v, offsets, d)
        return d

    def to_memberships(self, d: Floats, m: float, depth: int = 0) -> Floats:
        """U[D], in place."""
        kernels.fuzzy_memberships(self.tiles(depth), self.inside, np.float32(m), d)
        return d

    def vote(self, u: Floats, total: Floats | None = None) -> Labels:
        """The labels of the core; ``u`` is added to any ``total``."""
        labels: Labels = self.buffer("labels", 1, zeroed=True, dtype=np.uint8)[0]
        kernels.vote(self.tiles(), self.inside, u, labels, self.optional(total))
        return labels

    def steps(self, radius: int) -> Integers:
        """The flat steps to half of a voxel's neighbours; the others lie opposite."""
        return self.layout.steps(neighbour_offsets(self.layout.axes, radius))

    def neighbour_mean(
        self,
        f: Floats,
        radius: int,
        depth: int = 0,
        *,
        with_own: bool = False,
        by_distance: bool = False,
        into: str = "around",
    ) -> Floats:
        """⟨f⟩, or ⟨f⟩⁺ ``with_own``; ``by_distance`` weights a neighbour by 1 / distance."""
        offsets = neighbour_offsets(self.layout.axes, radius)
        n = max(-(-len(offsets) // 3), 1) * 3
        steps, weights = np.zeros(n, np.uint64), np.zeros(n, np.float32)
        steps[: len(offsets)] = self.layout.steps(offsets)
        lengths = np.sqrt(np.square(offsets * self.spacing).sum(axis=1))
        weights[: len(offsets)] = min(self.spacing) / lengths if by_distance else 1

        name = f"count {weights.tobytes().hex()}" if by_distance else f"count {radius}"
        count, own, tiles = self.buffer(name, 1), np.float32(with_own), self.tiles(depth)
        if self._counted.get(name, -1) < depth:
            kernels.neighbour_mean(tiles, steps, weights, _ABSENT, own, self.inside[None], count)
            self._counted[name] = depth
        mean = self.buffer(into, len(f))
        kernels.neighbour_mean(tiles, steps, weights, count, own, f, mean)
        return mean

    def blend_neighbours(
        self, z: Floats, alpha: float, radius: int, *, of_mean: bool = False, h: float | None = None
    ) -> Features:
        """The features of a distance with a neighbour term; see `kernels.blend_neighbours`."""
        tiles, steps, median = self.tiles(), self.steps(radius), _ABSENT
        if h is not None:
            median = self.buffer("median", len(z))
            kernels.local_median(tiles, steps, self.inside, self.x, median)
        blend, floor = self.buffer("z", len(z)), self.buffer("floor", 1)
        muting = self.x, median, np.float32(h or 1)
        kernels.blend_neighbours(
            tiles, steps, self.inside, z, np.float32(alpha), of_mean, *muting, blend, floor
        )
        return Features(blend, floor=floor)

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
        positions: Sequence[Integers] = (),
        extent: Sequence[slice] = (),
    ) -> None:
        super().__init__(layout, spacing, x, inside)
        self.weight = np.zeros_like(inside)
        """Each voxel's say in the centres; 0 outside the core."""
        layout.boxes(self.weight)[layout.core] = layout.boxes(inside)[layout.core]
        self.counted = np.flatnonzero(self.weight > 0)
        self.positions = positions
        """Along each axis, where the voxels lie in the image; they broadcast to the boxes."""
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
        return np.asarray(kernels.weighted_sums(self.tiles(), self.weight, u, np.float32(m), *rest))

    def class_sums(self, u: Floats, m: float, values: Floats) -> Floats:
        """Σ_i values_ri u_i^m at each voxel, for each row r of ``values``."""
        out = self.buffer("class sums", len(values))
        values = np.ascontiguousarray(values, np.float32)
        kernels.class_sums(self.tiles(), u, np.float32(m), values, out)
        return out

    def mesh(self, sigma_mm: float) -> Mesh:
        """The mesh for fields of that smoothness."""
        return Mesh.over(self.extent, self.spacing, sigma_mm)

    def _cells_in(self, mesh: Mesh) -> Integers:
        if mesh not in self._cells:
            cells = np.zeros(self.layout.size, np.uint32)
            self.layout.boxes(cells)[...] = mesh.cells_of(self.positions)
            self._cells[mesh] = cells
        return self._cells[mesh]

    def cell_sums(self, mesh: Mesh, f: Floats) -> Floats:
        """The sum of each row of ``f`` over the in-mask voxels of each cell."""
        sums = np.zeros((len(f), np.prod(mesh.shape)), np.float32)
        scatter(self.tiles(), self._cells_in(mesh), self.inside, f, sums)
        return sums

    def evaluate(self, field: Field, depth: int = 0, into: str = "field") -> Floats:
        """A field's rows at the voxels, by cell: its change within one averages out of a fit."""
        values = self.buffer(f"{into} {len(field.nodes)}", len(field.nodes), zeroed=depth > 0)
        gather(self.tiles(depth), self._cells_in(field.mesh), field.nodes, values)
        return values
