"""Open results and studies in napari from a script or the command line."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import napari
from napari.components import ViewerModel

from napari_quorum.api.result import Result
from napari_quorum.viewer.opening import start_review
from napari_quorum.viewer.reader import holds_study, read, series_in
from napari_quorum.viewer.workspace import PLUGIN, Workspace

if TYPE_CHECKING:
    from napari_quorum.viewer.review import Review
    from napari_quorum.viewer.view import ResultView


def show(result: Result, viewer: ViewerModel | None = None) -> "ResultView":
    """Give a result the layers and the dock that the Run button gives.

    It goes to ``viewer``, the current viewer or a new one, and replaces an earlier run of the same
    scan. The scan is added unless a layer shows it already.
    """
    if not isinstance(result, Result):
        raise ValueError(
            "Only a Result can be shown; make one with segment, combine or load_result."
        )
    if viewer is None:
        viewer = napari.current_viewer() or napari.Viewer()
    return Workspace.of(viewer).show(result)


def review(study: str | PathLike[str], viewer: ViewerModel | None = None) -> "Review":
    """Open the output folder of a study at its worst subject, with the study dock.

    It goes to ``viewer``, the current viewer or a new one.
    """
    from napari_quorum.cohort.review import Study

    opened = Study(study)
    viewer = viewer or napari.current_viewer() or napari.Viewer()
    started: Review = start_review(Workspace.of(viewer), opened)
    return started


def launch(what: str | PathLike[str] | Result | None = None) -> None:
    """Run napari with the Run widget and a scan, a saved result, a study or a Result."""
    path = None if what is None or isinstance(what, Result) else Path(what)
    is_plain = path is not None and not holds_study(path) and len(series_in(path)) < 2
    # A file that cannot be read is refused before a window opens.
    layers = read(str(path)) if is_plain else []
    viewer = napari.Viewer()
    _, run = viewer.window.add_plugin_dock_widget(PLUGIN, "Run")
    for layer in layers:
        viewer.add_layer(napari.layers.Layer.create(*layer))
    if isinstance(what, Result):
        show(what, viewer)
    elif path is not None and not is_plain:
        run.opener.open([path])
    napari.run()
