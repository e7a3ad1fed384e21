"""The canvas: which result is on it, and with which of its layers."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Layer
from napari.utils.notifications import show_info
from psygnal import Signal

from napari_quorum.analysis.whole import is_large
from napari_quorum.viewer.scene import navigation
from napari_quorum.viewer.scene.captions import Legend, caption_of, legend_of, mark_sides, sides_of
from napari_quorum.viewer.scene.collector import collect_all_again, skip_the_old
from napari_quorum.viewer.scene.cover import Cover
from napari_quorum.viewer.scene.layers import Layers, ResultLayers
from napari_quorum.viewer.scene.looks import MODEL, MOSAIC
from napari_quorum.viewer.scene.mosaic import fold_mosaic, show_mosaic
from napari_quorum.viewer.scene.placement import GRID, PLANES
from napari_quorum.viewer.state.steps import Steps, in_turns, is_played, play


class Canvas:
    """Shows what one result asks for, hides the others, and follows napari's own buttons."""

    switched = Signal()
    """Another result is current."""
    annotated = Signal()
    """The caption, the legend or the sides may have changed."""

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer, self.caption = viewer, ""
        self.legend: Legend = []
        self.results: list[ResultLayers] = []
        self.current: ResultLayers | None = None
        self.preview: Layers | None = None
        self._drawing: Steps | None = None
        self._is_stepping = self._is_removing = False
        self._special: tuple[ResultLayers, str] | None = None
        """The grid or the model that has the canvas to itself."""
        self._on_screen: Any = None
        """What that was last made from."""
        self._before_3d: Any = None
        self.cover = Cover(viewer, self._is_scan)
        dims, camera, listed = viewer.dims.events, viewer.scene.camera.events, viewer.layers.events
        for event in (dims.order, dims.ndisplay, camera.orientation, camera.angles):
            event.connect(self._mark_sides)
        for event in (
            dims.point,
            dims.order,
            camera.zoom,
            camera.center,
            viewer.canvas.events.size,
        ):
            event.connect(self._follow_view)
        listed.inserted.connect(self._on_inserted)
        listed.removing.connect(self._on_removing)
        listed.removed.connect(self._on_removed)
        viewer.layers.selection.events.active.connect(self._on_selected)
        dims.ndisplay.connect(self._on_ndisplay)
        dims.ndisplay.connect(self._hide_too_large, position="first")
        viewer.mouse_drag_callbacks.append(self._on_mouse)
        self._mark_sides()

    # Results

    def add(self, layers: ResultLayers) -> None:
        """Draw a result whenever its state asks for that."""
        self.results.append(layers)
        layers.state.changed.connect(partial(self._on_changed, layers))
        layers.state.displayed.connect(partial(self.draw, layers))
        layers.toggled.connect(partial(self._on_toggled, layers))

    def owner(self, layer: Layer) -> ResultLayers | None:
        """The result that a layer belongs to."""
        return next((layers for layers in self.results if layers.key_of(layer)), None)

    def is_ours(self, layer: Layer) -> bool:
        """Whether a layer belongs to a result or to the preview, and not to the user."""
        return bool(self.owner(layer) or (self.preview and self.preview.key_of(layer)))

    def _is_scan(self, layer: Layer) -> bool:
        return isinstance(layer, Image) and GRID in layer.metadata and not self.is_ours(layer)

    def name_layers(self) -> None:
        """With several scans or results in the viewer, each layer's name says whose it is."""
        scans = list(filter(self._is_scan, self.viewer.layers))
        for layers in self.results:
            is_shared = sum(other.scan is layers.scan for other in self.results) > 1
            whose = layers.scan.name if layers.scan and not is_shared else layers.state.result.name
            layers.rename(f" ({whose})" if max(len(scans), len(self.results)) > 1 else "")

    def draw(self, layers: ResultLayers) -> None:
        """Make what a result shows the only layers of any result on the canvas."""
        if layers in self.results:
            play(self._while_wanted(layers, self._draw(layers)))

    def bring_up(self, scan: Layer) -> None:
        """Show a scan that the user has chosen to work on, under its own result or under none."""
        if owners := [layers for layers in self.results if layers.scan is scan]:
            self.cover.is_new = True
            self.draw(owners[-1])
        elif self._special is None:
            self._hide_results([])
            self.cover.lay_bare(scan)

    def _while_wanted(self, layers: ResultLayers, steps: Steps) -> Steps:
        """``steps``, until the next drawing begins. What they cause is not taken for the user's."""
        self._drawing, value = steps, None
        while self._drawing is steps and layers in self.results:
            was_stepping, self._is_stepping = self._is_stepping, True
            try:
                step = steps.send(value)
            except StopIteration:
                self._drawing = None
                return
            finally:
                self._is_stepping = was_stepping
            value = yield step

    def _draw(self, layers: ResultLayers) -> Steps:
        keys, is_first = layers.shown(), not layers.has_been_shown
        if is_played() and (is_first or keys == [MODEL] != layers.last_shown):
            skip_the_old()
        layers.last_shown = keys
        layers.follow()
        is_back = self.cover.is_new or layers is not self.current
        self.cover.make_way(layers.scan, is_back)
        self._switch(layers)
        yield from self._complete(layers)
        if self._special not in (None, (layers, *keys[:1])):
            yield from self.leave_special()
        if is_back and not (is_first or self._special or navigation.is_in_view(layers)):
            navigation.frame_result(layers)
        if keys in ([MOSAIC], [MODEL]):
            yield from self._enter_special(layers, keys[0])
        else:
            if missing := [key for key in keys if key not in layers]:
                yield from in_turns(partial(layers.make, key) for key in missing)
                yield None
            covering, toggled = self._scans_over(layers), [layers.get(key) for key in keys]
            with self._toggling(toggled):
                self._hide_results(toggled)
                self.cover.restore(keep_hidden=covering)
                self.cover.hide(covering)
                for key in layers.has_been_shown & set(keys) & set(layers):
                    if not layers[key].visible:
                        layers[key].visible = True
            if is_first:
                navigation.frame_result(layers)
        hidden = [key for key in keys if key in layers and not layers[key].visible]
        for key in hidden:
            layers[key].visible = True
        if new := set(hidden) - layers.has_been_shown:  # their shaders are yet to be compiled
            layers.has_been_shown |= new
            yield None
        self._write_words()
        selection = self.viewer.layers.selection
        if "brush" in keys and "brush" in layers:
            selection.active = brush = layers["brush"]
            if brush.selected_label != layers.state.brush or brush.mode == "pan_zoom":
                brush.selected_label, brush.mode = layers.state.brush, "paint"
        elif not selection or (layers.key_of(selection.active) and not selection.active.visible):
            # For napari's controls, of which the scan's window is the most wanted.
            shown = (layers.scan, *map(layers.get, keys))
            selection.active = next((one for one in shown if one and one.visible), None)

    def _complete(self, layers: ResultLayers) -> Steps:
        for work in layers.work_out():
            yield work
            if layers in self.results:
                layers.follow()

    def _toggling(self, shown: Sequence[Layer | None]) -> Any:
        """Have napari rebuild its scene once, and not for each layer that is shown or hidden."""
        ours = (layer for each in self.results for layer in each.values())
        if not is_played() or sum(layer.visible != (layer in shown) for layer in ours) < 2:
            return nullcontext()
        skip_the_old()  # a batch ends with a collection
        return self.viewer.layers.batched_update()

    def _hide_results(self, shown: Sequence[Layer]) -> None:
        for layer in (layer for each in self.results for layer in each.values()):
            self.cover.forget(layer)
            if layer.visible and layer not in shown:
                layer.visible = False

    def _switch(self, layers: ResultLayers | None) -> None:
        if layers is not self.current:
            self.current = layers
            self.switched.emit()

    def _scans_over(self, layers: ResultLayers) -> list[Layer]:
        """The other scans that would hide this result, or be taken for its anatomy."""
        return self.cover.over(layers.scan, [each.scan for each in self.results])

    @property
    def in_slices(self) -> list[Layer]:
        """The layers that a slice shows, though the grid or the model may have the canvas."""
        if self._special is None:
            return [layer for layer in self.viewer.layers if layer.visible]
        layers = self._special[0]
        shown = [layers.get(key) for key in layers.shown(in_slices=True)]
        shown += [layer for layer in self.cover.hidden if layer not in self._scans_over(layers)]
        return [layer for layer in self.viewer.layers if layer in shown]

    # The grid and 3-D

    def _enter_special(self, layers: ResultLayers, key: str) -> Steps:
        viewer, state = self.viewer, layers.state
        if key == MODEL and layers.model[0] is not (labels := state.result.labels):
            work = partial(_build_model, state.result, layers.placement, state.tour)
            layers.model = labels, (yield work)
        if self._special is None:
            self._special, self._on_screen = (layers, key), None
            with self._toggling([]):
                self._hide_results([])
                self.cover.hide(viewer.layers)
            if key == MODEL:
                camera = viewer.scene.camera
                self._before_3d = viewer.dims.order, camera.center, camera.zoom
                yield None
                viewer.dims.order = tuple(range(viewer.dims.ndim))  # any other may be mirrored
            self._set_ndisplay(3 if key == MODEL else 2)
            yield None
        is_new, cut = key not in layers, self._on_screen and self._on_screen[0]
        self._on_screen = None
        self._refresh_special()
        if key == MODEL and (is_new or cut != state.cut):
            navigation.face_cut(viewer, state.cut, layers.extent)
        if is_new:
            yield None

    def _refresh_special(self) -> None:
        if self._special is None:
            return
        (layers, key), dims, camera = self._special, self.viewer.dims, self.viewer.scene.camera
        cut = layers.state.cut
        if key == MODEL:
            view = cut, cut and dims.point[PLANES.index(cut) - 3]
        else:
            view = dims.point, (dims.order, camera.center, camera.zoom, self.viewer.canvas.size)
        if view != self._on_screen:
            self._on_screen = view
            show_mosaic(layers) if key == MOSAIC else _show_model(layers)

    def leave_special(self) -> Steps:
        """Take the grid or the model off the canvas."""
        if self._special is None:
            return
        (layers, key), self._special, dims = self._special, None, self.viewer.dims
        if key == MOSAIC and key in layers:
            fold_mosaic(layers)
            layers[key].visible = False
            yield None
        elif key == MODEL:
            layers.has_been_shown.discard(key)
            layers.remove(key)  # napari cannot save a folder of layers with a surface among them
            order, center, zoom = self._before_3d
            self._set_ndisplay(2)
            dims.order = order if len(order) == dims.ndim else dims.order
            self.viewer.scene.camera.center, self.viewer.scene.camera.zoom = center, zoom
            yield None

    def _set_ndisplay(self, ndisplay: int) -> None:
        dims, point = self.viewer.dims, self.viewer.dims.point
        dims.ndisplay = ndisplay
        dims.point = point  # napari would take the slice from the camera

    def _follow_view(self) -> None:
        if not self._is_stepping and self._drawing is None:
            self._is_stepping = True
            try:
                self._refresh_special()
            finally:
                self._is_stepping = False

    def show_plane(self, plane: str) -> None:
        """Slice across one of the last three axes."""
        navigation.show_plane(self.viewer, plane, self.current.extent if self.current else None)

    # What the user does in napari

    def _on_mouse(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        if self._special is None:
            yield from navigation.follow_click(viewer, event)

    def _on_changed(self, layers: ResultLayers) -> None:
        if layers is self.current and layers and not (self.preview or self._is_stepping):
            is_other = layers.shown() != layers.last_shown
            if self._special or is_other or self._drawing or self.cover.is_new:
                self.draw(layers)
                return
        layers.follow()
        self._annotate()
        play(self._complete(layers))

    def _on_toggled(self, layers: ResultLayers) -> None:
        if not self._is_stepping:
            layers.follow()
            self._write_words()

    def _on_inserted(self) -> None:
        first, *others = self.viewer.layers
        # A scan of one coronal or sagittal slice would be a line in the axial view.
        if not others and first.axis_labels == PLANES and 1 in first.data.shape[1:3]:
            self.show_plane(PLANES[first.data.shape.index(1)])
        self._mark_sides()

    def _on_selected(self, event: Any) -> None:
        layer, listed = event.value, self.viewer.layers
        if layer is None or self._is_stepping or any(one.is_adding for one in self.results):
            return
        # A drawing may add layers, which corrupts Qt's list while it takes one away. Qt hears of
        # that before any plugin can, so only napari's own flag tells of its first half.
        if self._is_removing or listed.events.removing._emitting:
            return
        owners = [one for one in self.results if one.key_of(layer) or one.scan is layer]
        if owners and (self.cover.is_new or self.current not in owners):
            self.draw(self.current if self.current in owners else owners[-1])

    def _on_removing(self) -> None:
        self._is_removing = True
        if not self._is_stepping:
            collect_all_again()

    def _on_removed(self, event: Any) -> None:
        layer, self._is_removing = event.value, False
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
            self._special = self._drawing = None
            self.cover.restore()
            self._switch(self.results[-1] if self.results else None)
        self._annotate()

    def _on_ndisplay(self) -> None:
        if self._special and not self._is_stepping:
            layers, key = self._special
            if (key == MODEL) != (self.viewer.dims.ndisplay == 3):
                layers.state.show_slices()

    def _hide_too_large(self) -> None:
        for layer in self.viewer.layers if self.viewer.dims.ndisplay == 3 else ():
            if layer.visible and self.owner(layer) and is_large(layer.data):
                layer.visible = False
                show_info("A result that is too large for a 3-D view has been hidden.")

    # Words

    def _annotate(self) -> None:
        if not self._is_stepping:
            self._write_words()

    def _write_words(self) -> None:
        """Say what the topmost result on the canvas shows, and name its colours."""
        visible = [layer for layer in self.viewer.layers if layer.visible]
        layers = next(filter(None, map(self.owner, reversed(visible))), None)
        keys = list(filter(None, map(layers.key_of, visible))) if layers else []
        self.caption = caption_of(layers.state, keys) if layers else ""
        self.legend = legend_of(layers.state, keys) if layers else []
        self._mark_sides()

    def sides(self, axes: Sequence[int] | None = None) -> list[str]:
        """`sides_of` the viewer, but none where a result's anatomy contradicts its file's sides."""
        results = (layers.state.result for layers in self.results)
        if any(result.anatomy and not result.sides_known for result in results):
            return [""] * 4
        return sides_of(self.viewer, axes)

    def _mark_sides(self) -> None:
        mark_sides(self.viewer, self.sides())
        self.annotated.emit()


def _meshes() -> Any:
    """It loads SciPy's and scikit-image's compiled modules, which a worker does first."""
    return resolve_name("napari_quorum.viewer.scene.meshes")


def _build_model(*arguments: Any) -> Any:
    return _meshes().build_model(*arguments)


def _show_model(layers: ResultLayers) -> None:
    _meshes().show_model(layers)
