"""Smooth fields, held on a coarse mesh: a gain or a bias varies over centimetres, not voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_quorum.arrays import Floats, Integers
from napari_quorum.classifiers.lanes import WIDTH
from napari_quorum.jit import kernel

_CELLS_PER_SIGMA = 1.8
_LEAST_POINTS_PER_SIGMA = 2


@dataclass(frozen=True)
class Mesh:
    """Cells of about half a Gaussian's σ, with a node in the middle of each. Units are voxels."""

    corner: tuple[float, ...]
    cell: tuple[int, ...]
    shape: tuple[int, ...]
    sigma: tuple[float, ...]

    @classmethod
    def over(cls, box: Sequence[slice], spacing: Sequence[float], sigma_mm: float) -> "Mesh":
        """The mesh for a sample that has a point at every step of ``box``."""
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

    def interpolate(self, nodes: Floats, origin: Sequence[int], out: Floats) -> None:
        """Fill ``out``, contiguous (z, y, x) from ``origin``, linearly from one row of nodes."""
        corner, cell = np.subtract(self.corner, origin), np.array(self.cell, float)
        _interpolate(nodes.reshape(self.shape), corner + cell / 2, cell, out)


@kernel
def _between(at: int, first: float, cell: float, n_nodes: int) -> tuple[int, int, np.float32]:
    place = min(max((at - first) / cell, 0.0), n_nodes - 1.0)
    below = int(place)
    return below, min(below + 1, n_nodes - 1), np.float32(place - below)


@kernel
def _mix(a: Floats, b: Floats, share: np.float32, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = a[k] + share * (b[k] - a[k])


@kernel
def _interpolate(nodes: Floats, first: Floats, cell: Floats, out: Floats) -> None:
    """One axis at a time, so that the last and largest step mixes whole planes."""
    (nz, ny, nx), (depth, height, width) = nodes.shape, out.shape
    z0, z1 = _between(0, first[0], cell[0], nz)[0], _between(depth - 1, first[0], cell[0], nz)[1]
    y0, y1 = _between(0, first[1], cell[1], ny)[0], _between(height - 1, first[1], cell[1], ny)[1]
    lines = np.empty((z1 + 1 - z0, y1 + 1 - y0, width), np.float32)
    for x in range(width):
        a, b, share = _between(x, first[2], cell[2], nx)
        for z in range(z0, z1 + 1):
            for y in range(y0, y1 + 1):
                lines[z - z0, y - y0, x] = nodes[z, y, a] + share * (
                    nodes[z, y, b] - nodes[z, y, a]
                )
    planes = np.empty((len(lines), height, width), np.float32)
    for y in range(height):
        a, b, share = _between(y, first[1], cell[1], ny)
        for z in range(len(lines)):
            _mix(lines[z, a - y0], lines[z, b - y0], share, planes[z, y])
    for z in range(depth):
        a, b, share = _between(z, first[0], cell[0], nz)
        _mix(planes[a - z0].reshape(-1), planes[b - z0].reshape(-1), share, out[z].reshape(-1))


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
