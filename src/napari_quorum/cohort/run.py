"""Segment and save the scans of a study, in this process or on the workers of a Dask cluster."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from napari_quorum.cohort.bids import Selection
from napari_quorum.cohort.derivatives import begin_derivative, export
from napari_quorum.cohort.folders import TABLE, run_folder, scan_lock
from napari_quorum.cohort.jobs import Job, fingerprint_if_readable
from napari_quorum.cohort.joining import join_participants
from napari_quorum.cohort.ledger import (
    Entry,
    Fingerprints,
    editing,
    read_ledger,
    set_mni,
    without_folders,
)
from napari_quorum.cohort.naming import claim_folders, name_bids_scans
from napari_quorum.cohort.participants import Participant
from napari_quorum.cohort.rows import SEEN, ResultCache
from napari_quorum.cohort.summary import check_summary, update_outputs, write_summary
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine.settings import Settings
from napari_quorum.io.atomic import protect, restore
from napari_quorum.io.inputs import as_channels, on_grid
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.io.read import is_zarr, load
from napari_quorum.results.origin import Origin
from napari_quorum.results.run import Run
from napari_quorum.store.changes import find_changes
from napari_quorum.store.destination import check_destination
from napari_quorum.store.load import load_run
from napari_quorum.store.maps import STRUCTURE_CORRECTIONS, read_arrays, read_map
from napari_quorum.store.record import map_files, open_record, own_files
from napari_quorum.store.scans import last_seen, remember

_MAX_OVERLAP_VOXELS = 2**24
"""A larger scan is saved before the next one is read, so that only one of them is in memory."""


@dataclass
class Outcome:
    """How one job ended."""

    name: str
    status: Literal["done", "skipped", "failed", "dropped"]
    error: str = ""
    mode: str = ""
    """For a scan that is "done", the text of `describe_mode`."""
    inputs: Fingerprints | None = None
    """The fingerprints of the job's inputs when it ran."""


class _Options(NamedTuple):
    """What all jobs of one command have in common."""

    out: Path
    settings: Settings
    overwrite: bool = False
    protected: Sequence[Path] = ()
    """Input files that lie inside the study's folder, and that no save may replace."""


