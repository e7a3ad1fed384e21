"""Fit every member on the sample."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_quorum.arrays import Floats, Integers
from napari_quorum.classifiers import CLIC, FCM, Classifier
from napari_quorum.classifiers.bias import FieldClassifier
from napari_quorum.classifiers.model import Field, Model
from napari_quorum.classifiers.patch import SamplePatch
from napari_quorum.engine.filtering import design_filter, measure_noise
from napari_quorum.engine.guide import guide, stroke_classes
from napari_quorum.engine.prepare import Preparation, as_boxes, flat_rows
from napari_quorum.engine.sample import (
    MARGIN,
    Boxes,
    take_boxes,
    take_lattice,
    take_strokes,
    whole_box,
)
from napari_quorum.engine.scan import Scan
from napari_quorum.settings import Settings

Progress = Callable[[str, float], None]

_GAIN = CLIC(sigma=19, damping=0.02, tolerance=2e-3)
"""Undamped, it would take any ripple in a dark region for a strong gain."""
_GAIN_ROUNDS = 2
_STRATA = 128
_PURITY = 10
_MERGED = 0.02


class Fit(NamedTuple):
    """One fitted member."""

    classifier: Classifier
    model: Model
    flags: tuple[str, ...]


class Fits(NamedTuple):
    """All that labelling needs besides the image. It is small, whatever the image's size."""

    preparation: Preparation
    members: Mapping[str, Fit]
    notes: tuple[str, ...]


def fit_members(scan: Scan, settings: Settings, progress: Progress) -> Fits:
    """Sample the image, settle its preparation, and fit each classifier of ``settings``."""
    progress("Sampling", 0.0)
    c, notes = settings.n_classes, []
    lattice = take_lattice(scan, c)
    preparation = Preparation.for_values(lattice.few.values, lattice.zero_background)
    few = lattice.few

    def patch_of(boxes: Boxes) -> SamplePatch:
        return preparation.sample_of(boxes, scan.spacing, lattice.extent)

    if not preparation.has_true_zero.all():
        notes.append("Negative intensities have no true zero, so no gain was estimated for them.")
    if settings.bias_correction and preparation.has_true_zero.any():
        progress("Estimating the gain", 0.1)
        preparation = replace(preparation, ungain=_shared_gain(patch_of(as_boxes(few)), c))

    if lattice.is_whole:
        sample, sparse = (patch_of(whole_box(scan, lattice)) for _ in range(2))
    else:
        sample, sparse = patch_of(take_boxes(scan, lattice, c)), patch_of(as_boxes(few))
        _match_histogram(sample, patch_of(as_boxes(lattice.points)))
    if lattice.is_whole and not settings.denoises:
        sparse = sample
    if settings.denoises:
        preparation = replace(preparation, filter=design_filter(sample, measure_noise(sample)))
        preparation.smooth(sample, MARGIN, flat_rows(sample.layout, len(sample.x)))
        _discount_mixtures(sample, c)

    fitter, members = _Fitter(sample, sparse, c), {}
    if scan.strokes is not None:
        points, painted = take_strokes(scan, lattice.zero_background)
        if len(painted):
            image, strokes = patch_of(as_boxes(few)), patch_of(as_boxes(points))
            classes = stroke_classes(painted, c)
            fitter.guide = guide(image.values, strokes.values, classes, c, fitter.cluster)
        else:
            notes.append("No stroke lies inside the mask, so the run was not guided.")
    classifiers = {name: member for name, member in settings.members.items() if member is not None}
    for done, (name, classifier) in enumerate(classifiers.items()):
        progress(f"Fitting {name}", 0.2 + 0.2 * done / len(classifiers))
        model = fitter.fit(classifier)
        members[name] = Fit(classifier, model, _flags(sample, classifier, model))
    return Fits(preparation, members, tuple(notes))


def _shared_gain(sparse: SamplePatch, n_classes: int) -> Field:
    """1 / the gain. It leaves ``sparse`` corrected.

    One round of CLIC flattens a slope towards the rim of the mask. Further rounds, on what is left,
    recover that with a Gaussian too wide to absorb anatomy.
    """
    model = FCM(tolerance=_GAIN.tolerance).fit_afresh(sparse, n_classes)
    nodes: Floats = np.ones((1, 1), np.float32)
    for _ in range(_GAIN_ROUNDS):
        model = _GAIN.fit_field(sparse, replace(model, field=None))
        assert model.field is not None
        ungain = Field(model.field.mesh, model.field.nodes[: len(sparse.x)])
        sparse.x *= sparse.fork().evaluate(ungain)
        nodes = nodes * ungain.nodes
    return Field(ungain.mesh, nodes)


