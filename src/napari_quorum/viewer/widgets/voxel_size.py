"""The field for the voxel size of an image whose file has no anatomical geometry."""

from dataclasses import replace
from typing import Any

import numpy as np
from magicgui.widgets import Container, LineEdit
from napari.layers import Image

from napari_quorum.io.units import MM_BY_UNIT, length_unit
from napari_quorum.viewer.scene import navigation
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.choices import Choice
from napari_quorum.viewer.workspace import Workspace

_UNITS = {"nm": "nanometer", "µm": "micrometer", "mm": "millimeter"}


class VoxelSize(Container[Any]):
    """Shows and sets the scale of an image's layer, from which a run takes its voxel size."""

    def __init__(self, workspace: Workspace, background: Background) -> None:
        self._workspace, self._background = workspace, background
        self._layer: Image | None = None
        self._shown = ""
        """The sizes and the unit as they were last read from the layer."""
        self.sizes, self.unit = LineEdit(), Choice(choices=list(_UNITS), value="µm")
        self.sizes.tooltip = "One size for all axes, or one for each, with spaces between them."
        self.unit.min_width = 76
        super().__init__(widgets=[self.sizes, self.unit], layout="horizontal", labels=False)
        self.label, self.margins = "Voxel size", (0, 0, 0, 0)
        self.sizes.native.editingFinished.connect(self._on_edit)
        self.unit.native.activated.connect(self._on_edit)

    def show_layer(self, layer: Image | None) -> None:
        """Show the voxel size of a layer. The field is hidden for a scan that has an affine."""
        grid = None if layer is None else Placement.of_layer(layer).grid
        self.visible = is_needed = grid is not None and grid.affine is None
        self._layer = layer if is_needed else None
        if grid is not None and grid.affine is None:
            self.unit.value = unit = length_unit(grid) if grid.spacing else self.unit.value
            sizes = np.take(grid.spacing, grid.canonical.order) if grid.spacing else ()
            self.sizes.value = self._shown = " ".join(
                f"{mm / MM_BY_UNIT[unit]:.6g}" for mm in sizes
            )
            self.sizes.native.setPlaceholderText(" ".join("zyx"[-len(grid.shape) :]))
            self._shown += unit

    def apply(self) -> None:
        """Give the layer what was typed, if that has changed. Raise ValueError if it is wrong."""
        layer, words = self._layer, self.sizes.value.split()
        if layer is None or not words or self.sizes.value + self.unit.value == self._shown:
            return
        n = len(Placement.of_layer(layer).shape)
        try:
            sizes = np.broadcast_to(
                [float(word.rstrip(",").replace(",", ".")) for word in words], n
            )
        except ValueError:
            sizes = np.zeros(n)
        if not (np.isfinite(sizes) & (sizes > 0)).all():
            raise ValueError(f"Give the voxel size as one or {n} numbers above 0, such as 0.26.")
        layer.translate = (*layer.translate[:-n], *layer.translate[-n:] * sizes / layer.scale[-n:])
        layer.scale = (*layer.scale[:-n], *sizes)
        layer.units = (*layer.units[:-n], *[_UNITS[self.unit.value]] * n)
        placement = Placement.of_layer(layer)
        for view in (view for view in self._workspace.views if view.source is layer):
            view.layers.move(replace(placement, grid=view.result.grid))
        viewer = self._workspace.viewer
        navigation.move_crosshair(viewer, layer.extent.world.mean(axis=0)[-n:])
        viewer.fit_to_view()
        self.show_layer(layer)

    def _on_edit(self, _index: int = 0) -> None:
        with self._background.reporting():
            self.apply()
