"""Find the row that a scan has had before, where its name does not settle that.

A scan that has moved is known by its contents and its name, and one that was replaced by its path.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from napari_quorum.cohort.bids import bids_name
from napari_quorum.cohort.jobs import Job, fingerprint_if_readable
from napari_quorum.cohort.ledger import Ledger
from napari_quorum.io.names import safe_names, split_name
from napari_quorum.store.scans import last_seen


def find_earlier_rows(
    jobs: Mapping[int, Job], places: Sequence[str], ledger: Ledger, rows: Mapping[str, str | None]
) -> dict[int, str]:
    """The row that each job has had before, if any. ``rows`` gives their results' scans."""
    by_place = {ledger[name].get("place"): name for name in rows if name in ledger}
    owners = {by_place[places[i]]: i for i in jobs if places[i] in by_place}
    contents = cache(lambda i: fingerprint_if_readable(jobs[i].scan))

    def has_contents(name: str, i: int) -> bool:
        last = ledger.get(name, {}).get("seen", {}).get("scan")
        return contents(i) is not None and contents(i) in (rows[name], last)

    moves = set()
    for i in sorted(jobs.keys() - owners.values()):
        for name in _fitting_names(jobs[i].place, filter(rows.get, rows)):
            before = last_seen(rows[name])
            is_free = name not in owners or not has_contents(name, owners[name])
            # Version 0.1.0 kept no hash of the path, so only the user's cache knows that.
            if is_free and (
                has_contents(name, i) or (name not in ledger and before == jobs[i].scan)
            ):
                owners[name] = i
                if before and before != jobs[i].scan:
                    moves.add(_moved_folder(before, jobs[i].scan))
                break
    # A scan that was replaced as well is known only by the scans that moved with it.
    for i in sorted(jobs.keys() - owners.values()):
        for old, new in moves:
            if jobs[i].place.is_relative_to(new):
                before = old / jobs[i].place.relative_to(new)
                if (row := by_place.get(hash_path(before))) and not before.exists():
                    owners.setdefault(row, i)
    return {i: name for name, i in owners.items()}


def _fitting_names(path: Path, names: Iterable[str]) -> list[str]:
    """Those of ``names`` that a scan at this path could have been given, the fullest first."""
    [stem] = safe_names([split_name(path)[0]])
    folders = set("_".join(safe_names(path.parent.parts)).split("_"))
    pattern = re.compile(rf"(?:(.*)_)?{re.escape(stem)}(?:_\d+)?")
    # The BIDS name says which scan it is, whatever folders an earlier version put before it.
    is_bids = stem.startswith("sub-") and bids_name(path) is not None
    fitting = [
        name
        for name in names
        if (match := pattern.fullmatch(name))
        and (is_bids or not match[1] or folders.issuperset(match[1].split("_")))
    ]
    return sorted(fitting, key=lambda name: (-name.rfind(stem), name))


def _moved_folder(before: Path, now: Path) -> tuple[Path, Path]:
    """The old and the new path of the highest folder that moved with a scan."""
    while before.name and before.name == now.name:
        before, now = before.parent, now.parent
    return before, now


def hash_path(path: Path, count: int = 1) -> str:
    """What the ledger keeps of a path. ``count`` tells apart jobs that share their scan."""
    return hashlib.sha256(os.fsencode(f"{path.parent.resolve() / path.name} {count}")).hexdigest()
