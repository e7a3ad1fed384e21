"""Everything that a run depends on besides its images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from napari_quorum.classifiers import DEFAULT_MEMBERS, Classifier
from napari_quorum.engine.classes import BY_BRIGHTNESS
from napari_quorum.engine.members import (
    BRAIN_DEFAULTS,
    BRAIN_MEMBERS,
    Assumptions,
    MemberSpec,
    Voter,
    describe,
    name_members,
    restore,
)
from napari_quorum.ensemble.diversity import theta_for
from napari_quorum.parameters import documented, parameter, validate, values_of

VOTE_RULES = ("majority", "weighted", "staple")
MEMBERSHIP_RULES = ("sum", "product", "max", "min", "median")
MAX_CLASSES = 16


@documented
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `segment`. They are saved with a result, and can be applied to other scans.

    Besides the parameters below there are ``members``, and their ``assumptions`` and ``weights``.
    """

    n_classes: int | None = parameter(
        None,
        "Number of classes inside the mask; by default 3. Without a stated contrast, giving it "
        "chooses plain clustering.",
        kind=int,
        low=1,
        high=MAX_CLASSES,
    )
    members: Mapping[str, Voter] = field(default_factory=lambda: name_members(DEFAULT_MEMBERS))
    """By name, in voting order. A list is named."""
    assumptions: Mapping[str, Assumptions] = field(default_factory=dict)
    """By member, where they are to differ from the run's. Those of absent members are dropped."""
    bias_correction: bool = parameter(
        True, "Remove one smooth gain field before the members run, where the image has one."
    )
    denoise: bool | None = parameter(
        None,
        "Filter the image as strongly as its noise asks, and discount partial-volume voxels. "
        "By default it is on with the bias correction and off without it.",
        kind=bool,
    )
    contrast: str | None = parameter(
        "auto",
        "MR contrast of the first channel, for brain mode. With auto it is recognised wherever "
        "the atlas fits; none gives plain clustering.",
        choices=("auto", *BY_BRIGHTNESS),
        optional=True,
    )
    rule: str = parameter(
        "majority", "How the members are combined.", choices=VOTE_RULES + MEMBERSHIP_RULES
    )
    weights: Mapping[str, float] | None = None
    """For the weighted rule, by member or as a list in their order; None estimates them."""
    agreement: float = parameter(
        0.81, "Disagreement is healthy when more than this share agree.", low=0.5, high=0.99
    )
    theta: float | None = parameter(
        None,
        "Diversity from which a voxel is unhealthy. By default it follows from the agreement.",
        kind=float,
        low=0,
        high=1,
        above_low=True,
    )

    def __post_init__(self) -> None:
        validate(self)
        object.__setattr__(self, "members", name_members(self.members))
        stated = {
            name: own if isinstance(own, Assumptions) else Assumptions(**own)
            for name, own in self.assumptions.items()
            if name in self.members
        }
        object.__setattr__(self, "assumptions", stated)
        if self.weights is not None:
            object.__setattr__(self, "weights", self._named_weights(self.weights))

    def _named_weights(self, weights: Any) -> dict[str, float]:
        if self.rule != "weighted":
            raise ValueError(f"The {self.rule} rule takes no weights; use rule='weighted'.")
        if not isinstance(weights, Mapping) and len(weights) == len(self.members):
            weights = dict(zip(self.members, weights, strict=True))
        if not isinstance(weights, Mapping) or set(weights) != set(self.members):
            raise ValueError(f"Give one weight for each member: {', '.join(self.members)}.")
        values = np.array([weights[name] for name in self.members], float)
        if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
            raise ValueError("Weights must be finite and not negative, with at least one above 0.")
        return dict(zip(self.members, values.tolist(), strict=True))

    @property
    def c(self) -> int:
        """The number of classes in force."""
        return self.n_classes or 3

    @property
    def classifiers(self) -> dict[str, Classifier]:
        """The members that are no label maps."""
        return {name: one for name, one in self.members.items() if isinstance(one, Classifier)}

    @property
    def denoises(self) -> bool:
        """Whether denoising is in force. No bias correction gives the papers' set-up."""
        return self.bias_correction if self.denoise is None else self.denoise

    @property
    def shared(self) -> Assumptions:
        """What the members of plain clustering assume unless they are told otherwise."""
        gain = "smooth" if self.bias_correction else "none"
        return Assumptions(gain=gain, smoothing=float(self.denoises), prior_weight=1)

    def specs(self, in_brain: bool) -> dict[str, MemberSpec]:
        """Each member, with its assumptions in full."""
        switched_off = Assumptions(
            gain=None if self.bias_correction else "none", smoothing=None if self.denoises else 0
        )
        specs = {}
        for name, voter in self.members.items():
            usual = self.shared
            if in_brain and isinstance(voter, Classifier):
                usual = switched_off.over(BRAIN_MEMBERS.get(voter.id, BRAIN_DEFAULTS))
            specs[name] = MemberSpec(voter, self.assumptions.get(name, Assumptions()).over(usual))
        return specs

    @property
    def threshold(self) -> float:
        """The θ in force: ``theta`` where it is given, else that of ``agreement``."""
        return theta_for(self.agreement, self.c) if self.theta is None else self.theta

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        members = [{"name": name, **describe(voter)} for name, voter in self.members.items()]
        assumptions = {name: values_of(own) for name, own in self.assumptions.items()}
        rest = {"members": members, "assumptions": assumptions, "weights": self.weights}
        return values_of(self) | rest

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Undo `to_dict`."""
        members = {entry["name"]: restore(entry) for entry in record["members"]}
        return cls(**{**record, "members": members})
