"""Flag the scans that differ from the other scans of their study.

A measure x is compared with its median m over the scans of the same protocol. The scan is flagged
if |x − m| is above 3.5 robust standard deviations, each 1.4826 times the median absolute deviation.
This limit is at least the measure's `Check.least`, so that a very uniform study gets no meaningless
flags. It is at most max(1.5, √n / 3) times that for n scans, because in a small study a few bad
scans would otherwise widen the limit and hide themselves.

If a measure changes with age and the ages are known, m lies on a robust line against age.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from napari_quorum.analysis.faults import said_once
from napari_quorum.cohort.bids import CONTRASTS, BidsName

Row: TypeAlias = dict[str, Any]
"""One scan's values, by the column of the table. A key that starts with "_" is not a column."""

METHOD = "_method"
"""The key of the result's settings as text, each under the name that a flag gives it."""
FACTS = "_facts"
"""The key of a row's columns from the table of participants."""
UNEXPORTED = "_unexported"
"""The key that is true for a BIDS scan that has no derivatives, as they could show the face."""

_MIN_SCANS = 4
"""Fewer scans than this do not show what is usual."""
_MIN_AGES = 12
"""Each end of the line against age is the median of a third of these, and must be robust too."""
_CHANGE_WITH_AGE = ("intracranial mL", "brain share", "GM/WM", "UDR", "CJV", "atlas_fit")
_MAX_DEVIATIONS, _SD_PER_MAD = 3.5, 1.4826


class Check(NamedTuple):
    """A column that is compared across the study."""

    title: str
    form: str
    """The format of its values, such as ".1%"."""
    least: float
    """The smallest deviation from the median that matters. Above 1 it is a factor, and the values
    are compared as logarithms. Otherwise it is a difference."""
    high: str = ""
    """What the flag says about a high value. It is empty if a high value is not a problem."""
    low: str = ""
    harmless: float = 0
    """A value up to this is never flagged as high, however low the other scans' values are."""


_SIZE, _RATIO = "The head has an unusual size", "The tissues have unusual proportions"
CHECKS = {
    "intracranial mL": Check("intracranial mL", ",.0f", 1.35, _SIZE, _SIZE),
    "brain share": Check("brain share", ".0%", 1.12, "The mask may be too tight", _RATIO),
    "GM/WM": Check("GM/WM", ".2f", 1.3, _RATIO, _RATIO),
    "UDR": Check("strong disagreement", ".1%", 1.5, "The members disagree unusually often"),
    "CJV": Check("CJV", ".2f", 1.18, "The tissues are hard to tell apart"),
    "noise": Check("noise", ".1%", 1.5, "The scan is noisy", "The scan looks smoothed", 0.15),
    "sharpness": Check("sharpness", ".3f", 1.2, low="The scan is blurred"),
    "ghosting": Check("ghosting", ".1%", 0.02, "The scan may show motion"),
    "atlas_fit": Check("atlas fit", ".2f", 0.04, low="The atlas fits badly"),
    "cut_edge": Check("WM at the mask's edge", ".1%", 0.005, "Part of the brain may be cut off"),
}


def has_result(row: Row) -> bool:
    """Whether a row has the numbers of a result. "N" is the number of voxels in the mask."""
    return "N" in row


def age_of(row: Row) -> float | None:
    """Get a scan's age from the first joined column that is named so, if that is a number."""
    ages = (
        value for name, value in row.get(FACTS, {}).items() if re.match(r"age\b|age_", name, re.I)
    )
    return age if isinstance(age := next(ages, None), int | float) else None


