"""What looks wrong with a scan beside the others of its study."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Row: TypeAlias = dict[str, Any]

FEWEST = 5
"""Fewer scans than this do not show what is usual."""
_DEVIATIONS = 3.5


class Check(NamedTuple):
    """A column that is compared across the study."""

    title: str
    form: str
    high: str
    """What a high value suggests; empty where it is no fault."""
    low: str
    least: float
    """The smallest departure that matters, as a share of the median."""


CHECKS = {
    "UDR": Check("strong disagreement", ".1%", "The members disagree unusually often", "", 0.5),
}


def compare_with_cohort(rows: Mapping[str, Row]) -> dict[str, tuple[list[str], float]]:
    """For each scan its flags, and its worst departure as a multiple of the one that flags."""
    groups = defaultdict(list)
    for name, row in rows.items():
        groups[row.get("contrast")].append(name)
    flags: dict[str, list[str]] = {name: [] for name in rows}
    worst = dict.fromkeys(rows, 0.0)
    for names in groups.values():
        for key, check in CHECKS.items():
            values = np.array([rows[name].get(key) for name in names], float)
            if np.isfinite(values).sum() < FEWEST:
                continue
            median = np.nanmedian(values)
            spread = 1.4826 * np.nanmedian(abs(values - median))
            limit = max(_DEVIATIONS * spread, check.least * abs(median))
            for name, value in zip(names, values, strict=True):
                meaning = check.high if value > median else check.low
                if meaning and limit and np.isfinite(value):
                    worst[name] = max(worst[name], departure := abs(value - median) / limit)
                    if departure > 1:
                        flags[name].append(
                            f"{meaning}: {check.title} is {value:{check.form}}, against "
                            f"{median:{check.form}} in this study."
                        )
    return {name: (flags[name], worst[name]) for name in rows}
