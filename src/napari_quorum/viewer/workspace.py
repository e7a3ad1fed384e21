"""The one object in each viewer that knows its results."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_quorum.core.volume import Volume
from napari_quorum.viewer.scene.canvas import Canvas
from napari_quorum.viewer.scene.placement import GRID, Placement
from napari_quorum.viewer.scene.scans import scan_layer, shows

if TYPE_CHECKING:
    from napari_quorum.api.result import Result
    from napari_quorum.viewer.view import ResultView

SAVED = "quorum_saved"
"""The key of a layer's metadata under which the reader hands over (result, key, scan)."""

PLUGIN = "napari-quorum"

_BY_VIEWER: "WeakValueDictionary[int, Workspace]" = WeakValueDictionary()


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
        self.viewer, self.canvas = viewer, Canvas(viewer)
        self.canvas.switched.connect(self.changed)
        viewer.layers.events.inserted.connect(self._on_inserted)
        for event in (viewer.layers.events.removed, viewer.layers.events.renamed):
            event.connect(self._on_layers, position="last")
        # napari holds a method weakly but a partial strongly: this ties our life to the viewer's.
        viewer.cursor.events.position.connect(partial(Workspace._on_cursor, self))
        for key, by in {",": -1, ".": 1}.items():
            with suppress(ValueError):  # the user has bound it to something else
                viewer.bind_key(key, partial(_step, by=by))
        for layer in list(viewer.layers):
            self._adopt(layer)

    @staticmethod
    def of(viewer: ViewerModel) -> "Workspace":
        """The workspace of a viewer, or of the proxy for it that napari gives to widgets."""
        viewer = getattr(viewer, "__wrapped__", viewer)
        return _BY_VIEWER.get(id(viewer)) or _BY_VIEWER.setdefault(id(viewer), Workspace(viewer))

    @property
    def views(self) -> "list[ResultView]":
        """All the results in the viewer."""
        return [cast("ResultView", layers.state) for layers in self.canvas.results]

    @property
    def current(self) -> "ResultView | None":
        """The result on the canvas and in the dock."""
        return next((view for view in self.views if view.layers is self.canvas.current), None)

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
            view.layers.move(placement or view.layers.placement)
            view.set_run(result)
        return view

    def complete(self, view: "ResultView") -> Iterator[None]:
        """Open the dock and add the other layers, with pauses in which a window can redraw."""
        yield
        if view in self.views:
            self.open_dock()
        for index, key in enumerate(view.layers.missing()):
            if index % 2 == 0:  # a redraw costs as much as a layer
                yield
            if view in self.views and key in view.layers.missing():
                view.layers.make(key)

    def open_dock(self) -> None:
        """Bring the metrics dock to the front, if the viewer has a window."""
        if hasattr(self.viewer, "window"):
            dock, _ = self.viewer.window.add_plugin_dock_widget(PLUGIN, "Metrics")
            dock.show()
            dock.raise_()

    def _new_view(
        self, result: "Result", placement: Placement, source: Layer | None
    ) -> "ResultView":
        from napari_quorum.viewer.view import ResultView  # which loads Numba

        view = ResultView(result, self.canvas, placement)
        view.workspace, view.layers.scan = self, source
        view.changed.connect(self.changed)
        view.displayed.connect(self.displayed)
        return view

    def _view_of(self, result: "Result", source: Layer | None) -> "ResultView | None":
        for view in self.views:
            if (source is not None and view.source is source) or result in (view.full, view.result):
                return view
        return None

    def _layer_of(self, scan: Volume) -> Layer | None:
        images = (one for one in reversed(self.viewer.layers) if isinstance(one, Image))
        return next(
            (one for one in images if not self.canvas.is_ours(one) and shows(one, scan)), None
        )

    def _adopt(self, layer: Layer) -> None:
        if SAVED not in layer.metadata:
            return
        result, key, scan = layer.metadata.pop(SAVED)
        if (view := self._view_of(result, None)) is None:
            view = self._new_view(result, Placement.of_layer(layer), None)
        view.layers.adopt(key, layer)
        view.layers.is_adding = key != "diversity"
        if key == "diversity":  # the last to arrive
            view.layers.scan = scan and self._layer_of(scan)
            view.show(key)
            self.open_dock()

    def _on_inserted(self, event: Any) -> None:
        self._adopt(layer := event.value)
        is_copy = isinstance(layer, Labels) and GRID in layer.metadata
        if is_copy and not self.canvas.is_ours(layer) and _is_read_only(layer.data):
            layer.data = layer.data.copy("K")  # converted from a result's layer, to be painted
        self.layers_changed.emit()

    def _on_layers(self) -> None:
        self.layers_changed.emit()

    def _on_cursor(self, _event: Any = None) -> None:
        self.hovered.emit()


def _is_read_only(data: Any) -> bool:
    return isinstance(data, np.ndarray) and not data.flags.writeable


def _step(viewer: ViewerModel, by: int) -> None:
    if (view := Workspace.of(viewer).current) is not None:
        view.step(by)
