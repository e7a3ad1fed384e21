"""Read a saved run."""

from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from napari_quorum.classifiers import Classifier
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Grid
from napari_quorum.engine.settings import Settings
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.io.atomic import restore
from napari_quorum.io.errors import Unusable
from napari_quorum.io.lineup import line_up
from napari_quorum.io.names import AnyPath
from napari_quorum.io.read import load
from napari_quorum.results.maps import MAPS
from napari_quorum.results.run import Member, Run
from napari_quorum.store import record as run

_R = TypeVar("_R", bound=Run)


def load_run(path: AnyPath, kind: type[_R]) -> _R:
    """The result in a folder, named after it. Nothing is refitted, and OME-Zarr stays lazy."""
    restore(folder := run.folder_of(path))
    with run.open_record(folder) as record:
        grid, settings = Grid.from_dict(record["grid"]), Settings.from_dict(record["settings"])
        files = run.map_files(record["members"], record["storage"])
        highest: dict[str, int | None] = {
            key: None for key, map in MAPS.items() if map.dtype is np.float32
        }
        highest |= {"regions": UNHEALTHY}
        maps = {
            key: _read_map(folder / file, grid, highest.get(key, settings.n_classes))
            for key, file in files.items()
        }
        members = {
            name: _member(
                maps[f"members/{name}"], settings.classifiers.get(name), record["members"][name]
            )
            for name in settings.members
        }
        return kind(
            **{key: maps[key] for key in MAPS},
            members=members,
            settings=settings,
            grid=grid,
            name=folder.name,
            class_names=tuple(record["class_names"]),
            notes=tuple(record["notes"]),
            patterns=_read_patterns(folder / run.PATTERNS),
        )


def load_pyramids(path: AnyPath) -> dict[str, list[Array]]:
    """Each map's levels, finest first, by the keys of `record.map_files`. NIfTI has none."""
    with run.open_record(folder := run.folder_of(path)) as record:
        if record["storage"] != "ome-zarr":
            return {}
        files = run.map_files(record["members"], record["storage"])
    volumes = {key: load(folder / file) for key, file in files.items()}
    return {key: [volume.data, *volume.coarser] for key, volume in volumes.items()}


def _read_map(path: Path, grid: Grid, highest: int | None) -> Array:
    """``highest`` is the last label of a label map, and None for a map of real numbers."""
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing from the saved run; restore it, or run again.")
    data = line_up(load(path), grid, f"map {path.name}")
    # The kernels index tables by label, and check no bounds.
    if highest and not is_lazy(data) and not 0 <= data.min() <= data.max() <= highest:
        raise Unusable(f"{path} was changed after the run was saved; restore it, or run again.")
    return data.astype(np.uint8 if highest else np.float32, copy=False)


def _member(labels: Array, classifier: Classifier | None, report: dict[str, Any]) -> Member:
    return Member(
        labels=labels,
        classifier=classifier,
        centers=report["centers"] and np.array(report["centers"], float),
        sweeps=report["sweeps"],
        stop_reason=report["stop_reason"],
        flags=tuple(report["flags"]),
        label_values=report["label_values"] and dict(report["label_values"]),
    )


def _read_patterns(path: Path) -> Patterns:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return Patterns(arrays["votes"], arrays["counts"])
    except (OSError, BadZipFile, EOFError) as error:
        raise OSError(f"{path} is missing or damaged; restore it, or run again.") from error
