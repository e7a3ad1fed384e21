"""Give each scan its row in a study. In BIDS, the row's name is the scan's entities and suffix."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_quorum.cohort.bids import DESCRIPTION, Selection, bids_name, root_of, subject_of
from napari_quorum.cohort.derivatives import withdraw
from napari_quorum.cohort.folders import (
    BIDS_RUNS,
    CHART,
    LEDGER,
    PAGE,
    TABLE,
    move_run,
    run_folder,
    run_folders,
)
from napari_quorum.cohort.jobs import Job
from napari_quorum.cohort.ledger import Ledger, changed_inputs, editing
from napari_quorum.cohort.moves import find_earlier_rows, hash_path
from napari_quorum.io.names import safe_names, split_name
from napari_quorum.store.record import open_record

_SUBJECT = re.compile(r"(sub|ses)-[a-z0-9]+|(sub|subj|subject|ses|session|patient)[-_]?\d+", re.I)
_RESERVED = (TABLE, CHART, PAGE, LEDGER, DESCRIPTION, BIDS_RUNS)


def name_bids_scans(jobs: Sequence[Job]) -> dict[int, str]:
    """The name of each job that is of a BIDS data set, by its index. No two may be the same."""
    names = {i: str(found) for i, job in enumerate(jobs) if (found := bids_name(job.place))}
    first: dict[str, int] = {}
    for i, name in names.items():
        if (other := first.setdefault(name.casefold(), i)) != i:
            raise ValueError(
                f"{jobs[other].scan} and {jobs[i].scan} are both the scan {name}; give each data "
                "set its own output folder."
            )
    return names


def claim_folders(jobs: Sequence[Job], out: Path, found: Selection | None = None) -> list[Job]:
    """The jobs, each named after the row that it has had before, or else after a free one.

    ``found`` tells which scans are no longer in their BIDS data set, and which subjects have none.
    """
    names, places = name_bids_scans(jobs), list(_places(jobs))
    with editing(out) as ledger:
        scans = _scans_of_results(out)
        _forget_failures(ledger, scans, jobs)
        rows = {*ledger, *scans}
        unknown = {i: jobs[i] for i in range(len(jobs)) if names.get(i) not in rows}
        others = {name: scans.get(name) for name in rows - set(names.values())}
        for i, earlier in find_earlier_rows(unknown, places, ledger, others).items():
            if i not in names:
                names[i] = earlier
            else:  # earlier versions named a BIDS scan after its path
                _rename(out, ledger, earlier, names[i])
                scans[names[i]] = scans.pop(earlier, None)
        # A result that tells of no scan belongs to none, so its name is free to ask for.
        taken = [*ledger, *names.values(), *filter(scans.get, scans)]
        new = [i for i in range(len(jobs)) if i not in names]
        free = _free_names([jobs[i].place for i in new], [job.place for job in jobs], taken)
        names |= dict(zip(new, free, strict=True))
        for i, name in names.items():
            entry, root = ledger.setdefault(name, {}), root_of(jobs[i].place)
            entry["place"], entry["missing"] = places[i], not os.path.lexists(jobs[i].scan)
            if root and bids_name(jobs[i].place):
                entry["root"] = hash_path(root)
        if found:
            _note_absences(ledger, run_folders(out), found)
    return [replace(job, name=names[i]) for i, job in enumerate(jobs)]


def _scans_of_results(out: Path) -> dict[str, str | None]:
    """The fingerprint of each result's scan, by the result's name."""
    scans = {}
    for name, folder in run_folders(out).items():
        with suppress(OSError, ValueError), open_record(folder) as record:
            scans[name] = record["scan"]
    return scans


def _forget_failures(ledger: Ledger, scans: Mapping[str, str | None], jobs: Sequence[Job]) -> None:
    """Forget the failures that were a command's mistakes, and say nothing about a scan."""
    # A DICOM folder that failed for want of a choice gives way to its series.
    chosen = {hash_path(Path(re.sub(r"_series-\d+$", "", str(j.alias)))) for j in jobs if j.alias}
    chosen -= {hash_path(job.place) for job in jobs if job.alias}
    for name, entry in list(ledger.items()):
        if name in scans:
            if not changed_inputs(entry, scans[name]):  # it was refused for its other settings
                entry.pop("error", None)
        elif (entry.get("missing") or entry.get("place") in chosen) and not entry.get("reviews"):
            del ledger[name]


def _rename(out: Path, ledger: Ledger, old: str, new: str) -> None:
    withdraw(out, old)
    move_run(run_folder(out, old), run_folder(out, new))
    ledger[new] = ledger.pop(old, {})


def _note_absences(ledger: Ledger, results: Mapping[str, Path], found: Selection) -> None:
    """Give each problem a row, and bring up to date the rows of what is no longer in the roots."""
    roots = {hash_path(root) for root in found.roots}
    present = found.images - found.problems.keys()
    for name, entry in list(ledger.items()):
        is_wanted = not found.participants or subject_of(name) in found.participants
        has_problem = "root" in entry and {name, subject_of(name)} & found.problems.keys()
        if not (is_wanted and (entry.get("root") in roots or has_problem)) or name in present:
            continue
        if name in results:
            entry["seen"] = entry.get("seen", {}) | {"scan": None}
        elif name not in found.problems and not entry.get("reviews"):
            del ledger[name]
    subjects = {subject_of(name) for name in ledger if name != subject_of(name)}
    for name, problem in found.problems.items():
        if name not in subjects:  # a subject needs a row of its own only if no scan has one
            root = max(found.roots, key=lambda root: (root / subject_of(name)).exists())
            ledger.setdefault(name, {}).update({"error": problem, "root": hash_path(root)})
    for name in subjects & ledger.keys() - results.keys():
        if "place" not in ledger[name]:  # the subject has a scan by now
            ledger[name].pop("error", None)


def _places(jobs: Sequence[Job]) -> Iterator[str]:
    """A hash of where each scan lies. One that comes again, with other files, counts anew."""
    seen: Counter[str] = Counter()
    for job in jobs:
        seen[first := hash_path(job.place)] += 1
        yield hash_path(job.place, seen[first])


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
    return safe_names(names, reserved=[*taken, *_RESERVED])
