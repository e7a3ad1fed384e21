"""Fit each classifier on the sample of the image."""

from dataclasses import replace

import numpy as np

from napari_quorum.classifiers import FCM, Classifier
from napari_quorum.classifiers.bias import FieldClassifier
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.progress import Progress
from napari_quorum.engine.members import UNBIASED_BOUNDARY, Assumptions
from napari_quorum.engine.preprocessing import Prepared, Preprocessing
from napari_quorum.engine.settings import Settings
from napari_quorum.engine.voters import FittedClassifier
from napari_quorum.kernels.layout import MAX_RADIUS
from napari_quorum.kernels.model import Model, distances
from napari_quorum.kernels.packed import PackedSample
from napari_quorum.preparation.prepare import Preparation
from napari_quorum.preparation.sample import as_boxes, gather
from napari_quorum.preparation.strokes import (
    PaintedVoxels,
    StrokeConstraints,
    fit_constraints,
    stroke_classes,
)

_MERGED = 0.02
"""Two centres that are closer than this, in scaled intensity, are flagged as merged."""


def fit_classifiers(
    preprocessing: Preprocessing,
    settings: Settings,
    in_brain: bool,
    constraints: StrokeConstraints | None,
    progress: Progress,
) -> dict[str, FittedClassifier]:
    """Fit each classifier of the settings, under its own assumptions."""
    fits = {}
    for done, (name, classifier) in enumerate(settings.classifiers.items()):
        progress(f"Fitting {name}", 0.3 + 0.1 * done / len(settings.members))
        assumptions = settings.assumptions_of(name, in_brain)
        prepared = preprocessing.prepared(assumptions)
        start = preprocessing.initial_model(prepared, classifier.m, assumptions)
        model = _fit(classifier, prepared, start)
        model = model.reordered(_class_order(model.centers, start.centers))
        model = _with_boundaries(model, assumptions)
        model = model if constraints is None else constraints.apply(model)
        flags = flag_fit(prepared.sample, classifier, model)
        fitted = (
            prepared.preparation,
            model,
            preprocessing.lesion_vote(assumptions, prepared, model),
        )
        fits[name] = FittedClassifier(classifier, assumptions, *fitted, flags)
    return fits


def _fit(classifier: Classifier, prepared: Prepared, initial: Model) -> Model:
    """Iterate from the initial model. A classifier with its own bias field fits that first."""
    _, sample, sparse = prepared
    if type(classifier) is FCM and sample.penalty is None:
        is_initial = classifier == FCM(m=classifier.m)
        return initial if is_initial else classifier.fit_from_scratch(sample, len(initial.centers))
    start = classifier.begin(sample, initial)
    if not isinstance(classifier, FieldClassifier):
        return classifier.fit(sample, start)
    with_field = classifier.fit_field(sparse, start)
    if sparse is sample:
        return with_field
    model = classifier.fit(sample, with_field)
    reason = model.stop_reason if with_field.stop_reason == "converged" else with_field.stop_reason
    return replace(model, sweeps=with_field.sweeps + model.sweeps, stop_reason=reason)


def _class_order(centers: Floats, start: Floats) -> Integers:
    """The order that matches the fitted centres to the initial ones, in case some have crossed."""
    if centers.shape[1] == 1:
        ranks = start[:, 0].argsort(kind="stable").argsort()
        return np.argsort(centers[:, 0], kind="stable")[ranks]
    from scipy.optimize import linear_sum_assignment  # slow to import

    order: Integers = linear_sum_assignment(distances(start, centers.T))[1]
    return order


def _with_boundaries(model: Model, assumptions: Assumptions) -> Model:
    """Move each boundary to where a voxel has the assumed fraction b of the higher class.

    That adds (2b − 1) times the squared gap between the two centres to the higher class's distance.
    """
    fractions = np.full(len(model.centers) - 1, assumptions.boundary or UNBIASED_BOUNDARY)
    fractions[0] = assumptions.first_boundary or fractions[0]
    if (fractions == UNBIASED_BOUNDARY).all():
        return model
    offsets = np.r_[0, np.cumsum((2 * fractions - 1) * np.diagonal(model.gaps, 1))]
    offsets += model.offsets
    return replace(model, offsets=offsets - offsets.min())


def fit_strokes(
    preprocessing: Preprocessing, assumptions: Assumptions, strokes: Array, keep_numbers: bool
) -> StrokeConstraints | None:
    """Derive constraints on all members from the strokes; None if none lies inside the mask.

    With ``keep_numbers``, the strokes may not renumber the classes.
    """
    scan, c = preprocessing.scan, preprocessing.n_classes
    mask = strokes != 0 if scan.mask is None else scan.mask & (strokes != 0)
    points = gather(replace(scan, mask=mask).with_covariates({"": [strokes]}))
    if points.values.shape[1] == 0:
        return None
    prepared = preprocessing.prepared(assumptions)
    raw = preprocessing.pack(as_boxes(points._replace(values=points.values[:-1])))
    values = Preparation(prepared.preparation.correction).apply(raw, MAX_RADIUS).values
    mm = np.array(scan.spacing)[:, None]
    painted = PaintedVoxels(values, stroke_classes(points.values[-1], c), points.positions * mm)
    image, positions = prepared.sparse.values, preprocessing.strided.field_points.positions * mm

    def unguided_centers(n_classes: int) -> Floats:
        return preprocessing.unguided_model(prepared, 2.0, n_classes).centers

    return fit_constraints(image, positions, painted, c, unguided_centers, keep_numbers)


def flag_fit(sample: PackedSample, classifier: Classifier, model: Model) -> tuple[str, ...]:
    """Describe the centres that have merged and the classes that are empty, a clause for each."""
    classes, gaps = range(len(model.centers)), model.gaps
    nearest_earlier = [(int(gaps[j, :j].argmin()), j) for j in classes[1:]]
    # A prior can tell two classes apart that have one brightness, as GM and WM in some FLAIRs.
    least = _MERGED**2 if sample.penalty is None else 0
    pairs = [(i, j) for i, j in nearest_earlier if gaps[i, j] < least]
    voxels = sample.fork()
    u = classifier.memberships(voxels, classifier.observe(voxels, model), model, None, 0)
    labels = voxels.vote(voxels.checked_memberships(u, model)).take(sample.counted)
    return (
        *(f"the centres of classes {i + 1} and {j + 1} merged" for i, j in pairs),
        *(f"class {i + 1} is empty" for i in classes if not (labels == i + 1).any()),
    )
