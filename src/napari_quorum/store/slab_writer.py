"""Write the maps of a run that is in memory, without holding all its derived maps at once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.volume import Grid
from napari_quorum.io.medical import nifti_axes, nifti_writer
from napari_quorum.io.write import write_file
from napari_quorum.results.derived import FRACTION_SUMS
from napari_quorum.results.run import Run
from napari_quorum.results.slabs import count_slabs, slab_of
from napari_quorum.store.maps import PARCELS, flatten, is_labels
from napari_quorum.store.record import file_names


def write_maps(
    result: Run,
    folder: Path,
    storage: str,
    lean: bool,
    advance: Callable[[float], Any] | None,
    others: Sequence[Callable[[], Any]],
) -> dict[str, Path]:
    """Write the maps as NIfTI or OME-TIFF, and run some ``others`` tasks beside that.

    Returns each map's file by its key.
    """
    grid, paths = result.grid, dict[str, Path]()
    count = count_slabs(result) if storage == "nifti" else 1
    writers: dict[str, Callable[[Array], None]] = {}

    def write(key: str, part: Run, maps: Mapping[str, Array], done: float) -> None:
        if advance:
            advance(done)
        data: Any = part.parcels if key == PARCELS else maps[key]
        if key not in writers:
            paths[key].parent.mkdir(exist_ok=True)
            writers[key] = files.enter_context(_writer(paths[key], grid, is_labels(data), storage))
        writers[key](data)

    def write_slab(number: int) -> Floats | None:
        part = slab_of(result, nifti_axes(grid).order[-1], number, count, lean)
        maps = flatten(part, lean)
        # The parcels take longest, as they need the registration. So they start first.
        keys = [PARCELS] * bool(result.anatomy) + list(maps)
        paths.update({key: folder / file for key, file in file_names(keys, storage).items()})
        first, *rest = (
            partial(write, key, part, maps, (number + i / len(keys)) / count)
            for i, key in enumerate(keys)
        )
        in_threads([first, *(() if number else others), *rest])
        return None if lean else part.derived(FRACTION_SUMS)

    folder.mkdir(exist_ok=True)
    with ExitStack() as files:
        sums: Any = list(map(write_slab, range(count)))
    if not lean:
        result.store(FRACTION_SUMS, np.sum(sums, axis=0))
    return paths


def _writer(path: Path, grid: Grid, labels: bool, storage: str) -> AbstractContextManager[Any]:
    if storage == "nifti":
        return nifti_writer(path, grid, labels)
    return nullcontext(partial(write_file, path, grid=grid, labels=labels))
