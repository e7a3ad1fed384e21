"""What is done to the intensities before any member sees them: scale, shared gain and filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_quorum.classifiers.pointwise import percentiles
from napari_quorum.core.arrays import Floats, Mask
from napari_quorum.kernels.buffers import aligned
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.layout import REACH, Layout
from napari_quorum.kernels.packed import PackedSample, PackedVoxels
from napari_quorum.preparation.filtering import Filter
from napari_quorum.preparation.sample import Boxes, Points

_FAR = 1e6


@dataclass(frozen=True, eq=False)
class Preparation:
    """The same for the sample and for every block. Arrays have one entry a channel."""

    scale: Floats
    """Intensities are divided by this. No offset is taken off, as a gain needs the true zero."""
    limits: Floats
    """(channels, 2), scaled. Voxels beyond them are clipped, so that one cannot drag a centre."""
    has_true_zero: Mask
    zero_background: bool = False
    ungain: Field | None = None
    """1 / the shared gain."""
    filter: Filter | None = None

    @classmethod
    def for_values(cls, values: Floats, zero_background: bool) -> Self:
        """The scale and limits for in-mask values, (channels, n)."""
        shares = [0.001, 0.01, 0.99, 0.999]
        least, low, high, most = np.transpose([percentiles(row, shares) for row in values])
        extreme = np.abs(values).max(axis=1).astype(float)
        # The 99th percentile of |x|, unless that would squeeze an image that lies far from 0.
        scale = np.minimum(np.maximum(-low, high), 2 * (high - low))
        scale = np.where(scale > 0, scale, np.where(extreme > 0, extreme, 1))
        room = np.where(most > least, 2 * (most - least), _FAR * scale)
        limits = (np.stack([least - room, most + room]) / scale).T.clip(-_FAR, _FAR)
        return cls(scale, limits, low > -0.05 * scale, zero_background)

    @property
    def halo(self) -> int:
        """How far `smooth` looks from a voxel."""
        return 0 if self.filter is None else REACH

    def correct(self, patch: PackedVoxels, depth: int) -> None:
        """Scale, clip and correct a patch's raw intensities in place; 0 outside the mask."""
        ungain = None if self.ungain is None else patch.evaluate(self.ungain, depth)
        factors, limits = (1 / self.scale).astype(np.float32), self.limits.astype(np.float32, "C")
        rest = patch.optional(ungain), patch.x
        # Outside the mask too, as a NaN there would survive a neighbour's weight of 0.
        groups = patch.layout.groups(None, depth)
        patch.features.rescale(groups, patch.inside, factors, limits, *rest)

    def smooth(self, patch: PackedVoxels, depth: int, out: Floats) -> None:
        """Filter a corrected patch's intensities into ``out``, and let the patch use those."""
        if self.filter is not None:
            self.filter.apply(patch, depth, out)
            patch.x = out

    def sample_of(
        self, boxes: Boxes, spacing: Sequence[float], extent: list[slice]
    ) -> PackedSample:
        """Boxes as a corrected patch, not yet filtered."""
        x, inside = flat_rows(boxes.layout, len(boxes.values)), flat_rows(boxes.layout, 1)[0]
        fill(boxes.layout.boxes(x), boxes.layout.boxes(inside), boxes.values, boxes.inside)
        sample = PackedSample(boxes.layout, spacing, x, inside, boxes.corners, extent)
        sample.has_true_zero = self.has_true_zero
        self.correct(sample, REACH)
        return sample


def as_boxes(points: Points) -> Boxes:
    """Single voxels as boxes of one voxel, which have no neighbours."""
    n = points.values.shape[1]
    layout = Layout((1, 1, 1), (slice(0, 1),) * 3, (False,) * 3, n)
    return Boxes(layout, list(points.values), np.ones(n, bool), points.positions)


def flat_rows(layout: Layout, rows: int) -> Floats:
    """Zeros, (rows, voxels)."""
    return aligned(rows * layout.size, np.float32).reshape(rows, -1)


def fill(x: Floats, inside: Floats, values: Sequence[NDArray[Any]], chosen: Mask) -> None:
    """Copy raw intensities and their mask into views of a patch's rows."""
    inside[...] = chosen
    with np.errstate(over="ignore"):  # `correct` clips what overflows, and zeroes any NaN
        for row, channel in zip(x, values, strict=True):
            row[...] = channel
