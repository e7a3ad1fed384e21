"""The page of the metrics inside a painted region."""

from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import PushButton
from napari.layers import Labels

from napari_quorum.analysis.whole import check_whole
from napari_quorum.ensemble.metrics import METRIC_NAMES
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.summary import fill_figures
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.layers import add_editable
from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.widgets.choices import LayerChoice, users_layers
from napari_quorum.viewer.widgets.layout import listen, one_shot, row
from napari_quorum.viewer.workspace import Workspace


class RegionPage(Page):
    """Choose or paint a Labels layer, and get the metrics where it is not 0."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.region = LayerChoice(workspace, users_layers(workspace, Labels), "none", name="region")
        self.paint, self.metrics = (
            PushButton(text="Paint a new one"),
            Table("Metrics in the region"),
        )
        self.hint = plain_label("Choose or paint a layer to get the metrics inside it.")
        controls = row(plain_label("Region"), self.region, self.paint, stretch=(0, 1))
        self.arrange(controls, self.hint, self.metrics)
        self._painted = one_shot(self, 0, self._on_change)
        listen(self, workspace.viewer.layers.events, self._on_layers)
        self.region.changed.connect(self._on_choice)
        self.paint.clicked.connect(self._add_layer)

    def refresh(self) -> None:
        with self.region.changed.blocked():
            is_listed = any(self.view.region is choice for choice in self.region.choices)
            self.region.value = self.view.region if is_listed else None
        layer, result = self.region.value, self.view.result
        self.hint.setVisible(layer is None)
        if layer is None:
            self.background.cancel()
            self.metrics.fill([])
            return
        with self.background.reporting():
            voxels = self.view.voxels(layer, "region")
            self.background.start(
                "",
                lambda _: result.metrics_in(voxels),
                partial(fill_figures, self.metrics, names=METRIC_NAMES),
            )

    def _on_layers(self, event: Any) -> None:
        if event.type in ("paint", "data") and self.region.value in event.sources:
            self._painted.start()  # napari tells of a stroke before it writes it

    def _on_choice(self) -> None:
        if self.workspace.current is not None:
            self.view.region = self.region.value
            self.refresh()

    def _on_change(self) -> None:
        if self.workspace.current is not None:
            self.refresh()

    def _add_layer(self) -> None:
        with self.background.reporting():
            check_whole("A layer to paint on", self.view.result.labels)
            self.region.value = layer = add_editable(
                self.workspace.viewer,
                np.zeros(self.view.result.grid.shape, np.uint8),
                self.view.layers.placement,
                name=self.view.layers.name_for("region"),
                colormap=colormaps.labelled({1: colormaps.MASK_COLOR}),
                opacity=0.3,
            )
            layer.mode = "paint"
