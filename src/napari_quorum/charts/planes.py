"""The slices that a sheet shows."""

import math
from typing import NamedTuple

import numpy as np

from napari_quorum.charts.face import behind_face, slice_of
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.results.run import Run

_MOST_PIXELS = 1024
_ANATOMICAL = (("Axial", "RL"), ("Coronal", "RL"), ("Sagittal", "AP"))
_DEPTHS = (0.55, 0.5, 0.4)
"""Where a head is cut: through the ventricles, and beside the gap between the hemispheres."""


class Plane(NamedTuple):
    """One whole slice, turned as it is shown."""

    title: str
    sides: str
    """The letters of its left and right edge, where these are known."""
    size: tuple[float, float]
    """Height and width, in a unit that all planes share."""
    maps: dict[str, Array]
    """Of the run's maps and any "anatomy", and a coarse one, "behind face"; lazy if the run is."""


def cut_planes(result: Run, anatomy: Array | None) -> list[Plane]:
    """Three planes through the mask, or the one that a single slice has."""
    grid = result.grid
    given = {"labels": result.labels, "regions": result.regions, "anatomy": anatomy}
    given["outliers"] = result.outliers
    maps = {key: grid.to_canonical(array) for key, array in given.items() if array is not None}
    shape, spacing = maps["labels"].shape, grid.canonical_spacing or (1.0, 1.0, 1.0)
    is_head, is_flat = grid.affine is not None and len(grid.shape) == 3, 1 in shape
    planes, allowed = [], behind_face(result, anatomy)
    for axis in [int(np.argmin(shape))] if is_flat else range(3):
        others = tuple(other for other in range(3) if other != axis)
        cut: list[int | slice] = [slice(None, None, math.ceil(n / _MOST_PIXELS)) for n in shape]
        cut[axis] = index = _depth(maps["regions"], others, _DEPTHS[axis] if is_head else 0.5)
        # The radiologist's view, as in napari: the patient's right is on the left.
        turn = (slice(None, None, -1 if is_head else 1),) * 2
        height, width = (shape[other] * spacing[other] for other in others)
        title, sides = _ANATOMICAL[axis] if is_head else ("" if is_flat else f"Axis {axis}", "")
        slices = {key: array[tuple(cut)][turn] for key, array in maps.items()}
        slices["behind face"] = slice_of(allowed, axis, index, shape[axis]).squeeze(axis)[turn]
        planes.append(Plane(title, sides if result.sides_known else "", (height, width), slices))
    return planes


def _depth(regions: Array, others: tuple[int, ...], share: float) -> int:
    """The slice at a share of the mask's extent. Finding that would cost a lazy result a pass."""
    held = () if is_lazy(regions) else np.flatnonzero(regions.max(axis=others))
    return int(held[int(len(held) * share)] if len(held) else regions.shape[3 - sum(others)] // 2)
