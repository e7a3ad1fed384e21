"""The voxels that a classifier works on, and the operations that all classifiers share."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.core.arrays import Floats, Integers, Labels
from napari_quorum.kernels import features
from napari_quorum.kernels import memberships as kernels
from napari_quorum.kernels.buffers import aligned, scratch
from napari_quorum.kernels.fields import Field, FieldGrid, gather, scatter
from napari_quorum.kernels.lanes import WIDTH, Unrolled, as_exponent, room_for_groups, unrolled
from napari_quorum.kernels.layout import Key, Layout, neighbour_offsets, occupied_lines
from napari_quorum.kernels.memberships import Neighbourhood, Space
from napari_quorum.kernels.model import Features, Model

Sweep = tuple[Callable[..., None], Neighbourhood, tuple[float, ...]]
"""A kernel, its neighbours, and its own parameters."""

_ABSENT = np.empty((0, 0), np.float32)
_PRIOR = 1e-4
"""The weight, against a full Gaussian of voxels, that holds a field neutral far from the mask."""


@cache
def _classes(n_classes: int) -> Floats:
    return np.arange(1, n_classes + 1, dtype=np.float32)


@lru_cache(1024)
def _neighbours(key: Key, radius: int, spacing: tuple[float, ...] | None) -> Neighbourhood:
    axes, strides = key
    offsets, weights = neighbour_offsets(axes, radius), 1
    if spacing is not None:
        weights = min(spacing) / np.linalg.norm(offsets * spacing, axis=1)
    return offsets @ strides, np.full(len(offsets), weights, np.float32)


class PackedVoxels:
    """Scaled intensities and a mask in a flat `Layout`, as one member sees them.

    Results are right in the core and, where an operation takes a ``depth``, that far beyond it.
    They live in named buffers of the pool, so the next result of that name overwrites them.
    """

    kernels, features = kernels, features

    def __init__(
        self,
        layout: Layout,
        spacing: Sequence[float],
        x: Floats,
        inside: Floats,
        covariates: Mapping[str, Floats],
    ) -> None:
        self.layout = layout
        self.spacing = tuple(spacing)
        """In mm, along the axes of the layout's frame."""
        self.x = x
        """(channels, voxels)"""
        self.inside = inside
        """(voxels,): 1 in the mask, else 0."""
        self.covariates = covariates
        """Further inputs by name, each (rows, voxels), unscaled and 0 outside the mask."""
        self.penalty: Floats | None = None
        """(classes, voxels): what a prior adds to the distances."""
        self._occupied = occupied_lines(inside)
        self._vacant = layout.groups_to_clear(self._occupied)
        self._groups: dict[int, Integers] = {}
        self._buffers: dict[tuple[str, int], NDArray[Any]] = {}
        self._kept: dict[Hashable, Floats] = {}

    def fork(self) -> Self:
        """The same voxels with no results yet, for another classifier or thread."""
        return self._with(_buffers={})

    def showing(self, x: Floats, penalty: Floats | None = None) -> Self:
        """The same voxels and buffers, with other intensities."""
        return self if x is self.x and penalty is self.penalty else self._with(x=x, penalty=penalty)

    def _with(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)
        return twin

    def keep(self, key: Hashable, rows: int, fill: Callable[[Floats], object]) -> Floats:
        """Rows that are filled once, for all the members that ask with ``key``."""
        if key not in self._kept:
            self._kept[key] = self.lasting(f"kept {len(self._kept)}", rows)
            fill(self._kept[key])
        return self._kept[key]

    def lasting(self, name: str, rows: int) -> Floats:
        """Rows that hold their values for as long as these voxels are in use."""
        return self.buffer(name, rows)

    def checked(self, u: Any, model: Model) -> Floats:
        """Memberships from a classifier, which may be plain NumPy, as the kernels need them."""
        c = len(model.centers)
        if u is not None and (
            u is self._buffers.get(("u", c)) or u is self._buffers.get(("other u", c))
        ):
            return np.asarray(u)
        if np.shape(u) != (shape := (c, self.layout.size)):
            raise ValueError(f"Memberships must be (classes, voxels), {shape}; got {np.shape(u)}.")
        return np.where((self.inside > 0) & np.isfinite(u), u, 0).astype(np.float32, "C")

    @staticmethod
    def optional(array: Floats | None) -> Floats:
        """An optional array as a kernel takes it."""
        return _ABSENT if array is None else np.ascontiguousarray(array, np.float32)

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

    def room(self, n_classes: int, besides: Floats | None = None) -> Floats:
        """Where a kernel puts memberships: the one of two buffers that is not ``besides``."""
        u = self.buffer("u", n_classes, cleared=True)
        return self.buffer("other u", n_classes, cleared=True) if besides is u else u

    def space(self, seen: Features, table: Unrolled) -> Space:
        """What a kernel measures distances with, given a `Model.table`."""
        for part, rows in zip(seen, (len(self.x), len(self.x), 1), strict=True):
            if part is not None and part.shape != (shape := (rows, self.layout.size)):
                raise ValueError(f"Features must be (rows, voxels), {shape}; got {part.shape}.")
        z, w, floor, penalty = map(self.optional, (*seen, self.penalty))
        return z, w, floor, penalty, table

    def neighbours(self, radius: int, by_distance: bool = False) -> Neighbourhood:
        """A voxel's neighbours, each with a weight of 1 or of 1 / distance."""
        return _neighbours(self.layout.key, radius, self.spacing if by_distance else None)

    def neighbour_mean(self, f: Floats, radius: int = 1) -> Floats:
        """⟨f⟩ along the last axis, in plain NumPy. A voxel with no neighbour keeps its value."""
        f, steps = np.where(self.inside > 0, f, 0), self.neighbours(radius)[0]
        total, count = (
            sum((np.roll(a, s, -1) + np.roll(a, -s, -1) for s in steps), np.zeros_like(a))
            for a in (f, self.inside)
        )
        return np.where(count > 0, total / np.maximum(count, 1), f)

    def memberships(self, seen: Features, model: Model, m: float, depth: int = 0) -> Floats:
        """U[D], (classes, voxels)."""
        u, (table,) = self.room(len(model.centers)), unrolled(model.table)
        exponent = float(m) if table is model.table else as_exponent(m)
        kernels.fcm(self.groups(depth), self.inside, self.space(seen, table), exponent, u)
        return u

    def feed_back(
        self, sweep: Sweep, seen: Features, model: Model, m: float, previous: Floats, depth: int
    ) -> Floats:
        """The memberships that a kernel makes of the distances and the neighbours' last ones."""
        (kernel, (steps, weights), parameters), u = sweep, self.room(len(previous), previous)
        table, steps = unrolled(model.table, steps) if m == 2 else (model.table, steps)
        voxels = self.groups(depth), self.inside, self.space(seen, table), (steps, weights)
        kernel(*voxels, previous, float(m) if table is model.table else None, *parameters, u)
        return u

    def smooth(self, sweep: Sweep, u: Floats) -> Floats:
        """The memberships that a kernel makes of the neighbours' alone."""
        (kernel, (steps, weights), parameters), out = sweep, self.room(len(u), besides=u)
        classes, steps = unrolled(_classes(len(u)), steps)
        kernel(self.groups(), self.inside, (steps, weights), classes, u, *parameters, out)
        return out

    def distances(self, seen: Features, model: Model, sigma: float = 0.0, depth: int = 0) -> Floats:
        """D or, for a σ above 0, exp(−D / σ²); (classes, voxels)."""
        d = self.buffer("d", len(model.centers))
        kernels.distances(self.groups(depth), self.space(seen, model.table), sigma, d)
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
        out: Floats | None = None,
    ) -> Features:
        """The features of a distance with a neighbour term; see `features.blend_neighbours`."""
        blend = self.buffer("z", len(self.x)) if out is None else out
        floor = self.buffer("floor", 1)
        steps = self.neighbours(radius)[0]
        voxels = self.groups(depth), self.inside, steps, self.x, self.optional(bias)
        around = room_for_groups(2 * len(steps) + 1)
        features.blend_neighbours(*voxels, alpha, of_mean, h, around, blend, floor)
        return Features(blend, floor=floor)

    def vote(self, u: Floats, total: Floats | None = None) -> Labels:
        """The labels of the core; ``u`` is added to any ``total``."""
        labels: Labels = self.buffer("labels", 1, cleared=True, dtype=np.uint8)[0]
        (classes,) = unrolled(_classes(len(u)))
        kernels.vote(self.groups(), self.inside, classes, u, labels, self.optional(total))
        return labels

    def evaluate(self, field: Field, depth: int = 0) -> Floats:
        """A field's rows at the voxels."""
        values = self.buffer("field", len(field.nodes))
        self.spread(field, depth, values)
        return values

    def spread(self, field: Field, depth: int, out: Floats) -> None:
        """The same, into ``out``."""
        raise NotImplementedError


