"""The names and locations of a study's files."""

import json
from codecs import BOM_UTF8
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from napari_quorum.cohort.bids import DESCRIPTION
from napari_quorum.io.atomic import locked, restore
from napari_quorum.store.record import PATTERNS, RECORD

PROGRAM = "napari-quorum"
TABLE, PAGE, LEDGER = "metrics.csv", "index.html", "study.json"
VOLUMES = "volumes.csv"
BIDS_RUNS = "sourcedata"
"""The folder of a BIDS study's saved runs. pybids ignores .bidsignore, but it skips this folder."""


def has_table(out: Path) -> bool:
    """Whether ``out`` holds a study's table, of any version."""
    return _starts_with(out / TABLE, b"scan,status")


def may_write_volumes(out: Path) -> bool:
    """Whether the short table's name is free or ours. In an older study, it may be a user's."""
    return not (out / VOLUMES).exists() or _starts_with(out / VOLUMES, b"scan,subject,session")


def _starts_with(table: Path, header: bytes) -> bool:
    return table.is_file() and table.read_bytes().lstrip(BOM_UTF8).startswith(header)


def is_derivative(out: Path) -> bool:
    """Whether ``out`` is a BIDS derivative that this program made."""
    with suppress(OSError, LookupError, TypeError):
        content = (out / DESCRIPTION).read_bytes()
        try:
            return bool(json.loads(content)["GeneratedBy"][0]["Name"] == PROGRAM)
        except ValueError:  # users are meant to edit this file, and may break its JSON
            return PROGRAM.encode() in content
    return False


def run_folder(out: Path, name: str) -> Path:
    """The folder that holds a scan's saved run, or that will hold it."""
    restore(out / name)
    # In a BIDS study of version 0.2.0, the run is directly in ``out`` until a command moves it.
    return out / name if _is_run(out / name) or not is_derivative(out) else out / BIDS_RUNS / name


def run_folders(out: Path) -> dict[str, Path]:
    """The folder of each saved run, by the scan's name."""
    parents = [out / BIDS_RUNS, out] if is_derivative(out) else [out]
    return {one.name: one for parent in parents for one in parent.glob("[!.]*/") if _is_run(one)}


def _is_run(folder: Path) -> bool:
    return (folder / RECORD).exists() or (folder / PATTERNS).exists()


def move_run(folder: Path, target: Path) -> None:
    """Move a saved run, after waiting for any save of it to finish."""
    with locked(folder):
        if folder.exists():  # another command may have moved it in the meantime
            target.parent.mkdir(exist_ok=True)
            folder.rename(target)


def scan_lock(out: Path, name: str) -> AbstractContextManager[object]:
    """The lock to hold from reading a scan's result until its new one is saved and exported."""
    return locked(Path(f"{out / name}.scan"), any_thread=True)
