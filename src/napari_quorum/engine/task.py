"""Turn a block of the image into packed voxels, and their results back into a block."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from numpy.typing import NDArray

from napari_quorum.core.boxes import Block, bounding_box, grow, shift
from napari_quorum.core.orientation import Reorientation
from napari_quorum.kernels.buffers import buffer_pool
from napari_quorum.kernels.layout import Layout, neighbour_axes
from napari_quorum.kernels.packed import PackedBlock
from napari_quorum.preparation.packing import pack_block
from napari_quorum.preparation.scan import Scan

BLOCK_VOXELS = 3 * 2**16
"""Larger blocks waste less on their halos; smaller ones keep more in the cache."""

Maps = Callable[[PackedBlock], Iterator[NDArray[Any]]]
"""From raw voxels to one flat row for each output, in turn."""


def block_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Long rows for the vector units, and a square cross-section for the least halo."""
    x = min(shape[2], 256 if shape[0] > 1 else math.isqrt(BLOCK_VOXELS))
    z = min(shape[0], max(math.isqrt(BLOCK_VOXELS // x), BLOCK_VOXELS // (x * shape[1]), 1))
    return z, max(BLOCK_VOXELS // (x * z), 1), x


@dataclass(frozen=True)
class BlockTask:
    """Crops a block to its mask, packs it, and writes out what ``maps`` yields."""

    maps: Maps
    blank: Scan
    """The scan without its voxels, with axes in the order of the blocks."""
    shape: tuple[int, ...]
    frame: Reorientation
    """From those axes to the ones in which the members were fitted."""
    reach: int
    origin: Sequence[int]
    is_masked: bool
    """Whether the scan's mask is all that says which voxels are inside."""

    @buffer_pool()
    def __call__(self, block: Block) -> None:
        scan, axes = (
            self.blank.with_arrays(block.inputs),
            neighbour_axes(self.shape, self.blank.spacing),
        )
        chosen = scan.mask if self.is_masked else scan.inside()
        assert chosen is not None
        within_core = bounding_box(chosen[block.core])
        if within_core is None:
            return
        core = shift(within_core, [-part.start for part in block.core])
        crop = grow(core, [self.reach * used for used in axes])
        corner = [part.start for part in crop]
        layout = Layout.padded(chosen[crop].shape, axes, shift(core, corner), self.frame)
        voxels = pack_block(scan.each(itemgetter(crop)), chosen[crop], layout)
        first = list(map(sum, zip(self.origin, block.origin, corner, strict=True)))
        order, backwards = self.frame
        voxels.first = [self.shape[i] - 1 - first[i] if i in backwards else first[i] for i in order]
        for output, row in zip(block.outputs, self.maps(voxels), strict=True):
            output[within_core] = layout.boxes(row)[layout.core][..., 0]
