"""Smooth fields, such as a bias field, held on a coarse grid and interpolated at the voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.axes import Axes, Axis
from napari_quorum.core.orientation import Reorientation
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.lanes import WIDTH

_CELLS_PER_SIGMA = 1.8
_MIN_POINTS_PER_SIGMA = 2
_PARTS = 32
"""A voxel's position between two nodes is rounded to this many steps."""


@dataclass(frozen=True)
class FieldGrid:
    """A grid of cells over a scan, with a node at the centre of each."""

    axes: Axes
    """The nodes, in voxels of the scan."""
    sigma: tuple[float, ...] = ()
    """σ of `smooth` along each axis, in voxels."""

    @classmethod
    def over(cls, box: Sequence[slice], spacing: Sequence[float], sigma_mm: float) -> "FieldGrid":
        """Cover a sample with cells of about σ / 2. It has a point at every step of ``box``."""
        axes, sigmas = [], []
        for points, mm in zip(box, spacing, strict=True):
            # A Gaussian that holds too few of the sample's points would fit their noise.
            sigmas.append(max(sigma_mm / mm, _MIN_POINTS_PER_SIGMA * points.step))
            # Cells start at multiples of their size, so that a denser sample gives the same field.
            cell = max(round(sigmas[-1] / _CELLS_PER_SIGMA), 1)
            first, last = points.start // cell, (points.stop - 1) // cell
            axes.append(Axis(first * cell + (cell - 1) / 2, cell, last + 1 - first))
        return cls(tuple(axes), tuple(sigmas))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def cell(self) -> tuple[float, ...]:
        """The size of a cell, in voxels."""
        return tuple(axis.step for axis in self.axes)

    @cached_property
    def corner(self) -> tuple[float, ...]:
        """Where the first cell starts. The scan's first voxel starts at −0.5."""
        return tuple(axis.first - axis.step / 2 for axis in self.axes)

    def number_cells(self, corners: Integers, out: Integers) -> None:
        """Fill ``out``, (z, y, x, boxes), with the flat index of each voxel's cell.

        ``corners``, (3, boxes), holds the index in the scan of each box's first voxel.
        """
        axes = zip(corners, out.shape, self.corner, self.cell, self.shape, strict=False)
        z, y, x = (
            ((np.add.outer(np.arange(n), at) - first) / cell).clip(0, size - 1).astype(np.uint32)
            for at, n, first, cell, size in axes
        )
        np.add(((z[:, None] * self.shape[1] + y) * self.shape[2])[:, :, None], x, out=out)

    @cached_property
    def _gaussians(self) -> list[Floats]:
        matrices = []
        for axis, sigma in zip(self.axes, self.sigma, strict=True):
            gap = np.abs(np.subtract.outer(axis.positions, axis.positions))
            # The Gaussian ends at 2σ. A cell counts by the fraction of it that lies within that.
            within = ((round(2 * sigma) + 0.5 - gap) / axis.step + 0.5).clip(0, 1)
            variance = sigma**2 - (axis.step**2 - 1) / 6  # going to cells and back also blurs
            matrices.append((np.exp(-0.5 * gap**2 / variance) * within).astype(np.float32))
        return matrices

    def smooth(self, sums: Floats) -> Floats:
        """Blur sums over the cells, (rows, cells), with a Gaussian that is not normalised."""
        # Each product moves its axis to the end, so that there is one large product for each axis.
        # `Raster.on` multiplies slice by slice, which rounds differently.
        values: Floats = sums.astype(np.float32).T
        for gaussian in self._gaussians:
            values = values.reshape(len(gaussian), -1).T @ gaussian
        return values.reshape(sums.shape)


@dataclass(frozen=True, eq=False)
class Field:
    """A smooth field: float32 values, (rows, cells), at the nodes of a grid."""

    grid: FieldGrid
    nodes: Floats

    @cached_property
    def _quantized(self) -> tuple[Integers, Floats]:
        """The nodes as 16-bit integers, and the factor that scales each row's sums back."""
        extreme = np.maximum(self.nodes.max(axis=1), -self.nodes.min(axis=1))
        units = np.maximum(extreme, 1e-30).astype(np.float32) / 32767
        scaled = self.nodes / units[:, None]
        return np.rint(scaled, out=scaled).astype(np.int16, "C"), units / np.float32(_PARTS**3)

    def interpolate(
        self, frame: Reorientation, first: Sequence[int], limits: Integers, out: Floats
    ) -> None:
        """Fill ``out``, (rows, z, y, x), by linear interpolation between the nodes.

        ``frame`` turns the axes of ``out`` into the grid's, and ``first`` is the index in the scan
        of its first voxel. Along z and y, only the ranges in ``limits`` are filled.

        This is not `Raster.at`, which reads single points and whose rounding depends on the order
        of the axes. Here the sums are of integers, so that order cannot change a bit, and whole
        planes are mixed at once, which labelling needs for its speed.
        """
        grid, (nodes, units), (height, width) = self.grid, self._quantized, out.shape[2:]
        spans = [*limits[:2].tolist(), (0, width)]
        z, y, x = (
            _neighboring_nodes(
                first[i],
                -1 if axis in frame.backwards else 1,
                *spans[axis],
                grid.axes[i],
                math.prod(grid.shape[i + 1 :]),
            )
            for axis, i in enumerate(map(frame.order.index, range(3)))
        )
        lines, planes = np.empty((2, 2 * (height + 1) * width), np.int32)
        # Each row of `out` is contiguous in memory, but there may be gaps between the rows.
        for r, box in enumerate(out):
            start = (spans[0][0] * height + spans[1][0]) * width
            flat = box.reshape(-1)[start:]
            _interpolate(nodes[r], units[r], z, y, x, height * width, lines, planes, flat)


