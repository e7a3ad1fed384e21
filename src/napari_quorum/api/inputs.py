"""Turn the arguments of `segment` into arrays on one grid."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_quorum.api.alignment import Aligner
from napari_quorum.api.imported import as_volumes, files_of_members, read_imported
from napari_quorum.core.volume import Volume
from napari_quorum.engine.inputs import Inputs
from napari_quorum.io.inputs import as_channels, as_mask, as_volume, files_among, on_grid
from napari_quorum.io.lineup import line_up


def read_inputs(
    image: Any,
    imported: Mapping[str, Any],
    *,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    mask: Any = None,
    strokes: Any = None,
    lesions: Any = None,
    align_channels: bool = True,
    covariates: Mapping[str, Any] | None = None,
) -> tuple[Inputs, Mapping[Path, str | None]]:
    """Read the images of a run, and list the files among them.

    ``imported`` holds the members that come from other tools. See `segment` for the rest.
    """
    images = list(image) if isinstance(image, list | tuple) else [image]
    has_header = any(
        isinstance(one, str | os.PathLike | Volume) or hasattr(one, "dataobj") for one in images[:1]
    )
    wants_brain_mask = isinstance(mask, str) and mask == "brain"
    mask, notes = None if wants_brain_mask else mask, list[str]()
    files_of_masks = files_among([mask, strokes, lesions])
    if align_channels and images:
        first, *others = map(as_volume, images)
        aligner = Aligner(first)
        images, notes = [first, *aligner.channels(others)], aligner.notes
        mask, lesions = aligner.labels(mask, "mask"), aligner.labels(lesions, "lesion mask")
        strokes = aligner.labels(strokes, "map of strokes", is_mask=False)
    channels = as_channels(images, spacing, channel_axis)
    grid = channels[0].grid
    stacks = {name: as_volumes(one, len(grid.shape)) for name, one in (covariates or {}).items()}
    members = {name: as_volumes(one, len(grid.shape)) for name, one in imported.items()}
    # The masks are copied, as they are often layers that the user goes on painting.
    inputs = Inputs(
        channels=channels,
        mask=None if mask is None else as_mask(mask, grid, "mask").copy(),
        strokes=None if strokes is None else on_grid(strokes, grid, "strokes").copy(),
        lesions=None if lesions is None else as_mask(lesions, grid, "lesion mask").copy(),
        covariates={
            name: [line_up(volume, grid, f"covariate {name!r}") for volume in volumes]
            for name, volumes in stacks.items()
        },
        imported={name: read_imported(name, volumes, grid) for name, volumes in members.items()},
        wants_brain_mask=wants_brain_mask,
        is_bare_array=not has_header,
        notes=tuple(notes),
    )
    files = files_among(channels) | files_of_masks
    return inputs, {**files_of_members([*stacks.values(), *members.values()]), **files}


INPUT_OPTIONS = tuple(inspect.signature(read_inputs).parameters)[2:]
"""The options of `segment` that `read_inputs` takes."""
