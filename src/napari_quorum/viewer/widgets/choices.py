"""Controls that choose among a viewer's layers."""

from collections.abc import Callable, Sequence
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container
from napari.layers import Layer
from qtpy.QtWidgets import QComboBox

from napari_quorum.viewer.widgets.layout import discard, listen
from napari_quorum.viewer.workspace import Workspace

Listing = Callable[[], list[Layer]]


def narrow(box: QComboBox) -> None:
    """Keep a long entry from widening the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(4)


def users_layers(workspace: Workspace, *kinds: type[Layer]) -> Listing:
    """Lists the layers of some kinds that belong to no result."""
    return lambda: [
        layer
        for layer in workspace.viewer.layers
        if isinstance(layer, kinds) and not workspace.canvas.is_ours(layer)
    ]


class Choice(ComboBox):
    """A list that starts with the choice of None if ``none`` names it."""

    def __init__(self, none: str | None, **options: Any) -> None:
        self.null_string = none or ""
        super().__init__(nullable=none is not None, **options)
        narrow(self.native)


class LayerChoice(Choice):
    """One of ``layers``. magicgui goes by names, and would drop a layer that is renamed."""

    def __init__(
        self, workspace: Workspace, layers: Listing, none: str | None = None, **options: Any
    ) -> None:
        super().__init__(none, choices=lambda _: _named(layers), **options)
        listen(self, workspace.layers_changed, self.reset_choices)

    def reset_choices(self, *_: Any) -> None:
        chosen = self.value
        with self.changed.blocked():
            super().reset_choices()
            if self.choices:
                self.value = chosen if chosen in self.choices else self.choices[0]
        if self.value is not chosen:
            self.changed.emit(self.value)


class LayerTicks(Container[Any]):
    """A tick box for each of ``layers``."""

    def __init__(self, workspace: Workspace, layers: Listing, **options: Any) -> None:
        self._layers = layers
        self.ticks: dict[Any, CheckBox] = {}
        """By the layer's `unique_id`."""
        super().__init__(labels=False, **options)
        self.margins = (0, 0, 0, 0)
        self.reset_choices()
        listen(self, workspace.layers_changed, self.reset_choices)

    @property
    def value(self) -> list[Layer]:
        """The ticked layers, from the bottom up."""
        ticked = {key for key, tick in self.ticks.items() if tick.value}
        return [layer for layer in self._layers() if layer.unique_id in ticked]

    @value.setter
    def value(self, layers: Sequence[Layer]) -> None:
        for key, tick in self.ticks.items():
            tick.value = any(layer.unique_id == key for layer in layers)

    def reset_choices(self, *_: Any) -> None:
        names = {layer.unique_id: layer.name for layer in self._layers()}
        for key in self.ticks.keys() - names.keys():
            discard(self, self.ticks.pop(key))
        for key, name in names.items():
            if key not in self.ticks:
                self.ticks[key] = CheckBox(name=str(key))
                self.ticks[key].min_width = 40  # so that a long name does not widen the dock
                self.append(self.ticks[key])
            self.ticks[key].native.setText(name.replace("&", "&&"))


def _named(layers: Listing) -> list[tuple[str, Layer]]:
    return [(layer.name, layer) for layer in layers()]
