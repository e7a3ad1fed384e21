"""Forms for the settings of a run. Their controls are built from the declared parameters."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from magicgui.widgets import CheckBox, Container, FloatSpinBox, PushButton, SpinBox
from psygnal import Signal
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_quorum.classifiers import CLASSIFIERS, Classifier, unused_name
from napari_quorum.engine.members import Assumptions
from napari_quorum.engine.settings import Settings
from napari_quorum.parameters import Parameter, parameters_of, values_of
from napari_quorum.viewer.widgets.choices import Choice
from napari_quorum.viewer.widgets.layout import discard, folded, stack, tooltip

ALIGNED_LABELS = "QLabel { min-width: 90px; }"

_LABELS = {"n_classes": "Classes", "theta": "θ", "gain": "Bias field"}
_HIGHEST = 1e6
"""The limit of a spin box whose parameter has none."""
_COLUMNS = 3


def _control(name: str, declared: Parameter) -> Any:
    """Make the control that suits a parameter's type and range."""
    label = _LABELS.get(name, name.replace("_", " ").capitalize() if len(name) > 1 else name)
    label = label.replace("sweeps", "iterations").replace("Centers", "Centres")
    about: dict[str, Any] = {"name": name, "label": label, "tooltip": tooltip(declared.help)}
    is_optional = declared.default is None
    if declared.choices or (declared.kind is bool and is_optional):
        choices: list[Any] = [(c, c) for c in declared.choices] or [("on", True), ("off", False)]
        none = "none: plain clustering" if declared.optional else "automatic"
        return Choice(none if is_optional or declared.optional else None, choices=choices, **about)
    if declared.kind is int and is_optional:  # A list can offer "automatic".
        numbers = range(int(declared.low), int(declared.high) + 1)
        return Choice("automatic", choices=numbers, **about)
    if declared.kind is bool:
        return CheckBox(**about)
    low, high = max(declared.low, -_HIGHEST), min(declared.high, _HIGHEST)
    step = 1 if declared.kind is int else 0.01
    if 0 < (declared.default or 0) < step:
        step = 10 ** math.floor(math.log10(declared.default) - 1)
    low += step * (declared.above_low - is_optional)
    box = (SpinBox if declared.kind is int else FloatSpinBox)(min=low, max=high, step=step, **about)
    if declared.kind is float:
        box.native.setDecimals(round(-math.log10(step)))
    if is_optional:  # The value one step below the range stands for None.
        box.native.setSpecialValueText("automatic")
    return box


class Form(Container[Any]):
    """A control for each parameter. A value that was not edited keeps all its digits."""

    edited = Signal()

    def __init__(self, declared: Mapping[str, Parameter]) -> None:
        super().__init__(widgets=[_control(*item) for item in declared.items()])
        self.margins = (0, 0, 0, 0)
        self.native.setStyleSheet(ALIGNED_LABELS)
        self._declared = declared
        self.values: dict[str, Any] = {}
        self.fill({name: each.default for name, each in declared.items()})
        for control in self:
            control.changed.connect(self._on_edit)

    def fill(self, values: Mapping[str, Any]) -> None:
        """Set the controls from ``values``, which may hold other parameters too."""
        for control in self:
            value = self.values[control.name] = values[control.name]
            if isinstance(control, SpinBox | FloatSpinBox):
                value = control.min if value is None else min(max(value, control.min), control.max)
            with control.changed.blocked():
                control.value = value

    def _on_edit(self, value: Any) -> None:
        control = Signal.sender()
        is_lowest = isinstance(control, SpinBox | FloatSpinBox) and value == control.min
        is_none = is_lowest and self._declared[control.name].default is None
        self.values[control.name] = None if is_none else value
        self.edited.emit()


