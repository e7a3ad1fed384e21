"""Open a scan."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Volume
from napari_quorum.io.errors import Unusable
from napari_quorum.io.names import (
    MEDICAL_SUFFIXES,
    TIFF_SUFFIXES,
    AnyPath,
    absolute,
    files_of,
    split_name,
)

LABEL_ROUNDING = 0.05
"""Labels saved with a NIfTI scale factor come back this close to whole."""


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr array or group, whatever its name."""
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


def can_load(path: AnyPath) -> bool:
    """Whether `load` knows the format, going by the name alone for a file."""
    return is_zarr(Path(path)) or split_name(path)[1] in MEDICAL_SUFFIXES + TIFF_SUFFIXES


def check_image(path: AnyPath) -> Path:
    """The absolute path, if all of an image in a known format is there. Nothing is read."""
    path = absolute(path)
    files_of(path)
    if not can_load(path):
        raise OSError(
            f"{path.name} is not an image in a known format; give NIfTI, Analyze, MGH, MINC, AFNI, "
            "PAR/REC, TIFF or Zarr (dcm2niix converts DICOM)."
        )
    return path


def load(path: AnyPath) -> Volume:
    """Read a scan, with its spatial axes first and in the file's own order.

    Zarr is opened as a Dask array; the other formats are read whole.
    """
    path = check_image(path)
    # Each library takes a while to import, and a run needs only one.
    if is_zarr(path):
        from napari_quorum.io.ome_zarr import read_zarr as read
    elif split_name(path)[1] in TIFF_SUFFIXES:
        from napari_quorum.io.tiff import read_tiff as read
    else:
        from napari_quorum.io.medical import read_medical as read
    try:
        return tidy(replace(read(path), path=path))
    except (Unusable, PermissionError):
        raise
    except Exception as error:  # each parser has its own ways to fail on a damaged file
        cause = "it is truncated" if isinstance(error, EOFError) else " ".join(str(error).split())
        raise OSError(
            f"{path.name} cannot be read: {cause.rstrip('.')}; copy or export the scan again."
        ) from error


def tidy(volume: Volume) -> Volume:
    """``volume`` with numbers that kernels and OpenGL take, and no further axis of length 1."""
    n_spatial = len(volume.grid.shape)
    shape = volume.data.shape
    keep = tuple(0 if i >= n_spatial and n == 1 else slice(None) for i, n in enumerate(shape))
    data, *coarser = (
        _as_real(level[keep] if 0 in keep else level, volume.name)
        for level in (volume.data, *volume.coarser)
    )
    return replace(volume, data=data, coarser=tuple(coarser))


def _as_real(data: Array, name: str) -> Array:
    if data.dtype.kind not in "biufc":
        raise Unusable(f"{name} holds values of type {data.dtype}; give an image of numbers.")
    data = abs(data) if data.dtype.kind == "c" else data
    dtype = data.dtype.newbyteorder("=")
    if dtype.kind == "b":
        return data.view(np.uint8)
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return data if dtype == data.dtype else data.astype(dtype)


def load_labels(path: AnyPath) -> Volume:
    """Read a label map as integers, also where the file stores them as floats."""
    volume = load(path)
    if volume.data.dtype.kind != "f":
        return volume
    data = clean_labels(volume.data)
    if not is_lazy(data) and not np.array_equal(data, data.round()):
        raise ValueError(
            f"{volume.name} holds fractions, so it is no label map; open it as an image."
        )
    return replace(volume, data=data.astype(np.int32), coarser=())


def clean_labels(data: Array) -> Array:
    """Labels or a mask without what floats do to them: NaN for 0, and 1.9999 for 2."""
    if data.dtype.kind != "f":
        return data
    data = np.where(np.isfinite(data), data, 0)
    if is_lazy(data):
        return data
    whole = data.round()
    return whole if whole.any() and abs(data - whole).max() < LABEL_ROUNDING else data
