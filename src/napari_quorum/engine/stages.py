"""The stages of a fit, from an image and its settings to a `FittedEnsemble`.

1. `find_mode` chooses brain mode or plain clustering.
2. `sample_image` masks the image, repairs it, samples it, and reads the user's strokes.
3. `fit_classifiers` fits each classifier on the sample.
4. `match_before_labelling` matches the classes of other tools' maps to those of the classifiers.

`FittedEnsemble.label` then labels the image, in one pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.anatomy.structures import LESION
from napari_quorum.core.arrays import Array
from napari_quorum.core.blas import serial_blas
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine import classes
from napari_quorum.engine.brain_mode import BrainPreprocessing, opinion_of
from napari_quorum.engine.fit import fit_classifiers, fit_strokes
from napari_quorum.engine.inputs import Inputs
from napari_quorum.engine.label import FittedEnsemble
from napari_quorum.engine.matching import Match, match_before_labelling
from napari_quorum.engine.mode import ModeChoice, check_channels, find_mode, find_region
from napari_quorum.engine.passes import ImagePass
from napari_quorum.engine.preprocessing import PENALTY, Preprocessing
from napari_quorum.engine.settings import Settings
from napari_quorum.engine.voters import STROKES
from napari_quorum.kernels.buffers import buffer_pool
from napari_quorum.preparation.inspection import frame_from_content, inspect_scan
from napari_quorum.preparation.scan import Scan, in_three_axes
from napari_quorum.preparation.strokes import StrokeConstraints, StrokeNumberingError

_LEAST_PRIOR = 1e-4
"""A user's prior counts as at least this, so that a clear intensity can overrule it."""


class SampledImage(NamedTuple):
    """An image that is ready for the classifiers to be fitted."""

    channels: Sequence[Volume]
    scan: Scan
    """All that the labelling reads, with the image's axes."""
    frame: Reorientation
    """From those axes to the axes of the samples."""
    preprocessing: Preprocessing
    constraints: StrokeConstraints | None
    notes: tuple[str, ...]


class Fitting(NamedTuple):
    """What `fit_ensemble` gives."""

    mode: ModeChoice
    ensemble: FittedEnsemble
    lookups: Mapping[str, StructureLookup]
    """In brain mode, the table by which each classifier names its structures."""
    matches: Mapping[str, Match]
    """For each imported member, the class that each of its values stands for."""
    class_names: tuple[str, ...]
    notes: tuple[str, ...]


@buffer_pool()
@serial_blas()
def fit_ensemble(inputs: Inputs, settings: Settings, progress: Progress) -> Fitting:
    """Run all stages."""
    mode = find_mode(inputs, settings, progress)
    try:
        image = sample_image(inputs, settings, mode, progress)
    except StrokeNumberingError:
        if settings.contrast != "auto":
            raise
        # The user numbers the classes in their own way, which only plain clustering can follow.
        mode = ModeChoice()
        image = sample_image(inputs, settings, mode, progress)
    preprocessing, lookups = image.preprocessing, _lookups(mode, settings)
    fits = fit_classifiers(preprocessing, settings, bool(mode.brain), image.constraints, progress)
    ensemble = FittedEnsemble(
        channels=image.channels,
        image=ImagePass(image.scan, image.frame, len(image.channels[0].grid.shape)),
        members=fits,
        correction=preprocessing.correction(settings.shared.gain or "none"),
        missed_brain=mode.missed_brain,
    )
    matches = match_before_labelling(inputs.imported, ensemble, preprocessing)
    table = classes.BRAIN
    if not mode.brain:
        brightness = next(iter(fits.values())).model.centers[:, 0]
        table = classes.of_plain_clustering(brightness, mode.contrast)
    return Fitting(mode, ensemble, lookups, matches, table.names, (*image.notes, *table.notes))


def _lookups(mode: ModeChoice, settings: Settings) -> dict[str, StructureLookup]:
    """Make the classifiers' opinions on the anatomy side by side, and get their tables."""
    if not (brain := mode.brain):
        return {}
    assumed = {name: settings.assumptions_of(name, in_brain=True) for name in settings.classifiers}
    distinct = {(own.anatomy, own.warp): own for own in assumed.values()}
    in_threads([partial(opinion_of, brain, own) for own in distinct.values()])
    return {name: opinion_of(brain, own).structure_lookup for name, own in assumed.items()}


def sample_image(
    inputs: Inputs, settings: Settings, mode: ModeChoice, progress: Progress
) -> SampledImage:
    """Mask, repair and sample the image, estimate its bias field, and read any strokes."""
    region, channels = find_region(inputs, mode), check_channels(inputs, mode)
    notes = [*inputs.notes, *region.notes]
    for number, (given, used) in enumerate(zip(inputs.channels, channels, strict=True), 1):
        if used is not given:
            notes.append(f"Channel {number} was aligned with the first, as the head had moved.")

    progress("Sampling", 0.2)
    scan = Scan.of(channels, region.mask).with_covariates(
        _with_penalty(inputs.covariates, settings.c)
    )
    unfit, excluded = (
        one if one is None else in_three_axes(one) for one in (region.unfit, region.excluded)
    )
    scan = replace(scan, excluded=unfit)
    inspection = inspect_scan(scan, [channel.name for channel in channels], settings.c)
    preprocessing: Preprocessing
    ranks = classes.brightness_ranks(mode.contrast, settings.c)
    if mode.brain:
        frame = channels[0].grid.canonical
        preprocessing = BrainPreprocessing(inspection.reoriented(frame), mode.brain)
    else:
        frame = frame_from_content(inspection)
        preprocessing = Preprocessing(inspection.reoriented(frame), settings.c, ranks)
    scan = replace(inspection.scan, excluded=excluded, backgrounds=preprocessing.scan.backgrounds)

    progress("Estimating the bias field", 0.25)
    correction = preprocessing.correction(settings.shared.gain or "none")
    if settings.bias_correction and not mode.brain and not correction.has_true_zero.all():
        notes.append("The image has negative intensities, so its bias field was not corrected.")

    constraints, painted = None, inputs.strokes
    if painted is not None:
        strokes = frame.apply(in_three_axes(painted))
        if mode.brain:  # a lesion has no centre that strokes could teach
            strokes = np.where(strokes == LESION, 0, strokes)
        constraints = fit_strokes(preprocessing, settings.shared, strokes, ranks is not None)
        if constraints is None:
            notes.append("No stroke lies inside the mask, so the run was not guided.")
    if mode.brain and inputs.lesions is not None:
        painted = np.where(inputs.lesions, np.uint8(LESION), 0 if painted is None else painted)
    if painted is not None:
        scan = scan.with_covariates({STROKES: [painted]})
    notes += inspection.notes
    return SampledImage(channels, scan, frame, preprocessing, constraints, tuple(notes))


def _with_penalty(
    covariates: Mapping[str, Sequence[Array]], n_classes: int
) -> Mapping[str, Sequence[Array]]:
    """Add log(π₁ / πᵢ) for the classes i > 1, if the covariates hold a prior π."""
    if "prior" not in covariates:
        return covariates
    if len(prior := covariates["prior"]) != n_classes:
        raise ValueError(f"The prior has {len(prior)} maps for {n_classes} classes; give one each.")
    first, *others = (np.fmax(row, np.float32(_LEAST_PRIOR)) for row in prior)
    return {**covariates, PENALTY: [np.log(first / other) for other in others]}
