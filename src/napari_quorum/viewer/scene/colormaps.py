"""The project's palette as napari's colormaps."""

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.colormaps import Colormap, DirectLabelColormap

from napari_quorum.anatomy.structures import STRUCTURES, Structure
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import CORRECTED, HEALTHY, NON_DIVERSE, OUTSIDE, UNHEALTHY

BACKGROUND_VOTE = 255
"""Stands in for label 0 where a vote for the background must be visible."""
MARKS = {
    "errors": "#ff9500",
    "mask edge": "#ffe600",
    "outliers": palette.OUTLIER_COLOR,
    "corrections": palette.REGION_COLORS[CORRECTED],
    "place": "#ffffff",
    "spread": "#ffffff",
}
"""The colour of each layer that has only one, by key."""
OUTLINED = ("mask edge", "place")

_TABLE = 1024
"""The number of colours that the GPU holds for a layer."""
_JUST_BELOW = 1 - 1e-5
"""The colour step lies just below θ, because a diversity equal to θ counts as strong."""
_CLEAR, _BLACK = (0, 0, 0, 0), (0, 0, 0, 1)


def labelled(colors: dict[int, str]) -> DirectLabelColormap:
    """Give some labels a fixed colour. The other labels are not drawn."""
    return DirectLabelColormap(color_dict=dict([(None, "transparent"), *colors.items()]))


def classes(dim_background: bool = False) -> DirectLabelColormap:
    """Give each class its colour. A dimmed background makes scattered voxels stand out."""
    colors = dict(
        enumerate(["#0000008c" if dim_background else "transparent", *palette.CLASS_COLORS])
    )
    return labelled({**colors, BACKGROUND_VOTE: palette.NEUTRAL})


def plain(color: str) -> DirectLabelColormap:
    """Give one colour to every label except 0."""
    return DirectLabelColormap(color_dict={None: color, 0: "transparent"})


def mask() -> DirectLabelColormap:
    """Colour label 1, for a mask or a region that the user can edit."""
    return labelled({1: "#39e6c3"})


def structures(table: Mapping[int, Structure] = STRUCTURES) -> DirectLabelColormap:
    """Give the structures, or the parcels, FreeSurfer's colours."""
    return labelled({code: one.hex_color for code, one in table.items()})


def regions(anatomy: bool) -> dict[str, Any]:
    """Return the colour arguments of the layer "regions".

    Voxels where all members agree are transparent with ``anatomy``, and black without it.
    """
    colors = np.zeros((5, 4))
    for region in (HEALTHY, UNHEALTHY, CORRECTED, *(() if anatomy else (OUTSIDE, NON_DIVERSE))):
        colors[region] = palette.rgba(palette.REGION_COLORS.get(region, "#000000"))
    name = "regions" if anatomy else "regions on black"
    colormap = Colormap(colors, name=name, interpolation="zero")
    return {"colormap": colormap, "contrast_limits": (-0.5, 4.5)}


def diversity(theta: float, anatomy: bool) -> dict[str, Any]:
    """Return the colour arguments of the layer "diversity": blue below θ, and red from θ on."""
    colors, limits = _stepped(theta)
    # napari shares colormaps of one name between layers, and `recolor` changes this one in place.
    name = f"diversity {uuid.uuid4().hex[:6]}"
    low = _CLEAR if anatomy else _BLACK
    colormap = Colormap(colors, name=name, interpolation="zero", low_color=low)
    return {"colormap": colormap, "contrast_limits": limits}


def recolor(layer: Image, theta: float, anatomy: bool) -> None:
    """Move the colour step to another θ, unless the user has chosen another colormap.

    The colormap is changed in place, because napari keeps every new one in its list.
    """
    if layer.colormap.name.startswith("diversity "):
        layer.colormap.colors, layer.contrast_limits = _stepped(theta)
        layer.colormap.low_color = _CLEAR if anatomy else _BLACK
        if layer.gamma != 1:
            layer.gamma = 1
        layer.events.colormap()


def _stepped(theta: float) -> tuple[Floats, tuple[float, float]]:
    """Return colours, and contrast limits that put θ between two entries of the GPU's table."""
    edge = theta * _JUST_BELOW
    n_healthy = int(np.clip(_TABLE * edge, 1, _TABLE - 1))
    top = _TABLE * edge / n_healthy
    middles = (np.arange(_TABLE) + 0.5) * top / _TABLE
    return palette.diversity_colors(middles, theta), (0, top)


def glow() -> Colormap:
    """Return the colours of the disagreement in 3-D. They are added to what lies behind."""
    return Colormap(["#000000", "#c81400", "#ff7a00", "#ffe680"], name="glow")


def fractions() -> dict[str, Any]:
    """Return the colour arguments of a map from 0 to 1, in colours that no other map uses."""
    colors = ["#1b0c41", "#781c6d", "#cf4446", "#fb9b06", "#fcffa4"]
    colormap = Colormap(colors, name="fractions", low_color=_CLEAR)
    return {"colormap": colormap, "contrast_limits": (0, 1)}
