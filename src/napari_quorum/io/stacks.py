"""Several files that are opened at once."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.core.orientation import SAME_VOXEL
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.lineup import line_up
from napari_quorum.io.names import absolute
from napari_quorum.io.read import files_of_image


def one_for_each_image(paths: Sequence[Path]) -> list[Path]:
    """The paths, less those that are further files of an image, such as a DICOM series."""
    chosen, seen = [], set[Path]()
    for path in paths:
        if absolute(path) not in seen:
            chosen.append(path)
            with suppress(OSError, ValueError):  # what is no image is refused where it is read
                seen.update(files_of_image(path) if paths[1:] and path.is_file() else ())
    return chosen


def stacked(volumes: Sequence[Volume]) -> Volume:
    """Slices as a volume, or volumes on one grid as a series."""
    first, *others = volumes
    if _are_slices_in_space(volumes):
        return _by_position(volumes)
    arrays = [first.data, *(line_up(one, first.grid, f"file {one.name}") for one in others)]
    if any(array.shape != first.data.shape for array in arrays):
        raise ValueError("These files hold unlike numbers of volumes; open them one by one.")
    if len(first.grid.shape) == 2 and first.affine is None:
        # Nothing says how far apart the slices lie.
        data, grid = (
            np.stack(arrays),
            Grid((len(arrays), *first.grid.shape), header={"axes": "zyx"}),
        )
    else:
        data, grid = np.stack(arrays, axis=len(first.grid.shape)), first.grid
    return Volume(data, grid, first.name, is_rgb=first.is_rgb)


def _affines(volumes: Sequence[Volume]) -> Floats:
    return np.array([one.affine for one in volumes])


def _are_slices_in_space(volumes: Sequence[Volume]) -> bool:
    """Whether all are single slices of one size and tilt that lie in different places."""
    shape = volumes[0].data.shape
    if shape[2:] not in ((), (1,)) or any(
        one.data.shape != shape or one.affine is None for one in volumes
    ):
        return False
    moved = np.linalg.solve((affines := _affines(volumes))[0], affines)
    is_parallel = np.allclose(moved[:, :3, :3], np.eye(3), atol=1e-4)
    return bool(is_parallel and np.ptp(moved[:, 2, 3]) > SAME_VOXEL)


def _by_position(slices: Sequence[Volume]) -> Volume:
    affines = _affines(slices)
    order = np.argsort(np.linalg.solve(affines[0], affines)[:, 2, 3])
    affine, origins = affines[order[0]], affines[order, :3, 3]
    affine[:3, 2] = step = (origins[-1] - origins[0]) / (len(slices) - 1)
    if abs(np.diff(origins, axis=0) - step).max() > SAME_VOXEL * np.linalg.norm(step):
        raise ValueError("These slices are unevenly spaced; one may be missing, or given twice.")
    data = np.concatenate([slices[i].data.reshape(*slices[i].data.shape[:2], 1) for i in order], 2)
    spacing = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    grid = Grid(data.shape, spacing, affine, {"guessed": not slices[0].grid.sides_known})
    return Volume(data, grid, slices[0].name)
