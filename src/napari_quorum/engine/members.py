"""The members as the settings describe them: classifiers with assumptions, and imported maps."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self, TypeAlias

from napari_quorum.classifiers import CLASSIFIERS, Classifier, as_classifier, unused_name
from napari_quorum.core.volume import Volume
from napari_quorum.io.read import can_load
from napari_quorum.parameters import documented, parameter, parameters_of, validate, values_of


@dataclass(frozen=True)
class LabelMap:
    """A member from another tool. The settings of a result keep its name, but not its maps."""

    source: Any = field(default=None, compare=False, repr=False)
    """A label map, or a probability map for each class: arrays, Volumes or paths."""


Voter: TypeAlias = Classifier | LabelMap


@dataclass(frozen=True, kw_only=True)
class Unknown(Classifier):
    """Stands in for a user's classifier in a saved run, if its class has not been imported."""

    id, title = "unknown", "Unknown"
    record: Mapping[str, Any] = field(hash=False)

    def begin(self, sample: Any, fcm: Any) -> NoReturn:
        raise ValueError(
            f"The classifier {self.record['class']} is not part of napari-quorum; import the file "
            "that defines it before you load the settings."
        )


def describe(voter: Voter) -> dict[str, Any]:
    """Convert a member to plain values for JSON."""
    if isinstance(voter, LabelMap):
        return {"id": None, "parameters": {}}
    if isinstance(voter, Unknown):
        return dict(voter.record)
    own = {} if CLASSIFIERS.get(voter.id) is type(voter) else {"class": type(voter).__name__}
    return {"id": voter.id, "parameters": values_of(voter), **own}


def restore(record: Mapping[str, Any]) -> Voter:
    """Make a member from the values that `describe` gave.

    A user's classifier is looked up among the classes that are imported already. For safety, a
    file can never cause an import.
    """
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
            with suppress(TypeError, ValueError):  # the class has changed since the run was saved
                return kind(**record["parameters"])
    return Unknown(record=record)


def as_voter(member: Any) -> Voter:
    """Make a classifier from its id or class, or an imported member from its maps or files."""
    is_path = isinstance(member, os.PathLike) or (isinstance(member, str) and can_load(member))
    if is_path or isinstance(member, Volume | list | tuple) or hasattr(member, "shape"):
        return LabelMap(member)
    return member if isinstance(member, LabelMap) else as_classifier(member)


def name_members(members: Iterable[Any]) -> dict[str, Voter]:
    """Give each member a unique name. A mapping has the names as its keys."""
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


UNBIASED_BOUNDARY = 0.5
"""A voxel belongs to the class that fills more than half of it. Other values bias the volumes."""
_FRACTION: dict[str, Any] = {"kind": float, "low": 0.2, "high": 0.8}
_ANATOMIES = {
    "combined": "the network and the {warp} atlas",
    "network": "the network alone",
    "mirrored": "the mirrored network alone",
    "atlas": "the {warp} atlas alone",
}
_CENTERS = {
    "fitted": "its own centres",
    "ventricles": "CSF as in the ventricles",
    "atlas": "the prior's means",
}


