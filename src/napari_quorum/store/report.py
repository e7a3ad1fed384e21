"""``report.png``: a run at a glance.

It is drawn with Pillow, as importing Matplotlib takes longer than a run does.
"""

import math
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_quorum.charts import palette
from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.results.run import Run
from napari_quorum.store.planes import Plane

_CELL, _GAP, _TITLE, _PANEL, _LINE = 340, 14, 26, 400, 22
_TEXT, _FAINT, _WARNING = "#f0f0f0", "#a8adb5", "#ffc04d"
_ROWS = {"anatomy": "Anatomy", "labels": "Consensus", "diversity": "Diversity"}
_CLASS_COLORS = np.array([palette.rgba(color) for color in ("#000000", *palette.CLASS_COLORS)])


def draw_report(result: Run, planes: Sequence[Plane], path: Path) -> None:
    """Write the planes beside the legend and the main figures. The scan's name is left out."""
    # Matplotlib's font has the Greek letters that Pillow's lacks.
    spec = find_spec("matplotlib")
    fonts = Path((spec and spec.origin) or "").parent / "mpl-data" / "fonts" / "ttf"
    font = ImageFont.truetype(fonts / "DejaVuSans.ttf", 15, layout_engine=ImageFont.Layout.BASIC)
    tiles = [[_tile(p, key, planes, result.theta, font) for p in planes] for key in _kinds(planes)]
    if len(planes) == 1:
        tiles = [[tile for (tile,) in tiles]]
    panel = _Panel(font).fill(result)
    left = _GAP + sum(tile.width + _GAP for tile in tiles[0])
    height = max(len(tiles) * (tiles[0][0].height + _GAP), panel.height) + _GAP
    sheet = Image.new("RGB", (left + _PANEL + 2 * _GAP, height))
    for row, line in enumerate(tiles):
        for column, tile in enumerate(line):
            sheet.paste(tile, (_GAP + column * (_CELL + _GAP), _GAP + row * (tile.height + _GAP)))
    sheet.paste(panel, (left + _GAP, _GAP))
    sheet.save(path, compress_level=1)


def _kinds(planes: Sequence[Plane]) -> list[str]:
    return [key for key in _ROWS if key in planes[0].maps]


