"""Carry out the commands. Each returns its exit status. Only ``view`` and ``demo`` use napari."""

import csv
import os
import sys
from argparse import Namespace
from collections import Counter
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

import napari_quorum as nq
from napari_quorum.classifiers import unused_name
from napari_quorum.cli.method import given, read_method
from napari_quorum.cli.parser import COMBINE_SETTINGS
from napari_quorum.cohort.bids import Selection, select_scans
from napari_quorum.cohort.folders import PAGE, TABLE
from napari_quorum.cohort.jobs import plan_jobs
from napari_quorum.cohort.participants import (
    BIDS_TABLE,
    Participant,
    match_scans,
    read_participants,
)
from napari_quorum.cohort.patterns import expand_all, expand_one
from napari_quorum.cohort.run import Outcome, describe_mode, run_cohort
from napari_quorum.io.names import absolute, files_of, split_name
from napari_quorum.store.record import REPORT

_BAR = "{percentage:3.0f}%|{bar:24}| {elapsed}<{remaining}, {desc}"
_BEFORE_SAVING = 0.2
"""The part of a scan's progress bar that comes before saving. It is small, because a lazy volume
is labelled while it is saved."""
_MOST_LISTED = 20
_JOB_OPTIONS = (
    *("mask", "truth", "strokes", "lesions", "align_channels"),
    *("series", "volume", "channel_axis", "spacing", "lean", "tiff"),
)


def segment(options: Namespace) -> int:
    """Segment a study, with a progress bar on a terminal and a line for each scan in a log."""
    settings, maps = read_method(options)
    paths = [absolute(scan) for scan in options.scans]
    selection = select_scans(paths, options.participant_label, options.suffix)
    table, participants = _participants(options, selection)
    channels = [expand_all(files) for files in options.channel or ()]
    jobs = plan_jobs(selection.scans, channels=channels, maps=maps, **given(options, _JOB_OPTIONS))
    counts: Counter[str] = Counter()
    total = len(jobs) + len(selection.problems)
    hidden = options.quiet or None  # with None, tqdm draws the bar only on a terminal
    bar = tqdm(total=total, bar_format=_BAR, disable=hidden, leave=False, miniters=0, smoothing=0)

    def on_progress(stage: str, fraction: float) -> None:
        bar.desc = f"{counts.total()} of {total} done; {stage}"
        start, end = (_BEFORE_SAVING, 1.0) if stage == "Saving" else (0.0, _BEFORE_SAVING)
        bar.update(max(counts.total() + start + (end - start) * fraction - bar.n, 0))

    def on_outcome(outcome: Outcome) -> None:
        counts[outcome.status] += 1
        bar.n = counts.total()
        line = f"[{counts.total()}/{total}] {outcome.name}: {outcome.error or outcome.status}"
        line += f" ({outcome.mode})" if outcome.mode else ""
        if outcome.error or not options.quiet:
            bar.write(line, sys.stderr)

    def on_unmatched(names: list[str]) -> None:
        more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
        listed = ", ".join(names[:_MOST_LISTED]) + more
        bar.write(f"These rows of {table} match no scan: {listed}.", sys.stderr)

    with bar, _cluster(options.scheduler):
        run_cohort(
            jobs,
            options.out,
            settings,
            overwrite=options.overwrite,
            mni=options.mni,
            selection=selection,
            participants=participants,
            on_unmatched=on_unmatched,
            on_outcome=on_outcome,
            progress=on_progress,
        )
    if not options.quiet:
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        with absolute(Path(options.out, TABLE)).open(encoding="utf-8-sig", newline="") as file:
            flagged = sum(bool(row["flags"]) for row in csv.DictReader(file))
        print(f"{summary}; {flagged} flagged; see {Path(options.out, PAGE)} and {TABLE}")
    return 1 if counts["failed"] else 0


def _participants(options: Namespace, selection: Selection) -> tuple[str, list[Participant]]:
    """Read the table that the user has named, or else those of the BIDS roots. Return its name."""
    tables = [root / BIDS_TABLE for root in selection.roots if (root / BIDS_TABLE).is_file()]
    tables = [absolute(options.table)] if options.table else tables
    try:
        rows = [row for table in tables for row in read_participants(table)]
    except ValueError as error:
        if options.table:
            raise
        # The user has not asked for this table, and may have no right to change it.
        print(f"{error} The scans are segmented without its columns.", file=sys.stderr)
        rows = []
    if selection.participants:  # The others were left out on purpose.
        wanted = match_scans(rows, selection.images | selection.participants).values()
        rows = [row for row in rows if row in wanted]
    return tables[0].name if tables else "", rows


