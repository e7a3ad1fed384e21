"""The controls above the pages: what is on the canvas, and θ."""

from collections.abc import Callable
from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSlider, PushButton
from qtpy.QtWidgets import QDoubleSpinBox, QSlider, QVBoxLayout, QWidget

from napari_quorum.engine.settings import Settings
from napari_quorum.parameters import parameters_of
from napari_quorum.viewer.dock.fixing import Act
from napari_quorum.viewer.scene.looks import member_title
from napari_quorum.viewer.scene.placement import PLANES
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.widgets.choices import narrow
from napari_quorum.viewer.widgets.layout import leave_keys_to_canvas, row
from napari_quorum.viewer.workspace import Workspace

_STEP = 0.001
_WORDS = {"scan": "Scan (H)", "diversity": "Disagreement (D)", "regions": "Mild or strong"}


class Controls(QWidget):
    """Each control calls the current view, and is set from it."""

    def __init__(self, workspace: Workspace, act: Act) -> None:
        super().__init__()
        self._workspace, self._call = workspace, act
        self._is_following = False
        self._listed: Any = None
        self.shown = ComboBox(choices=self._choices, name="shown")
        self.anatomy = CheckBox(text="Anatomy", tooltip="Untick for black where all members agree.")
        self.contours = CheckBox(text="Contours", tooltip="Draw classes as outlines.")
        self.previous = PushButton(text="◀", tooltip="Previous member (key ,)")
        self.next = PushButton(text="▶", tooltip="Next member (key .)")
        self.member = ComboBox(choices=self._members, name="member")
        self.against = ComboBox(choices=self._comparisons, name="against")
        self.against.tooltip = "Show the member only where it differs from another."
        self.planes = {plane: PushButton(text=plane.capitalize()) for plane in PLANES}
        self.grid = PushButton(text="Grid", tooltip="All members side by side.")
        self.volume = PushButton(text="3-D", tooltip="Structures and doubtful places in space.")
        cuts = [(f"{plane}, at the crosshair", plane) for plane in PLANES]
        self.cut = ComboBox(choices=[*cuts, ("none: a glass brain", "")], name="cut")
        self._cutting = row(plain_label("Cut"), self.cut, stretch=(0, 1))
        self.measure = ComboBox(choices=[("Threshold θ", "theta"), ("Agreement", "agreement")])
        self.threshold = FloatSlider(min=_STEP, max=1, step=_STEP, name="threshold")
        for box in (self.shown, self.member, self.against):
            narrow(box.native)
        self.measure.max_width = 128
        readout = self.threshold.native.findChild(QDoubleSpinBox)
        readout.setDecimals(3)
        readout.setFixedWidth(52)
        readout.editingFinished.connect(readout.clearFocus)  # so that the keys work again
        slider = self.threshold.native.findChild(QSlider)
        slider.setPageStep((slider.maximum() - slider.minimum()) // 20)
        for button in (self.grid, self.volume):
            button.native.setCheckable(True)
        self._dividing = row(self.measure, self.threshold, stretch=(0, 1))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for each in (
            row(plain_label("Show"), self.shown, self.anatomy, self.contours, stretch=(0, 1)),
            row(self.previous, self.member, self.next, self.against, stretch=(0, 1, 0, 1)),
            row(*self.planes.values(), self.grid, self.volume),
            self._dividing,
            self._cutting,
        ):
            layout.addWidget(each)

        actions: list[tuple[Any, Callable[[ResultView], None]]] = [
            (self.shown, lambda view: view.show(self.shown.value)),
            (self.anatomy, lambda view: view.set_anatomy(self.anatomy.value)),
            (self.contours, lambda view: view.set_contours(self.contours.value)),
            (self.previous, lambda view: view.step(-1)),
            (self.next, lambda view: view.step(1)),
            (self.member, self._show_member),
            (self.against, self._show_member),
            (self.grid, partial(_toggle, showing="grid")),
            (self.volume, partial(_toggle, showing="3-D")),
            (self.cut, lambda view: view.set_cut(self.cut.value or None)),
            (self.measure, lambda view: None),
            (self.threshold, self._set_threshold),
            *(
                (button, partial(ResultView.show_plane, plane=p))
                for p, button in self.planes.items()
            ),
        ]
        for control, action in actions:
            control.changed.connect(partial(self._act, action), max_args=0)
        leave_keys_to_canvas(self)

    def follow(self, view: ResultView) -> None:
        """Set the controls from ``view``."""
        self._is_following = True
        try:
            if (listed := (view.choices, self._members(None))) != self._listed:
                self._listed = listed
                for box in (self.shown, self.member, self.against):
                    box.reset_choices()
            self.cut.value = view.cut or ""
            self._cutting.setVisible(view.showing == "3-D")
            self._dividing.setVisible(view.showing != "3-D")
            self.shown.value, self.member.value = view.showing, view.member
            self.against.value = (view.against,) if view.showing == "differences" else ()
            self.anatomy.value, self.contours.value = view.anatomy, view.contours
            self.grid.native.setChecked(view.showing == "grid")
            self.volume.native.setChecked(view.showing == "3-D")
            for button in (*self.planes.values(), self.volume):
                button.enabled = len(view.result.grid.shape) == 3
            self._follow_threshold(view)
        finally:
            self._is_following = False

    def _follow_threshold(self, view: ResultView) -> None:
        declared = parameters_of(Settings)[self.measure.value]
        self.threshold.tooltip = declared.help
        self.threshold.range = max(declared.low, _STEP), declared.high
        value = (
            view.result.theta if self.measure.value == "theta" else view.result.settings.agreement
        )
        self.threshold.value = max(value, _STEP)

    def _act(self, action: Callable[[ResultView], None]) -> None:
        if not self._is_following and (view := self._workspace.current) is not None:
            self._call(action)
            self.follow(view)

    def _choices(self, _: Any) -> list[tuple[str, str]]:
        view = self._workspace.current
        return [
            (_WORDS.get(key, key[0].upper() + key[1:]), key)
            for key in (view.choices if view else ())
        ]

    def _members(self, _: Any) -> list[tuple[str, str]]:
        if (view := self._workspace.current) is None:
            return []
        return [(member_title(view.full, name), name) for name in view.full.members]

    def _comparisons(self, _: Any) -> list[tuple[str, tuple[str | None, ...]]]:
        others = [(f"vs {words}", (name,)) for words, name in self._members(None)]
        return [("everywhere", ()), ("vs consensus", (None,)), *others]

    def _show_member(self, view: ResultView) -> None:
        if self.against.value:
            view.show_differences(self.member.value, *self.against.value)
        else:
            view.show_member(self.member.value)

    def _set_threshold(self, view: ResultView) -> None:
        view.set_threshold(**{self.measure.value: self.threshold.value})


def _toggle(view: ResultView, showing: str) -> None:
    if view.showing == showing:
        view.show_slices()
    else:
        view.show(showing)
