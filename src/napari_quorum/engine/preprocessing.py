"""Estimate each member's preprocessing, and make the samples on which the member is fitted.

Preprocessing is intensity scaling, bias correction, denoising, and a spatial prior. This module
estimates all of them from the image alone. `brain_mode` takes some of them from the anatomy.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from napari_quorum.classifiers import CLIC, FCM
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.engine.lesion_vote import LesionVote
from napari_quorum.engine.members import Assumptions
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.layout import MAX_RADIUS
from napari_quorum.kernels.model import Model
from napari_quorum.kernels.packed import PackedSample
from napari_quorum.preparation.filtering import Filter, design_filter, measure_noise
from napari_quorum.preparation.inspection import Inspection
from napari_quorum.preparation.packing import pack_sample
from napari_quorum.preparation.prepare import (
    IntensityCorrection,
    Preparation,
    Prior,
    no_signal_levels,
)
from napari_quorum.preparation.sample import Boxes, as_boxes, take_boxes, take_strided, whole_box

PENALTY = "-log prior"
"""The name of the covariate that a user's prior is turned into."""

_BIAS_ROUNDS = {
    "smooth": [CLIC(sigma=19, damping=0.02, tolerance=2e-3)] * 2,
    "fine": [CLIC(sigma=8, damping=0.02, tolerance=2e-3)],
}
"""The fits of CLIC that estimate each bias field. Without damping, CLIC would take any ripple in a
dark region for a strong bias. One round underestimates a slope at the rim of the mask, and a second
round recovers it without absorbing anatomy."""
_PURITY_EXPONENT = 10
_HISTOGRAM_BINS = 96, 16, 8
"""The number of bins along each channel, for one, two, and three or more channels."""


class Prepared(NamedTuple):
    """One member's preprocessing, and the samples after that preprocessing."""

    preparation: Preparation
    sample: PackedSample
    """For the centres: voxels with their neighbours, denoised and weighted."""
    sparse: PackedSample
    """For bias fields: single voxels from the whole mask, not denoised. It may be `sample`."""


def downweight_partial_volume(sample: PackedSample, model: Model) -> None:
    """Multiply each voxel's weight by a high power of its largest membership.

    Voxels between two classes are mostly partial volume. At full weight they pull the outer
    centres inwards, and so move the boundary away from where a voxel is half of each class.
    """
    u = FCM().label(sample.fork(), model)
    sample.weight[sample.counted] *= u.take(sample.counted, axis=1).max(axis=0) ** _PURITY_EXPONENT


