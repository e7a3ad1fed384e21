"""The charts of one ensemble."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter

from napari_quorum.analysis.slices import SliceProfile
from napari_quorum.charts.palette import NEUTRAL, REGION_COLORS, diversity_colors
from napari_quorum.charts.parts import legend_above, new_axes, set_names
from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.ensemble.tally import Tally

_MOST_ANNOTATED = 9


def draw_regions(figure: FigureBase, metrics: Mapping[str, float]) -> Axes:
    """The three regions as parts of one bar."""
    axes, left = new_axes(figure), 0.0
    for key, words, color in (
        ("NDR", "agreement", NEUTRAL),
        ("HDR", "mild", REGION_COLORS[HEALTHY]),
        ("UDR", "strong", REGION_COLORS[UNHEALTHY]),
    ):
        axes.barh(0, metrics[key], 1, left, color=color, label=f"{words}\n{metrics[key]:.1%}")
        left += metrics[key]
    axes.set(xlim=(0, 1), ylim=(-0.5, 0.5))
    axes.set_axis_off()
    legend_above(axes, 3)
    return axes


def draw_histogram(figure: FigureBase, tally: Tally, theta: float) -> Axes:
    """The diverse voxels by D, in the colours of the continuous map, with θ marked."""
    axes, diverse = new_axes(figure), tally.diversity > 0
    # D takes few values. A bar for each stands on the right side of θ, as a bin might not.
    levels, level = np.unique(tally.diversity[diverse], return_inverse=True)
    shares = np.bincount(level, tally.counts[diverse], len(levels)) / max(tally.counts.sum(), 1)
    axes.vlines(levels, 0, shares, diversity_colors(levels, theta).tolist(), linewidth=4)
    axes.axvline(theta, color=rcParams["axes.labelcolor"], linestyle="--", linewidth=1)
    axes.set(xlim=(0, 1.02), xlabel="Diversity D", ylabel="Share of mask")
    axes.set_ylim(0, 1.05 * shares.max() if diverse.any() else 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    side = "right" if theta > 0.85 else "center"
    axes.text(theta, 1.04, f"θ = {theta:.2f}", ha=side, transform=axes.get_xaxis_transform())
    if not diverse.any():
        axes.text(0.98, 0.5, "All members agree", ha="right", transform=axes.transAxes)
    return axes


def draw_agreement(figure: FigureBase, matrix: Floats, names: Sequence[str]) -> Axes:
    """The members' pairwise agreement, in per cent."""
    axes, percent = figure.add_subplot(), 100 * matrix
    # The diagonal stays empty: it says nothing, and would use up half the colours.
    np.fill_diagonal(percent, np.nan)
    high = float(np.nanmax(percent, initial=1))
    low = float(np.nanmin(percent, initial=high - 1))
    image = axes.imshow(percent, cmap="viridis", vmin=low, vmax=high, aspect="auto")
    set_names(axes.xaxis, names, rotation=45, ha="right", rotation_mode="anchor")
    set_names(axes.yaxis, names)
    axes.set_title("Pairwise agreement (%)", fontsize="medium")
    if len(names) > _MOST_ANNOTATED:
        figure.colorbar(image, ax=axes)
        return axes
    for row, column in itertools.permutations(range(len(names)), 2):
        value = percent[row, column]
        # The ink follows the cell beneath it, and not the theme.
        ink = "black" if value > (low + high) / 2 else "white"
        text = "100" if value == 100 else f"{min(value, 99.9):.1f}"
        axes.text(
            column, row, text, color=ink, ha="center", va="center", size="small", in_layout=False
        )
    return axes


def draw_slices(figure: FigureBase, profile: SliceProfile, label: str = "Slice") -> Axes:
    """The unhealthy and healthy voxels of each slice, stacked. x is the slice's index.

    Counts and not shares, so that the few voxels at the mask's ends do not stand out.
    """
    axes, edges = new_axes(figure), np.arange(len(profile.inside) + 1) - 0.5
    base = np.zeros(len(profile.inside))
    for words, region, voxels in (
        ("strong", UNHEALTHY, profile.unhealthy),
        ("mild", HEALTHY, profile.healthy),
    ):
        color = REGION_COLORS[region]
        axes.stairs(base + voxels, edges, baseline=base, fill=True, color=color, label=words)
        base = base + voxels
    axes.set(xlim=edges[[0, -1]], ylim=(0, max(1.05 * base.max(), 1)), ylabel="Disputed voxels")
    axes.set_xlabel(label, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend_above(axes, 2)
    return axes
