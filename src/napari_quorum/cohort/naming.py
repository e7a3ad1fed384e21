"""Which folder of a study is each scan's. Once given, a folder is that scan's for good."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_quorum.cohort.jobs import CHART, PAGE, TABLE, Job
from napari_quorum.cohort.ledger import LEDGER, editing
from napari_quorum.io.names import safe_names, split_name
from napari_quorum.io.read import fingerprint
from napari_quorum.store.record import open_record
from napari_quorum.store.scans import last_seen

_SUBJECT = re.compile(r"(sub|ses)-[a-z0-9]+|(sub|subj|subject|ses|session|patient)[-_]?\d+", re.I)


def scan_name(path: Path, telling: Iterable[str] = ()) -> str:
    """The file's name, after its subject's and session's folders and any ``telling`` ones."""
    name, telling = split_name(path)[0], set(telling)
    said = f"_{name.casefold()}_"
    folders = [
        part
        for part in dict.fromkeys(path.parent.parts[1:])
        if part in telling or (_SUBJECT.fullmatch(part) and f"_{part.casefold()}_" not in said)
    ]
    return "_".join([*folders, name])


def claim_folders(jobs: Sequence[Job], out: Path) -> list[Job]:
    """The jobs, each named after the folder that it has had before, or else after a free one."""
    places = list(_places(jobs))
    with editing(out) as ledger:
        results = result_marks(out)
        # A DICOM folder that failed for want of a choice gives way to its series.
        chosen = {_hash(Path(re.sub(r"_series-\d+$", "", str(j.alias)))) for j in jobs if j.alias}
        chosen -= set(places)
        for name, entry in list(ledger.items()):
            if name in results:  # the refusal to replace it is of no lasting interest
                entry.pop("error", None)
            elif entry.get("missing") or entry.get("place") in chosen:
                del ledger[name]
        owned = {entry.get("place"): name for name, entry in ledger.items()}
        names = {i: owned[place] for i, place in enumerate(places) if place in owned}
        unclaimed = {name: results[name] for name in results.keys() - names.values()}
        for i, job in enumerate(jobs):
            if i not in names and (found := _recognise(job, unclaimed)):
                names[i] = found
                del unclaimed[found]
        # A result that tells of no scan belongs to none, so its name is free to ask for.
        taken = [*ledger, *names.values(), *(name for name, mark in results.items() if mark)]
        new = [i for i in range(len(jobs)) if i not in names]
        free = _free_names([jobs[i].place for i in new], [job.place for job in jobs], taken)
        names |= dict(zip(new, free, strict=True))
        for i, name in names.items():
            entry = ledger.setdefault(name, {})
            entry |= {"place": places[i], "missing": not jobs[i].scan.exists()}
    return [replace(job, name=names[i]) for i, job in enumerate(jobs)]


def result_marks(out: Path) -> dict[str, str | None]:
    """The fingerprint of each result's scan, by the result's folder."""
    marks = {}
    for folder in out.glob("[!.]*/"):
        with suppress(OSError, ValueError), open_record(folder) as record:
            marks[folder.name] = record["scan"]
    return marks


def _places(jobs: Sequence[Job]) -> Iterator[str]:
    """A hash of where each scan lies. One that comes again, with other files, counts anew."""
    seen: Counter[str] = Counter()
    for job in jobs:
        seen[first := _hash(job.place)] += 1
        yield _hash(job.place, seen[first])


def _hash(path: Path, count: int = 1) -> str:
    return hashlib.sha256(os.fsencode(f"{path.parent.resolve() / path.name} {count}")).hexdigest()


def _recognise(job: Job, marks: dict[str, str | None]) -> str | None:
    """The result of a scan that has moved, or that version 0.1.0 named by its company."""
    [stem] = safe_names([split_name(job.place)[0]])
    words = set("_".join(safe_names(job.place.parent.parts)).split("_"))
    pattern = re.compile(rf"(?:(.*)_)?{re.escape(stem)}(?:_\d+)?")
    fitting = [
        name
        for name, mark in marks.items()
        if mark and (match := pattern.fullmatch(name))
        if not match[1] or words.issuperset(match[1].split("_"))
    ]
    own = None
    with suppress(OSError, ValueError):
        own = fingerprint(job.scan) if fitting else None
    same = [name for name in fitting if marks[name] == own or last_seen(marks[name]) == job.scan]
    return max(sorted(same), key=lambda name: name.rfind(stem), default=None)


def _free_names(paths: Sequence[Path], company: Sequence[Path], taken: Sequence[str]) -> list[str]:
    """Where a name is not free, folders that tell the scan from its namesakes come before it."""
    namesakes, used = defaultdict(list), {name.casefold() for name in taken}
    for path in company:
        namesakes[scan_name(path).casefold()].append(set(path.parent.parts))
    common = {name: set.intersection(*folders) for name, folders in namesakes.items()}
    names = []
    for path in paths:
        name = scan_name(path).casefold()
        telling = set(path.parent.parts) - common[name]
        names.append(scan_name(path, telling or ([path.parent.name] if name in used else [])))
    return safe_names(names, reserved=[*taken, TABLE, CHART, PAGE, LEDGER])
