"""The slice renderer: sample arrays on a grid of pixels, colour them, and blend them.

The QC image, saved figures and the viewer's extra panes are all drawn with it. Each pixel takes
the value of its nearest voxel. Interpolation would mix the colours of two labels into a colour
that is in no legend.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from napari_quorum.charts import palette
from napari_quorum.core.arrays import Array, Floats, Mask, is_lazy
from napari_quorum.core.chunks import compute

Colormap: TypeAlias = Callable[[Array], Floats]
"""Turns values into RGBA colours from 0 to 1, along a new last axis."""

NEGLIGIBLE_STEP = 1e-6
"""In voxels per pixel. An index that changes by less than this is constant in that direction."""
_COLOR_LEVELS = 1024
_GRAY = functools.partial(palette.blend, ("#000000", "#ffffff"))


class SliceLayer(NamedTuple):
    """An array and how to draw it. It holds no napari object, so any thread may draw it."""

    data: Array
    corners: Floats | None
    """(3, axes): the array's indices under the pixels (0, 0), (1, 0) and (0, 1). With None, the
    array is 2-D and is stretched over the whole picture."""
    colors: Colormap
    opacity: float = 1
    is_outline: bool = False
    """Whether only the pixels that have a neighbour with another value are drawn."""
    is_additive: bool = False
    """Whether the colours are added to those beneath, and do not cover them."""


def label_layer(
    labels: Array, colors: Mapping[int, str], opacity: float = 1, is_outline: bool = False
) -> SliceLayer:
    """A layer for a 2-D label map or mask. Values that are not in ``colors`` are transparent."""
    table = np.zeros((max(colors, default=0) + 2, 4), np.float32)
    for value, color in colors.items():
        table[value] = palette.rgba(color)
    # Values beyond the table take its last row, which is transparent.
    return SliceLayer(labels, None, lambda v: table.take(v, 0, mode="clip"), opacity, is_outline)


def intensity_colors(
    window: Sequence[float], colormap: Colormap = _GRAY, gamma: float = 1, is_rgb: bool = False
) -> Colormap:
    """Colour intensities as ``colormap(((value - low) / (high - low)) ** gamma)``.

    ``window`` is (low, high). Values outside it are clipped, and NaN counts as low.
    """
    low, high = window
    levels = np.append(0, np.arange(_COLOR_LEVELS) + 0.5) / _COLOR_LEVELS
    table = colormap(levels).astype(np.float32)

    def colors(values: Array) -> Floats:
        scaled = (values.astype(np.float32) - low) / ((high - low) or 1)
        scaled = np.nan_to_num(scaled).clip(0, 1) ** gamma
        if is_rgb:
            return np.dstack([scaled[..., :3], np.ones(scaled.shape[:2], np.float32)])
        return np.asarray(table.take(np.ceil(_COLOR_LEVELS * scaled).astype(np.intp), axis=0))

    return colors


def sample(layer: SliceLayer, shape: tuple[int, int]) -> tuple[Array, Mask]:
    """The value of the nearest voxel under each pixel, and whether the pixel is inside the array.

    Of a lazy array, only the box under the picture is read.
    """
    data, corners = layer.data, layer.corners
    if corners is None:
        corners = np.array([(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)]) * data.shape / shape - 0.5
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    indices, box, inside = [], [], np.ones(shape, bool)
    for start, down, across, n in zip(
        corners[0], *(corners[1:] - corners[0]), data.shape, strict=False
    ):
        # For speed, an index that changes in one direction only stays a single row or column.
        steps = ((down, rows), (across, columns))
        moves = (step * pixels for step, pixels in steps if abs(step) > NEGLIGIBLE_STEP)
        index = np.rint(sum(moves, np.full((1, 1), start))).astype(np.intp)
        inside &= (index >= 0) & (index < n)
        index, stride = index.clip(0, n - 1), max(int(abs(down) + abs(across)), 1)
        box.append(slice(index.min(), index.max() + 1, stride if is_lazy(data) else 1))
        indices.append((index - box[-1].start) // box[-1].step)
    [part] = compute(data[tuple(box)])
    values = part[tuple(indices)]
    return np.broadcast_to(values, shape + values.shape[2:]), inside


def resized(array: Array, shape: Sequence[int]) -> Array:
    """Resize an array in memory by nearest-neighbour interpolation."""
    for axis, (old, new) in reversed(list(enumerate(zip(array.shape, shape, strict=True)))):
        if old != new:
            array = array.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return array


def neighbors(values: Array) -> tuple[Array, ...]:
    """The values above, below, left and right of each pixel. The picture's edge is no border."""
    around = np.pad(values, 1, "edge")
    return around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]


def draw(layers: Iterable[SliceLayer], shape: tuple[int, int], onto: Array | None = None) -> Array:
    """Blend the layers in order, over black or over a copy of ``onto``.

    Returns uint8 RGB pixels, (*shape, 3).
    """
    pixels = np.zeros((*shape, 3), np.uint8) if onto is None else onto.copy()
    for layer in layers:
        values, inside = sample(layer, shape)
        if layer.is_outline:
            inside &= functools.reduce(operator.or_, (side != values for side in neighbors(values)))
        if values.dtype in (np.uint8, bool) and values.ndim == 2:
            # Most pixels of a label map are transparent, so find the others before colouring.
            table, codes = layer.colors(np.arange(256, dtype=np.uint8)), values.ravel()
            drawn = np.flatnonzero(inside.ravel() & (table[:, 3] > 0).take(codes))
            colors = table.astype(np.float32).take(codes.take(drawn), 0)
        else:
            colors = layer.colors(values).reshape(-1, 4)
            drawn = np.flatnonzero(inside.ravel() & (colors[:, 3] > 0))
            colors = colors.take(drawn, 0)
        beneath = pixels.reshape(-1, 3).take(drawn, 0)
        alpha = colors[:, 3:] * layer.opacity
        mixed = 255 * alpha * colors[:, :3] + beneath * (1 if layer.is_additive else 1 - alpha)
        pixels.reshape(-1, 3)[drawn] = np.minimum(mixed + 0.5, 255)
    return pixels
