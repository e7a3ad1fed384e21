"""A scan's voxels about 1 mm apart, on a scale from 0, no signal, to 1, bright tissue."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.axes import Axis, spacing_of
from napari_quorum.core.blocks import fill_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.subsample import every_nth, read_every_nth
from napari_quorum.core.volume import Volume
from napari_quorum.preparation.background import Background, find_background
from napari_quorum.registration.raster import Raster

_WIDEST_SCAN = 520
"""In mm. No scanner images a head in a wider field."""

_LARGEST_SAMPLE = 400**3
"""In voxels of about 1 mm. It holds the memory that a lazy volume needs to about 1 GB."""

_HOT = 5
"""Brighter than this is a fault of the scanner."""
_FEW_APART_MM = 5
"""The statistics of the intensities come from voxels about this far apart."""
_MOST_EQUAL_NEIGHBORS, _MOST_LABELS = 0.3, 500
_BLOCK = (16, 512, 512)


class NoBrainError(ValueError):
    """The scan holds nothing like a brain. The argument says why, as a clause."""


def strides_of(volume: Volume) -> tuple[int, ...]:
    """The strides that leave voxels about 1 mm apart. A scan far larger than a head is refused."""
    shape, spacing = volume.grid.canonical_shape, spacing_of(volume.grid)
    steps = tuple(max(round(1 / size), 1) for size in spacing)
    width = max(np.multiply(shape, spacing))
    if width > _WIDEST_SCAN or math.prod(shape) > _LARGEST_SAMPLE * math.prod(steps):
        raise NoBrainError(f"it is {width:.0f} mm wide, far more than a head")
    return steps


def is_thin(volume: Volume) -> bool:
    """Whether a scan is a slice, or a slab too thin to show which part of a brain it holds."""
    shape = volume.grid.canonical_shape
    return min(shape) < 8 or bool(min(np.multiply(shape, spacing_of(volume.grid))) < 60)


def blanked(values: Floats) -> tuple[Background | None, Mask]:
    """What a program has blanked part of a scan with, NaN included, and which values are not it."""
    finite = np.isfinite(values)
    background = find_background(values) or (Background(np.nan) if finite.mean() < 0.95 else None)
    return background, finite if background is None else finite & background.excludes(values)


def noise_ceiling(noise: Floats) -> float:
    """The value that a background all but never passes, from some of its voxels."""
    middle, top = np.percentile(noise[:: noise.size // 100_000 + 1], [50, 99])
    return float(middle + 2.5 * (top - middle))


@dataclass(frozen=True, eq=False)
class ScaledScan:
    """A sample of a scan in its canonical axes. Positions are in mm from the first voxel."""

    image: Raster
    """Blank voxels are 0. Hot voxels and given lesions have the median brightness of the head."""
    mask: Mask | None
    lesions: Mask | None
    """The user's masks, at the voxels of `image`."""
    voxel_mm: tuple[float, ...]
    """The size of the scan's own voxels."""
    background: Background | None
    """The value that a program has filled a part of the scan with."""
    zero: float
    unit: float
    """What 0 and a step of 1 of `image` are in the scan's units."""
    is_drawn: bool
    """Whether the image is a map of labels."""

    @classmethod
    def of(cls, volume: Volume, mask: Array | None, lesions: Array | None) -> Self:
        """Read ``volume`` once. The masks have canonical axes."""
        scan, spacing = volume.grid.to_canonical(volume.data), spacing_of(volume.grid)
        if min(scan.shape) == 1:
            raise NoBrainError("it is a single slice")
        if is_thin(volume):
            raise NoBrainError("it is under 60 mm or 8 voxels across")
        steps = strides_of(volume)
        sample, mask, lesions = read_every_nth([scan, mask, lesions], steps)
        triples = zip(spacing, steps, sample.shape, strict=True)
        axes = tuple(Axis(0, mm * step, length) for mm, step, length in triples)
        few = tuple(max(round(_FEW_APART_MM / axis.step), 1) for axis in axes)
        values = np.ascontiguousarray(every_nth(sample, few), np.float32)
        background, signal = blanked(values)
        if lesions is not None:
            lesions = np.asarray(lesions, bool)
            signal &= ~every_nth(lesions, few)
        zero, unit, usual = _scale(values[signal], background.level if background else 0)
        is_drawn = _is_drawn(values, signal & (values > zero + unit * usual / 2))

        image = np.empty(sample.shape, np.float32)
        scale_block = partial(_scale_block, background, zero, unit, usual)
        fill_blocks(scale_block, [sample], [image], _BLOCK, (0, 0, 0))
        mask = None if mask is None else np.asarray(mask, bool)
        if lesions is not None:
            image[lesions] = usual
        scale = background, zero, unit, is_drawn
        return cls(Raster(image, axes), mask, lesions, tuple(spacing), *scale)


def _scale_block(
    background: Background | None, zero: float, unit: float, usual: float, block: Block
) -> None:
    (values,), (out,) = block.inputs, block.outputs
    out[...] = values
    if background is not None and background.level != zero:
        np.copyto(out, zero, where=~background.excludes(out))
    out -= np.float32(zero)
    out *= np.float32(1 / unit)
    np.fmax(out, 0, out=out)  # this replaces NaN too
    if out.max() >= _HOT:
        np.copyto(out, usual, where=out >= _HOT)


def _is_drawn(values: Floats, is_bright: Mask) -> bool:
    """Tell whether voxels a few mm apart are often exactly equal, and have few distinct values."""
    is_bright = is_bright & (values < values[is_bright].max())  # a scan may be saturated
    for axis in range(3):  # along one axis, a scan's thick slices may have been repeated
        lines, bright = np.moveaxis(values, axis, 0), np.moveaxis(is_bright, axis, 0)
        pairs = bright[1:] & bright[:-1]
        equal = np.count_nonzero(pairs & (lines[1:] == lines[:-1]))
        if equal <= _MOST_EQUAL_NEIGHBORS * np.count_nonzero(pairs):
            return False
    return len(np.unique(values[is_bright])) < _MOST_LABELS


def _scale(values: Floats, fill: float) -> tuple[float, float, float]:
    """The zero, the unit and the usual value of a scan, from voxels that are not blank."""
    if values.size < 100:
        raise NoBrainError("it is blank")
    values = np.sort(values)
    low, dark, high = (float(values[int(share * len(values))]) for share in (0.002, 0.05, 0.97))
    if high <= low:
        raise NoBrainError("it is uniform")
    # The bias field multiplies what lies above the level of no signal, which z-scoring has moved.
    # Resampling with splines leaves a few voxels well below that level.
    near = (level for level in (0, fill) if -0.1 < (dark - level) / (high - low) < 2)
    zero = min(near, key=lambda level: abs(low - level), default=low)
    # The noise of air, whose magnitude is Rayleigh's, ends at some five times its lowest tenth.
    air = np.clip(5.5 * (values[len(values) // 10] - zero) / (high - zero), 0.15, 0.45)
    bright = values[np.searchsorted(values, np.float32(zero + air * (high - zero))) :]
    usual, top = (float(bright[int(share * len(bright))]) - zero for share in (0.5, 0.95))
    return zero, top, usual / top
