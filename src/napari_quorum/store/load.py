"""Read a saved run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from napari_quorum.analysis.quality import FLAGS
from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.classifiers import Classifier
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid
from napari_quorum.engine.members import Assumptions
from napari_quorum.engine.settings import Settings
from napari_quorum.ensemble.diversity import CORRECTED
from napari_quorum.io.atomic import restore
from napari_quorum.io.errors import Unusable
from napari_quorum.io.names import AnyPath
from napari_quorum.io.read import clean_labels, load
from napari_quorum.results.corrections import read_structure_codes
from napari_quorum.results.derived import PATTERN_COUNTS, STRUCTURES
from napari_quorum.results.member import FullEnsemble, Member
from napari_quorum.results.mni import MNI_FIT
from napari_quorum.results.origin import Origin
from napari_quorum.results.run import Run
from napari_quorum.results.structure_votes import STRUCTURE_DIVERSITY
from napari_quorum.store.anatomy import read_anatomy, read_mni_fit
from napari_quorum.store.changes import checksum, find_changes
from napari_quorum.store.edits import edit_note, with_edits
from napari_quorum.store.maps import (
    MEMBERSHIP_CONSENSUS,
    NEVER_LOADED,
    STRUCTURE_CORRECTIONS,
    dtype_of,
    gather,
    read_map,
    read_patterns,
)
from napari_quorum.store.older_formats import upgrade_maps
from napari_quorum.store.record import (
    LEFT_OUT,
    MEMBERS,
    RECORD,
    Record,
    folder_of,
    map_files,
    open_record,
)

_R = TypeVar("_R", bound=Run)


def load_run(path: AnyPath, kind: type[_R]) -> _R:
    """Load the run in a folder as an instance of ``kind``. Maps in OME-Zarr stay lazy."""
    folder = folder_of(path)
    while True:  # until no save has replaced the folder during the reading
        before = _version(folder)
        try:
            result = _read_run(folder, kind, before)
        except (OSError, ValueError):
            if _version(folder) == before:
                raise
        else:
            if _version(folder) == before:
                return result


def with_current_files(result: _R) -> _R:
    """Refresh a lazy result whose folder has been saved again since it was loaded.

    Such a result reads its maps from the files in that folder. A save writes the corrected state
    into those files, and moves what the corrections hide to other files.
    """
    folder = result.origin.folder
    if not result.is_lazy or folder is None or _version(folder) == result.origin.version:
        return result
    now = load_run(folder, Run)
    result = replace(
        result, saved_maps=now.saved_maps, uncorrected_outliers=now.uncorrected_outliers
    )
    return result.with_corrections(result.corrections)


def _version(folder: Path) -> object:
    """A value that changes with each save. An interrupted save is rolled back first."""
    restore(folder)
    try:
        status = (folder / RECORD).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _read_run(folder: Path, kind: type[_R], version: object) -> _R:
    with open_record(folder) as record:
        settings, files = Settings.from_dict(record["settings"]), map_files(record)
        edited, damaged = find_changes(folder, record)
        for cause in damaged.values():
            raise OSError(f"{cause}; restore it, or run again.")
        keys = [key for key in files if key not in NEVER_LOADED]
        reading = [partial(_read, folder, record, key, key in edited) for key in keys]
        flat = dict(zip(keys, in_threads(reading), strict=True))
        anatomy, lookups = read_anatomy(folder, record)
        read_members = partial(_members, flat, lookups)
        members = read_members(record["members"], settings, MEMBERS)
        result = kind(
            **gather(flat),
            members=members,
            full_ensemble=_full_ensemble(record, members, read_members),
            settings=settings,
            grid=Grid.from_dict(record["grid"]),
            anatomy=anatomy,
            name=folder.name,
            class_names=tuple(record["class_names"]),
            notes=(*record["notes"], *(edit_note(key, files[key]) for key in edited)),
            patterns=read_patterns(folder),
            channels=tuple(record["channels"]),
            is_masked=record["is_masked"],
        )
        result.store(MNI_FIT, read_mni_fit(folder, record))
    result = upgrade_maps(result, record["format_version"])
    result.store(STRUCTURES, flat.get("structures"))
    result.store(STRUCTURE_DIVERSITY, flat.get("structure_diversity"))
    result.store(FLAGS, tuple(record["flags"]))
    as_saved, result = result, with_edits(result, edited)
    origin = Origin(
        **{key: record[key] for key in ("scan", "job", "truth", "quality")},
        evaluation=record["evaluation"] if result is as_saved else None,
        settings=settings,
        patterns=result.derived(PATTERN_COUNTS),
        is_lean=record["lean"],
        is_tiff=record["storage"] == "ome-tiff",
        edits={key: checksum(folder / files[key]) for key in edited},
        folder=folder,
        version=version,
    )
    return replace(result, origin=origin)


def load_pyramids(path: AnyPath) -> dict[str, list[Array]]:
    """Each map's pyramid levels, finest first. NIfTI maps and edited runs have no pyramids."""
    with open_record(folder := folder_of(path)) as record:
        if record["storage"] != "ome-zarr" or find_changes(folder, record, quickly=True).edited:
            return {}
        volumes = {key: load(folder / file) for key, file in map_files(record).items()}
    return {key: [volume.data, *volume.coarser] for key, volume in volumes.items()}