class Preprocessing:
    """The samples of one image. Steps that several members have in common are done once.

    ``ranks`` holds each class's rank in brightness. By default the classes run from dark to bright.
    """

    def __init__(
        self, inspection: Inspection, n_classes: int, ranks: Sequence[int] | None = None
    ) -> None:
        self.n_classes, self._ranks = n_classes, slice(None) if ranks is None else list(ranks)
        self.scan, self.strided = scan, strided = take_strided(inspection, n_classes)
        values = strided.field_points.values[: len(scan.channels)]
        self._corrections = {"none": self._scaling(values)}
        self._prepared: dict[tuple[str, float], Prepared] = {}
        self._filters: dict[str, Filter] = {}
        self._unguided: dict[tuple[Preparation, float, int], Model] = {}
        if strided.is_whole:
            self._boxes = self._points = self.pack(whole_box(scan, strided))
        else:
            self._boxes = self.pack(take_boxes(scan, strided, n_classes))
            self._points = self.pack(as_boxes(strided.field_points))

    def pack(self, boxes: Boxes) -> PackedSample:
        """Lay boxes of the scan out for the kernels, with their raw intensities."""
        sample = pack_sample(self.scan, boxes, self.strided.extent)
        sample.has_true_zero = self.correction("none").has_true_zero
        return sample

    def correction(self, bias: str) -> IntensityCorrection:
        """The intensity scaling, with the bias field of that name: "none", "smooth" or "fine"."""
        if bias not in self._corrections:
            self._corrections[bias] = self._estimate_bias(bias)
        return self._corrections[bias]

    def prepared(self, assumptions: Assumptions) -> Prepared:
        """The samples as a member with these assumptions sees them."""
        key = assumptions.gain or "none", assumptions.smoothing or 0.0
        if key not in self._prepared:
            self._prepared[key] = self._prepare(*key)
        without_prior = self._prepared[key]
        if (prior := self._prior(assumptions, without_prior)) is None:
            return without_prior
        preparation = without_prior.preparation._replace(prior=prior)
        sparse = sample = preparation.apply(self._boxes, MAX_RADIUS)
        sample.weight = without_prior.sample.weight
        if without_prior.sparse is not without_prior.sample:
            sparse = preparation._replace(filter=None).apply(self._points, MAX_RADIUS)
        return Prepared(preparation, sample, sparse)

    def unguided_model(self, prepared: Prepared, m: float, n_classes: int) -> Model:
        """Converged FCM without any prior or stroke, with its classes in their order."""
        key = prepared.preparation._replace(prior=None), m, n_classes
        if key not in self._unguided:
            model = FCM(m=m).fit_from_scratch(
                prepared.sample.with_intensities(prepared.sample.x), n_classes
            )
            order = np.argsort(model.centers[:, 0], kind="stable")[self._ranks]
            self._unguided[key] = model.reordered(order)
        return self._unguided[key]

    def initial_model(self, prepared: Prepared, m: float, assumptions: Assumptions) -> Model:
        """The model from which one member's fit starts."""
        return self.unguided_model(prepared, m, self.n_classes)

    def lesion_vote(
        self, assumptions: Assumptions, prepared: Prepared, model: Model
    ) -> LesionVote | None:
        """How a fitted member votes on the class Lesion, which only brain mode has."""
        return None

    def _scaling(self, values: Floats) -> IntensityCorrection:
        zeros = no_signal_levels(values, self.scan.backgrounds)
        return IntensityCorrection.for_values(values, zeros)

    def _prior(self, assumptions: Assumptions, prepared: Prepared) -> Prior | None:
        """Add 2σ² (−log π) to the squared distances, as a Gaussian mixture does for a prior π.

        σ² is the variance within the classes under FCM.
        """
        if PENALTY not in self.scan.covariates or not assumptions.prior_weight:
            return None
        fcm = self.unguided_model(prepared, 2.0, self.n_classes)
        mass, scatter = FCM().class_moments(prepared.sample, fcm)
        variance = scatter.sum() / mass.sum() / len(self.scan.channels)
        return Prior(PENALTY, (2 * variance * assumptions.prior_weight,))

    def _estimate_bias(self, bias: str) -> IntensityCorrection:
        """The fine bias field is estimated on top of the smooth one."""
        correction = self.correction("none" if bias == "smooth" else "smooth")
        if not correction.has_true_zero.any():
            return correction
        sparse, rounds = Preparation(correction).apply(self._points, MAX_RADIUS), _BIAS_ROUNDS[bias]
        model = FCM(tolerance=rounds[0].tolerance).fit_from_scratch(sparse, self.n_classes)
        nodes: Floats = np.ones((1, 1), np.float32)
        for clic in rounds:
            model = clic.fit_field(sparse, replace(model, field=None))
            assert model.field is not None
            inverse = Field(model.field.grid, model.field.nodes[: len(sparse.x)])
            sparse = sparse.with_intensities(sparse.x * sparse.fork().evaluate(inverse))
            nodes = nodes * inverse.nodes
        fields = (*correction.inverse_bias_fields, Field(inverse.grid, nodes))
        return replace(correction, inverse_bias_fields=fields)

    def _prepare(self, bias: str, smoothing: float) -> Prepared:
        """Apply bias correction and denoising to the samples, and weight their voxels."""
        preparation = Preparation(self.correction(bias))
        sparse, sample = (preparation.apply(raw, MAX_RADIUS) for raw in (self._points, self._boxes))
        weight = self._sample_weights(sample, preparation).copy()
        if smoothing:
            if bias not in self._filters:
                self._filters[bias] = design_filter(sample, measure_noise(sample))
            full = self._filters[bias]
            scaled = replace(full, weights=full.weights * np.float32(smoothing))
            preparation = preparation._replace(filter=scaled)
            sample = preparation.apply(self._boxes, MAX_RADIUS)
        elif self._boxes is self._points:
            sparse = sample
        sample.weight = weight
        prepared = Prepared(preparation, sample, sparse)
        self._downweight_partial_volume(prepared)
        return prepared

    def _downweight_partial_volume(self, prepared: Prepared) -> None:
        # Without denoising, a voxel between two classes may well be pure tissue with noise.
        if prepared.preparation.filter is not None:
            sample = prepared.sample
            downweight_partial_volume(sample, FCM().fit_from_scratch(sample, self.n_classes))

    def _sample_weights(self, sample: PackedSample, unfiltered: Preparation) -> Floats:
        """Weights that give the voxels of the boxes the same histogram as the strided sample.

        By chance, a few hundred boxes can miss the image's proportions of the classes. The many
        single voxels of the strided sample hardly do.
        """
        if self._boxes is self._points:
            return sample.weight

        def compute_weights(out: Floats) -> None:
            dense, own = unfiltered.apply(self._dense, 0), sample.values[: len(_HISTOGRAM_BINS)]
            bins, low, high = _HISTOGRAM_BINS[len(own) - 1], own.min(axis=1), own.max(axis=1)

            def bin_of(values: Floats) -> Integers:
                number = np.zeros((), np.int16)
                for row, a, b in zip(values, low, high, strict=False):
                    along = ((row - a) * np.float32(bins / max(b - a, 1e-9))).clip(0, bins - 1)
                    number = number * bins + along.astype(np.int16)
                return number

            in_boxes, in_image = bin_of(own), bin_of(dense.layout.boxes(dense.x)[:, 0, 0, 0])
            have, want = (np.bincount(b, minlength=bins ** len(own)) for b in (in_boxes, in_image))
            ratios = (want * have.sum() / want.sum() + 0.5) / (have + 0.5)
            out[0, sample.counted] = ratios.astype(np.float32).take(in_boxes)

        weight: Floats = sample.cached(("weight", unfiltered.correction), 1, compute_weights)[0]
        return weight

    @cached_property
    def _dense(self) -> PackedSample:
        """All voxels of the strided sample."""
        return self.pack(as_boxes(self.strided.points))
