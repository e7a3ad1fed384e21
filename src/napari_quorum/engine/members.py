"""Who votes, and on what assumptions: classifiers, and label maps from elsewhere."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

from napari_quorum.classifiers import CLASSIFIERS, Classifier, as_classifier, unused_name
from napari_quorum.core.volume import Volume
from napari_quorum.io.read import can_load
from napari_quorum.parameters import documented, parameter, parameters_of, validate, values_of


@dataclass(frozen=True)
class LabelMap:
    """Another tool's labels as a member. Settings keep its place, but not its voxels."""

    source: Any = field(default=None, compare=False, repr=False)
    """An array, a Volume or a path."""


Voter: TypeAlias = Classifier | LabelMap


@dataclass(frozen=True, kw_only=True)
class Unknown(Classifier):
    """Stands for a saved run's classifier whose class this program has not imported."""

    id, title = "unknown", "Unknown"
    record: Mapping[str, Any] = field(hash=False)

    def begin(self, sample: Any, fcm: Any) -> NoReturn:
        raise ValueError(
            f"The classifier {self.record['class']} is not part of napari-quorum; import the file "
            "that defines it before you load the settings."
        )


def describe(voter: Voter) -> dict[str, Any]:
    """Plain values for JSON."""
    if isinstance(voter, LabelMap):
        return {"id": None, "parameters": {}}
    if isinstance(voter, Unknown):
        return dict(voter.record)
    own = {} if CLASSIFIERS.get(voter.id) is type(voter) else {"class": type(voter).__name__}
    return {"id": voter.id, "parameters": values_of(voter), **own}


def restore(record: Mapping[str, Any]) -> Voter:
    """Undo `describe`. A file never makes us import anything."""
    if record["id"] is None:
        return LabelMap()
    if "class" not in record and record["id"] in CLASSIFIERS:
        return CLASSIFIERS[record["id"]](**record["parameters"])
    record = {"class": record["id"]} | {k: v for k, v in record.items() if k != "name"}
    kinds = [Classifier]
    for kind in kinds:
        kinds += kind.__subclasses__()
        is_named = (kind.__name__, getattr(kind, "id", None)) == (record["class"], record["id"])
        if is_named and parameters_of(kind).keys() == record["parameters"].keys():
            with suppress(TypeError, ValueError):  # it has changed since
                return kind(**record["parameters"])
    return Unknown(record=record)


def as_voter(member: Any) -> Voter:
    """A classifier from its id or class, or a label map from its voxels or its file."""
    is_path = isinstance(member, os.PathLike) or (isinstance(member, str) and can_load(member))
    if is_path or isinstance(member, Volume) or hasattr(member, "shape"):
        return LabelMap(member)
    return member if isinstance(member, LabelMap) else as_classifier(member)


def name_members(members: Iterable[Any]) -> dict[str, Voter]:
    """Members by name, from a mapping or from a list."""
    named: dict[str, Voter] = {}
    if isinstance(members, Mapping):
        named = {str(name): as_voter(member) for name, member in members.items()}
    else:
        for voter in map(as_voter, [members] if isinstance(members, str | Classifier) else members):
            name = voter.id if isinstance(voter, Classifier) else "imported"
            named[unused_name(name, named)] = voter
    if not named:
        raise ValueError("An ensemble needs at least one member.")
    return named


_SHARE: dict[str, Any] = {"kind": float, "low": 0.2, "high": 0.8}
_CENTERS = {
    "fitted": "its own centres",
    "ventricles": "CSF as in the ventricles",
    "atlas": "the atlas's means",
}


