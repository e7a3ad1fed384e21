"""Move images between the grid of a run and MNI space."""

from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.analysis.whole import check_whole, whole
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.inputs import as_volume
from napari_quorum.io.lineup import line_up
from napari_quorum.mni.template import GRID
from napari_quorum.results.run import Run

if TYPE_CHECKING:
    from napari_quorum.registration.transform import Transform

_PURPOSE = "The transform to MNI space"


def to_mni(run: Run, image: Any, labels: bool = False, modulate: bool = False) -> Volume:
    """Do `Result.to_mni`."""
    return _moved(_transform_of(run), as_volume(image), run.grid, GRID, labels, modulate)


def from_mni(run: Run, image: Any, labels: bool = False) -> Volume:
    """Do `Result.from_mni`."""
    check_whole(_PURPOSE, run.labels)
    return _moved(_transform_of(run).inverse(), as_volume(image), GRID, run.grid, labels, False)


def _transform_of(run: Run) -> "Transform":
    if run.transform is None:
        raise ValueError("This result has no transform to MNI space; segment it in brain mode.")
    return run.transform


def _moved(
    transform: "Transform", image: Volume, source: Grid, target: Grid, labels: bool, modulate: bool
) -> Volume:
    """Resample each volume of an image. Unless it states its own position, it is on ``source``."""
    [data], grid = whole(_PURPOSE, [image.data]), image.grid
    if len(grid.shape) == 4:  # a bare stack, whose maps are on the first axis or on the last
        data = np.moveaxis(data, 0, -1) if data.shape[1:] == source.shape else data
        grid = Grid(data.shape[:3])
    image, moved = Volume(data, grid, image.name, image.path), []
    for volume in map(image.volume, range(image.n_volumes)):
        if not (grid.sides_known and source.sides_known):
            volume = Volume(line_up(volume, source, "map"), source, image.name)
        moved.append(transform.resample(volume, target, labels, modulate=modulate).data)
    shape = *target.shape, *data.shape[len(grid.shape) :]
    data = np.stack(moved, axis=-1).reshape(shape) if len(shape) > 3 else moved[0]
    return Volume(data, target, image.name, is_labels=labels)
