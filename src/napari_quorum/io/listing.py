"""List the files of a Zarr store. One of 1 TB has millions, so a cluster's workers list those."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_quorum.core.chunks import compute

MANY_FOLDERS = 1024
"""If a store has this many folders at one depth, they are listed by Dask tasks."""
_N_TASKS = 16

Describe = Callable[[str, os.stat_result], str | None]
"""Makes a file's text from its path in the store and its status. None leaves the file out."""


class Listing(NamedTuple):
    """What is known about some files without reading them."""

    text: bytes
    """The files' descriptions, one after the other, in the order of their sorted paths."""
    n_files: int
    n_bytes: int


def walk(root: Path, folder: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path from ``root`` and the status of each file in a folder, in sorted order."""
    return _files(root, _entries(root, folder))


def list_files(root: Path, describe: Describe) -> Listing:
    """Describe all files under a folder. A folder that does not exist has none."""
    entries = _entries(root, "")
    while 0 < (n_folders := sum(map(_is_folder, entries))) < MANY_FOLDERS:
        entries = [x for e in entries for x in (_entries(root, e) if _is_folder(e) else [e])]
    if not n_folders:
        return _list(root, entries, describe)
    from dask.delayed import delayed

    size = -(-len(entries) // _N_TASKS)
    batches = (entries[start : start + size] for start in range(0, len(entries), size))
    parts = compute(*(delayed(partial(_list, root, each, describe))() for each in batches))
    texts, counts, sizes = zip(*parts, strict=True)
    return Listing(b"".join(texts), sum(counts), sum(sizes))


def _list(root: Path, entries: Sequence[str], describe: Describe) -> Listing:
    if entries and not root.is_dir():
        raise unreachable(root)
    texts, n_bytes = [], 0
    for name, status in _files(root, entries):
        if (text := describe(name, status)) is not None:
            texts.append(text)
            n_bytes += status.st_size
    return Listing("".join(texts).encode(), len(texts), n_bytes)


def unreachable(root: Path) -> FileNotFoundError:
    """Make the error for a store that a task does not find."""
    return FileNotFoundError(
        f"{root} is gone, or a worker cannot reach it; on a cluster, use a file system that all "
        "workers share."
    )


def _files(root: Path, entries: Sequence[str]) -> Iterator[tuple[str, os.stat_result]]:
    for entry in entries:
        if _is_folder(entry):
            yield from walk(root, entry)
        else:
            yield entry, os.stat(f"{root}/{entry}")  # noqa: PTH116 (a Path is several times slower)


def _entries(root: Path, folder: str) -> list[str]:
    """List one folder by paths from ``root``. The path of a folder ends in a slash."""
    try:
        with os.scandir(f"{root}/{folder}") as found:
            # As in pathlib, the order ignores case on Windows, and a link to a folder is skipped.
            entries = sorted(found, key=lambda entry: os.path.normcase(entry.name))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return [
        folder + entry.name + ("" if entry.is_file() else "/")
        for entry in entries
        if entry.is_file() or entry.is_dir(follow_symlinks=False)
    ]


def _is_folder(entry: str) -> bool:
    return entry.endswith("/")