def compare_with_study(rows: Mapping[str, Row]) -> tuple[dict[str, list[str]], dict[str, float]]:
    """Each scan's further flags, and its largest deviation as a multiple of the limit.

    A flag is left out if it repeats one that the row has already, or follows from another.
    """
    flags: dict[str, list[str]] = {name: [] for name in rows}
    worst = dict.fromkeys(rows, 0.0)
    results = {name: row for name, row in rows.items() if has_result(row)}
    for name, sentence in (*_unusual_contrasts(results), *_unusual_settings(results)):
        flags[name].append(sentence)
    for names, peers in _protocols(results):
        for key, check in CHECKS.items():
            values = {n: rows[n][key] for n in peers if _is_number(rows[n].get(key))}
            ages = {n: age_of(rows[n]) for n in values if key in _CHANGE_WITH_AGE}
            for name, deviation, sentence in _deviations(check, values, names, ages):
                worst[name] = max(worst[name], deviation)
                if deviation > 1:
                    flags[name].append(sentence)
    for name, row in rows.items():
        kept = said_once([*row.get("flags", ()), *flags[name]])
        flags[name] = [flag for flag in flags[name] if flag in kept]
    return flags, worst


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _deviations(
    check: Check,
    values: Mapping[str, float],
    names: Sequence[str],
    ages: Mapping[str, float | None],
) -> Iterator[tuple[str, float, str]]:
    """For each of ``names`` that deviates to the bad side: by how many limits, and its flag."""
    if len(values) < _MIN_SCANS:
        return
    is_factor = check.least > 1
    scaled = {n: math.log(max(x, 1e-9)) if is_factor else x for n, x in values.items()}
    by_age = _usual_by_age(scaled, {name: age for name, age in ages.items() if age is not None})
    middle = dict.fromkeys(scaled, float(np.median(list(scaled.values())))) | by_age
    least = math.log(check.least) if is_factor else check.least
    robust_sd = _SD_PER_MAD * np.median([abs(x - middle[name]) for name, x in scaled.items()])
    limit = np.clip(_MAX_DEVIATIONS * robust_sd, least, least * max(1.5, len(values) ** 0.5 / 3))
    for name in values.keys() & names:
        high = check.high if values[name] > check.harmless else ""
        if meaning := high if scaled[name] > middle[name] else check.low:
            median = math.exp(middle[name]) if is_factor else middle[name]
            own, usual = format(values[name], check.form), format(median, check.form)
            peers = "the study's median" + " at this age" * (name in by_age)
            sentence = f"{meaning}: {check.title} is {own}, and {peers} is {usual}."
            yield name, abs(scaled[name] - middle[name]) / limit, sentence


def _usual_by_age(values: Mapping[str, float], ages: Mapping[str, float]) -> dict[str, float]:
    """Fit Tukey's line, whose slope joins the medians of the youngest and the oldest third."""
    if len(ages) < _MIN_AGES:
        return {}
    x, y = np.array([(age, values[name]) for name, age in ages.items()]).T
    young, old = x <= np.quantile(x, 1 / 3), x >= np.quantile(x, 2 / 3)
    if not (span := np.median(x[old]) - np.median(x[young])):
        return {}
    # An age far from the others may be a code for a missing one, such as 999.
    x = x.clip(np.median(x[young]) - span, np.median(x[old]) + span)
    trend = x * (np.median(y[old]) - np.median(y[young])) / span
    return dict(zip(ages, (trend + np.median(y - trend)).tolist(), strict=True))


def _protocols(rows: Mapping[str, Row]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the names of each protocol's scans, and the names of the scans to compare them with.

    A protocol has one mode, contrast and approximate voxel size, and is skull-stripped or not. If
    it has too few scans, stripped and whole heads are compared together.
    """
    groups: dict[Any, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, row in rows.items():
        size = round(math.log2(row.get("voxel mm") or 1))
        groups[row.get("mode"), row.get("contrast"), size][row.get("stripped")].append(name)
    for group in groups.values():
        everyone = [name for names in group.values() for name in names]
        yield from ((n, n if len(n) >= _MIN_SCANS else everyone) for n in group.values())


def _unusual_settings(rows: Mapping[str, Row]) -> Iterator[tuple[str, str]]:
    """Flag the scans with a setting that is not the most common. In a tie, all are flagged."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows.values():
        for setting, value in row.get(METHOD, {}).items():
            counts[setting][value] += 1
    usual = {}
    for setting, count in counts.items():
        (value, most), *others = count.most_common(2)
        usual[setting] = None if others and others[0][1] == most else value
    is_brain_study = 2 * sum(row.get("mode") == "brain" for row in rows.values()) > len(rows)
    for name, row in rows.items():
        unusual = [key for key, value in row.get(METHOD, {}).items() if value != usual[key]]
        # The mode has its own flag. It sets the number of classes, and that number sets theta.
        if is_brain_study and row.get("mode") == "plain":
            unusual = [key for key in unusual if key not in ("classes", "theta")]
        if unusual:
            yield name, f"Its settings differ from those of other scans: {', '.join(unusual)}."


def _unusual_contrasts(rows: Mapping[str, Row]) -> Iterator[tuple[str, str]]:
    """Flag the scans whose contrast or mode differs from their BIDS name, or from most scans."""
    kinds = {
        name: row["contrast"] if row.get("mode") == "brain" else None for name, row in rows.items()
    }
    for usual, count in Counter(kinds.values()).most_common(1):
        for name, kind in kinds.items():
            named = (parsed := BidsName.parse(name)) and CONTRASTS.get(parsed.suffix)
            if named and kind and kind != named:
                yield name, f"The scan is named as {named}, but looks like {kind}."
            elif usual and not kind and not rows[name].get(UNEXPORTED):  # that has its own flag
                yield name, "Unlike most scans of the study, this one was not segmented as a brain."
            elif usual and not named and kind != usual and count > len(kinds) / 2:
                yield name, f"The scan looks like {kind}, but most of the study looks like {usual}."
