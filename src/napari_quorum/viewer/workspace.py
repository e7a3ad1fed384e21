"""The one object in each viewer that knows its results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Volume
from napari_quorum.viewer.layers import Layers
from napari_quorum.viewer.placement import Placement
from napari_quorum.viewer.scans import scan_layer, shows
from napari_quorum.viewer.spotlight import Spotlight
from napari_quorum.viewer.stage import Stage

if TYPE_CHECKING:
    from napari_quorum.api.result import Result
    from napari_quorum.viewer.display import Display
    from napari_quorum.viewer.view import ResultView

SAVED = "quorum_saved"
"""The key of a layer's metadata under which the reader hands over (result, key, scan)."""

PLUGIN = "napari-quorum"


class Workspace:
    """The results in a viewer, and which of them the metrics dock shows."""

    changed = Signal()
    """Another result is current, or a result's figures have changed."""
    displayed = Signal()
    """Another map, member or style is shown."""
    layers_changed = Signal()
    """A layer was added, removed or renamed, and the results know of it."""
    hovered = Signal()

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
        self.stage = Stage(viewer)
        self.views: list[ResultView] = []
        self.current: ResultView | None = None
        self.preview: Layers | None = None
        self.spotlight = Spotlight(self)
        self._selecting = False
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.layers.events.renamed.connect(self._on_renamed)
        viewer.layers.selection.events.active.connect(self._on_selected)
        # napari holds a method weakly but a partial strongly: this ties our life to the viewer's.
        viewer.cursor.events.position.connect(partial(Workspace._on_cursor, self))
        for key, by in {",": -1, ".": 1}.items():
            with suppress(ValueError):  # the user has bound it to something else
                viewer.bind_key(key, partial(_step, by=by))
        for layer in list(viewer.layers):
            self._adopt(layer)

    @classmethod
    def of(cls, viewer: ViewerModel) -> Self:
        """The workspace of a viewer, or of the proxy for it that napari gives to widgets."""
        viewer = getattr(viewer, "__wrapped__", viewer)
        for callback in viewer.cursor.events.position.callbacks:
            if isinstance(callback, partial) and callback.func is cls._on_cursor:
                found: Self = callback.args[0]
                return found
        return cls(viewer)

    def show(self, result: "Result", **where: Any) -> "ResultView":
        """Show a result with all its layers and the dock; ``where`` is as for `place`."""
        view = self.place(result, **where)
        for _ in self.complete(view):
            pass
        return view

    def place(
        self,
        result: "Result",
        *,
        source: Layer | None = None,
        placement: Placement | None = None,
        into: "ResultView | None" = None,
    ) -> "ResultView":
        """Put a result's first map on the canvas, in place of an earlier run of that scan.

        ``source`` is the layer of the scan, which is found or added if the result has its scan.
        Without a scan, ``placement`` says where it lies and ``into`` which view it replaces.
        """
        if into is None and source is None and result.source is not None:
            source = self._layer_of(result.source)
            if source is None:
                source = self.viewer.add_layer(Layer.create(*scan_layer(result.source)))
        if source is not None:
            placement = replace(Placement.of_layer(source), grid=result.grid)
        view = into if into in self.views else self._view_of(result, source)
        if view is not None and view.full.grid.shape != result.grid.shape:
            view.close()
            view = None
        if view is None:
            view = self._new_view(result, placement or Placement.of_grid(result.grid), source)
            view.show("diversity")
            self.viewer.layers.selection.active = view.layers["diversity"]
        else:
            view.set_run(result, placement)
        return view

    def complete(self, view: "ResultView") -> Iterator[None]:
        """Open the dock and add the other layers, with pauses in which a window can redraw."""
        yield
        if view in self.views:
            self.open_dock()
        for index, key in enumerate(view.missing_layers()):
            if index % 2 == 0:  # a redraw costs as much as a layer
                yield
            if view in self.views and key in view.missing_layers():
                view.layer(key)

    def open_dock(self) -> None:
        """Bring the metrics dock to the front, if the viewer has a window."""
        if hasattr(self.viewer, "window"):
            dock, _ = self.viewer.window.add_plugin_dock_widget(PLUGIN, "Metrics")
            dock.show()
            dock.raise_()

    def set_current(self, view: "Display | None") -> None:
        """Turn the dock to a result."""
        if view is not self.current:
            self.current = next((each for each in self.views if each is view), None)
            self.changed.emit()

    def owner(self, layer: Layer) -> "ResultView | None":
        """The view that a layer belongs to."""
        return next((view for view in self.views if view.layers.key_of(layer)), None)

    def is_ours(self, layer: Layer) -> bool:
        """Whether a layer belongs to a result or to the preview, and not to the user."""
        return bool(self.owner(layer) or (self.preview and self.preview.key_of(layer)))

    def add_editable(self, labels: Array, placement: Placement, **look: Any) -> Labels:
        """Add a Labels layer that is the user's own, from an array on a grid."""
        return self.viewer.add_labels(placement.to_layer(labels), **placement.arguments(), **look)

    @contextmanager
    def keeping_selection(self) -> Iterator[None]:
        """Undo napari's selecting of each new layer."""
        selection = self.viewer.layers.selection
        selected, self._selecting = selection.active, True
        try:
            yield
            if selected in self.viewer.layers:
                selection.active = selected
        finally:
            self._selecting = False

    def drop(self, view: "ResultView") -> None:
        """Forget a view, and with it its arrays."""
        if view in self.views:
            self.views.remove(view)
            if view.showing in ("grid", "3-D"):
                self.stage.leave_grid()
                self.stage.restore()
        if view is self.current:
            self.set_current(self.views[-1] if self.views else None)

    def _new_view(
        self, result: "Result", placement: Placement, source: Layer | None
    ) -> "ResultView":
        from napari_quorum.viewer.view import ResultView  # which loads Numba

        view = ResultView(self, result, placement)
        view.source = source
        self.views.append(view)
        return view

    def _view_of(self, result: "Result", source: Layer | None) -> "ResultView | None":
        for view in self.views:
            if (source is not None and view.source is source) or result in (view.full, view.result):
                return view
        return None

    def _layer_of(self, scan: Volume) -> Layer | None:
        images = (one for one in reversed(self.viewer.layers) if isinstance(one, Image))
        return next((one for one in images if not self.is_ours(one) and shows(one, scan)), None)

    def _adopt(self, layer: Layer) -> None:
        if SAVED not in layer.metadata:
            return
        result, key, scan = layer.metadata.pop(SAVED)
        if (view := self._view_of(result, None)) is None:
            view = self._new_view(result, Placement.of_layer(layer), None)
        view.adopt(key, layer)
        if key == "diversity":  # the last to arrive
            view.source = scan and self._layer_of(scan)
            view.show(key)
            self.open_dock()

    def _on_inserted(self, event: Any) -> None:
        self._adopt(event.value)
        self.layers_changed.emit()

    def _on_renamed(self) -> None:
        self.layers_changed.emit()

    def _on_removed(self, event: Any) -> None:
        layer = event.value
        self.stage.forget(layer)
        for view in list(self.views):
            if view.source is layer:
                view.source = None
            if view.truth is layer:
                view.truth = view.evaluation = None
                self.changed.emit()
            if (key := view.layers.key_of(layer)) is not None:
                view.layers.forget(key)
                if not view.layers:
                    self.drop(view)
        if self.preview and (key := self.preview.key_of(layer)) is not None:
            self.preview.forget(key)
        self.spotlight.annotate()
        self.layers_changed.emit()

    def _on_selected(self, event: Any) -> None:
        layer = event.value
        if layer is not None and not self._selecting:
            views = [self.owner(layer), *(view for view in self.views if view.source is layer)]
            self.set_current(next(filter(None, views), self.current))

    def _on_cursor(self, _event: Any = None) -> None:
        self.hovered.emit()


def _step(viewer: ViewerModel, by: int) -> None:
    if (view := Workspace.of(viewer).current) is not None:
        view.step(by)
