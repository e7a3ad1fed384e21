"""TIFF stacks, with the voxel size that ImageJ or OME-TIFF states."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.limits import check_memory
from napari_quorum.io.names import split_name
from napari_quorum.io.units import in_mm


def files(path: Path) -> list[Path]:
    """The file itself."""
    return [path]


def read(path: Path) -> Volume:
    """Read the file's first image whole. Time, channels and colours become the last axes."""
    with _refusing_damage(), tifffile.TiffFile(path) as file:
        first = file.series[0]
        parts, shape, axes = [first], tuple(first.shape), first.axes
        if len(shape) == 2:  # slices that were appended one by one are each an image
            parts = [series for series in file.series if series.shape == shape]
        if len(parts) > 1:
            shape, axes = (len(parts), *shape), "Z" + axes
        spatial = [i for i, axis in enumerate(axes) if axis not in "TCS"][-3:]
        size = tuple(shape[i] for i in spatial)
        check_memory(path.name, size, first.dtype.itemsize * math.prod(shape) // math.prod(size))
        last = file.pages[-1]
        if last.dataoffsets[-1] + last.databytecounts[-1] > file.filehandle.size:
            raise OSError("it is truncated")
        if first.dataoffset and first.dataoffset + first.nbytes > file.filehandle.size:
            raise OSError("it is truncated")
        data = np.stack([part.asarray() for part in parts]) if parts[1:] else first.asarray()
        grid = Grid(size, _spacing(file, len(size)))
        is_rgb = axes.endswith("S") and shape[-1] in (3, 4)
    data = np.moveaxis(data, spatial, range(len(spatial)))
    return Volume(data[..., :3] if is_rgb else data, grid, split_name(path)[0], is_rgb=is_rgb)


def _spacing(file: Any, ndim: int) -> tuple[float, ...] | None:
    """The resolution of a plain TIFF is that of a printer, and is not used."""
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        sizes = [pixels.get(f"PhysicalSize{axis}") for axis in "ZYX"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
    elif file.is_imagej and all(resolution := file.pages.first.resolution):
        about = file.imagej_metadata
        sizes = [abs(about.get("spacing", 1)), 1 / resolution[1], 1 / resolution[0]]
        units = [about.get(f"{axis}unit", about.get("unit")) for axis in "zyx"]
    else:
        return None
    return in_mm(sizes[-ndim:], units[-ndim:])


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile only logs that pages are missing, and returns the rest."""
    reader, errors = threading.get_ident(), []

    def collect(record: logging.LogRecord) -> bool:
        if is_ours := record.thread == reader and record.levelno >= logging.ERROR:
            errors.append(record)
        return not is_ours

    tifffile.logger().addFilter(collect)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(collect)
    if errors:
        raise OSError("it is truncated, or some of its pages are damaged")
