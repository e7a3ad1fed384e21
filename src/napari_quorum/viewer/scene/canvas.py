"""The canvas: which result is on it, its plane, its grid, 3-D, and the words drawn on it."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from napari.components import ViewerModel
from napari.components.overlays import TextOverlay
from napari.layers import Layer
from napari.utils.notifications import show_info
from psygnal import Signal

from napari_quorum.analysis.whole import is_large
from napari_quorum.viewer.scene.captions import caption_of, legend_of
from napari_quorum.viewer.scene.layers import Layers, ResultLayers
from napari_quorum.viewer.scene.placement import GRID, PLANES

_ORDERS = dict(zip(PLANES, [(0, 1, 2), (1, 0, 2), (2, 0, 1)], strict=True))
_CAPTION_WIDTH = 52
_SIDES = ("SI", "AP", "RL")
"""The low and the high end of each axis of the viewer."""


class Canvas:
    """Shows what one result asks for, hides the others, and follows napari's own buttons."""

    switched = Signal()
    """Another result is current."""

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
        self.results: list[ResultLayers] = []
        self.current: ResultLayers | None = None
        self.preview: Layers | None = None
        self._is_drawing = self._is_in_3d = False
        self._hidden: list[Layer] = []
        self._titled: list[Layer] = []
        self._legend_lines = 0
        self._written: dict[str, tuple[str, str | None]] = {}
        for event in (
            *(viewer.dims.events.order, viewer.dims.events.ndisplay),
            *(viewer.layers.events.inserted, viewer.layers.events.removed),
            viewer.scene.camera.events.orientation,
        ):
            event.connect(self._mark_sides)
        viewer.layers.events.inserted.connect(self._face_single_slice)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.layers.selection.events.active.connect(self._on_selected)
        viewer.canvas.grid.events.enabled.connect(self._on_layout)
        viewer.dims.events.ndisplay.connect(self._on_layout)
        viewer.dims.events.ndisplay.connect(self._before_3d, position="first")
        self._mark_sides()

    def add(self, layers: ResultLayers) -> None:
        """Draw a result whenever its state asks for that."""
        layers.suffix = f" ({layers.state.result.name})" if self.results else ""
        self.results.append(layers)
        layers.state.changed.connect(layers.follow)
        layers.state.displayed.connect(partial(self.draw, layers))
        for signal in (layers.state.changed, layers.toggled):
            signal.connect(self._annotate)

    def owner(self, layer: Layer) -> ResultLayers | None:
        """The result that a layer belongs to."""
        return next((layers for layers in self.results if layers.key_of(layer)), None)

    def is_ours(self, layer: Layer) -> bool:
        """Whether a layer belongs to a result or to the preview, and not to the user."""
        return bool(self.owner(layer) or (self.preview and self.preview.key_of(layer)))

    def draw(self, layers: ResultLayers) -> None:
        """Make what a result shows the only layers of any result on the canvas."""
        self._is_drawing = True
        try:
            layers.follow()
            self._draw(layers, [layers.make(key) for key in layers.shown()])
        finally:
            self._is_drawing = False
        self._switch(layers)
        self._annotate()
        selection = self.viewer.layers.selection
        if layers.key_of(selection.active) and not selection.active.visible:
            selection.active = layers[layers.shown()[-1]]  # for napari's controls

    def _draw(self, layers: ResultLayers, shown: Sequence[Layer]) -> None:
        showing = layers.state.showing
        if self._is_in_3d and showing == "3-D" and layers is self.current:
            return  # and the camera stays as the user has turned it
        self._leave_grid()
        for layer in (layer for each in self.results for layer in each.values()):
            self._forget(layer)
            if layer.visible and layer not in shown:
                layer.visible = False
        if self._is_in_3d or showing == "grid":
            self._is_in_3d, self.viewer.dims.ndisplay = False, 2
            self.viewer.fit_to_view()
        if showing in ("grid", "3-D"):
            self.hide(layer for layer in self.viewer.layers if layer not in shown)
            (self._show_grid if showing == "grid" else self._show_volume)(shown)
            return
        covering = self._scans_over(layers)
        self.restore(keep_hidden=covering)
        self.hide(covering)
        for layer in shown:
            if not layer.visible:
                layer.visible = True

    def _switch(self, layers: ResultLayers | None) -> None:
        if layers is not self.current:
            self.current = layers
            self.switched.emit()

    def _scans_over(self, layers: ResultLayers) -> list[Layer]:
        """The other results' scans that would cover this one's anatomy."""
        if layers.scan is None:
            return [each.scan for each in self.results if each.scan is not None]
        # Slicing napari's own list would make another list that listens to every layer.
        listed, scans = list(self.viewer.layers), [each.scan for each in self.results]
        return [layer for layer in listed[listed.index(layers.scan) + 1 :] if layer in scans]

    def _on_selected(self, event: Any) -> None:
        layer = event.value
        if layer is None or self._is_drawing or any(one.is_adding for one in self.results):
            return
        if self.current is not None and not all(
            one in self.viewer.layers for one in self.current.values()
        ):
            return  # napari selects a neighbour while it removes a layer
        owners = [one for one in self.results if one.key_of(layer) or one.scan is layer]
        if owners and self.current not in owners:
            self.draw(owners[-1])

    def _on_removed(self, event: Any) -> None:
        self._forget(layer := event.value)
        if self.preview:
            self.preview.forget(layer)
        for layers in list(self.results):
            layers.forget(layer)
            if layers.scan is layer:
                layers.scan = None
            if not layers:
                self.results.remove(layers)
            elif layers.state.truth is layer:
                layers.state.set_truth(None)
        if self.current is not None and not self.current:
            self._leave_grid()
            self.restore()
            self._switch(self.results[-1] if self.results else None)
        self._annotate()

    def _on_layout(self) -> None:
        is_on = {"grid": self.viewer.canvas.grid.enabled, "3-D": self.viewer.dims.ndisplay == 3}
        if self.current and not self._is_drawing and not is_on.get(self.current.state.showing, 1):
            self.current.state.show_slices()

    def _before_3d(self) -> None:
        for layer in self.viewer.layers if self.viewer.dims.ndisplay == 3 else ():
            if layer.visible and self.owner(layer) and is_large(layer.data):
                layer.visible = False
                show_info("A result that is too large for a 3-D view has been hidden.")

    def show_plane(self, plane: str) -> None:
        """Slice across one of the last three axes."""
        if plane not in _ORDERS:
            raise ValueError(f"There is no plane {plane!r}; use {', '.join(_ORDERS)}.")
        dims = self.viewer.dims
        if (extra := dims.ndim - 3) >= 0:
            dims.ndisplay = 2
            dims.order = (*range(extra), *(extra + axis for axis in _ORDERS[plane]))
            dims.last_used = dims.order[-3]
            self.viewer.fit_to_view()

    def _show_volume(self, layers: Sequence[Layer]) -> None:
        """Render ``layers`` alone in 3-D, seen from the left."""
        dims = self.viewer.dims
        dims.order = tuple(range(dims.ndim))  # any other order may be a mirror image
        self._is_in_3d, dims.ndisplay = True, 3
        for layer in layers:
            layer.visible = True
        self.viewer.scene.camera.set_view_direction((0.15, 0.3, -0.95), (-1, 0, 0))
        self.viewer.fit_to_view()

    def _show_grid(self, layers: Sequence[Layer]) -> None:
        """Give each of ``layers`` a titled cell."""
        grid = self.viewer.canvas.grid
        self._titled = list(layers)
        for layer in layers:
            layer.visible = layer.name_overlay.visible = True
        grid.stride, grid.shape, grid.enabled = 1, (-1, -1), True
        self.viewer.fit_to_view()

    def hide(self, layers: Iterable[Layer]) -> None:
        """Hide layers until `restore`."""
        for layer in layers:
            if layer.visible:
                layer.visible = False
                self._hidden.append(layer)

    def _leave_grid(self) -> None:
        """Undo `_show_grid`, but for what it hid."""
        titled, self._titled = self._titled, []
        if titled:
            self.viewer.canvas.grid.enabled = False
            self.viewer.fit_to_view()
        for layer in titled:
            layer.name_overlay.visible = False

    def restore(self, keep_hidden: Sequence[Layer] = ()) -> None:
        """Show again what was hidden."""
        hidden, self._hidden = self._hidden, [one for one in self._hidden if one in keep_hidden]
        for layer in hidden:
            if layer not in keep_hidden:
                layer.visible = True

    def _forget(self, layer: Layer) -> None:
        """Let go of a layer, which `restore` then leaves as it is."""
        self._hidden = [other for other in self._hidden if other is not layer]
        self._titled = [other for other in self._titled if other is not layer]

    def point_at(self, point: Sequence[float]) -> None:
        """Centre on a point, close enough to see single voxels."""
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        dims.point = point
        self.viewer.fit_to_view()
        camera.zoom *= 4
        camera.center = [point[axis] for axis in dims.displayed]
        self.viewer.cursor.position = point

    def _annotate(self) -> None:
        """Say what the topmost visible layer of any result shows, and name its colours."""
        if self._is_drawing:
            return
        caption, entries = "", []
        for layer in self.viewer.layers:
            if layer.visible and (layers := self.owner(layer)):
                state, key = layers.state, str(layers.key_of(layer))
                caption = "" if state.showing == "grid" else caption_of(state, key)
                entries = legend_of(state, key)
        filled = (textwrap.fill(line, _CAPTION_WIDTH) for line in caption.splitlines())
        self._write("caption", "\n".join(filled), "top_left")
        lines = [*entries, *[("", "white")] * (self._legend_lines - len(entries))]
        self._legend_lines = len(lines)
        for line, (words, color) in enumerate(lines):
            self._write(f"legend_{line}", words and f"■ {words}", "bottom_left", color)

    def _face_single_slice(self) -> None:
        """A scan of one coronal or sagittal slice would be a line in the axial view."""
        first, *others = self.viewer.layers
        if not others and first.axis_labels == PLANES and 1 in first.data.shape[1:3]:
            self.show_plane(PLANES[first.data.shape.index(1)])

    def _mark_sides(self) -> None:
        dims = self.viewer.dims
        grids = [layer.metadata[GRID] for layer in self.viewer.layers if GRID in layer.metadata]
        grids = [grid for grid in grids if len(grid.shape) == 3 and grid.affine is not None]
        sides, axis = "  ", dims.displayed[-1] - dims.ndim
        if dims.ndisplay == 2 and axis >= -3 and grids and all(g.sides_known for g in grids):
            is_mirrored = self.viewer.scene.camera.orientation[-1] == "left"
            sides = _SIDES[axis][:: -1 if is_mirrored else 1]
        self._write("left", sides[0].strip(), "middle_left")
        self._write("right", sides[1].strip(), "middle_right")

    def _write(self, name: str, text: str, position: str, color: str | None = None) -> None:
        overlays, name = self.viewer.canvas.overlays, f"quorum_{name}"
        if name not in overlays:
            if not text:
                return
            # Only coloured words get a box, whose shader napari compiles at each change.
            box = {"box": color is not None, "box_color": "black"}
            overlays[name] = TextOverlay(position=position, font_size=10, **box)
        overlay = overlays[name]
        if self._written.get(name) != (text, color):
            self._written[name] = text, color
            overlay.text, overlay.color, overlay.visible = text, color, bool(text)
