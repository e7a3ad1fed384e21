"""The chart that ranks a cohort's scans by their share of strong disagreement."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from napari_quorum.charts import palette
from napari_quorum.ensemble.diversity import UNHEALTHY

_MOST_BARS = 60


def outlier_limit(ratios: list[float]) -> float:
    """The median plus 3.5 robust standard deviations, or plus half itself if that is more.

    Without the second bound, a cohort of near-equal scans would have outliers that mean nothing.
    """
    median = np.median(ratios)
    deviation = 1.4826 * np.median(np.abs(np.subtract(ratios, median)))
    return float(median + max(3.5 * deviation, median / 2))


def draw_ranking(ratios: Mapping[str, float]) -> Figure:
    """A bar for each scan, the worst on top and outliers in red."""
    values = list(ratios.values())
    limit, median = outlier_limit(values), float(np.median(values))
    names = sorted(ratios, key=ratios.__getitem__, reverse=True)[:_MOST_BARS]
    shown = [ratios[name] for name in names]
    labels = [name if len(name) <= 40 else f"{name[:20]}…{name[-19:]}" for name in names]
    height = 1.3 + 0.24 * len(names)
    figure = Figure((9, height))
    # Fixed margins: a layout engine would draw the figure twice.
    left = 0.05 + 0.0095 * max(map(len, labels))
    axes = figure.add_axes((left, 0.6 / height, 0.96 - left, 1 - 1.1 / height))
    colors = [palette.REGION_COLORS[UNHEALTHY] if v > limit else palette.NEUTRAL for v in shown]
    bars = axes.barh(range(len(names)), shown, color=colors)
    backing = {"color": "white", "pad": 0.5}
    axes.bar_label(bars, fmt="{:.2%}", padding=3, fontsize=8, bbox=backing)
    axes.set_yticks(range(len(names)), labels, fontsize=9, parse_math=False)
    axes.axvline(median, color="black", linestyle=":", linewidth=1)
    axes.set(xlim=(0, 1.12 * max(shown) or 0.01), ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel("Share of the mask with strong disagreement (UDR)")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    which = f"The highest {len(names)} of " if len(names) < len(ratios) else ""
    title = f"{which}{len(ratios)} scans. Dotted: median, {median:.2%}. Red: above {limit:.2%}."
    figure.suptitle(title, y=1 - 0.15 / height, fontsize=11)
    return figure


def save_ranking(ratios: Mapping[str, float], path: Path) -> None:
    """Write `draw_ranking` as PNG."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table has each name in full
        draw_ranking(ratios).savefig(path, dpi=100)
