"""The layers that the plugin keeps in a viewer."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from psygnal import Signal

from napari_quorum.analysis.whole import whole
from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.results.maps import MAPS
from napari_quorum.viewer.scene import colormaps, looks
from napari_quorum.viewer.scene.looks import IN_3D, MEMBER, Look, arrays_of, look_of, title_of
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.scene.scans import LayerData

if TYPE_CHECKING:
    from napari_quorum.viewer.state.result import ResultState

_ORDER = [kind.title for kind in MAPS.values()]


def layer_data(levels: Sequence[Array], look: Look, placement: Placement) -> LayerData:
    """A hidden layer of an array on a grid, or of the levels of its pyramid."""
    data = [_read_only(placement.to_layer(level)) for level in levels]
    state = {"visible": False, "multiscale": len(data) > 1, **placement.arguments(), **look[0]}
    return data if len(data) > 1 else data[0], state, look[1]


def add_editable(viewer: ViewerModel, labels: Array, placement: Placement, **look: Any) -> Labels:
    """Add a Labels layer that is the user's own, from an array on a grid."""
    return viewer.add_labels(placement.to_layer(labels), **placement.arguments(), **look)


class Layers(Mapping[str, Layer]):
    """The layers that one owner has in a viewer, by key. The user may rename or delete any."""

    toggled = Signal()
    """One of them was shown or hidden."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, viewer: ViewerModel, placement: Placement) -> None:
        self.viewer, self.placement = viewer, placement
        self.is_adding = False
        self._layers: dict[str, Layer] = {}
        self._sources: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Layer:
        return self._layers[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def key_of(self, layer: Layer) -> str | None:
        """The key of a layer, or None if it is not one of these."""
        return next((key for key, own in self._layers.items() if own == layer), None)

    def add(self, key: str, data: LayerData) -> None:
        """Add a layer and leave the selection alone. Members go beneath the maps."""
        listed, selected = self.viewer.layers, self.viewer.layers.selection.active
        above = [listed.index(own) for other, own in self.items() if _rank(other) > _rank(key)]
        self.adopt(key, Layer.create(*data))
        self.is_adding = True
        try:
            listed.insert(min(above, default=len(listed)), self[key])
            if selected in listed:
                listed.selection.active = selected
        finally:
            self.is_adding = False

    def adopt(self, key: str, layer: Layer) -> None:
        """Take over a layer."""
        self._layers[key] = layer
        layer.events.visible.connect(self._on_visible)
        if isinstance(layer, Labels):  # or the brush would raise
            layer.editable = False
            layer.events.editable.connect(_keep_locked)

    def update(self, key: str, array: Array) -> None:
        """Show another array in a layer."""
        layer, data = self[key], _read_only(self.placement.to_layer(array))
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

    def forget(self, layer: Layer) -> None:
        """Let go of a layer that has left the viewer."""
        if (key := self.key_of(layer)) is not None:
            del self._layers[key]
            self._sources.pop(key, None)

    def remove(self, *keys: str) -> None:
        """Take layers out of the viewer."""
        if layers := [self[key] for key in keys if key in self]:
            with self.viewer.layers.batched_update():  # or napari collects garbage after each
                for layer in layers:
                    self.viewer.layers.remove(layer)

    def _on_visible(self) -> None:
        self.toggled.emit()


class ResultLayers(Layers):
    """The layers of one result, which follow its state."""

    def __init__(self, viewer: ViewerModel, placement: Placement, state: "ResultState") -> None:
        super().__init__(viewer, placement)
        self.state = state
        self.scan: Layer | None = None
        self.suffix = ""
        """With several scans in a viewer, the names of layers say whose they are."""
        self._titles: dict[str, str] = {}
        self._styles: dict[str, Any] = {}

    def missing(self) -> list[str]:
        """The keys of the maps and members that have no layer."""
        keys = arrays_of(self.state.result, self.state.full)
        return sorted((key for key in keys if key not in self), key=lambda key: MEMBER in key)

    def shown(self) -> list[str]:
        """The keys of the layers that the state asks for."""
        state = self.state
        return {
            # Changing one layer's data is twice as quick as hiding a layer and showing another,
            # but only the members' own layers have their pyramids.
            "member": [MEMBER + state.member if state.full.is_lazy else "member"],
            "grid": [*(MEMBER + name for name in state.full.members), "consensus"],
            "3-D": list(IN_3D),
        }.get(state.showing, [state.showing])

    def make(self, key: str) -> Layer:
        """A layer, made anew if it is missing."""
        if key not in self:
            state = self.state
            look = look_of(state.full if MEMBER in key else state.result, key, state.anatomy)
            look[0]["name"] += self.suffix
            self.add(key, layer_data([self._array(key)], look, self.placement))
        return self[key]

    def adopt(self, key: str, layer: Layer) -> None:
        super().adopt(key, layer)
        self._sources[key], self._styles[key] = self._source(key), None
        self._titles[key] = title_of(self.state.full, key)
        if key in ("diversity", "uncertainty", "unhealthy"):
            layer.colorbar.font_size, layer.colorbar.box = 9, False
            layer.colorbar.visible = True
        if key == "diversity":  # napari's own controls would move the step away from θ
            layer.events.contrast_limits.connect(self._recolor)
            layer.events.gamma.connect(self._recolor)
        self._style(key)

    def follow(self) -> None:
        """Bring the layers up to date. What is costly to work out waits until it is shown."""
        state, kept = self.state, arrays_of(self.state.result, self.state.full)
        gone = [key for key in self if key not in kept and (MEMBER in key or key in _ORDER)]
        self.remove(*gone, *["errors"] * (state.truth is None))
        for key in list(self):
            is_new = any(map(operator.is_not, self._source(key), self._sources[key]))
            if is_new and (key in (*kept, *self.shown(), "errors") or self[key].visible):
                self._sources[key] = self._source(key)
                self.update(key, self._array(key))
            if MEMBER in key and self[key].name == self._titles[key] + self.suffix:
                self._titles[key] = title_of(state.full, key)
                self[key].name = self._titles[key] + self.suffix
            self._style(key)
        if state.evaluation is not None:
            self.make("errors")

    def _source(self, key: str) -> tuple[Any, ...]:
        """The arrays that a layer is made from."""
        state, members = self.state, self.state.full.members
        own, other = members[state.member], members.get(state.against or "", state.result)
        return {
            "member": (own.labels,),
            "differences": (own.labels, other.labels),
            "errors": (state.evaluation,),
            **dict.fromkeys(IN_3D, (state.result.regions, state.result.diversity)),
        }.get(key) or (arrays_of(state.result, state.full)[key],)

    def _array(self, key: str) -> Array:
        first, *others = source = self._source(key)
        if key in IN_3D:
            from napari_quorum.analysis.hotspots import largest_regions  # which loads Numba

            regions, diversity = whole("A 3-D view", source)
            if key == "brain":
                return (regions > 0).view(np.uint8)
            # All of them would be a fog: single voxels are unhealthy along every boundary.
            return diversity * largest_regions(regions, looks.REGIONS_IN_3D)
        if key == "errors":
            shape = self.state.result.grid.shape
            return np.broadcast_to(np.uint8(0), shape) if first is None else first.error_map()
        return map_voxels(_where_different, source, [np.uint8])[0][0] if others else first

    def _style(self, key: str) -> None:
        state, layer = self.state, self[key]
        is_classes = isinstance(layer, Labels) and key != "errors"
        style: tuple[Any, ...]
        style = (state.result.class_names, state.contours) if is_classes else (state.anatomy,)
        style += (state.result.theta,) if key in ("diversity", "unhealthy") else ()
        if style == self._styles[key]:
            return
        self._styles[key] = style
        if is_classes:
            names = ("outside", *state.result.class_names)
            layer.features = {"index": range(len(names)), "class": names}
            if key != "differences" and layer.contour != state.contours:
                layer.contour = int(state.contours)
                layer.opacity = 1 if state.contours else looks.OPACITY
        elif key == "regions":
            layer.colormap = colormaps.categorical(state.anatomy)["colormap"]
        elif key == "unhealthy":
            layer.contrast_limits = colormaps.unhealthy(state.result.theta)["contrast_limits"]
        elif key == "diversity":
            self._recolor()

    def _recolor(self) -> None:
        if (layer := self.get("diversity")) is not None:
            events = layer.events
            with events.contrast_limits.blocker(self._recolor), events.gamma.blocker(self._recolor):
                colormaps.recolor(layer, self.state.result.theta, self.state.anatomy)


def _read_only(array: Array) -> Array:
    """napari's menu makes editable layers of any other's array."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def _where_different(block: Block) -> None:
    own, other = block.inputs
    shown = own + (own == 0) * np.uint8(colormaps.BACKGROUND_VOTE)
    np.multiply(shown, own != other, out=block.outputs[0])


def _rank(key: str) -> int:
    return -1 if key.startswith(MEMBER) else [*_ORDER, key].index(key)


def _keep_locked(event: Any) -> None:
    event.source.editable = False
