"""Save a study before the window closes, and ask before corrections are lost with it."""

import logging

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QMessageBox, QWidget

from napari_quorum.viewer.widgets.layout import main_window
from napari_quorum.viewer.workspace import Workspace


def guard_closing(workspace: Workspace, dock: QWidget) -> None:
    """Watch the window that a dock's widget lies in, also once that dock is closed."""
    window = main_window(dock)
    if window is not None and window.findChild(CloseGuard) is None:
        window.installEventFilter(CloseGuard(workspace, window))


class CloseGuard(QObject):
    """Qt's signal for quitting comes too late, as the docks are deleted with their window."""

    def __init__(self, workspace: Workspace, window: QWidget) -> None:
        super().__init__(window)
        self._workspace = workspace

    def eventFilter(self, window: QObject | None, event: QEvent | None) -> bool:
        if event is None or event.type() != QEvent.Type.Close or not isinstance(window, QWidget):
            return False
        # A script that closes the window cannot answer. `Viewer.close` removes the layers first.
        is_by_user, problem = event.spontaneous(), ""
        try:
            self._workspace.finish()
        except Exception as error:  # whatever the cause, the user must hear of it in time
            logging.getLogger(__name__).error("%s", error)
            is_by_user, problem = is_by_user or bool(self._workspace.viewer.layers), str(error)
        if not problem and (names := self._workspace.unsaved):
            problem = f"The corrections of {', '.join(names)} are not saved."
        if is_by_user and problem and not _may_discard(window, problem):
            event.ignore()
            return True
        return False


def _may_discard(window: QWidget, problem: str) -> bool:
    buttons = QMessageBox.StandardButton
    text = f"{problem}\n\nClose the window and discard what is not saved?"
    box = QMessageBox(
        QMessageBox.Icon.Warning, "Close", text, buttons.Discard | buttons.Cancel, window
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(buttons.Cancel)
    return box.exec() == buttons.Discard
