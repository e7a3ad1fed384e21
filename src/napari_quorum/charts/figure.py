"""A figure for a paper: slices with labels over the anatomy, a legend and a scale bar."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from napari_quorum.anatomy.structures import KINDS
from napari_quorum.charts.palette import CLASS_COLORS, REGION_COLORS, REGION_WORDS
from napari_quorum.charts.planes import (
    PLANES,
    Plane,
    cut_plane,
    default_window,
    is_oriented,
    maps_to_draw,
)
from napari_quorum.charts.render import label_layer
from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.core.boxes import bounding_box
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.io.atomic import protect, staged
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.results.run import Run

FORMATS = (".png", ".svg", ".pdf")

Slice = tuple[str, int]
"""The name of a plane, and the slice's index in the result's arrays, such as ``("axial", 90)``."""

_WIDTH_INCHES = 7.0
"""The width of a journal's page of two columns."""
_MAX_COLUMNS, _LEGEND_COLUMNS = 4, 5
_MARGIN = 0.06
"""The space around the mask, as a fraction of the mask's extent."""
_LABEL_OPACITY, _DISAGREEMENT_OPACITY = 0.4, 0.7
_TEXT_BACKGROUND = {"color": "black", "alpha": 0.6, "lw": 0, "pad": 1}


class _Entry(NamedTuple):
    """An entry of the legend."""

    color: str
    codes: Sequence[int]
    """The values of the label map that have this colour."""


def slices_through(grid: Grid, voxel: Sequence[int]) -> list[Slice]:
    """The three slices through a voxel, or the only one if the image is a single slice."""
    if len(grid.shape) == 2:
        return [(PLANES[0], 0)]
    axes = dict(zip(PLANES, grid.canonical.order, strict=True))
    flat = {plane: axis for plane, axis in axes.items() if grid.shape[axis] == 1}
    return [
        (plane, int(np.clip(voxel[i], 0, grid.shape[i] - 1))) for plane, i in (flat or axes).items()
    ]


def draw_figure(
    result: Run,
    anatomy: Array | None,
    slices: Sequence[Slice],
    *,
    window: Sequence[float] | None = None,
    contours: bool = False,
    doubt: bool = False,
    structures: bool = False,
) -> Figure:
    """Draw slices of a result at one scale, in the radiological view.

    Only the mask and a small margin are drawn, so that the figure does not show a face.

    Parameters
    ----------
    result
        The result whose labels are drawn.
    anatomy
        The scan's intensities, with the shape of ``result.labels``. With None, the labels are drawn
        on a plain background.
    slices
        For each slice, "axial", "coronal" or "sagittal", and its index in the result's arrays. A
        2-D image has only ``("axial", 0)``.
    window
        The intensities that are black and white. By default they are taken from the slices.
    contours
        Draw the labels as outlines, and not as a translucent fill.
    doubt
        Mark the voxels of strong disagreement.
    structures
        Draw the structures of brain mode in place of the tissues.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one Axes for each slice, with coordinates in mm. It is up to 7 inches wide.

    Examples
    --------
    >>> from napari_quorum.charts.figure import draw_figure
    >>> image = nq.samples.phantom_2d().image
    >>> result = nq.segment(image, members=["fcm"])
    >>> figure = draw_figure(result, image.data, [("axial", 0)])
    >>> [text.get_text() for text in figure.legends[0].get_texts()]
    ['class 1', 'class 2', 'class 3']
    """
    labels, entries = _labels_and_legend(result, structures)
    maps = maps_to_draw(result, anatomy, codes=labels)
    planes = _cut_slices(result, maps, slices)
    window = default_window(planes) if window is None else window
    present = np.concatenate([plane.maps["codes"][plane.shown] for plane in planes])
    entries = {name: one for name, one in entries.items() if np.isin(one.codes, present).any()}
    fills = {} if contours else {code: one.color for one in entries.values() for code in one.codes}
    marks = {UNHEALTHY: REGION_COLORS[UNHEALTHY]} if doubt else {}
    legend = [(name, one.color) for name, one in entries.items()]
    legend += [(REGION_WORDS[region], color) for region, color in marks.items()]

    # All panels have the size of the largest view of the mask, so that they have one scale.
    box = _mask_box(result.grid, maps["labels"])
    boxes = [np.delete(box, PLANES.index(name), axis=1) for name, _ in slices]
    height, width = np.ptp(boxes, axis=1).max(axis=0)
    figure = _new_figure(len(planes), height / width, legend)
    for axes, plane, (_, index), box in zip(figure.axes, planes, slices, boxes, strict=False):
        overlays = [
            label_layer(plane.maps["codes"], fills, _LABEL_OPACITY),
            label_layer(plane.maps["regions"], marks, _DISAGREEMENT_OPACITY),
        ]
        pixels, (bottom, right) = plane.draw(window, overlays, plane.mask.shape), plane.size
        axes.imshow(pixels, extent=(0, right, bottom, 0), interpolation="none", aspect="auto")
        if contours:
            _draw_contours(axes, plane, entries)
        y, x = box.mean(axis=0)
        axes.set(xlim=(x - width / 2, x + width / 2), ylim=(y + height / 2, y - height / 2))
        if plane.name:
            title = plane.name if is_oriented(result.grid) else f"{plane.name}, slice"
            _write(axes, 0.02, 0.98, f"{title.capitalize()} {index}", "left", "top")
        for letter, x, side in zip(plane.sides, (0.02, 0.98), ("left", "right"), strict=False):
            _write(axes, x, 0.5, letter, side, "center")
    if result.grid.spacing is not None:
        _draw_scale_bar(figure.axes[len(planes) - 1], width)
    return figure


