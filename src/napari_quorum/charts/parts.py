"""What the charts share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase

_LONGEST_NAME = 16


def new_axes(figure: FigureBase) -> Axes:
    """Axes with no box around them."""
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def set_names(axis: Axis, names: Sequence[str], **style: Any) -> None:
    """Put users' names at 0, 1, ... as plain text. Long ones lose their middle."""
    half = _LONGEST_NAME // 2
    short = [n if len(n) <= _LONGEST_NAME else f"{n[:half]}…{n[1 - half :]}" for n in names]
    axis.set_ticks(range(len(names)), short, parse_math=False, **style)


def legend_above(axes: Axes, columns: int) -> None:
    """A legend that hides no data, and fits a narrow dock."""
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        borderaxespad=0,
        columnspacing=1,
        handlelength=1,
        handletextpad=0.4,
    )
