"""Segment an image: fit the members on a sample, label the image in one pass, and vote."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.api.compiling import start_helper
from napari_quorum.api.inputs import INPUT_OPTIONS, read_inputs
from napari_quorum.api.result import Result
from napari_quorum.classifiers import CLASSIFIERS, SFCM
from napari_quorum.core.boxes import Box
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Grid
from napari_quorum.engine.inputs import Inputs
from napari_quorum.engine.members import LabelMap
from napari_quorum.engine.mode import find_mode
from napari_quorum.engine.settings import MAX_CLASSES, Settings
from napari_quorum.engine.stages import fit_ensemble
from napari_quorum.io.memory import explaining_memory
from napari_quorum.results.anatomy import Anatomy
from napari_quorum.results.member import Member


@explaining_memory()
def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    mask: Any = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    strokes: Any = None,
    lesions: Any = None,
    align_channels: bool = True,
    covariates: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Segment a 2-D or 3-D image with an ensemble of fuzzy classifiers.

    A brain scan is recognised and segmented in brain mode, with a learned prior. Any other
    image gets plain clustering by intensity. The same input always gives the same result.

    Parameters
    ----------
    image
        A path, a Volume, a nibabel image, or a NumPy, Dask or Zarr array. A list of these gives
        the channels of one image. With Dask or Zarr input, the result's maps are Dask arrays.
    n_classes
        The number of classes to cluster, from 2 to 16. The default is 3, to which brain mode adds
        Lesion. If you give it and state no ``contrast``, the run is plain clustering.
    mask
        Where to segment: an array, a Volume or a path that is not 0 there, or "brain". The default
        is every finite voxel apart from a flat background, and in brain mode all inside the skull.
    spacing
        The voxel size in mm along each axis, for an image that does not state its own.
    channel_axis
        The axis of ``image`` that holds its channels.
    strokes
        An image with class numbers where the user has painted, and 0 elsewhere. The strokes guide
        the classes in the whole image. For a local change, use `Result.correct`.
    lesions
        A mask of known lesions, which are left out of every fit. In brain mode they get the label
        4, beside the lesions that are found. In plain clustering they get 0, and are `outliers`.
    align_channels
        Whether to register further channels rigidly to the first, and to resample masks, if they
        lie on other grids. With False, they are refused.
    covariates
        Further images by name, each one image or a list, for a classifier of your own. The one
        named "prior" holds a probability map for each class, and guides the built-in ones too.
    settings
        The options to start from, such as those of an earlier result.
    progress
        A function that is called with the stage's name and the share that is done, from 0 to 1. It
        may be called from any thread. An exception in it cancels the run.
    **options
        Any field of `Settings`, such as ``contrast``, ``members``, ``bias_correction``, ``rule`` or
        ``agreement``. A member may also be another tool's label map or probability maps.

    Returns
    -------
    Result
        The consensus labels, each member's labels, the maps of their disagreement, and the
        volumes in mL. All maps have the axes of ``image``.

    Raises
    ------
    ValueError
        If the image or an option cannot be used. The message names the cause.
    OSError
        If a file cannot be read.

    Examples
    --------
    >>> result = nq.segment(nq.samples.brain(3).image)
    >>> result.contrast, len(result.members), list(result.volumes)
    ('T1', 8, ['CSF', 'GM', 'WM', 'Lesion'])

    Here another tool's probabilities vote beside two classifiers:

    >>> sample = nq.samples.phantom_2d()
    >>> probabilities = [sample.truth.data == label for label in (1, 2, 3, 4)]
    >>> members = {"fcm": "fcm", "sfcm": "sfcm", "other": probabilities}
    >>> result = nq.segment(sample.image, 4, members=members)
    >>> result.members["other"].label_values
    {1: 1, 2: 2, 3: 3, 4: 4}
    """
    start_helper()
    call = _read_call(
        image,
        n_classes=n_classes,
        mask=mask,
        spacing=spacing,
        channel_axis=channel_axis,
        strokes=strokes,
        lesions=lesions,
        align_channels=align_channels,
        covariates=covariates,
        settings=settings,
        progress=progress,
        **options,
    )
    return _run(call)


class Mode(NamedTuple):
    """How an image would be segmented."""

    contrast: str | None
    """The contrast in brain mode, and None for plain clustering."""
    reason: str
    """A sentence that names the mode and the reason for it."""


def choose_mode(image: Any, **options: Any) -> Mode:
    """Tell whether `segment` would use brain mode. This finds the brain, but fits no member.

    Parameters
    ----------
    image
        The image, as for `segment`.
    **options
        Any option of `segment`.

    Returns
    -------
    Mode
        Its ``contrast`` is None for plain clustering, and its ``reason`` is a sentence.

    Examples
    --------
    >>> nq.choose_mode(nq.samples.phantom_2d().image)
    Mode(contrast=None, reason='Plain clustering, as the image is flat.')
    """
    call = _read_call(image, **options)
    mode = find_mode(call.inputs, call.settings, call.progress)
    if mode.brain is None:
        return Mode(None, f"Plain clustering, as {mode.reason}.")
    return Mode(mode.contrast, f"Brain mode, as this is a {mode.contrast} scan of a brain.")


