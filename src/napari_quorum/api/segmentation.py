"""Segment an image: sample it, fit the members, and label it in one pass."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_quorum.api.result import Result
from napari_quorum.classifiers import CLASSIFIERS
from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.boxes import Box
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.engine.fit import fit_members
from napari_quorum.engine.label import FittedEnsemble
from napari_quorum.engine.members import LabelMap
from napari_quorum.engine.settings import MAX_CLASSES, TISSUES, Settings
from napari_quorum.io.inputs import as_channels, on_grid
from napari_quorum.preparation.scan import Scan
from napari_quorum.results.run import Member, neutral_names

_BRIGHTEST_CSF = 0.62
"""As a share of the brightest tissue, on T1 and FLAIR."""


def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    mask: Any = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    strokes: Any = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Run an ensemble of classifiers on a 2-D or 3-D image.

    Parameters
    ----------
    image
        A path, a Volume, or a NumPy, Dask or Zarr array; a list of these is one image's channels.
        A Dask or Zarr input gives lazy maps.
    n_classes
        From 2 to 16; 3 by default.
    mask
        Where to segment: an array, Volume or path that is not 0 there, or "brain". By default,
        every finite voxel, less a background of exact zeros where there is one.
    spacing
        Voxel size in mm along each axis, for an image that does not state its own.
    channel_axis
        The axis of ``image`` that holds its channels.
    strokes
        Like a mask, with class numbers where the user has painted them and 0 elsewhere.
    settings
        The options to start from, such as those of an earlier result.
    progress
        Called with the stage and the share done, from any thread. It cancels by raising.
    **options
        Any field of `Settings`: ``members``, ``bias_correction``, ``contrast``, ``rule``,
        ``agreement``, ``theta`` and so on. ``members`` lists ids and classifiers, and label maps
        that are to vote with them; a mapping names them.
    """
    imported, settings = _split_members(n_classes, settings, options)
    own = _own_settings(settings) if imported else settings
    channels = as_channels(image, spacing, channel_axis)
    result = _run(channels, mask, strokes, own, progress or _quietly)
    if not imported:
        return result
    from napari_quorum.api.combining import join

    joined = join(result, imported).subset(settings.members)
    return joined.with_rule(settings.rule, settings.weights)


def preview(
    image: Any,
    axis: int,
    index: int,
    *,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    **options: Any,
) -> Result:
    """One slice of what `segment` gives, without labelling the others. It keeps its three axes."""
    channels = as_channels(image, spacing, channel_axis)
    grid = channels[0].grid
    if axis not in range(len(grid.shape)) or index not in range(grid.shape[axis]):
        raise ValueError(f"An image of shape {grid.shape} has no slice {index} on axis {axis}.")
    marks = np.zeros([n if i == axis else 1 for i, n in enumerate(grid.shape)], bool)
    marks.flat[index] = True
    marks = grid.to_canonical(marks)
    at, full = np.argwhere(marks)[0], grid.to_canonical(channels[0].data).shape
    window = tuple(
        slice(int(i), int(i) + 1) if along > 1 else slice(0, n)
        for i, along, n in zip(at, marks.shape, full, strict=True)
    )
    mask, strokes, settings, progress = (
        options.pop(key, None) for key in ("mask", "strokes", "settings", "progress")
    )
    own = _own_settings(_split_members(None, settings, options)[1])
    result = _run(channels, mask, strokes, own, progress or _quietly, window)
    return dataclasses.replace(result, fitted=None, grid=Grid(result.labels.shape, grid.spacing))


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, so that the first run need not."""
    image = np.random.default_rng(0).gamma(9, size=(8, 8, 8))
    members = [kind(max_sweeps=2) for kind in CLASSIFIERS.values()]
    segment(image, members=members, rule="median")


def _quietly(stage: str, fraction: float) -> None:
    """Report no progress."""


def _split_members(
    n_classes: int | None, settings: Settings | None, options: dict[str, Any]
) -> tuple[dict[str, Any], Settings]:
    """The label maps among the members, and the settings."""
    if n_classes is not None:
        options["n_classes"] = n_classes
    if options.get("members", ...) is None:
        del options["members"]
    settings = dataclasses.replace(settings or Settings(), **options)
    if settings.n_classes < 2:
        raise ValueError(f"n_classes is 1, which leaves nothing to find; use 2 to {MAX_CLASSES}.")
    imported = {k: one.source for k, one in settings.members.items() if isinstance(one, LabelMap)}
    missing = [name for name, source in imported.items() if source is None]
    if missing:
        raise ValueError(
            f"These settings have a member {missing[0]!r} that was a label map of another scan; "
            "give the members anew."
        )
    return imported, settings


def _own_settings(settings: Settings) -> Settings:
    """The settings for a run of the classifiers alone."""
    members = settings.classifiers
    if len(members) == len(settings.members):
        return settings
    if not members:
        raise ValueError("No member is a classifier; use combine for label maps alone.")
    return dataclasses.replace(settings, members=members, rule="majority", weights=None)


def _choose_mask(scan: Volume, mask: Any, contrast: str | None) -> tuple[Array | None, list[str]]:
    """The mask, if any, and notes on it."""
    wants_brain = isinstance(mask, str) and mask == "brain"
    if mask is not None and not wants_brain:
        return on_grid(mask, scan.grid, "mask"), []
    if contrast is None and not wants_brain:
        return None, []
    from napari_quorum.anatomy.mask import mask_for_contrast

    found = mask_for_contrast(scan, contrast or "T1")
    return found, [] if found is None else ["The scan was masked to the brain."]


def _class_names(centers: Floats, contrast: str | None) -> tuple[tuple[str, ...], list[str]]:
    """The tissues, in whatever order strokes have numbered them, and any doubt about that."""
    tissues, brightness = TISSUES.get(contrast or "", ()), centers[:, 0]
    if len(tissues) != len(centers):
        return neutral_names(len(centers)), []
    names = tuple(tissues[rank] for rank in brightness.argsort().argsort())
    if names[brightness.argmin()] == "CSF" and brightness.min() > _BRIGHTEST_CSF * brightness.max():
        return names, [
            "The darkest class is bright for CSF: if the mask has none, it is grey matter."
        ]
    return names, []


def _run(
    channels: Sequence[Volume],
    mask: Any,
    strokes: Any,
    settings: Settings,
    progress: Progress,
    window: Box | None = None,
) -> Result:
    grid = channels[0].grid
    mask, notes = _choose_mask(channels[0], mask, settings.contrast)
    scan = Scan.of(channels, mask, None if strokes is None else on_grid(strokes, grid, "strokes"))
    fits = fit_members(scan, settings, progress)
    fitted = FittedEnsemble(channels, scan, fits)
    labelling = fitted.label(
        list(fits.members), {}, settings.rule, window=window, progress=progress
    )
    members = {}
    for name, (classifier, model, flags) in fits.members.items():
        centers = model.centers * fits.preparation.scale
        centers = centers[:, 0] if len(channels) == 1 else centers
        report = model.sweeps, model.stop_reason, flags
        members[name] = Member(labelling.members[name], classifier, centers, *report)
    progress("Voting", 0.95)
    names, doubts = _class_names(next(iter(fits.members.values())).model.centers, settings.contrast)
    return Result.from_members(
        members,
        settings,
        uncertainty=labelling.uncertainty,
        consensus=labelling.consensus,
        grid=grid,
        name=channels[0].name,
        class_names=names,
        notes=(*notes, *fits.notes, *doubts),
        fitted=fitted,
    )
