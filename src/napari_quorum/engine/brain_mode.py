"""Preprocessing in brain mode, where the anatomy gives the bias fields, centres and prior."""

from dataclasses import replace

import numpy as np

from napari_quorum.anatomy.brain import Brain
from napari_quorum.anatomy.opinions import Opinion
from napari_quorum.anatomy.structures import CSF, GM, TISSUES, WM
from napari_quorum.core.arrays import Floats
from napari_quorum.engine.lesion_vote import LesionVote
from napari_quorum.engine.members import Assumptions
from napari_quorum.engine.preprocessing import (
    PENALTY,
    Prepared,
    Preprocessing,
    downweight_partial_volume,
)
from napari_quorum.kernels.model import Model
from napari_quorum.kernels.packed import PackedSample
from napari_quorum.preparation.inspection import Inspection
from napari_quorum.preparation.prepare import IntensityCorrection, Preparation, Prior

_CENTER_RANGE = 0.15
"""A fit may move a centre by this share of the gap to the nearest other centre."""
_FURTHER_CHANNEL = 0.6
"""The weight of a channel's intensity, beside that of the channel that shows the tissues best.
Partial volume looks different in each contrast, so at full weight it would move the borders."""
_FIXED_CENTERS = {"fitted": (), "ventricles": (CSF,), "atlas": tuple(TISSUES)}
"""For each choice of `Assumptions.centers`, the tissues whose centres the fit may not move."""


class BrainPreprocessing(Preprocessing):
    """The samples of a scan in canonical axes. The classes are `TISSUES`, in every contrast."""

    def __init__(self, inspection: Inspection, brain: Brain) -> None:
        if PENALTY in inspection.scan.covariates:
            raise ValueError("Brain mode has its own prior; use contrast=None with yours.")
        self._brain = brain
        super().__init__(inspection, len(TISSUES))

    def unguided_model(self, prepared: Prepared, m: float, n_classes: int) -> Model:
        return self._anatomy_model(prepared)

    def initial_model(self, prepared: Prepared, m: float, assumptions: Assumptions) -> Model:
        """Start from the anatomy's centres, and limit how far each may move.

        Without a limit, the centre of a tissue that is rare in the mask would drift away.
        """
        choice = assumptions.centers or "ventricles"
        model = self._anatomy_model(prepared, "atlas" if choice == "atlas" else "ventricles")
        shares = [0 if tissue in _FIXED_CENTERS[choice] else _CENTER_RANGE for tissue in TISSUES]
        nearest_gap = np.sqrt(np.sort(model.gaps, axis=1)[:, 1])
        margin = np.multiply(shares, nearest_gap)[:, None]
        return replace(model, limits=np.stack([model.centers - margin, model.centers + margin]))

    def lesion_vote(self, assumptions: Assumptions, prepared: Prepared, model: Model) -> LesionVote:
        own, scale = self._brain.lesion_evidence, prepared.preparation.correction.scale
        evidence = own._replace(up=own.up * scale, down=own.down * scale)
        white = model.centers[WM - 1]
        by_pass = self._brain.lesion
        probability = by_pass.get(str(assumptions.anatomy), by_pass["combined"])
        return LesionVote.of(probability, evidence, white, assumptions.prior_weight or 0)

    def _anatomy_model(self, prepared: Prepared, estimator: str = "ventricles") -> Model:
        return Model.at(self._brain.centers[estimator] / prepared.preparation.correction.scale)

    def _scaling(self, values: Floats) -> IntensityCorrection:
        own = IntensityCorrection.for_values(values, self._brain.offsets)
        weights = np.where(np.arange(len(values)) == self._brain.lead, 1, _FURTHER_CHANNEL)
        return replace(own, scale=own.scale / weights, limits=own.limits * weights[:, None])

    def _prior(self, assumptions: Assumptions, prepared: Prepared) -> Prior:
        # The penalties suit the GM-WM gap of one channel. Further channels widen that gap.
        centers, lead = self._anatomy_model(prepared).centers, self._brain.lead
        gap = np.square(centers[WM - 1] - centers[GM - 1])
        unit = gap.sum() / max(gap[lead], 1e-9) / prepared.preparation.correction.scale[lead] ** 2
        weights = unit * (assumptions.deep_weight or 0), unit * (assumptions.prior_weight or 0)
        return Prior(opinion_of(self._brain, assumptions).penalties, weights)

    def _estimate_bias(self, bias: str) -> IntensityCorrection:
        fields = (self._brain.inverse_bias[bias],)
        return replace(self.correction("none"), inverse_bias_fields=fields)

    def _typical_tissue(self, sample: PackedSample) -> Floats:
        """A weight from 0 to 1. It is low in the nuclei, in the brainstem and at the rim."""
        weights = self._brain.weights
        rows: Floats = sample.cached(weights, 1, lambda out: sample.evaluate_into(weights, 0, out))[
            0
        ]
        return rows

    def _sample_weights(self, sample: PackedSample, unfiltered: Preparation) -> Floats:
        return sample.weight * self._typical_tissue(sample)

    def _downweight_partial_volume(self, prepared: Prepared) -> None:
        downweight_partial_volume(prepared.sample, self._anatomy_model(prepared))


def opinion_of(brain: Brain, assumptions: Assumptions) -> Opinion:
    """Get the opinion on the anatomy that a member believes."""
    return brain.opinions(assumptions.anatomy or "combined", assumptions.warp or "fine")
