"""The object that keeps track of the results in one viewer. Widgets and docks share it."""

import dataclasses
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary, ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.settings import get_settings
from napari.utils.notifications import show_info
from psygnal import Signal

from napari_quorum.analysis.whole import is_large
from napari_quorum.core.arrays import is_lazy
from napari_quorum.core.volume import Volume
from napari_quorum.store.scans import recall
from napari_quorum.viewer.scene import navigation
from napari_quorum.viewer.scene.canvas import Canvas
from napari_quorum.viewer.scene.placement import GRID, Placement, voxels_of
from napari_quorum.viewer.scene.scans import scan_layer, shows
from napari_quorum.viewer.state.history import Histories
from napari_quorum.viewer.state.steps import Steps, play, with_redraws

if TYPE_CHECKING:
    from napari_quorum.api.result import Result
    from napari_quorum.viewer.view import ResultView

SAVED = "quorum_saved"
"""The key of a layer's metadata in which the reader passes (result, key, scan, is_last)."""

PLUGIN = "napari-quorum"

KEYS: dict[str, tuple[Any, ...]] = {
    ",": ("step", -1),
    ".": ("step", 1),
    "N": ("next_place", 1),
    "Shift-N": ("next_place", -1),
    "H": ("toggle_labels",),
    "T": ("take",),
    "K": ("keep",),
    "U": ("undo",),
    "Shift-U": ("redo",),
}
"""For each key, the method of the current view that it calls, and the arguments."""
STUDY_KEYS = {
    "PageUp": ("step", -1),
    "PageDown": ("step", 1),
    "Shift-P": ("decide", "pass"),
    "Shift-F": ("decide", "fail"),
}

_ASYNC_HINT = (
    "This image is read from disk slice by slice. To keep the window responsive, tick "
    "'Render Layers Asynchronously' under Preferences > Experimental."
)

_BY_VIEWER: "WeakValueDictionary[int, Workspace]" = WeakValueDictionary()