@documented
@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """What one member takes for granted, besides its equations. None leaves it to the run."""

    gain: str | None = parameter(
        None,
        "The gain that is removed first: none, a smooth one, or a finer one as well.",
        kind=str,
        choices=("none", "smooth", "fine"),
    )
    smoothing: float | None = parameter(
        None, "Strength of the filter; 1 suits the measured noise.", kind=float, low=0, high=2
    )
    warp: str | None = parameter(
        None,
        "How closely the atlas is bent to the brain.",
        kind=str,
        choices=("affine", "coarse", "fine"),
    )
    prior_weight: float | None = parameter(
        None, "The say of the atlas in the cortex, or of a given prior.", kind=float, low=0, high=4
    )
    deep_weight: float | None = parameter(
        None, "Its say in the nuclei and the brainstem.", kind=float, low=0, high=4
    )
    centers: str | None = parameter(
        None,
        "Whence a brain's centres come: the member's own fit, the same with CSF from the "
        "ventricles, or the means under the atlas.",
        kind=str,
        choices=tuple(_CENTERS),
    )
    boundary: float | None = parameter(
        None,
        "The share of a voxel that makes it the higher of two classes, such as WM and not GM.",
        **_SHARE,
    )
    first_boundary: float | None = parameter(
        None, "The same between classes 1 and 2 alone, such as GM and not CSF.", **_SHARE
    )

    def __post_init__(self) -> None:
        validate(self)

    def __str__(self) -> str:
        """In one line of plain words. A boundary at a half is not worth naming."""
        higher, second = ("WM", "GM") if self.warp else ("the higher class", "class 2")
        parts = [
            self.gain and {"none": "no gain"}.get(self.gain, f"a {self.gain} gain"),
            self.smoothing is not None and ("a filter" if self.smoothing else "no filter"),
            self.warp
            and f"the {self.warp} atlas at weight {self.prior_weight or 0:g} in the cortex and "
            f"{self.deep_weight or 0:g} in the nuclei",
            self.centers and _CENTERS[self.centers],
            self.boundary not in (None, 0.5) and f"{higher} from {self.boundary:.0%} of a voxel",
            self.first_boundary not in (None, 0.5) and f"{second} from {self.first_boundary:.0%}",
        ]
        return ", ".join(part for part in parts if part)

    def over(self, defaults: Self) -> Self:
        """These, with ``defaults`` for what is left open."""
        return replace(defaults, **{k: v for k, v in values_of(self).items() if v is not None})


def _assume(*values: Any) -> Assumptions:
    """The leading fields in their order. Both boundaries are at a half, as a shifted one would
    only bias the member's volumes."""
    leading = dict(zip(parameters_of(Assumptions), values, strict=False))
    return Assumptions(**leading, boundary=0.5, first_boundary=0.5)


BRAIN_MEMBERS = {
    "mfcm": _assume("smooth", 1, "fine", 0.15, 0.8, "ventricles"),
    "bcfcm": _assume("smooth", 1, "fine", 0.45, 1.3, "ventricles"),
    "bcfcm_wa": _assume("fine", 1, "fine", 0.3, 1.3, "ventricles"),
    "sfcm": _assume("smooth", 1, "coarse", 0.45, 0.8, "ventricles"),
    "skfcm": _assume("fine", 1, "fine", 0.15, 1, "ventricles"),
    "fcm_s1": _assume("smooth", 1, "coarse", 0.3, 1.3, "ventricles"),
    "clic": _assume("smooth", 0.6, "fine", 0.15, 1, "ventricles"),
    "frbs": _assume("fine", 1, "coarse", 0.3, 0.8, "ventricles"),
}
"""What each default member assumes in brain mode, so that they differ for a reason.

None may bias a volume. So the atlas's weights stay close together, and no member fits CSF's centre
freely, as partial volume would drag it towards GM. The filter also sharpens, to make up for the
members' own smoothing. CLIC does not smooth, so it takes a weaker filter.
"""
BRAIN_DEFAULTS = _assume("smooth", 1, "fine", 0.3, 1, "ventricles")
"""The same for any other classifier."""


class MemberSpec(NamedTuple):
    """All that sets one member apart."""

    voter: Voter
    assumptions: Assumptions