def _discount_mixtures(sample: SamplePatch, n_classes: int) -> None:
    """Give voxels between two classes less say in the centres.

    They are mostly partial volume. They drag the outer centres inwards, and so move a boundary
    from where a voxel is half of each class.
    """
    u = FCM().label(sample.fork(), FCM().fit_afresh(sample, n_classes))
    sample.weight[sample.counted] *= u.take(sample.counted, axis=1).max(axis=0) ** _PURITY


def _match_histogram(sample: SamplePatch, lattice: SamplePatch) -> None:
    """Weight the boxes' voxels so that their histogram is the lattice's.

    A few hundred boxes miss the image's mix of classes by chance; the lattice hardly does.
    """
    counted, own, wanted = sample.counted, sample.values, lattice.values
    bins = max(round(_STRATA ** (1 / len(own) ** 0.6)), 1) if len(own) <= 6 else _STRATA
    low, high = own.min(axis=1), own.max(axis=1)

    def strata(values: Floats) -> Integers:
        number = np.zeros(values.shape[1], np.intp)
        for row, a, b in zip(values[: 6 if len(own) <= 6 else 1], low, high, strict=False):
            along = ((row - a) * np.float32(bins / max(b - a, 1e-9))).clip(0, bins - 1)
            number = number * bins + along.astype(np.intp)
        return number

    own_strata = strata(own)
    have = np.bincount(own_strata)
    want = (
        np.bincount(strata(wanted), minlength=len(have))[: len(have)]
        * len(counted)
        / wanted.shape[1]
    )
    sample.weight[counted] = ((want + 0.5) / (have + 0.5))[own_strata]


class _Fitter:
    """Fits members on one sample. They share the FCM that they start from."""

    def __init__(self, sample: SamplePatch, sparse: SamplePatch, n_classes: int) -> None:
        self.sample, self.sparse, self.n_classes = sample, sparse, n_classes
        self.guide: Model | None = None
        self._starts: dict[float, Model] = {}

    def fcm(self, m: float) -> Model:
        if m not in self._starts:
            self._starts[m] = FCM(m=m).fit_afresh(self.sample, self.n_classes)
        return self._starts[m]

    def cluster(self, n_classes: int) -> Floats:
        return FCM().fit_afresh(self.sample, n_classes).centers

    def fit(self, classifier: Classifier) -> Model:
        model = self._fit_freely(classifier)
        if self.guide is not None:
            # A member keeps its field and its spread, and takes the rest from the strokes.
            nearest = (
                np.square(self.guide.centers[:, None] - model.centers).sum(axis=2).argmin(axis=1)
            )
            return replace(
                self.guide, field=model.field, spread=model.spread[nearest], sweeps=model.sweeps
            )
        return model.reordered(_class_order(model.centers, self.fcm(classifier.m).centers))

    def _fit_freely(self, classifier: Classifier) -> Model:
        fcm = self.fcm(classifier.m)
        if classifier == FCM(m=classifier.m):
            return fcm
        start = classifier.begin(self.sample, fcm)
        if not isinstance(classifier, FieldClassifier):
            return classifier.fit(self.sample, start)
        rough = classifier.fit_field(self.sparse, start)
        if self.sparse is self.sample:
            return rough
        model = classifier.fit(self.sample, rough)
        reason = model.stop_reason if rough.stop_reason == "converged" else rough.stop_reason
        return replace(model, sweeps=rough.sweeps + model.sweeps, stop_reason=reason)


def _class_order(centers: Floats, fcm: Floats) -> Integers:
    """By rising centre. With several channels, as the nearest of FCM's classes rise in the first."""
    if centers.shape[1] == 1:
        return np.argsort(centers[:, 0], kind="stable")
    from scipy.optimize import linear_sum_assignment

    rising = fcm[np.argsort(fcm[:, 0], kind="stable")]
    order: Integers = linear_sum_assignment(np.square(rising[:, None] - centers).sum(axis=2))[1]
    return order


def _flags(sample: SamplePatch, classifier: Classifier, model: Model) -> tuple[str, ...]:
    flags = [
        f"the centres of classes {i + 1} and {j + 1} merged"
        for i, j in itertools.combinations(range(len(model.centers)), 2)
        if np.linalg.norm(model.centers[i] - model.centers[j]) < _MERGED
    ]
    patch = sample.fork()
    labels = patch.vote(
        classifier.memberships(patch, classifier.observe(patch, model), model, None, 0)
    )
    core = patch.layout.boxes(labels)[patch.layout.core]
    empty = [i for i in range(1, len(model.centers) + 1) if not (core == i).any()]
    return (*flags, *(f"class {i} is empty" for i in empty))
