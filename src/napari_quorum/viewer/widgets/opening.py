"""The Open buttons, and files that are dropped on a widget."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_quorum.io.stacks import one_for_each_image
from napari_quorum.viewer.opening import open_path
from napari_quorum.viewer.state.steps import Steps
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.layout import row, stack
from napari_quorum.viewer.widgets.series import SeriesDialog
from napari_quorum.viewer.workspace import Workspace


class Opener(QWidget):
    """Opens scans, label maps, DICOM series, saved runs and studies, reading in a worker."""

    def __init__(self, workspace: Workspace, drop_area: QWidget) -> None:
        super().__init__()
        self._workspace, self.background = workspace, Background()
        self.files, self.folder = PushButton(text="Open…"), PushButton(text="Open a folder…")
        self.files.tooltip = "Open a scan, a label map or any one DICOM file, or drop it here."
        self.folder.tooltip = "Open DICOM, Zarr, a saved run or a study, or drop it here."
        self.files.clicked.connect(self._ask_for_files)
        self.folder.clicked.connect(self._ask_for_folder)
        stack(self, row(self.files, self.folder), self.background)
        drop_area.setAcceptDrops(True)
        drop_area.installEventFilter(self)

    def open(self, paths: Sequence[str | Path]) -> None:
        """Open each path in turn."""
        self.background.say("Reading…")
        self.background.play(self._open(paths))

    def _open(self, paths: Sequence[str | Path]) -> Steps:
        for path in (yield partial(one_for_each_image, list(map(Path, paths)))):
            yield from open_path(self._workspace, path, self._choose_series)
        self.background.say("")

    def _choose_series(self, titles: list[str]) -> list[int]:
        return SeriesDialog(self, titles).ask()

    def _ask_for_files(self) -> None:
        self.open(QFileDialog.getOpenFileNames(self, "Open")[0])

    def _ask_for_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a folder"):
            self.open([folder])

    def eventFilter(self, _watched: QObject | None, event: Any) -> bool:
        if event.type() not in (QEvent.Type.DragEnter, QEvent.Type.DragMove, QEvent.Type.Drop):
            return False
        paths = [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]
        event.setAccepted(bool(paths))
        if paths and event.type() == QEvent.Type.Drop:
            self.open(paths)
        return bool(paths)
