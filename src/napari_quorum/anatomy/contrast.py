"""Decide a scan's MR contrast from the network's probabilities and from what the user states."""

from collections.abc import Mapping, Sequence

from napari_quorum.parameters import Parameter

CONTRASTS = ("T1", "T2", "PD", "FLAIR")
CONTRAST = Parameter("auto", "The scan's MR contrast.", str, choices=("auto", *CONTRASTS))

_MOST_CONTRADICTION = 0.9
"""A stated contrast is refused if an unlike one has more than this share of the probability."""
_HOUNSFIELD_RANGES = (-5, 18), (28, 48), (18, 38)
_ALIKE = {"T2": "PD", "PD": "T2"}
"""Protocols lie anywhere between these two, so a user may call a scan by either name."""


def is_in_hounsfield_units(centers: Sequence[float]) -> bool:
    """Tell whether CSF, GM and WM have their values in CT. Without a skull, CT looks like FLAIR."""
    _, grey, white = centers
    pairs = zip(centers, _HOUNSFIELD_RANGES, strict=True)
    return grey > white and all(low <= value <= high for value, (low, high) in pairs)


def choose_contrast(name: str, stated: str, kinds: Mapping[str, float]) -> str:
    """Get the stated contrast if it is possible, or for "auto" the most probable one."""
    found = max(CONTRASTS, key=kinds.__getitem__)
    if stated == "auto":
        return found
    is_sure = kinds[found] > _MOST_CONTRADICTION * sum(kinds[each] for each in CONTRASTS)
    if is_sure and found not in (stated, _ALIKE.get(stated)):
        raise ValueError(
            f"{name!r} was given as {stated}, but its tissues look like {found}. "
            f"State {found} as the contrast, or leave it to be recognised."
        )
    return stated
