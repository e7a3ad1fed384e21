"""Find out whether the files of a saved run have been edited or damaged since the save."""

import hashlib
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.analysis.whole import MAX_WHOLE_VOXELS
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.patterns import Patterns, merge_patterns
from napari_quorum.io.listing import list_files, walk
from napari_quorum.store.maps import dtype_of, read_map, read_patterns, vote_keys
from napari_quorum.store.record import RECORD, Record, map_files

_MOST_HASHED = 2**28
"""In bytes. Of a larger Zarr map only the chunks' names and sizes are hashed, for speed."""


class Changes(NamedTuple):
    """The keys of the maps that were edited, and of those that are damaged."""

    edited: list[str]
    damaged: dict[str, str]
    """With the cause of each."""


def checksum(path: Path) -> dict[str, Any]:
    """The checksum of a map's file or Zarr folder. It does not change when the run is copied."""
    if not path.is_dir():
        return {"sha256": hashlib.sha256(path.read_bytes()).hexdigest(), "files": 1}
    listing = list_files(path, _describe)
    if listing.n_bytes > _MOST_HASHED:
        return {"sha256": hashlib.sha256(listing.text).hexdigest(), "files": listing.n_files}
    digest = hashlib.sha256()
    for name, status in walk(path):
        if text := _describe(name, status):
            digest.update(text.encode())
            digest.update((path / name).read_bytes())
    return {"sha256": digest.hexdigest(), "files": listing.n_files}


def _describe(name: str, status: os.stat_result) -> str | None:
    """Hidden files, which file managers leave behind, do not count."""
    return None if name.rpartition("/")[2].startswith(".") else f"{name!a} {status.st_size}"


def _count_files(path: Path) -> int:
    return list_files(path, _describe).n_files


def find_changes(folder: Path, record: Record, *, quickly: bool = False) -> Changes:
    """Compare the maps with the record. With ``quickly``, the large maps of floats are skipped."""
    paths = {key: folder / file for key, file in map_files(record).items()}
    votes = vote_keys(record["members"])
    damaged = {key: f"{path} is missing" for key, path in paths.items() if not path.exists()}
    suspects = [
        key for key in paths if key not in damaged and not (quickly and dtype_of(key).kind == "f")
    ]
    if has_checksums := all(record["maps"].values()):
        found = {key: checksum(paths[key]) for key in suspects}
        suspects = [key for key in suspects if found[key] != record["maps"][key]]
        for key in suspects:
            if found[key]["files"] < record["maps"][key]["files"]:
                damaged[key] = f"{paths[key]} has lost chunks"
    elif quickly or math.prod(record["grid"]["shape"]) > MAX_WHOLE_VOXELS:
        saved = (folder / RECORD).stat().st_mtime
        entries = (entry for key in suspects for entry in (paths[key], *paths[key].rglob("*")))
        if all(entry.stat().st_mtime <= saved for entry in entries):
            suspects = []
    maps = {}
    for key in suspects:
        try:
            if is_lazy(data := read_map(folder, record, key)):
                compute(data.max())  # a damaged chunk shows only when it is read
            maps[key] = data
        except PermissionError:
            raise
        except OSError as error:
            damaged[key] = str(error).partition(";")[0]
    edited = [key for key in maps if key not in damaged]
    if edited and not has_checksums:
        edited = _recount(folder, record, maps)
        for key in edited if record["storage"] == "ome-zarr" else ():
            # Every label map had a chunk wherever the mask has a voxel.
            if key not in votes or _count_files(paths[key]) < _count_files(paths["regions"]):
                damaged[key] = f"{paths[key]} has lost chunks"
    return Changes([key for key in edited if key not in damaged], damaged)


def _recount(folder: Path, record: Record, maps: dict[str, Array]) -> list[str]:
    """Format 1 has no checksums. Find its edited maps by counting their voxels again."""
    keys, saved = vote_keys(record["members"]), read_patterns(folder)
    held = [key for key in keys if key in maps]
    now = count_patterns([maps[key].astype(np.uint8) for key in held]) if held else saved

    def differ(*some: str) -> bool:
        tables = (
            merge_patterns([Patterns(table.votes[:, list(map(order.index, some))], table.counts)])
            for table, order in ((saved, keys), (now, held))
        )
        return not all(map(np.array_equal, *tables))

    changed = [key for key in held if key != "labels" and differ(key)]
    if "labels" in held and differ(*(key for key in held if key not in changed)):
        changed.append("labels")
    for key, figure in (("regions", "N"), ("diversity", "DA")):
        if key in maps and int(np.count_nonzero(maps[key])) != record["metrics"][figure]:
            changed.append(key)
    return changed
