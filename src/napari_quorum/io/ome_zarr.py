"""Read and write Zarr arrays and OME-Zarr images, one chunk at a time."""

import math
import statistics
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.core import normalize_chunks
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from napari_quorum.core.arrays import Array, Lazy, is_lazy
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block, Box
from napari_quorum.core.chunks import CHUNK_VOXELS, compute
from napari_quorum.core.graphs.layer import from_boxes
from napari_quorum.core.graphs.selection import rechunk
from napari_quorum.core.orientation import Reorientation, name_axes, transposed
from napari_quorum.core.subsample import every_nth
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.errors import Unusable, explaining
from napari_quorum.io.limits import check_lazy
from napari_quorum.io.listing import list_files, unreachable, walk
from napari_quorum.io.names import split_name
from napari_quorum.io.ome_metadata import read_geometry
from napari_quorum.io.units import in_mm

_OWN_KEY = "napari-quorum"
"""The attribute that holds our `Grid`, because OME-Zarr 0.5 cannot store an affine. It also holds
the order in which the grid's axes are stored, and the number of chunks that each level stores."""
_COARSEST = 256
"""A pyramid gets further levels until no axis is longer than this."""


def as_dask(array: Any, name: str = "The image") -> Array:
    """Wrap a Zarr array in Dask. Stored chunks are joined until they near `CHUNK_VOXELS`."""
    check_lazy(name, array.shape)
    chunks = list(array.chunks)
    while math.prod(chunks) * 2 <= CHUNK_VOXELS:
        growing = [axis for axis, length in enumerate(array.shape) if chunks[axis] < length]
        if not growing:
            break
        chunks[min(reversed(growing), key=chunks.__getitem__)] *= 2
    return _in_chunks(array, chunks, name)


def _in_chunks(array: Any, sizes: Sequence[int], name: str) -> Array:
    chunks = normalize_chunks(tuple(sizes), array.shape)
    lazy: Array = from_boxes(partial(_read_chunk, name, array), chunks, array.dtype)
    return lazy


def _read_chunk(name: str, array: Any, box: Box) -> Any:
    _check_reachable(array)
    with explaining(name):
        return array[box]


def _check_reachable(array: Any) -> None:
    """Refuse a missing folder. Zarr would read zeros from it, or create it on a worker's disk."""
    if isinstance(array.store, LocalStore) and not array.store.root.is_dir():
        raise unreachable(array.store.root)


def files(path: Path) -> list[Path]:
    """List all files of the store."""
    return [path / name for name, _ in walk(path)]


def read(path: Path) -> Volume:
    """Open a Zarr array or an OME-Zarr image, without reading any voxel."""
    node: Any = zarr.open(path, mode="r")
    name = split_name(path)[0]
    if isinstance(node, zarr.Array):
        return _read_array(node, name)
    attributes = node.attrs.get("ome", node.attrs)
    if "multiscales" not in attributes:
        inside = ", ".join(sorted(node.keys())[:5]) or "nothing"
        raise Unusable(
            f"{path.name} is a Zarr group, not an image; give the path of an array or an OME-Zarr "
            f"image within it (it holds {inside})."
        )
    axes, *geometry = read_geometry(attributes, path.name)
    spatial = [i for i, axis in enumerate(axes) if _is_spatial(axis)]
    names = name_axes([axes[i]["name"] for i in spatial])
    own = node.attrs.get(_OWN_KEY, {})
    if "stored_order" in own:  # restore the axis order of the array that was written
        names = Grid.from_dict(own).axes or names
        spatial = [spatial[i] for i in np.argsort(own["stored_order"])]
    data, *coarser = (
        transposed(as_dask(node[level["path"]], path.name), spatial)
        for level in attributes["multiscales"][0]["datasets"]
    )
    scale, origin = (values[spatial].tolist() for values in geometry)
    units = [axes[i].get("unit") for i in spatial]
    header = {"axes": names, "ome": {"scale": scale, "translation": origin, "units": units}}
    grid = Grid(data.shape[: len(spatial)], _spacing(scale, units), None, header)
    for level, count in own.get("stored_chunks", {}).items():
        if (lost := count - _count_chunks(path / level)) > 0:
            raise OSError(f"it has lost {lost} of the {count} chunks of its level {level}")
    if own.get("affine") and tuple(own["shape"]) == grid.shape:
        stated, grid = grid.spacing, Grid.from_dict(own)
        if stated and not np.allclose(stated, grid.spacing or 1, atol=0):  # the scale was edited
            grid = grid.with_spacing(stated)
    return Volume(data, grid, name, coarser=tuple(coarser), is_labels="image-label" in attributes)


