"""Write an image or a map to a file, with the geometry of its scan."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.atomic import protect, staged
from napari_quorum.io.limits import check_memory, describe_shape
from napari_quorum.io.medical import write_nifti
from napari_quorum.io.names import TIFF_SUFFIXES, AnyPath, absolute
from napari_quorum.io.read import is_zarr, standardized

_SUFFIXES = (".nii.gz", ".nii", ".ome.zarr", ".zarr", *TIFF_SUFFIXES)


def write_image(
    path: AnyPath,
    data: Array,
    grid: Grid,
    *,
    labels: bool = False,
    overwrite: bool = False,
    inputs: Iterable[AnyPath | None] = (),
) -> Path:
    """Write an array as NIfTI, OME-Zarr or OME-TIFF. If that fails, an earlier file stays.

    The file gets the geometry of ``grid``, and no text from the header of the original scan.

    Parameters
    ----------
    path
        The file to write. Its suffix chooses the format: ``.nii.gz``, ``.nii``, ``.ome.zarr``,
        ``.zarr``, or ``.tif`` for an image without an affine. Missing folders are created.
    data
        A NumPy or Dask array with the shape of ``grid``. For NIfTI, further axes may follow, such
        as time. A Dask array is written to OME-Zarr one chunk at a time.
    grid
        The geometry of the voxels, such as ``scan.grid`` or ``result.grid``.
    labels
        Whether to mark the file as a label map.
    overwrite
        Whether to replace an existing file.
    inputs
        The paths of images that must not be changed, even with ``overwrite``.

    Returns
    -------
    Path
        The absolute path of the file.

    Raises
    ------
    FileExistsError
        If the file exists and ``overwrite`` is false, or if it is one of ``inputs``.

    Examples
    --------
    >>> from napari_quorum.io.write import write_image
    >>> scan = nq.samples.phantom_3d((30, 36, 28)).image
    >>> bright = scan.data > scan.data.mean()
    >>> saved = nq.load(write_image("bright.nii.gz", bright, scan.grid, labels=True))
    >>> saved.data.shape, saved.is_labels
    ((30, 36, 28), True)
    """
    path = absolute(path)
    if not path.name.lower().endswith(_SUFFIXES):
        raise ValueError(f"{path.name} must end in one of {', '.join(_SUFFIXES)}.")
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
    data = standardized(Volume(data, grid)).data
    with staged(path) as draft:
        if as_zarr:
            from napari_quorum.io.ome_zarr import write_ome_zarr

            write_ome_zarr({draft: data}, grid, labels=[draft] if labels else [])
        else:
            write_file(draft, _in_memory(data), grid, labels)
    return path


def write_file(path: Path, data: Array, grid: Grid, labels: bool) -> None:
    """Write an array in memory as OME-TIFF or as NIfTI, as the suffix says."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        from napari_quorum.io.tiff import write_tiff  # slow to import

        write_tiff(path, data, grid)
    else:
        write_nifti(path, data, grid, labels)


def _in_memory(data: Array) -> Array:
    """Bring an array into memory. Narrow 64-bit integers, because few programs can read them."""
    if is_lazy(data):
        check_memory("The image", data.shape, data.dtype.itemsize)
        (data,) = compute(data)
    if data.dtype.kind in "iu" and data.dtype.itemsize == 8:
        for dtype in (np.uint8, np.int16, np.int32):
            if np.iinfo(dtype).min <= data.min() and data.max() <= np.iinfo(dtype).max:
                return data.astype(dtype)
    return data
