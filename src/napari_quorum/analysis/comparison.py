"""Compare ensembles by their diversity, as in section 7 of Al-Taie, Hahn and Linsen 2015."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from napari_quorum.analysis.evaluation import Table, evaluate
from napari_quorum.parameters import Parameter
from napari_quorum.results.run import Run

_TOLERANCE = Parameter(0.01, "Ratios this close to the largest are comparable.", float, 0, 1)
_COLUMNS = (
    *("NDR", "DR", "HDR", "UDR", "D", "DD", "HDD", "UDD"),
    *("SA", "NDA_MR", "DA_MR", "HDA_MR", "UDA_MR"),
)


@dataclass(frozen=True)
class Summary:
    """What a comparison needs of an ensemble. It holds no array, so it is cheap to keep."""

    members: tuple[str, ...]
    rule: str
    theta: float
    figures: Mapping[str, float]
    """The result's metrics, and its evaluation if there was a truth."""


def summarize(result: Run, evaluation: Mapping[str, float] | None = None) -> Summary:
    """The figures of ``result``, and of its ``evaluation`` if there is one."""
    figures = {**result.metrics, **(evaluation or {})}
    return Summary(tuple(result.members), result.settings.rule, result.theta, figures)


@dataclass(frozen=True)
class Comparison:
    """Named ensembles side by side."""

    ensembles: Mapping[str, Summary]
    tolerance: float

    @property
    def ranking(self) -> list[str]:
        """The names, best first, judged without the truth.

        Of the ensembles whose NDR is within `tolerance` of the largest, keep those whose HDR is
        within it of the largest among them; the lowest UDD, then DD, wins. Repeat with the rest.
        Measuring from the largest keeps "comparable" from chaining.
        """
        left, ranking = {name: each.figures for name, each in self.ensembles.items()}, []
        while left:
            leaders = list(left)
            for key in ("NDR", "HDR"):
                top = max(left[name][key] for name in leaders)
                leaders = [n for n in leaders if round(top - left[n][key], 12) <= self.tolerance]
            ranking.append(min(leaders, key=lambda name: _density(left[name])))
            del left[ranking[-1]]
        return ranking

    @property
    def has_truth(self) -> bool:
        """Whether any ensemble was evaluated."""
        return any("SA" in each.figures for each in self.ensembles.values())

    def column(self, key: str) -> list[float]:
        """One figure of each ensemble, NaN where it is undefined or not known."""
        return [each.figures.get(key, math.nan) for each in self.ensembles.values()]

    def table(self) -> Table:
        """A row for each ensemble, in the order given."""
        ranking, ensembles = self.ranking, self.ensembles
        keys = [key for key in _COLUMNS if any(key in each.figures for each in ensembles.values())]
        return [
            {"ensemble": name, "rank": ranking.index(name) + 1, "size": len(each.members)}
            | {key: each.figures.get(key, math.nan) for key in keys}
            | {"theta": each.theta, "rule": each.rule, "members": ", ".join(each.members)}
            for name, each in ensembles.items()
        ]


def _density(figures: Mapping[str, float]) -> list[float]:
    """An empty area is as good as an area can be. Rounding lets equal densities tie."""
    return [0 if math.isnan(figures[key]) else round(figures[key], 6) for key in ("UDD", "DD")]


def compare(
    ensembles: Mapping[str, Run | Summary],
    truth: Any = None,
    *,
    tolerance: float = _TOLERANCE.default,
) -> Comparison:
    """Set ensembles side by side, and rank them by their diversity.

    Parameters
    ----------
    ensembles
        Results by name.
    truth
        Adds each one's accuracy, but changes no rank.
    tolerance
        Ratios this close to the largest count as equal.
    """
    if not (isinstance(ensembles, Mapping) and ensembles):
        raise ValueError("Give at least one ensemble by name, as in {'all': result}.")
    summaries = {}
    for name, each in ensembles.items():
        if isinstance(each, Run):
            each = summarize(each, None if truth is None else evaluate(each, truth))
        if not isinstance(each, Summary):
            raise ValueError(f"{name!r} is not a Result; make one with segment, combine or subset.")
        summaries[str(name)] = each
    return Comparison(summaries, _TOLERANCE.check("tolerance", tolerance))