def drop(options: Namespace) -> int:
    """Take scans out of a study, or bring them back."""
    study = nq.Study(options.study)
    for name in options.names:
        if options.undo:
            study.restore(name)
            print(f"{name} is part of the study again.")
        else:
            study.drop(name)
            print(f"{name} was dropped. Any saved run and reviews stay; --undo brings them back.")
    return 0


def combine(options: Namespace) -> int:
    """Combine label maps into one saved result."""
    from napari_quorum.store.destination import check_destination
    from napari_quorum.store.save import save_result

    given_maps = [_named_file(word) for word in options.maps]
    paths = [path for _, path in given_maps]
    maps: dict[str, Path] = {}
    for name, path in given_maps:
        # A wildcard can match both halves of a pair, but the image must vote only once.
        if (header := files_of(path)[0]) == path or header not in paths:
            maps[unused_name(name, maps)] = path
    inputs = [*paths, options.mask, options.truth]
    check_destination(absolute(options.out), options.overwrite, inputs)
    names = ("n_classes", "align", "spacing", "mask", "weights", *COMBINE_SETTINGS)
    with _cluster(options.scheduler):
        result = nq.combine(maps, **given(options, names))
        folder = save_result(result, options.out, overwrite=options.overwrite, truth=options.truth)
    if not options.quiet:
        _announce(result, folder)
    return 0


def _named_file(word: str) -> tuple[str, Path]:
    """Parse NAME=FILE or FILE. A folder never names a member, because it may name a patient."""
    name, _, file = word.partition("=")
    if name and file and not absolute(word).exists():
        return name, absolute(expand_one(file))
    return split_name(word)[0], absolute(word)


def view(options: Namespace) -> int:
    """Open napari."""
    if options.path is not None:
        files_of(absolute(options.path))
    if obstacle := _why_no_window():
        raise OSError(f"napari cannot open, because {obstacle}.")
    from napari_quorum.viewer.api import launch

    launch(options.path)
    return 0


def demo(options: Namespace) -> int:
    """Segment a built-in sample, and show or save the result."""
    print("Segmenting a sample. The first run also compiles the kernels.", file=sys.stderr)
    has_brain = find_spec("nilearn") is not None
    sample = nq.samples.brain() if has_brain else nq.samples.phantom_3d()
    result = nq.segment(sample.image, None if has_brain else sample.n_classes)
    print(f"Done: {describe_mode(result)}.", file=sys.stderr)
    if options.out is None and not _why_no_window():
        from napari_quorum.viewer.api import launch

        launch(result)
        return 0
    earlier = [path.name for path in Path("out").glob("*")]
    _announce(result, result.save(options.out or Path("out", unused_name("demo", earlier))))
    return 0


def _announce(result: "nq.Result", folder: Path) -> None:
    disagreement = "Members disagree on {DR:.1%} of the mask, and strongly on {UDR:.1%}."
    print(*result.notes, *result.flags, disagreement.format(**result.metrics), sep="\n")
    print(f"Result: {folder}\nQC image: {folder / REPORT}")


def _why_no_window() -> str | None:
    """Return the reason why napari cannot open, if any. Without a display, Qt would abort."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform not in ("darwin", "win32") and not has_display:
        return f"there is no display; a saved result has a QC image, {REPORT}"
    if not any(map(find_spec, ("PyQt6", "PySide6", "PyQt5"))):
        return "Qt is not installed; install napari-quorum[qt]"
    return None


def _cluster(address: str | None) -> Any:
    """Return a context in which Dask computes on the cluster at ``address``, if one is given."""
    if address is None:
        return nullcontext()
    if find_spec("distributed") is None:
        raise ValueError("--scheduler needs dask.distributed; install napari-quorum[cluster].")
    from distributed import Client

    try:
        return Client(address)
    except OSError as error:
        raise OSError(f"No Dask scheduler answers at {address}; check the address.") from error
