"""Choose the voxels to which the members are fitted. The choice depends on the data alone.

There are two samples. Single voxels at a regular step give the intensity scale and the smooth
fields. Small boxes, in which voxels have their neighbours, give the classes' centres. A small image
is fitted whole.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_quorum.core.arrays import Array, Floats, Integers, Mask, is_lazy
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block, shift
from napari_quorum.core.chunks import compute
from napari_quorum.core.subsample import centered_slices, every_nth
from napari_quorum.core.views import cut
from napari_quorum.kernels.lanes import WIDTH
from napari_quorum.kernels.layout import MAX_RADIUS, Layout
from napari_quorum.preparation.inspection import Inspection
from napari_quorum.preparation.scan import Scan

MAX_WHOLE_SAMPLE = 70_000
"""An image is fitted whole if its mask has at most this many voxels, in a box of limited size."""
_MAX_WHOLE_BOX = 2**21
_LEAST_POINTS, _MOST_POINTS = 100_000, 500_000
_BOX_VOXELS_PER_CLASS = 11_000
FIELD_POINTS = 32_000
"""The number of single voxels to which the scale and a smooth field are fitted."""
_MOST_BOXES = 1024
_GOLDEN_RATIO = 0.6180339887498949
_GATHER_VOXELS = 2**21
_MARGIN, _FEW_POINTS = 1.2, 100
"""An estimate of the mask's size may be wrong by this factor, and needs this many points."""
_CORE = {1: 64, 2: 12, 3: 4}
"""The edge of a box in voxels, by the number of axes along which voxels have neighbours.

A box also has a margin of `MAX_RADIUS`. The filter is exact in the core, and nearly so in the
margin.
"""


class Points(NamedTuple):
    """Single voxels, in the order of the image."""

    positions: Integers
    """(3, n): their indices in the scan."""
    values: Floats
    """float32 (rows, n): their values in each of `Scan.rows`, in the input's units."""

    def take(self, index: Integers) -> "Points":
        """Select the points at ``index``."""
        return Points(self.positions.take(index, axis=1), self.values.take(index, axis=1))


@dataclass(frozen=True)
class StridedSample:
    """Every ``step``-th voxel along each axis, of those in the mask."""

    points: Points
    step: int

    @cached_property
    def extent(self) -> list[slice]:
        """The bounding box of the points, as slices that have the sample's step."""
        low, high = self.points.positions.min(axis=1), self.points.positions.max(axis=1)
        return [slice(int(a), int(b) + 1, self.step) for a, b in zip(low, high, strict=True)]

    @cached_property
    def field_points(self) -> Points:
        """An even selection of at most `FIELD_POINTS` of the points."""
        return self.points.take(even_indices(self.points.values.shape[1], FIELD_POINTS))

    @property
    def is_whole(self) -> bool:
        """Whether the sample holds all voxels of the mask, and is small enough to fit whole."""
        box = math.prod(part.stop - part.start for part in self.extent)
        return (
            self.step == 1
            and self.points.values.shape[1] <= MAX_WHOLE_SAMPLE
            and box <= _MAX_WHOLE_BOX
        )


class Boxes(NamedTuple):
    """Boxes of voxels with their neighbours. The arrays have the shape of `Layout.boxes`."""

    layout: Layout
    values: Sequence[Array]
    inside: Mask
    corners: Integers
    """(3, boxes): the index in the scan of each box's first voxel."""


def even_indices(n: int, most: int) -> Integers:
    """Choose at most ``most`` increasing indices, evenly from 0 to ``n``.

    Each is offset by a multiple of the golden ratio. With a fixed period instead, the indices could
    fall in step with the rows of an image.
    """
    if n <= most:
        return np.arange(n)
    golden = np.arange(most) * _GOLDEN_RATIO
    return np.asarray((np.arange(most) + golden - np.floor(golden)) * (n / most), np.int64)


