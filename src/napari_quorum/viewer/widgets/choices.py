"""Controls that choose among a viewer's layers."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import ComboBox, Select
from napari.layers import Layer
from qtpy.QtWidgets import QComboBox

from napari_quorum.viewer.workspace import Workspace


def narrow(box: QComboBox) -> None:
    """Keep a long entry from widening the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(4)


def users_layers(workspace: Workspace, *kinds: type[Layer]) -> Callable[[], list[Layer]]:
    """Lists the layers of some kinds that belong to no result."""
    return lambda: [
        layer
        for layer in workspace.viewer.layers
        if isinstance(layer, kinds) and not workspace.is_ours(layer)
    ]


def layer_choice(
    workspace: Workspace, layers: Callable[[], list[Layer]], none: str | None = None, **options: Any
) -> ComboBox:
    """A list of ``layers`` that follows the viewer. ``none`` names the choice of no layer."""
    first = [] if none is None else [(none, None)]
    box = ComboBox(choices=lambda _: [*first, *((one.name, one) for one in layers())], **options)
    narrow(box.native)
    return _following(workspace, box)  # type: ignore[no-any-return]


def layer_selection(
    workspace: Workspace, layers: Callable[[], list[Layer]], **options: Any
) -> Select:
    """The same for any number of layers."""
    box = Select(choices=lambda _: [(one.name, one) for one in layers()], **options)
    box.native.setSelectionMode(box.native.SelectionMode.MultiSelection)
    return _following(workspace, box)  # type: ignore[no-any-return]


def _following(workspace: Workspace, box: Any) -> Any:
    workspace.layers_changed.connect(box.reset_choices)
    return box
