"""Make the plugin's layers in a viewer, and keep them up to date with a result's state."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from psygnal import Signal

from napari_quorum.analysis.whole import check_whole, is_large
from napari_quorum.core.arrays import Array, Floats, Mask, is_lazy
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block, Box, bounding_box, grow
from napari_quorum.core.subsample import every_nth
from napari_quorum.viewer.scene import colormaps, looks
from napari_quorum.viewer.scene.looks import ANSWERS, DERIVED, DIVERSITIES, MEMBER, OFF_GRID, Look
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.scene.scans import LayerData, set_data
from napari_quorum.viewer.state.steps import Steps

if TYPE_CHECKING:
    from napari_quorum.analysis.places import Place
    from napari_quorum.viewer.state.fixing import FixingState

BRUSH_SIZE = 3
"""The diameter of a new brush, in voxels."""
_WRITTEN = ("brush", "spread")
"""The only layers that are written to."""
_PLACE_MARGIN = 3
"""The distance between a place and its outline, in voxels."""


def layer_data(levels: Sequence[Array], look: Look, placement: Placement) -> LayerData:
    """Describe a hidden, read-only layer. ``levels`` is one array on a grid, or its pyramid."""
    data = [_read_only(placement.to_layer(level)) for level in levels]
    state = {"visible": False, "multiscale": len(data) > 1, **placement.arguments(), **look[0]}
    return data if len(data) > 1 else data[0], state, look[1]


def add_editable(viewer: ViewerModel, labels: Array, placement: Placement, **look: Any) -> Labels:
    """Add a Labels layer that belongs to the user, from an array on a grid."""
    return viewer.add_labels(placement.to_layer(labels), **placement.arguments(), **look)


def add_empty(viewer: ViewerModel, like: Array, placement: Placement, **look: Any) -> Labels:
    """Add an empty Labels layer to paint on, unless the image ``like`` is too large for that."""
    check_whole("A layer to paint on", like)
    return add_editable(viewer, np.zeros(placement.grid.shape, np.uint8), placement, **look)


class Layers(Mapping[str, Layer]):
    """The layers of one result or preview, by key. The user may rename or delete any of them."""

    toggled = Signal()
    """One of the layers was shown or hidden."""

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
        """Return the key of a layer, or None if it is not one of these layers."""
        return next((key for key, own in self._layers.items() if own == layer), None)

    def add(self, key: str, data: LayerData) -> None:
        """Add a layer at its position among the others, and keep the user's selection."""
        listed, selection = self.viewer.layers, self.viewer.layers.selection
        above = [listed.index(self[other]) for other in self if looks.rank(other) > looks.rank(key)]
        self.adopt(key, Layer.create(*data))
        selected, self.is_adding = selection.active, True
        try:
            # Each change of the selection would make napari lay out the window again.
            with nullcontext() if selected is None else selection.events.blocker_all():
                listed.insert(min(above, default=len(listed)), self[key])
                selection.active = self[key] if selected is None else selected
        finally:
            self.is_adding = False

    def adopt(self, key: str, layer: Layer) -> None:
        """Take over a layer. Labels are locked, because a result's arrays are read-only."""
        self._layers[key] = layer
        layer.events.visible.connect(self._on_visible)
        if isinstance(layer, Labels) and key != "brush":
            layer.editable = False
            layer.events.editable.connect(_keep_locked)

    def update(self, key: str, array: Array) -> None:
        """Put another array into a layer."""
        layer, data = self[key], self.placement.to_layer(array)
        data = data if key in _WRITTEN else _read_only(data)
        if layer.multiscale:
            factors = layer.downsample_factors.round().astype(int).tolist()
            set_data(layer, [every_nth(data, each) for each in factors])
        else:
            set_data(layer, data)

    def move(self, placement: Placement) -> None:
        """Move the layers, to follow a scan whose layer was moved or scaled."""
        self.placement = placement
        for key, layer in self.items():
            if key not in OFF_GRID:
                placement.apply(layer)

    def forget(self, layer: Layer) -> None:
        """Drop the references to a layer that has left the viewer."""
        if (key := self.key_of(layer)) is not None:
            del self._layers[key]
            self._sources.pop(key, None)

    def remove(self, *keys: str) -> None:
        """Take layers out of the viewer."""
        if layers := [self[key] for key in keys if key in self]:
            with self.viewer.layers.batched_update():  # napari then cleans up only once.
                for layer in layers:
                    self.viewer.layers.remove(layer)

    def _on_visible(self) -> None:
        self.toggled.emit()


