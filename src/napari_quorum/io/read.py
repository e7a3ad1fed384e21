"""Open a scan in any of the known formats. A scan may be one file, a pair, or many files."""

import hashlib
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.views import view
from napari_quorum.core.volume import Volume
from napari_quorum.io import names
from napari_quorum.io.errors import Unusable, explaining
from napari_quorum.io.listing import list_files
from napari_quorum.io.memory import explaining_memory
from napari_quorum.io.names import AnyPath, absolute, is_dicom

LABEL_ROUNDING = 0.05
"""Labels that were saved with a NIfTI scale factor are read back this close to whole numbers."""


def is_zarr(path: Path) -> bool:
    """Return whether ``path`` is the folder of a Zarr array or group, whatever its name is."""
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


def _reader_name(path: Path) -> str | None:
    """Return the name of the module that reads ``path``, or None for an unknown format."""
    suffix = names.split_name(path)[1]
    if is_zarr(path):
        return "ome_zarr"
    if suffix in (*names.TIFF_SUFFIXES, names.COMPANION_SUFFIX):
        return "tiff"
    if suffix in names.MEDICAL_SUFFIXES:
        return "medical"
    return "dicom" if is_dicom(path) else None


def _reader(path: Path) -> ModuleType:
    """Import the module that reads ``path``. It has the functions ``files`` and ``read``.

    Each reader's library is slow to import, and a run usually needs only one of them.
    """
    names.files_of(path)  # this raises an error if a file is missing
    if (module := _reader_name(path)) is None:
        raise OSError(
            f"{path.name} is not an image in a known format; give NIfTI, Analyze, MGH, MINC, AFNI, "
            "PAR/REC, DICOM, TIFF or Zarr."
        )
    return import_module(f"{__package__}.{module}")


def can_load(path: AnyPath) -> bool:
    """Return whether `load` knows the format. Where the suffix shows it, the file is not opened."""
    return _reader_name(Path(path)) is not None


def files_of_image(path: AnyPath) -> list[Path]:
    """List every file that is read when the image is loaded."""
    reader = _reader(path := absolute(path))
    with explaining(path.name):
        return list(reader.files(path))


def fingerprint(path: AnyPath) -> str:
    """Hash the bytes of a scan. A Zarr can be huge, so its files' sizes and times are hashed."""
    if not is_zarr(path := absolute(path)):
        return _hash(files_of_image(path))
    with explaining(path.name):
        return hashlib.sha256(list_files(path, _size_and_time).text).hexdigest()


def _size_and_time(name: str, status: os.stat_result) -> str:
    return f"{Path(name)!a} {status.st_size} {status.st_mtime}"


def _hash(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


@explaining_memory()
def load(path: AnyPath, *, series: int | str | None = None) -> Volume:
    """Read a scan and its geometry.

    The formats are NIfTI, Analyze, MGH, MINC, AFNI, PAR/REC, DICOM, TIFF, Zarr and OME-Zarr.

    Parameters
    ----------
    path
        A file, either half of a pair, or a Zarr folder. For DICOM, it is a folder or any one file
        of the series.
    series
        The series to read from a DICOM folder that holds several, by its number or description.

    Returns
    -------
    Volume
        Its ``data`` has the two or three spatial axes first, in the file's own order. Time points,
        channels or colours follow as further axes. It is a Dask array for Zarr, and a NumPy array
        for all other formats. Its ``spacing`` is the voxel size in mm, and its ``affine`` (4, 4)
        maps voxel indices to RAS+ coordinates in mm. Each is None if the format does not give it.

    Raises
    ------
    OSError
        If a file is missing or damaged, or if its format is unknown.
    ValueError
        If the image cannot be used, for example because it does not fit in memory.

    Examples
    --------
    >>> import nibabel as nib
    >>> voxels = np.ones((4, 5, 6), np.int16)
    >>> nib.save(nib.Nifti1Image(voxels, np.diag([1, 1, 3, 1])), "t1.nii.gz")
    >>> scan = nq.load("t1.nii.gz")
    >>> scan.name, scan.data.shape, scan.spacing
    ('t1', (4, 5, 6), (1.0, 1.0, 3.0))
    """
    reader = _reader(path := absolute(path))
    choice = {} if series is None else {"series": series}
    if choice and not is_dicom(path):
        raise ValueError(f"{path.name} is not DICOM, so it has no series; leave that option out.")
    with explaining(path.name):
        # A Zarr's fingerprint shows a change by itself, and its files may be too many to list here.
        mark = fingerprint(path) if is_zarr(path) else None
        files = [] if mark else reader.files(path, **choice)
        before = _versions(files)
        volume = reader.read(path, **choice)
        volume = replace(volume, path=volume.path or path, fingerprint=mark or _hash(files))
        if _versions(files) != before or (mark and fingerprint(path) != mark):
            raise OSError("it changed while it was being read")
        return standardized(volume)


def _versions(files: list[Path]) -> list[tuple[int, ...]]:
    return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, files)]


def standardized(volume: Volume) -> Volume:
    """Drop non-spatial axes of length 1, and convert to a type that Numba and OpenGL accept."""
    n_spatial = len(volume.grid.shape)
    shape = volume.data.shape
    keep = tuple(0 if i >= n_spatial and n == 1 else slice(None) for i, n in enumerate(shape))
    data, *coarser = (
        _as_real(view(level, keep) if 0 in keep else level, volume.name)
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


def clean_labels(data: Array) -> Array:
    """Repair labels or a mask that were stored as floats: NaN becomes 0, and 1.9999 becomes 2.

    Values are rounded only if all of them are nearly whole. A lazy array is not rounded, because
    that test would have to read all of it.
    """
    if data.dtype.kind != "f":
        return data
    data = np.where(np.isfinite(data), data, 0)
    if is_lazy(data):
        return data
    whole = data.round()
    return whole if whole.any() and abs(data - whole).max() < LABEL_ROUNDING else data
