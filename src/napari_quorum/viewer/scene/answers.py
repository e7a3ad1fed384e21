"""Draw the answers at a place side by side: the bare scan, the consensus, and one member's answer.

There is a row for each plane through the crosshair. Only thin outlines lie over the scan.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_quorum.charts import render
from napari_quorum.core.arrays import Array
from napari_quorum.viewer.scene import slices
from napari_quorum.viewer.scene.captions import sides_of
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.navigation import ORDERS
from napari_quorum.viewer.scene.placement import plane_titles
from napari_quorum.viewer.scene.slices import Window

_GAP, _HEADING = 3, 44
"""In pixels. The heading holds the canvas's caption, and below it the titles of the columns."""
_WIDER = 1.6
"""A pixel of a cell covers this many of the canvas's pixels."""
_WHITE, _MOST_GAIN = 220, 2.5
"""The scan's window suits the whole image, so a dark cell is brightened towards this grey."""
_TICK = 0.2, 0.26
"""Ticks point at the crosshair from four sides, between these fractions of a cell's height."""


def answers(layers: ResultLayers, window: Window) -> Array:
    """Draw the picture as RGB pixels. The right column is exactly what `take` would give."""
    state, titles = layers.state, plane_titles(layers.state.result.grid)
    planes = _planes(layers, window)
    headings = "Scan", "Keep (K)", f"Take {state.member} (T)"
    height, width = (window.shape[0] - _HEADING) // len(planes), window.shape[1] // len(headings)
    shape = max(height - _GAP, 1), max(width - _GAP, 1)
    colors = {value: color for value, (_, color) in state.outlines.items()}
    picture = Image.new("RGB", window.shape[::-1], "#262930")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    for column, heading in enumerate(headings):
        pen.text(((column + 0.5) * width, _HEADING - 5), heading, font=font, anchor="ms")
    for row, (plane, axes) in enumerate(planes.items()):
        cell, y = Window(window.center, axes, _WIDER * window.step, shape), _HEADING + row * height
        scan = render.draw(slices.slice_layers(filter(None, [layers.scan]), cell), shape)
        gain = _WHITE / np.clip(np.percentile(scan, 99), _WHITE / _MOST_GAIN, _WHITE)
        scan = np.minimum(gain * scan, 255).astype(np.uint8)
        outlines = (render.label_layer(own, colors, is_outline=True) for own in _maps(layers, cell))
        tiles = [scan, *(render.draw([outline], shape, scan) for outline in outlines)]
        for column, tile in enumerate(tiles):
            picture.paste(Image.fromarray(tile), (column * width, y))
        middle = cell.pixel_at(layers.viewer.dims.point)[::-1] + np.array([0, y])
        for direction in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            pen.line((middle + np.outer(_TICK, direction) * shape[0]).ravel().tolist(), "#ffffff")
        left, right, *_ = sides_of(layers.viewer, axes) if state.result.sides_known else ("", "")
        texts = (titles.get(plane, ""), 4, 14, "ls"), (left, 4, height / 2, "lm")
        for text, x, down, anchor in (*texts, (right, shape[1] - 4, height / 2, "rm")):
            pen.text((x, y + down), text, None, font, anchor, stroke_width=1, stroke_fill="black")
    return np.asarray(picture)


def _planes(layers: ResultLayers, window: Window) -> dict[str, tuple[int, ...]]:
    """Get the viewer's axes that run down and across each plane. A flat image has only one."""
    if min((*layers.placement.shape, 1)[:3]) == 1:
        return {"": window.axes}
    return {plane: (order[1] - 3, order[2] - 3) for plane, order in ORDERS.items()}


def _maps(layers: ResultLayers, cell: Window) -> tuple[Array, Array]:
    """Sample the result at a cell's pixels: as it is, and with the current member's answer."""
    state, corners = layers.state, slices.corners_of(cell, layers.placement.index_at)
    assert state.place is not None

    def sample(data: Array, origin: Array | int = 0) -> Array:
        layer = render.SliceLayer(data, corners - origin, np.asarray)
        return np.asarray(np.multiply(*render.sample(layer, cell.shape)))

    kept, origin = sample(state.answer_map), np.array([s.start for s in state.place.box])
    answer = sample(state.answers[1][state.member], origin)
    return kept, np.where(sample(state.place.mask, origin), answer, kept)
