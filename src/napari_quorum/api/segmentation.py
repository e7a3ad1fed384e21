"""Segment an image: sample it, fit the members, and label it in one pass."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_quorum.api.combining import files_among, vote_with
from napari_quorum.api.result import Result
from napari_quorum.classifiers import CLASSIFIERS
from napari_quorum.core.boxes import Box
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Grid
from napari_quorum.engine.ensemble import Inputs, fit_ensemble
from napari_quorum.engine.members import LabelMap
from napari_quorum.engine.settings import MAX_CLASSES, Settings
from napari_quorum.io.inputs import as_channels, as_mask, as_volume, on_grid
from napari_quorum.io.lineup import line_up
from napari_quorum.results.run import Member


def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    mask: Any = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    strokes: Any = None,
    covariates: Mapping[str, Any] | None = None,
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
    covariates
        Further images by name, each one image or a list, for classifiers of your own. "prior", a
        probability map for each class, guides the built-in ones too.
    settings
        The options to start from, such as those of an earlier result.
    progress
        Called with the stage and the share done, from any thread. It cancels by raising.
    **options
        Any field of `Settings`: ``members``, ``bias_correction``, ``contrast``, ``rule``,
        ``agreement``, ``theta`` and so on. ``members`` lists ids and classifiers, and label maps
        that are to vote with them; a mapping names them.
    """
    settings = _settings(n_classes, settings, options)
    inputs, files = _read(image, spacing, channel_axis, mask, strokes, covariates)
    result = _run(inputs, files, _of_classifiers(settings), progress or _quietly)
    imported = {k: one.source for k, one in settings.members.items() if isinstance(one, LabelMap)}
    return vote_with(result, imported, settings=settings) if imported else result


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
    given = [options.pop(key, None) for key in ("mask", "strokes", "covariates")]
    inputs, files = _read(image, spacing, channel_axis, *given)
    grid = inputs.channels[0].grid
    if axis not in range(len(grid.shape)) or index not in range(grid.shape[axis]):
        raise ValueError(f"An image of shape {grid.shape} has no slice {index} on axis {axis}.")
    window = [slice(0, n) for n in (1, *grid.shape)[-3:]]
    window[axis - len(grid.shape)] = slice(index, index + 1)
    progress = options.pop("progress", None) or _quietly
    settings = _of_classifiers(_settings(None, options.pop("settings", None), options))
    result = _run(inputs, files, settings, progress, tuple(window))
    return dataclasses.replace(result, fitted=None, grid=Grid(result.labels.shape, grid.spacing))


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, so that the first run need not."""
    image = np.random.default_rng(0).gamma(9, size=(8, 8, 8))
    members = [kind(max_sweeps=2) for kind in CLASSIFIERS.values()]
    segment(image, members=members, rule="median")


def _quietly(stage: str, fraction: float) -> None:
    """Report no progress."""


def _settings(
    n_classes: int | None, settings: Settings | None, options: dict[str, Any]
) -> Settings:
    if n_classes is not None:
        options["n_classes"] = n_classes
    if options.get("members", ...) is None:
        del options["members"]
    settings = dataclasses.replace(settings or Settings(), **options)
    if settings.n_classes < 2:
        raise ValueError(f"n_classes is 1, which leaves nothing to find; use 2 to {MAX_CLASSES}.")
    if unknown := set(options.get("assumptions", ())) - set(settings.members):
        raise ValueError(f"There is no member {min(unknown)!r}; use {', '.join(settings.members)}.")
    for name, voter in settings.members.items():
        if isinstance(voter, LabelMap) and voter.source is None:
            raise ValueError(
                f"These settings have a member {name!r} that was a label map of another scan; "
                "give the members anew."
            )
    return settings


def _of_classifiers(settings: Settings) -> Settings:
    """Label maps are matched to the classifiers' labels, so those come first."""
    if not (members := settings.classifiers):
        raise ValueError("No member is a classifier; use combine for label maps alone.")
    if len(members) == len(settings.members):
        return settings
    return dataclasses.replace(settings, members=members, rule="majority", weights=None)


def _read(
    image: Any,
    spacing: Sequence[float] | None,
    channel_axis: int | None,
    mask: Any,
    strokes: Any,
    covariates: Mapping[str, Any] | None,
) -> tuple[Inputs, tuple[Path, ...]]:
    """The arguments as arrays on one grid, and the files among them."""
    channels = as_channels(image, spacing, channel_axis)
    grid, wants_brain = channels[0].grid, isinstance(mask, str) and mask == "brain"
    rows = {name: _rows(given, grid) for name, given in (covariates or {}).items()}
    mask = None if wants_brain else mask
    files = files_among([*channels, mask, strokes, *itertools.chain(*rows.values())])
    inputs = Inputs(
        channels,
        # New arrays, as these are often layers that the user goes on painting.
        None if mask is None else as_mask(mask, grid, "mask").copy(),
        None if strokes is None else on_grid(strokes, grid, "strokes").copy(),
        {
            name: [line_up(as_volume(row), grid, f"covariate {name!r}") for row in own]
            for name, own in rows.items()
        },
        wants_brain,
    )
    return inputs, files


def _rows(covariate: Any, grid: Grid) -> list[Any]:
    is_stack = getattr(covariate, "ndim", 0) > len(grid.shape)
    return list(covariate) if is_stack or isinstance(covariate, list | tuple) else [covariate]


def _run(
    inputs: Inputs,
    files: tuple[Path, ...],
    settings: Settings,
    progress: Progress,
    window: Box | None = None,
) -> Result:
    fitted, classes, notes = fit_ensemble(inputs, settings, progress)
    labelling = fitted.label(
        list(fitted.members), {}, settings.rule, window=window, progress=progress
    )
    members = {
        name: Member(
            labels=labelling.members[name],
            classifier=fit.classifier,
            centers=fit.centers,
            sweeps=fit.model.sweeps,
            stop_reason=fit.model.stop_reason,
            flags=fit.flags,
        )
        for name, fit in fitted.members.items()
    }
    progress("Voting", 0.95)
    scan = inputs.channels[0]
    return Result.from_members(
        members,
        settings,
        uncertainty=labelling.uncertainty,
        consensus=labelling.consensus,
        grid=scan.grid,
        name=scan.name,
        class_names=classes.names,
        notes=notes,
        fitted=fitted,
        channels=tuple(channel.name for channel in inputs.channels),
        inputs=files,
    )
