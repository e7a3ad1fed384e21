"""A small copy of a scan with cubic voxels, and the way back to the scan's own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_quorum.anatomy.scaled_scan import NoBrainError, blanked, strides_of
from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.axes import Axis, spacing_of
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.subsample import read_every_nth
from napari_quorum.core.volume import Volume
from napari_quorum.preparation.background import Background
from napari_quorum.registration.raster import cell_weights

_BLOCK = (64, 256, 256)


@dataclass(frozen=True)
class Coarse:
    """A scan at 2 mm in canonical axes, or a single slice at 1 mm in two axes."""

    source: Volume
    image: Floats
    """0 at the level of the background, and 1 at the brightest tissue."""
    voxel: float
    """In mm."""
    sample: Floats
    """The scan's own values about 1 mm apart, in three canonical axes."""
    steps: tuple[int, ...]
    """The strides that give `sample`."""
    background: Background | None
    signal: Mask
    """Which voxels of `sample` are finite, and no part of the background."""

    @classmethod
    def of(cls, volume: Volume) -> "Coarse":
        """Read ``volume`` once. Without a spacing its voxels are taken to be 1 mm."""
        scan, spacing = volume.grid.to_canonical(volume.data), spacing_of(volume.grid)
        if sum(n > 1 for n in scan.shape) < 2:
            raise NoBrainError("it is a single row of voxels")
        steps = strides_of(volume)
        sample = np.ascontiguousarray(read_every_nth([scan], steps)[0], np.float32)
        background, signal = blanked(sample)
        voxel = 1.0 if 1 in sample.shape else 2.0
        image = _normalize(sample, signal, background.level if background else None)
        weights = []
        for length, size, step in zip(sample.shape, spacing, steps, strict=True):
            ratio = voxel / (size * step)
            count = 1 if length == 1 else max(round(length / ratio), 2)
            weights.append(_weights(count, length, ratio))
        image = np.ascontiguousarray(_resize(image, weights).squeeze())
        return cls(volume, image, voxel, sample, steps, background, signal)

    def on_sample(self, mask: Mask) -> Mask:
        """A mask of `image`, drawn on `sample`."""
        mask = self._in_three_axes(mask)
        weights = self._weights_back(mask.shape)
        return _enlarge(mask, [w[::step] for w, step in zip(weights, self.steps, strict=True)])

    def on_source(self, mask: Mask) -> Array:
        """A mask of `image`, drawn on the scan. It is lazy if the scan is."""
        grid, mask = self.source.grid, self._in_three_axes(mask)
        draw = partial(_draw, mask, self._weights_back(mask.shape))
        scan = grid.to_canonical(self.source.data)
        (drawn,), _ = map_blocks(draw, [scan], [bool], shape=_BLOCK, halo=(0, 0, 0))
        return grid.from_canonical(drawn)

    def _in_three_axes(self, mask: Mask) -> Mask:
        return np.expand_dims(mask, [i for i, n in enumerate(self.sample.shape) if n == 1])

    def _weights_back(self, shape: Sequence[int]) -> list[Floats]:
        axes = zip(
            self.source.grid.canonical_shape, shape, spacing_of(self.source.grid), strict=True
        )
        return [_weights(n, coarse, size / self.voxel) for n, coarse, size in axes]


def _normalize(sample: Floats, signal: Mask, fill: float | None) -> Floats:
    values = sample[signal]
    if values.size == 0:
        raise NoBrainError("it is blank")
    low, high = np.percentile(values[:: values.size // 100_000 + 1], [1, 99]).tolist()
    if fill is not None and not low < fill < high:
        # The darkest voxels of a stripped brain are CSF, so the fill is the better zero.
        low = min(low, fill if fill <= low and math.isfinite(fill) else 0)
    if high <= low:
        raise NoBrainError("it is uniform")
    image = np.where(signal, sample, low)
    np.clip(image, low, high, out=image)
    image -= low
    image /= high - low
    return image


def _weights(count: int, length: int, ratio: float) -> Floats:
    """Get the matrix, (count, length), that makes the voxels ``ratio`` times as long."""
    first = (length - 1) / 2 - ratio * (count - 1) / 2
    return cell_weights(Axis(0, 1, length), Axis(first, ratio, count))


def _resize(image: Floats, weights: Sequence[Floats]) -> Floats:
    for axis, rows in enumerate(weights):
        image = np.moveaxis(np.tensordot(rows, image, (1, axis)), 0, axis)
    return image


def _enlarge(mask: Mask, weights: Sequence[Floats]) -> Mask:
    # Just under a half, which many voxels reach exactly, so that rounding decides none of them.
    return _resize(mask.astype(np.float32), weights) > 0.4987


def _draw(mask: Mask, weights: Sequence[Floats], block: Block) -> None:
    (drawn,) = block.outputs
    axes = zip(weights, block.origin, drawn.shape, strict=True)
    drawn[...] = _enlarge(mask, [rows[start : start + n] for rows, start, n in axes])
