"""Draw a slice in each view of the saved pictures: bare, outlines, labels and disagreement.

A save draws about a hundred tiles, so no pixel is blended by itself. Each pixel has a grey level
and the code of its overlay, and its colour is looked up in a table that `render.draw` fills once.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from napari_quorum.anatomy.expected_brain import DEEP_IN_BRAIN
from napari_quorum.charts.palette import CLASS_COLORS, OUTLIER_COLOR, REGION_COLORS, REGION_WORDS
from napari_quorum.charts.planes import EXPECTED, Plane
from napari_quorum.charts.render import draw, label_layer, neighbors, resized
from napari_quorum.core.arrays import Array, Labels, Mask
from napari_quorum.ensemble.diversity import CORRECTED, HEALTHY, UNHEALTHY

MASK_EDGE_COLOR = "#ffe600"

_FILL_OPACITY, _LINE_OPACITY = 0.55, 0.75
_LINE_COLORS = (CLASS_COLORS[0], "#2f9bff", "#ff3b30", "#39ff14", *CLASS_COLORS[4:])
"""For the outline of each class. The first classes' own colours are too faint for a thin line."""


class Overlay(NamedTuple):
    """What one code of a view stands for."""

    meaning: str
    """The words for the legend. A class's name takes the place of "{}"."""
    color: str
    opacity: float = _FILL_OPACITY


_EDGE, _OUTLIER, _LACKING = range(len(CLASS_COLORS) + 1, len(CLASS_COLORS) + 4)
_OF_MASK = {
    _EDGE: Overlay("Edge of the mask", MASK_EDGE_COLOR, 1),
    _OUTLIER: Overlay("Excluded as outliers", OUTLIER_COLOR),
    _LACKING: Overlay("Outside the mask, where the atlas has brain", "#ff00ff", 0.4),
}
OVERLAYS = {
    "scan": {},
    "outlines": {i: Overlay("Edge of {}", c, _LINE_OPACITY) for i, c in enumerate(_LINE_COLORS, 1)}
    | _OF_MASK,
    "labels": {i: Overlay("{}", color) for i, color in enumerate(CLASS_COLORS, 1)} | _OF_MASK,
    "disagreement": {
        region: Overlay(REGION_WORDS[region].capitalize(), REGION_COLORS[region])
        for region in (HEALTHY, UNHEALTHY, CORRECTED)
    }
    | {_EDGE: _OF_MASK[_EDGE]},
}
"""For each view, its overlays by their codes. The code of a class is its label, and 0 is none."""


class Tile(NamedTuple):
    """A slice at the size at which it is drawn. All that may not be shown is 0 in every map."""

    gray: Labels
    labels: Labels
    regions: Labels
    of_mask: Labels
    """The codes of the mask's edge, of the outliers, and of the brain that the mask lacks."""

    @classmethod
    def of(cls, plane: Plane, shown: Mask, window: Sequence[float], shape: tuple[int, int]) -> Self:
        """Resample a plane to ``shape``. The intensities in ``window`` go from black to white."""
        low, high = window
        scaled = (plane.anatomy.astype(np.float32) - low) * np.float32(255 / ((high - low) or 1))
        gray = np.fmin(np.fmax(scaled + 0.5, 0), 255).astype(np.uint8) * shown  # NaN becomes 0
        mask = plane.mask
        of_mask = (mask & (plane.maps["labels"] == 0)) * np.uint8(_OUTLIER)
        if EXPECTED in plane.maps:
            of_mask += (~mask & (plane.maps[EXPECTED] > DEEP_IN_BRAIN)) * np.uint8(_LACKING)
        maps = plane.maps["labels"], plane.maps["regions"], of_mask, mask, shown
        labels, regions, of_mask, mask, shown = (resized(array, shape) for array in maps)
        is_edge = mask & ~np.logical_and.reduce(neighbors(mask))
        of_mask = _over(of_mask, is_edge * np.uint8(_EDGE))
        smooth = Image.fromarray(gray).resize(shape[::-1], Image.Resampling.BICUBIC)
        return cls(*(shown * array for array in (np.asarray(smooth), labels, regions, of_mask)))

    def codes(self, view: str) -> Labels:
        """The code of the overlay at each pixel, for one of the views in `OVERLAYS`."""
        if view == "scan":
            return np.zeros_like(self.gray)
        if view == "disagreement":
            return _over(self.regions, self.of_mask * (self.of_mask == _EDGE))
        if view == "labels":
            return _over(self.labels, self.of_mask)
        # A border is drawn once, on the side of the higher class.
        is_border = np.logical_or.reduce(
            [(n > 0) & (n < self.labels) for n in neighbors(self.labels)]
        )
        return _over(self.labels * is_border, self.of_mask)


def paint(gray: Labels, codes: Labels, view: str) -> Image.Image:
    """Colour a tile's grey levels and its `Tile.codes` for a view. The mode is RGBX."""
    index = codes.astype(np.uint16) * np.uint16(256) + gray
    pixels = _color_table(view).take(index, mode="clip")
    return Image.frombuffer("RGBX", gray.shape[::-1], pixels, "raw", "RGBX", 0, 1)


@cache
def _color_table(view: str) -> Array:
    """The four bytes of each colour as one number, by the overlay's code and the grey level."""
    codes, grays = np.indices((_LACKING + 1, 256), np.uint8)
    layers = [label_layer(codes, {i: o.color}, o.opacity) for i, o in OVERLAYS[view].items()]
    pixels = draw(layers, codes.shape, onto=np.dstack([grays] * 3))
    return np.dstack([pixels, grays]).view(np.uint32).ravel()


def _over(beneath: Labels, above: Labels) -> Labels:
    return np.asarray(beneath * (above == 0) + above)
