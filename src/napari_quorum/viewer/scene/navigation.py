"""Where the viewer looks: the plane, the camera and the crosshair."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel

from napari_quorum.core.arrays import Floats
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.placement import PLANES

ORDERS = dict(zip(PLANES, [(0, 1, 2), (1, 0, 2), (2, 0, 1)], strict=True))
"""For each plane, the axis across it, then those that run down and across the screen."""

_VIEWPOINTS = {
    "axial": (0.72, 0.5, 0.48),
    "coronal": (0.35, 0.82, 0.45),
    "sagittal": (0.3, 0.42, 0.86),
    None: (0.25, 0.35, 0.9),
}
"""The direction in which the camera looks at each cut."""
_CLICK_PIXELS = 3


def show_plane(viewer: ViewerModel, plane: str, extent: Floats | None) -> None:
    """Slice across one of the last three axes, and show a box or else all layers."""
    if plane not in ORDERS:
        raise ValueError(f"There is no plane {plane!r}; use {', '.join(ORDERS)}.")
    dims = viewer.dims
    if (extra := dims.ndim - 3) >= 0:
        dims.ndisplay = 2
        dims.order = (*range(extra), *(extra + axis for axis in ORDERS[plane]))
        dims.last_used = dims.order[-3]
        viewer.fit_to_view() if extent is None else frame(viewer, extent)


def move_crosshair(viewer: ViewerModel, position: Sequence[float] | Floats) -> None:
    """Take every plane through a point, which may leave out the viewer's first axes."""
    viewer.dims.point = point = (*viewer.dims.point[: -len(position)], *map(float, position))
    viewer.cursor.position = point


def frame(viewer: ViewerModel, extent: Floats) -> None:
    """Fill a slice's canvas with a box: its lowest and its highest corner."""
    dims, camera = viewer.dims, viewer.scene.camera
    axes = [axis - dims.ndim for axis in dims.displayed]
    if dims.ndisplay == 2 and -min(axes) <= extent.shape[1]:
        camera.center = extent.mean(axis=0)[axes]
        camera.zoom = 0.9 * min(viewer.canvas.size / np.ptp(extent, axis=0)[axes])


def is_in_view(layers: ResultLayers) -> bool:
    """Whether the crosshair and the canvas's centre lie in the box around a result's mask."""
    dims, (low, high) = layers.viewer.dims, layers.extent
    center = np.array(dims.point)
    center[list(dims.displayed)] = layers.viewer.scene.camera.center[-len(dims.displayed) :]
    points = np.array([dims.point, center])[:, -len(low) :]
    return bool(((low <= points) & (points <= high)).all())


def frame_result(layers: ResultLayers, centered: bool = False) -> None:
    """Show all of a result's mask, with the crosshair in it: where the user put it, if they did."""
    viewer, (low, high) = layers.viewer, layers.extent
    point = viewer.dims.point[-len(low) :]
    is_unmoved = all(viewer.dims.current_step == (np.array(viewer.dims.nsteps) - 1) // 2)
    stays = (low < point) & (point < high) & (not (centered or is_unmoved))
    middle = layers.placement.position_of(layers.placement.voxel_at((low + high) / 2))
    move_crosshair(viewer, np.where(stays, point, middle))
    frame(viewer, layers.extent)


def face_cut(viewer: ViewerModel, cut: str | None, extent: Floats) -> None:
    """Look at a box in 3-D from the side on which it is cut open."""
    camera = viewer.scene.camera
    camera.set_view_direction(_VIEWPOINTS[cut], (-1, 0, 0))
    camera.center = extent.mean(axis=0)
    camera.zoom = min(viewer.canvas.size) / np.ptp(extent, axis=0).max()


def follow_click(viewer: ViewerModel, event: Any) -> Iterator[None]:
    """A click that does not drag moves the crosshair, unless a tool is in hand."""
    start, active = np.array(event.pos), viewer.layers.selection.active
    is_free = active is None or active.mode == "pan_zoom"
    if event.button == 1 and viewer.dims.ndisplay == 2 and is_free:
        yield
        while event.type == "mouse_move":
            yield
        if abs(event.pos - start).max() <= _CLICK_PIXELS:
            move_crosshair(viewer, event.position)
