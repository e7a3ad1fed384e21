"""Zarr arrays and OME-Zarr images, read and written chunk by chunk."""

import math
import statistics
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from napari_quorum.core.arrays import Array, Lazy, is_lazy
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import CHUNK_VOXELS, compute
from napari_quorum.core.orientation import Reorientation, name_axes, transposed
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.errors import Unusable, explaining
from napari_quorum.io.limits import check_lazy
from napari_quorum.io.names import split_name
from napari_quorum.io.ome_metadata import placement
from napari_quorum.io.units import in_mm

_OWN_KEY = "napari-quorum"
"""The attribute that holds the grid, as OME-Zarr 0.5 has no place for an affine. It also has the
order in which the grid's axes are stored, and how many chunks each level stores."""
_COARSEST = 256


def as_dask(array: Any, name: str = "The image") -> Array:
    """A Zarr array in chunks of a useful size, each a whole number of the stored ones."""
    check_lazy(name, array.shape)
    chunks = list(array.chunks)
    while math.prod(chunks) * 2 <= CHUNK_VOXELS:
        growing = [axis for axis, length in enumerate(array.shape) if chunks[axis] < length]
        if not growing:
            break
        chunks[min(reversed(growing), key=chunks.__getitem__)] *= 2
    # Dask would name it by its path, and take a store that was written again for the old one.
    meta, read = np.empty((0,) * array.ndim, array.dtype), partial(_read_chunk, name)
    lazy: Array = da.from_array(array, tuple(chunks), name=False, getitem=read, meta=meta)
    return lazy


def _read_chunk(name: str, array: Any, box: Any) -> Any:
    _check_reachable(array)
    with explaining(name):
        return array[box]


def _check_reachable(array: Any) -> None:
    """Zarr reads a missing folder as zeros, and writes to it on whichever disk is at hand."""
    if isinstance(array.store, LocalStore) and not array.store.root.is_dir():
        raise FileNotFoundError(
            f"{array.store.root} is gone, or a worker cannot reach it; on a cluster, use a "
            "file system that all workers share."
        )


def files(path: Path) -> list[Path]:
    """All that the store holds."""
    return sorted(filter(Path.is_file, path.rglob("*")))


def read(path: Path) -> Volume:
    """Open an array or an OME-Zarr image. No voxel is read."""
    node: Any = zarr.open(path, mode="r")
    name = split_name(path)[0]
    if isinstance(node, zarr.Array):
        return _read_array(node, name)
    attributes = node.attrs.get("ome", node.attrs)
    if "multiscales" not in attributes:
        inside = ", ".join(sorted(node.keys())[:5]) or "nothing"
        raise Unusable(
            f"{path.name} is a Zarr group and no image; give the path of an array or an OME-Zarr "
            f"image within it (it holds {inside})."
        )
    axes, *place = placement(attributes, path.name)
    spatial_axes = [i for i, axis in enumerate(axes) if _is_spatial(axis)]
    names = name_axes([axes[i]["name"] for i in spatial_axes])
    own = node.attrs.get(_OWN_KEY, {})
    if "stored_order" in own:  # it is given back with the axes that it was written with
        names = Grid.from_dict(own).axes or names
        spatial_axes = [spatial_axes[i] for i in np.argsort(own["stored_order"])]
    data, *coarser = (
        transposed(as_dask(node[level["path"]], path.name), spatial_axes)
        for level in attributes["multiscales"][0]["datasets"]
    )
    scale, origin = (values[spatial_axes].tolist() for values in place)
    units = [axes[i].get("unit") for i in spatial_axes]
    header = {"axes": names, "ome": {"scale": scale, "translation": origin, "units": units}}
    grid = Grid(data.shape[: len(spatial_axes)], _spacing(scale, units), None, header)
    for level, count in own.get("stored_chunks", {}).items():
        if (lost := count - _count_chunks(path / level)) > 0:
            raise OSError(f"it has lost {lost} of the {count} chunks of its level {level}")
    if own.get("affine") and tuple(own["shape"]) == grid.shape:
        stated, grid = grid.spacing, Grid.from_dict(own)
        if stated and not np.allclose(stated, grid.spacing or 1, atol=0):  # it was edited since
            grid = grid.with_spacing(stated)
    return Volume(data, grid, name, coarser=tuple(coarser), is_labels="image-label" in attributes)


