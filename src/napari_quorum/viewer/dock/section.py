"""A table or a chart under its heading."""

import html
from collections.abc import Callable, Mapping
from functools import partial

from napari.utils.notifications import show_error
from qtpy.QtWidgets import QPushButton, QVBoxLayout, QWidget

from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.widgets.layout import SMALL_TEXT, row


class Section(QWidget):
    """A heading with small buttons, and what it heads."""

    def __init__(
        self, title: str, content: QWidget, actions: Mapping[str, Callable[[], None]]
    ) -> None:
        super().__init__()
        self.title = title
        self.buttons = {text: QPushButton(text) for text in actions}
        heading = plain_label(title)
        heading.setStyleSheet("font-weight: bold;")
        for text, button in self.buttons.items():
            button.setStyleSheet(f"{SMALL_TEXT} padding: 1px 5px; min-height: 12px;")
            button.clicked.connect(partial(_reporting, actions[text]))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 4, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(row(heading, *self.buttons.values(), stretch=(1,)))
        layout.addWidget(content)


def _reporting(action: Callable[[], None], _checked: bool = False) -> None:
    try:
        action()
    except (OSError, ValueError) as error:
        show_error(html.escape(str(error)))
