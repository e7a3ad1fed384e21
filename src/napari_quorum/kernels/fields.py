"""Smooth fields, held on a coarse grid: a gain or a bias varies over centimetres, not voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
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
        axes = zip(corners, out.shape, self.corner, self.cell, self.shape, strict=False)
        z, y, x = (
            (np.add.outer(np.arange(n, dtype=np.int32) - math.ceil(first), at) // np.int32(cell))
            .clip(0, most - 1)
            .astype(np.uint32)
            for at, n, first, cell, most in axes
        )
        np.add(((z[:, None] * self.shape[1] + y) * self.shape[2])[:, :, None], x, out=out)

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
        grid, (nodes, units), (height, width) = self.grid, self._whole, out.shape[2:]
        spans = [*limits[:2].tolist(), (0, width)]
        z, y, x = (
            _between(
                round(2 * (first[i] - grid.corner[i])) - grid.cell[i],
                -2 if axis in frame.backwards else 2,
                *spans[axis],
                grid.cell[i],
                grid.shape[i],
                math.prod(grid.shape[i + 1 :]),
            )
            for axis, i in enumerate(map(frame.order.index, range(3)))
        )
        lines, planes = np.empty((2, 2 * (height + 1) * width), np.int32)
        # Boxes in a packed row are contiguous one by one, but not together.
        for r, box in enumerate(out):
            start = (spans[0][0] * height + spans[1][0]) * width
            flat = box.reshape(-1)[start:]
            _interpolate(nodes[r], units[r], z, y, x, height * width, lines, planes, flat)


@lru_cache(4096)
def _between(
    origin: int, step: int, start: int, stop: int, cell: int, count: int, stride: int
) -> Integers:
    """(4, voxels): the flat offsets of the nodes on either side, the second's weight in `_PARTS`,
    and whether the first is odd. ``origin`` and ``step`` are in half voxels."""
    half_voxels = origin + step * np.arange(start, stop)
    place = ((half_voxels * _PARTS + cell) // (2 * cell)).clip(0, (count - 1) * _PARTS)
    below, share = np.divmod(place, _PARTS)
    above = np.minimum(below + 1, count - 1)
    return np.array([below * stride, above * stride, share, below % 2], np.uint32)


@inline
def _mix(f: Integers, odd: int, share: int, unit: Any, out: Any, at: int, n: int) -> None:
    """``n`` values between the first two runs of ``f``. Unsigned indices vectorise."""
    second = np.int32(_PARTS - share if odd else share)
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
    """One axis at a time, so that the last and largest step mixes whole planes.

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