def _tile(
    plane: Plane, key: str, planes: Sequence[Plane], theta: float, font: ImageFont.FreeTypeFont
) -> Image.Image:
    scale = _CELL / max(max(other.size) for other in planes)
    height, width = (max(round(length * scale), 1) for length in plane.size)
    tallest = max(round(max(other.size[0] for other in planes) * scale), _LINE)
    pixels = (_colors(plane, key, planes, theta) * 255).round().astype(np.uint8)
    # Nearest neighbours, as blue blended with red is on no legend.
    picture = Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)
    tile = Image.new("RGB", (_CELL, _TITLE + tallest))
    tile.paste(picture, ((_CELL - width) // 2, _TITLE + (tallest - height) // 2))
    pen = ImageDraw.Draw(tile)
    title = ", ".join(filter(None, (_ROWS[key], plane.title.lower())))
    pen.text((_CELL / 2, 0), title, _TEXT, font, "ma")
    for letter, x, anchor in zip(plane.sides, (30, _CELL - 30), ("la", "ra"), strict=False):
        pen.text((x, 0), letter, _FAINT, font, anchor)
    return tile


def _colors(plane: Plane, key: str, planes: Sequence[Plane], theta: float) -> Floats:
    if key == "labels":
        classes: Floats = _CLASS_COLORS[plane.maps["labels"], :3]
        return classes
    grey = 0.5 * (plane.maps["labels"] > 0)
    if "anatomy" in plane.maps:
        low, high = _window(planes)
        grey = np.nan_to_num((plane.maps["anatomy"] - low) / (high - low or 1)).clip(0, 1)
    if key == "anatomy":
        return np.stack([grey] * 3, axis=-1)
    colors = palette.diversity_colors(plane.maps["diversity"], theta)
    return np.where(colors[..., 3:] > 0, colors[..., :3], 0.45 * grey[..., None])


def _window(planes: Sequence[Plane]) -> Floats:
    """The intensities shown as black and as white: those of the mask, less its outliers."""
    values = np.concatenate([plane.maps["anatomy"][plane.maps["labels"] > 0] for plane in planes])
    values = values[np.isfinite(values)].astype(float)
    window: Floats = np.percentile(values, (0.5, 99.5)) if values.size else np.array([0.0, 1.0])
    window[0] -= 0.1 * (window[1] - window[0]) * (window[0] > 0)
    return window


def _figure(value: float, form: str) -> str:
    return "undefined" if math.isnan(value) else format(value, form)


class _Panel:
    """The column of text, written from the top down."""

    def __init__(self, font: ImageFont.FreeTypeFont) -> None:
        self.image = Image.new("RGB", (_PANEL, 2000))
        self.pen, self.font, self.y = ImageDraw.Draw(self.image), font, 0

    def fill(self, result: Run) -> Image.Image:
        metrics = result.metrics
        self.words(f"Members: {', '.join(result.members)}", _TEXT)
        self.words(f"Rule: {result.settings.rule}", _TEXT)
        self.heading("Classes", "consensus (range of members)")
        for (name, size), color in zip(result.volumes.items(), palette.CLASS_COLORS, strict=False):
            in_ml = not math.isnan(size.ml)
            value, low, high = (_amount(n) for n in (size[3:] if in_ml else size[:3]))
            self.row(name, f"{value} {'mL' if in_ml else 'vox.'} ({low}–{high})", color)
        self.heading("Regions", "share of the mask")
        self.row("Non-diverse (NDR)", _figure(metrics["NDR"], ".2%"), "#404040")
        self.row("Healthy (HDR)", _figure(metrics["HDR"], ".2%"), palette.REGION_COLORS[HEALTHY])
        unhealthy = palette.REGION_COLORS[UNHEALTHY]
        self.row("Unhealthy (UDR)", _figure(metrics["UDR"], ".2%"), unhealthy)
        self.heading("Diversity D", f"unhealthy from θ = {result.theta:.3f}")
        self.ramp(result.theta)
        self.row("Mean in the mask (D)", _figure(metrics["D"], ".4f"))
        for area, key in (("diverse", "DD"), ("healthy", "HDD"), ("unhealthy", "UDD")):
            self.row(f"Mean where {area} ({key})", _figure(metrics[key], ".3f"))
        self.y += _LINE
        for name, member in result.members.items():
            for flag in member.flags:
                self.words(f"{name}: {flag}", _WARNING)
        for note in result.notes:
            self.words(note, _FAINT)
        return self.image.crop((0, 0, _PANEL, min(self.y + _GAP, self.image.height)))

    def words(self, text: str, color: str) -> None:
        for line in textwrap.wrap(text, 46, max_lines=8):
            self.pen.text((0, self.y), line, color, self.font)
            self.y += _LINE

    def heading(self, title: str, remark: str) -> None:
        self.y += _LINE
        self.pen.text((0, self.y), title, _TEXT, self.font)
        self.pen.text((_PANEL, self.y), remark, _FAINT, self.font, "ra")
        self.y += _LINE + 6
        self.pen.line((0, self.y - 6, _PANEL, self.y - 6), "#50545a")

    def row(self, name: str, value: str, color: str | None = None) -> None:
        if color:
            self.pen.rectangle((0, self.y + 2, 14, self.y + 16), color)
        self.pen.text((22 if color else 0, self.y), name, _TEXT, self.font)
        self.pen.text((_PANEL, self.y), value, _TEXT, self.font, "ra")
        self.y += _LINE

    def ramp(self, theta: float) -> None:
        colors = palette.diversity_colors(np.arange(1, _PANEL + 1) / _PANEL, theta)
        pixels = (colors[None, :, :3] * 255).round().astype(np.uint8).repeat(16, axis=0)
        self.image.paste(Image.fromarray(pixels), (0, self.y))
        marks = ((0, "0", "la"), (min(max(theta, 0.06), 0.94), "θ", "ma"), (1, "1", "ra"))
        for position, text, anchor in marks:
            self.pen.text((position * _PANEL, self.y + 18), text, _FAINT, self.font, anchor)
        self.y += 2 * _LINE


def _amount(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M")):
        if value >= size:
            return f"{value / size:.4g}{letter}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
