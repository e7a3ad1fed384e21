"""Fit every member on the sample."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from napari_quorum.classifiers import FCM, Classifier
from napari_quorum.classifiers.bias import FieldClassifier
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.progress import Progress
from napari_quorum.engine.calibrate import Calibration, calibrate
from napari_quorum.engine.settings import Settings
from napari_quorum.kernels.buffers import buffer_pool
from napari_quorum.kernels.model import Model
from napari_quorum.kernels.packed import PackedSample
from napari_quorum.preparation.prepare import Preparation, as_boxes
from napari_quorum.preparation.sample import take_strokes
from napari_quorum.preparation.scan import Scan
from napari_quorum.preparation.strokes import distances, guide, stroke_classes

_MERGED = 0.02
"""Centres nearer than this, in scaled intensity, are flagged."""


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


@buffer_pool()
def fit_members(scan: Scan, settings: Settings, progress: Progress) -> Fits:
    """Calibrate on the image, and fit each classifier of ``settings``."""
    calibration, c, notes = calibrate(scan, settings, progress), settings.n_classes, []
    if settings.bias_correction and not calibration.preparation.has_true_zero.all():
        notes.append("Negative intensities have no true zero, so no gain was estimated for them.")
    if scan.mask is None and (level := calibration.lattice.flat_background) is not None:
        notes.append(f"A background of {level:g} is one of the classes; a mask would leave it out.")

    @cache  # the members share the FCM that they start from
    def fcm(m: float, n_classes: int) -> Model:
        return FCM(m=m).fit_afresh(calibration.sample, n_classes)

    guided = None
    if scan.strokes is not None:
        guided = _guide(scan, calibration, c, lambda n: fcm(2.0, n).centers)
        notes += [] if guided else ["No stroke lies inside the mask, so the run was not guided."]

    classifiers = settings.classifiers
    members = {}
    for done, (name, classifier) in enumerate(classifiers.items()):
        progress(f"Fitting {name}", 0.2 + 0.2 * done / len(classifiers))
        start = fcm(classifier.m, c)
        model = start if classifier == FCM(m=classifier.m) else _fit(classifier, calibration, start)
        if guided is None:
            model = model.reordered(_class_order(model.centers, start.centers))
        else:  # a member keeps its field and its spread, and takes the rest from the strokes
            spread = model.spread[distances(guided.centers, model.centers.T).argmin(axis=1)]
            model = replace(guided, field=model.field, spread=spread, sweeps=model.sweeps)
        members[name] = Fit(classifier, model, _flags(calibration.sample, classifier, model))
    return Fits(calibration.preparation, members, tuple(notes))


def _fit(classifier: Classifier, calibration: Calibration, fcm: Model) -> Model:
    sample, sparse = calibration.sample, calibration.sparse
    if isinstance(classifier, FCM):
        return classifier.fit_afresh(sample, len(fcm.centers))
    start = classifier.begin(sample, fcm)
    if not isinstance(classifier, FieldClassifier):
        return classifier.fit(sample, start)
    rough = classifier.fit_field(sparse, start)
    if sparse is sample:
        return rough
    model = classifier.fit(sample, rough)
    reason = model.stop_reason if rough.stop_reason == "converged" else rough.stop_reason
    return replace(model, sweeps=rough.sweeps + model.sweeps, stop_reason=reason)


def _guide(
    scan: Scan, calibration: Calibration, n_classes: int, cluster: Callable[[int], Floats]
) -> Model | None:
    preparation = calibration.preparation
    points, painted = take_strokes(scan, preparation.zero_background)
    if len(painted) == 0:
        return None
    strokes = preparation.sample_of(as_boxes(points), scan.spacing, calibration.lattice.extent)
    classes = stroke_classes(painted, n_classes)
    return guide(calibration.sparse.values, strokes.values, classes, n_classes, cluster)


def _class_order(centers: Floats, fcm: Floats) -> Integers:
    """By rising centre. Several channels match FCM's classes, which rise in the first."""
    if centers.shape[1] == 1:
        return np.argsort(centers[:, 0], kind="stable")
    from scipy.optimize import linear_sum_assignment

    rising = fcm[np.argsort(fcm[:, 0], kind="stable")]
    order: Integers = linear_sum_assignment(distances(rising, centers.T))[1]
    return order


def _flags(sample: PackedSample, classifier: Classifier, model: Model) -> tuple[str, ...]:
    classes, gaps = range(len(model.centers)), distances(model.centers, model.centers.T)
    nearest_earlier = [(int(gaps[j, :j].argmin()), j) for j in classes[1:]]
    pairs = [(i, j) for i, j in nearest_earlier if gaps[i, j] < _MERGED**2]
    patch = sample.fork()
    u = classifier.memberships(patch, classifier.observe(patch, model), model, None, 0)
    labels = patch.vote(u).take(sample.counted)
    return (
        *(f"the centres of classes {i + 1} and {j + 1} merged" for i, j in pairs),
        *(f"class {i + 1} is empty" for i in classes if not (labels == i + 1).any()),
    )
