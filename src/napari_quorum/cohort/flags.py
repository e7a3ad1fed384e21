"""What looks wrong with a scan beside the others of its study."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from napari_quorum.cohort.bids import CONTRASTS, BidsName

Row: TypeAlias = dict[str, Any]

METHOD = "_method"
"""In a row, the settings of its result as text, by the words that a flag uses for each."""
UNEXPORTED = "_unexported"
"""In a row, whether it is a BIDS scan that has no derivatives because they could show the face."""

_FEWEST = 4
"""Fewer scans than this do not show what is usual."""
_DEVIATIONS = 3.5


class Check(NamedTuple):
    """A column that is compared across the study."""

    title: str
    form: str
    least: float
    """The smallest departure from the median that matters: a factor above 1, or a difference."""
    high: str = ""
    """What a high value suggests; empty where it is no fault."""
    low: str = ""
    harmless: float = 0
    """Up to here a high value is no fault, however low the others are."""


_SIZE, _SHARES = "Its size is unusual", "Its tissues are out of proportion"
CHECKS = {
    "intracranial mL": Check("intracranial mL", ",.0f", 1.35, _SIZE, _SIZE),
    "brain share": Check("brain share", ".0%", 1.12, "Its mask may be tight", _SHARES),
    "GM/WM": Check("GM/WM", ".2f", 1.3, _SHARES, _SHARES),
    "UDR": Check("strong disagreement", ".1%", 1.5, "The members disagree unusually often"),
    "CJV": Check("CJV", ".2f", 1.18, "Its tissues are hard to tell apart"),
    "noise": Check("noise", ".1%", 1.5, "It is noisy", "It looks smoothed", harmless=0.15),
    "sharpness": Check("sharpness", ".3f", 1.2, low="It is blurred"),
    "ghosting": Check("ghosting", ".1%", 0.02, "It may show motion"),
    "atlas_fit": Check("atlas fit", ".2f", 0.04, low="The atlas fits it badly"),
    "cut_edge": Check("WM at the mask's edge", ".1%", 0.005, "Part of the brain may be cut off"),
}


def compare_with_cohort(rows: Mapping[str, Row]) -> dict[str, tuple[list[str], float]]:
    """For each scan its flags, and its worst departure as a multiple of the one that flags."""
    flags: dict[str, list[str]] = {name: [] for name in rows}
    worst = dict.fromkeys(rows, 0.0)
    results = {name: row for name, row in rows.items() if "N" in row}
    for name, sentence in (*_of_another_kind(results), *_of_another_method(results)):
        flags[name].append(sentence)
    for names, peers in _protocols(results):
        for key, check in CHECKS.items():
            usual = [value for peer in peers if (value := _scaled(rows[peer], key)) is not None]
            if len(usual) < _FEWEST:
                continue
            middle, least = float(np.median(usual)), _scaled({key: check.least}, key) or 0
            spread = 1.4826 * float(np.median(abs(np.array(usual) - middle)))
            # A few scans, some of them bad, cannot vouch for a wide spread.
            limit = np.clip(_DEVIATIONS * spread, least, least * max(1.5, len(usual) ** 0.5 / 3))
            median = math.exp(middle) if check.least > 1 else middle
            for name in names:
                if (value := _scaled(rows[name], key)) is None:
                    continue
                high = check.high if rows[name][key] > check.harmless else ""
                if meaning := high if value > middle else check.low:
                    worst[name] = max(worst[name], departure := abs(value - middle) / limit)
                    if departure > 1:
                        flags[name].append(
                            f"{meaning}: {check.title} "
                            f"{rows[name][key]:{check.form}}, against the study's "
                            f"{median:{check.form}}."
                        )
    return {name: (flags[name], worst[name]) for name in rows}


def _scaled(row: Row, key: str) -> float | None:
    """A figure on the scale on which it is compared."""
    if (value := row.get(key)) is None or not math.isfinite(value):
        return None
    return math.log(max(value, 1e-9)) if CHECKS[key].least > 1 else float(value)


def _protocols(rows: Mapping[str, Row]) -> Iterator[tuple[list[str], list[str]]]:
    """Scans of one contrast, voxel size and state of the skull, and those to compare them with."""
    groups: dict[Any, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, row in rows.items():
        size = round(math.log2(row.get("voxel mm") or 1))
        groups[row.get("mode"), row.get("contrast"), size][row.get("stripped")].append(name)
    for group in groups.values():
        everyone = [name for names in group.values() for name in names]
        yield from ((n, n if len(n) >= _FEWEST else everyone) for n in group.values())


def _of_another_method(rows: Mapping[str, Row]) -> Iterator[tuple[str, str]]:
    """Scans with a setting that is not the most common one. In a tie, none is."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows.values():
        for setting, value in row.get(METHOD, {}).items():
            counts[setting][value] += 1
    usual = {}
    for setting, count in counts.items():
        (value, most), *others = count.most_common(2)
        usual[setting] = None if others and others[0][1] == most else value
    for name, row in rows.items():
        if unusual := [key for key, value in row.get(METHOD, {}).items() if value != usual[key]]:
            yield name, f"It was made with other settings than other scans: {', '.join(unusual)}."


def _of_another_kind(rows: Mapping[str, Row]) -> Iterator[tuple[str, str]]:
    """Scans that did not come out as their BIDS names say, or else as most of the study did."""
    kinds = {
        name: row["contrast"] if row.get("mode") == "brain" else None for name, row in rows.items()
    }
    for usual, count in Counter(kinds.values()).most_common(1):
        for name, kind in kinds.items():
            named = (parsed := BidsName.parse(name)) and CONTRASTS.get(parsed.suffix)
            if named and kind and kind != named:
                yield name, f"It is named as {named}, but looks like {kind}."
            elif usual and not kind and not rows[name].get(UNEXPORTED):  # which says as much
                yield name, "It was not segmented as a brain, as most of the study was."
            elif usual and not named and kind != usual and count > len(kinds) / 2:
                yield name, f"It looks like {kind}, and most of the study like {usual}."
