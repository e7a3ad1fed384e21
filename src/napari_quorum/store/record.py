"""The record of a saved run, ``run.json``. Reading it imports neither Numba nor Dask."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from napari_quorum.engine.settings import Settings
from napari_quorum.io.errors import Unusable
from napari_quorum.io.names import AnyPath, absolute, safe_names
from napari_quorum.parameters import values_of
from napari_quorum.store.older_formats import upgrade_record

if TYPE_CHECKING:
    from napari_quorum.analysis.evaluation import Evaluation
    from napari_quorum.results.member import Member
    from napari_quorum.results.run import Run

FORMAT, FORMAT_VERSION = "napari-quorum result", 3
RECORD, PATTERNS, REPORT = "run.json", "patterns.npz", "report.png"
SLICES = "slices.jpg"
"""The slices that a study's page shows. Unlike the other files, a run may lack it."""
SUFFIXES = {"nifti": ".nii.gz", "ome-zarr": ".ome.zarr", "ome-tiff": ".ome.tif"}
"""The file suffix of the maps, for each value of the record's ``storage``."""
TRANSFORM, PARCEL_LOOKUP = "transform.npz", "parcel_lookup.npz.gz"
MEMBER_LOOKUPS = "member_structures.npz.gz"
"""The members' own tables of structures. They have the cells of the consensus's table."""
MEMBERS = "members/"
"""The prefix of the key of a member's map."""
LEFT_OUT = "left_out/"
"""The prefix for a member that a reviewer has left out."""

Record: TypeAlias = Mapping[str, Any]


def describe(result: "Run") -> dict[str, Any]:
    """Make the record of a result. For privacy, it holds neither the scan's name nor its path."""
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": version("napari-quorum"),
        "settings": result.settings.to_dict(),
        "theta": result.theta,
        "channels": name_channels(result.channels, result.name),
        "contrast": result.contrast,
        "anatomy": result.anatomy and result.anatomy.to_dict(),
        "is_masked": result.is_masked,
        "class_names": result.class_names,
        "notes": result.notes,
        "metrics": result.metrics,
        "volumes": {name: volume._asdict() for name, volume in result.volumes.items()},
        "members": {name: _describe_member(member) for name, member in result.members.items()},
        "full_ensemble": _describe_full_ensemble(result),
        "grid": result.grid.to_dict(),
    }


def _describe_full_ensemble(result: "Run") -> dict[str, Any] | None:
    if result.full_ensemble is None:
        return None
    left_out = {name: _describe_member(member) for name, member in result.left_out.items()}
    return {"settings": result.full_ensemble.settings.to_dict(), "left_out": left_out}


def measure(result: "Run", lean: bool) -> dict[str, Any]:
    """Make the part of the record that needs a pass over the maps: the further volumes."""
    from napari_quorum.analysis.lesions import lesions_of
    from napari_quorum.analysis.whole import is_large

    has_count = result.has_lesion_class and not is_large(result.labels)
    return {
        "fraction_volumes": {} if lean else result.fraction_volumes,
        **{
            key: {name: volume._asdict() for name, volume in getattr(result, key).items()}
            for key in ("structure_volumes", "lobe_volumes", "parcel_volumes")
        },
        "icv_ml": result.icv_ml,
        "lesion_count": len(lesions_of(result)) if has_count else None,
        "outliers_ml": result.outliers_ml,
    }


def name_channels(channels: Sequence[str], name: str) -> list[str]:
    """Name the channels without revealing the patient.

    The first channel is called "scan". The others lose every word that they share with its name or
    with the run's ``name``.
    """
    private = " ".join([name, *channels[:1]]) if channels[:1] != ("scan",) else ""
    names = ["scan"][: len(channels)]
    for channel in channels[1:]:
        words = [word for word in _words(channel) if not _is_part(word, private)]
        names.append("_".join(words) or f"channel_{len(names) + 1}")
    return names


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _is_part(word: str, name: str) -> bool:
    """Four letters in common count too, as words are often joined: smitht1 and smitht2."""
    word, words = word.casefold(), [own.casefold() for own in _words(name)]
    pieces = (word[i : i + 4] for i in range(len(word) - 3))
    return word in words or any(piece in name.casefold() for piece in pieces)


