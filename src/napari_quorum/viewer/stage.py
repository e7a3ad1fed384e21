"""The canvas as a whole: its plane, its grid, 3-D, and the words drawn on it."""

import textwrap
from collections.abc import Iterable, Sequence

from napari.components import ViewerModel
from napari.components.overlays import TextOverlay
from napari.layers import Layer

from napari_quorum.viewer.placement import GRID, PLANES

_ORDERS = dict(zip(PLANES, [(0, 1, 2), (1, 0, 2), (2, 0, 1)], strict=True))
_CAPTION_WIDTH = 52
_SIDES = ("SI", "AP", "RL")
"""The low and the high end of each axis of the viewer."""


class Stage:
    """What the results in one viewer share."""

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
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
        self._mark_sides()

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

    def show_volume(self, layers: Sequence[Layer]) -> None:
        """Render ``layers`` alone in 3-D, seen from the left."""
        self.hide_all_but(layers)
        dims = self.viewer.dims
        dims.order = tuple(range(dims.ndim))  # any other order may be a mirror image
        dims.ndisplay = 3
        for layer in layers:
            layer.visible = True
        self.viewer.scene.camera.set_view_direction((0.15, 0.3, -0.95), (-1, 0, 0))
        self.viewer.fit_to_view()

    def show_grid(self, layers: Sequence[Layer]) -> None:
        """Give each of ``layers`` a titled cell."""
        grid = self.viewer.canvas.grid
        self.hide_all_but(layers)
        self._titled = list(layers)
        for layer in layers:
            layer.visible = layer.name_overlay.visible = True
        grid.stride, grid.shape, grid.enabled = 1, (-1, -1), True
        self.viewer.fit_to_view()

    def hide_all_but(self, layers: Sequence[Layer]) -> None:
        """Hide the other layers until `restore`."""
        self.hide(layer for layer in self.viewer.layers if layer not in layers)

    def hide(self, layers: Iterable[Layer]) -> None:
        """Hide layers until `restore`."""
        for layer in layers:
            if layer.visible:
                layer.visible = False
                self._hidden.append(layer)

    def leave_grid(self) -> None:
        """Undo `show_grid`, but for what it hid."""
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

    def forget(self, layer: Layer) -> None:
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

    def caption(self, text: str) -> None:
        """Say what is shown."""
        lines = (textwrap.fill(line, _CAPTION_WIDTH) for line in text.splitlines())
        self._write("caption", "\n".join(lines), "top_left")

    def legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """Name the colours that are shown; an entry is words and a colour."""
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
