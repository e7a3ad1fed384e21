"""Decide which result is on the canvas, and which of its layers are visible."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Layer
from napari.utils.notifications import show_info
from psygnal import Signal

from napari_quorum.analysis.whole import is_large
from napari_quorum.viewer.scene import navigation
from napari_quorum.viewer.scene.captions import Legend, caption_of, legend_of, mark_sides, sides_of
from napari_quorum.viewer.scene.cover import Cover
from napari_quorum.viewer.scene.layers import Layers, ResultLayers
from napari_quorum.viewer.scene.modes import (
    AnswersMode,
    GridMode,
    SliceMode,
    VolumeMode,
    build_surfaces,
)
from napari_quorum.viewer.scene.placement import GRID, PLANES
from napari_quorum.viewer.state.steps import LatestAction, Steps, play, with_redraws

_MODES: dict[str, type[GridMode | VolumeMode]] = {
    mode.key: mode for mode in (AnswersMode, GridMode, VolumeMode)
}


class Canvas:
    """Shows what one result's state asks for, hides the other results, and follows the user.

    To draw a result takes several steps, so that the window stays responsive. A newer drawing
    replaces an unfinished one. napari's events during a step come from the drawing and not from the
    user, so the handlers ignore them.
    """

    clicked = Signal()
    """A click has moved the crosshair."""
    switched = Signal()
    """Another result has become the current one."""
    entered_3d = Signal()
    """The user has pressed napari's own 3-D button, with a result on the canvas."""
    annotated = Signal()
    """The caption, the legend or the letters of the sides may have changed."""

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer, self.caption = viewer, ""
        self.legend: Legend = []
        self.results: list[ResultLayers] = []
        self.current: ResultLayers | None = None
        self.preview: Layers | None = None
        self.mode: SliceMode | GridMode | VolumeMode = SliceMode()
        self.cover = Cover(viewer, self._is_scan)
        self._drawing = LatestAction()
        self._selected_together: set[Layer] = set()
        dims, camera, size = (
            viewer.dims.events,
            viewer.scene.camera.events,
            viewer.canvas.events.size,
        )
        for event in (dims.order, dims.ndisplay, camera.orientation, camera.angles):
            event.connect(self._mark_sides)
        for event in (dims.point, dims.order, camera.zoom, camera.center, size):
            event.connect(self._follow_view)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.layers.selection.events.active.connect(self._on_selected)
        viewer.layers.selection.events.changed.connect(self._remember_selection)
        dims.ndisplay.connect(self._on_ndisplay)
        dims.ndisplay.connect(self._hide_too_large, position="first")
        viewer.mouse_drag_callbacks.append(self._on_mouse)
        self._mark_sides()

    # Results

    def add(self, layers: ResultLayers) -> None:
        """Take on a result, and draw it whenever its state changes."""
        self.results.append(layers)
        layers.state.changed.connect(partial(self._on_changed, layers))
        layers.state.displayed.connect(partial(self.draw, layers))
        layers.toggled.connect(partial(self._on_toggled, layers))

    def owner(self, layer: Layer) -> ResultLayers | None:
        """Return the result that a layer belongs to, if any."""
        return next((layers for layers in self.results if layers.key_of(layer)), None)

    def is_ours(self, layer: Layer) -> bool:
        """Whether a layer belongs to a result or to the preview, and not to the user."""
        return bool(self.owner(layer) or (self.preview and self.preview.key_of(layer)))

    def _is_scan(self, layer: Layer) -> bool:
        return isinstance(layer, Image) and GRID in layer.metadata and not self.is_ours(layer)

    def name_layers(self) -> None:
        """If there are several scans or results, add the scan's name to each result's layers."""
        scans = list(filter(self._is_scan, self.viewer.layers))
        for layers in self.results:
            is_shared = sum(other.scan is layers.scan for other in self.results) > 1
            whose = layers.scan.name if layers.scan and not is_shared else layers.state.result.name
            layers.rename(f" ({whose})" if max(len(scans), len(self.results)) > 1 else "")

    def bring_up(self, scan: Layer) -> None:
        """Show a scan that the user has chosen to work on, with its result if it has one."""
        if owners := [layers for layers in self.results if layers.scan is scan]:
            self.cover.has_new_scan = True
            self.draw(owners[-1])
        elif isinstance(self.mode, SliceMode):
            self._hide_results()
            self.cover.uncover(scan)

    def show_plane(self, plane: str) -> None:
        """Show "axial", "coronal" or "sagittal" slices, zoomed to the current result."""
        navigation.show_plane(self.viewer, plane, self.current.extent if self.current else None)

    @property
    def in_slices(self) -> list[Layer]:
        """The layers that are visible in `SliceMode`, whichever mode the canvas is in now."""
        if isinstance(self.mode, SliceMode):
            return [layer for layer in self.viewer.layers if layer.visible]
        layers = self.mode.layers
        shown = [layers.get(key) for key in layers.shown(in_slices=True)]
        shown += [layer for layer in self.cover.hidden if layer not in self._scans_over(layers)]
        return [layer for layer in self.viewer.layers if layer in shown]

    # Drawing

    def draw(self, layers: ResultLayers) -> None:
        """Make a result the current one, and show the layers that its state asks for."""
        if layers in self.results:
            play(self._drawing.run(self._draw(layers)))

    def return_to_slices(self) -> Steps:
        """Leave any other mode that the canvas is in."""
        mode, self.mode = self.mode, SliceMode()
        if not isinstance(mode, SliceMode):
            mode.leave()
            yield None

    def _draw(self, layers: ResultLayers) -> Steps:
        keys, is_first = layers.shown(), not layers.has_been_shown
        layers.last_shown = keys
        layers.follow()
        is_back = self.cover.has_new_scan or layers is not self.current
        self.cover.clear_above(layers.scan, is_back)
        self._switch(layers)
        yield from layers.compute_derived()
        mode = self.mode
        if isinstance(mode, SliceMode) or mode.layers is not layers or keys != [mode.key]:
            yield from self.return_to_slices()
            if is_back and not is_first and not navigation.is_in_view(layers):
                navigation.frame_result(layers)
        if keys and keys[0] in _MODES:
            yield from self._draw_alone(layers, _MODES[keys[0]])
        else:
            yield from self._draw_slices(layers, keys)
            if is_first:
                navigation.frame_result(layers)
        hidden = [key for key in keys if key in layers and not layers[key].visible]
        for key in hidden:
            layers[key].visible = True
        if not layers.has_been_shown.issuperset(hidden):
            layers.has_been_shown.update(hidden)
            yield None  # A layer's first redraw is slow, because it compiles shaders.
        self._annotate()
        self._select_layer(layers, keys)

    def _draw_slices(self, layers: ResultLayers, keys: list[str]) -> Steps:
        """Make the layers that are missing, and hide all that would cover them."""
        if missing := [key for key in keys if key not in layers]:
            yield from with_redraws(partial(layers.make, key) for key in missing)
            yield None
        covering = self._scans_over(layers)
        self._hide_results(but=[layers.get(key) for key in keys])
        self.cover.restore(keep_hidden=covering)
        self.cover.hide(covering)

    def _draw_alone(self, layers: ResultLayers, kind: type[GridMode | VolumeMode]) -> Steps:
        """Give the whole canvas to a mode other than the slices."""
        if kind is VolumeMode:
            yield from build_surfaces(layers)
        if isinstance(self.mode, SliceMode):
            self.mode = kind(layers)
            self._hide_results()
            self.cover.hide(self.viewer.layers)
        yield from self.mode.draw()

    def _select_layer(self, layers: ResultLayers, keys: list[str]) -> None:
        """Select the brush if it is on, and never leave a hidden layer of the result selected."""
        selection = self.viewer.layers.selection
        if "brush" in keys and "brush" in layers:
            selection.active = brush = layers["brush"]
            if brush.selected_label != layers.state.brush or brush.mode == "pan_zoom":
                brush.selected_label, brush.mode = layers.state.brush, "paint"
        elif not selection or (layers.key_of(selection.active) and not selection.active.visible):
            # The scan comes first, because its contrast limits are the control most often used.
            shown = (layers.scan, *map(layers.get, keys))
            selection.active = next((one for one in shown if one and one.visible), None)

    def _hide_results(self, but: Sequence[Layer | None] = ()) -> None:
        for layer in (layer for each in self.results for layer in each.values()):
            self.cover.forget(layer)
            if layer.visible and layer not in but:
                layer.visible = False

    def _switch(self, layers: ResultLayers | None) -> None:
        if layers is not self.current:
            self.current = layers
            self.switched.emit()

    def _scans_over(self, layers: ResultLayers) -> list[Layer]:
        """List the other scans that would hide this result, or be mistaken for its scan."""
        return self.cover.over(layers.scan, [each.scan for each in self.results])

    def _on_changed(self, layers: ResultLayers) -> None:
        """Update a result's layers. Draw it again only if other layers may have to be visible."""
        needs_drawing = (
            not isinstance(self.mode, SliceMode)
            or layers.shown() != layers.last_shown
            or self._drawing.unfinished
            or self.cover.has_new_scan
        )
        is_on_canvas = layers is self.current and layers and not self.preview
        if is_on_canvas and needs_drawing and not self._drawing.is_in_step:
            self.draw(layers)
        else:
            layers.follow()
            self._annotate_unless_drawing()
            play(layers.compute_derived())

    # What the user does in napari

    def _follow_view(self) -> None:
        is_drawing = self._drawing.unfinished or self._drawing.is_in_step
        if not is_drawing and not isinstance(self.mode, SliceMode):
            with self._drawing.step():
                self.mode.follow_view()

    def _on_mouse(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        if isinstance(self.mode, SliceMode):
            yield from navigation.follow_click(viewer, event, self.clicked.emit)

    def _on_toggled(self, layers: ResultLayers) -> None:
        if not self._drawing.is_in_step:
            layers.follow()
            self._annotate()

    def _on_inserted(self) -> None:
        first, *others = self.viewer.layers
        # A scan of one coronal or sagittal slice would be only a line in the axial view.
        if not others and first.axis_labels == PLANES and 1 in first.data.shape[1:3]:
            self.show_plane(PLANES[first.data.shape.index(1)])
        self._mark_sides()

    def _remember_selection(self) -> None:
        selection = self.viewer.layers.selection
        self._selected_together = set(selection) if len(selection) > 1 else set()

    def _on_selected(self, event: Any) -> None:
        """Draw the result of the layer that the user has selected."""
        layer = event.value
        if layer is None or self._drawing.is_in_step or any(one.is_adding for one in self.results):
            return
        # A layer also becomes active when the others that were selected with it are being removed.
        # A drawing may add layers, and in the middle of a removal that corrupts Qt's list.
        if layer in self._selected_together:
            return
        owners = [one for one in self.results if one.key_of(layer) or one.scan is layer]
        if owners and (self.cover.has_new_scan or self.current not in owners):
            self.draw(self.current if self.current in owners else owners[-1])

    def _on_removed(self, event: Any) -> None:
        layer = event.value
        self.cover.forget(layer)
        if self.preview:
            self.preview.forget(layer)
        for layers in list(self.results):
            was_own = layers.key_of(layer) is not None
            layers.forget(layer)
            if layers.scan is layer:
                layers.scan = None
            if was_own and not layers:
                self.results.remove(layers)
            elif layers.state.truth is layer:
                layers.state.set_truth(None)
        if self.current is not None and self.current not in self.results:
            self.mode, self._drawing.unfinished = SliceMode(), None
            self.cover.restore()
            self._switch(self.results[-1] if self.results else None)
        self._annotate_unless_drawing()

    def _on_ndisplay(self) -> None:
        """Let napari's own 2-D/3-D button do what ours does. Maps in 3-D would be opaque lumps."""
        layers, is_3d = self.current, self.viewer.dims.ndisplay == 3
        if layers is None or self._drawing.is_in_step or is_3d == isinstance(self.mode, VolumeMode):
            return
        state = layers.state
        if is_3d and state.has_3d_view and any(layer.visible for layer in layers.values()):
            self.entered_3d.emit()
        elif not isinstance(self.mode, SliceMode):
            state.show_slices()

    def _hide_too_large(self) -> None:
        for layer in self.viewer.layers if self.viewer.dims.ndisplay == 3 else ():
            if layer.visible and self.owner(layer) and is_large(layer.data):
                layer.visible = False
                show_info("A result was hidden, because it is too large for a 3-D view.")

    # Text on the canvas

    def _annotate_unless_drawing(self) -> None:
        if not self._drawing.is_in_step:
            self._annotate()

    def _annotate(self) -> None:
        """Write the caption and the legend of the topmost visible result."""
        visible = [layer for layer in self.viewer.layers if layer.visible]
        layers = next(filter(None, map(self.owner, reversed(visible))), None)
        keys = list(filter(None, map(layers.key_of, visible))) if layers else []
        self.caption = caption_of(layers.state, keys) if layers else ""
        self.legend = legend_of(layers.state, keys) if layers else []
        self._mark_sides()

    def sides(self, axes: Sequence[int] | None = None) -> list[str]:
        """Return the letters of `sides_of`, or none if a brain contradicts its file's header."""
        results = (layers.state.result for layers in self.results)
        if any(result.anatomy and not result.sides_known for result in results):
            return [""] * 4
        return sides_of(self.viewer, axes)

    def _mark_sides(self) -> None:
        mark_sides(self.viewer, [""] * 4 if isinstance(self.mode, AnswersMode) else self.sides())
        self.annotated.emit()