def _read(folder: Path, record: Record, key: str, is_edited: bool) -> Array:
    """Read one map, and check that its labels are valid."""
    data, dtype = read_map(folder, record, key), dtype_of(key)
    if is_edited and key in ("structures", STRUCTURE_CORRECTIONS):
        role = f"edited map {folder / map_files(record)[key]}"
        try:
            return read_structure_codes(data, Grid.from_dict(record["grid"]), role)
        except ValueError as error:  # otherwise it would be reported as damage to the record
            raise Unusable(str(error)) from error
    # The kernels use labels as indices without checking bounds, so a wrong label is unsafe.
    if dtype.kind != "f" and (is_edited or not is_lazy(data)):
        highest = {"regions": CORRECTED}.get(key, np.iinfo(dtype.name).max)
        if key in ("labels", MEMBERSHIP_CONSENSUS) or key.startswith((MEMBERS, LEFT_OUT)):
            highest = len(record["class_names"])
        data = clean_labels(data)
        is_whole = data.dtype.kind != "f" or (data == data.round()).all()
        low, high, is_whole = compute(data.min(), data.max(), is_whole)
        if not (is_whole and 0 <= low <= high <= highest):
            raise Unusable(
                f"{folder / map_files(record)[key]} was edited, and holds values from {low:g} to "
                f"{high:g}; use only the whole numbers from 0 to {highest}."
            )
    return data.astype(dtype, copy=False)


def _full_ensemble(
    record: Record, voting: dict[str, Member], read_members: Callable[..., dict[str, Member]]
) -> FullEnsemble | None:
    """The ensemble as it was before a reviewer left members out, if any were."""
    if not (full := record["full_ensemble"]):
        return None
    settings = Settings.from_dict(full["settings"])
    members = voting | read_members(full["left_out"], settings, LEFT_OUT)
    return FullEnsemble({name: members[name] for name in settings.members}, settings)


def _members(
    flat: dict[str, Array],
    lookups: dict[str, StructureLookup],
    reports: Record,
    settings: Settings,
    prefix: str,
) -> dict[str, Member]:
    return {
        name: _member(
            flat[prefix + name], settings.classifiers.get(name), report, lookups.get(name)
        )
        for name, report in reports.items()
    }


def _member(
    labels: Array, classifier: Classifier | None, report: Record, lookup: StructureLookup | None
) -> Member:
    return Member(
        labels=labels,
        classifier=classifier,
        centers=report["centers"] and np.array(report["centers"], float),
        sweeps=report["sweeps"],
        stop_reason=report["stop_reason"],
        flags=tuple(report["flags"]),
        label_values=report["label_values"] and dict(report["label_values"]),
        assumptions=Assumptions(**own) if (own := report["assumptions"]) else None,
        structure_lookup=lookup,
    )
