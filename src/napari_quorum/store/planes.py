"""The slices that a report shows."""

import math
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Array
from napari_quorum.results.run import Run

_MOST_PIXELS = 1024
_ANATOMICAL = (("Axial", "RL"), ("Coronal", "RL"), ("Sagittal", "AP"))
_DEPTHS = (0.55, 0.5, 0.4)
"""Where a head is cut: through the ventricles, and beside the gap between the hemispheres."""


class Plane(NamedTuple):
    """One slice, turned as it is shown."""

    title: str
    sides: str
    """The letters of its left and right edge, where these are known."""
    size: tuple[float, float]
    """Height and width, in a unit that all planes share."""
    maps: dict[str, Array]
    """Of "labels", "diversity" and, where the result has it, "anatomy"; lazy if the result is."""


def cut_planes(result: Run) -> list[Plane]:
    """Three planes through the mask, or the one that a single slice has."""
    grid, source = result.grid, result.source
    maps = {"labels": result.labels, "diversity": result.diversity}
    maps |= {} if source is None else {"anatomy": source.data}
    maps = {key: grid.to_canonical(array) for key, array in maps.items()}
    spacing = grid.canonical_spacing or (1.0, 1.0, 1.0)
    is_head = grid.affine is not None and len(grid.shape) == 3
    box = _extent(grid.to_canonical(result.regions))
    is_flat = 1 in maps["labels"].shape
    planes = []
    for axis in [int(np.argmin(maps["labels"].shape))] if is_flat else range(3):
        depth = box[axis][int(len(box[axis]) * (_DEPTHS[axis] if is_head else 0.5))]
        cut: list[int | slice] = [
            slice(span.start, span.stop, math.ceil(len(span) / _MOST_PIXELS)) for span in box
        ]
        cut[axis] = depth
        # The radiologist's view, as in napari: the patient's right is on the left.
        turn = (slice(None, None, -1 if is_head else 1),) * 2
        height, width = (len(box[other]) * spacing[other] for other in range(3) if other != axis)
        title, sides = _ANATOMICAL[axis] if is_head else ("" if is_flat else f"Axis {axis}", "")
        slices = {key: array[tuple(cut)][turn] for key, array in maps.items()}
        planes.append(Plane(title, sides if grid.sides_known else "", (height, width), slices))
    return planes


def _extent(regions: Array) -> list[range]:
    """The box around the mask, with a margin. Finding it would cost a lazy result a pass."""
    if not isinstance(regions, np.ndarray):
        return [range(length) for length in regions.shape]
    flat = regions.max(axis=0)
    spans = []
    for profile in (regions.max(axis=(1, 2)), flat.max(axis=1), flat.max(axis=0)):
        first, end = int(np.argmax(profile > 0)), len(profile) - int(np.argmax(profile[::-1] > 0))
        margin = (end - first) // 20
        spans.append(range(max(first - margin, 0), min(end + margin, len(profile))))
    return spans
