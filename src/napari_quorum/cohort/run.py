"""Run a cohort's jobs, here or on the workers of a Dask cluster."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from napari_quorum.cohort.derivatives import begin_derivative, export
from napari_quorum.cohort.jobs import CHART, TABLE, Job
from napari_quorum.cohort.ledger import editing, read_ledger, without_folders
from napari_quorum.cohort.naming import claim_folders
from napari_quorum.cohort.summary import check_summary, write_summary
from napari_quorum.core.progress import Progress
from napari_quorum.engine.settings import Settings
from napari_quorum.io.atomic import protect, restore
from napari_quorum.io.inputs import as_channels, on_grid
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.io.read import is_zarr, load
from napari_quorum.results.run import Run
from napari_quorum.store.changes import survey
from napari_quorum.store.load import load_run
from napari_quorum.store.maps import read_arrays, read_map
from napari_quorum.store.place import check_place
from napari_quorum.store.record import REPORT, map_files, open_record, own_files

_MOST_OVERLAPPED = 2**24
"""Voxels. A larger scan is saved before the next is read, so that it has the memory to itself."""
_SCANS_PER_COLLECTION = 8


class Outcome(NamedTuple):
    """How one job ended."""

    name: str
    status: Literal["done", "skipped", "failed"]
    error: str = ""
    mode: str = ""
    """How a scan that was done now was segmented, in words."""


def run_cohort(
    jobs: Sequence[Job],
    out: AnyPath,
    settings: Settings | None = None,
    *,
    overwrite: bool = False,
    bids: bool = False,
    on_outcome: Callable[[Outcome], object] | None = None,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Segment each scan into ``out/<name>``, then write the table, the page and the chart.

    A scan that fails stops no other, and one that was finished in the same way is skipped. With
    a `distributed.Client` active, the scans are shared among its workers. ``bids`` adds
    derivatives for the scans that have BIDS names.
    """
    out = absolute(out)
    inputs = list(dict.fromkeys(file for job in jobs for file in job.files))
    protect(inputs, [out / TABLE, out / CHART])
    check_summary(out)
    if bids:
        begin_derivative(out)
    jobs = claim_folders(jobs, out)
    # One job's input may lie in the folder that another would replace.
    at_risk = [file for file in inputs if file.resolve().is_relative_to(out.resolve())]
    how = {"out": out, "settings": settings or Settings(), "overwrite": overwrite}
    outcomes = {}
    failed_before = {name for name, entry in read_ledger(out).items() if entry.get("error")}
    try:
        for outcome in _outcomes(jobs, progress, **how, inputs=at_risk):
            outcomes[outcome.name] = outcome
            if outcome.error or outcome.name in failed_before:
                error = without_folders(outcome.error, [out / outcome.name, *inputs])
                with editing(out) as ledger:
                    ledger.setdefault(outcome.name, {})["error"] = error
            if on_outcome:
                on_outcome(outcome)
    finally:
        write_summary(out)
    return [outcomes[job.name] for job in jobs]


def _outcomes(jobs: Sequence[Job], progress: Progress | None, **how: Any) -> Iterator[Outcome]:
    client = None
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            client = distributed.default_client()
    # A worker opens a whole scan by its path; the chunks of Zarr are shared out from here.
    sent = {
        client.submit(partial(run_job, **how), job, pure=False): job
        for job in jobs
        if client and not any(map(is_zarr, job.files))
    }
    elsewhere = {job.name for job in sent.values()}
    yield from _overlapping([job for job in jobs if job.name not in elsewhere], progress, **how)
    for future in distributed.as_completed(sent) if distributed and sent else ():
        try:
            yield future.result()
        except Exception as error:  # such as a scan that brings down each worker that tries it
            yield Outcome(sent[future].name, "failed", explain(error))


def _overlapping(jobs: Sequence[Job], progress: Progress | None, **how: Any) -> Iterator[Outcome]:
    """Save each scan while the next is segmented, as neither keeps all cores busy by itself."""
    saving: list[Future[Outcome]] = []
    with ThreadPoolExecutor(1) as saver:
        for count, job in enumerate(jobs, 1):
            if count % _SCANS_PER_COLLECTION == 0:
                gc.collect()  # a sheet's cycles hold megabytes, which the collector cannot tell
            finish, may_overlap = _begin(job, progress=progress, **how)
            if saving:
                yield saving.pop().result()
            if may_overlap and count < len(jobs):
                saving.append(saver.submit(finish, None))
            else:
                yield finish(progress)
            del finish  # and with it the result


