"""Smooth fields, held on a coarse grid: a gain or a bias varies over centimetres, not voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.orientation import Reorientation
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.lanes import WIDTH

_CELLS_PER_SIGMA = 1.8
_LEAST_POINTS_PER_SIGMA = 2
_PARTS = 32
"""A voxel's place between two nodes is rounded to this many steps."""


@dataclass(frozen=True)
class FieldGrid:
    """Cells of whole voxels, with a node in the middle of each. The first starts at ``corner``."""

    corner: tuple[float, ...]
    cell: tuple[int, ...]
    shape: tuple[int, ...]
    sigma: tuple[float, ...] = ()
    """Of `smooth`, along each axis."""

    @classmethod
    def over(cls, box: Sequence[slice], spacing: Sequence[float], sigma_mm: float) -> "FieldGrid":
        """Cells of about σ / 2, for a sample that has a point at every step of ``box``."""
        axes = []
        for points, mm in zip(box, spacing, strict=True):
            # A Gaussian that holds too few of the sample's points would fit their noise.
            sigma = max(sigma_mm / mm, _LEAST_POINTS_PER_SIGMA * points.step)
            # Cells lie the same way for any step, so that a denser sample gives the same field.
            cell = max(round(sigma / _CELLS_PER_SIGMA), 1)
            first, last = points.start // cell, (points.stop - 1) // cell
            axes.append((first * cell - 0.5, cell, last + 1 - first, sigma))
        return cls(*zip(*axes, strict=True))

    def number_cells(self, corners: Integers, out: Integers) -> None:
        """Fill ``out``, (z, y, x, box), with each voxel's flat cell; boxes start at ``corners``."""
        reach = corners.max(axis=1) + out.shape[:3]
        axes = zip(reach, self.corner, self.cell, self.shape, strict=True)
        z, y, x = (((np.arange(n) - a) // cell).clip(0, most - 1) for n, a, cell, most in axes)
        tables = z * self.shape[1] * self.shape[2], y * self.shape[2], x
        zs, ys, xs = (table.astype(np.uint32) for table in tables)
        _number_cells(zs, ys, xs, corners, out)

    @cached_property
    def _gaussians(self) -> list[Floats]:
        matrices = []
        for cell, n, sigma in zip(self.cell, self.shape, self.sigma, strict=True):
            gap = np.abs(np.subtract.outer(np.arange(n), np.arange(n))) * cell
            # Cut at 2σ: a cell counts by the share of it that lies within the cut.
            within = ((round(2 * sigma) + 0.5 - gap) / cell + 0.5).clip(0, 1)
            variance = sigma**2 - (cell**2 - 1) / 6  # going to cells and back blurs a little too
            matrices.append((np.exp(-0.5 * gap**2 / variance) * within).astype(np.float32))
        return matrices

    def smooth(self, sums: Floats) -> Floats:
        """G_σ of rows of sums over cells, (rows, cells), up to a constant factor."""
        rotating: Floats = sums.astype(np.float32).T
        for gaussian in self._gaussians:
            rotating = rotating.reshape(len(gaussian), -1).T @ gaussian
        return rotating.reshape(sums.shape)


@dataclass(frozen=True, eq=False)
class Field:
    """Rows of float32 values, (rows, cells), at the nodes of a grid."""

    grid: FieldGrid
    nodes: Floats

    @cached_property
    def _whole(self) -> tuple[Integers, Floats]:
        """The nodes in 16 bits, and the worth of 1 in each row."""
        extreme = np.maximum(self.nodes.max(axis=1), -self.nodes.min(axis=1))
        units = np.maximum(extreme, 1e-30).astype(np.float32) / 32767
        scaled = self.nodes / units[:, None]
        return np.rint(scaled, out=scaled).astype(np.int16, "C"), units / np.float32(_PARTS**3)

    def interpolate(
        self, frame: Reorientation, first: Sequence[int], limits: Integers, out: Floats
    ) -> None:
        """Fill ``out``, (rows, z, y, x), linearly; in z and y only within ``limits``.

        ``frame`` turns its axes into the grid's, where its first voxel has the index ``first``.
        The sums are of whole numbers, so the order of the axes cannot change a bit.
        """
        grid, axes = self.grid, np.empty((3, 5), np.int64)
        for i, axis in enumerate(frame.order):
            start = round(2 * (first[i] - grid.corner[i])) - grid.cell[i]
            step, stride = -2 if axis in frame.backwards else 2, math.prod(grid.shape[i + 1 :])
            axes[axis] = start, step, grid.cell[i], grid.shape[i], stride
        nodes, units = self._whole
        # Boxes in a packed row are contiguous one by one, but not together.
        for r, box in enumerate(out):
            _interpolate(nodes[r], units[r], axes, limits, box)


@inline
def _between(at: int, axes: Integers, axis: int) -> tuple[int, int, int]:
    """The nodes on either side of a voxel, and the second's weight in `_PARTS`."""
    half_voxels, cell, last = axes[axis, 0] + axes[axis, 1] * at, axes[axis, 2], axes[axis, 3] - 1
    place = min(max((half_voxels * _PARTS + cell) // (2 * cell), 0), last * _PARTS)
    return place // _PARTS, min(place // _PARTS + 1, last), place % _PARTS


@inline
def _span(axes: Integers, limits: Integers, axis: int) -> tuple[int, int]:
    """The first node that the voxels within the limits need, and how many."""
    a, b = _between(limits[axis, 0], axes, axis), _between(limits[axis, 1] - 1, axes, axis)
    return min(a[0], b[0]), max(a[1], b[1]) + 1 - min(a[0], b[0])


@inline
def _mix(f: Integers, a: int, b: int, share: int, unit: Any, out: Any, at: int, n: int) -> None:
    """``n`` values between those from ``a`` and from ``b``. Unsigned indices vectorise."""
    near, far = np.int32(_PARTS - share), np.int32(share)
    for k in range(np.uint64(n)):
        mixed = np.int32(f[np.uint64(a) + k] * near + f[np.uint64(b) + k] * far)
        out[np.uint64(at) + k] = np.float32(mixed) * unit if unit is not None else mixed


@kernel
def _interpolate(
    nodes: Integers, unit: np.float32, axes: Integers, limits: Integers, out: Floats
) -> None:
    """One axis at a time, so that the last and largest step mixes whole planes."""
    _, height, width = out.shape
    low_y, n_lines = _span(axes, limits, 1)
    y0, plane = limits[1, 0], (limits[1, 1] - limits[1, 0]) * width
    across, lines = np.empty((3, width), np.uint32), np.empty(n_lines * width, np.int32)
    for x in range(width):
        a, b, across[2, x] = _between(x, axes, 2)
        across[0, x], across[1, x] = a * axes[2, 4], b * axes[2, 4]
    down = np.empty((limits[1, 1] - y0, 3), np.int64)
    for y in range(len(down)):
        down[y, 0], down[y, 1], down[y, 2] = _between(y0 + y, axes, 1)
    # Only the two planes of nodes around a voxel are held, which keeps them in the cache.
    planes, held, flat = np.empty(2 * plane, np.int32), np.full(2, -1), out.reshape(-1)
    for z in range(limits[0, 0], limits[0, 1]):
        a, b, share = _between(z, axes, 0)
        for node in (a, b):
            if held[node % 2] == node:
                continue
            held[node % 2] = node
            for y in range(n_lines):
                row = np.uint64(node * axes[0, 4] + (low_y + y) * axes[1, 4])
                for k in range(np.uint64(width)):
                    left, right = nodes[row + across[0, k]], nodes[row + across[1, k]]
                    mixed = left * _PARTS + (right - left) * np.int32(across[2, k])
                    lines[np.uint64(y * width) + k] = mixed
            for y in range(len(down)):
                near, far = (down[y, 0] - low_y) * width, (down[y, 1] - low_y) * width
                at = node % 2 * plane + y * width
                _mix(lines, near, far, down[y, 2], None, planes, at, width)
        at = (z * height + y0) * width
        _mix(planes, a % 2 * plane, b % 2 * plane, share, unit, flat, at, plane)


@kernel
def _number_cells(zs: Integers, ys: Integers, xs: Integers, at: Integers, out: Integers) -> None:
    for z, y, x in np.ndindex(out.shape[:3]):
        for box in range(out.shape[3]):
            plane, row = zs[max(at[0, box] + z, 0)], ys[max(at[1, box] + y, 0)]
            out[z, y, x, box] = plane + row + xs[max(at[2, box] + x, 0)]


@kernel
def gather(groups: Integers, cells: Integers, nodes: Floats, out: Floats) -> None:
    """Each voxel takes the value of its cell."""
    for r in range(len(nodes)):
        for start in groups:
            for k in range(np.uint64(start), np.uint64(start + WIDTH)):
                out[r, k] = nodes[r, cells[k]]


@kernel
def scatter(groups: Integers, cells: Integers, weight: Floats, f: Floats, sums: Floats) -> None:
    """Add each voxel's weighted values to its cell."""
    for r in range(len(f)):
        for start in groups:
            for k in range(np.uint64(start), np.uint64(start + WIDTH)):
                sums[r, cells[k]] += weight[k] * f[r, k]
