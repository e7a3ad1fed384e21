"""A saved run's maps, each in a file of its own."""

from collections.abc import Iterable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.io.lineup import line_up
from napari_quorum.io.read import load
from napari_quorum.results.maps import MAPS
from napari_quorum.results.run import Run
from napari_quorum.store.record import MEMBERS, PATTERNS, Record, map_files


def flatten(result: Run) -> dict[str, Array]:
    """The maps by key, all with the grid's axes: one with classes first is one for each class."""
    flat: dict[str, Array] = {}
    for key, array in result.maps.items():
        if array.ndim > len(result.grid.shape):
            flat |= {f"{key}/{name}": array[i] for i, name in enumerate(result.class_names)}
        else:
            flat[key] = array
    return flat | {MEMBERS + name: member.labels for name, member in result.members.items()}


def gather(flat: dict[str, Array]) -> dict[str, Array]:
    """Undo `flatten`, for the maps of `MAPS`."""
    maps = {}
    for name in MAPS:
        if name in flat:
            maps[name] = flat[name]
        elif parts := [array for key, array in flat.items() if key.startswith(f"{name}/")]:
            maps[name] = np.stack(parts)
    return maps


def dtype_of(key: str) -> np.dtype[np.generic]:
    """The type of a map's voxels."""
    return np.dtype(MAPS["labels" if key.startswith(MEMBERS) else key.partition("/")[0]].dtype)


def vote_keys(members: Iterable[str]) -> list[str]:
    """The maps behind the columns of the table of patterns."""
    return [*(MEMBERS + name for name in members), "labels"]


def read_map(folder: Path, record: Record, key: str) -> Array:
    """A map on the run's grid, in whatever type an editor has left it."""
    path, grid = folder / map_files(record)[key], Grid.from_dict(record["grid"])
    return line_up(load(path), grid, f"map {path.name}")


def read_patterns(folder: Path) -> Patterns:
    """The table of patterns, as it was saved."""
    try:
        with (folder / PATTERNS).open("rb") as file, np.load(file) as arrays:
            return Patterns(arrays["votes"], arrays["counts"])
    except (OSError, ValueError, BadZipFile, EOFError) as error:
        raise OSError(
            f"{folder / PATTERNS} is missing or damaged; restore it, or run again."
        ) from error
