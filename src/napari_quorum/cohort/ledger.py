"""``study.json``: what a study knows of each scan besides its result. It holds no path."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from napari_quorum.io.atomic import staged

LEDGER, _FORMAT = "study.json", "napari-quorum study"
FINGERPRINT = "fingerprint"
"""In an entry, that of the scan that was reviewed."""

Ledger: TypeAlias = dict[str, dict[str, Any]]
"""By the scan's name: a hash of its ``place``, the ``error`` that stopped it, and its review."""


def read_ledger(out: Path) -> Ledger:
    """The entries; none for a new study, or one of version 0.1.0."""
    try:
        content = json.loads((out / LEDGER).read_bytes())
        if content["format"] == _FORMAT:
            return {name: dict(entry) for name, entry in content["scans"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FileExistsError(
        f"{out / LEDGER} is damaged, or not from an earlier run; restore it, move it, or use "
        "another folder."
    )


def without_folders(error: str, paths: Iterable[Path]) -> str:
    """An error for a study's files, which are shared: of ``paths`` it keeps the last name."""
    folders = {one.parent for path in paths for one in (path, path.resolve())}
    for folder in sorted(folders, key=lambda one: -len(one.parts)):
        if folder != folder.parent:
            error = error.replace(f"{folder}{os.sep}", "")
    return error


def review_of(entry: dict[str, Any], scan: str | None) -> dict[str, Any]:
    """The verdict and the comment. Those of a scan that another has replaced become a comment."""
    review = {key: entry.get(key) for key in ("verdict", "comment")}
    if scan and entry.get(FINGERPRINT, scan) != scan and any(review.values()):
        said = "; ".join(filter(None, review.values()))
        return {"verdict": None, "comment": f"Of an earlier scan: {said}"}
    return review


@contextmanager
def editing(out: Path) -> Iterator[Ledger]:
    """The entries, to be changed in place. Other commands wait their turn."""
    with staged(out / LEDGER) as draft:
        yield (entries := read_ledger(out))
        text = json.dumps({"format": _FORMAT, "scans": entries}, indent=1, sort_keys=True)
        draft.write_text(text + "\n", encoding="utf-8")
