"""Open a scan, a saved result or a study, and leave the reading to a worker."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Layer

from napari_quorum.io.read import load
from napari_quorum.store.record import is_result
from napari_quorum.viewer.reader import holds_study, read, series_in, volume_layer
from napari_quorum.viewer.state.steps import Steps
from napari_quorum.viewer.workspace import Workspace

if TYPE_CHECKING:  # These are slow to import, so they are loaded when a study is opened.
    from napari_quorum.cohort.review import Study
    from napari_quorum.viewer.review import Review


def open_path(workspace: Workspace, path: Path, choose: Callable[[list[str]], list[int]]) -> Steps:
    """Open whatever ``path`` holds. ``choose`` picks some of several DICOM series."""
    if is_result(path):
        result, scan, truth = yield partial(_load_run, path)
        if result.is_lazy:  # Only the reader gives the layers their pyramids.
            for data in read(str(path)):
                workspace.viewer.add_layer(Layer.create(*data))
                yield None
            return
        source = scan and workspace.show_scan(scan)
        yield None
        view = workspace.add_result(result, source=source, replace=False)
        yield from workspace.complete(view)
        if truth is not None:
            view.set_truth(truth)
    elif (study := (yield partial(_load_study, path))) is not None:
        start_review(workspace, study)
    elif len(series := (yield partial(series_in, path))) > 1:
        chosen = choose([f"{one.description}, series {one}" for one in series])
        yield from _open_exam(workspace, path, [series[index].number for index in chosen])
    else:
        layer = Layer.create(*volume_layer((yield partial(load, path))))
        yield None
        workspace.viewer.add_layer(layer)


def _open_exam(workspace: Workspace, folder: Path, numbers: list[int | str]) -> Steps:
    """Add a layer for each series. The finest one goes on top, as the result will have its grid."""
    volumes = yield lambda: [load(folder, series=number) for number in numbers]
    volumes.sort(key=lambda volume: volume.grid.voxel_ml or 0)
    layers = [Layer.create(*volume_layer(volume)) for volume in volumes]
    for layer in reversed(layers):
        yield None
        layer.visible = layer is layers[0]
        workspace.viewer.add_layer(layer)
    if layers[1:]:
        workspace.exam_opened.emit(layers)


def start_review(workspace: Workspace, study: "Study") -> "Review":
    """Show a study's worst subject, and close any other study."""
    from napari_quorum.viewer.review import Review

    if workspace.review is not None:
        workspace.review.close()
    workspace.review = review = Review(workspace, study)
    review.changed.connect(workspace.reviewed)
    workspace.open_dock("Study")
    review.step()
    return review


def _load_study(path: Path) -> "Study | None":
    if not holds_study(path):
        return None
    from napari_quorum.cohort.review import Study

    return Study(path)


def _load_run(folder: Path) -> tuple[Any, ...]:
    """Load a saved result. Also load its scan and its reference, or give None for a missing one."""
    from napari_quorum.api.result import load_result
    from napari_quorum.store.scans import find_scan, recall

    result = load_result(folder)
    return result, find_scan(folder), recall(result.origin.truth)
