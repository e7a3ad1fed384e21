"""Say each fault of a scan once.

One fault changes several measures. A blurred scan, for example, also has little noise and more
disagreement. And a measure can be flagged twice: by its fixed limit, and against the study. A saved
run holds its flags as sentences, so a flag's fault is recognised by the start of its sentence.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Fault(NamedTuple):
    """What one or more flags report."""

    start: str
    """A regular expression for the start of those flags, also as version 0.2.0 worded them."""
    explains: tuple[str, ...] = ()
    """The other faults that follow from this one, and so are not said beside it."""


_UNCLEAR = ("low contrast", "disagreement", "poor fit")
_CUT = ("cut edge", "mildly cut edge")
FAULTS = {
    "small head": Fault("The skull holds .* too little", ("head size", "mild blur")),
    "large head": Fault("The skull holds .* too much", ("head size", "mild blur")),
    "head size": Fault("The head has an unusual size"),
    "no brain": Fault("Brain mode could not be used", ("other mode",)),
    "other mode": Fault("Unlike most scans of the study"),
    "uneven slices": Fault("Some slices are darker or brighter", _UNCLEAR),
    # A lesion's two edges can pass for a ghost. It has no side, so its hemisphere seems smaller.
    "lesion": Fault("There is a large lesion", ("ghost", "small hemisphere", "poor fit")),
    "missing brain": Fault(
        "About .* of the brain (is missing|lies outside)",
        (*_CUT, "small hemisphere", "poor fit", "head size"),
    ),
    "large mask": Fault("The brain fills only", ("large head", "head size", *_CUT, "proportions")),
    "small hemisphere": Fault("One (hemisphere|half of the brain) is", ("mildly cut edge",)),
    "cut edge": Fault("The mask may be wrong", ("mildly cut edge", "tight mask")),
    "mildly cut edge": Fault("Part of the brain may be cut off", ("tight mask",)),
    "tight mask": Fault("The mask may be too tight"),
    "proportions": Fault("The tissues have unusual proportions"),
    # A smoothing filter leaves echoes in the finest detail, which can pass for a ghost.
    "blur": Fault("The scan is blurred to", ("mild blur", "ghost", "little noise", *_UNCLEAR)),
    "mild blur": Fault("The scan is blurred:", ("little noise", *_UNCLEAR)),
    "little noise": Fault("The scan looks smoothed"),
    "ghost": Fault("The scan (has a ghost|may show motion)", _UNCLEAR),
    "noise": Fault("The scan is noisy", _UNCLEAR),
    "low contrast": Fault("The tissues are hard to tell apart", ("disagreement",)),
    "disagreement": Fault("The members disagree unusually often"),
    "poor fit": Fault("The atlas fits (poorly|badly)"),
}


def fault_of(flag: str) -> str | None:
    """The key in `FAULTS` of a flag. It is None for a flag that no other one can repeat."""
    return next((name for name, fault in FAULTS.items() if re.match(fault.start, flag)), None)


def said_once(flags: Sequence[str]) -> list[str]:
    """Keep the first flag of each fault, unless the fault of another flag explains it."""
    faults = [fault_of(flag) for flag in flags]
    explained = {name for fault in faults if fault for name in FAULTS[fault].explains}
    return [
        flag
        for i, (flag, fault) in enumerate(zip(flags, faults, strict=True))
        if fault is None or not (fault in explained or fault in faults[:i])
    ]
