"""Pictures of slices other than the one on napari's canvas, and painting in them."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_quorum.core.arrays import Array, Floats, Mask, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.io.inputs import as_volume


class Window(NamedTuple):
    """A rectangle of pixels in the viewer's coordinates."""

    center: Floats
    axes: tuple[int, ...]
    """The viewer's axes that run down and across."""
    step: Floats
    """The distance from one pixel to the next along these; negative in a mirrored view."""
    shape: tuple[int, int]

    def point_at(self, row: float, column: float) -> Floats:
        """The viewer's coordinates of a pixel."""
        point = np.array(self.center, float)
        point[list(self.axes)] += (
            np.array([row, column]) + 0.5 - np.divide(self.shape, 2)
        ) * self.step
        return point

    def pixel_at(self, point: Sequence[float]) -> Floats:
        """Undo `point_at`."""
        offset = np.subtract(point, self.center)[list(self.axes)]
        pixel: Floats = offset / self.step + np.divide(self.shape, 2) - 0.5
        return pixel


def directions(viewer: ViewerModel) -> Floats:
    """Down and across: 1 where the viewer's coordinates rise that way, else -1."""
    vertical, horizontal = viewer.scene.camera.orientation2d
    return np.array([1.0 if vertical == "down" else -1.0, 1.0 if horizontal == "right" else -1.0])


def canvas_window(viewer: ViewerModel) -> Window:
    """What the canvas shows of a slice."""
    camera, center = viewer.scene.camera, np.array(viewer.dims.point)
    axes = viewer.dims.displayed[-2:]
    center[list(axes)] = camera.center[-2:]
    return Window(center, axes, directions(viewer) / camera.zoom, viewer.canvas.size)


class Sheet(NamedTuple):
    """An array as it is drawn. It holds no layer, so a worker may draw it."""

    data: Array
    corners: Floats
    """The indices under a window's first pixel, the one beneath and the one beside that."""
    colors: Callable[[Array], Floats]
    opacity: float = 1
    is_outline: bool = False
    is_additive: bool = False


def corners_of(window: Window, to_index: Callable[[Floats], Any]) -> Floats:
    """For a `Sheet` whose indices ``to_index`` gives for the viewer's coordinates."""
    return np.array([to_index(window.point_at(*pixel)) for pixel in ((0, 0), (1, 0), (0, 1))])


def sheets_of(layers: Iterable[Layer], window: Window) -> list[Sheet]:
    """The Image and Labels layers among ``layers``, as napari draws them."""
    sheets = []
    for layer in (layer for layer in layers if isinstance(layer, Image | Labels)):
        data, corners = layer.data, corners_of(window, layer.world_to_data)
        if layer.multiscale:
            voxels_per_pixel = np.abs(corners[1] - corners[0]).max()
            factors = layer.downsample_factors
            level = max(int((factors.max(axis=1) <= voxels_per_pixel).sum()) - 1, 0)
            data, corners = data[level], (corners + 0.5) / factors[level] - 0.5
        data = data if isinstance(data, np.ndarray) else as_volume(data).data
        is_labels = isinstance(layer, Labels)
        colors = layer.colormap.map if is_labels else _intensity_colors(layer)
        look = layer.opacity, is_labels and layer.contour > 0, layer.blending == "additive"
        sheets.append(Sheet(data, corners, colors, *look))
    return sheets


def _intensity_colors(layer: Image) -> Callable[[Array], Floats]:
    (low, high), gamma, colormap, is_rgb = (
        layer.contrast_limits, layer.gamma, layer.colormap, layer.rgb
    )  # fmt: skip
    table = colormap.map((np.arange(1024) + 0.5) / 1024).astype(np.float32)
    table = np.vstack([colormap.map(np.zeros(1)), table], dtype=np.float32)

    def colors(values: Array) -> Floats:
        shares = np.nan_to_num((values.astype(np.float32) - low) / (high - low)).clip(0, 1) ** gamma
        if is_rgb:
            return np.dstack([shares[..., :3], np.ones(shares.shape[:2], np.float32)])
        found: Floats = table.take(np.ceil(1024 * shares).astype(np.intp), axis=0)
        return found

    return colors


