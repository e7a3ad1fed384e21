"""Turn a block of the image into a prepared patch, and the patch's results back into a block."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Mask
from napari_quorum.core.boxes import Block, Box, grow, shift
from napari_quorum.kernels.buffers import buffer_pool, scratch
from napari_quorum.kernels.layout import Layout
from napari_quorum.kernels.packed import PackedBlock
from napari_quorum.preparation.prepare import Preparation, fill
from napari_quorum.preparation.scan import inside

BLOCK_VOXELS = 2**17
"""Larger blocks waste less on their halos; smaller ones keep more in the cache."""

Maps = Callable[[PackedBlock, Sequence[NDArray[Any]]], Iterator[NDArray[Any]]]
"""From a prepared patch and flat label maps to one flat row for each output, in turn."""


def block_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Long rows for the vector units, and a square cross-section for the least halo."""
    x = min(shape[2], 256 if shape[0] > 1 else math.isqrt(BLOCK_VOXELS))
    z = min(shape[0], max(math.isqrt(BLOCK_VOXELS // x), BLOCK_VOXELS // (x * shape[1]), 1))
    return z, max(BLOCK_VOXELS // (x * z), 1), x


@dataclass(frozen=True)
class BlockTask:
    """Crops a block to its mask, prepares it as a patch, and writes out what ``maps`` yields."""

    maps: Maps
    preparation: Preparation
    spacing: tuple[float, ...]
    axes: tuple[bool, ...]
    n_channels: int
    n_extra: int
    depth: int
    origin: Sequence[int]

    @buffer_pool()
    def __call__(self, block: Block) -> None:
        n_image = len(block.inputs) - self.n_extra
        chosen = inside(block.inputs[:n_image], self.n_channels, self.preparation.zero_background)
        within_core = _bounding_box(chosen[block.core])
        if within_core is None:
            return
        core = shift(within_core, [-part.start for part in block.core])
        reach = self.depth + self.preparation.halo
        crop = grow(core, [reach * used for used in self.axes])
        corner = [part.start for part in crop]
        chosen = chosen[crop]
        layout = Layout.padded(chosen.shape, self.axes, shift(core, corner))
        filled: tuple[Any, ...] = (..., *map(slice, chosen.shape), 0)

        rows = scratch("image", (self.n_channels + 1) * layout.size, np.float32)
        rows.view(np.uint8).fill(0)
        rows = rows.reshape(-1, layout.size)
        boxes = layout.boxes(rows)[filled]
        channels = [array[crop] for array in block.inputs[: self.n_channels]]
        fill(boxes[1:], boxes[0], channels, chosen)
        patch = PackedBlock(layout, self.spacing, rows[1:], rows[0])
        patch.origin = np.sum([self.origin, block.origin, corner], axis=0).tolist()
        self.preparation.correct(patch, reach)
        self.preparation.smooth(patch, self.depth, patch.buffer("filtered", self.n_channels))

        extra = np.zeros((self.n_extra, layout.size), np.uint8)
        for row, array in zip(extra, block.inputs[n_image:], strict=True):
            layout.boxes(row)[layout.core][..., 0] = np.where(chosen[layout.core], array[core], 0)
        for output, row in zip(block.outputs, self.maps(patch, list(extra)), strict=True):
            output[within_core] = layout.boxes(row)[layout.core][..., 0]


def _bounding_box(chosen: Mask) -> Box | None:
    planes = np.flatnonzero(chosen.any(axis=(1, 2)))
    if len(planes) == 0:
        return None
    seen_from_above = np.asarray(chosen.any(axis=0))
    rows, columns = (np.flatnonzero(seen_from_above.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in (planes, rows, columns))