def run_job(
    job: Job, out: Path, settings: Settings, overwrite: bool = False, inputs: Sequence[Path] = ()
) -> Outcome:
    """Segment one scan and save it, unless that is done. An error becomes the outcome."""
    return _begin(job, out, settings, overwrite, inputs)[0](None)


def _begin(
    job: Job,
    out: Path,
    settings: Settings,
    overwrite: bool,
    inputs: Sequence[Path] = (),
    progress: Progress | None = None,
) -> tuple[Callable[[Progress | None], Outcome], bool]:
    """Segment a scan. Returns the rest of its job, and whether that may overlap the next job."""
    folder = out / job.name
    try:
        mark = job.fingerprint(settings)
        is_same, is_whole = _state(folder, mark)
        if is_same and is_whole:
            export(folder)
            return lambda _: Outcome(job.name, "skipped"), False
        check_place(folder, overwrite := overwrite or is_same, inputs)
        result, truth = _segment(job, settings, progress)
    except Exception as error:
        failure = Outcome(job.name, "failed", explain(error))
        return lambda _: failure, False
    finish = partial(
        _save, result, folder, overwrite=overwrite, lean=job.lean, truth=truth, job=mark
    )
    return finish, not result.is_lazy and result.labels.size <= _MOST_OVERLAPPED


def _save(result: Run, folder: Path, progress: Progress | None, **options: Any) -> Outcome:
    # Imported late, so that a rerun with nothing to do does not wait for Matplotlib.
    from napari_quorum.store.save import save_result

    try:
        result = _with_earlier_corrections(result, folder)
        save_result(result, folder, progress=progress, **options)
        export(folder)
    except Exception as error:
        return Outcome(folder.name, "failed", explain(error))
    return Outcome(folder.name, "done", mode=describe_mode(result))


def _state(folder: Path, mark: str) -> tuple[bool, bool]:
    """Whether the folder holds this job's result, and whether that is undamaged."""
    restore(folder)
    is_same = False
    with suppress(OSError, ValueError), open_record(folder) as record:
        if is_same := record["job"] == mark:
            for file in own_files(record):
                if file.endswith(".npz"):
                    read_arrays(folder / file)
            has_report = (folder / REPORT).stat().st_size > 0
            return True, has_report and not survey(folder, record).damaged
    return is_same, False


def describe_mode(result: Run) -> str:
    """Which mode a run took."""
    if result.anatomy:
        return f"brain mode, {result.contrast}"
    return f"{result.contrast} tissues by intensity" if result.contrast else "plain clustering"


def _with_earlier_corrections(result: Run, folder: Path) -> Run:
    """What a reviewer corrected in this scan holds under other settings too."""
    with suppress(OSError, ValueError), open_record(folder) as record:
        is_same = result.source and record["scan"] == result.source.fingerprint
        if not is_same or tuple(record["class_names"]) != result.class_names:
            return result
        edited, damaged = survey(folder, record)
        if edited and not damaged:
            if (earlier := load_run(folder, Run)).corrections is not None:
                seen = {"edits": earlier.provenance["edits"]}
                return replace(result.with_corrections(earlier.corrections), provenance=seen)
        elif "corrections" in map_files(record):
            return result.with_corrections(read_map(folder, record, "corrections"))
    return result


def _segment(job: Job, settings: Settings, progress: Progress | None) -> tuple[Any, Any]:
    from napari_quorum.api.segmentation import segment

    scans = [load(job.scan, series=job.series), *map(load, job.channels)]
    if job.volume is not None:
        scans[0] = scans[0].volume(job.volume)
    # A truth on another grid is refused before the work, not after it.
    if truth := job.truth and load(job.truth):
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


def explain(error: BaseException) -> str:
    """One line about an error. Those that bad input raises are sentences already."""
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {text}"
