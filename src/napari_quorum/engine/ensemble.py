"""From an image and settings to a fitted ensemble."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.mask import mask_for_contrast
from napari_quorum.core.arrays import Array
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine import classes
from napari_quorum.engine.calibrate import PENALTY, Calibration
from napari_quorum.engine.fit import fit_members, learn_strokes
from napari_quorum.engine.label import FittedEnsemble
from napari_quorum.engine.maps import STROKES
from napari_quorum.engine.settings import Settings
from napari_quorum.kernels.buffers import buffer_pool
from napari_quorum.preparation.scan import Scan, in_three_axes
from napari_quorum.preparation.survey import own_frame, survey

_RAREST = 1e-4
"""A prior counts as at least this, so that plain evidence can overrule it."""


class Inputs(NamedTuple):
    """All that a run reads, on one grid."""

    channels: Sequence[Volume]
    mask: Array | None = None
    strokes: Array | None = None
    covariates: Mapping[str, Sequence[Array]] = {}
    wants_brain: bool = False
    """Whether the mask is to be the brain, whatever the mode."""


class Fitting(NamedTuple):
    """What fitting gives."""

    ensemble: FittedEnsemble
    classes: classes.ClassTable
    notes: tuple[str, ...]


@buffer_pool()
def fit_ensemble(inputs: Inputs, settings: Settings, progress: Progress) -> Fitting:
    """Mask, survey and sample the image, and fit each classifier."""
    channels, mask, c, notes = inputs.channels, inputs.mask, settings.n_classes, []
    progress("Sampling", 0.0)
    if mask is None and (settings.contrast or inputs.wants_brain):
        mask = mask_for_contrast(channels[0], settings.contrast or "T1")
        notes += [] if mask is None else ["The scan was masked to the brain."]
    scan = Scan.of(channels, mask).adding(_with_penalty(inputs.covariates, c))
    found = survey(scan, [channel.name for channel in channels], c)
    frame = own_frame(found)
    calibration = Calibration(found.turned(frame), c)
    progress("Estimating the gain", 0.2)
    correction = calibration.correction(settings.shared.gain or "none")
    if settings.bias_correction and not correction.has_true_zero.all():
        notes.append("Negative intensities have no true zero, so no gain was estimated for them.")

    scan, lesson = dataclasses.replace(found.scan, backgrounds=calibration.scan.backgrounds), None
    if inputs.strokes is not None:
        strokes = frame.apply(in_three_axes(inputs.strokes))
        lesson = learn_strokes(calibration, settings.shared, strokes, keep_numbers=False)
        notes += [] if lesson else ["No stroke lies inside the mask, so the run was not guided."]
        scan = scan.adding({STROKES: [inputs.strokes]})
    fits = fit_members(calibration, settings.specs(), lesson, progress)
    table = classes.by_brightness(next(iter(fits.values())).model.centers[:, 0], settings.contrast)
    ensemble = FittedEnsemble(channels, scan, frame, fits, correction)
    return Fitting(ensemble, table, (*notes, *found.notes, *table.notes))


def _with_penalty(
    covariates: Mapping[str, Sequence[Array]], n_classes: int
) -> Mapping[str, Sequence[Array]]:
    if "prior" not in covariates:
        return covariates
    if len(prior := covariates["prior"]) != n_classes:
        raise ValueError(f"The prior has {len(prior)} maps for {n_classes} classes; give one each.")
    return {**covariates, PENALTY: [-np.log(np.fmax(row, np.float32(_RAREST))) for row in prior]}
