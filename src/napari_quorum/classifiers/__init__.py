"""The table of classifiers, which drives the widget, the command line and the tests.

Importing it does not load Numba: a classifier reaches the kernels through the patch it is given.
"""

from collections.abc import Iterable
from typing import Any

from napari_quorum.classifiers.base import Classifier
from napari_quorum.classifiers.bias import BCFCM, BCFCM_WA, CLIC
from napari_quorum.classifiers.pointwise import FCM, HPFCM, PCM, PFCM
from napari_quorum.classifiers.spatial import FCM_S1, FRBS, HMRF, MFCM, SFCM, SKFCM
from napari_quorum.parameters import documented

__all__ = [
    "BCFCM",
    "BCFCM_WA",
    "CLASSIFIERS",
    "CLIC",
    "DEFAULT_MEMBERS",
    "FCM",
    "FCM_S1",
    "FRBS",
    "HMRF",
    "HPFCM",
    "MFCM",
    "PCM",
    "PFCM",
    "SFCM",
    "SKFCM",
    "Classifier",
    "as_classifier",
    "unused_name",
]

CLASSIFIERS: dict[str, type[Classifier]] = {
    kind.id: documented(kind)
    for kind in (
        FCM,
        PCM,
        PFCM,
        HPFCM,
        MFCM,
        BCFCM,
        BCFCM_WA,
        SFCM,
        SKFCM,
        FCM_S1,
        CLIC,
        FRBS,
        HMRF,
    )
}

DEFAULT_MEMBERS = ("mfcm", "bcfcm", "bcfcm_wa", "sfcm", "skfcm", "fcm_s1", "clic", "frbs")
"""The eight of Al-Taie 2015."""


def as_classifier(member: Any) -> Classifier:
    """A classifier as it is, or the one with default parameters that a class or id stands for."""
    if isinstance(member, Classifier):
        return member
    if isinstance(member, type) and issubclass(member, Classifier):
        return member()
    if isinstance(member, str) and member.lower() in CLASSIFIERS:
        return CLASSIFIERS[member.lower()]()
    raise ValueError(f"There is no member {member!r}; choose from {', '.join(CLASSIFIERS)}.")


def unused_name(name: str, taken: Iterable[str]) -> str:
    """``name``, or the first of ``name_2``, ``name_3``, ... that is not taken."""
    taken = set(taken)
    candidates = [name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))]
    return next(candidate for candidate in candidates if candidate not in taken)