def save_figure(
    path: AnyPath, result: Run, anatomy: Array | None, slices: Sequence[Slice], **options: Any
) -> Path:
    """Write the figure of `draw_figure` to a file.

    Parameters
    ----------
    path
        A name that ends in .png, .svg or .pdf. A PNG has 300 dpi. In the other two formats the text
        can be edited. An existing file is replaced, unless it is an input of the result.
    result, anatomy, slices, **options
        As for `draw_figure`.

    Returns
    -------
    Path
        The file, as an absolute path.

    Examples
    --------
    >>> from napari_quorum.charts.figure import save_figure
    >>> image = nq.samples.phantom_2d().image
    >>> result = nq.segment(image, members=["fcm"])
    >>> save_figure("slice.svg", result, image.data, [("axial", 0)]).is_file()
    True
    """
    if (path := absolute(path)).suffix.lower() not in FORMATS:
        raise ValueError(f"{path.name} must end in one of {', '.join(FORMATS)}.")
    protect(result.inputs, [path])
    figure = draw_figure(result, anatomy, slices, **options)
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), staged(path) as draft:
        figure.savefig(draft, dpi=300)
    return path


def _labels_and_legend(result: Run, structures: bool) -> tuple[Array, dict[str, _Entry]]:
    """The label map to draw, and each entry that its legend may have, by name."""
    if not structures:
        names = enumerate(result.class_names, 1)
        return result.labels, {name: _Entry(CLASS_COLORS[i - 1], [i]) for i, name in names}
    if result.structures is None:
        raise ValueError("Only brain mode has structures.")
    return result.structures, {
        one.title: _Entry(one.hex_color, codes) for codes, one in KINDS.values()
    }


def _cut_slices(result: Run, maps: Mapping[str, Array], slices: Sequence[Slice]) -> list[Plane]:
    """Check the slices that the user chose, cut them at full resolution, and compute them."""
    if not slices:
        raise ValueError("A figure needs a slice; give at least one.")
    grid, planes = result.grid, []
    is_volume = len(grid.shape) == 3
    for name, index in slices:
        if name not in (PLANES if is_volume else PLANES[:1]):
            raise ValueError(f"This image has no plane {name!r}; a volume has {', '.join(PLANES)}.")
        axis = PLANES.index(name)
        last = maps["labels"].shape[axis] - 1
        if not is_volume:
            index = 0
        elif index not in range(last + 1):
            raise ValueError(f"There is no {name} slice {index}; use 0 to {last}.")
        elif grid.canonical.order[axis] in grid.canonical.backwards:
            index = last - index
        planes.append(cut_plane(result, maps, axis, index, max(grid.shape)))
    computed = iter(compute(*(array for plane in planes for array in plane.maps.values())))
    return [plane._replace(maps={key: next(computed) for key in plane.maps}) for plane in planes]