def _read_array(array: Any, name: str) -> Volume:
    """Open a plain array. Unless Zarr 3 or xarray names its axes, the last three are z, y and x."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    names = [str(axis).lower() for axis in names or ()]
    if not {"x", "y"} <= set(names):
        names = [*"t" * array.ndim, *"zyx"][-array.ndim :]
    spatial = [i for i, axis in enumerate(names) if axis not in ("t", "time", "c", "channel")][-3:]
    data = transposed(as_dask(array, name), spatial)
    header = {"axes": name_axes([names[i] for i in spatial])}
    return Volume(data, Grid(data.shape[: len(spatial)], header=header), name)


def _spacing(scale: list[float], units: list[str | None]) -> tuple[float, ...] | None:
    """Return the voxel size in mm, if it is known.

    An axis without a unit gets the unit that the other axes share. But if its scale is 1, its size
    stays unknown, because writers use that value when they do not know the size.
    """
    stated = set(units) - {None}
    shared = stated.pop() if len(stated) == 1 else None
    pairs = zip(scale, units, strict=True)
    return in_mm(scale, [unit or (None if size == 1 else shared) for size, unit in pairs])


def _count_chunks(level: Path) -> int:
    return list_files(level / "c", lambda *_: "").n_files


def _is_spatial(axis: Mapping[str, Any]) -> bool:
    return bool(axis["type"] == "space" if "type" in axis else axis["name"].lower() in "zyx")


def write_ome_zarr(
    maps: Mapping[Path, Array],
    grid: Grid,
    run: Callable[[Any], Any] = compute,
    progress: Callable[[float], Any] | None = None,
    labels: Container[Path] = (),
) -> None:
    """Write arrays that share a grid, each as an OME-Zarr 0.5 image with a pyramid.

    Each pass writes two levels of the pyramids, and the next pass reads the second of them back.
    So no chunk has to wait in memory for its neighbours. Only the first pass reads ``maps``. It is
    computed by ``run``, and reports its completed fraction to ``progress``. The paths in
    ``labels`` are marked as label maps.
    """
    # The format demands the axes z, y and x, in that order.
    order = Reorientation.by_name(grid.axes or "zyx"[-len(grid.shape) :], "zyx").order
    given = maps.values()
    arrays: list[Lazy] = [a if is_lazy(a) else da.from_array(a, 128, name=False) for a in given]
    # With even sizes, each task writes whole chunks of both levels, and so needs no lock.
    chunks = [size + size % 2 for size in map(statistics.mode, arrays[0].chunks)]
    stored = [chunks[axis] for axis in order]
    pyramids = [
        _create_pyramid(path, _metadata(grid, order, path in labels), transposed(a, order), stored)
        for path, a in zip(maps, arrays, strict=True)
    ]
    # The writer transposes the blocks, so that ``run`` can join this pass to others over the maps.
    to_stored = order
    for level in range(0, len(pyramids[0]), 2):
        if level:
            twice = [2 * size for size in stored]
            finer = (_in_chunks(levels[level - 1], twice, "The new map") for levels in pyramids)
            arrays, chunks, to_stored = list(map(_halve, finer)), stored, tuple(sorted(order))
            run, progress = compute, None
        arrays = [rechunk(array, chunks) for array in arrays]
        targets = [levels[level : level + 2] for levels in pyramids]
        write = _ChunkWriter(targets, to_stored, arrays[0].npartitions, progress)
        run(map_blocks(write, arrays, [], shape=chunks, halo=[0] * len(chunks), merge=len)[1])
    # The chunks are counted so that a lost one is noticed. Zarr would read it as background.
    for path, levels in zip(maps, pyramids, strict=True):
        counts = {level.path: _count_chunks(path / level.path) for level in levels}
        own = {**grid.to_dict(), "stored_order": order, "stored_chunks": counts}
        zarr.open_group(path).attrs[_OWN_KEY] = own


def _halve(array: Array) -> Array:
    """Take every other voxel. A mean would invent labels, and move diversity across θ."""
    return every_nth(array, 2)


@dataclass(eq=False)
class _ChunkWriter:
    """Writes one block of each map to consecutive levels of that map's pyramid."""

    pyramids: Sequence[Sequence[Any]]
    order: Sequence[int]
    """For each stored axis, the axis of the blocks that it comes from."""
    n_chunks: int
    progress: Callable[[float], Any] | None = None
    written: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker cannot report progress.
        return type(self), (self.pyramids, self.order, self.n_chunks)

    def __call__(self, block: Block) -> None:
        _check_reachable(self.pyramids[0][0])
        for levels, given in zip(self.pyramids, block.inputs, strict=True):
            data, start = given.transpose(self.order), np.take(block.origin, self.order)
            for level in levels if data.any() else ():  # a chunk that is not stored reads as 0
                level[tuple(map(slice, start.tolist(), (start + data.shape).tolist()))] = data
                data, start = _halve(data), start // 2
        self.written += 1
        if self.progress:
            self.progress(self.written / self.n_chunks)


