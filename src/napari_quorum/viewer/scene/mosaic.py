"""Draw all members side by side, each over the scan, as one picture that follows the camera.

napari's own grid shows the scan in one cell only, and takes seconds to lay out.
"""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_quorum.charts import render
from napari_quorum.core.arrays import Array, Floats
from napari_quorum.viewer.scene import colormaps, slices
from napari_quorum.viewer.scene.captions import member_caption
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.scans import moving, set_data
from napari_quorum.viewer.scene.slices import Window

_GAP, _OPACITY = 2, 0.45


def mosaic(layers: ResultLayers, window: Window) -> Array:
    """Draw the picture as RGB pixels. Each cell shows all of ``window`` at a smaller scale."""
    state = layers.state
    cells = {member_caption(state, name): one.labels for name, one in state.full.members.items()}
    cells["consensus"] = state.result.labels
    columns = math.ceil(math.sqrt(len(cells)))
    height, width = window.shape[0] // math.ceil(len(cells) / columns), window.shape[1] // columns
    shape = max(height - _GAP, 1), max(width - _GAP, 1)
    cell = window._replace(step=window.step * columns, shape=shape)
    anatomy = render.draw(slices.slice_layers(filter(None, [layers.scan]), cell), shape)
    corners, colors = slices.corners_of(cell, layers.placement.index_at), colormaps.classes().map
    look = (1, True) if state.contours else (_OPACITY, False)
    picture = Image.new("RGB", window.shape[::-1], "#262930")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    for i, (title, labels) in enumerate(cells.items()):
        x, y = i % columns * width, i // columns * height
        pixels = render.draw([render.SliceLayer(labels, corners, colors, *look)], shape, anatomy)
        picture.paste(Image.fromarray(pixels), (x, y))
        pen.text((x + 4, y + 2), title, font=font, stroke_width=1, stroke_fill="black")
    return np.asarray(picture)


def show_picture(
    layers: ResultLayers, key: str, draw: Callable[[ResultLayers, Window], Array]
) -> None:
    """Put a picture into its layer, so that it fills the camera's view on every slice."""
    viewer, n = layers.viewer, len(layers.placement.shape)
    window = slices.canvas_window(viewer)
    axes = [axis - viewer.dims.ndim + n for axis in window.axes]
    if min(axes) < 0:  # The axis of a series is on screen.
        return
    # Across the slices, the layer has the scan's own spacing, so that the slider does not change.
    ranges = np.array(viewer.dims.range[-n:])
    shape, translate, scale = np.array(viewer.dims.nsteps[-n:]), ranges[:, 0], ranges[:, 2]
    shape[axes], scale[axes] = window.shape, window.step
    translate[axes] = window.point_at(0, 0)[list(window.axes)]
    pixels = np.moveaxis(draw(layers, window)[(None,) * (n - 2)], [-3, -2], axes)
    _put(layers, key, np.broadcast_to(pixels, (*shape, 3)), scale, translate)


def fold_picture(layers: ResultLayers, key: str) -> None:
    """Shrink the picture to one voxel, because napari counts the extent of hidden layers too."""
    placement, n = layers.placement, len(layers.placement.shape)
    voxel = np.zeros((*[1] * n, 3), np.uint8)
    _put(layers, key, voxel, placement.geometry["scale"], placement.position_of([0] * n))


def _put(layers: ResultLayers, key: str, data: Array, scale: Floats, translate: Floats) -> None:
    if (layer := layers.get(key)) is None:
        layers.add_off_grid(key, data, "image", rgb=True, scale=scale, translate=translate)
        return
    point = layers.viewer.dims.point
    with moving(layer):
        for name, value in {"scale": scale, "translate": translate}.items():
            if not np.array_equal(getattr(layer, name), value):
                setattr(layer, name, value)
        set_data(layer, data)
    layers.viewer.dims.point = point  # napari moves it when a slider gets fewer steps.
