"""A figure for a paper: chosen slices with their labels over the anatomy, a legend and a scale."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from napari_quorum.anatomy.structures import KINDS
from napari_quorum.charts import palette
from napari_quorum.charts.face import behind_face, shown_pixels, slice_of
from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.io.atomic import protect, staged
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.results.run import Run

PLANES = ("axial", "coronal", "sagittal")
"""The slices across each canonical axis."""
FORMATS = (".png", ".svg", ".pdf")

Slice = tuple[str, int]
"""A plane, and the index of a slice along the axis of the result's arrays that crosses it."""

_WIDTH, _MOST_ACROSS, _MARGIN = 7.0, 4, 0.06
"""In inches, the width of two columns."""
_SIDES = ("RL", "RL", "AP")
_TEXT = {
    "color": "white",
    "fontsize": 7,
    "bbox": {"color": "black", "alpha": 0.6, "lw": 0, "pad": 1},
}


def slices_through(grid: Grid, voxel: Sequence[int]) -> list[Slice]:
    """The three planes through a voxel, or the one that a flat image has."""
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
    """Draw slices of a result at one scale, as a radiologist sees them.

    Only the mask and a small margin are drawn, and never a head's face.

    Parameters
    ----------
    anatomy
        The scan's voxels, with the axes of the result's maps.
    slices
        Each a plane and an index, such as ``("axial", 90)``.
    window
        The intensities that are black and white; by default they follow the slices.
    contours
        Outlines in place of a light fill.
    doubt
        Whether strong disagreement is marked.
    structures
        The structures of brain mode, in place of the tissues.
    """
    grid = result.grid
    # Each entry of the legend has a colour, and the values that it stands for.
    named = zip(result.class_names, palette.CLASS_COLORS, strict=False)
    colors: dict[str, tuple[str, Sequence[int]]] = {
        name: (color, [i]) for i, (name, color) in enumerate(named, 1)
    }
    labels = result.labels
    if structures:
        if result.structures is None:
            raise ValueError("Only brain mode has structures.")
        labels = result.structures
        colors = {
            one.title: (f"#{bytes(one.colour).hex()}", codes) for codes, one in KINDS.values()
        }
    cuts = _cut_without_face(result, labels, anatomy, slices)
    if not cuts:
        raise ValueError("A figure needs a slice; give at least one.")
    if window is None:
        values = np.concatenate([cut[2][np.isfinite(cut[2])] for cut in cuts])
        window = np.percentile(values, [0.5, 99.8]).tolist() if values.size else (0, 1)
    spacing, box = np.array(grid.canonical_spacing or (1.0,) * 3), _box(result)
    colors = {k: v for k, v in colors.items() if any(np.isin(cut[0], v[1]).any() for cut in cuts)}
    strong = palette.REGION_COLORS[UNHEALTHY]
    legend = [
        *((name, color) for name, (color, _) in colors.items()),
        *[("strong disagreement", strong)] * doubt,
    ]
    shown = [[i for i in range(3) if i != PLANES.index(plane)] for plane, _ in slices]
    height, width = np.max([np.ptp(box, axis=0)[axes] * spacing[axes] for axes in shown], axis=0)
    rows = math.ceil(len(cuts) / _MOST_ACROSS)
    columns, foot = math.ceil(len(cuts) / rows), 0.1 + 0.2 * math.ceil(len(legend) / 5)
    cell = _WIDTH / max(columns, 2)
    size = columns * cell, rows * cell * height / width + foot
    figure = Figure(size, facecolor="white")
    layout = {"left": 0, "right": 1, "top": 1, "bottom": foot / size[1], "wspace": 0, "hspace": 0}
    panels = figure.subplots(rows, columns, squeeze=False, gridspec_kw=layout).ravel()
    for axes in panels:
        axes.set(xticks=[], yticks=[], facecolor="black")
    for axes, (labels, regions, grey), plane, one in zip(panels, cuts, shown, slices, strict=False):
        (down, across), (y, x) = spacing[plane], box.mean(axis=0)[plane] * spacing[plane]
        extent = (0, across * labels.shape[1], down * labels.shape[0], 0)
        image: dict[str, Any] = {"extent": extent, "interpolation": "none", "aspect": "auto"}
        axes.imshow(grey, "gray", vmin=window[0], vmax=window[1], **image)
        fills = np.zeros((*labels.shape, 4))
        centres = [
            (np.arange(n) + 0.5) * step
            for n, step in zip(labels.shape, (down, across), strict=True)
        ]
        for color, codes in colors.values():
            inside = np.isin(labels, codes)
            if not contours:
                fills[inside] = palette.rgba(color) * [1, 1, 1, 0.4]
            elif 0 < inside.mean() < 1:
                axes.contour(*centres[::-1], inside, [0.5], colors=color, linewidths=0.4)
        fills[(regions == UNHEALTHY) & doubt] = palette.rgba(strong) * [1, 1, 1, 0.7]
        axes.imshow(fills, **image)
        axes.set(xlim=(x - width / 2, x + width / 2), ylim=(y + height / 2, y - height / 2))
        _annotate(axes, result, *one)
    if grid.spacing is not None:
        _scale_bar(panels[len(cuts) - 1], width)
    handles = [
        Patch(facecolor=color, edgecolor="0.3", lw=0.4, label=words) for words, color in legend
    ]
    key = figure.legend(handles=handles, loc="lower center", ncols=5, frameon=False, fontsize=7)
    for text in key.get_texts():
        text.set(parse_math=False, color="black")
    return figure