class PackedBlock(PackedVoxels):
    """One box of the image, to be labelled."""

    first: Sequence[int] = (0, 0, 0)
    """The index of the box's first voxel, in the layout's frame."""

    def spread(self, field: Field, depth: int, out: Floats) -> None:
        layout = self.layout
        field.interpolate(layout.frame, self.first, layout.limits(depth), layout.boxes(out)[..., 0])


class PackedSample(PackedVoxels):
    """Voxels that stand for the whole image in a fit."""

    def __init__(self, *packed: Any, corners: Integers, extent: Sequence[slice]) -> None:
        super().__init__(*packed)
        layout, inside, x = self.layout, self.inside, self.x
        self.weight = np.zeros(layout.size, np.float32)
        """Each voxel's say in the centres; 0 outside the core."""
        layout.boxes(self.weight)[layout.core] = layout.boxes(inside)[layout.core]
        self.corners = corners
        """(3, boxes), int32: where each box starts in the image."""
        self.extent = extent
        """The part of the image that the sample spans, and its step."""
        self.has_true_zero = np.ones(len(x), bool)
        """By channel, whether 0 means no signal. Without that, a gain has no meaning."""
        self._cells: dict[FieldGrid, Integers] = {}

    def lasting(self, name: str, rows: int) -> Floats:
        return aligned(rows * self.layout.size, np.float32).reshape(rows, -1)

    @cached_property
    def counted(self) -> Integers:
        """Where the core's in-mask voxels lie."""
        visited = (self.groups()[:, None] + np.arange(WIDTH)).ravel()
        return visited[self.weight.take(visited) > 0]

    @property
    def values(self) -> Floats:
        """(channels, n): the intensities of the voxels that count."""
        return self.x.take(self.counted, axis=1)

    def sums(
        self, u: Floats, m: float, seen: Features, factor: Floats | None = None
    ) -> NDArray[np.float64]:
        """(2, classes, channels): the numerators and denominators of V[u^m factor, z]."""
        u, factor, z, w = map(self.optional, (u, factor, seen.z, seen.w))
        sums, run = np.zeros((2, len(u), len(z))), room_for_groups(2)
        kernels.weighted_sums(
            self.groups(), self.weight, u, as_exponent(m), factor, z, w, run, sums
        )
        return sums

    def class_sums(self, u: Floats, m: float, values: Floats) -> Floats:
        """Σ_i values_ri u_i^m at each voxel, for each row r of ``values``."""
        out = self.buffer("class sums", len(values))
        values = np.ascontiguousarray(values, np.float32)
        kernels.class_sums(self.groups(), u, as_exponent(m), values, out)
        return out

    def support(self, sigma_mm: float) -> "Support":
        """What fields of that smoothness are fitted with."""
        return Support(self, FieldGrid.over(self.extent, self.spacing, sigma_mm))

    def _cells_in(self, grid: FieldGrid) -> Integers:
        if grid not in self._cells:
            cells = np.zeros(self.layout.size, np.uint32)
            grid.number_cells(self.corners, self.layout.boxes(cells))
            self._cells[grid] = cells
        return self._cells[grid]

    def cell_sums(self, grid: FieldGrid, f: Floats) -> Floats:
        """The sum of each row of ``f`` over the in-mask voxels of each cell."""
        sums = np.zeros((len(f), math.prod(grid.shape)), np.float32)
        scatter(self.groups(), self._cells_in(grid), self.inside, f, sums)
        return sums

    def spread(self, field: Field, depth: int, out: Floats) -> None:
        """By cell, as a field's change within one averages out of a fit."""
        layout = self.layout
        if layout.n_boxes > 1 and any(layout.axes) and max(field.grid.cell) > 4:
            cells = np.empty((1, 1, 1, layout.n_boxes), np.uint32)  # that of each box's middle
            middles = self.corners + np.array(layout.shape, np.int32)[:, None] // 2
            field.grid.number_cells(middles, cells)
            within = layout.boxes(out)[:, *(slice(*pair) for pair in layout.limits(depth))]
            within[...] = field.nodes.take(cells, axis=1)
        else:
            gather(self.groups(depth), self._cells_in(field.grid), field.nodes, out)


class Support:
    """G_σ over the in-mask voxels of a sample, on a grid."""

    def __init__(self, sample: PackedSample, grid: FieldGrid) -> None:
        self.sample, self.grid = sample, grid
        self.counts = sample.cell_sums(grid, sample.inside[None])
        self._norm = 1 / float(grid.smooth(self.counts).max())
        self.of_one = self.of_nodes(np.ones_like(self.counts))

    def of_voxels(self, f: Floats, neutral: float) -> Floats:
        """G f, for rows of f at the voxels."""
        sums = self.sample.cell_sums(self.grid, f)
        return self.grid.smooth(sums) * self._norm + _PRIOR * neutral

    def of_nodes(self, f: Floats) -> Floats:
        """G f, for rows of f at the nodes that are 1 where neutral."""
        return self.grid.smooth(f * self.counts) * self._norm + _PRIOR

    def mean(self, f: Floats) -> Floats:
        """The in-mask mean of each row of f at the nodes, as a column."""
        mean: Floats = (f * self.counts).sum(axis=1, keepdims=True) / self.counts.sum()
        return mean

    def field(self, nodes: Floats) -> Field:
        """Rows of values at the nodes, as a field."""
        return Field(self.grid, nodes)
