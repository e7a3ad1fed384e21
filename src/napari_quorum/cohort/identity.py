"""Tell whether a saved result has changed.

`identify` gives a result an id from its contents. A row, a QC image, the derivatives and a verdict
each belong to one id. `file_stamps` is much cheaper, and says when the id must be computed again.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from napari_quorum.store.changes import checksum, find_changes
from napari_quorum.store.record import RECORD, Record, map_files

_NOT_COUNTED = (
    "gain",
    "corrected",
    "mask",
    "parcels",
    "uncertainty",
    "structure_diversity",
    "under_corrections",
)
"""No value in the table is read from these maps, so they are not part of the id."""
_LARGE = ("fractions", "diversity")
"""To open a study quickly, these maps are read only if they are newer than the record."""


class Identity(NamedTuple):
    """The present state of a result's folder."""

    id: str
    is_edited: bool
    """Whether a map has changed since the save, so that the record's numbers are out of date."""


def identify(folder: Path, record: Record) -> Identity:
    """Hash the scan's fingerprint, the settings, and the maps that the table depends on.

    The id stays the same when the folder is moved, and changes when one of those maps is edited.
    """
    saved_at, recorded = (folder / RECORD).stat().st_mtime_ns, record["maps"]
    has_checksums = all(recorded.values())
    sums, is_edited = {}, False
    for key, file in map_files(record).items():
        path, kind = folder / file, key.partition("/")[0]
        if not path.exists():
            is_edited = True
        elif kind in _LARGE and has_checksums and path.stat().st_mtime_ns <= saved_at:
            sums[key] = recorded[key]
        elif kind not in _NOT_COUNTED:
            sums[key] = checksum(path)
            is_edited |= has_checksums and sums[key] != recorded[key]
    if not has_checksums:  # then only the contents of the maps can show an edit
        is_edited = any(find_changes(folder, record, quickly=True))
    text = json.dumps([record["scan"], record["settings"], sums], sort_keys=True)
    return Identity(hashlib.sha256(text.encode()).hexdigest(), is_edited)


def file_stamps(folder: Path | str, depth: int = 2) -> frozenset[object]:
    """The path, time, size and inode of each file. Any save or edit of a run changes one."""
    stamps: set[object] = set()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if depth > 1 and entry.is_dir():
                stamps |= file_stamps(entry.path, depth - 1)
            else:
                status = entry.stat(follow_symlinks=False)
                stamps.add((entry.path, status.st_mtime_ns, status.st_size, status.st_ino))
    return frozenset(stamps)