def take_strided(found: Inspection, n_classes: int) -> tuple[Scan, StridedSample]:
    """Take a regular sample that has enough voxels, and enough distinct values for the classes.

    The scan is returned too, without its backgrounds if they turn out to be a class. Raises
    ValueError if the image cannot be divided into ``n_classes``.
    """
    # If too few values remain without the background, the background is one of the classes.
    for backgrounds in (found.scan.backgrounds, ()):
        scan, view = (replace(each, backgrounds=backgrounds) for each in (found.scan, found.view))
        strided = _refine(scan, _strided(view, scan.shape, found.step), n_classes)
        distinct = _n_distinct(strided.points.values[: len(scan.channels)], n_classes)
        if distinct >= n_classes or not backgrounds:
            break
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
    return scan, strided


def _refine(scan: Scan, strided: StridedSample, n_classes: int) -> StridedSample:
    """Sample again with smaller steps, until the sample has enough voxels and distinct values."""
    n_axes = sum(n > 1 for n in scan.shape)
    while strided.step > 1:
        n = strided.points.values.shape[1]
        if n * strided.step**n_axes <= _MARGIN * MAX_WHOLE_SAMPLE and n > _FEW_POINTS:
            step = 1
        elif n < _LEAST_POINTS:
            fraction = max(n, _FEW_POINTS) / _LEAST_POINTS / _MARGIN
            step = max(int(strided.step * fraction ** (1 / n_axes)), 1)
        elif n < _MOST_POINTS and _n_distinct(strided.points.values, n_classes) < n_classes:
            step = strided.step // 2
        else:
            break
        view = scan.map_arrays(partial(every_nth, steps=step, centered=True))
        strided = _strided(view, scan.shape, step)
    return strided


