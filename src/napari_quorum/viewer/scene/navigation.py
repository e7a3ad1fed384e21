"""Move the viewer's plane, camera and crosshair."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel

from napari_quorum.core.arrays import Floats
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.placement import PLANES

ORDERS = dict(zip(PLANES, [(0, 1, 2), (1, 0, 2), (2, 0, 1)], strict=True))
"""For each plane, the axis normal to it, and then the axes that run down and across the screen."""

_VIEWPOINTS = {
    "axial": (0.72, 0.5, 0.48),
    "coronal": (0.35, 0.82, 0.45),
    "sagittal": (0.3, 0.42, 0.86),
    None: (0.25, 0.35, 0.9),
}
"""The direction in which the camera looks at each cut."""
_CLICK_PIXELS = 3
"""If the mouse moves further than this while it is pressed, that is a drag and not a click."""
_CLOSE_UP = 1 / 3
"""The fraction of the mask's extent that is in view around a place."""
_FILL = 0.9
"""The fraction of the canvas that a framed box fills."""


def show_plane(viewer: ViewerModel, plane: str, extent: Floats | None) -> None:
    """Show the slices of a plane, and zoom to the box ``extent``, or else to all layers."""
    if plane not in ORDERS:
        raise ValueError(f"There is no plane {plane!r}; use {', '.join(ORDERS)}.")
    dims = viewer.dims
    if (extra := dims.ndim - 3) >= 0:
        dims.ndisplay = 2
        dims.order = (*range(extra), *(extra + axis for axis in ORDERS[plane]))
        dims.last_used = dims.order[-3]
        viewer.fit_to_view() if extent is None else frame(viewer, extent)


def move_crosshair(viewer: ViewerModel, position: Sequence[float] | Floats) -> None:
    """Move the crosshair and the cursor to a point. The point may omit the axis of a series."""
    viewer.dims.point = point = (*viewer.dims.point[: -len(position)], *map(float, position))
    viewer.cursor.position = point


def frame(viewer: ViewerModel, extent: Floats) -> None:
    """In a view of slices, zoom to a box that is given by its lowest and its highest corner."""
    dims, camera = viewer.dims, viewer.scene.camera
    axes = [axis - dims.ndim for axis in dims.displayed]
    if dims.ndisplay == 2 and -min(axes) <= extent.shape[1]:
        camera.center = extent.mean(axis=0)[axes]
        camera.zoom = _FILL * min(viewer.canvas.size / np.ptp(extent, axis=0)[axes])


def close_up(layers: ResultLayers, voxel: Sequence[int]) -> None:
    """Move the crosshair to a voxel of a result, and zoom in on it."""
    position = layers.placement.position_of(voxel)
    move_crosshair(layers.viewer, position)
    half = _CLOSE_UP * np.ptp(layers.extent, axis=0).max() / 2
    frame(layers.viewer, np.array([position - half, position + half]))


def is_in_view(layers: ResultLayers) -> bool:
    """Whether the crosshair and the canvas's centre lie in the box around a result's mask."""
    dims, (low, high) = layers.viewer.dims, layers.extent
    center = np.array(dims.point)
    center[list(dims.displayed)] = layers.viewer.scene.camera.center[-len(dims.displayed) :]
    points = np.array([dims.point, center])[:, -len(low) :]
    return bool(((low <= points) & (points <= high)).all())


def frame_result(layers: ResultLayers, centered: bool = False) -> None:
    """Zoom to a result's mask and centre the crosshair, unless the user has put it in the mask."""
    viewer, (low, high) = layers.viewer, layers.extent
    point = viewer.dims.point[-len(low) :]
    is_unmoved = all(viewer.dims.current_step == (np.array(viewer.dims.nsteps) - 1) // 2)
    stays = (low < point) & (point < high) & (not (centered or is_unmoved))
    middle = layers.placement.position_of(layers.placement.voxel_at((low + high) / 2))
    move_crosshair(viewer, np.where(stays, point, middle))
    frame(viewer, layers.extent)


def face_cut(viewer: ViewerModel, cut: str | None, extent: Floats) -> None:
    """Point the 3-D camera at a box, from the side on which it is cut open."""
    camera = viewer.scene.camera
    camera.set_view_direction(_VIEWPOINTS[cut], (-1, 0, 0))
    camera.center = extent.mean(axis=0)
    camera.zoom = min(viewer.canvas.size) / np.ptp(extent, axis=0).max()


def follow_click(viewer: ViewerModel, event: Any, then: Callable[[], object]) -> Iterator[None]:
    """Move the crosshair to a click, unless the mouse drags or a tool such as the brush is on."""
    start, active = np.array(event.pos), viewer.layers.selection.active
    is_free = active is None or active.mode == "pan_zoom"
    if event.button == 1 and viewer.dims.ndisplay == 2 and is_free:
        yield
        while event.type == "mouse_move":
            yield
        if abs(event.pos - start).max() <= _CLICK_PIXELS:
            move_crosshair(viewer, event.position)
            then()
