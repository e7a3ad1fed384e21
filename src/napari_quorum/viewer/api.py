"""Open results in napari from a script or the command line."""

from os import PathLike
from typing import TYPE_CHECKING

import napari
from napari.components import ViewerModel

from napari_quorum.api.result import Result
from napari_quorum.viewer.workspace import PLUGIN, Workspace

if TYPE_CHECKING:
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


def launch(what: str | PathLike[str] | Result | None = None) -> None:
    """Run napari with the Run widget and a scan, a saved result or a Result."""
    from napari_quorum.viewer.reader import read

    # A file that cannot be read is refused before a window opens.
    layers = [] if what is None or isinstance(what, Result) else read(str(what))
    viewer = napari.Viewer()
    viewer.window.add_plugin_dock_widget(PLUGIN, "Run")
    for layer in layers:
        viewer.add_layer(napari.layers.Layer.create(*layer))
    if isinstance(what, Result):
        show(what, viewer)
    napari.run()