def _describe_member(member: "Member") -> dict[str, Any]:
    return {
        "centers": member.centers,
        "sweeps": member.sweeps,
        "stop_reason": member.stop_reason,
        "flags": member.flags,
        "assumptions": member.assumptions and values_of(member.assumptions),
        "label_values": member.label_values and list(member.label_values.items()),
    }


def describe_evaluation(evaluation: "Evaluation") -> dict[str, Any]:
    """The part of an evaluation that the record keeps."""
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
    """The folder of a saved run, given the folder itself or its ``run.json``."""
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
    """Read the record in a folder or a file, and bring it to the present format.

    If the ``with`` block fails on a missing or wrong entry, that is reported as a damaged record.
    """
    file = path / RECORD if (path := absolute(path)).is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(f"There is no {file}; give the folder of one saved run.")
    try:
        record = json.loads(file.read_bytes())
        if record["format"] != FORMAT:
            raise Unusable(f"{file} is not from napari-quorum; give the folder of a saved run.")
        if record["format_version"] > FORMAT_VERSION:
            raise Unusable(f"{file} was saved by a newer napari-quorum; upgrade to open it.")
        yield upgrade_record(record)
    except Unusable:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise Unusable(
            f"{file} is not a valid record of a run ({cause.rstrip('.')}); correct it, or save "
            "the run again."
        ) from error


def load_settings(path: AnyPath) -> Settings:
    """Read the settings of a saved run, in order to apply them to other scans.

    Parameters
    ----------
    path
        The run's folder, or its ``run.json``.

    Returns
    -------
    Settings
        The options of that run, with the mode and the number of classes that it used.

    Examples
    --------
    >>> folder = nq.segment(nq.samples.phantom_2d().image, 4, members=["fcm"]).save("first")
    >>> other = nq.samples.phantom_2d(seed=1).image
    >>> nq.segment(other, settings=nq.load_settings(folder)).n_classes
    4
    """
    with open_record(path) as record:
        return Settings.from_dict(record["settings"])


def file_names(keys: Iterable[str], storage: str) -> dict[str, str]:
    """Choose a safe file name for each map. A key may name a subfolder, as in "members/fcm"."""
    groups: dict[str, list[str]] = {}
    for key in keys:
        groups.setdefault(key[: key.find("/") + 1], []).append(key)
    files: dict[str, str] = {}
    for group, own in groups.items():
        folder = group and f"{safe_names([group[:-1]])[0]}/"
        stems = safe_names(key.removeprefix(group) for key in own)
        files |= {k: folder + s + SUFFIXES[storage] for k, s in zip(own, stems, strict=True)}
    return files


def map_files(record: Record) -> dict[str, str]:
    """The file of each map of a saved run, relative to its folder."""
    return file_names(record["maps"], record["storage"])


def color_files(has_structures: bool) -> dict[str, tuple[str, str]]:
    """The colour tables of each label map: that for ITK-SNAP, and that for 3D Slicer."""
    keys = ("labels", "structures", "parcels") if has_structures else ("labels",)
    return {key: (f"colors/{key}.label", f"colors/{key}.ctbl") for key in keys}


def structure_lookup_file(format_version: int = FORMAT_VERSION) -> str:
    """The file of the consensus's table of structures."""
    return "parcels.npz" if format_version == 2 else "structure_lookup.npz.gz"


def own_files(record: Record) -> list[str]:
    """All files that the save wrote, relative to the run's folder."""
    optional = {structure_lookup_file(record["format_version"]): record["anatomy"]}
    optional |= dict.fromkeys((TRANSFORM, PARCEL_LOOKUP), "parcels" in record["maps"])
    optional[MEMBER_LOOKUPS] = record["member_lookups"]
    arrays = [file for file, is_saved in optional.items() if is_saved]
    if record["format_version"] >= 3:
        arrays += [file for pair in color_files(bool(record["anatomy"])).values() for file in pair]
    return [RECORD, PATTERNS, REPORT, SLICES, *arrays, *map_files(record).values()]
