"""Write a result to a folder."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_quorum.analysis.evaluation import evaluate
from napari_quorum.charts.planes import cut_planes
from napari_quorum.charts.sheet import save_sheet
from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.progress import Progress
from napari_quorum.io.atomic import protect, restore, staged
from napari_quorum.io.medical import write_nifti
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.results.run import Run
from napari_quorum.store import record as run
from napari_quorum.store.load import load_run
from napari_quorum.store.scans import remember


def save_result(
    result: Run,
    folder: AnyPath,
    *,
    overwrite: bool = False,
    inputs: Iterable[AnyPath | None] = (),
    progress: Progress | None = None,
    truth: Any = None,
    job: str | None = None,
) -> Path:
    """Write the maps, as NIfTI or for a lazy result as OME-Zarr, with their record and report.

    ``inputs`` are further files that must stay as they are. The record also takes the scores
    against ``truth``, and a cohort's fingerprint of the ``job``. An exception from ``progress``
    ends the save, and leaves nothing of it.
    """
    folder = absolute(folder)
    channels = () if result.fitted is None else result.fitted.channels
    check_place(folder, overwrite, [*inputs, *(channel.path for channel in channels)])
    maps = result.maps | {
        f"members/{name}": member.labels for name, member in result.members.items()
    }
    files = run.map_files(result.members, "ome-zarr" if result.is_lazy else "nifti")
    advance = progress and partial(progress, "Saving")
    with staged(folder) as draft:
        (draft / "members").mkdir(parents=True)
        write = _stream if result.is_lazy else _write
        write(result, {draft / files[key]: maps[key] for key in maps}, draft / run.REPORT, advance)
        np.savez_compressed(draft / run.PATTERNS, **result.patterns._asdict())
        scan = channels and channels[0].path and remember(channels[0].path)
        run.write_record(
            draft, record := {**run.describe(result), "scan": scan or None, "job": job}
        )
        if truth is not None:
            # Reading a streamed result back is far quicker than labelling it again.
            evaluation = evaluate(load_run(draft, Run) if result.is_lazy else result, truth)
            run.write_record(draft, {**record, "evaluation": run.describe_evaluation(evaluation)})
        # Another process may have saved here in the meantime.
        check_place(folder, overwrite)
        if run.is_result(folder):
            _keep_users_files(folder, draft)
    return folder


def check_place(folder: Path, overwrite: bool, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Refuse a folder where saving would lose something."""
    restore(real := folder.resolve())
    if run.is_result(folder) and folder.is_dir():
        if not overwrite:
            raise FileExistsError(
                f"{folder} holds an earlier result; choose another folder, or replace it with "
                "--overwrite (overwrite=True in Python)."
            )
        with run.open_record(folder) as earlier:
            protect(inputs, [folder / file for file in run.own_files(earlier)])
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} holds other data; choose a new or an empty folder.")
    else:
        protect(inputs, [folder])
    if Path.cwd().is_relative_to(real) or real.is_mount():
        raise OSError(
            f"{folder} is the working folder or a mount point, and a result takes the place of "
            "its folder; name a new folder."
        )


def _write(
    result: Run, maps: Mapping[Path, Array], report: Path, advance: Callable[[float], Any] | None
) -> None:
    def write(index: int, path: Path) -> None:
        if advance:
            advance(index / len(maps))
        write_nifti(path, maps[path], result.grid)

    tasks = [partial(write, index, path) for index, path in enumerate(maps)]
    in_threads(
        [
            *tasks,
            lambda: save_sheet(
                result, cut_planes(result, result.source and result.source.data), report
            ),
        ]
    )


def _stream(
    result: Run, maps: Mapping[Path, Array], report: Path, advance: Callable[[float], Any] | None
) -> None:
    from napari_quorum.io.ome_zarr import write_ome_zarr

    def in_one_pass(writing: Any) -> None:
        planes = cut_planes(result, result.source and result.source.data)
        arrays = [array for plane in planes for array in plane.maps.values()]
        computed = iter(result.compute_with(*arrays, writing))
        planes = [p._replace(maps={key: next(computed) for key in p.maps}) for p in planes]
        save_sheet(result, planes, report)

    write_ome_zarr(maps, result.grid, in_one_pass, advance)


def _keep_users_files(folder: Path, draft: Path) -> None:
    """Copy what was added to an earlier result's folder, such as notes or corrected labels."""
    with run.open_record(folder) as earlier:
        replaced = {folder / file for file in run.own_files(earlier)}

    def skip(parent: str, names: list[str]) -> list[str]:
        added = [path for name in names if (path := Path(parent, name)) not in replaced]
        for path in added:
            if path != folder / "members" and (draft / path.relative_to(folder)).exists():
                raise FileExistsError(f"{path} is not part of the earlier result; move it away.")
        return [name for name in names if Path(parent, name) in replaced]

    shutil.copytree(folder, draft, symlinks=True, ignore=skip, dirs_exist_ok=True)
