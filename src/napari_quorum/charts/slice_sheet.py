"""The sheet of slices, ``slices.jpg``, which a study's page shows.

The slices lie at most 20 mm apart in each of the three planes. They cut a head into boxes of at
most 8 mL, so every connected error of 20 mL crosses a slice. They are cut from the whole field of
view, because the mask may be wrong, and because a lazy mask's extent is not known beforehand. What
has nothing to show is left out afterwards.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from napari_quorum.anatomy.expected_brain import NEAR_BRAIN
from napari_quorum.charts.face import CORE, UNDER_SKIN
from napari_quorum.charts.planes import (
    BEHIND_FACE,
    EXPECTED,
    Plane,
    axes_to_cut,
    cut_plane,
    default_window,
    is_oriented,
)
from napari_quorum.charts.render import resized
from napari_quorum.charts.sheet_layout import VIEWS, LegendEntry, SheetLayout, TileRow
from napari_quorum.charts.tiles import OVERLAYS, Tile, paint
from napari_quorum.core.arrays import Array, Mask
from napari_quorum.core.axes import spacing_of
from napari_quorum.core.boxes import Box, bounding_box, grow
from napari_quorum.results.run import Run

_MAX_STEP_MM = 20
_MIN_SLICES, _MAX_SLICES = 8, 24
"""Along the longest axis. The first is for a small specimen, and the second for a field of view of
more than 480 mm, which is far more than a head."""
_CUT_PIXELS, _TILE_PIXELS = 384, 232
"""The longest side of a volume's slice as it is cut, and as it is drawn after the crop."""
_FLAT_PIXELS = 768
"""The same for an image that is a single slice."""
_JPEG_BLOCK = 8
"""A tile's sides are multiples of this, so that the compression does not mix two tiles."""
_JPEG_QUALITY = 80
_SLIVER_MM2 = 600
"""A slice without any mask, and with less than this to show, only grazes the skull."""
_WINDOW_PIXELS = 64
"""The window is found from about this many pixels along each side of a slice."""


class _Series(NamedTuple):
    """The slices of one plane that have something to show, cropped to one box."""

    planes: list[Plane]
    shown: list[Mask]


def cut_series(result: Run, maps: Mapping[str, Array]) -> dict[int, list[Plane]]:
    """Cut evenly spaced slices along each canonical axis, from the `maps_to_draw`."""
    if result.anatomy and result.anatomy.expected is not None:
        maps = {**maps, EXPECTED: result.anatomy.expected}
    axes = axes_to_cut(result.grid)
    pixels = _FLAT_PIXELS if len(axes) == 1 else _CUT_PIXELS
    return {
        axis: [cut_plane(result, maps, axis, i, pixels) for i in _slice_indices(result, axis)]
        for axis in axes
    }