def _metadata(grid: Grid, order: Sequence[int], is_labels: bool) -> dict[str, Any]:
    """Return the OME metadata of a pyramid that stores the axes of ``grid`` in ``order``."""
    from yaozarrs import DimSpec, v05

    ndim = len(grid.shape)
    source = grid.header.get("ome", {})  # an OME-Zarr source keeps its units and translation
    scale = source.get("scale", grid.spacing or [1] * ndim)
    origin = source.get("translation", [0] * ndim)
    units = source.get("units", ["millimeter" if grid.spacing else None] * ndim)
    axes = [
        DimSpec(name=name, scale=scale[i], translation=origin[i], unit=units[i])
        for name, i in zip("zyx"[-ndim:], order, strict=True)
    ]
    n_levels = 1 + max(math.ceil(math.log2(max(grid.shape) / _COARSEST)), 0)
    pyramid = v05.Multiscale.from_dims(axes, n_levels=n_levels)
    pyramid.type = "nearest"
    metadata = v05.Image(multiscales=[pyramid]).model_dump(exclude_none=True)
    return metadata | {"image-label": {}} if is_labels else metadata


def _create_pyramid(
    path: Path, metadata: dict[str, Any], finest: Array, chunks: Sequence[int]
) -> list[Any]:
    """Create an image's group, and return its empty levels."""
    group = zarr.create_group(path, attributes={"ome": metadata})
    return [
        group.create_array(
            dataset["path"],
            shape=[math.ceil(length / 2**level) for length in finest.shape],
            chunks=tuple(size // 2 ** (level % 2) for size in chunks),
            dtype=finest.dtype,
            compressors=BloscCodec(cname="lz4", shuffle="shuffle"),
            fill_value=0,
            dimension_names=list("zyx"[-finest.ndim :]),
            config={"write_empty_chunks": True},  # our own test for an empty chunk is faster
        )
        for level, dataset in enumerate(metadata["multiscales"][0]["datasets"])
    ]