@documented
@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """The preprocessing and the prior of one member. A field that is None keeps its default.

    Members with different assumptions make different errors, which is what the vote needs.

    Examples
    --------
    >>> raw = nq.Assumptions(gain="none", smoothing=0)
    >>> image = nq.samples.phantom_2d().image
    >>> members = {"usual": "fcm", "raw": "fcm"}
    >>> result = nq.segment(image, members=members, assumptions={"raw": raw})
    >>> result.members["raw"].assumes
    'no bias field, no filter'
    """

    gain: str | None = parameter(
        None,
        "The bias field that is corrected first: none, a smooth one, or a finer one as well.",
        kind=str,
        choices=("none", "smooth", "fine"),
    )
    smoothing: float | None = parameter(
        None,
        "Strength of the denoising filter; 1 suits the measured noise.",
        kind=float,
        low=0,
        high=2,
    )
    anatomy: str | None = parameter(
        None,
        "The opinion on the anatomy that the member believes in brain mode: the network's, that of "
        "its mirrored pass, the warped atlas's, or all three combined.",
        kind=str,
        choices=tuple(_ANATOMIES),
    )
    warp: str | None = parameter(
        None,
        "How closely the atlas is registered to the brain.",
        kind=str,
        choices=("affine", "coarse", "fine"),
    )
    prior_weight: float | None = parameter(
        None,
        "Weight of the prior in the cortex, or of a prior that you give.",
        kind=float,
        low=0,
        high=4,
    )
    deep_weight: float | None = parameter(
        None, "Weight of the prior in the deep structures and the dura.", kind=float, low=0, high=4
    )
    centers: str | None = parameter(
        None,
        "Where the centres come from in brain mode: the member's own fit, the same but with CSF "
        "measured in the ventricles, or the mean intensities under the prior.",
        kind=str,
        choices=tuple(_CENTERS),
    )
    boundary: float | None = parameter(
        None,
        "The fraction of a voxel that the higher of two classes must fill, such as WM against GM.",
        **_FRACTION,
    )
    first_boundary: float | None = parameter(
        None, "The same for classes 1 and 2 only, such as GM against CSF.", **_FRACTION
    )

    def __post_init__(self) -> None:
        validate(self)

    def __str__(self) -> str:
        """Describe the assumptions in one line. An unbiased boundary is not mentioned."""
        higher, second = ("WM", "GM") if self.warp else ("the higher class", "class 2")
        usual = None, UNBIASED_BOUNDARY
        # Runs of version 0.2 state no anatomy, as they had only the atlas.
        anatomy = _ANATOMIES.get(self.anatomy or "", "the {warp} atlas").format(warp=self.warp)
        parts = [
            self.gain and {"none": "no bias field"}.get(self.gain, f"a {self.gain} bias field"),
            self.smoothing is not None and ("a filter" if self.smoothing else "no filter"),
            self.warp
            and f"{anatomy}, the prior at {self.prior_weight or 0:g} in the cortex and "
            f"{self.deep_weight or 0:g} in the nuclei",
            self.centers and _CENTERS[self.centers],
            self.boundary not in usual and f"{higher} from {self.boundary:.0%} of a voxel",
            self.first_boundary not in usual and f"{second} from {self.first_boundary:.0%}",
        ]
        return ", ".join(part for part in parts if part)

    def over(self, defaults: Self) -> Self:
        """Fill the fields that are None from ``defaults``."""
        return replace(defaults, **{k: v for k, v in values_of(self).items() if v is not None})


def _assume(*values: Any) -> Assumptions:
    """Make assumptions from the values of the first fields, with unbiased boundaries."""
    leading = dict(zip(parameters_of(Assumptions), values, strict=False))
    return Assumptions(**leading, boundary=UNBIASED_BOUNDARY, first_boundary=UNBIASED_BOUNDARY)


BRAIN_MEMBERS = {
    "mfcm": _assume("smooth", 1, "combined", "fine", 0.15, 1, "ventricles"),
    "bcfcm": _assume("smooth", 1, "network", "fine", 4, 3, "ventricles"),
    "bcfcm_wa": _assume("fine", 1, "atlas", "fine", 0.5, 1.5, "ventricles"),
    "sfcm": _assume("smooth", 1, "mirrored", "fine", 2.5, 2, "ventricles"),
    "skfcm": _assume("fine", 1, "combined", "fine", 0.5, 1, "ventricles"),
    "fcm_s1": _assume("smooth", 1, "atlas", "affine", 0.3, 1.3, "ventricles"),
    "clic": _assume("smooth", 0.6, "combined", "fine", 0.6, 1, "ventricles"),
    "frbs": _assume("fine", 1, "atlas", "coarse", 0.3, 1.5, "ventricles"),
}
"""The assumptions of each default member in brain mode. The columns are the bias field, the
filter's strength, the anatomy, the warp, the prior's weights in the cortex and in the nuclei, and
the centres.

The members differ in the anatomy that they believe, as that is what causes gross errors. Five of
the eight follow the network, so that they outvote the atlas where it cannot follow disease.
No member fits CSF's centre freely, because partial volume would pull it towards GM. The filter also
sharpens, to make up for the members' own smoothing. CLIC does not smooth, so its filter is weaker.
"""
BRAIN_DEFAULTS = _assume("smooth", 1, "combined", "fine", 0.3, 1, "ventricles")
"""The assumptions of any other classifier in brain mode."""
