"""Where the files of a study lie."""

import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from napari_quorum.cohort.bids import DESCRIPTION
from napari_quorum.io.atomic import locked, restore
from napari_quorum.store.record import PATTERNS, RECORD

PROGRAM = "napari-quorum"
TABLE, CHART, PAGE, LEDGER = "metrics.csv", "ranking.png", "index.html", "study.json"
BIDS_RUNS = "sourcedata"
"""Holds the saved runs of a BIDS study. pybids reads no .bidsignore, but it skips this folder."""


def is_derivative(out: Path) -> bool:
    """Whether ``out`` is a BIDS data set of our making."""
    with suppress(OSError, LookupError, TypeError):
        content = (out / DESCRIPTION).read_bytes()
        try:
            return bool(json.loads(content)["GeneratedBy"][0]["Name"] == PROGRAM)
        except ValueError:  # BIDS asks users to add to the file, and a comma may slip
            return PROGRAM.encode() in content
    return False


def run_folder(out: Path, name: str) -> Path:
    """The folder that holds a scan's saved run, or that will hold it."""
    restore(out / name)
    # Version 0.2.0 kept the runs of a BIDS study directly in its folder.
    return out / name if _is_run(out / name) or not is_derivative(out) else out / BIDS_RUNS / name


def run_folders(out: Path) -> dict[str, Path]:
    """The folder of each saved run, by the scan's name."""
    parents = [out / BIDS_RUNS, out] if is_derivative(out) else [out]
    return {one.name: one for parent in parents for one in parent.glob("[!.]*/") if _is_run(one)}


def _is_run(folder: Path) -> bool:
    return (folder / RECORD).exists() or (folder / PATTERNS).exists()


def move_run(folder: Path, target: Path) -> None:
    """Move a saved run, once no save of it is under way."""
    with locked(folder):
        if folder.exists():  # or another command has just moved it
            target.parent.mkdir(exist_ok=True)
            folder.rename(target)


def scan_lock(out: Path, name: str) -> AbstractContextManager[object]:
    """Held from reading a scan's result until what was made of it is saved and exported."""
    return locked(Path(f"{out / name}.scan"))
