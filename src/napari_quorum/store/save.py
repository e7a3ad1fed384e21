"""Write a result to a folder."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_quorum.analysis.evaluation import evaluate
from napari_quorum.analysis.quality import flags_of, quality_of
from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.chunks import compute
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.atomic import staged
from napari_quorum.io.inputs import as_volume
from napari_quorum.io.memory import explaining_memory
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.io.read import fingerprint
from napari_quorum.results.derived import PATTERN_COUNTS
from napari_quorum.results.mni import MNI_FIT
from napari_quorum.results.run import Run
from napari_quorum.store import record as run
from napari_quorum.store.anatomy import write_anatomy, write_mni_fit
from napari_quorum.store.changes import checksum
from napari_quorum.store.colors import write_color_tables
from napari_quorum.store.destination import (
    check_destination,
    check_edits,
    keep_corrections,
    keep_users_files,
)
from napari_quorum.store.load import load_run, with_current_files
from napari_quorum.store.maps import PARCELS, flatten, is_labels, write_arrays
from napari_quorum.store.pictures import draw_pictures
from napari_quorum.store.scans import image_of, recall, remember, scan_of
from napari_quorum.store.slab_writer import write_maps


@explaining_memory()
def save_result(
    result: Run,
    folder: AnyPath,
    *,
    overwrite: bool = False,
    lean: bool = False,
    tiff: bool | None = None,
    inputs: Iterable[AnyPath | None] = (),
    progress: Progress | None = None,
    truth: Any = None,
    job: str | None = None,
    revises: bool = False,
) -> Path:
    """Write the maps, the record and the QC image. The maps of a lazy result are OME-Zarr.

    Everything is written to a draft folder, which then replaces ``folder`` in one step.

    Parameters
    ----------
    overwrite, lean, tiff, truth
        As for `Result.save`.
    inputs
        Further files that the save must not replace.
    progress
        An exception in this function ends the save, and leaves nothing behind.
    job
        A study's fingerprint of all inputs and options, for the record.
    revises
        Whether the author of ``result`` has seen the corrections in the folder. Those that the
        result lacks were then taken back on purpose, and need no backup.
    """
    folder, truth = absolute(folder), None if truth is None else as_volume(truth)
    scan = scan_of(result)
    inputs = [*inputs, *result.inputs, *(volume.path for volume in (scan, truth) if volume)]
    # Without classifiers, the fractions are only the shares of the votes, and not worth a file.
    lean = lean or result.origin.is_lean or not result.settings.classifiers
    tiff = result.origin.is_tiff if tiff is None else tiff
    if tiff and result.is_lazy:
        raise ValueError(
            "A lazy result is written chunk by chunk, as OME-Zarr; do not ask for TIFF."
        )
    storage = "ome-zarr" if result.is_lazy else "ome-tiff" if tiff else "nifti"
    advance = progress and partial(progress, "Saving")
    with staged(folder) as draft:
        check_destination(folder, overwrite, inputs)
        _check_inputs(result := with_current_files(result))
        check_edits(folder, result, lean)
        draw = partial(draw_pictures, result, image_of(result), draft)
        if result.is_lazy:
            paths = _stream(flatten(result, lean), draft, result.grid, draw, advance)
        else:
            paths = write_maps(result, draft, storage, lean, advance, [draw])
        _check_inputs(result)
        write_arrays(draft / run.PATTERNS, result.derived(PATTERN_COUNTS)._asdict())
        sums = in_threads([partial(checksum, path) for path in paths.values()])
        record: dict[str, Any] = run.describe(result) | {
            "maps": dict(zip(paths, sums, strict=True))
        }
        record |= {"storage": storage, "lean": lean}
        record |= {"quality": quality_of(result), "flags": flags_of(result)}
        record |= _origin(result, scan, job)
        write_color_tables(draft, result)
        record["member_lookups"] = write_anatomy(draft, result)
        written = result
        if result.is_lazy:  # Reading it back from its files is far quicker than labelling it again.
            run.write_record(draft, record)
            written = load_run(draft, Run)
            fit = (result if result.has(MNI_FIT) else written).derived(MNI_FIT)
            for each in (result, written):
                each.store(MNI_FIT, fit)
            if (parcels := written.parcels) is not None:
                paths = _stream({PARCELS: parcels}, draft, result.grid, compute, None)
                record["maps"][PARCELS] = checksum(paths[PARCELS])
        if fit := result.derived(MNI_FIT):
            write_mni_fit(draft, fit)
        record |= run.measure(written, lean)
        if truth := truth or (not record["evaluation"] and recall(record["truth"])):
            evaluation = evaluate(written, truth)
            record |= {"truth": remember(truth), "evaluation": run.describe_evaluation(evaluation)}
        run.write_record(draft, record)
        if run.is_result(folder):
            keep_users_files(folder, draft)
            keep_corrections(folder, draft, result, revises)
    return folder


def _check_inputs(result: Run) -> None:
    """Lazy maps are computed as they are written, so a changed input would get the old fit."""
    for path, mark in result.inputs.items():
        if mark and result.is_lazy and fingerprint(path) != mark:
            raise OSError(f"{path.name} has changed since it was opened; open it and run again.")


def _origin(result: Run, scan: Volume | None, job: str | None) -> dict[str, Any]:
    """The record's entries on where a result comes from. A loaded one keeps those still valid."""
    origin, patterns = result.origin, result.derived(PATTERN_COUNTS)
    same_settings = result.settings == origin.settings
    same_votes = same_settings and all(map(np.array_equal, patterns, origin.patterns or ()))
    return {
        "scan": (scan and remember(scan)) or origin.scan,
        "job": job or (origin.job if same_settings else None),
        "truth": origin.truth,
        "evaluation": origin.evaluation if same_votes else None,
    }


def _stream(
    maps: Mapping[str, Array],
    folder: Path,
    grid: Grid,
    run_pass: Callable[..., Any],
    advance: Callable[[float], Any] | None,
) -> dict[str, Path]:
    """Write lazy maps as OME-Zarr, and return each one's path by its key."""
    from napari_quorum.io.ome_zarr import write_ome_zarr

    paths = {key: folder / file for key, file in run.file_names(maps, "ome-zarr").items()}
    labels = [path for key, path in paths.items() if is_labels(maps[key])]
    write_ome_zarr({paths[key]: maps[key] for key in maps}, grid, run_pass, advance, labels)
    return paths
