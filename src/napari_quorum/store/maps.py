"""A saved run's maps, each in a file of its own."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.io.lineup import line_up
from napari_quorum.io.names import safe_names
from napari_quorum.io.read import load
from napari_quorum.results.maps import MAPS
from napari_quorum.results.run import Run
from napari_quorum.store.record import MEMBERS, PATTERNS, Record, map_files, name_channels

IMAGES = {"gain": Run.gain_field, "corrected": Run.corrected_image}
"""What is saved of the scan itself, by its key in `Run.kept`. Several channels come first."""
MASK = "mask"
"""Saved for other programs only."""


def flatten(result: Run, lean: bool = False) -> dict[str, Array]:
    """The maps by key, all with the grid's axes: a stack is one for each class or channel."""
    flat: dict[str, Array] = {}

    def add(key: str, array: Array, names: Sequence[str]) -> None:
        if array.ndim > len(result.grid.shape):
            flat.update({f"{key}/{name}": array[i] for i, name in enumerate(names)})
        else:
            flat[key] = array

    for key, kind in MAPS.items():
        if not (lean and key == "fractions") and (array := getattr(result, key)) is not None:
            add(key, array.astype(kind.dtype, copy=False), result.class_names)
    inside = result.labels > 0
    if result.outliers is not None:
        inside = inside | (result.outliers != 0)
    flat[MASK] = inside.view(np.uint8)
    channels = safe_names(name_channels(result.channels, result.name))
    for key, work_out in IMAGES.items():
        if not lean and (result.fitted is not None or key in result.kept):
            image = work_out(result)
            # Outside the mask lies the face.
            add(key, np.where(inside, image, 0) if key == "corrected" else image, channels)
    return flat | {MEMBERS + name: member.labels for name, member in result.members.items()}


def gather(flat: dict[str, Array]) -> dict[str, Any]:
    """Undo `flatten`, but for the members: the fields of a run."""
    fields: dict[str, Any] = {"kept": {}}
    for name in (*MAPS, *IMAGES):
        home = fields if name in MAPS and not MAPS[name].is_derived else fields["kept"]
        if name in flat:
            home[name] = flat[name]
        elif parts := [array for key, array in flat.items() if key.startswith(f"{name}/")]:
            home[name] = np.stack(parts)
    return fields


def saved_anatomy(result: Run) -> Array | None:
    """The first channel inside the mask, as a loaded run has it."""
    image = result.kept.get("corrected")
    return image if image is None or image.shape == result.grid.shape else image[0]


def dtype_of(key: str) -> np.dtype[np.generic]:
    """The type of a map's voxels."""
    name = key.partition("/")[0]
    return np.dtype(MAPS[name].dtype if name in MAPS else "f4" if name in IMAGES else "u1")


def vote_keys(members: Iterable[str]) -> list[str]:
    """The maps behind the columns of the table of patterns."""
    return [*(MEMBERS + name for name in members), "labels"]


def read_map(folder: Path, record: Record, key: str) -> Array:
    """A map on the run's grid, in whatever type an editor has left it."""
    path, grid = folder / map_files(record)[key], Grid.from_dict(record["grid"])
    return line_up(load(path), grid, f"map {path.name}")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez_compressed`, at a level that is several times as quick."""
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of one of a run's ``.npz`` files."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, BadZipFile, EOFError, zlib.error) as error:
        raise OSError(f"{path} is missing or damaged; restore it, or run again.") from error


def read_patterns(folder: Path) -> Patterns:
    """The table of patterns, as it was saved."""
    return Patterns(**read_arrays(folder / PATTERNS))
