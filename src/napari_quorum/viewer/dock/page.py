"""What the pages of the dock share."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from napari_quorum.api.result import Result
from napari_quorum.viewer.scene.captions import brief
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.layout import column, leave_keys_to_canvas, scrolling
from napari_quorum.viewer.workspace import Workspace


class Page(QWidget):
    """One tab. It holds no result, and is filled only while it is in front."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace, self.background = workspace, Background()

    def arrange(self, *widgets: Any) -> None:
        """Lay the page out."""
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 4, 0, 0)
        layout.addWidget(scrolling(column(*widgets, stretch=True)))
        layout.addWidget(self.background)
        leave_keys_to_canvas(self)

    @property
    def view(self) -> ResultView:
        """The result that the dock shows. Without one, the pages cannot be reached."""
        assert self.workspace.current is not None
        return self.workspace.current

    def refresh(self) -> None:
        """Show the current result."""
        raise NotImplementedError


class Flags(QLabel):
    """What is wrong with the members of a result, if anything."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setStyleSheet(Background.ERROR_STYLE)

    def fill(self, result: Result) -> None:
        """Give a line to each flagged member."""
        lines = [f"{name}: {brief(one.flags)}" for name, one in result.members.items() if one.flags]
        self.setText("\n".join(lines))
        self.setVisible(bool(lines))
