"""What each layer of a result holds, and what it looks like. A layer goes by its key."""

from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.core.arrays import Array
from napari_quorum.results.maps import MAPS
from napari_quorum.viewer.scene import colormaps

if TYPE_CHECKING:
    from napari_quorum.results.run import Run

MEMBER = "members/"
"""With a member's name, the key of its layer. That of a map is its title."""
IN_3D = ("brain", "unhealthy")
REGIONS_IN_3D = 100
OPACITY = 0.7

Look = tuple[dict[str, Any], str]
"""The arguments and the type of a layer, but for its geometry."""


def arrays_of(result: "Run", full: "Run | None" = None) -> dict[str, Array]:
    """The labels of each member of ``full``, then the maps, by key and from the bottom up."""
    members = {MEMBER + name: one.labels for name, one in (full or result).members.items()}
    return members | {MAPS[name].title: array for name, array in result.maps.items()}


def title_of(result: "Run", key: str) -> str:
    """The name of a layer."""
    name = key.removeprefix(MEMBER)
    return name if key == name else member_title(result, name)


def member_title(result: "Run", name: str) -> str:
    """A member's name, as it is shown."""
    return f"{name} (flagged)" if result.members[name].flags else name


def look_of(result: "Run", key: str, anatomy: bool = True) -> Look:
    """The look of a new layer."""
    look: dict[str, Any] = {"name": title_of(result, key)}
    # Interpolating would wrap each red region in blue.
    image = {"interpolation3d": "nearest", "blending": "translucent_no_depth", "rgb": False}
    match key:
        case "diversity":
            return look | image | colormaps.continuous(result.theta, anatomy), "image"
        case "regions":
            return look | image | colormaps.categorical(anatomy), "image"
        case "errors":
            return look | {"colormap": colormaps.labelled({1: colormaps.ERROR_COLOR})}, "labels"
        case "differences":
            return look | {"colormap": colormaps.classes(veiled=True), "opacity": 1}, "labels"
        case "brain":
            glass = {"rendering": "average", "contrast_limits": (0, 1.3)}
            return image | glass | {"name": "brain in 3-D"}, "image"
        case "unhealthy":
            return image | colormaps.unhealthy(result.theta) | {"name": "unhealthy in 3-D"}, "image"
    if any(kind.title == key and np.dtype(kind.dtype).kind == "f" for kind in MAPS.values()):
        return look | image | colormaps.uncertainty(), "image"
    return look | {"colormap": colormaps.classes(), "opacity": OPACITY}, "labels"
