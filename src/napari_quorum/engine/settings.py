"""The options of a run: everything that it depends on, apart from its images."""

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
_DEFAULT_CLASSES = 3


@documented
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `segment`. They are saved with a result, and can be applied to other scans.

    Attributes
    ----------
    members
        The members by name, in voting order. Give a list or a mapping of classifiers, their ids,
        and other tools' label maps or probability maps. The default is eight classifiers.
    assumptions
        By member name, the `Assumptions` that are to differ from the defaults.
    weights
        For the weighted rule, a weight for each member, by name or as a list in voting order. By
        default the weights are estimated from the votes.

    Examples
    --------
    >>> settings = nq.Settings(n_classes=4, members=["fcm", nq.SFCM(m=1.7)], rule="sum")
    >>> result = nq.segment(nq.samples.phantom_2d().image, settings=settings)
    >>> result.n_classes, list(result.members)
    (4, ['fcm', 'sfcm'])
    """

    n_classes: int | None = parameter(
        None,
        "Number of classes to cluster; the default is 3, to which brain mode adds Lesion. If you "
        "give it and state no contrast, the run is plain clustering.",
        kind=int,
        low=1,
        high=MAX_CLASSES,
    )
    members: Mapping[str, Voter] = field(default_factory=lambda: name_members(DEFAULT_MEMBERS))
    assumptions: Mapping[str, Assumptions] = field(default_factory=dict)
    bias_correction: bool = parameter(
        True, "Estimate the image's bias field, and correct it before the members are fitted."
    )
    denoise: bool | None = parameter(
        None,
        "Filter the image according to its noise level, and give partial-volume voxels less "
        "weight in the fit. By default it is on if bias correction is on.",
        kind=bool,
    )
    contrast: str | None = parameter(
        "auto",
        "MR contrast of the first channel, for brain mode. With auto, it is recognised if the "
        "image is a brain scan. With none, the run is plain clustering.",
        choices=("auto", *BY_BRIGHTNESS),
        optional=True,
    )
    rule: str = parameter(
        "majority",
        "How the members' votes or memberships are combined.",
        choices=VOTE_RULES + MEMBERSHIP_RULES,
    )
    weights: Mapping[str, float] | None = None
    agreement: float = parameter(
        0.81,
        "Disagreement is mild where more than this share of the members agree.",
        low=0.5,
        high=0.99,
    )
    theta: float | None = parameter(
        None,
        "Diversity from which disagreement is strong. By default it follows from the agreement.",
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
        """The number of classes that are clustered. Brain mode adds Lesion to them."""
        return self.n_classes or _DEFAULT_CLASSES

    @property
    def classifiers(self) -> dict[str, Classifier]:
        """The members that are classifiers, by name."""
        return {name: one for name, one in self.members.items() if isinstance(one, Classifier)}

    @property
    def denoises(self) -> bool:
        """Whether denoising is on. With both it and bias correction off, a run is as published."""
        return self.bias_correction if self.denoise is None else self.denoise

    @property
    def shared(self) -> Assumptions:
        """The default assumptions in plain clustering, which all members share."""
        gain = "smooth" if self.bias_correction else "none"
        return Assumptions(gain=gain, smoothing=float(self.denoises), prior_weight=1)

    def assumptions_of(self, name: str, in_brain: bool) -> Assumptions:
        """One classifier's complete assumptions: those that were stated, over the defaults."""
        defaults = self.shared
        if in_brain:
            switched_off = Assumptions(
                gain=None if self.bias_correction else "none",
                smoothing=None if self.denoises else 0,
            )
            defaults = switched_off.over(
                BRAIN_MEMBERS.get(self.classifiers[name].id, BRAIN_DEFAULTS)
            )
        return self.assumptions.get(name, Assumptions()).over(defaults)

    def threshold(self, n_classes: int) -> float:
        """Get θ for a run with so many classes: ``theta``, or else that of ``agreement``."""
        return theta_for(self.agreement, n_classes) if self.theta is None else self.theta

    def to_dict(self) -> dict[str, Any]:
        """Convert the settings to plain values for JSON."""
        members = [{"name": name, **describe(voter)} for name, voter in self.members.items()]
        assumptions = {name: values_of(own) for name, own in self.assumptions.items()}
        rest = {"members": members, "assumptions": assumptions, "weights": self.weights}
        return values_of(self) | rest

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Make settings from the values that `to_dict` gave."""
        members = {entry["name"]: restore(entry) for entry in record["members"]}
        return cls(**{**record, "members": members})
