"""Smooth fields, held on a coarse grid: a gain or a bias varies over centimetres, not voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.lanes import WIDTH, load, store

_CELLS_PER_SIGMA = 1.8
_LEAST_POINTS_PER_SIGMA = 2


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

    def interpolate(
        self, nodes: Floats, origin: Sequence[int], limits: Integers, out: Floats
    ) -> None:
        """Fill ``out``, (rows, z, y, x) from ``origin``, linearly; in z and y within ``limits``."""
        first = tuple(a + n / 2 - o for a, n, o in zip(self.corner, self.cell, origin, strict=True))
        for row, box in zip(nodes, out, strict=True):
            _interpolate(row.reshape(self.shape), first, self.cell, limits, box)


class Field(NamedTuple):
    """Rows of float32 values, (rows, cells), at the nodes of a grid."""

    grid: FieldGrid
    nodes: Floats


@inline
def _between(at: int, first: float, cell: int, n_nodes: int) -> tuple[int, int, np.float32]:
    place = min(max((at - first) / cell, 0.0), n_nodes - 1.0)
    below = int(place)
    return below, min(below + 1, n_nodes - 1), np.float32(place - below)


@inline
def _mix(f: Floats, a: int, b: int, share: np.float32, out: Floats, at: int, n: int) -> None:
    """``n`` values between those from ``a`` and from ``b``. It may run on for part of a group."""
    for k in range(0, n, WIDTH):
        store(out, 0, at + k, load(f, 0, a + k) + share * (load(f, 0, b + k) - load(f, 0, a + k)))


@kernel
def _interpolate(
    nodes: Floats, first: Sequence[float], cell: Sequence[int], limits: Integers, out: Floats
) -> None:
    """One axis at a time, so that the last and largest step mixes whole planes."""
    (nz, ny, nx), (_, height, width) = nodes.shape, out.shape
    z0, z1, y0, y1 = limits[0, 0], limits[0, 1], limits[1, 0], limits[1, 1]
    low_z, low_y = _between(z0, first[0], cell[0], nz)[0], _between(y0, first[1], cell[1], ny)[0]
    n_planes = _between(z1 - 1, first[0], cell[0], nz)[1] + 1 - low_z
    n_lines = _between(y1 - 1, first[1], cell[1], ny)[1] + 1 - low_y
    lines, plane = np.zeros(n_planes * n_lines * width + WIDTH, np.float32), (y1 - y0) * width
    for x in range(width):
        a, b, share = _between(x, first[2], cell[2], nx)
        for z in range(n_planes):
            for y in range(n_lines):
                left, right = nodes[low_z + z, low_y + y, a], nodes[low_z + z, low_y + y, b]
                lines[(z * n_lines + y) * width + x] = left + share * (right - left)
    planes = np.empty(n_planes * plane + WIDTH, np.float32)
    store(planes, 0, n_planes * plane, 0)
    for z in range(n_planes):
        for y in range(y0, y1):
            a, b, share = _between(y, first[1], cell[1], ny)
            a, b = (z * n_lines + a - low_y) * width, (z * n_lines + b - low_y) * width
            _mix(lines, a, b, share, planes, z * plane + (y - y0) * width, width)
    for z in range(z0, z1):
        a, b, share = _between(z, first[0], cell[0], nz)
        a, b = (a - low_z) * plane, (b - low_z) * plane
        _mix(planes, a, b, share, out, (z * height + y0) * width, plane)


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
