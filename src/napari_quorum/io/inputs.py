"""Turn what a caller passes (paths, volumes, arrays) into arrays on one grid."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_quorum.arrays import Array, is_lazy
from napari_quorum.io.read import load
from napari_quorum.volume import Grid, Volume


def as_channels(
    image: Any, spacing: Sequence[float] | None = None, channel_axis: int | None = None
) -> list[Volume]:
    """One real-valued 2-D or 3-D Volume for each channel, all on one grid.

    ``image`` is a path, a Volume, a NumPy, Dask or Zarr array, or a list of these.
    """
    if isinstance(image, list):
        return [as_channels(item, spacing)[0] for item in image]
    if isinstance(image, str | os.PathLike):
        image = load(image)
    if isinstance(image, Volume):
        return [image]
    data = image if is_lazy(image) else np.asarray(image)
    arrays = [data] if channel_axis is None else list(np.moveaxis(data, channel_axis, 0))
    grid = Grid(arrays[0].shape, None if spacing is None else tuple(spacing))
    return [Volume(array, grid) for array in arrays]


def on_grid(source: Any, grid: Grid, role: str) -> Array:
    """The voxels of a mask, truth or label map in ``grid``'s axis order; ``role`` names it."""
    data = as_channels(source)[0].data
    if data.shape != grid.shape:
        raise ValueError(f"The {role} has shape {data.shape}, but the image has {grid.shape}.")
    return data
