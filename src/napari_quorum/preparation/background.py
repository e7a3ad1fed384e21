"""Tell a scan from what a program has blanked around it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Array, Mask

_CLUMPED = 0.65
_LEAST_SHARE = 0.05
_NOISY = 32
"""A scan has more distinct values than this, and a drawing may not."""
_RESIDUE_BINS, _RESIDUE_STEP = 12, 0.0125
"""Residue is looked for up to 15% of the foreground's brightness."""


@dataclass(frozen=True)
class Background:
    """A flat level, and how far resampling or rounding has strayed from it."""

    level: float = 0.0
    tolerance: float = 0.0

    def excludes(self, values: Array) -> Array:
        """Which of ``values`` are no part of it."""
        if self.tolerance:
            return (values < self.level - self.tolerance) | (values > self.level + self.tolerance)
        others: Array = values != (self.level or 0)
        return others


def clumping(chosen: Mask) -> float:
    """The share of the chosen voxels' neighbours that are chosen too."""
    views = [np.moveaxis(chosen, axis, 0) for axis, n in enumerate(chosen.shape) if n > 1]
    pairs = sum(np.count_nonzero(view[1:] & view[:-1]) for view in views)
    ends = sum(np.count_nonzero(view[1:]) + np.count_nonzero(view[:-1]) for view in views)
    return 2 * pairs / max(ends, 1)


def is_noisy(values: NDArray[Any]) -> bool:
    """Whether values look measured, not drawn."""
    return len(np.unique(values)) > _NOISY


def find_background(image: NDArray[Any], valid: Mask | None = None) -> Background | None:
    """The background of an image or of a strided view of one, judged by its ``valid`` voxels.

    It is a level, that of the image's edges or 0, that many neighbouring voxels share far more
    closely than a scanner or a camera could. Air is noisy, and so is no background.
    """
    valid = np.isfinite(image) if valid is None else valid
    with np.errstate(over="ignore", invalid="ignore"):
        for level in dict.fromkeys([_edge_level(image), 0.0]):
            distance = np.where(valid, np.abs(image.astype(np.float32) - np.float32(level)), 0)
            if (found := _around(level, distance, valid)) is not None:
                return found
    return None


def _edge_level(image: NDArray[Any]) -> float:
    ends = [[0, -1] if n > 1 else [0] for n in image.shape]
    edges = [
        image[np.ix_(*ends[:axis], range(n), *ends[axis + 1 :])].ravel()
        for axis, n in enumerate(image.shape)
    ]
    values = np.sort(np.nan_to_num(np.concatenate(edges)))
    return float(values[len(values) // 2])


def _around(level: float, distance: NDArray[np.float32], valid: Mask) -> Background | None:
    exact, n = valid & (distance == 0), np.count_nonzero(valid)
    # The least of two neighbours, so that no hot voxel counts.
    lower = [
        np.minimum(view[1:], view[:-1])
        for axis, length in enumerate(distance.shape)
        if length == max(distance.shape)
        for view in [np.moveaxis(distance, axis, 0)]
    ]
    solid = np.concatenate([each[each > 0] for each in lower])
    bright = float(np.quantile(solid, 0.98, method="lower")) if len(solid) else 0.0
    rest = distance[distance > 0]
    is_whole = bool((rest == np.rint(rest)).all())
    flat = exact if is_whole else valid & (distance <= bright * (2e-4 if level else 1e-3))
    if np.count_nonzero(flat) < _LEAST_SHARE * n or clumping(flat) < _CLUMPED:
        # Zeros that lie together, unlike those of dropouts or of water in CT.
        return Background() if not level and clumping(exact) > _CLUMPED else None
    if level and not is_noisy(rest):
        return None
    step = max(_RESIDUE_STEP * bright, is_whole)
    near = rest[rest <= _RESIDUE_BINS * _RESIDUE_STEP * bright]
    if len(near) == 0:
        return Background(level)
    counts = np.bincount((np.ceil(near / step) - 1).clip(0).astype(int), minlength=_RESIDUE_BINS)
    # Residue thins out away from the level, where the darkest tissue thickens.
    valley = counts[: round(_RESIDUE_BINS * _RESIDUE_STEP * bright / step) or 1].min()
    if counts[0] < max(counts.max(), 10 * valley + 10):
        return Background(level)
    return Background(level, float(step * np.argmax(counts <= 2 * valley + counts[0] / 3000)))