def preview(image: Any, axis: int, index: int, **options: Any) -> Result:
    """Fit the members as `segment` does, but label only one slice.

    Parameters
    ----------
    image
        The image, as for `segment`.
    axis
        The axis of ``image`` across which the slice is taken.
    index
        The slice's index along that axis.
    **options
        Any option of `segment`.

    Returns
    -------
    Result
        Its maps keep all axes, and have the length 1 along ``axis``. It has no structures.

    Examples
    --------
    >>> image = nq.samples.phantom_3d((30, 36, 28)).image
    >>> nq.preview(image, 1, 18, n_classes=3).labels.shape
    (30, 1, 28)
    """
    call = _read_call(image, **options)
    grid = call.inputs.channels[0].grid
    if axis not in range(len(grid.shape)) or index not in range(grid.shape[axis]):
        raise ValueError(f"An image of shape {grid.shape} has no slice {index} on axis {axis}.")
    window = [slice(0, n) for n in (1, *grid.shape)[-3:]]
    window[axis - len(grid.shape)] = slice(index, index + 1)
    result = _run(call, tuple(window))
    grid = Grid(result.labels.shape, grid.spacing)
    return replace(result, fitted=None, anatomy=None, uncorrected_outliers=None, grid=grid)


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, so that the first run is fast."""
    image = np.random.default_rng(0).gamma(9, size=(8, 8, 8))
    for n_classes, m in (3, 2.0), (4, 1.7):  # the usual case has kernels of its own
        members = [kind(m=m, max_sweeps=2) for kind in CLASSIFIERS.values()]
        members.append(SFCM(m=m, max_sweeps=2, radius=1))
        _ = segment(image, n_classes, members=members, rule="median").fractions


class _Call(NamedTuple):
    """The arguments of `segment`, checked and read."""

    inputs: Inputs
    files: Mapping[Path, str | None]
    settings: Settings
    progress: Progress


def _read_call(
    image: Any, settings: Settings | None = None, progress: Progress | None = None, **options: Any
) -> _Call:
    input_options = {key: options.pop(key) for key in INPUT_OPTIONS if key in options}
    for key in ("n_classes", "members"):
        if options.get(key) is None:  # None keeps what the settings have
            options.pop(key, None)
    settings = replace(settings or Settings(), **options)
    if settings.c < 2:
        raise ValueError(f"n_classes is 1, which leaves nothing to find; use 2 to {MAX_CLASSES}.")
    if unknown := set(options.get("assumptions", ())) - set(settings.members):
        raise ValueError(f"There is no member {min(unknown)!r}; use {', '.join(settings.members)}.")
    imported = {k: one.source for k, one in settings.members.items() if isinstance(one, LabelMap)}
    for name, source in imported.items():
        if source is None:
            raise ValueError(
                f"These settings have a member {name!r} that was a label map of another scan; "
                "give the members anew."
            )
    if not settings.classifiers:
        raise ValueError("No member is a classifier; use combine for label maps alone.")
    # A result's settings can be applied to other scans, so they keep no image of this one.
    settings = replace(
        settings, members={**settings.members, **dict.fromkeys(imported, LabelMap())}
    )
    inputs, files = read_inputs(image, imported, **input_options)
    return _Call(inputs, files, settings, progress or (lambda stage, done: None))


def _run(call: _Call, window: Box | None = None) -> Result:
    inputs, files, settings, progress = call
    mode, fitted, lookups, matches, class_names, notes = fit_ensemble(inputs, settings, progress)
    settings = replace(settings, n_classes=settings.c, contrast=mode.contrast)
    c = len(class_names)
    imported = {name: matches[name].maps(one, c) for name, one in inputs.imported.items()}
    labelling = fitted.label(
        list(settings.members), imported, settings.rule, window=window, progress=progress
    )
    members = {}
    for name in settings.members:
        labels = labelling.members[name]
        if name in imported:
            probabilities = imported[name] if inputs.imported[name].probabilities else ()
            members[name] = Member.from_match(labels, matches[name], probabilities)
        else:
            members[name] = Member.from_fit(labels, fitted.members[name], lookups.get(name))

    progress("Voting", 0.95)
    scan, grid = fitted.image.scan, inputs.channels[0].grid
    if mode.brain and not mode.brain.sides_known and "nifti" in grid.header:
        grid = replace(grid, header={**grid.header, "guessed": True})
    return Result.from_members(
        members,
        settings,
        uncertainty=labelling.uncertainty,
        consensus=labelling.consensus,
        grid=grid,
        name=inputs.channels[0].name,
        class_names=class_names,
        notes=notes,
        channels=tuple(channel.name for channel in inputs.channels),
        anatomy=mode.brain and Anatomy.of(mode.brain),
        is_masked=scan.mask is not None,
        uncorrected_outliers=None if scan.excluded is None else scan.excluded.reshape(grid.shape),
        fitted=fitted,
        inputs=files,
    )
