"""Bring a volume into the axis order of a grid that holds the same voxels. Nothing is resampled."""

import itertools

import numpy as np

from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.volume import Grid, Volume, transposed
from napari_quorum.io.limits import describe_shape

_TOLERANCE = 0.05
"""How far apart two voxels may lie and be the same, in voxels: headers round their affines."""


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
    """Try each order and direction of the axes. ``to_own`` maps the grid's indices to data's."""
    data = data[(..., *(None,) * (3 - data.ndim))]
    last = np.array((*shape, 1)[:3]) - 1
    corners = np.array(list(itertools.product((0, 1), repeat=3))) * last
    landed = corners @ to_own[:3, :3].T + to_own[:3, 3]
    for order in itertools.permutations(range(3)):
        backwards = landed[0, order] > last / 2
        expected = np.where(backwards, last - corners, corners)
        same_shape = np.array_equal(np.take(data.shape, order), last + 1)
        if same_shape and abs(landed[:, order] - expected).max() < _TOLERANCE:
            steps = tuple(slice(None, None, -1 if back else None) for back in backwards)
            return transposed(data, order)[steps][(..., *(0,) * (3 - len(shape)))]
    return None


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
        if not np.allclose(shift, 0, atol=_TOLERANCE):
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
