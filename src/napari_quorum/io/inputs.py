"""Turn what a caller passes (paths, volumes, arrays) into arrays on one grid."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.limits import (
    CHANNEL_BYTES,
    MAX_CHANNELS,
    check_lazy,
    check_memory,
    describe_shape,
)
from napari_quorum.io.lineup import line_up
from napari_quorum.io.masks import inside
from napari_quorum.io.names import absolute
from napari_quorum.io.read import clean_labels, fingerprint, is_zarr, load, tidy


def as_channels(
    image: Any, spacing: Sequence[float] | None = None, channel_axis: int | None = None
) -> list[Volume]:
    """One real-valued 2-D or 3-D Volume for each channel, all on the grid of the first.

    ``image`` is a path, a Volume, a nibabel image, a NumPy, Dask or Zarr array, or a list of these.
    """
    images = image if isinstance(image, list | tuple) else [image]
    channels = [one for item in images for one in _split(as_volume(item), channel_axis)]
    if not 1 <= len(channels) <= MAX_CHANNELS:
        raise ValueError(f"There are {len(channels)} channels; give from 1 to {MAX_CHANNELS}.")
    grid = _with_spacing(channels[0].grid, spacing)
    if not any(is_lazy(channel.data) for channel in channels):
        own_bytes = sum(channel.data.dtype.itemsize for channel in channels)
        check_memory("The image", grid.shape, own_bytes + CHANNEL_BYTES * (len(channels) - 1))
    others = [
        replace(other, data=line_up(other, channels[0].grid, f"channel {other.name}"), coarser=())
        for other in channels[1:]
    ]
    return [replace(channel, grid=grid) for channel in (channels[0], *others)]


def on_grid(source: Any, grid: Grid, role: str) -> Array:
    """The voxels of a mask, truth or label map in ``grid``'s axis order; ``role`` names it.

    A file is lined up by its affine, and a bare array must have the grid's shape. NaN becomes 0.
    """
    volume = as_volume(source)
    if volume.n_volumes > 1:
        raise ValueError(f"The {role} holds {volume.n_volumes} volumes; give a single one.")
    return clean_labels(line_up(volume, grid, role))


def as_mask(source: Any, grid: Grid, role: str = "mask") -> Array:
    """A boolean array in ``grid``'s axis order.

    A blurred or interpolated mask is cut at half its height. A label map or a stripped scan
    counts wherever it is not 0.
    """
    return inside(on_grid(source, grid, role))


def as_volume(source: Any) -> Volume:
    """One image as a Volume. Every axis of a bare array is taken for a spatial one."""
    if isinstance(source, str | os.PathLike):
        return load(source)
    if hasattr(source, "dataobj"):
        from napari_quorum.io.medical import from_nibabel

        source = replace(from_nibabel(source), path=_file_of(source))
    elif not isinstance(source, Volume):
        data = _as_array(source)
        source = Volume(data, Grid(data.shape))
    if not np.isfinite(source.data.shape).all():
        raise ValueError("The Dask array's shape is unknown; call compute_chunk_sizes() on it.")
    if is_lazy(source.data):
        check_lazy("The image", source.data.shape)
    else:
        check_memory("The image", source.grid.shape, source.data.dtype.itemsize)
    return tidy(source)


def files_among(sources: Iterable[Any]) -> dict[Path, str | None]:
    """The files behind paths, Volumes and nibabel images; with a fingerprint, if read lazily."""
    return {path: _lazy_mark(one, path) for one in sources if (path := _file_of(one))}


def _lazy_mark(source: Any, path: Path) -> str | None:
    if not is_zarr(path):
        return None
    if isinstance(source, Volume):
        return source.fingerprint if is_lazy(source.data) else None
    return fingerprint(path)


def _file_of(source: Any) -> Path | None:
    if isinstance(source, Volume):
        return source.path
    if hasattr(source, "dataobj"):
        source = source.get_filename()
    return absolute(source) if isinstance(source, str | os.PathLike) else None


def _as_array(source: Any) -> Array:
    if type(source).__module__.startswith("zarr."):
        from napari_quorum.io.ome_zarr import as_dask

        if not hasattr(source, "shape"):
            raise ValueError("A Zarr group is no image; give its path, or one of its arrays.")
        return as_dask(source)
    if isinstance(source, np.ma.MaskedArray):
        return np.where(source.mask, np.float32("nan"), source.data)
    if hasattr(source, "dims"):  # xarray
        source = source.data
    return source if is_lazy(source) else np.asarray(source)


def _split(volume: Volume, channel_axis: int | None) -> list[Volume]:
    if channel_axis is not None:
        volume = _channels_last(volume, channel_axis)
    elif volume.n_volumes > 1:
        what = "is in colour" if volume.is_rgb else f"is a series of {volume.n_volumes} volumes"
        raise ValueError(
            f"{volume.name} {what}; choose one volume (--volume 0, or scan.volume(0) in Python), "
            "or take them all as channels (--channel-axis -1, or channel_axis=-1)."
        )
    if len(volume.grid.shape) not in (2, 3) or 0 in volume.grid.shape:
        raise ValueError(
            f"The image has shape {volume.grid.shape}; give one 2-D or 3-D volume, or name the "
            "axis of its channels with channel_axis."
        )
    if volume.n_volumes > MAX_CHANNELS:
        raise ValueError(
            f"Axis {channel_axis} holds {volume.n_volumes} channels, and the limit is "
            f"{MAX_CHANNELS}; check channel_axis, or choose fewer volumes."
        )
    return [volume.volume(index) for index in range(volume.n_volumes)]


def _channels_last(volume: Volume, channel_axis: int) -> Volume:
    data, grid = volume.data, volume.grid
    if channel_axis not in range(-data.ndim, data.ndim):
        raise ValueError(
            f"channel_axis is {channel_axis}, but the image has {data.ndim} axes; count from 0."
        )
    axis = channel_axis % data.ndim
    if axis >= len(grid.shape) and data.ndim == len(grid.shape) + 1:
        return volume
    if grid.affine is not None or volume.n_volumes > 1:
        raise ValueError(
            f"{volume.name} has {describe_shape(data.shape)} voxels, of which the first "
            f"{len(grid.shape)} axes are in space; channel_axis must be its only other axis."
        )
    spacing = grid.spacing and grid.spacing[:axis] + grid.spacing[axis + 1 :]
    names = grid.axes and grid.axes[:axis] + grid.axes[axis + 1 :]
    header = {"axes": names if names == "xy" else "yx"} if names else {}
    data = np.moveaxis(data, axis, -1)
    return replace(volume, data=data, grid=Grid(data.shape[:-1], spacing, None, header), coarser=())


def _with_spacing(grid: Grid, spacing: Sequence[float] | None) -> Grid:
    stated = grid.spacing if spacing is None else spacing
    if stated is None:
        return grid
    sizes = np.asarray(stated)
    is_numbers = sizes.shape == (len(grid.shape),) and sizes.dtype.kind in "iuf"
    if not (is_numbers and np.isfinite(sizes).all() and sizes.min() > 0):
        raise ValueError(
            f"The spacing is {stated!r}; give {len(grid.shape)} voxel sizes above 0, in mm."
        )
    if grid.spacing is not None and np.allclose(sizes, grid.spacing, rtol=1e-4, atol=0):
        return grid
    if grid.affine is not None:
        raise ValueError(
            f"The scan states its own voxel size, and {stated!r} differs from it; leave the "
            "spacing out, or repair the header."
        )
    return grid.with_spacing(sizes.tolist())
