"""Of all the layers of a viewer's results, one is on the canvas at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from napari.layers import Layer
from napari.utils.notifications import show_info

from napari_quorum.viewer.captions import caption_of, legend_of

if TYPE_CHECKING:
    from napari_quorum.viewer.display import Display
    from napari_quorum.viewer.workspace import Workspace


class Spotlight:
    """Shows what a result asks for, hides the rest, and follows napari's own buttons."""

    def __init__(self, workspace: "Workspace") -> None:
        self._workspace, self._viewer, self._stage = workspace, workspace.viewer, workspace.stage
        self._is_moving = False
        self._viewer.canvas.grid.events.enabled.connect(self._on_layout)
        self._viewer.dims.events.ndisplay.connect(self._on_layout)
        self._viewer.dims.events.ndisplay.connect(self._before_3d, position="first")

    def move_to(self, view: "Display", layers: Sequence[Layer]) -> None:
        """Make ``layers`` the only ones of any result on the canvas, as ``view`` wants them."""
        self._is_moving = True
        try:
            self._move(view, layers)
        finally:
            self._is_moving = False
        self._workspace.set_current(view)
        self.annotate()
        self._select_shown()

    def annotate(self, _event: Any = None) -> None:
        """Caption the topmost visible layer of any result."""
        if self._is_moving:
            return
        caption, legend = "", []
        if (shown := self._topmost()) is not None:
            view, key = shown
            caption = "" if view.showing == "grid" else caption_of(view, key)
            legend = legend_of(view, key)
        self._stage.caption(caption)
        self._stage.legend(legend)

    def _select_shown(self) -> None:
        """Select the shown layer in place of a hidden one of its result, for napari's controls."""
        selection = self._viewer.layers.selection
        if (shown := self._topmost()) is not None:
            view, key = shown
            if view.layers.key_of(selection.active) and not selection.active.visible:
                selection.active = view.layers[key]

    def _move(self, view: "Display", layers: Sequence[Layer]) -> None:
        in_3d = [each for each in self._workspace.views if _is_in_3d(each)]
        if in_3d == [view] and view.showing == "3-D":
            return  # and the camera stays as the user has turned it
        self._stage.leave_grid()
        for each in self._workspace.views:
            if each is not view and each.showing in ("grid", "3-D"):
                each.showing = "diversity"
            for layer in each.layers.values():
                self._stage.forget(layer)
                if layer.visible and layer not in layers:
                    layer.visible = False
        if in_3d or view.showing == "grid":
            self._viewer.dims.ndisplay = 2
            self._viewer.fit_to_view()
        if view.showing == "grid":
            self._stage.show_grid(layers)
        elif view.showing == "3-D":
            self._stage.show_volume(layers)
        else:
            covering = self._scans_over(view)
            self._stage.restore(keep_hidden=covering)
            self._stage.hide(covering)
            for layer in layers:
                if not layer.visible:
                    layer.visible = True

    def _topmost(self) -> "tuple[Display, str] | None":
        for layer in reversed(self._viewer.layers):
            if layer.visible and (view := self._workspace.owner(layer)) is not None:
                return view, str(view.layers.key_of(layer))
        return None

    def _scans_over(self, view: "Display") -> list[Layer]:
        """The other results' scans that would cover the anatomy of ``view``."""
        if view.source is None:
            return []
        # Slicing napari's own list would make another list that listens to every layer.
        layers, scans = list(self._viewer.layers), [each.source for each in self._workspace.views]
        return [layer for layer in layers[layers.index(view.source) + 1 :] if layer in scans]

    def _on_layout(self) -> None:
        is_on = {"grid": self._viewer.canvas.grid.enabled, "3-D": self._viewer.dims.ndisplay == 3}
        for view in () if self._is_moving else self._workspace.views:
            if not is_on.get(view.showing, True):
                view.show_slices()

    def _before_3d(self) -> None:
        for view in self._workspace.views if self._viewer.dims.ndisplay == 3 else ():
            for layer in view.layers.too_large_for_3d():
                layer.visible = False
                show_info("A result that is too large for a 3-D view has been hidden.")


def _is_in_3d(view: "Display") -> bool:
    return "unhealthy" in view.layers and bool(view.layers["unhealthy"].visible)