class ResultLayers(Layers):
    """The layers of one result, which follow its state."""

    brush_made = Signal(object)

    def __init__(self, viewer: ViewerModel, placement: Placement, state: "FixingState") -> None:
        super().__init__(viewer, placement)
        self.state = state
        self.scan: Layer | None = None
        self.has_been_shown: set[str] = set()
        self.last_shown: list[str] = []
        """The keys that the canvas last drew."""
        self.model: tuple[Any, Any] = None, None
        """The labels that the 3-D surfaces were last computed from, and those surfaces."""
        self.glow: tuple[tuple[Any, ...], Any] = (), None
        """What the glow in 3-D was last computed from, and that glow."""
        self._spread_box: Box | None = None
        self._suffix = ""
        self._names: dict[str, str] = {}
        self._styles: dict[str, dict[str, Any]] = {}
        """For each layer, the state that each part of its style was last set from."""
        self._box: tuple[Any, Any] = None, None

    @property
    def extent(self) -> Floats:
        """The lowest and the highest corner of the mask, (2, axes), in world coordinates."""
        labels = self.state.full.labels
        if self._box[0] is not labels:
            box = None if is_lazy(labels) else bounding_box(np.atleast_3d(labels))
            self._box = labels, box or tuple(slice(0, n) for n in labels.shape)
        return self.placement.extent_of(self._box[1][: labels.ndim])

    def missing(self) -> list[str]:
        """List the keys of the maps, and then of the members, that have no layer yet."""
        keys = looks.arrays_of(self.state.result, self.state.full)
        return sorted((key for key in keys if key not in self), key=lambda key: MEMBER in key)

    def shown(self, in_slices: bool = False) -> list[str]:
        """List the keys of the layers that the state asks for, from the bottom up."""
        state, result = self.state, self.state.result
        showing = state.in_slices if in_slices else state.showing
        if showing in OFF_GRID:
            return [showing]
        if state.showing == ANSWERS:  # The other planes must not hide what is being judged either.
            showing = "scan"
        keys = {
            "overview": ["consensus", "doubt"],
            "scan": [],
            # To change one layer's data is twice as fast as to hide a layer and show another. But a
            # lazy result needs the members' own layers, which have the pyramids.
            "member": [MEMBER + state.member if state.full.is_lazy else "member"],
        }.get(showing, [showing])
        shows_doubt = showing in ("overview", *DIVERSITIES, "regions", "uncertainty")
        extras = {
            # Without the edge, brain outside the mask would look as if all members agreed on it.
            "mask edge": shows_doubt and not is_large(result.labels),
            "outliers": shows_doubt and result.outliers is not None,
            "corrections": shows_doubt and result.corrections is not None,
            "place": state.place is not None and not is_large(result.labels),
            "spread": state.brush is not None and not result.is_lazy,
            "brush": state.brush is not None,
        }
        return sorted({*keys, *(key for key, is_on in extras.items() if is_on)}, key=looks.rank)

    def name_for(self, key: str) -> str:
        """Return the name that a layer has unless the user renames it."""
        return looks.title_of(self.state.full, key) + self._suffix

    def rename(self, suffix: str) -> None:
        """End the layers' names with ``suffix``. A name that the user has changed stays."""
        self._suffix = suffix
        for key, layer in self.items():
            old, new = self._names[key], self.name_for(key)
            # napari adds a number, such as " [1]", to a name that is taken.
            if new != old and re.fullmatch(rf"{re.escape(old)}( \[\d+\])?", layer.name):
                self._names[key] = layer.name = new

    def make(self, key: str) -> None:
        """Add the layer of a key, unless it exists."""
        if key in self:
            return
        array, look = self._array(key), looks.look_of(self.state.full, key, self.state.anatomy)
        data, arguments, kind = layer_data([array], look, self.placement)
        if key in _WRITTEN:
            data = self.placement.to_layer(array)
        self.add(key, (data, arguments | {"name": self.name_for(key)}, kind))
        if key == "brush":
            self.brush_made.emit(self[key])

    def show_spread(self, changes: tuple[Box, Mask] | None) -> None:
        """Put the voxels that the brush would change into their layer, in place of earlier ones."""
        if (layer := self.get("spread")) is not None and (changes or self._spread_box):
            voxels = self.placement.from_layer(layer.data)
            voxels[self._spread_box or np.s_[:0]] = 0
            self._spread_box = changes and changes[0]
            if changes:
                voxels[changes[0]] = changes[1]
            layer.refresh(extent=False, thumbnail=False)

    def add_off_grid(self, key: str, data: Any, kind: str, **arguments: Any) -> None:
        """Add a hidden layer whose data is not on the result's grid: one of `OFF_GRID`."""
        shared = {name: self.placement.geometry[name] for name in ("units", "axis_labels")}
        self.add(
            key, (data, arguments | shared | {"name": self.name_for(key), "visible": False}, kind)
        )

    def adopt(self, key: str, layer: Layer) -> None:
        super().adopt(key, layer)
        self._sources[key], self._styles[key] = self._source(key), {}
        self._names[key] = layer.name
        if key in (*DIVERSITIES, "uncertainty", "fractions"):
            layer.colorbar.font_size, layer.colorbar.box = 9, False
            layer.colorbar.visible = layer.visible
            layer.events.visible.connect(_show_colorbar)
        if key in DIVERSITIES:  # napari's own controls would move the colour step away from θ.
            layer.events.contrast_limits.connect(self._recolor)
            layer.events.gamma.connect(self._recolor)
        if key in colormaps.OUTLINED:
            layer.contour = 1
        self._style(key)

    def compute_derived(self) -> Steps:
        """Compute in a worker the derived maps that have a layer, or are about to get one."""
        for key in {*self, *self.shown()} & set(self.state.choices) & set(DERIVED):
            if not self.state.result.has(DERIVED[key]):
                yield partial(self.state.result.derived, DERIVED[key])
                if self:  # The result may have been closed meanwhile.
                    self.follow()

    def follow(self) -> None:
        """Bring the layers up to date, except the maps that wait for `compute_derived`."""
        state, arrays = self.state, looks.arrays_of(self.state.result, self.state.full)
        self.remove(*(key for key in self if MEMBER in key and key not in arrays))
        self.remove(*(key for key in DERIVED if key not in state.choices))
        if state.truth is None:
            self.remove("errors")
        if not state.pinned:
            self.remove("comparison")
        shown = self.shown(in_slices=True)
        for key in [key for key in self if key not in OFF_GRID]:
            is_seen = key in shown or self[key].visible
            can_wait = key in ("member", "differences", "comparison", "place") and not is_seen
            must_wait = key in DERIVED and not state.result.has(DERIVED[key])
            is_stale = any(map(operator.is_not, self._source(key), self._sources[key]))
            is_resized = self[key].data.shape != self.placement.shape
            if is_resized or (is_stale and not can_wait and not must_wait):
                self._sources[key] = self._source(key)
                self.update(key, self._array(key))
            self._style(key)
        self.rename(self._suffix)
        if state.evaluation is not None:
            self.make("errors")

    def _source(self, key: str) -> tuple[Any, ...]:
        """Return the objects that a layer is made from. If one is replaced, the layer is stale."""
        state, result, members = self.state, self.state.result, self.state.full.members
        own, other = members[state.member], members.get(state.against or "", result)
        return {
            "member": (own.labels,),
            "differences": (own.labels, other.labels),
            "comparison": (
                result.labels,
                state.pinned[state.compared].labels if state.compared else result.labels,
            ),
            "structure diversity": (result.members,),
            "errors": (state.evaluation,),
            "doubt": (result.regions,),
            "mask edge": (result.labels,),
            "place": (state.place,),
            "structures": (result.labels, result.structure_corrections),
            "parcels": (result.labels, result.structure_corrections, result.members),
            "fractions": (result.labels, result.uncertainty, state.tissue),
        }.get(key) or (looks.arrays_of(result, state.full).get(key),)

    def _array(self, key: str) -> Any:
        """Compute the array of a layer, on the result's grid."""
        (first, *others), result = self._source(key), self.state.result
        if key in _WRITTEN:
            return np.zeros(result.grid.shape, np.uint8)
        if first is None:
            return np.broadcast_to(np.uint8(0), result.grid.shape)
        match key:
            case "differences" | "comparison":
                return map_voxels(_where_different, [first, *others], [np.uint8])[0][0]
            case "errors":
                return first.error_map()
            case "mask edge":
                return (first != 0).view(np.uint8)
            case "place":
                return _around(first, result.grid.shape)
            case "structures" | "parcels" | "structure diversity":
                return result.derived(DERIVED[key])
            case "fractions":
                return result.fractions[self.state.tissue]
        return first

    def _style(self, key: str) -> None:
        """Restyle a layer only where the state has changed, so that the user's settings stay."""
        state, layer, result = self.state, self[key], self.state.result

        def has_changed(part: str, *values: Any) -> bool:
            before, self._styles[key][part] = self._styles[key].get(part), values
            return before != values

        has_classes = key in ("consensus", "member") or MEMBER in key
        if key in DIVERSITIES and has_changed("colors", state.anatomy, result.theta):
            self._recolor()
        elif key == "regions" and has_changed("colors", state.anatomy):
            layer.colormap = colormaps.regions(state.anatomy)["colormap"]
        elif key in looks.TABLES and has_changed("names", result.sides_known):
            table = looks.TABLES[key](result.sides_known)
            layer.features = {"index": list(table), "structure": [s.title for s in table.values()]}
        elif key == "brush" and has_changed("colors", state.paints_structure):
            layer.colormap = (
                colormaps.structures if state.paints_structure else colormaps.classes
            )()
        elif (has_classes or key in ("differences", "comparison")) and has_changed(
            "names", result.class_names
        ):
            names = ("outside", *result.class_names)
            layer.features = {"index": range(len(names)), "class": names}
        is_faint = {"consensus": state.in_slices == "overview", "member": state.place is not None}
        is_faint |= dict.fromkeys(looks.TABLES, state.brush is not None)
        opacity = 1 if state.contours else looks.FAINT if is_faint.get(key) else looks.OPACITY
        if (has_classes or key in looks.TABLES) and has_changed("opacity", opacity):
            layer.opacity = opacity
            if layer.contour != state.contours:
                layer.contour = int(state.contours)

    def _recolor(self) -> None:
        for layer in filter(None, map(self.get, DIVERSITIES)):
            events = layer.events
            with events.contrast_limits.blocker(self._recolor), events.gamma.blocker(self._recolor):
                colormaps.recolor(layer, self.state.result.theta, self.state.anatomy)


def _around(place: "Place", shape: tuple[int, ...]) -> Array:
    """Mark a place with a margin around it, so that its outline covers none of its voxels."""
    from scipy import ndimage

    marked, box = np.zeros(shape, np.uint8), grow(place.box, [_PLACE_MARGIN] * len(shape))
    marked[place.box] = place.mask
    marked[box] = ndimage.distance_transform_edt(marked[box] == 0) <= _PLACE_MARGIN
    return marked


def _read_only(array: Array) -> Array:
    """Return a read-only view. napari's menu can turn any layer's array into an editable layer."""
    array = array.view(np.uint8) if array.dtype == bool else array
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def _where_different(block: Block) -> None:
    own, other = block.inputs
    shown = own + (own == 0) * np.uint8(colormaps.BACKGROUND_VOTE)
    np.multiply(shown, own != other, out=block.outputs[0])


def _show_colorbar(event: Any) -> None:
    """Add a colour bar only when its layer is first shown, because making one is slow."""
    if event.source.visible:
        event.source.colorbar.visible = True
        event.source.events.visible.disconnect(_show_colorbar)


def _keep_locked(event: Any) -> None:
    event.source.editable = False
