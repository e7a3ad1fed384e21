"""Bring a volume into the axis order of a grid that holds the same voxels. Nothing is resampled."""

import numpy as np

from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.orientation import SAME_VOXEL, Reorientation
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.limits import describe_shape


def line_up(volume: Volume, grid: Grid, role: str) -> Array:
    """A view of the volume's voxels on ``grid``, or ValueError with both grids."""
    own = volume.grid
    if own.affine is not None and grid.affine is not None:
        data = _by_affine(volume.data, grid.shape, np.linalg.solve(own.affine, grid.affine))
    elif grid.sides_known and volume.path is not None:
        data = None  # a file with no affine, whose axes could be in any order
    else:
        data = _by_shape(volume, grid)
    if data is None:
        raise ValueError(
            f"The {role} lies on another grid ({describe(own)}) than the image "
            f"({describe(grid)}); resample it onto the image's grid."
        )
    return data


def _by_affine(data: Array, shape: tuple[int, ...], to_own: Floats) -> Array | None:
    """``to_own`` maps the grid's indices to data's."""
    data = data[(..., *(None,) * (3 - data.ndim))]
    step = Reorientation.between(data.shape, (*shape, 1)[:3], to_own)
    return step and step.apply(data)[(..., *(0,) * (3 - len(shape)))]


def _by_shape(volume: Volume, grid: Grid) -> Array | None:
    """Axes of length 1 aside, all that both grids state must agree."""
    own = volume.grid
    mine, theirs = (np.array(g.shape) != 1 for g in (own, grid))
    if not np.array_equal(np.array(own.shape)[mine], np.array(grid.shape)[theirs]):
        return None
    if own.spacing and grid.spacing:
        ratios = np.array(own.spacing)[mine] / np.array(grid.spacing)[theirs]
        if not np.allclose(ratios, 1, atol=1e-3):
            return None
    if "ome" in own.header and "ome" in grid.header:
        shift = _origin_in_voxels(own)[mine] - _origin_in_voxels(grid)[theirs]
        if not np.allclose(shift, 0, atol=SAME_VOXEL):
            return None
    return volume.data if own.shape == grid.shape else volume.data.reshape(grid.shape)


def _origin_in_voxels(grid: Grid) -> Floats:
    origin: Floats = np.divide(grid.header["ome"]["translation"], grid.header["ome"]["scale"])
    return origin


def describe(grid: Grid) -> str:
    """A grid in words."""
    text = f"{describe_shape(grid.shape)} voxels"
    if grid.spacing is not None:
        text += f" of {' x '.join(f'{size:.4g}' for size in grid.spacing)} mm"
    if grid.affine is None:
        place = grid.header.get("ome")
        return text + (f" from {_point(place['translation'])}" if place else ", no affine")
    from nibabel import aff2axcodes

    first = grid.affine[:3, 3]
    last = first + grid.affine[:3, : len(grid.shape)] @ (np.array(grid.shape) - 1)
    return f"{text}, {''.join(aff2axcodes(grid.affine))}, from {_point(first)} to {_point(last)}"


def _point(coordinates: Floats) -> str:
    return f"[{', '.join(f'{value + 0:.5g}' for value in coordinates)}]"
