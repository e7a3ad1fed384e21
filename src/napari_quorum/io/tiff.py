"""Read TIFF stacks, with the geometry and calibration that they state, and write OME-TIFF."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_quorum.core.orientation import name_axes, transposed
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.errors import Unusable
from napari_quorum.io.limits import check_memory
from napari_quorum.io.names import split_name
from napari_quorum.io.units import MM_BY_UNIT, in_mm


def files(path: Path) -> list[Path]:
    """List the image's files. An OME-TIFF may have several, and one more for its metadata."""
    source, xml = _ome_metadata(path)
    if xml is None:
        return [path]
    names = {uuid.get("FileName") for uuid in ElementTree.fromstring(xml).iterfind(".//{*}UUID")}
    parts = sorted(source.parent / name for name in names if name)
    if len(parts) < 2 and source == path and not _is_xml(path):
        return [path]  # a single file may have been renamed since it was written
    return list(dict.fromkeys([*(_present(part, path) for part in parts), source]))


def _is_xml(path: Path) -> bool:
    return path.suffix.lower() in (".ome", ".xml")


def _ome_metadata(path: Path) -> tuple[Path, str | None]:
    """Return the file that holds the image's OME-XML, and that XML if there is any."""
    xml = _own_xml(path)
    if xml and (link := ElementTree.fromstring(xml).find("{*}BinaryOnly")) is not None:
        source = _present(path.parent / link.attrib["MetadataFile"], path)
        return source, _own_xml(source)
    return path, xml


def _own_xml(path: Path) -> str | None:
    if _is_xml(path):
        return path.read_text(encoding="utf-8-sig")
    with tifffile.TiffFile(path) as file:
        return file.ome_metadata


def _present(part: Path, path: Path) -> Path:
    if not part.is_file():
        raise Unusable(
            f"{path.name} is an OME-TIFF of several files, and {part.name} is missing; put them "
            "all in one folder, under their original names."
        )
    return part


def read(path: Path) -> Volume:
    """Read the whole image. Time, channels and colours become the last axes."""
    source, xml = _ome_metadata(path)
    # tifffile assumes that the file which it opens is the one that holds the metadata.
    start = files(path)[0] if _is_xml(source) else source
    with _refusing_damage(), tifffile.TiffFile(start, omexml=xml) as file:
        first, *others = parts = _parts(file, path.name)
        shape, axes = tuple(first.shape), first.axes
        if others:
            shape, axes = (len(parts), *shape), "Z" + axes
        spatial = [i for i, axis in enumerate(axes) if axis not in "TCS"][-3:]
        size = tuple(shape[i] for i in spatial)
        check_memory(path.name, size, first.dtype.itemsize * math.prod(shape) // math.prod(size))
        data = np.stack([part.asarray() for part in parts]) if others else first.asarray()
        data = transposed(_calibrated(data, file.imagej_metadata or {}), spatial)
        names = name_axes([axes[i] for i in spatial])
        grid = Grid(size, _spacing(file, names), header={"axes": names})
        page = first.keyframe
        is_color = axes.endswith("S") and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK
        is_rgb = is_color and shape[-1] == 3 + any(page.extrasamples)  # a fourth is opacity
    return Volume(data[..., :3] if is_rgb else data, grid, split_name(path)[0], is_rgb=is_rgb)


def write_tiff(path: Path, data: NDArray[Any], grid: Grid) -> None:
    """Write one volume as OME-TIFF, along z, y and x, with its voxel size."""
    if grid.affine is not None or data.shape != grid.shape:
        raise ValueError(
            "A TIFF can hold neither the scan's orientation nor a series; save as NIfTI instead."
        )
    axes = "ZYX"[-data.ndim :]
    # A random UUID would give the same map another checksum at each save.
    metadata: dict[str, Any] = {"axes": axes, "UUID": f"urn:uuid:{UUID(int=0)}"}
    for axis, mm in zip(axes[::-1], (grid.canonical_spacing or ())[::-1], strict=False):
        metadata[f"PhysicalSize{axis}"] = round(mm / MM_BY_UNIT["µm"], 9)
    options: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib"}
    tifffile.imwrite(path, grid.canonical.apply(data), ome=True, metadata=metadata, **options)


def _parts(file: tifffile.TiffFile, name: str) -> list[tifffile.TiffPageSeries]:
    """Return the file's only image, or its slices if they were appended one by one."""
    first, last = file.series[0], file.pages[-1]
    ends = (last.dataoffsets[-1] + last.databytecounts[-1], (first.dataoffset or 0) + first.nbytes)
    if max(ends if first.dataoffset else ends[:1]) > file.filehandle.size:
        raise OSError("it is truncated")
    is_ome = first.kind == "ome"
    if is_ome and any(page is None for page in first.pages):
        raise OSError("some of the planes that its metadata lists are missing")
    parts = [s for s in file.series if s is first or not _is_preview(s, first)]
    if parts[1:] and (is_ome or first.ndim > 2 or any(s.shape != first.shape for s in parts)):
        raise Unusable(
            f"{name} holds {len(parts)} separate images, such as wells or positions; export the "
            "one to segment."
        )
    return parts


def _is_preview(image: tifffile.TiffPageSeries, first: tifffile.TiffPageSeries) -> bool:
    """Recognise a thumbnail. In OME-TIFF, a smaller image with the same axes is another well."""
    if first.kind == "ome" and image.axes == first.axes:
        return False
    is_picture = set(image.axes) <= set("YXS")
    return bool(image.keyframe.is_reduced or (is_picture and image.size < first.size))


def _calibrated(data: NDArray[Any], about: dict[str, Any]) -> NDArray[Any]:
    """Apply ImageJ's linear or polynomial calibration. It also encodes signed 16-bit values."""
    if about.get("cf") not in (0, 1, 2, 3):
        return data
    terms = [about.get(f"c{power}", 0) for power in range(about["cf"] + 2)]
    if terms == [-32768, 1] and data.dtype == np.uint16:
        return np.asarray(data ^ 32768).view(np.int16)
    return np.asarray(np.polyval(terms[::-1], data.astype(np.float32)), np.float32)


def _spacing(file: Any, names: str) -> tuple[float, ...] | None:
    """Return the voxel size in mm. A plain TIFF has none: its resolution is meant for printing."""
    if file.is_ome:
        pixels: Any = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        sizes = [pixels.get(f"PhysicalSize{axis}") for axis in names.upper()]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in names.upper()]
    elif file.is_imagej and all(resolution := file.pages.first.resolution):
        about = file.imagej_metadata
        sizes = [abs(about.get("spacing", 1)), 1 / resolution[1], 1 / resolution[0]][-len(names) :]
        units = [about.get(f"{axis}unit", about.get("unit")) for axis in names]
    else:
        return None
    return in_mm(sizes, units)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Raise OSError if tifffile logs an error. It would return the pages that it could read."""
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
