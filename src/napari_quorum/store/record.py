"""``run.json``: all that describes a saved run. Reading it loads neither Numba nor Dask."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.engine.settings import Settings
from napari_quorum.io.errors import Unusable
from napari_quorum.io.names import AnyPath, absolute, safe_names
from napari_quorum.results.maps import MAPS

if TYPE_CHECKING:
    from napari_quorum.analysis.evaluation import Evaluation
    from napari_quorum.results.run import Member, Run

FORMAT, FORMAT_VERSION = "napari-quorum result", 1
RECORD, PATTERNS, REPORT = "run.json", "patterns.npz", "report.png"
SUFFIXES = {"nifti": ".nii.gz", "ome-zarr": ".ome.zarr"}
"""Of the maps, by the record's ``storage``."""


def describe(result: "Run") -> dict[str, Any]:
    """The record of a result. It holds neither the scan's name nor its path."""
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": version("napari-quorum"),
        "storage": "ome-zarr" if result.is_lazy else "nifti",
        "settings": result.settings.to_dict(),
        "theta": result.theta,
        "class_names": result.class_names,
        "notes": result.notes,
        "metrics": result.metrics,
        "volumes": {name: volume._asdict() for name, volume in result.volumes.items()},
        "members": {name: _describe_member(member) for name, member in result.members.items()},
        "grid": result.grid.to_dict(),
    }


def _describe_member(member: "Member") -> dict[str, Any]:
    return {
        "centers": member.centers,
        "sweeps": member.sweeps,
        "stop_reason": member.stop_reason,
        "flags": member.flags,
        "label_values": member.label_values and list(member.label_values.items()),
    }


def describe_evaluation(evaluation: "Evaluation") -> dict[str, Any]:
    """What a record keeps of the scores against a truth."""
    return {
        "figures": dict(evaluation),
        "classes": evaluation.classes,
        "members": {name: member["SA"] for name, member in evaluation.members.items()},
        "match": list(evaluation.match.items()),
        "notes": evaluation.notes,
    }


def write_record(folder: Path, record: Mapping[str, Any]) -> None:
    """Write strict JSON, with null for an undefined figure."""
    text = json.dumps(_plain(record), indent=2, allow_nan=False)
    (folder / RECORD).write_text(text + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def folder_of(path: AnyPath) -> Path:
    """The folder of a saved run, given it or its ``run.json``."""
    path = absolute(path)
    return path.parent if path.name == RECORD else path


def is_result(path: AnyPath) -> bool:
    """Whether ``path`` is a saved run's folder or its ``run.json``, of whatever version."""
    try:
        return bool(json.loads((folder_of(path) / RECORD).read_bytes())["format"] == FORMAT)
    except (OSError, ValueError, LookupError, TypeError):
        return False


@contextmanager
def open_record(path: AnyPath) -> Iterator[dict[str, Any]]:
    """The record in a folder or a file. What the block finds amiss in it is reported as damage."""
    file = path / RECORD if (path := absolute(path)).is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(f"There is no {file}; give the folder of one saved run.")
    try:
        record = json.loads(file.read_bytes())
        if record["format"] != FORMAT:
            raise Unusable(f"{file} is not from napari-quorum; give the folder of a saved run.")
        if record["format_version"] > FORMAT_VERSION:
            raise Unusable(f"{file} was saved by a newer napari-quorum; upgrade to open it.")
        yield record
    except Unusable:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise Unusable(
            f"{file} is not a sound record of a run ({cause.rstrip('.')}); correct it, or save "
            "the run again."
        ) from error


def load_settings(path: AnyPath) -> Settings:
    """The settings of a saved run, to apply to other scans."""
    with open_record(path) as record:
        return Settings.from_dict(record["settings"])


def map_files(members: Mapping[str, Any], storage: str) -> dict[str, str]:
    """Where each map lies in the folder, by its key: one of `MAPS`, or ``members/<name>``."""
    stems = {key: key for key in MAPS}
    for name, stem in zip(members, safe_names(members), strict=True):
        stems[f"members/{name}"] = f"members/{stem}"
    return {key: stem + SUFFIXES[storage] for key, stem in stems.items()}


def own_files(record: Mapping[str, Any]) -> list[str]:
    """Everything that saving the run wrote, relative to its folder."""
    return [RECORD, PATTERNS, REPORT, *map_files(record["members"], record["storage"]).values()]
