"""What each layer of a result holds, and how it looks. Each layer is known by a key."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.anatomy.parcels import parcel_table
from napari_quorum.anatomy.structures import Structure, structure_table
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Array
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.results.maps import MAPS
from napari_quorum.viewer.scene import colormaps

if TYPE_CHECKING:
    from napari_quorum.results.run import Run

MEMBER = "members/"
"""The key of a member's layer is this prefix and its name. The key of a map is its title."""
OFF_GRID = ANSWERS, MOSAIC, MODEL, GLOW = "answers", "grid", "3-D", "glow"
"""The keys of the pictures of a place's answers and of all members, of the 3-D surfaces, and of the
disagreement in 3-D. These layers are not on the result's grid."""
DIVERSITIES = ("diversity", "structure diversity")
"""The maps whose colours change at θ."""
DEEP = ("ventricle", "thalamus", "caudate", "putamen", "pallidum", "hippocampus", "amygdala")
"""The kinds of structure that the 3-D view shows whole."""
DERIVED = {kind.title: kind.derived for kind in MAPS.values() if kind.derived}
"""The maps that a run computes on first use. They get a layer only when they are shown."""
TABLES: dict[str, Callable[[bool], Mapping[int, Structure]]] = {
    "structures": structure_table,
    "parcels": parcel_table,
}
"""For each map of FreeSurfer's codes, what gives their names, with or without the sides."""
OPACITY, FAINT = 0.7, 0.22
"""The usual opacity of classes, and their opacity where the scan beneath must be clear."""
_TINT = 0.38
"""The opacity of a mark through which the class must stay visible."""
_TINTED = ("corrections", "spread")

_MARKS = ["mask edge", "doubt", "outliers", "corrections", "place", "spread", "brush"]
_MAPS = [kind.title for kind in MAPS.values() if kind.title not in _MARKS]
_ORDER = [*_MAPS, "member", "differences", "comparison", "errors", *_MARKS, *OFF_GRID]
_FLOAT_MAPS = [kind.title for kind in MAPS.values() if np.dtype(kind.dtype).kind == "f"]

Look = tuple[dict[str, Any], str]
"""The arguments of a layer other than its geometry, and its type."""


def rank(key: str) -> int:
    """Return a layer's position among the layers of its result. The members are at the bottom."""
    return -1 if key.startswith(MEMBER) else [*_ORDER, key].index(key)


def arrays_of(result: "Run", full: "Run | None" = None) -> dict[str, Array]:
    """Collect by key the labels of each member of ``full``, and the maps that exist already."""
    members = {MEMBER + name: one.labels for name, one in (full or result).members.items()}
    maps = {kind.title: getattr(result, name) for name, kind in MAPS.items() if not kind.derived}
    return members | {key: array for key, array in maps.items() if array is not None}


def title_of(result: "Run", key: str) -> str:
    """Return the name of a layer."""
    name = key.removeprefix(MEMBER)
    return member_title(result, name) if key != name and name in result.members else name


def member_title(result: "Run", name: str) -> str:
    """Return a member's name, with a note if it is flagged."""
    return f"{name} (flagged)" if result.members[name].flags else name


def look_of(result: "Run", key: str, anatomy: bool = True) -> Look:
    """Return the look of a new layer."""
    name = {"name": title_of(result, key)}
    if key in DIVERSITIES:
        colors = colormaps.diversity(result.theta, anatomy)
    elif key == "regions":
        colors = colormaps.regions(anatomy)
    elif key in _FLOAT_MAPS:
        colors = colormaps.fractions()
    else:
        return name | {"opacity": 1} | _label_colors(key), "labels"
    # Interpolation would wrap each red region in a false blue shell.
    image = {"interpolation3d": "nearest", "blending": "translucent_no_depth", "rgb": False}
    return name | image | colors, "image"


def _label_colors(key: str) -> dict[str, Any]:
    match key:
        case "doubt":
            strong = {UNHEALTHY: palette.REGION_COLORS[UNHEALTHY]}
            return {"colormap": colormaps.labelled(strong), "opacity": _TINT}
        case _ if key in TABLES:
            return {"colormap": colormaps.structures(TABLES[key](True)), "opacity": OPACITY}
        case "differences" | "comparison":
            return {"colormap": colormaps.classes(dim_background=True)}
        case "brush":
            return {"colormap": colormaps.classes()}
        case _ if key in colormaps.MARKS:
            opacity = 1 if key in colormaps.OUTLINED else _TINT if key in _TINTED else OPACITY
            return {"colormap": colormaps.plain(colormaps.MARKS[key]), "opacity": opacity}
    return {"colormap": colormaps.classes(), "opacity": OPACITY}
