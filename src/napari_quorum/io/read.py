"""Open a scan. A scan is its files: one, a pair, or many."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Volume
from napari_quorum.io.errors import Unusable, explaining
from napari_quorum.io.memory import explaining_memory
from napari_quorum.io.names import (
    COMPANION_SUFFIX,
    MEDICAL_SUFFIXES,
    TIFF_SUFFIXES,
    AnyPath,
    absolute,
    files_of,
    is_dicom,
    split_name,
)

LABEL_ROUNDING = 0.05
"""Labels saved with a NIfTI scale factor come back this close to whole."""


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr array or group, whatever its name."""
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


_READERS: dict[str, Callable[[Path], bool]] = {
    "ome_zarr": is_zarr,
    "tiff": lambda path: split_name(path)[1] in (*TIFF_SUFFIXES, COMPANION_SUFFIX),
    "medical": lambda path: split_name(path)[1] in MEDICAL_SUFFIXES,
    "dicom": is_dicom,
}
"""Each module that has ``files(path)`` and ``read(path)``, with the paths that it takes."""


def _reader(path: Path) -> ModuleType:
    """Each library takes a while to import, and a run needs only one."""
    return import_module(next(f"{__package__}.{m}" for m, takes in _READERS.items() if takes(path)))


def can_load(path: AnyPath) -> bool:
    """Whether `load` knows the format, going by the name where that tells."""
    return any(takes(Path(path)) for takes in _READERS.values())


def check_image(path: AnyPath) -> Path:
    """The absolute path, if all of an image in a known format is there. Nothing is read."""
    path = absolute(path)
    files_of(path)
    if not can_load(path):
        raise OSError(
            f"{path.name} is not an image in a known format; give NIfTI, Analyze, MGH, MINC, AFNI, "
            "PAR/REC, DICOM, TIFF or Zarr."
        )
    return path


def files_of_image(path: AnyPath) -> list[Path]:
    """Every file that reading an image touches."""
    path = check_image(path)
    with explaining(path.name):
        return list(_reader(path).files(path))


def fingerprint(path: AnyPath) -> str:
    """A hash of a scan's bytes. For Zarr, which can be huge, of its files' sizes and times."""
    return _hash(absolute(path), files_of_image(path))


def _hash(path: Path, files: list[Path]) -> str:
    digest, by_times = hashlib.sha256(), is_zarr(path)
    for file in files:
        if by_times:
            status = file.stat()
            digest.update(f"{file.relative_to(path)!a} {status.st_size} {status.st_mtime}".encode())
        else:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


@explaining_memory()
def load(path: AnyPath, *, series: int | str | None = None) -> Volume:
    """Read a scan, with its spatial axes first and in the file's own order.

    ``path`` is a file, a Zarr, or a DICOM folder or any one file of a series. ``series`` chooses
    among those of a DICOM folder, by number or description. Zarr is opened as a Dask array; the
    other formats are read whole.
    """
    reader = _reader(path := check_image(path))
    choice = {} if series is None else {"series": series}
    if choice and not is_dicom(path):
        raise ValueError(f"{path.name} is not DICOM, and has no series to choose; leave that out.")
    with explaining(path.name):
        before = _versions(files := reader.files(path, **choice))
        volume = reader.read(path, **choice)
        volume = replace(volume, path=volume.path or path, fingerprint=_hash(path, files))
        if _versions(files) != before:
            raise OSError("it changed while it was being read")
        return tidy(volume)


def _versions(files: list[Path]) -> list[tuple[int, ...]]:
    return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, files)]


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


def clean_labels(data: Array) -> Array:
    """Labels or a mask without what floats do to them: NaN for 0, and 1.9999 for 2."""
    if data.dtype.kind != "f":
        return data
    data = np.where(np.isfinite(data), data, 0)
    if is_lazy(data):
        return data
    whole = data.round()
    return whole if whole.any() and abs(data - whole).max() < LABEL_ROUNDING else data
