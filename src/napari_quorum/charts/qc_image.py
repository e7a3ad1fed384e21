"""The QC image, ``report.png``: labels and disagreement over the anatomy, beside the volumes."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from napari_quorum.analysis.quality import flags_of
from napari_quorum.charts.palette import CLASS_COLORS, OUTLIER_COLOR, REGION_COLORS
from napari_quorum.charts.planes import Plane, default_window
from napari_quorum.charts.tiles import MASK_EDGE_COLOR, Tile, paint
from napari_quorum.ensemble.diversity import CORRECTED, HEALTHY, UNHEALTHY
from napari_quorum.io.units import SizeUnit, format_number
from napari_quorum.results.run import Run
from napari_quorum.results.volumes import RANGE_NOTE

# Sizes in pixels
_CELL_WIDTH, _CELL_GAP, _TITLE_HEIGHT, _LEGEND_WIDTH, _LINE_HEIGHT = 360, 8, 28, 390, 21
_FONT_SIZE = 14

_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
"""Pillow's own font lacks the Greek letters and the signs that flags and notes use."""
_TEXT, _FAINT, _WARNING = "#f0f0f0", "#a8adb5", "#ffc04d"
_MAX_SENTENCES = 4
"""The legend has room for this many flags, and as many notes."""


class _Line(NamedTuple):
    """A line of the legend."""

    text: str = ""
    color: str = _TEXT
    swatch: str | None = None
    """The colour of a square before the text."""


def save_qc_image(result: Run, planes: Sequence[Plane], path: Path) -> None:
    """Write the planes and the legend as PNG. The scan's name is left out for privacy."""
    scale = (_CELL_WIDTH - _CELL_GAP) / max(max(plane.size) for plane in planes)
    cell_height = _TITLE_HEIGHT + math.ceil(max(p.size[0] for p in planes) * scale) + _CELL_GAP
    window = default_window(planes)
    tiles = [(p, Tile.of(p, p.shown, window, p.pixel_shape(scale))) for p in planes]
    cells = [(view, *pair) for view in ("labels", "disagreement") for pair in tiles]
    columns, lines = max(len(planes), 2), list(_legend(result, planes))
    height = max(len(cells) // columns * cell_height, _LINE_HEIGHT * (len(lines) + 1))
    picture = Image.new("RGB", (columns * _CELL_WIDTH + _LEGEND_WIDTH, height))
    pen, font = ImageDraw.Draw(picture), ImageFont.truetype(_FONT, _FONT_SIZE)
    for i, (view, plane, tile) in enumerate(cells):
        x, y = i % columns * _CELL_WIDTH, i // columns * cell_height
        drawn, title = paint(tile.gray, tile.codes(view), view), view.capitalize()
        top = y + (cell_height + _TITLE_HEIGHT - drawn.height) // 2
        picture.paste(drawn, (x + (_CELL_WIDTH - drawn.width) // 2, top))
        heading = f"{title}, {plane.name}" if plane.name else title
        for text, position in zip((heading, *plane.sides), (0.5, 0.1, 0.9), strict=False):
            pen.text((x + position * _CELL_WIDTH, y + _LINE_HEIGHT), text, _TEXT, font, "ms")
    for i, line in enumerate(lines, 1):
        x, y = columns * _CELL_WIDTH + _CELL_GAP, i * _LINE_HEIGHT
        if line.swatch:
            pen.text((x, y), "■", line.swatch, font, "ls")
            x += _LINE_HEIGHT
        pen.text((x, y), line.text, line.color, font, "ls")
    picture.save(path, "PNG", compress_level=1)


def _legend(result: Run, planes: Sequence[Plane]) -> Iterator[_Line]:
    if any(plane.hides_surface for plane in planes):
        yield _Line("The surface is hidden, as it may show a face.", _FAINT)
    unit = SizeUnit.of(result.grid)
    yield _Line("Volumes (range over the members)", _FAINT)
    for (name, size), color in zip(result.volumes.items(), CLASS_COLORS, strict=False):
        value, low, high = (format_number(unit.size(n)) for n in size[:3])
        yield _Line(f"{name}: {value} {unit.name} ({low}–{high})", swatch=color)
    if result.outliers is not None and not result.is_lazy and result.outliers_ml > 0:
        size_ml = format_number(result.outliers_ml)
        yield _Line(f"Excluded as outliers: {size_ml} mL", swatch=OUTLIER_COLOR)
    yield _Line("Edge of the mask", swatch=MASK_EDGE_COLOR)
    yield _Line()
    yield _Line(f"Disagreement of {len(result.members)} members (% of the mask)", _FAINT)
    yield _Line(f"Mild: {result.metrics['HDR']:.1%}", swatch=REGION_COLORS[HEALTHY])
    yield _Line(f"Strong: {result.metrics['UDR']:.1%}", swatch=REGION_COLORS[UNHEALTHY])
    if corrected := result.metrics.get("corrected"):
        yield _Line(f"Corrected: {corrected:,} voxels", swatch=REGION_COLORS[CORRECTED])
    yield _Line()
    flags, notes = flags_of(result)[:_MAX_SENTENCES], result.notes[:_MAX_SENTENCES]
    for sentences, color in ((flags, _WARNING), ((*notes, RANGE_NOTE), _FAINT)):
        for sentence in sentences:
            yield from (_Line(text, color) for text in textwrap.wrap(sentence, 48, max_lines=5))
