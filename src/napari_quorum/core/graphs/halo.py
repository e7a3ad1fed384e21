"""Give each chunk a halo from its neighbours, with one further task for each chunk.

That task cuts the chunk's *shell*: a thin slab at each of its faces. A chunk's halo is put together
from the shells of its neighbours, so a whole chunk never has to wait for them or travel to them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dask.base import tokenize
from numpy.typing import NDArray

from napari_quorum.core.arrays import Lazy
from napari_quorum.core.boxes import Box, grow
from napari_quorum.core.graphs.layer import Call, ChunkLayer, Index, box_of, chunk_of, edges_of
from napari_quorum.core.graphs.selection import assemble, detached, pieces_of

_Face = tuple[int, bool]
"""An axis, and whether the face lies at the end of that axis or at its start."""
_Shell = dict[_Face, list[NDArray[Any]]]
"""For each face, the slab of each array."""


def with_halos(arrays: Sequence[Lazy], halo: Sequence[int]) -> Lazy:
    """Make an array of which each chunk is a list: that chunk of each array, with its halo.

    The arrays must have the same chunks. A halo ends at the edge of the volume, and may be deeper
    than a chunk. Passes with the same arrays and the same halo share all these tasks.
    """
    token, chunks = tokenize([array.name for array in arrays], list(halo)), arrays[0].chunks
    cutting = partial(_shell_call, arrays, halo)
    shells = ChunkLayer(f"shell-{token}", chunks, cutting, arrays).as_array(object)
    joining = partial(_halo_call, arrays, shells, halo, edges_of(chunks))
    layer = ChunkLayer(f"halo-{token}", chunks, joining, [*arrays, shells], reads_neighbours=True)
    return layer.as_array(object)


def _shell_call(arrays: Sequence[Lazy], halo: Sequence[int], index: Index) -> Call:
    counts = arrays[0].numblocks
    faces = [(axis, False) for axis, depth in enumerate(halo) if depth and index[axis] > 0]
    faces += [(axis, True) for axis, n in enumerate(counts) if halo[axis] and index[axis] < n - 1]
    return _cut_shell, faces, halo, *(chunk_of(array, index) for array in arrays)


def _cut_shell(faces: Sequence[_Face], halo: Sequence[int], *chunks: NDArray[Any]) -> _Shell:
    shell = {}
    for axis, is_end in faces:
        depth = slice(-halo[axis], None) if is_end else slice(halo[axis])
        shell[axis, is_end] = [detached(chunk, (*[slice(None)] * axis, depth)) for chunk in chunks]
    return shell


def _halo_call(
    arrays: Sequence[Lazy],
    shells: Lazy,
    halo: Sequence[int],
    edges: Sequence[Sequence[int]],
    index: Index,
) -> Call:
    box = box_of(edges, index)
    wanted = grow(box, halo)
    own = [slice(b.start - w.start, b.stop - w.start) for b, w in zip(box, wanted, strict=True)]
    places: list[tuple[Box, Box]] = [((), tuple(own))]
    faces, neighbours = [], []
    for other, source, target in pieces_of(wanted, edges):
        if other == index:
            continue
        axis = next(axis for axis in range(len(index)) if other[axis] != index[axis])
        if is_end := other[axis] < index[axis]:  # the slab lacks the start of its chunk
            last = slice(target[axis].start - target[axis].stop, None)
            source = (*source[:axis], last, *source[axis + 1 :])
        places.append((source, target))
        faces.append((axis, is_end))
        neighbours.append(chunk_of(shells, other))
    return _add_halos, places, faces, *neighbours, *(chunk_of(array, index) for array in arrays)


def _add_halos(
    places: Sequence[tuple[Box, Box]], faces: Sequence[_Face], *shells_then_chunks: Any
) -> list[NDArray[Any]]:
    shells, chunks = shells_then_chunks[: len(faces)], shells_then_chunks[len(faces) :]
    if not faces:
        return list(chunks)
    slabs = [shell[face] for shell, face in zip(shells, faces, strict=True)]
    return [assemble(places, *pieces) for pieces in zip(chunks, *slabs, strict=True)]
