"""Protect what is already in the folder that a result is saved to."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from napari_quorum.classifiers import unused_name
from napari_quorum.core.chunks import compute
from napari_quorum.io.atomic import protect, restore
from napari_quorum.io.names import AnyPath, split_name
from napari_quorum.results.run import Run
from napari_quorum.store.changes import checksum, find_changes
from napari_quorum.store.maps import STRUCTURE_CORRECTIONS, flatten, read_map
from napari_quorum.store.record import (
    PATTERNS,
    RECORD,
    is_result,
    map_files,
    open_record,
    own_files,
)

_HELD_BY = {
    "labels": "corrections",
    "corrections": "corrections",
    "structures": STRUCTURE_CORRECTIONS,
}
"""For a map that was edited elsewhere, the map of corrections that holds the edit once loaded."""


def check_destination(folder: Path, overwrite: bool, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Refuse a folder where saving would lose something."""
    restore(real := folder.resolve())
    if is_result(folder) and folder.is_dir():
        if not overwrite:
            raise FileExistsError(
                f"{folder} holds an earlier result; choose another folder, or replace it with "
                "--overwrite (overwrite=True in Python)."
            )
        with open_record(folder) as earlier:
            protect(inputs, [folder / file for file in own_files(earlier)])
    elif (folder / PATTERNS).exists():
        raise FileExistsError(
            f"{folder} holds a result whose {RECORD} is missing or damaged, so its files cannot be "
            "told from yours; restore that file, or move the folder away."
        )
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} holds other data; choose a new or an empty folder.")
    else:
        protect(inputs, [folder])
    if Path.cwd().is_relative_to(real) or os.path.ismount(real):
        raise OSError(
            f"{folder} is the working folder or a mount point, and a result takes the place of "
            "its folder; name a new folder."
        )


def check_edits(folder: Path, result: Run, lean: bool) -> None:
    """Refuse to replace an edited map, unless the new result contains the edit."""
    if not is_result(folder):
        return
    with open_record(folder) as earlier:
        files, seen = map_files(earlier), result.origin.edits
        edited = find_changes(folder, earlier).edited
        maps = flatten(result, lean) if edited else {}
        for key in edited:
            path, ours = folder / files[key], maps.get(key)
            if _HELD_BY.get(key) in maps and seen.get(key) == checksum(path):
                continue  # loading turned the edit into corrections
            theirs = read_map(folder, earlier, key)
            if (
                ours is None
                or ours.shape != theirs.shape
                or (abs(1.0 * theirs - ours) > 0.05).any()
            ):
                raise FileExistsError(
                    f"{path} was edited, and saving here would lose the edit; choose another "
                    "folder, or first move that file away or rename it."
                )


def keep_users_files(folder: Path, draft: Path) -> None:
    """Copy the files that a user added to the earlier result's folder, such as notes."""
    with open_record(folder) as earlier:
        replaced = {folder / file for file in own_files(earlier)}
    shared = {file.parent for file in replaced}

    def skip(parent: str, names: list[str]) -> list[str]:
        added = [path for name in names if (path := Path(parent, name)) not in replaced]
        for path in added:
            if path not in shared and (draft / path.relative_to(folder)).exists():
                raise FileExistsError(f"{path} is not part of the earlier result; move it away.")
        return [name for name in names if Path(parent, name) in replaced]

    shutil.copytree(folder, draft, symlinks=True, ignore=skip, dirs_exist_ok=True)
    for emptied in shared - {folder}:
        with suppress(OSError):
            (draft / emptied.name).rmdir()


def keep_corrections(folder: Path, draft: Path, result: Run, revises: bool) -> None:
    """Copy the earlier result's corrections under another name, unless ``result`` holds them all.

    No copy is made if the result ``revises`` the earlier one and has the same classes, because the
    missing corrections were then taken back on purpose.
    """
    with open_record(folder) as earlier:
        files, same_classes = (
            map_files(earlier),
            tuple(earlier["class_names"]) == result.class_names,
        )
    if revises and same_classes:
        return
    for key in files.keys() & {"corrections", STRUCTURE_CORRECTIONS}:
        if not (old := folder / files[key]).exists():
            continue
        with suppress(OSError, ValueError):  # if the maps cannot be compared, a copy is kept
            theirs, ours = read_map(folder, earlier, key), getattr(result, key)
            is_lost = (theirs != 0) & (theirs != (0 if ours is None else ours))
            if not compute(is_lost.any())[0]:
                continue
        name = unused_name(f"earlier_{key}", [split_name(one)[0] for one in draft.iterdir()])
        copy = shutil.copytree if old.is_dir() else shutil.copy2
        copy(old, draft / files[key].replace(key, name))