def run_cohort(
    jobs: Sequence[Job],
    out: AnyPath,
    settings: Settings | None = None,
    *,
    overwrite: bool = False,
    mni: bool | None = None,
    selection: Selection | None = None,
    participants: Sequence[Participant] = (),
    on_unmatched: Callable[[list[str]], object] = lambda _: None,
    on_outcome: Callable[[Outcome], object] = lambda _: None,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Segment each scan into its own folder in ``out``, then write the table and the page.

    If a scan fails, the others go on. A scan that is already finished with the same inputs and
    settings is skipped. If a `distributed.Client` is active, its workers do the scans. If the
    ``selection`` has a BIDS root, the study also gets derivatives, and a row for each problem.
    The ``participants`` are joined to the tables, and ``on_unmatched`` gets those without a scan.
    ``mni`` turns the export of maps in MNI space on or off, and None keeps the earlier choice.
    """
    out = absolute(out)
    inputs = list(dict.fromkeys(file for job in jobs for file in job.inputs.values()))
    name_bids_scans(jobs)  # refuses two data sets that share a scan, before anything is written
    protect(inputs, [out / TABLE])
    check_summary(out)
    if selection and selection.roots:
        begin_derivative(out)
    jobs = claim_folders(jobs, out, selection)
    if mni is not None:
        set_mni(out, mni)
    problems = selection.problems if selection else {}
    names = [*(job.name for job in jobs), *problems]
    if participants and (unmatched := join_participants(out, participants, names)):
        on_unmatched(unmatched)
    ledger, results = read_ledger(out), ResultCache(out)
    outcomes = {name: Outcome(name, "failed", problem) for name, problem in problems.items()}
    dropped = [name for name in problems if ledger.get(name, {}).get("dropped")]
    dropped += [job.name for job in jobs if _stays_dropped(job, ledger.get(job.name, {}), results)]
    outcomes |= {name: Outcome(name, "dropped") for name in dropped}
    for outcome in outcomes.values():
        on_outcome(outcome)
    protected = [file for file in inputs if file.resolve().is_relative_to(out.resolve())]
    options = _Options(out, settings or Settings(), overwrite, protected)
    try:
        for outcome in _run_jobs([j for j in jobs if j.name not in outcomes], options, progress):
            outcomes[outcome.name] = outcome
            _record(out, outcome, ledger.get(outcome.name, {}), inputs)
            on_outcome(outcome)
        ledger = read_ledger(out)
        for name in results.read():
            if not ledger.get(name, {}).get("dropped"):
                update_outputs(out, name, results)
    finally:
        try:
            write_summary(out, results)
        except OSError as error:
            raise OSError(f"The results were saved, but {error}") from error
    return [outcomes[name] for name in names]


def _stays_dropped(job: Job, entry: Entry, results: ResultCache) -> bool:
    """Whether a scan was dropped from the study, and its file has not changed since."""
    if not entry.get("dropped"):
        return False
    row = results.read_one(job.name) or {}
    last = entry.get("seen", {}).get("scan", row[SEEN].scan if SEEN in row else None)
    return fingerprint_if_readable(job.scan) in (last, None)


def _record(out: Path, outcome: Outcome, before: Entry, inputs: Sequence[Path]) -> None:
    """Write to the ledger how a job ended and which inputs it found, unless that is no news."""
    found = outcome.inputs or {}
    is_known = before.get("used") == before.get("seen") == found and not before.get("dropped")
    if outcome.status == "skipped" and is_known and not before.get("error"):
        return
    with editing(out) as ledger:
        entry = ledger.setdefault(outcome.name, {})
        entry.pop("dropped", None)
        if outcome.status == "failed":
            private = [out / outcome.name, run_folder(out, outcome.name), *inputs]
            entry["error"] = without_folders(outcome.error, private)
            entry["seen"] = entry.get("seen", {}) | found
        else:
            entry.pop("error", None)
            entry["used"] = entry["seen"] = found


def _run_jobs(jobs: list[Job], options: _Options, progress: Progress | None) -> Iterator[Outcome]:
    """Run the jobs, on the cluster if there is one, and yield each outcome when it is ready."""
    client = None
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            client = distributed.default_client()
    # A worker gets a whole scan. A Zarr image stays here, and the workers get its chunks.
    sent = {
        client.submit(partial(run_job, **options._asdict()), job, pure=False): job.name
        for job in jobs
        if client and not any(map(is_zarr, job.inputs.values()))
    }
    on_cluster = set(sent.values())
    yield from _run_here([job for job in jobs if job.name not in on_cluster], options, progress)
    for future in distributed.as_completed(sent) if distributed and sent else ():
        try:
            yield future.result()
        except Exception as error:  # for example, a scan that crashes each worker that tries it
            yield Outcome(sent[future], "failed", explain(error))


def _run_here(jobs: list[Job], options: _Options, progress: Progress | None) -> Iterator[Outcome]:
    """Save each scan while the next one is segmented, because neither step uses all the cores."""
    unsaved: _Task | None = None
    for job in jobs:
        task = _Task(job, options)
        try:
            with ThreadPoolExecutor(1) as thread:
                saving = unsaved and thread.submit(unsaved.save)
                task.segment(progress)
            unsaved = task if task.may_overlap else None
            if saving:
                yield saving.result()
            if not unsaved:
                yield task.save(progress)
        except BaseException:  # the user has interrupted the study
            task.lock.close()
            raise
    if unsaved:
        yield unsaved.save(progress)


def run_job(job: Job, out: Path, settings: Settings, **options: Any) -> Outcome:
    """Segment and save one scan, unless it is finished. An error is returned as the outcome."""
    [outcome] = _run_here([job], _Options(out, settings, **options), None)
    return outcome


class _Task:
    """The two steps of a job: `segment`, and then `save`, which may run in another thread.

    The scan's lock is held from the start of the first step to the end of the second. So another
    command waits for this scan, and then finds it finished.
    """

    def __init__(self, job: Job, options: _Options) -> None:
        self.job, self.options, self.lock = job, options, ExitStack()
        self.outcome = Outcome(job.name, "done")
        self.result: Run | None = None
        self._save_options: dict[str, Any] = {}

    @property
    def may_overlap(self) -> bool:
        """Whether there is a result that may stay in memory while the next scan is segmented."""
        result = self.result
        return bool(result and not result.is_lazy and result.labels.size <= _MAX_OVERLAP_VOXELS)

    def segment(self, progress: Progress | None) -> None:
        """Segment the scan, unless its folder already holds this job's result."""
        job, (out, settings, overwrite, protected) = self.job, self.options
        with self._catching_failure():
            self.lock.enter_context(scan_lock(out, job.name))
            self.outcome.inputs = inputs = job.read_fingerprints()
            folder, fingerprint = run_folder(out, job.name), job.fingerprint(settings, inputs)
            is_same_job, is_intact = _check_saved_run(folder, fingerprint)
            _remember_moved_scan(job, folder, inputs["scan"])
            if is_same_job and is_intact:
                export(out, job.name)
                self.outcome.status = "skipped"
                return
            check_destination(folder, overwrite or is_same_job, protected)
            self.result, truth = _segment(job, settings, progress)
            self._save_options = {"overwrite": overwrite or is_same_job, "lean": job.lean}
            self._save_options |= {"tiff": job.tiff, "truth": truth, "job": fingerprint}

    def save(self, progress: Progress | None = None) -> Outcome:
        """Save and export the result, if there is one, and release the scan's lock."""
        with self.lock, self._catching_failure():
            if self.result:
                # Imported late, so that a rerun with nothing to do starts quickly.
                from napari_quorum.store.save import save_result

                folder = run_folder(self.options.out, self.job.name)
                result = _with_earlier_corrections(self.result, folder)
                save_result(result, folder, progress=progress, **self._save_options)
                export(self.options.out, self.job.name, None if result.is_lazy else result)
                self.outcome.mode = describe_mode(result)
        return self.outcome

    @contextmanager
    def _catching_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.outcome.status, self.outcome.error = "failed", explain(error)


def _check_saved_run(folder: Path, job_fingerprint: str) -> tuple[bool, bool]:
    """Whether the folder holds the result of this job, and whether that result is undamaged."""
    restore(folder)
    is_same_job = False
    with suppress(OSError, ValueError), open_record(folder) as record:
        if is_same_job := record["job"] == job_fingerprint:
            for file in own_files(record):
                if file.endswith((".npz", ".npz.gz")):
                    read_arrays(folder / file)  # raises if the file is damaged
            return True, not find_changes(folder, record).damaged
    return is_same_job, False


def _remember_moved_scan(job: Job, folder: Path, scan: str | None) -> None:
    """If the scan of a saved run has moved, note its new path, so that a review can find it."""
    with suppress(OSError, ValueError), open_record(folder) as record:
        if record["scan"] == scan and not ((path := last_seen(scan)) and path.exists()):
            remember(load(job.scan, series=job.series))


def _segment(job: Job, settings: Settings, progress: Progress | None) -> tuple[Run, Volume | None]:
    """Read a job's files and segment its scan. Returns the result, and any reference."""
    from napari_quorum.api.segmentation import segment

    scans = [load(job.scan, series=job.series), *map(load, job.channels)]
    if job.volume is not None:
        scans[0] = scans[0].volume(job.volume)
    # A reference on another grid is refused before the work, and not after it.
    if truth := load(job.truth) if job.truth else None:
        on_grid(truth, as_channels(scans[0], job.spacing, job.channel_axis)[0].grid, "truth")
    result = segment(
        scans,
        spacing=job.spacing,
        channel_axis=job.channel_axis,
        align_channels=job.align_channels,
        mask=job.mask,
        strokes=job.strokes,
        lesions=job.lesions,
        settings=settings,
        progress=progress,
        members={**settings.members, **job.maps},
    )
    return result, truth


def _with_earlier_corrections(result: Run, folder: Path) -> Run:
    """Give a new result the corrections of the saved one, if the scan is the same.

    The classes must be the same too, but the new result may have Lesion in addition.
    """
    with suppress(OSError, ValueError), open_record(folder) as record:
        is_same_scan = result.source and record["scan"] == result.source.fingerprint
        if not (is_same_scan and result.keeps_classes(record["class_names"])):
            return result
        edited, damaged = find_changes(folder, record)
        corrected = {"corrections", STRUCTURE_CORRECTIONS} & map_files(record).keys()
        if (edited or corrected) and not damaged:
            earlier = load_run(folder, Run)  # which turns outside edits into corrections
            origin = Origin(edits=earlier.origin.edits)
            return replace(result.with_corrections_of(earlier), origin=origin)
        if "corrections" in corrected:  # the run is damaged, but this map may still be readable
            return result.with_corrections(read_map(folder, record, "corrections"))
    return result


def describe_mode(result: Run) -> str:
    """A few words on how a scan was segmented, such as "brain mode, T1"."""
    if result.anatomy:
        return f"brain mode, {result.contrast}"
    return f"{result.contrast} tissues by intensity" if result.contrast else "plain clustering"


def explain(error: BaseException) -> str:
    """An error as one line. Errors about bad input are sentences, so they need no type's name."""
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {text}"
