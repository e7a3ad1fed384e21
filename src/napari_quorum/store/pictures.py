"""Draw the pictures of a saved run: the QC image, and the sheet of slices for a study's page."""

from pathlib import Path
from typing import Any

from napari_quorum.analysis.quality import compute_with_quality
from napari_quorum.charts.planes import Plane, cut_planes, maps_to_draw
from napari_quorum.charts.qc_image import save_qc_image
from napari_quorum.charts.slice_sheet import cut_series, save_slice_sheet
from napari_quorum.core.arrays import Array
from napari_quorum.io.atomic import locked, staged
from napari_quorum.io.names import AnyPath
from napari_quorum.results.run import Run
from napari_quorum.store.load import load_run
from napari_quorum.store.record import REPORT, SLICES, folder_of
from napari_quorum.store.scans import image_of


def draw_pictures(result: Run, image: Array | None, folder: Path, *writing: Any) -> None:
    """Draw both pictures. A lazy result's slices are cut in the pass that does the ``writing``."""
    _draw(result, image, folder / REPORT, folder / SLICES, *writing)


def redraw_report(folder: AnyPath) -> None:
    """Draw a saved run's ``report.png`` and ``slices.jpg`` again, from the run as it loads now.

    This is needed if the run was edited in another program, or was saved in an older format.
    """
    folder = folder_of(folder)
    # The report is replaced last, because a study tells by it whether both are up to date.
    with locked(folder), staged(folder / REPORT) as report, staged(folder / SLICES) as sheet:
        result = load_run(folder, Run)
        _draw(result, image_of(result), report, sheet)


def _draw(result: Run, image: Array | None, report: Path, sheet: Path, *writing: Any) -> None:
    maps = maps_to_draw(result, image)
    series = cut_series(result, maps)
    planes, *slices = _computed(result, [cut_planes(result, maps), *series.values()], writing)
    save_qc_image(result, planes, report)
    save_slice_sheet(result, dict(zip(series, slices, strict=True)), sheet)


def _computed(
    result: Run, groups: list[list[Plane]], writing: tuple[Any, ...]
) -> list[list[Plane]]:
    """Compute the maps of all planes, in one pass together with the ``writing``."""
    arrays = [array for planes in groups for plane in planes for array in plane.maps.values()]
    computed = iter(compute_with_quality(result, *arrays, *writing))
    return [
        [plane._replace(maps={key: next(computed) for key in plane.maps}) for plane in planes]
        for planes in groups
    ]
