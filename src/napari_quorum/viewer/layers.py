"""The layers of one result: what each looks like, and the object that keeps them up to date."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from napari_quorum.analysis.whole import is_large
from napari_quorum.core.arrays import Array
from napari_quorum.viewer import colormaps
from napari_quorum.viewer.placement import Placement
from napari_quorum.viewer.scans import LayerData

if TYPE_CHECKING:
    from napari_quorum.api.result import Result

MAPS = {
    "consensus": "labels",
    "uncertainty": "uncertainty",
    "regions": "regions",
    "diversity": "diversity",
}
"""The keys of the layers that every result has, from the bottom up, and the field each shows."""

MEMBER = "members/"
"""With a member's name, the key of its layer."""

IN_3D = ("brain", "unhealthy")
"""The keys of the 3-D view's layers."""
REGIONS_IN_3D = 100
OPACITY = 0.7


def array_of(result: "Result", key: str) -> Array:
    """The map or the member's labels that a key stands for."""
    if key in MAPS:
        return getattr(result, MAPS[key])
    return result.members[key.removeprefix(MEMBER)].labels


def title_of(result: "Result", key: str) -> str:
    """The name of a layer."""
    name = key.removeprefix(MEMBER)
    return name if key == name else member_title(result, name)


def member_title(result: "Result", name: str) -> str:
    """A member's name, as it is shown."""
    return f"{name} (flagged)" if result.members[name].flags else name


def look_of(result: "Result", key: str, anatomy: bool = True) -> tuple[dict[str, Any], str]:
    """The arguments and the type of a new layer, but for its geometry."""
    look: dict[str, Any] = {"name": title_of(result, key)}
    # Interpolating would wrap each red region in blue.
    image = {"interpolation3d": "nearest", "blending": "translucent_no_depth", "rgb": False}
    match key:
        case "diversity":
            return look | image | colormaps.continuous(result.theta, anatomy), "image"
        case "regions":
            return look | image | colormaps.categorical(anatomy), "image"
        case "uncertainty":
            return look | image | colormaps.uncertainty(), "image"
        case "errors":
            return look | {"colormap": colormaps.labelled({1: colormaps.ERROR_COLOR})}, "labels"
        case "differences":
            return look | {"colormap": colormaps.classes(veiled=True), "opacity": 1}, "labels"
        case "brain":
            glass = {"rendering": "average", "contrast_limits": (0, 1.3)}
            return image | glass | {"name": "brain in 3-D"}, "image"
        case "unhealthy":
            return image | colormaps.unhealthy(result.theta) | {"name": "unhealthy in 3-D"}, "image"
    return look | {"colormap": colormaps.classes(), "opacity": OPACITY}, "labels"


def class_features(result: "Result") -> dict[str, Sequence[Any]]:
    """The classes' names, as napari shows them in its status bar."""
    return {"index": range(result.n_classes + 1), "class": ("outside", *result.class_names)}


def layer_data(
    levels: Sequence[Array], look: tuple[dict[str, Any], str], placement: Placement
) -> LayerData:
    """A hidden layer of an array on a grid, or of the levels of its pyramid."""
    data = [placement.to_layer(level) for level in levels]
    state = {"visible": False, "multiscale": len(data) > 1, **placement.arguments(), **look[0]}
    return data if len(data) > 1 else data[0], state, look[1]


class Layers(Mapping[str, Layer]):
    """The layers that one owner has in a viewer, by key. The user may rename or delete any."""

    def __init__(self, viewer: ViewerModel, placement: Placement) -> None:
        self.viewer, self.placement = viewer, placement
        self._layers: dict[str, Layer] = {}
        self._arrays: dict[str, Array] = {}

    def __getitem__(self, key: str) -> Layer:
        return self._layers[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def key_of(self, layer: Layer) -> str | None:
        """The key of a layer, or None if it is not one of these."""
        return next((key for key, own in self._layers.items() if own == layer), None)

    def add(self, key: str, array: Array, look: tuple[dict[str, Any], str]) -> Layer:
        """Add a hidden layer. Members go beneath the maps, and those keep the order of `MAPS`."""
        layer = Layer.create(*layer_data([array], look, self.placement))
        listed = self.viewer.layers
        above = [listed.index(own) for other, own in self.items() if _rank(other) > _rank(key)]
        self.adopt(key, layer, array)
        listed.insert(min(above, default=len(listed)), layer)
        return layer

    def adopt(self, key: str, layer: Layer, array: Array) -> None:
        """Take over a layer that shows ``array``."""
        self._layers[key], self._arrays[key] = layer, array
        if isinstance(layer, Labels):  # the brush would change the result's own array
            layer.editable = False
            layer.events.editable.connect(_keep_locked)

    def update(self, key: str, array: Array) -> None:
        """Show another array in a layer, if it exists."""
        if key not in self or self._arrays[key] is array:
            return
        layer, data = self[key], self.placement.to_layer(array)
        self._arrays[key] = array
        if layer.multiscale:
            factors = layer.downsample_factors.round().astype(int).tolist()
            data = [data[tuple(slice(None, None, step) for step in each)] for each in factors]
        layer.data = data

    def move(self, placement: Placement) -> None:
        """Follow a scan whose layer was moved or scaled."""
        self.placement = placement
        for layer in self.values():
            layer.metadata.update(placement.arguments()["metadata"])
            for name, value in placement.geometry.items():
                if not np.array_equal(getattr(layer, name), value):
                    setattr(layer, name, value)

    def forget(self, key: str) -> None:
        """Let go of a layer that has left the viewer."""
        del self._layers[key], self._arrays[key]

    def remove(self, *keys: str) -> None:
        """Take layers out of the viewer."""
        if keys := tuple(key for key in keys if key in self):
            with self.viewer.layers.batched_update():  # or napari collects garbage after each
                for key in keys:
                    layer = self[key]
                    self.forget(key)
                    self.viewer.layers.remove(layer)

    def too_large_for_3d(self) -> list[Layer]:
        """The visible layers for whose 3-D view napari would read a large array whole."""
        large = [self[key] for key, array in self._arrays.items() if is_large(array)]
        return [layer for layer in large if layer.visible and not layer.multiscale]


def _rank(key: str) -> int:
    return -1 if key.startswith(MEMBER) else [*MAPS, key].index(key)


def _keep_locked(event: Any) -> None:
    event.source.editable = False
