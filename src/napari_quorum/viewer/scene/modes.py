"""The modes of the canvas: slices, the grid of members, the answers at a place, and the 3-D view.

The canvas starts in `SliceMode`. Each other mode gives the whole canvas to one result. It is
entered only from `SliceMode`, and always returns to it.
"""

import operator
from functools import partial
from typing import Any

from napari.components import ViewerModel

from napari_quorum.viewer.scene import navigation
from napari_quorum.viewer.scene.answers import answers
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.looks import ANSWERS, GLOW, MODEL, MOSAIC
from napari_quorum.viewer.scene.mosaic import fold_picture, mosaic, show_picture
from napari_quorum.viewer.scene.placement import PLANES
from napari_quorum.viewer.state.steps import Steps


class SliceMode:
    """napari's usual canvas, where the maps of a result lie over its scan."""


class GridMode:
    """All members side by side, in one picture that is drawn again when the camera moves."""

    key, ndisplay, picture = MOSAIC, 2, staticmethod(mosaic)

    def __init__(self, layers: ResultLayers) -> None:
        self.layers = layers
        self._drawn_for: Any = None
        """The slice and the camera that the picture was last drawn for."""

    def draw(self) -> Steps:
        """Make the picture from the result as it is now."""
        _set_ndisplay(self.layers.viewer, 2)
        yield None
        self._drawn_for = None
        self.follow_view()

    def follow_view(self) -> None:
        """Make the picture again if the slice or the camera has moved."""
        viewer, camera = self.layers.viewer, self.layers.viewer.scene.camera
        view = viewer.dims.point, viewer.dims.order, camera.center, camera.zoom, viewer.canvas.size
        if view != self._drawn_for:
            self._drawn_for = view
            show_picture(self.layers, self.key, self.picture)

    def leave(self) -> None:
        """Take the picture off the canvas."""
        if self.key in self.layers:
            fold_picture(self.layers, self.key)
            self.layers[self.key].visible = False


class AnswersMode(GridMode):
    """The answers at a place, side by side."""

    key, picture = ANSWERS, staticmethod(answers)
    _place: Any = None

    def draw(self) -> Steps:
        if "place" in self.layers.shown(in_slices=True):  # The other planes show it.
            self.layers.make("place")
        if (place := self.layers.state.place) is not None and place is not self._place:
            _set_ndisplay(self.layers.viewer, 2)  # The 3-D view had a camera of its own.
            navigation.close_up(self.layers, place.voxel)
        self._place = place
        yield from super().draw()

    def follow_view(self) -> None:
        if self.layers.state.place is not None:
            super().follow_view()


class VolumeMode:
    """The result in 3-D, with its glow or with solid surfaces, and cut open at the crosshair."""

    key, ndisplay = MODEL, 3

    def __init__(self, layers: ResultLayers) -> None:
        self.layers, dims, camera = layers, layers.viewer.dims, layers.viewer.scene.camera
        self._view_of_slices = dims.order, camera.center, camera.zoom
        self._drawn_for: tuple[str | None, Any] = None, None
        """The plane and the position of the cut that is on screen."""

    def draw(self) -> Steps:
        """Show the surfaces of `build_surfaces`. After a change of the cut, face the new cut."""
        layers, dims = self.layers, self.layers.viewer.dims
        if dims.ndisplay != 3 or MODEL not in layers:
            yield None
            dims.order = tuple(range(dims.ndim))  # Any other order may mirror the brain.
            _set_ndisplay(layers.viewer, 3)
            yield None
        is_other_cut = MODEL not in layers or self._drawn_for[0] != layers.state.cut
        self._drawn_for = "", None
        self.follow_view()
        if is_other_cut:
            navigation.face_cut(layers.viewer, layers.state.cut, layers.extent)
            yield None

    def follow_view(self) -> None:
        """Cut the surfaces again if the crosshair has left the plane of the cut."""
        from napari_quorum.viewer.scene.glow import show_glow  # A worker has loaded both by now.
        from napari_quorum.viewer.scene.meshes import show_model

        plane = self.layers.state.cut
        cut = plane, plane and self.layers.viewer.dims.point[PLANES.index(plane) - 3]
        if cut != self._drawn_for:
            self._drawn_for = cut
            show_model(self.layers)
            show_glow(self.layers)

    def leave(self) -> None:
        """Remove the surfaces, and restore the plane and the camera of the slices."""
        viewer, (order, center, zoom) = self.layers.viewer, self._view_of_slices
        self.layers.has_been_shown.discard(MODEL)
        # napari cannot save a folder of layers that includes a surface.
        self.layers.remove(MODEL, GLOW)
        _set_ndisplay(viewer, 2)
        if len(order) == viewer.dims.ndim:
            viewer.dims.order = order
        viewer.scene.camera.center, viewer.scene.camera.zoom = center, zoom


def build_surfaces(layers: ResultLayers) -> Steps:
    """Compute the surfaces and the glow for `VolumeMode` in a worker, unless they are known."""
    state, placement = layers.state, layers.placement
    result, full, glow = state.result, state.full, state.glow
    if layers.model[0] is not result.labels:
        layers.model = result.labels, (yield partial(_build_model, result, placement, state.tour))
    sources = result.regions, glow, placement
    if glow is not None and not all(map(operator.is_, sources, layers.glow[0] or [None])):
        layers.glow = sources, (yield partial(_density, result, full, glow, placement))


def _density(*arguments: Any) -> Any:
    from napari_quorum.viewer.scene.glow import density_of  # SciPy is slow to import.

    return density_of(*arguments)


def _build_model(*arguments: Any) -> Any:
    from napari_quorum.viewer.scene.meshes import build_model  # scikit-image is slow to import.

    return build_model(*arguments)


def _set_ndisplay(viewer: ViewerModel, ndisplay: int) -> None:
    point, viewer.dims.ndisplay = viewer.dims.point, ndisplay
    viewer.dims.point = point  # napari would otherwise choose the slice from the camera.