def save_figure(
    path: AnyPath, result: Run, anatomy: Array | None, slices: Sequence[Slice], **options: Any
) -> Path:
    """Write `draw_figure` as PNG at 300 dpi, or as SVG or PDF with text that can be edited."""
    if (path := absolute(path)).suffix.lower() not in FORMATS:
        raise ValueError(f"{path.name} must end in one of {', '.join(FORMATS)}.")
    protect(result.inputs, [path])
    figure = draw_figure(result, anatomy, slices, **options)
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), staged(path) as draft:
        figure.savefig(draft, dpi=300)
    return path


def _is_head(grid: Grid) -> bool:
    return grid.affine is not None and len(grid.shape) == 3


def _turned(grid: Grid, array: Array) -> Array:
    """Superior, anterior and the patient's right come first."""
    return grid.to_canonical(array)[(slice(None, None, -1 if _is_head(grid) else 1),) * 3]


def _cut(grid: Grid, array: Array, plane: str, index: int) -> Array:
    if plane not in PLANES[: 3 if len(grid.shape) == 3 else 1]:
        raise ValueError(f"This image has no plane {plane!r}; a volume has {', '.join(PLANES)}.")
    if len(grid.shape) == 3:
        axis = grid.canonical.order[PLANES.index(plane)]
        if index not in range(grid.shape[axis]):
            raise ValueError(f"There is no {plane} slice {index}; use 0 to {grid.shape[axis] - 1}.")
        array = slice_of(array, axis, index, grid.shape[axis])
    return _turned(grid, array).squeeze(PLANES.index(plane))


def _cut_without_face(
    result: Run, labels: Array, anatomy: Array | None, slices: Sequence[Slice]
) -> list[tuple[Array, Array, Floats]]:
    """Each slice's labels, regions and anatomy. What may not be shown is 0, 0 and NaN."""
    grid, cuts = result.grid, []
    maps = [labels, result.regions, result.labels > 0 if anatomy is None else anatomy]
    maps.append(labels if result.outliers is None else result.outliers)
    [allowed] = compute(behind_face(result, anatomy))
    allowed = grid.from_canonical(allowed)
    for plane, index in slices:
        codes, regions, grey, apart = compute(*(_cut(grid, a, plane, index) for a in maps))
        spacing = np.delete(grid.canonical_spacing or (1.0,) * 3, PLANES.index(plane))
        shown = shown_pixels(
            np.logical_or(codes, apart), _cut(grid, allowed, plane, index), spacing
        )
        cuts.append((codes * shown, regions * shown, np.where(shown, grey, np.nan)))
    return cuts


def _box(result: Run) -> Floats:
    """The mask's corners with a margin, on the axes of `_turned`."""
    labels = _turned(result.grid, result.labels)
    if is_lazy(labels) or not labels.any():
        return np.array([(0.0,) * 3, labels.shape])
    held = [np.flatnonzero(labels.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    box = np.array([(along[0], along[-1] + 1) for along in held], float).T
    wider: Floats = box + _MARGIN * np.ptp(box, axis=0) * np.array([[-1], [1]])
    return wider


def _annotate(axes: Axes, result: Run, plane: str, index: int) -> None:
    grid = result.grid
    style: dict[str, Any] = {"transform": axes.transAxes, **_TEXT}
    if len(grid.shape) == 3:
        name = plane if _is_head(grid) else f"axis {PLANES.index(plane)}, slice"
        axes.text(0.02, 0.98, f"{name.capitalize()} {index}", va="top", **style)
    if _is_head(grid) and result.sides_known:
        for letter, x, side in zip(
            _SIDES[PLANES.index(plane)], (0.02, 0.98), ("left", "right"), strict=True
        ):
            axes.text(x, 0.5, letter, ha=side, va="center", **style)


def _scale_bar(axes: Axes, width: float) -> None:
    power = 10.0 ** math.floor(math.log10(width / 4))
    mm = max(n * power for n in (1, 2, 5) if n * power <= width / 4 * (1 + 1e-9))
    words = f"{mm:g} mm" if mm >= 1 else f"{1000 * mm:g} µm"
    ends = [0.96 - mm / width, 0.96]
    style: dict[str, Any] = {"transform": axes.transAxes, **_TEXT}
    axes.plot(ends, [0.03] * 2, "w", solid_capstyle="butt", transform=axes.transAxes)
    axes.text(sum(ends) / 2, 0.05, words, ha="center", va="bottom", **style)
