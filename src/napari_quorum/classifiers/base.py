"""What every classifier has."""

from dataclasses import dataclass
from typing import ClassVar

from napari_quorum.parameters import parameter, validate


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """A classifier's parameters and equations. The first line of a docstring is its help."""

    id: ClassVar[str]
    title: ClassVar[str]

    m: float = parameter(2.0, "Fuzzifier: larger gives softer memberships.", low=1, above_low=True)
    max_sweeps: int = parameter(300, "Most sweeps of the fit.", low=1, high=10_000)

    def __post_init__(self) -> None:
        validate(self, f"{self.title}'s ")
