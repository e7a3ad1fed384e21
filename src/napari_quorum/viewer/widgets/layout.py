"""Qt's boilerplate: rows, columns and scroll areas, of magicgui's widgets too, and timers."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any
from weakref import WeakMethod, ref

from qtpy.compat import isalive
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QApplication,
    QBoxLayout,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QMainWindow,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

DOCK_WIDTH = 360
"""Leaves half of a 1366-pixel screen to the canvas."""


SMALL_TEXT = "font-size: 8.5pt;"


def button(text: str, about: str, action: Callable[[], None]) -> QPushButton:
    """A button that leaves the keys to the canvas."""
    made = QPushButton(text.replace("&", "&&"))
    made.setToolTip(about)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.clicked.connect(lambda: action())
    return made


def leave_keys_to_canvas(parent: QWidget) -> None:
    """A list that kept the focus would take N for its entry "none", and not for the next place."""
    for kind in (QAbstractButton, QAbstractSlider, QComboBox, QScrollArea):
        for control in parent.findChildren(kind):
            control.setFocusPolicy(Qt.FocusPolicy.NoFocus)


def row(*widgets: Any, stretch: Sequence[int] = ()) -> QWidget:
    """Widgets side by side; ``stretch`` shares out the spare width."""
    layout = QHBoxLayout()
    box = _filled(layout, widgets)
    for index, share in enumerate(stretch):
        layout.setStretch(index, share)
    return box


def column(*widgets: Any, stretch: bool = False) -> QWidget:
    """Widgets one above the other; with ``stretch`` the spare height goes beneath them."""
    layout = QVBoxLayout()
    box = _filled(layout, widgets)
    if stretch:
        layout.addStretch(1)
    return box


def _filled(layout: QBoxLayout, widgets: Sequence[Any]) -> QWidget:
    box = QWidget()
    box.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(getattr(widget, "native", widget))
    return box


def discard(container: Any, widget: Any) -> None:
    """Take a magicgui widget out of its container for good.

    Qt shows a widget a moment after it joins a layout. One that has left by then would come up as
    a window of its own, which the garbage collector may destroy while it is being painted.
    """
    widget.native.hide()
    container.remove(widget)
    widget.native.deleteLater()


def scrolling(content: QWidget) -> QScrollArea:
    """``content``, which then never makes the window taller than the screen."""
    area = QScrollArea()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setMinimumWidth(DOCK_WIDTH - 12)
    return area


def one_shot(parent: QWidget, ms: int, action: Callable[[], None]) -> QTimer:
    """A timer that calls ``action`` once, ``ms`` after it was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(ms)
    timer.timeout.connect(action)
    return timer


def listen(widget: Any, signal: Any, slot: Callable[..., Any]) -> None:
    """Connect a signal of the viewer's or the workspace's for as long as Qt keeps ``widget``.

    The Python object can outlive the Qt one, which it must then leave alone. Qt's `destroyed` is
    no help: the garbage collector may emit it when its slots are already half taken apart.
    """
    method, native = WeakMethod(slot), ref(getattr(widget, "native", widget))
    n_wanted = sum(one.default is one.empty for one in signature(slot).parameters.values())

    def relay(*arguments: Any) -> None:
        if (call := method()) is None or native() is None or not isalive(native()):  # type: ignore[no-untyped-call]
            signal.disconnect(relay)
        else:
            call(*arguments[:n_wanted])

    signal.connect(relay)


def before_quitting(action: Callable[[], None]) -> None:
    """Call ``action`` before Python stops starting threads, which a save needs."""
    if (application := QApplication.instance()) is not None:
        application.aboutToQuit.connect(action)


def main_window(widget: QWidget) -> Any:
    """The window that a dock belongs to, though it may float; None outside one."""
    window = widget.parent()
    while window is not None and not isinstance(window, QMainWindow):
        window = window.parent()
    return window


def spare_the_sides(widget: QWidget) -> None:
    """Keep docks above and below the canvas from shortening those beside it."""
    if (window := main_window(widget)) is not None:
        left, right = Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.RightDockWidgetArea
        for corner in (Qt.Corner.TopLeftCorner, Qt.Corner.BottomLeftCorner):
            window.setCorner(corner, left)
        for corner in (Qt.Corner.TopRightCorner, Qt.Corner.BottomRightCorner):
            window.setCorner(corner, right)


def on_hide(widget: QWidget, action: Callable[[], None]) -> None:
    """Call ``action`` when ``widget`` is hidden, as it is when its dock is closed."""
    widget.installEventFilter(_HideFilter(widget, action))


class _HideFilter(QObject):
    def __init__(self, parent: QWidget, action: Callable[[], None]) -> None:
        super().__init__(parent)
        self._action = action

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event is not None and event.type() == QEvent.Type.Hide and not event.spontaneous():
            self._action()
        return False