def _read_array(array: Any, name: str) -> Volume:
    """Zarr 3 and xarray may name the axes. Otherwise the last three are z, y and x."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    names = [str(axis).lower() for axis in names or ()]
    if not {"x", "y"} <= set(names):
        names = [*"t" * array.ndim, *"zyx"][-array.ndim :]
    spatial = [i for i, axis in enumerate(names) if axis not in ("t", "time", "c", "channel")][-3:]
    data = transposed(as_dask(array, name), spatial)
    header = {"axes": name_axes([names[i] for i in spatial])}
    return Volume(data, Grid(data.shape[: len(spatial)], header=header), name)


def _spacing(scale: list[float], units: list[str | None]) -> tuple[float, ...] | None:
    """An axis with no unit has that of the others, unless its scale is the 1 of "not known"."""
    stated = set(units) - {None}
    shared = stated.pop() if len(stated) == 1 else None
    pairs = zip(scale, units, strict=True)
    return in_mm(scale, [unit or (None if size == 1 else shared) for size, unit in pairs])


def _count_chunks(level: Path) -> int:
    return sum(map(Path.is_file, (level / "c").rglob("*")))


def _is_spatial(axis: Mapping[str, Any]) -> bool:
    return bool(axis["type"] == "space" if "type" in axis else axis["name"].lower() in "zyx")


def write_ome_zarr(
    maps: Mapping[Path, Array],
    grid: Grid,
    run: Callable[[Any], Any] = compute,
    progress: Callable[[float], Any] | None = None,
    labels: Container[Path] = (),
) -> None:
    """Write arrays on one grid, each as an OME-Zarr image with a pyramid; some are ``labels``.

    ``run`` computes the single pass over ``maps``. A pass writes two levels, and the next one
    reads the second back, so no chunk waits in memory for its neighbours.
    """
    # The format demands the axes z, y and x, in that order.
    order = Reorientation.by_name(grid.axes or "zyx"[-len(grid.shape) :], "zyx").order
    views = [transposed(array, order) for array in maps.values()]
    arrays: list[Lazy] = [a if is_lazy(a) else da.from_array(a, 128, name=False) for a in views]
    # Even, so that each task writes whole chunks of both levels and needs no lock.
    chunks = [(size := statistics.mode(sizes)) + size % 2 for sizes in arrays[0].chunks]
    pyramids = [
        _create_image(path, array.dtype, grid, order, chunks, path in labels)
        for path, array in zip(maps, arrays, strict=True)
    ]
    for level in range(0, len(pyramids[0]), 2):
        if level:
            twice = tuple(2 * size for size in chunks)
            finer = [da.from_array(levels[level - 1], twice, name=False) for levels in pyramids]
            arrays, run = [_halve(array) for array in finer], compute
            progress = None
        arrays = [array.rechunk(tuple(chunks)) for array in arrays]
        targets = [levels[level : level + 2] for levels in pyramids]
        write = _ChunkWriter(targets, arrays[0].npartitions, progress)
        run(map_blocks(write, arrays, [], shape=chunks, halo=[0] * len(chunks), merge=len)[1])
    for path, levels in zip(maps, pyramids, strict=True):  # a lost chunk would read as background
        counts = {level.path: _count_chunks(path / level.path) for level in levels}
        own = {**grid.to_dict(), "stored_order": order, "stored_chunks": counts}
        zarr.open_group(path).attrs[_OWN_KEY] = own


def _halve(array: Array) -> Array:
    """Every other voxel: a mean would invent labels, and values of D on the wrong side of θ."""
    return array[(slice(None, None, 2),) * array.ndim]


class _ChunkWriter:
    """Writes a block of each map to consecutive levels of that map's pyramid."""

    def __init__(
        self,
        pyramids: Sequence[Sequence[Any]],
        n_chunks: int,
        progress: Callable[[float], Any] | None = None,
    ) -> None:
        self.pyramids, self.n_chunks, self.progress = pyramids, n_chunks, progress
        self.written = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pyramids, self.n_chunks)  # a worker has no way to report

    def __call__(self, block: Block) -> None:
        _check_reachable(self.pyramids[0][0])
        for levels, data in zip(self.pyramids, block.inputs, strict=True):
            start = np.array(block.origin)
            for level in levels if data.any() else ():  # a chunk that is not stored reads as 0
                level[tuple(map(slice, start.tolist(), (start + data.shape).tolist()))] = data
                data, start = _halve(data), start // 2
        self.written += 1
        if self.progress:
            self.progress(self.written / self.n_chunks)


def _create_image(
    path: Path,
    dtype: np.dtype[Any],
    grid: Grid,
    order: Sequence[int],
    chunks: Sequence[int],
    labels: bool,
) -> list[Any]:
    """The empty levels of an image, whose axes are those of ``grid`` in ``order``."""
    ndim = len(grid.shape)
    names = list("zyx"[-ndim:])
    place = grid.header.get("ome") or {
        "scale": grid.spacing or [1.0] * ndim,
        "translation": [0.0] * ndim,
        "units": grid.spacing and ["millimeter"] * ndim,
    }
    place = {key: values and [values[i] for i in order] for key, values in place.items()}
    axes = [{"name": name, "type": "space"} for name in names]
    for axis, unit in zip(axes, place["units"] or (), strict=False):
        if unit:
            axis["unit"] = unit
    n_levels = 1 + max(math.ceil(math.log2(max(grid.shape) / _COARSEST)), 0)
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [float(size) * 2**level for size in place["scale"]]},
                {"type": "translation", "translation": place["translation"]},
            ],
        }
        for level in range(n_levels)
    ]
    image = {"axes": axes, "datasets": datasets, "type": "nearest"}
    ome = {"version": "0.5", "multiscales": [image], **({"image-label": {}} if labels else {})}
    group = zarr.create_group(path, attributes={"ome": ome})
    return [
        group.create_array(
            str(level),
            shape=[-(-grid.shape[i] // 2**level) for i in order],
            chunks=tuple(size // 2 ** (level % 2) for size in chunks),
            dtype=dtype,
            compressors=BloscCodec(cname="lz4", shuffle="shuffle"),
            fill_value=0,
            dimension_names=names,
            config={"write_empty_chunks": True},  # spares Zarr a slower test of its own
        )
        for level in range(n_levels)
    ]
