"""The chart of a cohort's worst scans, with their share of strong disagreement."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from napari_quorum.charts import palette
from napari_quorum.cohort.flags import Row
from napari_quorum.ensemble.diversity import UNHEALTHY

_MOST_BARS = 60


def draw_ranking(rows: Sequence[Row]) -> Figure:
    """A bar for each row, the first on top and the flagged in red."""
    median, worst = float(np.median([row["UDR"] for row in rows])), rows[:_MOST_BARS]
    names, shown = [row["scan"] for row in worst], [row["UDR"] for row in worst]
    labels = [name if len(name) <= 40 else f"{name[:20]}…{name[-19:]}" for name in names]
    height = 1.3 + 0.24 * len(names)
    figure = Figure((9, height))
    # Fixed margins: a layout engine would draw the figure twice.
    left = 0.05 + 0.0095 * max(map(len, labels))
    axes = figure.add_axes((left, 0.6 / height, 0.96 - left, 1 - 1.1 / height))
    colors = [palette.REGION_COLORS[UNHEALTHY] if r["flags"] else palette.NEUTRAL for r in worst]
    bars = axes.barh(range(len(names)), shown, color=colors)
    backing = {"color": "white", "pad": 0.5}
    axes.bar_label(bars, fmt="{:.2%}", padding=3, fontsize=8, bbox=backing)
    axes.set_yticks(range(len(names)), labels, fontsize=9, parse_math=False)
    axes.axvline(median, color="black", linestyle=":", linewidth=1)
    axes.set(xlim=(0, 1.12 * max(shown) or 0.01), ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel("Share of the mask with strong disagreement (UDR)")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    which = f"The first {len(names)} of " if len(names) < len(rows) else ""
    title = f"{which}{len(rows)} scans, worst first. Dotted: median, {median:.2%}. Red: flagged."
    figure.suptitle(title, y=1 - 0.15 / height, fontsize=11)
    return figure


def save_ranking(rows: Sequence[Row], path: Path) -> None:
    """Write `draw_ranking` as PNG."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table has each name in full
        draw_ranking(rows).savefig(path, dpi=100)
