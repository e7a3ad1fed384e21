"""The mask of a skull-stripped scan. The user has chosen it, so the prior does not redraw it."""

from typing import NamedTuple, Self

import numpy as np

from napari_quorum.anatomy.learned_prior import LearnedPrior
from napari_quorum.anatomy.scaled_scan import ScaledScan, noise_ceiling
from napari_quorum.core.arrays import Floats, Mask
from napari_quorum.core.subsample import every_nth
from napari_quorum.kernels.jit import kernel
from napari_quorum.preparation.background import Background

_MOST_SIGNAL = 1.25
"""Times the volume inside the skull. If stripping has left more, the prior draws the mask."""
_FAR = 0.999
"""The probability of background at which a cell has no part of the brain."""
_SOFT_RATIO, _SOFT_FRACTION = 0.6, 0.75
"""An edge is soft if, on one side, this fraction of its voxels has under this ratio to the next."""
_LINES_APART = 4


class Stripping(NamedTuple):
    """How to tell the brain from what stripping has removed."""

    background: Background
    zero: float
    """The value that means no signal."""
    is_soft: bool
    """Whether the scan was resampled after stripping, so that its edge is mixed with background."""

    @classmethod
    def of(cls, prior: LearnedPrior, scan: ScaledScan) -> Self | None:
        """Describe the stripping, or give None if the scan has a skull."""
        if not prior.is_stripped:
            return None
        background, outside = scan.background, prior.of_classes(["background"])
        few = scan.image.cut([slice(None, None, _LINES_APART)] * 3)
        floor = 0.0
        if background is None:  # noise was added after stripping
            noise = scan.image.nearest(prior.size * prior.positions(np.nonzero(outside > _FAR)))
            floor = noise_ceiling(noise) if noise.size else 0
            background = Background(scan.zero, floor * scan.unit)
        elif background.level == scan.zero:
            floor = background.tolerance / scan.unit
        signal = np.count_nonzero(few.values > floor) * np.prod([a.step for a in few.axes])
        cell = np.prod([axis.step for axis in prior.in_true_mm(prior.image.axes)])
        if signal > _MOST_SIGNAL * cell * (1 - outside).sum():
            return None
        has_residue = scan.background is not None and scan.background.tolerance > 0
        return cls(background, scan.zero, has_residue or _has_soft_edge(scan.image.values, floor))

    def signal(self, values: Floats) -> Mask:
        """Find the voxels of a block that stripping has left. It needs a halo of one voxel."""
        is_signal: Mask = np.isfinite(values) & self.background.excludes(values)
        if self.is_soft:
            peel_mixed_voxels(values, np.float32(self.zero), is_signal.copy(), is_signal)
        return is_signal


def _has_soft_edge(image: Floats, floor: float) -> bool:
    for axis in range(3):
        lines = every_nth(np.moveaxis(image, axis, 0), (1, _LINES_APART, _LINES_APART))
        for line in (lines, lines[::-1]):
            is_first = (line[:-2] <= floor) & (line[1:-1] > floor)
            is_dark = line[1:-1][is_first] < _SOFT_RATIO * line[2:][is_first]
            if np.count_nonzero(is_dark) > _SOFT_FRACTION * is_dark.size:
                return True
    return False


@kernel
def peel_mixed_voxels(values: Floats, zero: np.float32, is_signal: Mask, out: Mask) -> None:
    """Clear the voxels of ``out`` at the edge of the signal that are over half background.

    If a stripped scan is resampled, a layer of voxels mixes the brain with the background, and
    would pass for CSF. Such a voxel has under half the signal of its brightest neighbour.
    """
    depth, height, width = values.shape
    for z in range(depth):
        below, above = max(z - 1, 0), min(z + 1, depth - 1)
        for y in range(height):
            back, front = max(y - 1, 0), min(y + 1, height - 1)
            for x in range(width):
                left, right = max(x - 1, 0), min(x + 1, width - 1)
                if not is_signal[z, y, x] or (
                    is_signal[below, y, x] & is_signal[above, y, x]
                    & is_signal[z, back, x] & is_signal[z, front, x]
                    & is_signal[z, y, left] & is_signal[z, y, right]
                ):  # fmt: skip
                    continue
                twice = 2 * values[z, y, x] - zero
                for i in range(below, above + 1):
                    for j in range(back, front + 1):
                        for k in range(left, right + 1):
                            if is_signal[i, j, k] and values[i, j, k] > twice:
                                out[z, y, x] = False