def _slice_indices(result: Run, axis: int) -> range:
    """A head is cut from bottom to top, from front to back, and from its right to its left."""
    shape, spacing = result.grid.canonical_shape, spacing_of(result.grid)
    longest = max(np.multiply(shape, spacing))
    step_mm = np.clip(_MAX_STEP_MM, longest / _MAX_SLICES, longest / _MIN_SLICES)
    step = max(int(step_mm / spacing[axis]), math.ceil(shape[axis] / (2 * _MAX_SLICES)))
    indices = range((shape[axis] - 1) % step // 2, shape[axis], step)
    return indices[::-1] if is_oriented(result.grid) and axis > 0 else indices


def save_slice_sheet(result: Run, slices: Mapping[int, Sequence[Plane]], path: Path) -> None:
    """Write the computed slices of `cut_series` as one JPEG, once in each view."""
    series = {axis: _with_content(planes) for axis, planes in slices.items()}
    planes = [plane for one in series.values() for plane in one.planes]
    window = default_window([_thinned(plane) for plane in planes])
    pixels = _FLAT_PIXELS if len(series) == 1 else _TILE_PIXELS
    scale = pixels / max(max(plane.size) for plane in planes)
    rows = [_tile_row(result, axis, one.planes, scale) for axis, one in series.items()]
    every_plane = (plane for planes in slices.values() for plane in planes)
    layout = SheetLayout(rows, [], any(plane.hides_surface for plane in every_plane))

    # The tiles are joined first, so that each view is coloured in one step.
    maps = np.zeros((len(Tile._fields), layout.tops[-1], layout.width), np.uint8)
    for row, top, one in zip(rows, layout.tops, series.values(), strict=False):
        for i, (plane, shown) in enumerate(zip(*one, strict=True)):
            height, width = plane.pixel_shape(scale)
            y, x = top + (row.height - height) // 2, i * row.width + (row.width - width) // 2
            maps[:, y : y + height, x : x + width] = Tile.of(plane, shown, window, (height, width))
    band = Tile(*maps)
    sheet = Image.new("RGBX", (layout.width, len(VIEWS) * layout.tops[-1]), None)
    for i, view in enumerate(VIEWS):
        codes = band.codes(view)
        layout.legend.extend(_legend(result, view, codes))
        sheet.paste(paint(band.gray, codes, view), (0, i * layout.tops[-1]))
    # Chroma subsampling would wash out the colour of a line that is one pixel wide.
    sheet.save(path, "JPEG", quality=_JPEG_QUALITY, subsampling=0, comment=layout.to_comment())


def _with_content(planes: Sequence[Plane]) -> _Series:
    """Keep the slices from the first to the last that shows anything, or else the middle one."""
    planes = [plane.unpacked() for plane in planes]
    shown = np.array([_shown(plane) for plane in planes])
    middle = len(planes) // 2
    content = bounding_box(shown) or (
        slice(middle, middle + 1),
        *(slice(0, n) for n in shown.shape[1:]),
    )
    kept, *box = grow(content, (0, 1, 1))  # the mask's edge is found by the pixels beyond it
    return _Series([_cropped(plane, tuple(box)) for plane in planes[kept]], list(shown[kept, *box]))


def _shown(plane: Plane) -> Mask:
    near_mask, may_be_brain = plane.shown, _may_be_brain(plane)
    is_sliver = may_be_brain.mean() * math.prod(plane.size) < _SLIVER_MM2 and not near_mask.any()
    return near_mask if is_sliver else near_mask | may_be_brain


def _may_be_brain(plane: Plane) -> Mask:
    """The pixels that are shown whatever the mask is. They lie clear of the skin."""
    depth, shape = plane.maps[BEHIND_FACE], plane.maps["labels"].shape
    if EXPECTED not in plane.maps:
        return resized(depth == CORE, shape)
    return np.asarray(resized(depth >= UNDER_SKIN, shape) & (plane.maps[EXPECTED] > NEAR_BRAIN))


def _cropped(plane: Plane, box: Box) -> Plane:
    maps = {key: array[box] for key, array in plane.maps.items() if key != BEHIND_FACE}
    size = np.multiply(plane.size, maps["labels"].shape) / plane.maps["labels"].shape
    return plane._replace(size=tuple(size), maps=maps)


def _thinned(plane: Plane) -> Plane:
    steps = (math.ceil(length / _WINDOW_PIXELS) for length in plane.maps["labels"].shape)
    return _cropped(plane, tuple(slice(None, None, step) for step in steps))


def _tile_row(result: Run, axis: int, planes: Sequence[Plane], scale: float) -> TileRow:
    first = planes[0]
    # There is at least one black pixel on each side, or a browser would show the next tile's edge.
    height, width = (
        math.ceil((n + 2) / _JPEG_BLOCK) * _JPEG_BLOCK for n in first.pixel_shape(scale)
    )
    spacing = result.grid.canonical_spacing
    step_mm = abs(_slice_indices(result, axis).step) * spacing[axis] if spacing else 0
    return TileRow(first.name, first.sides, len(planes), width, height, float(step_mm))


def _legend(result: Run, view: str, codes: Array) -> list[LegendEntry]:
    """The overlays that occur in a view."""
    names = dict(enumerate(result.class_names, 1))
    return [
        LegendEntry(view, overlay.meaning.format(names.get(code)), overlay.color)
        for code, overlay in OVERLAYS[view].items()
        if (codes == code).any()
    ]
