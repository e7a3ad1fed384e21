"""Small building blocks for widgets. They accept both Qt's and magicgui's widgets."""

import html
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QBoxLayout,
    QComboBox,
    QFileDialog,
    QLabel,
    QMainWindow,
    QPushButton,
    QScrollArea,
    QWidget,
)
from superqt import QCollapsible

DOCK_WIDTH = 360
"""In pixels. It leaves half of a 1366-pixel screen to the canvas."""

_SPACING = 4

SMALL, BOLD = "font-size: 8.5pt;", "font-weight: bold;"
WARNING = "color: #e8743b;"
"""This colour is legible in both the dark and the light theme."""


class Label(QLabel):
    """A label that wraps its text, and never reads a user's file or layer name as HTML."""

    def __init__(self, text: str = "", style: str = "") -> None:
        super().__init__(text)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setStyleSheet(style)

    def say(self, *lines: str) -> None:
        """Show some lines of text. An empty label is hidden, so that it takes no room."""
        self.setText("\n".join(lines))
        self.setVisible(bool(self.text()))


def tooltip(text: str) -> str:
    """Format text as a tooltip that wraps. Qt would read a user's names as HTML."""
    return f"<p>{html.escape(text)}</p>"


def button(text: str, tip: str, action: Callable[..., object], *arguments: Any) -> QPushButton:
    """Make a button that calls ``action(*arguments)``, and leaves the keyboard to the canvas."""
    made = QPushButton(text.replace("&", "&&"))
    made.setToolTip(tip)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.clicked.connect(lambda: action(*arguments))
    return made


def leave_keys_to_canvas(parent: QWidget) -> None:
    """Keep controls from taking the focus. A list would use the key N to choose its "none"."""
    for kind in (QAbstractButton, QAbstractSlider, QComboBox, QScrollArea):
        for control in parent.findChildren(kind):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)


def narrow(box: QComboBox) -> None:
    """Keep a long entry of a list from widening the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(4)


def stack(parent: QWidget, *parts: Any, margins: Sequence[int] = (0, 0, 0, 0)) -> QBoxLayout:
    """Lay out parts from top to bottom in ``parent``. A string becomes a label."""
    layout = QBoxLayout(QBoxLayout.Direction.TopToBottom, parent)
    layout.setContentsMargins(*margins)
    layout.setSpacing(_SPACING)
    for part in parts:
        layout.addWidget(Label(part) if isinstance(part, str) else getattr(part, "native", part))
    return layout


def column(*parts: Any, growing: Any = None) -> QWidget:
    """Make a widget with parts from top to bottom. The part ``growing`` takes the spare height."""
    box = QWidget()
    layout = stack(box, *parts)
    if growing is not None:
        layout.setStretchFactor(growing, 1)
    return box


def row(*parts: Any, stretch: Sequence[int] = ()) -> QWidget:
    """Make a widget with parts from left to right. ``stretch`` divides the spare width."""
    box = QWidget()
    layout = stack(box, *parts)
    layout.setDirection(QBoxLayout.Direction.LeftToRight)
    for index, factor in enumerate(stretch):
        layout.setStretch(index, factor)
    return box


def scrolling(*parts: Any, spacing: int = _SPACING) -> QScrollArea:
    """Make a column that scrolls, so that it never makes the window taller than the screen."""
    area, content = QScrollArea(), QWidget()
    (layout := stack(content, *parts)).addStretch(1)
    layout.setSpacing(spacing)
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setMinimumWidth(DOCK_WIDTH - 12)
    return area


def fixed_lines(count: int, *parts: Any) -> QScrollArea:
    """Make a column as tall as some lines of small text. What it holds can move nothing else."""
    area, sample = scrolling(*parts, spacing=0), Label(style=SMALL)
    area.setMinimumWidth(0)
    sample.ensurePolished()
    area.setFixedHeight(count * sample.fontMetrics().lineSpacing() + _SPACING)
    area.setStyleSheet(f"QLabel {{ {SMALL} }}")
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return area


def folded(title: str, *contents: QWidget) -> Any:
    """Put widgets under a heading that opens on a click."""
    box: Any = QCollapsible(title)
    box.setDuration(0)
    for layout in (box.layout(), box.content().layout()):
        layout.setContentsMargins(0, 0, 0, 0)
    for content in contents:
        box.addWidget(content)
    return box


def discard(container: Any, widget: Any) -> None:
    """Take a magicgui widget out of its container, and delete it.

    Qt shows a widget a moment after it joins a layout. If it has left by then, it would appear as a
    window of its own, which the garbage collector may destroy while it is being painted.
    """
    widget.native.hide()
    container.remove(widget)
    widget.native.deleteLater()


def ask_for_file(parent: QWidget, name: str, suffixes: Sequence[str]) -> Path | None:
    """Ask where to save a file with one of ``suffixes``. Return None if the user cancels."""
    kinds = {f"{suffix[1:].upper()} (*{suffix})": suffix for suffix in suffixes}
    path, kind = QFileDialog.getSaveFileName(parent, "Save", name + suffixes[0], ";;".join(kinds))
    if not path:
        return None
    has_suffix = path.lower().endswith(tuple(suffixes))
    return Path(path if has_suffix else path + kinds.get(kind, suffixes[0]))


def main_window(widget: QWidget) -> Any:
    """Find the main window of a dock's widget, even if the dock floats. There may be none."""
    window = widget.parent()
    while window is not None and not isinstance(window, QMainWindow):
        window = window.parent()
    return window


def keep_side_docks_tall(widget: QWidget) -> None:
    """Keep the docks above and below the canvas from shortening the docks beside it."""
    if (window := main_window(widget)) is not None:
        for corner in (Qt.Corner.TopLeftCorner, Qt.Corner.BottomLeftCorner):
            window.setCorner(corner, Qt.DockWidgetArea.LeftDockWidgetArea)
        for corner in (Qt.Corner.TopRightCorner, Qt.Corner.BottomRightCorner):
            window.setCorner(corner, Qt.DockWidgetArea.RightDockWidgetArea)
