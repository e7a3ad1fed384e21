"""The legend of the canvas. It lies in the dock, so that it never covers the image."""

import html

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QWidget

from napari_quorum.viewer.widgets.events import listen
from napari_quorum.viewer.widgets.layout import SMALL, fixed_lines, stack
from napari_quorum.viewer.workspace import Workspace

_LINES = 2


class Legend(QWidget):
    """Names each colour on the canvas. A long legend scrolls."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._canvas, self.text = workspace.canvas, QLabel()
        self.text.setTextFormat(Qt.TextFormat.RichText)
        self.text.setWordWrap(True)
        self.text.setStyleSheet(SMALL)
        stack(self, fixed_lines(_LINES, self.text))
        listen(self.refresh, self._canvas.annotated)
        self.refresh()

    def refresh(self) -> None:
        """Show the canvas's legend. An entry is never broken across lines."""
        entries = (
            f'<font color="{color}">■</font>&nbsp;' + html.escape(words).replace(" ", "&nbsp;")
            for words, color in self._canvas.legend
        )
        self.text.setText("&nbsp; ".join(entries))
        self.setToolTip(self.text.text().replace("&nbsp; ", "<br>"))
