"""Give each scan its name in a study, which is the name of its row and of its folder.

In BIDS, the name is the scan's entities and suffix. Any other scan keeps the name that it had in an
earlier command, or gets a new one from its file and its folders.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_quorum.cohort import folders
from napari_quorum.cohort.bids import DESCRIPTION, Selection, bids_name, root_of, subject_of
from napari_quorum.cohort.derivatives import withdraw
from napari_quorum.cohort.jobs import Job
from napari_quorum.cohort.ledger import Ledger, changed_inputs, editing
from napari_quorum.cohort.moves import find_earlier_rows, hash_path
from napari_quorum.cohort.normalized import SPACE_FOLDER
from napari_quorum.io.names import safe_names, split_name
from napari_quorum.store.record import open_record

_SUBJECT = re.compile(r"(sub|ses)-[a-z0-9]+|(sub|subj|subject|ses|session|patient)[-_]?\d+", re.I)
_RESERVED = (
    folders.TABLE,
    folders.VOLUMES,
    folders.PAGE,
    folders.LEDGER,
    SPACE_FOLDER,
    folders.BIDS_RUNS,
    DESCRIPTION,
)


def name_bids_scans(jobs: Sequence[Job]) -> dict[int, str]:
    """The name of each job in a BIDS data set, by the job's index. Equal names are refused."""
    names = {i: str(one) for i, job in enumerate(jobs) if (one := bids_name(job.known_path))}
    first: dict[str, int] = {}
    for i, name in names.items():
        if (other := first.setdefault(name.casefold(), i)) != i:
            raise ValueError(
                f"{jobs[other].scan} and {jobs[i].scan} are both the scan {name}; give each data "
                "set its own output folder."
            )
    return names


def claim_folders(jobs: Sequence[Job], out: Path, found: Selection | None = None) -> list[Job]:
    """Give each job its earlier name in the study or a new one, and enter it in the ledger.

    ``found`` shows which scans are no longer in their BIDS data set, and which subjects have none.
    """
    paths = [job.known_path for job in jobs]
    names, hashes = name_bids_scans(jobs), list(_path_hashes(paths))
    with editing(out) as ledger:
        scans = _scans_of_results(out)
        _forget_failures(ledger, scans, jobs)
        rows = {*ledger, *scans}
        unknown = {i: jobs[i] for i in range(len(jobs)) if names.get(i) not in rows}
        others = {name: scans.get(name) for name in rows - set(names.values())}
        for i, earlier in find_earlier_rows(unknown, hashes, ledger, others).items():
            if i not in names:
                names[i] = earlier
            else:  # earlier versions named a BIDS scan after its path
                _rename(out, ledger, earlier, names[i])
                scans[names[i]] = scans.pop(earlier, None)
        # A result that has no fingerprint of a scan belongs to no scan, so its name is not taken.
        taken = [*ledger, *names.values(), *filter(scans.get, scans)]
        new = [i for i in range(len(jobs)) if i not in names]
        names.update(zip(new, _new_names([paths[i] for i in new], paths, taken), strict=True))
        for i, name in names.items():
            entry, root = ledger.setdefault(name, {}), root_of(paths[i])
            entry["place"], entry["missing"] = hashes[i], not os.path.lexists(jobs[i].scan)
            if root and bids_name(paths[i]):
                entry["root"] = hash_path(root)
        if found:
            _note_absences(ledger, folders.run_folders(out), found)
    return [replace(job, name=names[i]) for i, job in enumerate(jobs)]


def _scans_of_results(out: Path) -> dict[str, str | None]:
    """The fingerprint of each result's scan, by the result's name."""
    scans = {}
    for name, folder in folders.run_folders(out).items():
        with suppress(OSError, ValueError), open_record(folder) as record:
            scans[name] = record["scan"]
    return scans


def _forget_failures(ledger: Ledger, scans: Mapping[str, str | None], jobs: Sequence[Job]) -> None:
    """Forget failures that came from a mistake in a command, and not from a problem of a scan."""
    # If a DICOM folder failed because no series was chosen, the series now replaces its row.
    chosen = {hash_path(Path(re.sub(r"_series-\d+$", "", str(j.alias)))) for j in jobs if j.alias}
    chosen -= {hash_path(job.known_path) for job in jobs if job.alias}
    for name, entry in list(ledger.items()):
        if name in scans:
            if not changed_inputs(entry, scans[name]):  # it failed only for other settings
                entry.pop("error", None)
        elif (entry.get("missing") or entry.get("place") in chosen) and not entry.get("reviews"):
            del ledger[name]


def _rename(out: Path, ledger: Ledger, old: str, new: str) -> None:
    """Move a scan's run and entry to a new name. Its derivatives are exported again later."""
    withdraw(out, old)
    folders.move_run(folders.run_folder(out, old), folders.run_folder(out, new))
    ledger[new] = ledger.pop(old, {})


def _note_absences(ledger: Ledger, results: Mapping[str, Path], found: Selection) -> None:
    """Give each problem of the BIDS roots a row, and update the rows of scans that are gone.

    A result whose scan is gone is kept, and marked. A row with no result and no review is removed.
    """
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
        if "place" not in ledger[name]:  # the subject had no scan, but now has one
            ledger[name].pop("error", None)


def _path_hashes(paths: Sequence[Path]) -> Iterator[str]:
    """A hash of each path. A scan that is given twice, with other files, gets two hashes."""
    counts: Counter[str] = Counter()
    for path in paths:
        counts[first := hash_path(path)] += 1
        yield hash_path(path, counts[first])


def _scan_name(path: Path, distinguishing: Collection[str] = ()) -> str:
    """The file's stem, after any folders that name a subject or session or are ``distinguishing``.

    A subject's or session's folder is left out if the stem already contains its name.
    """
    stem = split_name(path)[0]
    words = f"_{stem.casefold()}_"
    parts = [
        part
        for part in dict.fromkeys(path.parent.parts[1:])
        if part in distinguishing
        or (_SUBJECT.fullmatch(part) and f"_{part.casefold()}_" not in words)
    ]
    return "_".join([*parts, stem])


def _new_names(new: Sequence[Path], all_scans: Sequence[Path], taken: Sequence[str]) -> list[str]:
    """Name the new scans. Where names would clash, the folders that differ are put before them."""
    parents, used = defaultdict(list), {name.casefold() for name in taken}
    for path in all_scans:
        parents[_scan_name(path).casefold()].append(set(path.parent.parts))
    common = {name: set.intersection(*each) for name, each in parents.items()}
    names = []
    for path in new:
        name = _scan_name(path).casefold()
        differing = set(path.parent.parts) - common[name]
        names.append(_scan_name(path, differing or ([path.parent.name] if name in used else [])))
    return safe_names(names, reserved=[*taken, *_RESERVED])
