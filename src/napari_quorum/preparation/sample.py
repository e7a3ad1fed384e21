"""Choose the voxels that stand for an image in the fits. The choice depends on the data alone.

A lattice of single voxels gives the intensity scale and the smooth fields. Small boxes, which have
neighbourhoods, give the centres. A small image is its own sample.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_quorum.core.arrays import Array, Floats, Integers, Mask, is_lazy
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block, shift
from napari_quorum.core.chunks import compute
from napari_quorum.kernels.jit import kernel
from napari_quorum.kernels.layout import REACH, Layout
from napari_quorum.preparation.scan import Scan, inside

OWN_SAMPLE = 70_000
"""An image with no more voxels than this in its mask is fitted whole."""
_OWN_SAMPLE_BOX = 2**21
_LATTICE_MOST, _LATTICE_LEAST, _LATTICE_LIMIT = 1_000_000, 100_000, 4_000_000
_BOX_VOXELS_PER_CLASS = 11_000
FIELD_POINTS = 32_000
_MOST_BOXES = 1024
_CORE = {1: 64, 2: 12, 3: 4}
"""A box's edge, by the number of axes that have neighbours.

It has a margin of `REACH`, so the filter is exact within it, and close enough in that margin.
"""
_CLUMPED = 0.65


class Points(NamedTuple):
    """Single voxels, in the order of the image."""

    positions: Integers
    """(3, n)"""
    values: Floats
    """(arrays, n), float32, in the input's units."""

    def take(self, index: Integers) -> "Points":
        """Some of them."""
        return Points(self.positions.take(index, axis=1), self.values.take(index, axis=1))


@dataclass(frozen=True)
class StridedSample:
    """The in-mask voxels at every ``step`` along each axis."""

    points: Points
    step: int
    zero_background: bool

    @cached_property
    def extent(self) -> list[slice]:
        """The box that the points span."""
        low, high = self.points.positions.min(axis=1), self.points.positions.max(axis=1)
        return [slice(int(a), int(b) + 1, self.step) for a, b in zip(low, high, strict=True)]

    @cached_property
    def few(self) -> Points:
        """As many of the points as the scale and a smooth field need."""
        return self.points.take(spread_evenly(self.points.values.shape[1], FIELD_POINTS))

    @property
    def flat_background(self) -> float | None:
        """The lowest value, if a third of a noisy image has it, as z-scored zeros do."""
        values = self.few.values[0]
        is_flat = np.count_nonzero(values == values.min()) > len(values) / 3
        return float(values.min()) if is_flat and len(np.unique(values)) > 32 else None

    @property
    def is_whole(self) -> bool:
        """Whether these are all the voxels, and few enough to be fitted as they lie."""
        box = math.prod(part.stop - part.start for part in self.extent)
        return (
            self.step == 1 and self.points.values.shape[1] <= OWN_SAMPLE and box <= _OWN_SAMPLE_BOX
        )


class Boxes(NamedTuple):
    """Voxels with their neighbours, shaped like `Layout.boxes`."""

    layout: Layout
    values: Sequence[Array]
    inside: Mask
    corners: Integers


def spread_evenly(n: int, most: int) -> Integers:
    """At most ``most`` rising indices below ``n``, with no period for an image to beat against."""
    if n <= most:
        return np.arange(n)
    golden = np.arange(most) * 0.6180339887498949
    return np.asarray((np.arange(most) + golden - np.floor(golden)) * (n / most), np.int64)


