"""The palette as napari's colormaps."""

import uuid
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.colormaps import Colormap, DirectLabelColormap

from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import CORRECTED, HEALTHY, NON_DIVERSE, OUTSIDE, UNHEALTHY

BACKGROUND_VOTE = 255
"""Stands for a label of 0 where that must be seen."""
MASK_COLOR = "#39e6c3"
MARKS = {
    "errors": "#ff9500",
    "mask edge": "#ffe600",
    "outliers": "#ff5fd2",
    "corrections": palette.REGION_COLORS[CORRECTED],
    "place": "#ffffff",
}
"""The layers that have one colour, by key."""
OUTLINED = ("mask edge", "place")

_TABLE = 1024
"""The number of colours that the GPU holds for a layer."""
_JUST_BELOW = 1 - 1e-5
"""The step lies a hair below θ, since a D equal to θ is unhealthy."""
_CLEAR, _BLACK = (0, 0, 0, 0), (0, 0, 0, 1)


def labelled(colors: dict[int, str]) -> DirectLabelColormap:
    """Fixed colours for some labels; the rest are not drawn."""
    return DirectLabelColormap(color_dict=dict([(None, "transparent"), *colors.items()]))


def classes(veiled: bool = False) -> DirectLabelColormap:
    """One colour for each class. ``veiled`` dims the rest, so that scattered voxels stand out."""
    colors = dict(enumerate(["#0000008c" if veiled else "transparent", *palette.CLASS_COLORS]))
    return labelled({**colors, BACKGROUND_VOTE: palette.NEUTRAL})


def plain(color: str) -> DirectLabelColormap:
    """One colour for all that is not 0."""
    return DirectLabelColormap(color_dict={None: color, 0: "transparent"})


def structures() -> DirectLabelColormap:
    """FreeSurfer's colours."""
    return labelled({code: f"#{bytes(one.colour).hex()}" for code, one in STRUCTURES.items()})


def categorical(anatomy: bool) -> dict[str, Any]:
    """Arguments of the layer of regions. Non-diverse voxels are clear for ``anatomy``, or black."""
    colors = np.zeros((5, 4))
    for region in (HEALTHY, UNHEALTHY, CORRECTED, *(() if anatomy else (OUTSIDE, NON_DIVERSE))):
        colors[region] = palette.rgba(palette.REGION_COLORS.get(region, "#000000"))
    name = "regions" if anatomy else "regions on black"
    colormap = Colormap(colors, name=name, interpolation="zero")
    return {"colormap": colormap, "contrast_limits": (-0.5, 4.5)}


def continuous(theta: float, anatomy: bool) -> dict[str, Any]:
    """Arguments of the layer of D."""
    colors, limits = _stepped(theta)
    # napari shares colormaps of one name between layers, and `recolor` changes this one in place.
    name = f"diversity {uuid.uuid4().hex[:6]}"
    low = _CLEAR if anatomy else _BLACK
    colormap = Colormap(colors, name=name, interpolation="zero", low_color=low)
    return {"colormap": colormap, "contrast_limits": limits}


def recolor(layer: Image, theta: float, anatomy: bool) -> None:
    """Move the step of a layer of D, unless the user has given it another colormap.

    A new colormap for each move of a slider would stay in napari's list for good.
    """
    if is_stepped(layer):
        layer.colormap.colors, layer.contrast_limits = _stepped(theta)
        layer.colormap.low_color = _CLEAR if anatomy else _BLACK
        if layer.gamma != 1:
            layer.gamma = 1
        layer.events.colormap()


def is_stepped(layer: Image) -> bool:
    """Whether the layer has a colormap from `continuous`."""
    return bool(layer.colormap.name.startswith("diversity "))


def _stepped(theta: float) -> tuple[Floats, tuple[float, float]]:
    """Colours, and contrast limits that put θ on an edge between entries of the GPU's table."""
    edge = theta * _JUST_BELOW
    n_healthy = int(np.clip(_TABLE * edge, 1, _TABLE - 1))
    top = _TABLE * edge / n_healthy
    middles = (np.arange(_TABLE) + 0.5) * top / _TABLE
    return palette.diversity_colors(middles, theta), (0, top)


def shares() -> dict[str, Any]:
    """Arguments of a layer of values in 0..1, in colours that the other maps do not use."""
    colors = ["#1b0c41", "#781c6d", "#cf4446", "#fb9b06", "#fcffa4"]
    colormap = Colormap(colors, name="shares", low_color=_CLEAR)
    return {"colormap": colormap, "contrast_limits": (0, 1)}
