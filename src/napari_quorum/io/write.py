"""Write one array, on its grid, to a file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.atomic import protect, staged
from napari_quorum.io.limits import check_memory, describe_shape
from napari_quorum.io.medical import write_nifti
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.io.read import is_zarr, tidy

WRITABLE_SUFFIXES = (".nii.gz", ".nii", ".ome.zarr", ".zarr")


def write_image(
    path: AnyPath,
    data: Array,
    grid: Grid,
    *,
    labels: bool = False,
    overwrite: bool = False,
    inputs: Iterable[AnyPath | None] = (),
) -> Path:
    """Write NIfTI or OME-Zarr, by the suffix, all or nothing. ``data`` has the grid's axes first.

    ``labels`` marks the file as a label map. None of ``inputs`` is ever replaced, and another
    file only with ``overwrite``.
    """
    path = absolute(path)
    if not path.name.lower().endswith(WRITABLE_SUFFIXES):
        raise ValueError(f"{path.name} must end in one of {', '.join(WRITABLE_SUFFIXES)}.")
    as_zarr = path.suffix.lower() == ".zarr"
    if (data.shape if as_zarr else data.shape[: len(grid.shape)]) != grid.shape:
        raise ValueError(
            f"The array has {describe_shape(data.shape)} voxels, but its grid has "
            f"{describe_shape(grid.shape)}; write one volume on the grid that it was made on."
        )
    protect(inputs, [path])
    if path.is_dir() and not (as_zarr and is_zarr(path)):
        raise FileExistsError(f"{path} is a folder of other files; choose another name.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or ask to overwrite it.")
    data = tidy(Volume(data, grid)).data
    with staged(path) as draft:
        if as_zarr:
            from napari_quorum.io.ome_zarr import write_ome_zarr

            write_ome_zarr({draft: data}, grid, labels=[draft] if labels else [])
        else:
            write_nifti(draft, _for_nifti(data), grid, labels)
    return path


def _for_nifti(data: Array) -> Array:
    if is_lazy(data):
        from napari_quorum.core.chunks import compute

        check_memory("The image", data.shape, data.dtype.itemsize)
        (data,) = compute(data)
    if data.dtype.kind in "iu" and data.dtype.itemsize == 8:  # which few programs read
        for dtype in (np.uint8, np.int16, np.int32):
            if np.iinfo(dtype).min <= data.min() and data.max() <= np.iinfo(dtype).max:
                return data.astype(dtype)
    return data
