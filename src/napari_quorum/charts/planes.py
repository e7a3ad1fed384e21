"""Cut slices out of a result for a saved picture, and draw them without the face."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from napari_quorum.charts.face import behind_face, shown_pixels
from napari_quorum.charts.render import SliceLayer, draw, intensity_colors, label_layer
from napari_quorum.core.arrays import Array, Mask, is_lazy
from napari_quorum.core.volume import Grid
from napari_quorum.results.run import Run

PLANES = ("axial", "coronal", "sagittal")
"""The plane that is perpendicular to each canonical axis."""
BEHIND_FACE = "behind face"
"""The key of the coarse map from `behind_face`."""
EXPECTED = "expected"
"""The key of the map from `expected_brain`. Only the sheet of slices has it."""

_SIDES = ("RL", "RL", "AP")
_HEADROOM = 1.15
"""The window is widened by this factor, so that the brightest tissue is not saturated."""
_QC_MAX_PIXELS = 1024
_QC_POSITIONS = (0.55, 0.5, 0.4)
"""Where the QC image cuts a head, as a fraction of the mask's extent along each axis. The slices
pass through the ventricles, and beside the fissure between the hemispheres."""


class Plane(NamedTuple):
    """One slice of a result's maps, in the orientation in which it is shown."""

    name: str
    """Such as "axial", or "axis 0" if the orientation is unknown. It is empty for a 2-D image."""
    sides: str
    """The letters for the left and the right edge. It is empty if the sides are unknown."""
    size: tuple[float, ...]
    """The height and the width in mm, or in voxels if the voxel size is unknown."""
    maps: dict[str, Array]
    """The slice of each array of `maps_to_draw`. They must be computed before they are drawn."""

    @property
    def mask(self) -> Mask:
        """The pixels that have a class or are outliers."""
        return np.asarray((self.maps["labels"] > 0) | (self.maps.get("outliers", 0) != 0))

    @property
    def anatomy(self) -> Array:
        """The scan's intensities. Without a scan, the mask in mid-grey takes their place."""
        return self.maps["anatomy"] if "anatomy" in self.maps else 0.5 * self.mask

    @property
    def hides_surface(self) -> bool:
        """Whether the outside of a head is hidden, even where it lies in the mask."""
        return not self.maps[BEHIND_FACE].all()

    @property
    def shown(self) -> Mask:
        """The pixels that a saved picture may show."""
        spacing = np.divide(self.size, self.maps["labels"].shape)
        return shown_pixels(self.mask, self.maps[BEHIND_FACE], spacing)

    def pixel_shape(self, scale: float) -> tuple[int, int]:
        """The height and the width in pixels, at ``scale`` pixels per mm."""
        height, width = (max(round(length * scale), 1) for length in self.size)
        return height, width

    def unpacked(self) -> "Plane":
        """The plane with contiguous masks, which are quick to read, and `EXPECTED` at full size."""
        maps = dict(self.maps)
        for key in maps.keys() & {"labels", "outliers"}:
            maps[key] = np.ascontiguousarray(maps[key])
        if EXPECTED in maps:
            coarse, size = Image.fromarray(maps[EXPECTED]), maps["labels"].shape[::-1]
            maps[EXPECTED] = np.asarray(coarse.resize(size, Image.Resampling.BILINEAR))
        return self._replace(maps=maps)

    def draw(
        self, window: Sequence[float], overlays: Iterable[SliceLayer], shape: tuple[int, int]
    ) -> Array:
        """RGB pixels of the anatomy under the overlays. All that is not `shown` is black."""
        anatomy = SliceLayer(self.anatomy, None, intensity_colors(window))
        return draw([anatomy, *overlays, label_layer(~self.shown, {1: "#000000"})], shape)


def default_window(planes: Sequence[Plane]) -> tuple[float, float]:
    """The intensities that are black and white. Black is that of the air, so that noise shows."""
    if "anatomy" not in planes[0].maps:
        return 0, _HEADROOM
    values = np.concatenate([plane.anatomy.ravel() for plane in planes]).astype(float)
    has_label = np.concatenate([plane.maps["labels"].ravel() for plane in planes]) > 0
    finite, tissue = values[np.isfinite(values)], values[np.isfinite(values) & has_label]
    black = float(np.percentile(finite, 1)) if finite.size else 0
    bright = float(np.percentile(tissue, 99.5)) if tissue.size else 0
    return black, black + _HEADROOM * abs(bright - black)


def is_oriented(grid: Grid) -> bool:
    """Whether the grid is a volume with a scanner's affine, so that its planes have names."""
    return grid.affine is not None and len(grid.shape) == 3


def maps_to_draw(result: Run, anatomy: Array | None, **others: Array) -> dict[str, Array]:
    """The maps that a picture is made from, in canonical axes. They are lazy if the result is."""
    maps = {"labels": result.labels, "regions": result.regions, "outliers": result.outliers}
    maps |= {"anatomy": anatomy, **others}
    canonical = {key: result.grid.to_canonical(a) for key, a in maps.items() if a is not None}
    return canonical | {BEHIND_FACE: behind_face(result, anatomy)}


def cut_plane(
    result: Run, maps: Mapping[str, Array], axis: int, index: int, max_pixels: int
) -> Plane:
    """Take the slice ``index`` along a canonical axis, with at most ``max_pixels`` on a side."""
    grid, shape = result.grid, maps["labels"].shape
    # In the radiological view, superior, anterior and the patient's right come first.
    direction = -1 if is_oriented(grid) else 1
    slices = {}
    for key, array in maps.items():
        cut: list[int | slice]
        cut = [slice(None, None, direction * math.ceil(n / max_pixels)) for n in array.shape]
        cut[axis] = int((index + 0.5) * array.shape[axis] / shape[axis])  # some maps are coarser
        slices[key] = grid.canonical.cut(array, cut)
    size = tuple(np.delete(np.multiply(shape, grid.canonical_spacing or 1.0), axis))
    if is_oriented(grid):
        return Plane(PLANES[axis], _SIDES[axis] if result.sides_known else "", size, slices)
    return Plane(f"axis {axis}" if len(grid.shape) == 3 else "", "", size, slices)


def axes_to_cut(grid: Grid) -> Sequence[int]:
    """All three canonical axes, or only one if the image is a single slice."""
    shape = grid.canonical_shape
    return [shape.index(1)] if 1 in shape else range(3)


def cut_planes(result: Run, maps: Mapping[str, Array] | None) -> list[Plane]:
    """The planes of the QC image, through the mask. Without ``maps``, they lack the anatomy."""
    maps, planes = maps or maps_to_draw(result, None), []
    regions = maps["regions"]
    for axis in axes_to_cut(result.grid):
        index = regions.shape[axis] // 2
        if not is_lazy(regions):  # finding a lazy mask's extent would take another pass over it
            in_mask = np.flatnonzero(regions.max(axis=tuple({0, 1, 2} - {axis})))
            position = _QC_POSITIONS[axis] if is_oriented(result.grid) else 0.5
            index = in_mask[int(len(in_mask) * position)] if len(in_mask) else index
        planes.append(cut_plane(result, maps, axis, index, _QC_MAX_PIXELS))
    return planes
