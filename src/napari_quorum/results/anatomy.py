"""What a run in brain mode keeps of the anatomy."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.core.arrays import Labels

if TYPE_CHECKING:
    from napari_quorum.anatomy.brain import Brain


@dataclass(frozen=True, eq=False)
class Anatomy:
    """What is needed to name the structures and judge the fit, without the scan or the atlas."""

    fit: float
    """The fraction of the variance inside the brain that the warped atlas explains."""
    outside: float
    """The fraction of the brain that lies beyond the field of view, or that was erased."""
    sides_known: bool
    stripped: bool
    """Whether the scan was skull-stripped. The mask is then not the whole intracranial volume."""
    structure_lookup: StructureLookup = field(repr=False)
    turn: float | None = None
    """The angle in degrees between the head and its header's axes; None if that is not known."""
    distortion: float | None = None
    """The ratio of the atlas's largest to its smallest scaling. A natural head has about 1."""
    structural: float | None = None
    """The probability that the scan is a structural MR scan. It is None in runs of version 0.2."""
    expected: Labels | None = field(default=None, repr=False)
    """Where the atlas has brain, from `expected_brain`. It is None in runs of version 0.2."""

    @classmethod
    def of(cls, brain: "Brain") -> Self:
        """Keep the small parts of a fit."""
        return cls(
            fit=float(brain.fit),
            outside=float(brain.outside),
            sides_known=bool(brain.sides_known),
            stripped=bool(brain.stripped),
            structure_lookup=brain.structure_lookup,
            turn=brain.turn,
            distortion=float(np.linalg.cond(brain.stretch)),
            structural=float(brain.structural),
            expected=brain.expected,
        )

    def to_dict(self) -> dict[str, Any]:
        """The plain values, for JSON. The arrays have a file of their own."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
