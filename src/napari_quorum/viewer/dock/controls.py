"""The controls above the pages of the dock: what is on the canvas, and the threshold θ."""

from collections.abc import Callable
from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSlider
from qtpy.QtWidgets import QDoubleSpinBox, QSizePolicy, QSlider, QStackedWidget, QWidget

from napari_quorum.anatomy.structures import KINDS
from napari_quorum.engine.settings import Settings
from napari_quorum.parameters import parameters_of
from napari_quorum.viewer.dock.page import Act
from napari_quorum.viewer.scene.looks import member_title
from napari_quorum.viewer.scene.placement import PLANES, plane_titles
from napari_quorum.viewer.state.result import Glow
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.choices import Choice
from napari_quorum.viewer.widgets.layout import button, leave_keys_to_canvas, row, stack
from napari_quorum.viewer.workspace import Workspace

_STEP = 0.001
_TITLES = {
    "scan": "Scan (H)",
    "diversity": "Disagreement (D)",
    "structure diversity": "D of structures",
    "regions": "Mild or strong",
}


class Controls(QWidget):
    """Each control calls a method of the current view, and is then set from that view."""

    def __init__(self, workspace: Workspace, act: Act) -> None:
        super().__init__()
        self._workspace, self._act = workspace, act
        self._is_following = False
        """Whether `follow` is setting the controls, so that their signals are not the user's."""
        self._listed: Any = None
        call, step = self._call, ResultView.step
        self.shown, self.member, self.against = Choice(), Choice(), Choice()
        self.against.tooltip = "Show the member only where it differs from another."
        self.anatomy = CheckBox(text="Image", tooltip="Untick for black where all members agree.")
        self.contours = CheckBox(text="Contours", tooltip="Draw classes as outlines.")
        self.previous = button("◀", "Previous member (key ,)", call, step, -1)
        self.next = button("▶", "Next member (key .)", call, step)
        self.planes = {p: button(p.title(), "", call, ResultView.show_plane, p) for p in PLANES}
        self.grid = button("Grid", "Show all members side by side.", call, _toggle, "grid")
        self.volume = button("3-D", "Show the result in 3-D.", call, _toggle, "3-D")
        self.grid.setCheckable(True)
        self.volume.setCheckable(True)
        self.cut, self.glow = Choice(), Choice(tooltip="Which strong disagreement glows.")
        self.measure = ComboBox(choices=[("Threshold θ", "theta"), ("Agreement", "agreement")])
        self.measure.max_width = 128
        self.threshold = _slider()
        threshold = row(self.measure, self.threshold, stretch=(0, 1))
        maps = row("Show", self.shown, self.anatomy, self.contours, stretch=(0, 1))
        members = row(self.previous, self.member, self.next, self.against, stretch=(0, 1, 0, 1))
        views = row(*self.planes.values(), self.grid, self.volume)
        self._members_or_cut = QStackedWidget()  # It has the same height for both.
        for each in (members, row("Cut", self.cut, "Glow", self.glow, stretch=(0, 2, 0, 3))):
            self._members_or_cut.addWidget(each)
        self._members_or_cut.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        stack(self, maps, self._members_or_cut, views, threshold)
        leave_keys_to_canvas(self)

        self.shown.changed.connect(partial(call, ResultView.show))
        self.anatomy.changed.connect(partial(call, ResultView.set_anatomy))
        self.contours.changed.connect(partial(call, ResultView.set_contours))
        self.member.changed.connect(partial(call, self._show_member))
        self.against.changed.connect(partial(call, self._show_member))
        self.cut.changed.connect(partial(call, lambda view, cut: view.set_cut(cut or None)))
        self.glow.changed.connect(partial(call, _set_glow))
        self.measure.changed.connect(partial(call, lambda *_: None))  # Only the slider changes.
        self.threshold.changed.connect(partial(call, self._set_threshold))

    def follow(self, view: ResultView) -> None:
        """Set the controls from ``view``."""
        self._is_following = True
        try:
            self._list_choices(view)
            self.cut.value = view.cut or ""
            self.glow.value = view.glow or ()
            self._members_or_cut.setCurrentIndex(int(view.showing == "3-D"))
            self.shown.value, self.member.value = view.showing, view.member
            self.against.value = (view.against,) if view.showing == "differences" else ()
            self.anatomy.value, self.contours.value = view.anatomy, view.contours
            self.grid.setChecked(view.showing == "grid")
            self.volume.setChecked(view.showing == "3-D")
            for each in (*self.planes.values(), self.volume):
                each.setEnabled(len(view.result.grid.shape) == 3)
            declared = parameters_of(Settings)[self.measure.value]
            values = {"theta": view.result.theta, "agreement": view.result.settings.agreement}
            self.threshold.tooltip = declared.help
            self.threshold.range = max(declared.low, _STEP), declared.high
            self.threshold.value = max(values[self.measure.value], _STEP)
        finally:
            self._is_following = False

    def _list_choices(self, view: ResultView) -> None:
        maps = [(_TITLES.get(key, key[0].upper() + key[1:]), key) for key in view.choices]
        members = [(member_title(view.full, name), name) for name in view.full.members]
        planes = plane_titles(view.result.grid)
        if (maps, members, planes) != self._listed:
            self._listed, self.shown.choices, self.member.choices = (
                (maps, members, planes),
                maps,
                members,
            )
            for plane, title in planes.items():
                self.planes[plane].setText(title)
            self.cut.choices = [("none", ""), *((title, plane) for plane, title in planes.items())]
            kinds = KINDS.items() if view.result.anatomy else ()
            self.glow.choices = [
                *(("none", ()), ("everywhere", Glow())),
                *((kind.structure.title, Glow(structure=key)) for key, kind in kinds),
                *((title, Glow(member=name)) for title, name in members),
            ]
            # Each value holds the further arguments of `show_differences`, if that is to be called.
            others = [(f"vs {title}", (name,)) for title, name in members]
            self.against.choices = [("everywhere", ()), ("vs consensus", (None,)), *others]

    def _call(self, method: Callable[..., object], *arguments: object) -> None:
        if not self._is_following and (view := self._workspace.current) is not None:
            self._act(method, *arguments)
            self.follow(view)

    def _show_member(self, view: ResultView, _value: object) -> None:
        if view.showing == "answers" and not self.against.value:
            view.member = self.member.value
            view.show("answers")
        elif self.against.value:
            view.show_differences(self.member.value, *self.against.value)
        else:
            view.show_member(self.member.value)

    def _set_threshold(self, view: ResultView, value: float) -> None:
        view.set_threshold(**{self.measure.value: value})


def _slider() -> FloatSlider:
    """Make the slider of the threshold, with a box for typing the number."""
    made = FloatSlider(min=_STEP, max=1, step=_STEP, name="threshold")
    box, slider = made.native.findChild(QDoubleSpinBox), made.native.findChild(QSlider)
    box.setDecimals(3)
    box.setFixedWidth(52)
    box.editingFinished.connect(box.clearFocus)  # Give the keyboard back to the canvas.
    slider.setPageStep((slider.maximum() - slider.minimum()) // 20)
    return made


def _set_glow(view: ResultView, glow: Glow | tuple[()]) -> None:
    kind, member = glow or Glow()
    view.set_glow(bool(glow), structure=kind and KINDS[kind].structure.title, member=member)


def _toggle(view: ResultView, showing: str) -> None:
    if view.showing == showing:
        view.show_slices()
    else:
        view.show(showing)
