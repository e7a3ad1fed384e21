"""Run a function over an image, block by block: in memory, as a Dask graph, or for one window.

Three orders of the axes meet here, and nowhere else:

- Inputs and results have the *image's* axes.
- Blocks follow the *storage* order, the order of the voxels in memory, because that is fastest.
- The members were fitted in the *frame*. Kernels sum over neighbours in the frame's order, so the
  storage order cannot change a result.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from napari_quorum.core.arrays import Array, Mask, is_lazy
from napari_quorum.core.blocks import fill_blocks, map_blocks, memory_order
from napari_quorum.core.boxes import Block, Box, bounding_box, grow, shift
from napari_quorum.core.chunks import compute, tidy_chunks
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.views import stack
from napari_quorum.engine.task import BlockMaps, BlockTask, block_shape
from napari_quorum.kernels.layout import neighbour_axes
from napari_quorum.preparation.scan import Scan


class Request(NamedTuple):
    """What a pass is to compute."""

    maps: BlockMaps
    outputs: Sequence[tuple[int, DTypeLike]]
    """For each result, its number of rows and its type. ``maps`` yields the rows in this order."""
    halo: int
    """How many voxels away ``maps`` looks."""
    chunk_halo: int
    """The overlap of Dask chunks. Passes with the same overlap share the chunks of their input."""
    covariates: Mapping[str, Sequence[Array]] = {}
    """Further images that ``maps`` reads."""
    progress: Callable[[float], object] | None = None
    """Called with the share of the blocks that is done, for an image in memory."""


@dataclass(frozen=True, eq=False)
class ImagePass:
    """An image over which requests can be run."""

    scan: Scan
    """With the image's axes. A 2-D image has a first axis of length 1."""
    frame: Reorientation
    """From those axes to the axes in which the members were fitted."""
    ndim: int

    def run(self, request: Request, window: Box | None = None) -> list[Array]:
        """Compute each output as (rows, *axes), for the whole image or for one box of it."""
        scan = self.scan.with_covariates(request.covariates).reoriented(self._storage)
        if window is not None:
            return self._run_in_window(request, scan, window)
        if any(map(is_lazy, scan.arrays)):
            return self._run_lazily(request, scan)
        return self._run_in_memory(request, scan)

    def _run_lazily(self, request: Request, scan: Scan) -> list[Array]:
        dtypes = [dtype for n_rows, dtype in request.outputs for _ in range(n_rows)]
        halo = [max(request.halo, request.chunk_halo) * used for used in scan.axes]
        task, inputs = self._task(request, scan), tidy_chunks(scan.arrays)
        rows, _ = map_blocks(task, inputs, dtypes, shape=block_shape(scan.shape), halo=halo)
        restored = map(self._to_image_axes, rows)
        return [stack([next(restored) for _ in range(n)]) for n, _ in request.outputs]

    def _run_in_memory(self, request: Request, scan: Scan) -> list[Array]:
        """Only the bounding box of the mask is visited."""
        box, inside = self._mask_in_its_box
        part = replace(scan.map_arrays(itemgetter(box)), mask=inside, excluded=None)
        task = replace(self._task(request, scan, box), blank=part.without_voxels(), is_masked=True)
        outputs = [np.zeros((n, *scan.shape), dtype) for n, dtype in request.outputs]
        _fill(task, part, [row[box] for output in outputs for row in output], request)
        return list(map(self._rows_to_image_axes, outputs))

    def _run_in_window(self, request: Request, scan: Scan, window: Box) -> list[Array]:
        """The window is read with its halo, and the halo is cut off the results."""
        wanted = tuple(window[i] for i in self._storage.order)
        box = grow(wanted, [request.halo * used for used in scan.axes])
        part = scan.with_arrays(compute(*(array[box] for array in scan.arrays)))
        outputs = [np.zeros((n, *part.shape), dtype) for n, dtype in request.outputs]
        _fill(self._task(request, scan, box), part, list(itertools.chain(*outputs)), request)
        core = shift(wanted, [axis.start for axis in box])
        return [self._rows_to_image_axes(output[:, *core]) for output in outputs]

    def _task(self, request: Request, scan: Scan, box: Box | None = None) -> BlockTask:
        """The block function for ``scan``, which is in storage order, or for a ``box`` of it."""
        to_storage = self._storage.order.index
        frame = Reorientation(*(tuple(map(to_storage, axes)) for axes in self.frame))
        origin = [0, 0, 0] if box is None else [axis.start for axis in box]
        return BlockTask(
            request.maps, scan.without_voxels(), scan.shape, frame, request.halo, origin
        )

    @cached_property
    def _storage(self) -> Reorientation:
        """From the image's axes to the storage order."""
        return Reorientation(memory_order(self.scan.channels[0]).order)

    @cached_property
    def _mask_in_its_box(self) -> tuple[Box, Mask]:
        """The bounding box of the voxels to segment, and which voxels of the box they are."""
        scan = self.scan.reoriented(self._storage)
        rough = scan.inside() if scan.mask is None else scan.mask
        box = bounding_box(rough)
        assert box is not None
        inside = rough[box] if scan.mask is None else scan.map_arrays(itemgetter(box)).inside()
        return box, np.ascontiguousarray(inside)

    def _to_image_axes(self, array: Array) -> Array:
        return self._storage.undo(array)[0 if self.ndim == 2 else ...]

    def _rows_to_image_axes(self, rows: Array) -> Array:
        return np.moveaxis(self._to_image_axes(np.moveaxis(rows, 0, -1)), -1, 0)


def _fill(task: BlockTask, part: Scan, rows: Sequence[Array], request: Request) -> None:
    """Write the maps of a part of the image, which is in memory, into ``rows``."""
    shape, done = block_shape(part.shape), itertools.count()
    n_blocks = math.prod(math.ceil(n / most) for n, most in zip(part.shape, shape, strict=True))
    axes = neighbour_axes(task.shape, part.spacing)

    def run_block(block: Block) -> None:
        if request.progress:
            request.progress(next(done) / n_blocks)
        task(block)

    fill_blocks(run_block, part.arrays, rows, shape, [request.halo * used for used in axes])