class Workspace:
    """The results in a viewer, and which of them the metrics dock shows."""

    changed = Signal()
    """Another result is current, or a result's ensemble, corrections or scores have changed."""
    displayed = Signal()
    """Another map, member or style is shown."""
    layers_changed = Signal()
    """A layer was added, removed or renamed, and the results have been updated for it."""
    hovered = Signal()
    painted = Signal()
    """A stroke of a result's brush has ended."""
    exam_opened = Signal(object)
    """These layers were opened as the series of one exam. The one with the finest grid is first."""
    reviewed = Signal()
    """Another study or subject is on screen, or there is a new verdict."""
    view_key = Signal(object)
    """A key asks for a call on the current view. A dock makes it, with slow parts in a worker."""
    study_key = Signal(object)
    """A key asks for a call on the review."""
    closing = Signal()
    """The window is about to close, so a dock must hand over what was typed into it."""

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer, self.canvas = viewer, Canvas(viewer)
        self.review: Any = None
        """The `Review` of the study that is open."""
        self._histories: list[tuple[Hashable, Histories]] = []
        """For every scan that was shown, what identifies it and its corrections."""
        self._has_opened_planes = self._has_given_hint = False
        self.canvas.switched.connect(self.changed)
        self.canvas.clicked.connect(self._on_click)
        self.canvas.entered_3d.connect(self._on_3d)
        viewer.layers.events.inserted.connect(self._on_inserted)
        for event in (viewer.layers.events.removed, viewer.layers.events.renamed):
            event.connect(self._on_layers, position="last")
        # napari holds a partial strongly, so this keeps the workspace alive as long as the viewer.
        viewer.cursor.events.position.connect(partial(Workspace._on_cursor, self))
        for key, call in (KEYS | STUDY_KEYS).items():
            with suppress(ValueError):  # The user has bound the key to something else.
                viewer.bind_key(key, partial(_press, call=call, in_study=key in STUDY_KEYS))
        for layer in list(viewer.layers):
            self._adopt(layer)

    @staticmethod
    def of(viewer: ViewerModel) -> "Workspace":
        """Get or make the workspace of a viewer, or of the proxy that napari gives to widgets."""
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

    def histories_of(self, scan: Hashable) -> Histories:
        """Get the corrections that were last made on a scan, even if its layers are gone."""
        for known, histories in reversed(self._histories):
            if known == scan:
                return histories
        self._histories.append((scan, histories := Histories()))
        return histories

    @property
    def unsaved(self) -> list[str]:
        """The names of the scans whose corrections have not been saved anywhere."""
        every = (history for _, histories in self._histories for history in histories.values())
        return sorted({history.name for history in every if history.would_be_lost})

    def finish(self) -> None:
        """Apply every stroke, and wait until a study's corrections and verdicts are written."""
        self.closing.emit()
        for view in self.views:
            view.finish_edits()
        if self.review is not None:
            self.review.wait()

    def press(self, *call: Any, in_study: bool = False) -> None:
        """Call a method of the current view or of the review, given its name and arguments."""
        target = self.review if in_study else self.current
        signal = self.study_key if in_study else self.view_key
        if target is not None and len(signal):
            signal.emit(methodcaller(*call))
        elif target is not None:  # No dock is open.
            methodcaller(*call)(target)

    def add_result(
        self,
        result: "Result",
        *,
        source: Layer | None = None,
        placement: Placement | None = None,
        into: "ResultView | None" = None,
        replace: bool = True,
    ) -> "ResultView":
        """Put a result on the canvas, in place of an earlier run of that scan. `complete` follows.

        ``source`` is the layer of the scan. If the result holds its scan, that layer is found or
        added. Without a scan, ``placement`` says where the result lies, and ``into`` says which
        view it replaces. The scan's corrections carry over. With ``replace=False``, as for a saved
        run, the result goes beside any other and has only its own corrections.
        """
        if into is None and source is None and result.source is not None:
            source = self.show_scan(result.source)
        if source is not None:
            placement = dataclasses.replace(Placement.of_layer(source), grid=result.grid)
        view = into if into in self.views else self._view_of(result, source if replace else None)
        if view is not None and view.full.grid.shape != result.grid.shape:
            view.close()
            view = None
        if view is None:
            placement = placement or Placement.of_grid(result.grid)
            view = self._new_view(result, placement, source, resumes=replace and source is not None)
            is_3d = self.viewer.dims.ndisplay == 3 and view.has_3d_view
            view.show("3-D" if is_3d else view.showing)
        else:
            view.finish_edits()
            view.layers.move(placement or view.layers.placement)
            view.set_run(result)
        return view

    def complete(self, view: "ResultView") -> Steps:
        """Open the docks and add the result's other layers, with redraws between the steps."""
        yield None
        if view in self.views and hasattr(self.viewer, "window"):
            is_3d = min((*view.result.grid.shape, 1)[:3]) > 1
            # The other planes of a lazy result would each read many of its chunks.
            if is_3d and not view.result.is_lazy and not self._has_opened_planes:
                self._has_opened_planes = True  # If the user closes the dock, it stays closed.
                self.open_dock("Planes")
                yield None
                navigation.frame(self.viewer, view.layers.extent)
            self.open_dock()
            yield None
        yield from with_redraws(partial(self._make, view, key) for key in view.layers.missing())

    def _make(self, view: "ResultView", key: str) -> None:
        if view in self.views and key in view.layers.missing():
            view.layers.make(key)

    def open_dock(self, name: str = "Metrics") -> Any:
        """Bring a dock to the front and return its widget, if the viewer has a window."""
        if not hasattr(self.viewer, "window"):
            return None
        dock, widget = self.viewer.window.add_plugin_dock_widget(PLUGIN, name)
        dock.show()
        dock.raise_()
        return widget

    def _new_view(
        self, result: "Result", placement: Placement, source: Layer | None, resumes: bool = False
    ) -> "ResultView":
        """Make a view. With ``resumes``, it gets the earlier corrections of its scan."""
        from napari_quorum.viewer.view import ResultView  # It imports Numba, which is slow.

        view = ResultView(result, self, placement)
        view.layers.scan = source
        scan = result.source.fingerprint if result.source else result.origin.scan
        identity = scan or ref(view if source is None else source)
        earlier = self.histories_of(identity) if resumes else None
        # If an open view has these corrections, it shows another volume of the same file.
        if earlier is not None and all(other.histories is not earlier for other in self.views):
            view.resume(earlier)
        else:
            self._histories.append((identity, view.histories))
        self.canvas.name_layers()
        view.changed.connect(self.changed)
        view.displayed.connect(self.displayed)
        return view

    def _view_of(self, result: "Result", source: Layer | None) -> "ResultView | None":
        for view in self.views:
            if (source is not None and view.source is source) or result in (view.full, view.result):
                return view
        return None

    def layer_of(self, scan: Volume) -> Layer | None:
        """Find the topmost layer that holds exactly a scan's voxels."""
        for layer in reversed(self.viewer.layers):
            if isinstance(layer, Image) and not self.canvas.is_ours(layer) and shows(layer, scan):
                return layer
        return None

    def show_scan(self, scan: Volume) -> Layer:
        """Find the layer of a scan, or add one."""
        return self.layer_of(scan) or self.viewer.add_layer(Layer.create(*scan_layer(scan)))

    def _adopt(self, layer: Layer) -> None:
        """Give a layer from the reader to its result's view. The last layer completes the view."""
        if SAVED not in layer.metadata:
            return
        result, key, scan, is_last = layer.metadata.pop(SAVED)
        if (view := self._view_of(result, None)) is None:
            view = self._new_view(result, Placement.of_layer(layer), None)
        view.layers.adopt(key, layer)
        view.layers.is_adding = not is_last
        if is_last:
            view.layers.scan = scan and self.layer_of(scan)
            view.show(view.showing)
            play(self.complete(view))
            if (truth := recall(result.origin.truth)) is not None:
                view.set_truth(truth)

    def _on_inserted(self, event: Any) -> None:
        layer = event.value
        self._adopt(layer)
        if GRID in layer.metadata:
            is_users = not self.canvas.is_ours(layer)
            if is_users and isinstance(layer, Labels) and _is_read_only(layer.data):
                layer.data = layer.data.copy("K")  # It was converted from a result's layer.
            is_slow = is_large if is_users else is_lazy
            if hasattr(self.viewer, "window") and is_slow(voxels_of(layer)):
                self._suggest_async_slicing()
        self._on_layers(event)

    def _on_layers(self, event: Any) -> None:
        if event.type != "renamed" or not self.canvas.is_ours(self.viewer.layers[event.index]):
            self.canvas.name_layers()
        self.layers_changed.emit()

    def _suggest_async_slicing(self) -> None:
        """Name napari's preference once. It affects every plugin, so it is the user's to set."""
        if not self._has_given_hint and not get_settings().experimental.async_:
            self._has_given_hint = True
            show_info(_ASYNC_HINT)

    def _on_click(self) -> None:
        if self.current is not None and self.current.picks_lesions:
            self.press("toggle_lesion")

    def _on_3d(self) -> None:
        self.press("show", "3-D")

    def _on_cursor(self, _event: Any = None) -> None:
        self.hovered.emit()


def _is_read_only(data: Any) -> bool:
    return isinstance(data, np.ndarray) and not data.flags.writeable


def _press(viewer: ViewerModel, call: tuple[Any, ...], in_study: bool) -> None:
    Workspace.of(viewer).press(*call, in_study=in_study)
