"""The ledger, ``study.json``: each scan's failures, inputs and reviews.

It holds hashes in place of paths, because a path may name a patient and studies are shared.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from napari_quorum.cohort.folders import LEDGER
from napari_quorum.cohort.older_formats import remove_ranking_chart, upgrade_entry
from napari_quorum.cohort.verdicts import Review
from napari_quorum.io.atomic import staged

_FORMAT, _FORMAT_VERSION = "napari-quorum study", 3

Fingerprints: TypeAlias = dict[str, str | None]
"""The fingerprint of each input by its role, such as "scan" or "mask". It is None if unreadable."""


class Entry(TypedDict, total=False):
    """What the ledger holds about one scan."""

    place: str
    """A hash of the path at which the scan was last given."""
    root: str
    """A hash of the path of its BIDS root, to notice when the scan is removed from there."""
    missing: bool
    """Whether there was no file at that path."""
    error: str
    """Why the scan failed in the last command."""
    used: Fingerprints
    """The inputs that its result was made from."""
    seen: Fingerprints
    """The inputs as the last command found them."""
    reviews: list[Review]
    dropped: bool
    participant: str
    """The id of its row in the table of participants."""
    facts: list[tuple[str, Any]]
    """That row's columns and values, in their order."""


Ledger: TypeAlias = dict[str, Entry]
"""The entries by the scan's name."""


def read_ledger(out: Path) -> Ledger:
    """Read the entries. A new study has none, and neither has a study of version 0.1.0."""
    entries: Ledger = _read_file(out)["scans"]
    return entries


@contextmanager
def editing(out: Path) -> Iterator[Ledger]:
    """Give the entries to be changed in place, and then write them. Other commands wait."""
    with _editing_file(out) as content:
        yield content["scans"]


@contextmanager
def _editing_file(out: Path) -> Iterator[dict[str, Any]]:
    with staged(out / LEDGER) as draft:
        content = _read_file(out)
        if "format_version" not in content:
            remove_ranking_chart(out)
        yield content
        content["format_version"] = _FORMAT_VERSION
        text = json.dumps(content, indent=1, sort_keys=True, allow_nan=False)
        draft.write_text(text + "\n", encoding="utf-8")


def wants_mni(out: Path) -> bool:
    """Whether the study exports maps in MNI space."""
    return bool(_read_file(out).get("mni"))


def set_mni(out: Path, is_wanted: bool) -> None:
    """Record the user's choice. It holds for later commands, and for saves from a review."""
    with _editing_file(out) as content:
        content["mni"] = is_wanted


def _read_file(out: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads((out / LEDGER).read_bytes())
        if content["format"] == _FORMAT:
            for name, entry in content["scans"].items():
                upgrade_entry(entry, out, name)
            return content
    except FileNotFoundError:
        return {"format": _FORMAT, "scans": {}}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise FileExistsError(
        f"{out / LEDGER} is damaged, or not from an earlier run; restore it, move it, or use "
        "another folder."
    )


def changed_inputs(entry: Entry, scan: str | None) -> Fingerprints:
    """The inputs that have changed since the result was made. ``scan`` is from its record."""
    used, seen = entry.get("used") or {"scan": scan}, entry.get("seen", {})
    return {role: now for role, now in seen.items() if used.get(role) not in (None, now)}


def without_folders(error: str, paths: Iterable[Path]) -> str:
    """Remove the folders of ``paths`` from a message, as they may name a patient or a user."""
    folders = {one.parent for path in paths for one in (path, path.resolve())}
    for folder in sorted(folders, key=lambda one: -len(one.parts)):
        if folder != folder.parent:
            error = error.replace(f"{folder}{os.sep}", "")
    return error
