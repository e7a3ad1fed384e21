"""Draw the pictures of a saved run."""

from pathlib import Path
from typing import Any

from napari_quorum.charts.planes import cut_planes
from napari_quorum.charts.qc_image import save_qc_image
from napari_quorum.core.arrays import Array
from napari_quorum.io.atomic import locked, staged
from napari_quorum.io.names import AnyPath
from napari_quorum.results.run import Run
from napari_quorum.store.load import load_run
from napari_quorum.store.record import REPORT, folder_of
from napari_quorum.store.scans import image_of


def draw_pictures(result: Run, image: Array | None, folder: Path, *writing: Any) -> None:
    """Draw the QC image. A lazy result's slices are cut in the pass that does the ``writing``."""
    _draw(result, image, folder / REPORT, *writing)


def redraw_report(folder: AnyPath) -> None:
    """Draw a saved run's ``report.png`` again, from the run as it loads now.

    This is needed if the run was edited in another program, or was saved in an older format.
    """
    folder = folder_of(folder)
    with locked(folder), staged(folder / REPORT) as draft:
        result = load_run(folder, Run)
        _draw(result, image_of(result), draft)


def _draw(result: Run, image: Array | None, report: Path, *writing: Any) -> None:
    planes = cut_planes(result, image)
    arrays = [array for plane in planes for array in plane.maps.values()]
    computed = iter(result.compute_with(*arrays, *writing))
    planes = [p._replace(maps={key: next(computed) for key in p.maps}) for p in planes]
    save_qc_image(result, planes, report)
