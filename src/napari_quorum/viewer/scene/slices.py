"""Connect napari's layers to the slice renderer, for panes other than napari's own canvas.

It also paints with a layer's brush in such a pane.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_quorum.charts.render import NEGLIGIBLE_STEP, SliceLayer, intensity_colors
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.io.inputs import as_volume


class Window(NamedTuple):
    """The pixels of a pane, as a rectangle in the viewer's world coordinates."""

    center: Floats
    axes: tuple[int, ...]
    """The viewer's axes that run down and across the pane."""
    step: Floats
    """The distance between two pixels along each of these axes. It is negative if mirrored."""
    shape: tuple[int, int]

    def point_at(self, row: float, column: float) -> Floats:
        """The world coordinates of a pixel's centre."""
        point = np.array(self.center, float)
        offset = np.array([row, column]) + 0.5 - np.divide(self.shape, 2)
        point[list(self.axes)] += offset * self.step
        return point

    def pixel_at(self, point: Sequence[float]) -> Floats:
        """The row and the column at a point in world coordinates. It is `point_at` inverted."""
        offset = np.subtract(point, self.center)[list(self.axes)]
        pixel: Floats = offset / self.step + np.divide(self.shape, 2) - 0.5
        return pixel


def directions(viewer: ViewerModel) -> Floats:
    """For down and for right on the screen: 1 if the world coordinate rises that way, else -1."""
    vertical, horizontal = viewer.scene.camera.orientation2d
    return np.array([1.0 if vertical == "down" else -1.0, 1.0 if horizontal == "right" else -1.0])


def canvas_window(viewer: ViewerModel) -> Window:
    """The part of the current slice that napari's canvas shows."""
    camera, center = viewer.scene.camera, np.array(viewer.dims.point)
    axes = viewer.dims.displayed[-2:]
    center[list(axes)] = camera.center[-2:]
    return Window(center, axes, directions(viewer) / camera.zoom, viewer.canvas.size)


def corners_of(window: Window, to_index: Callable[[Floats], Any]) -> Floats:
    """`SliceLayer.corners` for a window. ``to_index`` turns world coordinates into indices."""
    return np.array([to_index(window.point_at(*pixel)) for pixel in ((0, 0), (1, 0), (0, 1))])


def slice_layers(layers: Iterable[Layer], window: Window) -> list[SliceLayer]:
    """Describe the Image and Labels layers among ``layers``, so that they look as in napari."""
    described = []
    for layer in (layer for layer in layers if isinstance(layer, Image | Labels)):
        data, corners = layer.data, corners_of(window, layer.world_to_data)
        if layer.multiscale:  # take the coarsest level that still has a voxel for each pixel
            voxels_per_pixel = np.abs(corners[1] - corners[0]).max()
            factors = layer.downsample_factors
            level = max(int((factors.max(axis=1) <= voxels_per_pixel).sum()) - 1, 0)
            data, corners = data[level], (corners + 0.5) / factors[level] - 0.5
        data = data if isinstance(data, np.ndarray) else as_volume(data).data
        colors, is_labels = layer.colormap.map, isinstance(layer, Labels)
        if not is_labels:
            colors = intensity_colors(layer.contrast_limits, colors, layer.gamma, layer.rgb)
        look = layer.opacity, is_labels and layer.contour > 0, layer.blending == "additive"
        described.append(SliceLayer(data, corners, colors, *look))
    return described


def can_paint(layer: Layer | None) -> bool:
    """Whether the layer is a visible Labels layer whose brush or eraser is selected."""
    return isinstance(layer, Labels) and layer.visible and layer.mode in ("paint", "erase")


def window_through(viewer: ViewerModel, point: Floats) -> Window:
    """Get a window on the plane through the crosshair that holds a point, if any: canvas first."""
    window, dims = canvas_window(viewer), viewer.dims
    steps = np.abs(point - dims.point) / [each.step for each in dims.range]
    normals = [axis for axis in dims.order[-3:] if steps[axis] < 0.5] if dims.ndim > 2 else []
    axes = tuple(axis for axis in dims.order[-3:] if axis not in normals[:1])
    return window._replace(center=point, axes=axes[-2:])


def brush_voxels(layer: Labels, window: Window, start: Floats, end: Floats) -> Integers:
    """Find the voxels, (axes, n), under the layer's brush on a line in the plane of a window."""
    ends, sizes = np.rint([layer.world_to_data(start), layer.world_to_data(end)]), abs(layer.scale)
    corners = corners_of(window, layer.world_to_data)
    brush_axes = np.abs(corners[1:] - corners[0]).max(axis=0) > NEGLIGIBLE_STEP
    brush_axes[-3:] |= layer.n_edit_dimensions > 2
    radius = (layer.brush_size // 2 + 0.5) * sizes[brush_axes].min()
    half_width = (brush_axes * radius / sizes).astype(int)
    brush = np.argwhere(np.ones(2 * half_width + 1, bool)) - half_width
    brush = brush[np.linalg.norm(brush * sizes, axis=1) <= radius]
    line = np.rint(np.linspace(ends[0], ends[1], int(np.ptp(ends, axis=0).max()) + 1)).astype(int)
    voxels = np.unique((line[:, None] + brush).reshape(-1, layer.ndim), axis=0)
    return np.asarray(voxels[((voxels >= 0) & (voxels < layer.data.shape)).all(axis=1)].T)


def paint(layer: Labels, window: Window, start: Floats, end: Floats) -> None:
    """Paint a line with the layer's brush, between two points in the plane of a window.

    napari's own brush cannot do this, because it always lies in the plane of the canvas.
    """
    indices = tuple(brush_voxels(layer, window, start, end))
    is_erasing = layer.mode == "erase"
    if layer.preserve_labels:
        free = layer.data[indices] == (layer.selected_label if is_erasing else 0)
        indices = tuple(index[free] for index in indices)
    layer.data_setitem(indices, 0 if is_erasing else layer.selected_label)
