"""Convert between the maps of a run and the files of its folder, which hold one 3-D map each."""

import io
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from isal import igzip, isal_zlib

from napari_quorum.core.arrays import Array
from napari_quorum.core.views import stack, view
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.io.lineup import line_up
from napari_quorum.io.medical import RepeatableGzip
from napari_quorum.io.names import safe_names
from napari_quorum.io.read import load
from napari_quorum.results.derived import BIAS_FIELD, UNCORRECTED_FRACTIONS, bias_corrected
from napari_quorum.results.maps import MAPS
from napari_quorum.results.origin import SavedMaps
from napari_quorum.results.run import Run
from napari_quorum.store.record import LEFT_OUT, MEMBERS, PATTERNS, Record, map_files, name_channels

NEVER_LOADED = MASK, PARCELS = "mask", "parcels"
"""The keys of the maps that are saved for other programs. A loaded run computes them."""
STRUCTURE_CORRECTIONS, MEMBERSHIP_CONSENSUS = "structure_corrections", "membership_consensus"
"""Fields of a run that are saved as maps, but have no layer in the viewer."""
HIDDEN = "under_corrections/"
"""The prefix of the maps that hold what the corrections hide. They are 0 at all other voxels."""
HIDDEN_AT = HIDDEN + "where"
"""The voxels that were corrected. The map of corrections will not do, as a user may edit it."""
_DAMAGE: Any = OSError, ValueError, BadZipFile, EOFError, zlib.error, isal_zlib.error


def flatten(result: Run, lean: bool = False) -> dict[str, Array]:
    """List the maps to save, by key. A stack becomes one map for each class or channel.

    The parcels are left out, because a save makes them while it writes the other maps.
    """
    maps = {
        key: array.astype(kind.dtype, copy=False)
        for key, kind in MAPS.items()
        if key != PARCELS
        and not (lean and key == "fractions")
        and (array := getattr(result, key)) is not None
    }
    inside = _mask(result.labels, result.outliers)
    maps[MASK] = inside.view(np.uint8)
    image = None if lean else bias_corrected(result)
    if image is not None and (bias_field := result.derived(BIAS_FIELD)) is not None:
        # Outside the mask the image would show the face.
        maps |= {"gain": bias_field, "corrected": np.where(inside, image, 0)}
    for key in (STRUCTURE_CORRECTIONS, MEMBERSHIP_CONSENSUS):
        if (array := getattr(result, key)) is not None:
            maps[key] = array
    if result.corrections is not None:
        maps |= _hidden(result, result.corrections != 0, inside, image)
    maps |= {MEMBERS + name: member.labels for name, member in result.members.items()}
    maps |= {LEFT_OUT + name: member.labels for name, member in result.left_out.items()}

    channels, flat = safe_names(name_channels(result.channels, result.name)), {}
    for key, array in maps.items():
        if array.ndim == len(result.grid.shape):
            flat[key] = array
        else:
            names = result.class_names if key.endswith("fractions") else channels
            flat |= {f"{key}/{name}": view(array, [i]) for i, name in enumerate(names)}
    return flat


def is_labels(array: Array) -> bool:
    """Whether a map is to be marked as a label map."""
    return bool(array.dtype.kind != "f")


def _mask(labels: Array, outliers: Array | None) -> Array:
    return labels > 0 if outliers is None else (labels > 0) | (outliers != 0)


def _hidden(
    result: Run, is_corrected: Array, inside: Array, image: Array | None
) -> dict[str, Array]:
    """The values of the outliers, the fractions and the ``image`` under the corrections."""
    maps = {}
    if result.uncorrected_outliers is not None:
        maps["outliers"] = result.uncorrected_outliers.astype(np.uint8)
    if image is not None and (fractions := result.derived(UNCORRECTED_FRACTIONS)) is not None:
        was_inside = _mask(fractions.max(axis=0), result.uncorrected_outliers)
        maps |= {"fractions": fractions, "corrected": np.where(inside | was_inside, image, 0)}
    hidden = {HIDDEN + key: np.where(is_corrected, array, 0) for key, array in maps.items()}
    return hidden and hidden | {HIDDEN_AT: is_corrected.view(np.uint8)}


def gather(flat: dict[str, Array]) -> dict[str, Any]:
    """Make the fields of a run from the maps that `flatten` gave. The members are left out."""

    def stacked(name: str) -> Array | None:
        parts = [array for key, array in flat.items() if key.startswith(f"{name}/")]
        return stack(parts) if parts else flat.get(name)

    def uncorrected(name: str) -> Array | None:
        shown, hidden = stacked(name), stacked(HIDDEN + name)
        if shown is None or hidden is None:
            return shown
        return np.where(flat[HIDDEN_AT], hidden, shown)

    stored = ["labels", "uncertainty", "regions", "diversity", "corrections"]
    stored += [STRUCTURE_CORRECTIONS, MEMBERSHIP_CONSENSUS]
    return {name: flat.get(name) for name in stored} | {
        "uncorrected_outliers": uncorrected("outliers"),
        "saved_maps": SavedMaps(
            uncorrected("fractions"), stacked("gain"), uncorrected("corrected")
        ),
    }


def dtype_of(key: str) -> np.dtype[np.generic]:
    """The type of a map's voxels."""
    name = key.removeprefix(HIDDEN).partition("/")[0]
    name = "structures" if name == STRUCTURE_CORRECTIONS else name
    other = "f4" if name in ("gain", "corrected") else "u1"
    return np.dtype(MAPS[name].dtype if name in MAPS else other)


def vote_keys(members: Iterable[str]) -> list[str]:
    """The keys of the maps that the columns of the table of patterns count."""
    return [*(MEMBERS + name for name in members), "labels"]


def read_map(folder: Path, record: Record, key: str) -> Array:
    """Read a map onto the run's grid. An editor may have changed its type and its axis order."""
    path, grid = folder / map_files(record)[key], Grid.from_dict(record["grid"])
    return line_up(load(path), grid, f"map {path.name}")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an ``.npz`` file or an ``.npz.gz``. NumPy's own compression is several times slower."""
    np.savez(plain := io.BytesIO(), **arrays)
    with path.open("wb") as file, file if path.suffix == ".npz" else RepeatableGzip(file) as stream:
        stream.write(plain.getbuffer())


def read_arrays(path: Path) -> dict[str, Array]:
    """Read a file of `write_arrays`."""
    try:
        content = path.read_bytes()
        content = content if path.suffix == ".npz" else igzip.decompress(content)
        with np.load(io.BytesIO(content)) as arrays:
            return dict(arrays)
    except _DAMAGE as error:
        raise OSError(f"{path} is missing or damaged; restore it, or run again.") from error


def read_patterns(folder: Path) -> Patterns:
    """Read the table of vote patterns."""
    return Patterns(**read_arrays(folder / PATTERNS))
