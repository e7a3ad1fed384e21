"""The three charts of Figures 2 and 4 in Al-Taie, Hahn and Linsen 2015."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter

from napari_quorum.analysis.comparison import Comparison
from napari_quorum.charts.palette import NEUTRAL, REGION_COLORS
from napari_quorum.charts.parts import legend_above, new_axes, set_names
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY

_AREA_COLORS = {
    "ND": NEUTRAL,
    "D": "#a765d1",
    "HD": REGION_COLORS[HEALTHY],
    "UD": REGION_COLORS[UNHEALTHY],
}
_ACCURACY_COLOR = "#2fa37c"


def draw_ratios(figure: FigureBase, comparison: Comparison) -> Axes:
    """(a): each area's share of the mask, after the accuracy if there is a truth."""
    accuracy = {"SA": _ACCURACY_COLOR} if comparison.has_truth else {}
    ratios = {f"{area}R": color for area, color in _AREA_COLORS.items()}
    axes = _draw_groups(figure, comparison, accuracy | ratios, "Share of voxels")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def draw_errors(figure: FigureBase, comparison: Comparison) -> Axes:
    """(b): the misclassified ratio of each area, which needs a truth."""
    ratios = {f"{area}A_MR": color for area, color in _AREA_COLORS.items()}
    axes = _draw_groups(figure, comparison, ratios, "Misclassified")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if not comparison.has_truth:
        axes.text(0.5, 0.5, "Needs a truth", ha="center", transform=axes.transAxes)
    return axes


def draw_densities(figure: FigureBase, comparison: Comparison) -> Axes:
    """(c): the mean D of each diverse area."""
    densities = {f"{area}D": _AREA_COLORS[area] for area in ("D", "HD", "UD")}
    return _draw_groups(figure, comparison, densities, "Diversity density")


def draw_comparison(figure: FigureBase, comparison: Comparison) -> list[Axes]:
    """The three charts one above another, or the two that need no truth."""
    charts = [draw_ratios, *[draw_errors] * comparison.has_truth, draw_densities]
    panels = figure.subfigures(len(charts), squeeze=False)[:, 0]
    return [draw(panel, comparison) for draw, panel in zip(charts, panels, strict=True)]


def _draw_groups(
    figure: FigureBase, comparison: Comparison, colors: Mapping[str, str], label: str
) -> Axes:
    """A group of bars for each ensemble. A cross tells an undefined figure from one that is 0."""
    axes, names = new_axes(figure), list(comparison.ensembles)
    width = 0.8 / len(colors)
    for i, (key, color) in enumerate(colors.items()):
        x, heights = np.arange(len(names)) - 0.4 + (i + 0.5) * width, comparison.column(key)
        axes.bar(x, heights, width, color=color, label=key)
        undefined = x[list(map(math.isnan, heights))]
        foot = np.full(len(undefined), 0.04)
        axes.plot(undefined, foot, "x", color=color, ms=4, transform=axes.get_xaxis_transform())
    crowded = len(names) * max(map(len, names)) > 36
    slanted = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    set_names(axes.xaxis, names, **(slanted if crowded else {}))
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(0, None), ylabel=label)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color=NEUTRAL, alpha=0.3)
    legend_above(axes, len(colors))
    return axes
