"""A small copy of a scan with cubic voxels, and the way back to the scan's own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Volume

_WIDEST_SCAN = 520
"""In mm. No scanner images a head in a wider field."""

_LARGEST_SAMPLE = 400**3
"""In voxels of about 1 mm. It holds the memory that a lazy volume needs to about 1 GB."""

_BLOCK = (64, 256, 256)


class NoBrainError(ValueError):
    """The scan holds nothing like a brain. The argument says why, as a clause."""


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
    fill: float | None
    """The one value, or NaN, with which a program has blanked part of the scan."""

    @classmethod
    def of(cls, volume: Volume) -> "Coarse":
        """Read ``volume`` once. Without a spacing its voxels are taken to be 1 mm."""
        scan, spacing = volume.grid.to_canonical(volume.data), _spacing(volume)
        if sum(n > 1 for n in scan.shape) < 2:
            raise NoBrainError("it is a single row of voxels")
        steps = tuple(max(round(1 / size), 1) for size in spacing)
        sample = scan[tuple(slice(None, None, step) for step in steps)]
        width = max(np.multiply(scan.shape, spacing))
        if width > _WIDEST_SCAN or sample.size > _LARGEST_SAMPLE:
            raise NoBrainError(f"it is {width:.0f} mm wide, far more than a head")
        sample = np.ascontiguousarray(compute(sample)[0], np.float32)
        fill = _fill_value(sample)
        voxel = 1.0 if 1 in sample.shape else 2.0
        image = _normalize(sample, fill)
        for axis, length in enumerate(sample.shape):
            ratio = voxel / (spacing[axis] * steps[axis])
            count = 1 if length == 1 else max(round(length / ratio), 2)
            image = _along(axis, _weights(count, length, ratio), image)
        return cls(volume, np.ascontiguousarray(image.squeeze()), voxel, sample, steps, fill)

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
        lengths = self.source.grid.to_canonical(self.source.data).shape
        axes = zip(lengths, shape, _spacing(self.source), strict=True)
        return [_weights(n, coarse, size / self.voxel) for n, coarse, size in axes]


def is_signal(values: Array, fill: float | None) -> Array:
    """Which of ``values`` are finite and not ``fill``."""
    finite = np.isfinite(values)
    return finite if fill is None else finite & (values.astype(np.float32, copy=False) != fill)


def _spacing(volume: Volume) -> list[float]:
    # Rounded, as a header stored in another axis order can differ in its last digits.
    return [float(f"{size:.4g}") for size in volume.grid.canonical_spacing or (1, 1, 1)]


def _fill_value(sample: Floats) -> float | None:
    """The value of most of the outer voxels, where there is one."""
    faces = [sample.take([0, -1], axis).ravel() for axis, n in enumerate(sample.shape) if n > 1]
    values, counts = np.unique(np.concatenate(faces), return_counts=True)
    return float(values[counts.argmax()]) if counts.max() > 0.3 * counts.sum() else None


def _normalize(sample: Floats, fill: float | None) -> Floats:
    signal = is_signal(sample, fill)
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
    """(count, length): each new voxel, ``ratio`` times as long as an old one, from the old ones.

    It is the mean over a larger voxel, and a linear interpolation for a smaller one.
    """
    centres = (np.arange(count) - (count - 1) / 2) * ratio + (length - 1) / 2
    distance = np.abs(np.clip(centres, 0, length - 1)[:, None] - np.arange(length))
    weights = np.clip((max(ratio, 1) + 1) / 2 - distance, 0, 1)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _along(axis: int, weights: Floats, array: NDArray[Any]) -> Floats:
    return np.moveaxis(np.tensordot(weights, array, (1, axis)), 0, axis)


def _enlarge(mask: Mask, weights: Sequence[Floats]) -> Mask:
    field: Floats = mask.astype(np.float32)
    for axis, rows in enumerate(weights):
        field = _along(axis, rows, field)
    # Just under a half, which many voxels reach exactly, so that rounding decides none of them.
    return field > 0.4987


def _draw(mask: Mask, weights: Sequence[Floats], block: Block) -> None:
    (drawn,) = block.outputs
    axes = zip(weights, block.origin, drawn.shape, strict=True)
    drawn[...] = _enlarge(mask, [rows[start : start + n] for rows, start, n in axes])
