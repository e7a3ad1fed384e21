"""The Combine widget: an ensemble of any Labels layers."""

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import ref

from magicgui.widgets import CheckBox, ComboBox, Container, PushButton
from napari.components import ViewerModel
from napari.layers import Labels

import napari_quorum as nq
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine.settings import VOTE_RULES
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.scene.scans import take_volume
from napari_quorum.viewer.state.steps import Steps
from napari_quorum.viewer.widgets.background import Background, plain_label
from napari_quorum.viewer.widgets.choices import LayerTicks
from napari_quorum.viewer.widgets.layout import column, listen, row, scrolling
from napari_quorum.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_quorum.api.result import Result
    from napari_quorum.viewer.view import ResultView


class CombineWidget(Container[Any]):
    """Choose Labels layers, and make them an ensemble or add them to the current one."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        self.workspace = Workspace.of(napari_viewer)
        self.maps = LayerTicks(self.workspace, self._labels_layers, name="maps")
        self.align = CheckBox(value=True, text="Match class numbers by overlap")
        self.align.tooltip = "Untick it if a number means the same class in every layer."
        self.rule = ComboBox(choices=VOTE_RULES, name="rule")
        self.combine_button = PushButton(text="Combine")
        self.join_button = PushButton(text="Add to the current ensemble")
        self.background = Background()
        self._last: ref[ResultView] | None = None
        super().__init__(widgets=[self.align], labels=False)
        layout = self.native.layout()
        layout.insertWidget(0, plain_label("Tick the segmentations of one image:"))
        layout.insertWidget(1, scrolling(column(self.maps, stretch=True)))
        layout.addWidget(row(plain_label("Rule"), self.rule, stretch=(0, 1)))
        layout.addWidget(self.background)
        layout.addWidget(row(self.combine_button, self.join_button))
        self.combine_button.clicked.connect(self.combine)
        self.join_button.clicked.connect(self.join)
        listen(self, self.workspace.viewer.layers.events.removed, self._on_removed)

    def combine(self) -> None:
        """Make an ensemble of the chosen layers, in place of the last one on that grid."""
        with self.background.reporting():
            placement = Placement.of_layer(self._chosen()[0])
            maps, align, rule = self._maps(placement), self.align.value, self.rule.value
            self.background.start(
                "Combining",
                lambda _: _counted(nq.combine(maps, align=align, rule=rule)),
                partial(self._show_combined, placement),
            )

    def join(self) -> None:
        """Add the chosen layers to the result that the metrics dock shows."""
        with self.background.reporting():
            if (view := self.workspace.current) is None:
                raise ValueError("There is no ensemble to add to; press Run or Combine first.")
            work = partial(_join, view.full, self._maps(view.layers.placement), self.align.value)
            self.background.start("Combining", work, partial(self._show_joined, view))

    def _labels_layers(self) -> list[Labels]:
        return [layer for layer in self.workspace.viewer.layers if isinstance(layer, Labels)]

    def _chosen(self) -> list[Labels]:
        if not self.maps.value:
            raise ValueError("No layer is chosen; tick the Labels layers in the list.")
        return self.maps.value

    def _maps(self, placement: Placement) -> dict[str, Volume]:
        return {one.name: take_volume(one, placement, "label map") for one in self._chosen()}

    def _show_combined(self, placement: Placement, result: "Result") -> Steps:
        last = None if self._last is None else self._last()
        into = last if last is not None and placement.is_like(last.layers.placement) else None
        view = self.workspace.place(result, placement=placement, into=into)
        self._last = ref(view)
        return self.workspace.complete(view)

    def _show_joined(self, view: "ResultView", result: "Result") -> Steps:
        shown = self.workspace.place(result, placement=view.layers.placement, into=view)
        return self.workspace.complete(shown)

    def _on_removed(self) -> None:
        if not self.workspace.viewer.layers:  # as when the window closes
            self.background.cancel()


def _join(result: "Result", maps: dict[str, Volume], align: bool, _: Progress) -> "Result":
    from napari_quorum.api.combining import join

    return _counted(join(result, maps, align=align))


def _counted(result: "Result") -> "Result":
    result.compute_with()
    return result
