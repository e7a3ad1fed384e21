"""How voxels are laid out flat, so that a neighbour is a fixed step away and loops run long."""

import itertools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.arrays import Floats, Integers, Mask
from napari_quorum.classifiers.lanes import WIDTH
from napari_quorum.jit import kernel

REACH = 2
"""The longest step to a neighbour along an axis."""
_LINE = 16
"""Voxels in a cache line. Rows are whole lines, so that most neighbours are aligned too."""

_per_thread = threading.local()


def neighbour_axes(shape: Sequence[int], spacing: Sequence[float]) -> tuple[bool, ...]:
    """The axes along which voxels are neighbours: not those coarser than twice the finest."""
    finest = min((mm for n, mm in zip(shape, spacing, strict=True) if n > 1), default=1.0)
    return tuple(n > 1 and mm <= 2.001 * finest for n, mm in zip(shape, spacing, strict=True))


@cache
def neighbour_offsets(axes: tuple[bool, ...], radius: int) -> Integers:
    """One of each opposite pair, (pairs, 3): an octahedron in 3-D, and a square in 2-D."""
    ranges = [range(-radius, radius + 1) if used else (0,) for used in axes]
    near = [o for o in itertools.product(*ranges) if not all(axes) or sum(map(abs, o)) <= radius]
    return np.array([offset for offset in near if offset > (0, 0, 0)], np.int64).reshape(-1, 3)


def aligned(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + len(raw) - 64].view(dtype)


def scratch(name: str, size: int, dtype: DTypeLike) -> NDArray[Any]:
    """This thread's working memory of that name. Fresh pages would cost more than the kernels."""
    held: NDArray[Any] | None = vars(_per_thread).get(name)
    if held is None or len(held) < size:
        held = vars(_per_thread)[name] = aligned(size + size // 4, dtype)
    return held[:size]


@dataclass(frozen=True)
class Layout:
    """Boxes of one shape, interleaved, between two guards of zeros.

    With many boxes, the same voxel of each lies side by side, which fills the lanes however small
    the boxes are. Steps wrap from row to row, so within `REACH` of a side of a box, neighbours are
    right only if the box ends in that much padding.
    """

    shape: tuple[int, ...]
    core: tuple[slice, ...]
    """The part of a box whose results count. The rest is halo and padding."""
    axes: tuple[bool, ...]
    n_boxes: int = 1

    @classmethod
    def padded(
        cls, shape: Sequence[int], axes: tuple[bool, ...], core: tuple[slice, ...] | None = None
    ) -> "Layout":
        """One box, with the padding that keeps its rows and planes apart."""
        z, y, x = shape
        core = core or tuple(slice(0, n) for n in shape)
        return cls((z, y + REACH * axes[1], _round_up(x + REACH * axes[2], _LINE)), core, axes)

    @cached_property
    def strides(self) -> Integers:
        """The flat step along each axis."""
        return np.array([math.prod(self.shape[i + 1 :]) * self.n_boxes for i in range(3)])

    @cached_property
    def guard(self) -> int:
        """Where the boxes start."""
        return _round_up(REACH * int(self.strides @ self.axes) + WIDTH)

    @cached_property
    def size(self) -> int:
        """The length of a flat row. Rows a multiple of 4 KB apart would evict each other."""
        return (2 * self.guard + _round_up(math.prod(self.shape) * self.n_boxes)) | WIDTH

    def boxes(self, flat: NDArray[Any]) -> NDArray[Any]:
        """A view of flat rows as (..., z, y, x, box)."""
        stop = self.guard + math.prod(self.shape) * self.n_boxes
        return flat[..., self.guard : stop].reshape(*flat.shape[:-1], *self.shape, self.n_boxes)

    def steps(self, offsets: Integers) -> Integers:
        """The flat steps of (n, 3) offsets."""
        steps: Integers = np.abs(offsets @ self.strides)
        return steps

    def groups(self, wanted: Mask, depth: int) -> Integers:
        """The starts of the ``wanted`` groups of voxels that lie within ``depth`` of the core."""
        limits = [
            (max(part.start - depth * used, 0), min(part.stop + depth * used, n))
            for part, used, n in zip(self.core, self.axes, self.shape, strict=True)
        ]
        return _groups_within(wanted, np.array(limits), self.strides, self.guard)


def _round_up(n: int, multiple: int = WIDTH) -> int:
    return -(-n // multiple) * multiple


@kernel
def occupied_groups(inside: Floats) -> Mask:
    """Which groups of voxels have any inside the mask."""
    pairs, width = inside.view(np.uint64), np.uint64(WIDTH // 2)
    occupied = np.empty(len(inside) // WIDTH, np.bool_)
    for group in range(np.uint64(len(occupied))):
        bits = np.uint64(0)
        for k in range(width):
            bits |= pairs[group * width + k]
        occupied[group] = bits != 0
    return occupied


@kernel
def _groups_within(wanted: Mask, limits: Integers, strides: Integers, guard: int) -> Integers:
    starts, n, covered = np.empty(len(wanted) + 1, np.int64), 0, 0
    for z in range(limits[0, 0], limits[0, 1]):
        for y in range(limits[1, 0], limits[1, 1]):
            row = guard + z * strides[0] + y * strides[1]
            first = max((row + limits[2, 0] * strides[2]) // WIDTH, covered)
            covered = (row + limits[2, 1] * strides[2] - 1) // WIDTH + 1
            for group in range(first, covered):
                starts[n] = group * WIDTH
                n += wanted[group]
    return starts[:n]
