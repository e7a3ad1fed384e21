"""Choose between brain mode and plain clustering, and find the voxels to segment."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from napari_quorum.anatomy.brain import Brain, find_brain
from napari_quorum.anatomy.identity import as_same_brain
from napari_quorum.anatomy.scaled_scan import NoBrainError, is_thin
from napari_quorum.anatomy.structures import TISSUES
from napari_quorum.core.arrays import Array
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine.inputs import Inputs
from napari_quorum.engine.settings import Settings

_SHARE_OF_PROGRESS = 0.2


class ModeChoice(NamedTuple):
    """The mode of a run, and the reason for it."""

    brain: Brain | None = None
    """The anatomy in brain mode, and None in plain clustering."""
    contrast: str | None = None
    """The contrast as stated or recognised."""
    reason: str = ""
    """Why the run is plain clustering, as a clause that can follow the word "as"."""
    missed_brain: bool = False
    """Whether brain mode was tried, but found no MR scan of a brain."""


class Region(NamedTuple):
    """Which voxels are segmented. Both maps have the image's axes."""

    mask: Array | None
    """None leaves it to the image: all finite voxels that are not a flat background."""
    excluded: Array | None
    """Outliers, and the given lesions in plain clustering. They get the label 0."""
    unfit: Array | None
    """The voxels that are left out of every fit. They include the excluded ones."""
    notes: tuple[str, ...] = ()


def find_mode(inputs: Inputs, settings: Settings, progress: Progress) -> ModeChoice:
    """Look for a brain, unless the options or the image rule brain mode out."""
    stated = None if settings.contrast == "auto" else settings.contrast
    if reason := _reason_against_brain_mode(inputs, settings):
        return ModeChoice(None, stated, reason)
    scan = inputs.channels[0]
    mask, lesions = (
        None if each is None else scan.grid.to_canonical(each)
        for each in (inputs.mask, inputs.lesions)
    )
    try:
        brain = find_brain(
            scan,
            str(settings.contrast),
            others=inputs.channels[1:],
            mask=mask,
            lesions=lesions,
            progress=lambda stage, done: progress(stage, _SHARE_OF_PROGRESS * done),
        )
    except NoBrainError as error:
        return ModeChoice(None, stated, str(error), missed_brain=True)
    return ModeChoice(brain, brain.contrast)


def _reason_against_brain_mode(inputs: Inputs, settings: Settings) -> str | None:
    scan = inputs.channels[0]
    if settings.contrast is None:
        return "no contrast was chosen"
    if settings.c != len(TISSUES):
        return f"{settings.c} classes were asked for"
    if len(scan.grid.shape) < 3:
        return "the image is flat"
    if settings.contrast == "auto":
        if settings.n_classes or not settings.bias_correction or "prior" in inputs.covariates:
            return "the options ask for it"
        if inputs.is_bare_array or scan.spacing is None:
            return "the image is a bare array, or has no voxel size"
    return None


def find_region(inputs: Inputs, mode: ModeChoice) -> Region:
    """Take the mask from the anatomy or from the user, or strip the skull by intensities."""
    scan, mask, notes = inputs.channels[0], inputs.mask, []
    if mode.brain:
        masks = mode.brain.mask, mode.brain.outliers, mode.brain.unfit
        inside, outliers, unfit = map(scan.grid.from_canonical, masks)
        return Region(inside, outliers, unfit)
    if mask is None and (mode.contrast or inputs.wants_brain_mask):
        from napari_quorum.anatomy.mask import brain_mask, mask_for_contrast  # slow to import

        if inputs.wants_brain_mask:
            mask = brain_mask(scan, contrast=mode.contrast or "auto")
        else:
            mask = mask_for_contrast(scan, str(mode.contrast))
        if mask is not None:
            notes.append("The scan was masked to the brain.")
    if mode.contrast:
        notes.append(f"Brain mode was not used, as {mode.reason}; tissues go by brightness.")
    elif mode.missed_brain and not is_thin(scan):  # nobody expects brain mode of a thin slab
        notes.append(f"This is plain clustering and not brain mode, as {mode.reason}.")
    return Region(mask, inputs.lesions, inputs.lesions, tuple(notes))


def check_channels(inputs: Inputs, mode: ModeChoice) -> Sequence[Volume]:
    """Check that all channels of a brain scan show the same person, and undo any head motion.

    This applies in plain clustering too, if any of the channels shows a brain.
    """
    if mode.brain:
        return mode.brain.channels
    (first, *others), mask = inputs.channels, None
    if others and not inputs.is_bare_array and first.spacing is not None:
        for channel in inputs.channels:
            with suppress(NoBrainError):
                mask = find_brain(channel).mask
                break
    if mask is None:
        return inputs.channels
    return [first, *(as_same_brain(other, first, mask) for other in others)]
