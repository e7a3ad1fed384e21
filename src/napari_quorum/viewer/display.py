"""Which of a result's layers is on the canvas, and how."""

from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels, Layer

from napari_quorum.analysis.hotspots import largest_regions
from napari_quorum.analysis.whole import whole
from napari_quorum.api.result import Result
from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.viewer import colormaps
from napari_quorum.viewer.layers import (
    IN_3D,
    MAPS,
    MEMBER,
    OPACITY,
    REGIONS_IN_3D,
    Layers,
    array_of,
    class_features,
    look_of,
)
from napari_quorum.viewer.placement import Placement

if TYPE_CHECKING:
    from napari_quorum.viewer.workspace import Workspace

SHOWN = {
    "diversity": "Diversity",
    "regions": "Regions",
    "consensus": "Consensus",
    "uncertainty": "Uncertainty",
    "member": "Member",
    "differences": "Differences",
    "errors": "Errors",
    "grid": "Grid",
    "3-D": "3-D",
}
"""What a result can show, and the words for it."""


class Display:
    """The half of a `ResultView` that draws."""

    def __init__(self, workspace: "Workspace", result: Result, placement: Placement) -> None:
        self.workspace, self.viewer = workspace, workspace.viewer
        self.full = result
        """The run with all its members."""
        self.result = result
        """The ensemble as it is shown: the chosen members, rule and θ."""
        self.layers = Layers(self.viewer, placement)
        self.source: Layer | None = None
        """The layer of the scan."""
        self.showing = "diversity"
        """A key of `SHOWN`."""
        self.member = next(iter(result.members))
        self.against: str | None = None
        """The member that differences are taken from; None for the consensus."""
        self.contours, self.anatomy = False, True
        # With several scans in a viewer, the names of layers say whose they are.
        self._suffix = f" ({result.name})" if workspace.views else ""
        self._before = "diversity"

    def show(self, what: str) -> None:
        """Show a map over the anatomy ("diversity", "regions", "consensus", "uncertainty" or
        "errors"), the current "member", its "differences", the "grid" or the "3-D" view.
        """
        if what not in SHOWN:
            raise ValueError(f"There is no {what!r} to show; use {', '.join(SHOWN)}.")
        if what == "errors" and what not in self.layers:
            raise ValueError("The errors need a truth; choose one first.")
        if what == "3-D" and len(self.result.grid.shape) < 3:
            raise ValueError("A 2-D image has no 3-D view.")
        self._show(what)

    def show_member(self, name: str | None = None) -> None:
        """Show one member's labels over the anatomy; by default those of the current member."""
        self.member = self._known(self.member if name is None else name)
        self._show("member")

    def step(self, by: int = 1) -> None:
        """Go on to the next member, or back with -1. The first step shows the current one."""
        if self.showing in ("member", "differences"):
            names = list(self.full.members)
            self.member = names[(names.index(self.member) + by) % len(names)]
        self._show("differences" if self.showing == "differences" else "member")

    def show_differences(self, name: str | None = None, against: str | None = None) -> None:
        """Show a member only where it differs from the consensus, or from another member."""
        self.member = self._known(self.member if name is None else name)
        self.against = None if against is None else self._known(against)
        self._show("differences")

    def show_slices(self) -> None:
        """Return from the grid or from 3-D to what was shown before."""
        if self.showing in ("grid", "3-D"):
            self._show(self._before)

    def show_plane(self, plane: str) -> None:
        """Show "axial", "coronal" or "sagittal" slices."""
        if self.showing == "3-D":
            self.show_slices()
        self.workspace.stage.show_plane(plane)

    def set_contours(self, contours: bool) -> None:
        """Draw the consensus and the members as outlines, or filled."""
        self.contours = contours
        for key, layer in self.layers.items():
            self._style(key, layer)
        self.workspace.displayed.emit()

    def set_anatomy(self, anatomy: bool) -> None:
        """Show the anatomy in the non-diverse voxels of the two maps, or draw them black."""
        self.anatomy = anatomy
        if "regions" in self.layers:
            self.layers["regions"].colormap = colormaps.categorical(anatomy)["colormap"]
        self._recolor()
        self.workspace.displayed.emit()

    def missing_layers(self) -> list[str]:
        """The keys of the maps and members that have no layer."""
        keys = (*MAPS, *(MEMBER + name for name in self.full.members))
        return [key for key in keys if key not in self.layers]

    def adopt(self, key: str, layer: Layer) -> None:
        """Take over a layer that the reader made."""
        self.layers.adopt(key, layer, self._array(key))
        self._watch(key, layer)

    def _known(self, name: str) -> str:
        if name not in self.full.members:
            raise ValueError(f"There is no member {name!r}; use {', '.join(self.full.members)}.")
        return name

    def _show(self, showing: str) -> None:
        if showing == "errors" and showing not in self.layers:
            showing = "diversity"
        keys = {
            # Changing one layer's data is twice as quick as hiding a layer and showing another,
            # but only the members' own layers have their pyramids.
            "member": [MEMBER + self.member if self.full.is_lazy else "member"],
            "grid": [*(MEMBER + name for name in self.full.members), "consensus"],
            "3-D": list(IN_3D),
        }.get(showing, [showing])
        for key in set(keys) & {"member", "differences", *IN_3D} & set(self.layers):
            self.layers.update(key, self._array(key))
        layers = [self.layer(key) for key in keys]
        if self.showing not in ("grid", "3-D"):
            self._before = self.showing
        self.showing = showing
        self.workspace.spotlight.move_to(self, layers)
        self.workspace.displayed.emit()

    def layer(self, key: str) -> Layer:
        """A layer, made anew if it is missing."""
        if key not in self.layers:
            self._add(key, self._array(key))
        return self.layers[key]

    def _add(self, key: str, array: Array) -> None:
        look = look_of(self.full if MEMBER in key else self.result, key, self.anatomy)
        look[0]["name"] += self._suffix
        with self.workspace.keeping_selection():
            self._watch(key, self.layers.add(key, array, look))

    def _array(self, key: str) -> Array:
        if key in IN_3D:
            regions, diversity = whole("A 3-D view", [self.result.regions, self.result.diversity])
            if key == "brain":
                return (regions > 0).view(np.uint8)
            # All of them would be a fog: single voxels are unhealthy along every boundary.
            return diversity * largest_regions(regions, REGIONS_IN_3D)
        if key == "member":
            return self.full.members[self.member].labels
        if key == "differences":
            own = self.full.members[self.member].labels
            other = self.full.members[self.against].labels if self.against else self.result.labels
            return map_voxels(_where_different, [own, other], [np.uint8])[0][0]
        return array_of(self.full if MEMBER in key else self.result, key)

    def _watch(self, key: str, layer: Layer) -> None:
        layer.events.visible.connect(self.workspace.spotlight.annotate)
        if key in ("diversity", "uncertainty", "unhealthy"):
            layer.colorbar.font_size, layer.colorbar.box = 9, False
            layer.colorbar.visible = True
        if key == "diversity":  # napari's own controls would move the step away from θ
            layer.events.contrast_limits.connect(self._recolor)
            layer.events.gamma.connect(self._recolor)
        self._style(key, layer)

    def _style(self, key: str, layer: Layer) -> None:
        if isinstance(layer, Labels) and key != "errors":
            layer.features = class_features(self.result)
            if key != "differences" and layer.contour != self.contours:
                layer.contour, layer.opacity = int(self.contours), 1 if self.contours else OPACITY

    def _recolor(self, _event: Any = None) -> None:
        if (layer := self.layers.get("diversity")) is not None:
            events = layer.events
            with events.contrast_limits.blocker(self._recolor), events.gamma.blocker(self._recolor):
                colormaps.recolor(layer, self.result.theta, self.anatomy)
        if (layer := self.layers.get("unhealthy")) is not None:
            layer.contrast_limits = colormaps.unhealthy(self.result.theta)["contrast_limits"]


def _where_different(block: Block) -> None:
    own, other = block.inputs
    shown = own + (own == 0) * np.uint8(colormaps.BACKGROUND_VOTE)
    np.multiply(shown, own != other, out=block.outputs[0])