@lru_cache(4096)
def _neighboring_nodes(
    origin: int, step: int, start: int, stop: int, nodes: Axis, stride: int
) -> Integers:
    """Find the two nodes around each voxel along one axis, as (4, voxels).

    The rows are the flat offsets of the two nodes, the second's weight in `_PARTS`, and whether the
    first's index is odd. Voxel i has the index ``origin + step * i`` in the scan.
    """
    parts = (origin + step * np.arange(start, stop) - nodes.first) * _PARTS / nodes.step
    position = (parts + 0.5).clip(0, (nodes.size - 1) * _PARTS).astype(int)
    below, weight = np.divmod(position, _PARTS)
    above = np.minimum(below + 1, nodes.size - 1)
    return np.array([below * stride, above * stride, weight, below % 2], np.uint32)


@inline
def _mix(f: Integers, odd: int, weight: int, unit: Any, out: Any, at: int, n: int) -> None:
    """Interpolate between the first ``n`` values of ``f`` and the next ``n``, into ``out[at:]``.

    The indices are unsigned, which lets the compiler use vector instructions.
    """
    second = np.int32(_PARTS - weight if odd else weight)
    first = np.int32(_PARTS - second)
    for k in range(np.uint64(n)):
        mixed = np.int32(f[k] * first + f[np.uint64(n) + k] * second)
        out[np.uint64(at) + k] = np.float32(mixed) * unit if unit is not None else mixed


@kernel
def _interpolate(
    nodes: Integers,
    unit: np.float32,
    zs: Integers,
    ys: Integers,
    xs: Integers,
    stride: int,
    lines: Integers,
    planes: Integers,
    out: Floats,
) -> None:
    """Interpolate along x, y and then z, so that the last and largest step mixes whole planes.

    Only the two lines and the two planes of nodes around a voxel are held, the even one first.
    """
    height, width = ys.shape[1], xs.shape[1]
    even_plane = odd_plane = -1
    for z in range(zs.shape[1]):
        for side in range(2):
            plane, odd = int(zs[side, z]), side ^ zs[3, z]
            if plane == (odd_plane if odd else even_plane):
                continue
            even_plane, odd_plane = (even_plane, plane) if odd else (plane, odd_plane)
            even_line = odd_line = -1
            for y in range(height):
                for edge in range(2):
                    line, is_odd = int(ys[edge, y]), edge ^ ys[3, y]
                    if line == (odd_line if is_odd else even_line):
                        continue
                    even_line, odd_line = (even_line, line) if is_odd else (line, odd_line)
                    row, at = np.uint64(plane + line), np.uint64(is_odd * width)
                    for k in range(np.uint64(width)):
                        left, right = nodes[row + xs[0, k]], nodes[row + xs[1, k]]
                        lines[at + k] = left * _PARTS + (right - left) * np.int32(xs[2, k])
                _mix(lines, ys[3, y], ys[2, y], None, planes, (odd * height + y) * width, width)
        _mix(planes, zs[3, z], zs[2, z], unit, out, z * stride, height * width)


@kernel
def gather(groups: Integers, cells: Integers, nodes: Floats, out: Floats) -> None:
    """Give each voxel of the packed ``groups`` the value of its cell."""
    for r in range(len(nodes)):
        for start in groups:
            for k in range(np.uint64(start), np.uint64(start + WIDTH)):
                out[r, k] = nodes[r, cells[k]]


@kernel
def scatter(groups: Integers, cells: Integers, weight: Floats, f: Floats, sums: Floats) -> None:
    """Add the weighted values of each voxel of the packed ``groups`` to its cell."""
    for r in range(len(f)):
        for start in groups:
            for k in range(np.uint64(start), np.uint64(start + WIDTH)):
                sums[r, cells[k]] += weight[k] * f[r, k]
