"""Controls that choose among a viewer's layers."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import ComboBox, Select
from napari.layers import Layer
from qtpy.QtWidgets import QComboBox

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
        workspace.layers_changed.connect(self.reset_choices)

    def reset_choices(self, *_: Any) -> None:
        chosen = self.value
        with self.changed.blocked():
            super().reset_choices()
            if self.choices:
                self.value = chosen if chosen in self.choices else self.choices[0]
        if self.value is not chosen:
            self.changed.emit(self.value)


class LayerSelection(Select):
    """The same for any number of layers."""

    def __init__(self, workspace: Workspace, layers: Listing, **options: Any) -> None:
        super().__init__(choices=lambda _: _named(layers), **options)
        self.native.setSelectionMode(self.native.SelectionMode.MultiSelection)
        workspace.layers_changed.connect(self.reset_choices)

    def reset_choices(self, *_: Any) -> None:
        chosen = self.value
        with self.changed.blocked():
            super().reset_choices()
            self.value = [layer for layer in chosen if layer in self.choices]


def _named(layers: Listing) -> list[tuple[str, Layer]]:
    return [(layer.name, layer) for layer in layers()]