class MembersForm(QWidget):
    """A tick box for each classifier, and a folded editor for the parameters of one of them."""

    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.ticks: dict[str, CheckBox] = {}
        self._members: dict[str, tuple[type[Classifier], dict[str, Any]]] = {}
        """Each member's class, and the values of its parameters."""
        self._order: list[str] = []
        self.assumed: dict[str, dict[str, Any]] = {}
        """The values of each member's `Assumptions`."""
        self.which = Choice(choices=lambda _: list(self._members), name="member")
        self.parameters, self.assumptions = Form({}), Form(parameters_of(Assumptions))
        self.copy = PushButton(text="Add a copy", tooltip="Use it again with other parameters.")
        parts = [self.which, self.parameters, self.assumptions, self.copy]
        self._editor: Container[Any] = Container(widgets=parts, labels=False)
        self._editor.margins = (0, 0, 0, 0)
        self._grid = QGridLayout()
        editor = folded("Members' parameters", self._editor.native)
        stack(self, "Members", editor).insertLayout(1, self._grid)
        for name, kind in CLASSIFIERS.items():
            self._add(name, kind())
        self.assumptions.edited.connect(self._on_edit)
        self.which.changed.connect(self._edit)
        self.copy.clicked.connect(self._add_copy)

    def show_brain_mode(self, is_shown: bool) -> None:
        """Show or hide the assumptions that have an effect only in brain mode."""
        for name in ("anatomy", "warp", "deep_weight", "centers"):
            self.assumptions[name].visible = is_shown

    def chosen(self) -> dict[str, Classifier]:
        """Build the ticked members. Those from `fill` keep their order, because it breaks ties."""
        names = dict.fromkeys([*self._order, *self._members])
        return {name: self._build(name) for name in names if self.ticks[name].value}

    def fill(self, fitted: Mapping[str, Classifier]) -> None:
        """Tick these members, with their parameters."""
        self._order = list(fitted)
        for name, classifier in fitted.items():
            self._add(name, classifier)
        for name, tick in self.ticks.items():
            tick.value = name in fitted
        self.which.value = next(iter(fitted), self.which.value)
        self._edit()

    def _build(self, name: str) -> Classifier:
        kind, values = self._members[name]
        return kind(**values)

    def _add(self, name: str, classifier: Classifier) -> None:
        self._members[name] = type(classifier), values_of(classifier)
        if name not in self.ticks:
            tick = CheckBox(name=name)
            tick.native.setText(name.replace("&", "&&"))
            tick.changed.connect(self._on_edit)
            self._grid.addWidget(tick.native, *divmod(len(self.ticks), _COLUMNS))
            self.ticks[name] = tick
            self.which.reset_choices()
        summary = (classifier.__doc__ or "").splitlines()[0]
        self.ticks[name].tooltip = tooltip(f"{classifier.title}: {summary}")

    def _add_copy(self) -> None:
        kind, values = self._members[self.which.value]
        name = unused_name(kind.id, self._members)
        self._add(name, kind())
        self._members[name][1].update(values)
        self.ticks[name].value, self.which.value = True, name

    def _edit(self) -> None:
        """Show the chosen member in the editor. The forms write straight into its stored values."""
        kind, values = self._members[self.which.value]
        discard(self._editor, self.parameters)
        self.parameters = Form(parameters_of(kind))
        self.parameters.fill(values)
        self.parameters.values = values
        self.parameters.edited.connect(self._on_edit)
        self._editor.insert(1, self.parameters)
        assumed = self.assumed.setdefault(self.which.value, values_of(Assumptions()))
        self.assumptions.values = assumed
        self.assumptions.fill(assumed)

    def _on_edit(self) -> None:
        self.edited.emit()


class SettingsForm(QWidget):
    """All of `Settings`: the contrast and the classes, then the members, then the other options."""

    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        rest = parameters_of(Settings)
        self.basic = Form({name: rest.pop(name) for name in ("contrast", "n_classes")})
        self.members, self.advanced = MembersForm(), Form(rest)
        stack(self, self.basic, self.members, folded("More options", self.advanced.native))
        self.fill(Settings())
        for part in (self.basic, self.members, self.advanced):
            part.edited.connect(self.edited)

    def settings(self) -> Settings:
        """Build the settings that the form shows. Raise ValueError if they are not valid."""
        values = self.basic.values | self.advanced.values
        assumed = {name: Assumptions(**own) for name, own in self.members.assumed.items()}
        stated = {name: own for name, own in assumed.items() if own != Assumptions()}
        settings = Settings(members=self.members.chosen(), assumptions=stated, **values)
        weights = self._weights or {}
        if settings.rule == "weighted" and weights.keys() >= settings.members.keys():
            return replace(settings, weights={name: weights[name] for name in settings.members})
        return settings

    def fill(self, settings: Settings) -> None:
        """Set all controls from ``settings``."""
        self._weights = settings.weights
        self.basic.fill(values_of(settings))
        self.advanced.fill(values_of(settings))
        self.members.assumed = {name: values_of(own) for name, own in settings.assumptions.items()}
        self.members.fill(settings.classifiers)
        self.edited.emit()