def _mask_box(grid: Grid, labels: Array) -> Floats:
    """(2, 3): two corners of the mask with its margin, in mm along the axes as they are shown."""
    if is_oriented(grid):
        labels = labels[::-1, ::-1, ::-1]
    corners = np.array([(0, 0, 0), labels.shape], float)
    if not is_lazy(labels) and (box := bounding_box(labels)):
        corners = np.transpose([(along.start, along.stop) for along in box]).astype(float)
        corners += _MARGIN * np.ptp(corners, axis=0) * [[-1], [1]]
    return np.asarray(corners * np.array(grid.canonical_spacing or 1.0))


def _new_figure(n_panels: int, aspect: float, legend: Sequence[tuple[str, str]]) -> Figure:
    """Black panels, each ``aspect`` times as high as wide, above a legend of names and colours."""
    rows = math.ceil(n_panels / _MAX_COLUMNS)
    columns, foot = math.ceil(n_panels / rows), 0.1 + 0.2 * math.ceil(len(legend) / _LEGEND_COLUMNS)
    panel_width = _WIDTH_INCHES / max(columns, 2)
    height = rows * panel_width * aspect + foot
    figure = Figure((columns * panel_width, height), facecolor="white")
    figure.subplots(rows, columns, subplot_kw={"xticks": [], "yticks": [], "facecolor": "black"})
    figure.subplots_adjust(left=0, right=1, top=1, bottom=foot / height, wspace=0, hspace=0)
    patches = [Patch(fc=color, ec="0.3", lw=0.4, label=name) for name, color in legend]
    key = figure.legend(
        handles=patches, loc="lower center", ncols=_LEGEND_COLUMNS, frameon=False, fontsize=7
    )
    for text in key.get_texts():
        text.set(parse_math=False, color="black")
    return figure


def _draw_contours(axes: Axes, plane: Plane, entries: Mapping[str, _Entry]) -> None:
    """Outline the labels with vector lines, which stay thin at any size of print."""
    codes = plane.maps["codes"] * plane.shown
    y, x = ((np.arange(n) + 0.5) * mm / n for n, mm in zip(codes.shape, plane.size, strict=True))
    for entry in entries.values():
        inside = np.isin(codes, entry.codes)
        if 0 < inside.mean() < 1:
            axes.contour(x, y, inside, [0.5], colors=entry.color, linewidths=0.4)


def _draw_scale_bar(axes: Axes, width_mm: float) -> None:
    """Draw the longest bar of 1, 2 or 5 times a power of ten that fits a quarter of the panel."""
    power = 10.0 ** math.floor(math.log10(width_mm / 4))
    mm = max(n * power for n in (1, 2, 5) if n * power <= width_mm / 4 * (1 + 1e-9))
    ends = [0.96 - mm / width_mm, 0.96]
    axes.plot(ends, [0.03] * 2, "w", solid_capstyle="butt", transform=axes.transAxes)
    text = f"{mm:g} mm" if mm >= 1 else f"{1000 * mm:g} µm"
    _write(axes, sum(ends) / 2, 0.05, text, "center", "bottom")


def _write(axes: Axes, x: float, y: float, text: str, ha: str, va: str) -> None:
    """Write on a panel, at a position from 0 to 1."""
    style: dict[str, Any] = {"color": "white", "fontsize": 7, "bbox": _TEXT_BACKGROUND}
    axes.text(x, y, text, ha=ha, va=va, transform=axes.transAxes, **style)