def take_lattice(scan: Scan, n_classes: int) -> StridedSample:
    """The lattice, made finer until it holds enough voxels and values. Raises if there are none."""
    step = 1
    while math.prod(-(-n // step) for n in scan.shape) > _LATTICE_MOST:
        step += 1
    views = [np.ascontiguousarray(view) for view in compute(*_views_at(scan, step))]

    def refined(zero_background: bool) -> StridedSample:
        return _refine(scan, _lattice_of(views, scan, step, zero_background), n_classes)

    lattice = refined(scan.mask is None and _has_zero_background(views))
    if lattice.zero_background and _n_distinct(lattice.points.values, n_classes) < n_classes:
        lattice = refined(False)  # 0 must be a class

    distinct = _n_distinct(lattice.points.values, n_classes)
    if distinct == 0:
        if scan.mask is None:
            raise ValueError("The image has no finite voxel; check that it was saved correctly.")
        raise ValueError("The mask is empty, or covers no finite voxel; give another, or none.")
    where = "" if scan.mask is None else " inside the mask"
    if distinct == 1:
        raise ValueError(f"The image is constant{where}; check that it is the scan that you meant.")
    if distinct < n_classes:
        raise ValueError(
            f"The image has only {distinct} distinct values{where}, fewer than the {n_classes} "
            f"classes; ask for at most {distinct}, or check that it is not a label map."
        )
    return lattice


def _refine(scan: Scan, lattice: StridedSample, n_classes: int) -> StridedSample:
    n_axes = sum(n > 1 for n in scan.shape)
    while lattice.step > 1:
        n = lattice.points.values.shape[1]
        if n * lattice.step**n_axes <= 1.2 * OWN_SAMPLE and n > 100:
            step = 1
        elif n < _LATTICE_LEAST:
            step = max(int(lattice.step * (max(n, 100) / _LATTICE_LEAST / 1.2) ** (1 / n_axes)), 1)
        elif n < _LATTICE_LIMIT / 8 and _n_distinct(lattice.points.values, n_classes) < n_classes:
            step = lattice.step // 2
        else:
            break
        lattice = _lattice_of(_views_at(scan, step), scan, step, lattice.zero_background)
    return lattice


def _n_distinct(values: Floats, enough: int) -> int:
    """The number of distinct columns; exact unless it is at least ``enough``."""
    quick = len(np.unique(values[0, :: max(values.shape[1] // 200, 1)]))
    if quick >= enough:
        return quick
    return len(np.unique(values[0]) if len(values) == 1 else np.unique(values.T, axis=0))


def _has_zero_background(channels: Sequence[Array]) -> bool:
    """A background's zeros lie together, unlike those of dropouts or of water in CT."""
    zero = np.logical_and.reduce([channel.ravel() == 0 for channel in channels])
    return bool(np.count_nonzero(zero[1:] & zero[:-1]) > _CLUMPED * np.count_nonzero(zero))


def _first(scan: Scan, step: int) -> list[int]:
    return [(n - 1) % step // 2 for n in scan.shape]


def _views_at(scan: Scan, step: int) -> list[Array]:
    return [
        array[tuple(slice(at, None, step) for at in _first(scan, step))] for array in scan.arrays
    ]


def _lattice_of(
    views: Sequence[Array], scan: Scan, step: int, zero_background: bool
) -> StridedSample:
    positions, values = _gather(views, len(scan.channels), zero_background)
    positions *= step
    positions += np.array(_first(scan, step), np.int32)[:, None]
    return StridedSample(Points(positions, values), step, zero_background)


def take_strokes(scan: Scan, zero_background: bool) -> tuple[Points, Floats]:
    """The painted voxels inside the mask, and what each was painted as."""
    n = len(scan.channels)
    positions, values = _gather([*scan.arrays, scan.strokes], n, zero_background, with_last=True)
    return Points(positions, values[:n]), values[n]


def _gather(
    arrays: Sequence[Array], n_channels: int, zero_background: bool, with_last: bool = False
) -> Points:
    """The voxels of the channels, and perhaps of the last array, where all masks allow."""
    rows = [*range(n_channels), *([-1] if with_last else [])]
    function = partial(_gather_block, rows=rows, n=n_channels, zero_background=zero_background)
    shape = (max(2**21 // math.prod(arrays[0].shape[1:]), 1), *arrays[0].shape[1:])
    _, points = map_blocks(function, arrays, [], shape=shape, halo=(0, 0, 0), merge=_in_order)
    gathered: Points = compute(points)[0]
    return gathered


def _gather_block(block: Block, rows: Sequence[int], n: int, zero_background: bool) -> Points:
    chosen = np.ascontiguousarray(inside(block.inputs, n, zero_background))
    positions = _find(chosen, np.array(block.origin), int(np.count_nonzero(chosen)))
    values = np.array([block.inputs[row][chosen] for row in rows])
    limit = np.finfo(np.float32).max
    values = values.clip(-limit, limit) if values.dtype == np.float64 else values
    return Points(positions, values.astype(np.float32))


@kernel
def _find(chosen: Mask, origin: Integers, n: int) -> Integers:
    """`np.nonzero` plus an origin, as one int32 array."""
    positions, found = np.empty((3, n), np.int32), 0
    for z, y in np.ndindex(chosen.shape[:2]):
        for x in range(chosen.shape[2]):
            if chosen[z, y, x]:
                positions[0, found], positions[1, found] = origin[0] + z, origin[1] + y
                positions[2, found] = origin[2] + x
                found += 1
    return positions


def _in_order(parts: list[Points]) -> Points:
    if len(parts) == 1:
        return parts[0]
    points = Points(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))
    return points.take(np.lexsort(points.positions[::-1]))


def whole_box(scan: Scan, lattice: StridedSample) -> Boxes:
    """One box that holds a lattice which `is_whole`."""
    extent = lattice.extent
    layout = Layout.padded([part.stop - part.start for part in extent], scan.axes)
    at = tuple(p - part.start for p, part in zip(lattice.points.positions, extent, strict=True))
    values = np.zeros((len(scan.channels), *layout.shape, 1), np.float32)
    chosen = np.zeros(values.shape[1:], bool)
    values[:, *at, 0], chosen[at] = lattice.points.values, True
    return Boxes(
        layout, list(values), chosen, np.array([[part.start] for part in extent], np.int32)
    )


def take_boxes(scan: Scan, lattice: StridedSample, n_classes: int) -> Boxes:
    """An even spread of the cells of a fixed tiling that the mask touches, with their margins."""
    used = np.array(scan.axes)
    edge, margin = np.where(used, _CORE[int(used.sum())], 1), used * REACH
    edge = np.minimum(edge, scan.shape)
    tiling = -(-np.array(scan.shape) // edge)
    z, y, x = (lattice.few.positions[i] // np.int32(edge[i]) for i in range(3))
    cells = np.sort((z.astype(np.int64) * tiling[1] + y) * tiling[2] + x)
    cells = cells[np.diff(cells, prepend=-1) > 0]
    in_mask = lattice.points.values.shape[1] * lattice.step ** sum(n > 1 for n in scan.shape)
    per_cell = min(in_mask / len(cells), edge.prod())
    wanted = min(_BOX_VOXELS_PER_CLASS * max(n_classes, 3) / per_cell, _MOST_BOXES)
    cells = cells[spread_evenly(len(cells), math.ceil(wanted / 32) * 32)]
    corners = np.column_stack(np.unravel_index(cells, tiling)) * edge - margin

    shape = edge + 2 * margin
    core = tuple(slice(int(a), int(a + b)) for a, b in zip(margin, edge, strict=True))
    layout = Layout(tuple(shape.tolist()), core, scan.axes, len(cells))
    everywhere = np.broadcast_to(True, scan.shape)
    *stacks, in_image = _cut_out([*scan.arrays, everywhere], corners, layout.shape)
    n = len(scan.channels)
    chosen = inside([*stacks, in_image], n, lattice.zero_background)
    values = [np.moveaxis(stack, 0, -1) for stack in stacks[:n]]
    return Boxes(
        layout, values, np.moveaxis(chosen, 0, -1), np.ascontiguousarray(corners.T, np.int32)
    )


def _cut_out(arrays: Sequence[Array], corners: Integers, shape: tuple[int, ...]) -> list[Array]:
    """From each array, (boxes, z, y, x), with zeros beyond the image."""
    starts, stops = np.maximum(corners, 0), np.minimum(corners + shape, arrays[0].shape)
    stacks = [np.zeros((len(corners), *shape), array.dtype) for array in arrays]
    at_once = (stops - starts == shape).all(axis=1) & (not any(map(is_lazy, arrays)))
    for stack, array in zip(stacks, arrays if at_once.any() else (), strict=False):
        stack[at_once] = sliding_window_view(array, shape)[*corners[at_once].T]
    rest = {i: tuple(map(slice, starts[i], stops[i])) for i in np.flatnonzero(~at_once)}
    pieces = iter(compute(*(array[box] for array in arrays for box in rest.values())))
    for stack, (i, box) in itertools.product(stacks, rest.items()):
        stack[i][shift(box, corners[i])] = next(pieces)
    return stacks
