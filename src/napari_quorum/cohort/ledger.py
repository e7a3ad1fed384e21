"""``study.json``: what a study knows of each scan besides its result. It holds no path."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, cast

from napari_quorum.cohort.folders import LEDGER, run_folder
from napari_quorum.cohort.identity import identify
from napari_quorum.cohort.verdicts import Review
from napari_quorum.io.atomic import staged
from napari_quorum.store.record import map_files, open_record

_FORMAT = "napari-quorum study"

Fingerprints: TypeAlias = dict[str, str | None]
"""Of a scan's inputs, by role, such as "scan" or "mask". None for one that cannot be read."""


class Entry(TypedDict, total=False):
    """What is known of one scan."""

    place: str
    """A hash of the path at which it was last given."""
    root: str
    """A hash of the path of its BIDS root, to notice when the scan is removed from there."""
    missing: bool
    """Whether there was no such file."""
    error: str
    """Why it last failed."""
    used: Fingerprints
    """The inputs that its result was made from."""
    seen: Fingerprints
    """The inputs as a command last found them."""
    reviews: list[Review]
    dropped: bool


Ledger: TypeAlias = dict[str, Entry]
"""By the scan's name."""


def read_ledger(out: Path) -> Ledger:
    """The entries; none for a new study, or one of version 0.1.0."""
    try:
        content = json.loads((out / LEDGER).read_bytes())
        if content["format"] == _FORMAT:
            scans = content["scans"].items()
            return {name: _upgraded(dict(entry), out, name) for name, entry in scans}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FileExistsError(
        f"{out / LEDGER} is damaged, or not from an earlier run; restore it, move it, or use "
        "another folder."
    )


def _upgraded(entry: dict[str, Any], out: Path, name: str) -> Entry:
    """Version 0.2.0 kept one verdict and one comment, with the fingerprint of the scan alone."""
    verdict, comment, scan = (entry.pop(key, None) for key in ("verdict", "comment", "fingerprint"))
    comment = comment if isinstance(comment, str) else ""  # it could be NaN
    if verdict or comment:
        review = Review(
            id="0.2.0",
            result=_reviewed_result(out, name, scan),
            scan=scan,
            reviewer=None,
            verdict=verdict or "",
            comment=comment,
            is_replaced=False,
        )
        entry["reviews"] = [*entry.get("reviews", ()), review]
    return cast(Entry, entry)


def _reviewed_result(out: Path, name: str, scan: str | None) -> str | None:
    """The present result, unless it is of another scan or was edited after the last review."""
    with suppress(OSError, ValueError), open_record(folder := run_folder(out, name)) as record:
        identity, reviewed_at = identify(folder, record), (out / LEDGER).stat().st_mtime
        times = [(folder / file).stat().st_mtime for file in map_files(record).values()]
        if scan == record["scan"] and not (identity.is_edited and max(times) > reviewed_at):
            return identity.id
    return None


@contextmanager
def editing(out: Path) -> Iterator[Ledger]:
    """The entries, to be changed in place. Other commands wait their turn."""
    with staged(out / LEDGER) as draft:
        yield (entries := read_ledger(out))
        content = {"format": _FORMAT, "scans": entries}
        text = json.dumps(content, indent=1, sort_keys=True, allow_nan=False)
        draft.write_text(text + "\n", encoding="utf-8")


def changed_inputs(entry: Entry, scan: str | None) -> Fingerprints:
    """The inputs that are no longer those of the result, whose scan has that fingerprint."""
    used, seen = entry.get("used") or {"scan": scan}, entry.get("seen", {})
    return {role: now for role, now in seen.items() if used.get(role) not in (None, now)}


def without_folders(error: str, paths: Iterable[Path]) -> str:
    """An error for a study's files, which are shared: of ``paths`` it keeps the last name."""
    folders = {one.parent for path in paths for one in (path, path.resolve())}
    for folder in sorted(folders, key=lambda one: -len(one.parts)):
        if folder != folder.parent:
            error = error.replace(f"{folder}{os.sep}", "")
    return error