def _n_distinct(values: Floats, enough: int) -> int:
    """Count the distinct columns. A count of ``enough`` or more may be too low."""
    quick = len(np.unique(values[0, :: max(values.shape[1] // 200, 1)]))
    if quick >= enough:
        return quick
    return len(np.unique(values[0]) if len(values) == 1 else np.unique(values.T, axis=0))


def _strided(view: Scan, shape: Sequence[int], step: int) -> StridedSample:
    """Gather the voxels of a subsample, with their indices in the whole scan of ``shape``."""
    positions, values = gather(view)
    for along, part in zip(positions, centered_slices(shape, [step] * 3), strict=True):
        along *= part.step
        along += part.start
    return StridedSample(Points(positions, values), step)


def gather(scan: Scan) -> Points:
    """Collect all voxels of a scan that are to be segmented."""
    shape = (max(_GATHER_VOXELS // math.prod(scan.shape[1:]), 1), *scan.shape[1:])
    function = partial(_gather_block, blank=scan.without_voxels())
    _, found = map_blocks(function, scan.arrays, [], shape=shape, halo=(0, 0, 0), merge=_joined)
    points: Points = compute(found)[0]
    # Blocks in memory are slabs, which come in the order of the image. Chunks are not.
    return points.take(np.lexsort(points.positions[::-1])) if is_lazy(found) else points


def _gather_block(block: Block, blank: Scan) -> Points:
    scan = blank.with_arrays(map(np.ascontiguousarray, block.inputs))
    chosen, limit = scan.inside(), np.finfo(np.float32).max
    at, (_, height, width) = np.flatnonzero(chosen), chosen.shape
    flat = at.astype(np.int32)
    lines = flat // np.int32(width)
    planes = lines // np.int32(height)
    positions = np.array([planes, lines - planes * height, flat - lines * width])
    positions += np.array(block.origin, np.int32)[:, None]
    values = np.array([row.ravel().take(at) for row in scan.rows])
    values = values.clip(-limit, limit) if values.dtype == np.float64 else values
    return Points(positions, values.astype(np.float32))


def _joined(parts: list[Points]) -> Points:
    if len(parts) == 1:
        return parts[0]
    return Points(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))


def whole_box(scan: Scan, strided: StridedSample) -> Boxes:
    """Put a sample that `is_whole` into a single box."""
    extent = strided.extent
    layout = Layout.padded([part.stop - part.start for part in extent], scan.axes)
    at = tuple(p - part.start for p, part in zip(strided.points.positions, extent, strict=True))
    values = np.zeros((len(scan.rows), *layout.shape, 1), np.float32)
    chosen = np.zeros(values.shape[1:], bool)
    values[:, *at, 0], chosen[at] = strided.points.values, True
    corners = np.array([[part.start] for part in extent], np.int32)
    return Boxes(layout, list(values), chosen, corners)


def take_boxes(scan: Scan, strided: StridedSample, n_classes: int) -> Boxes:
    """Tile the image with small boxes, and read an even selection of those that touch the mask."""
    used = np.array(scan.axes)
    edge, margin = np.where(used, _CORE[int(used.sum())], 1), used * MAX_RADIUS
    edge = np.minimum(edge, scan.shape)
    tiling = -(-np.array(scan.shape) // edge)
    z, y, x = (strided.field_points.positions[i] // np.int32(edge[i]) for i in range(3))
    cells = np.sort((z.astype(np.int64) * tiling[1] + y) * tiling[2] + x)
    cells = cells[np.diff(cells, prepend=-1) > 0]
    in_mask = strided.points.values.shape[1] * strided.step ** sum(n > 1 for n in scan.shape)
    per_cell = min(in_mask / len(cells), edge.prod())
    wanted = min(_BOX_VOXELS_PER_CLASS * max(n_classes, 3) / per_cell, _MOST_BOXES)
    cells = cells[even_indices(len(cells), math.ceil(wanted / WIDTH) * WIDTH)]
    corners = np.column_stack(np.unravel_index(cells, tiling)) * edge - margin

    shape = edge + 2 * margin
    core = tuple(slice(int(a), int(a + b)) for a, b in zip(margin, edge, strict=True))
    layout = Layout(tuple(shape.tolist()), core, scan.axes, len(cells))
    everywhere = np.broadcast_to(True, scan.shape)
    *stacks, in_image = _cut_out([*scan.arrays, everywhere], corners, layout.shape)
    chosen = scan.with_arrays(stacks).inside() & in_image
    values = [np.moveaxis(stack, 0, -1) for stack in stacks[: len(scan.rows)]]
    return Boxes(layout, values, np.moveaxis(chosen, 0, -1), corners.T.astype(np.int32, "C"))


def _cut_out(arrays: Sequence[Array], corners: Integers, shape: tuple[int, ...]) -> list[Array]:
    """Read the boxes from each array, as (boxes, z, y, x), with zeros beyond the image."""
    starts, stops = np.maximum(corners, 0), np.minimum(corners + shape, arrays[0].shape)
    stacks = [np.zeros((len(corners), *shape), array.dtype) for array in arrays]
    at_once = (stops - starts == shape).all(axis=1) & (not any(map(is_lazy, arrays)))
    if at_once.any():
        for stack, array in zip(stacks, arrays, strict=True):
            stack[at_once] = sliding_window_view(array, shape)[*corners[at_once].T]
    rest = {i: tuple(map(slice, starts[i], stops[i])) for i in np.flatnonzero(~at_once)}
    pieces = iter(compute(*(cut(array, box) for array in arrays for box in rest.values())))
    for stack, (i, box) in itertools.product(stacks, rest.items()):
        stack[i][shift(box, corners[i])] = next(pieces)
    return stacks


def as_boxes(points: Points) -> Boxes:
    """Convert single voxels to boxes of one voxel, which have no neighbours."""
    n = points.values.shape[1]
    layout = Layout((1, 1, 1), (slice(0, 1),) * 3, (False,) * 3, n)
    return Boxes(layout, list(points.values), np.ones(n, bool), points.positions)
