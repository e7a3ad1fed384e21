"""An image as the engine sees it: three canonical axes, a mask, and strokes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Array, Mask
from napari_quorum.core.volume import Volume
from napari_quorum.kernels.layout import neighbour_axes

_HEAD_MM = 220


@dataclass(frozen=True, eq=False)
class Scan:
    """Views of the inputs, all of one 3-D shape."""

    channels: Sequence[Array]
    spacing: tuple[float, ...]
    mask: Array | None = None
    strokes: Array | None = None

    @classmethod
    def of(cls, channels: Sequence[Volume], mask: Array | None, strokes: Array | None) -> Self:
        """From arrays on the channels' grid."""
        grid = channels[0].grid
        # Without a spacing, the image counts as no larger than a head, so that a field of a few
        # centimetres stays coarser than the objects in it.
        spacing = grid.canonical_spacing or (min(1.0, _HEAD_MM / max(grid.shape)),) * 3
        # Copies, as these are often layers that the user goes on painting.
        views = [None if a is None else grid.to_canonical(a).copy() for a in (mask, strokes)]
        return cls([grid.to_canonical(channel.data) for channel in channels], spacing, *views)

    @property
    def shape(self) -> tuple[int, ...]:
        """(z, y, x); a 2-D image has one plane."""
        return tuple(self.channels[0].shape)

    @property
    def axes(self) -> tuple[bool, ...]:
        """The axes along which voxels are neighbours."""
        return neighbour_axes(self.shape, self.spacing)

    @property
    def arrays(self) -> list[Array]:
        """The channels, then any mask: what `inside` takes blocks of."""
        return [*self.channels, *([] if self.mask is None else [self.mask])]


def inside(blocks: Sequence[NDArray[Any]], n_channels: int, zero_background: bool) -> Mask:
    """The voxels to segment: finite in every channel, in any mask, and not in a zero background."""
    channels, masks = blocks[:n_channels], blocks[n_channels:]
    chosen: Mask = channels[0] != 0 if zero_background else np.ones(channels[0].shape, bool)
    for channel in channels[1:] if zero_background else ():
        chosen |= channel != 0
    for channel in channels:
        if channel.dtype.kind == "f":
            chosen &= np.isfinite(channel)
    for mask in masks:
        chosen &= mask != 0
    return chosen
