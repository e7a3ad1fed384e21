"""A member's vote on the class Lesion, which follows its vote on the three tissues.

The member adds the evidence of its own features to the prior's log odds. So the members differ by
their bias fields, their use of neighbours, their centres and their weights of the prior.
"""

from typing import NamedTuple, Self

import numpy as np

from napari_quorum.anatomy.lesion_prior import Evidence
from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.packed import PackedBlock
from napari_quorum.preparation.prepare import field_at

_LEAST_WEIGHT, _MOST_WEIGHT = 0.5, 1.0
"""The weight of the log odds, at a member's `prior_weight` of 0 and from 1 on. With more, a member
would lose the small lesions, which the prior's coarse cells blur."""
_LEAST_EVIDENCE, _MOST_EVIDENCE = -2.0, 3.0
_SURE = 2.5
"""From these log odds on, the membership is 1. At their negative, it is 0."""


class LesionVote(NamedTuple):
    """What one member needs, besides its own features and memberships."""

    probability: Field
    channels: Floats
    constants: Floats
    """See `kernels.memberships.split_off_lesion`."""

    @classmethod
    def of(cls, probability: Field, evidence: Evidence, white: Floats, prior_weight: float) -> Self:
        """Set up a member, whose centre of WM is ``white``. All intensities are scaled."""
        channels = np.column_stack([white, evidence.up, evidence.down]).astype(np.float32, "C")
        weight = np.interp(prior_weight, (0, 1), (_LEAST_WEIGHT, _MOST_WEIGHT))
        limits = _LEAST_EVIDENCE, _MOST_EVIDENCE
        constants = weight, evidence.even.sum(), *limits, evidence.against_fluid, _SURE
        return cls(probability, channels, np.array(constants, np.float32))

    def split(
        self, block: PackedBlock, z: Floats, u: Floats, depth: int, out: Floats, weight: float = 0
    ) -> Floats:
        """Give ``out`` the tissues' shares ``u`` and a fourth for Lesion, by the features ``z``.

        With a ``weight``, the shares are multiplied by it and added to ``out``.
        """
        voxels = block.groups(depth), block.inside, field_at(block, self.probability, depth)
        own = block.optional(z), self.channels, self.constants, u
        block.kernels.split_off_lesion(*voxels, *own, np.float32(weight), out)
        return out