def sample(sheet: Sheet, shape: tuple[int, int]) -> tuple[Array, Mask]:
    """The nearest voxel under each pixel, and whether there is one."""
    data, first = sheet.data, sheet.corners[0]
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    indices, inside, box = [], [np.ones(shape, bool)], []
    for start, down, across, n in zip(
        first, *(sheet.corners[1:] - first), data.shape, strict=False
    ):
        # Along the voxels' own axes, each index stays a single row or column.
        moves = (step * i for step, i in ((down, rows), (across, columns)) if abs(step) > 1e-6)
        index = np.rint(sum(moves, np.full((1, 1), start))).astype(np.intp)
        inside.append((index >= 0) & (index < n))
        index, stride = index.clip(0, n - 1), max(int(abs(down) + abs(across)), 1)
        box.append(slice(index.min(), index.max() + 1, stride if is_lazy(data) else 1))
        indices.append((index - box[-1].start) // box[-1].step)
    (part,) = compute(data[tuple(box)])
    values = part[tuple(indices)]
    values = np.broadcast_to(values, shape + values.shape[2:])
    return values, functools.reduce(operator.and_, inside)


def draw(sheets: Iterable[Sheet], shape: tuple[int, int], onto: Array | None = None) -> Array:
    """RGB pixels, uint8, of the sheets one over the other."""
    pixels = np.zeros((*shape, 3), np.uint8) if onto is None else onto.copy()
    for sheet in sheets:
        values, inside = sample(sheet, shape)
        if sheet.is_outline:
            around = np.pad(values, 1, "edge")
            sides = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
            inside = inside & functools.reduce(operator.or_, (side != values for side in sides))
        if values.dtype == np.uint8 and values.ndim == 2:  # most of which are not drawn
            table, codes = sheet.colors(np.arange(256, dtype=np.uint8)), values.ravel()
            drawn = np.flatnonzero(inside.ravel() & (table[:, 3] > 0).take(codes))
            colors = table.astype(np.float32).take(codes.take(drawn), 0)
        else:
            colors = sheet.colors(values).reshape(-1, 4)
            drawn = np.flatnonzero(inside.ravel() & (colors[:, 3] > 0))
            colors = colors.take(drawn, 0)
        beneath = pixels.reshape(-1, 3).take(drawn, 0)
        alpha = colors[:, 3:] * sheet.opacity
        mixed = 255 * alpha * colors[:, :3] + beneath * (1 if sheet.is_additive else 1 - alpha)
        pixels.reshape(-1, 3)[drawn] = np.minimum(mixed + 0.5, 255)
    return pixels


def can_paint(layer: Layer | None) -> bool:
    """Whether the brush or the eraser is in the user's hand."""
    return isinstance(layer, Labels) and layer.visible and layer.mode in ("paint", "erase")


def paint(layer: Labels, window: Window, start: Floats, end: Floats) -> None:
    """Draw the layer's brush from one point of a window's plane to another.

    napari's own brush lies in the plane of the canvas.
    """
    ends, sizes = np.rint([layer.world_to_data(start), layer.world_to_data(end)]), abs(layer.scale)
    corners = corners_of(window, layer.world_to_data)
    spread = np.abs(corners[1:] - corners[0]).max(axis=0) > 1e-6
    spread[-3:] |= layer.n_edit_dimensions > 2
    radius = (layer.brush_size // 2 + 0.5) * sizes[spread].min()
    reach = (spread * radius / sizes).astype(int)
    brush = np.argwhere(np.ones(2 * reach + 1, bool)) - reach
    brush = brush[np.linalg.norm(brush * sizes, axis=1) <= radius]
    line = np.rint(np.linspace(ends[0], ends[1], int(np.ptp(ends, axis=0).max()) + 1)).astype(int)
    voxels = np.unique((line[:, None] + brush).reshape(-1, layer.ndim), axis=0)
    indices = tuple(voxels[((voxels >= 0) & (voxels < layer.data.shape)).all(axis=1)].T)
    is_erasing = layer.mode == "erase"
    if layer.preserve_labels:
        free = layer.data[indices] == (layer.selected_label if is_erasing else 0)
        indices = tuple(index[free] for index in indices)
    layer.data_setitem(indices, 0 if is_erasing else layer.selected_label)
