"""One result in a viewer. Every action of the metrics dock is a call on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from napari_quorum.analysis.hotspots import Hotspot
from napari_quorum.analysis.slices import SliceProfile, slice_profile
from napari_quorum.analysis.whole import whole
from napari_quorum.api.combining import join
from napari_quorum.api.result import Result
from napari_quorum.core.arrays import is_lazy
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.canvas import Canvas
from napari_quorum.viewer.scene.layers import ResultLayers, add_editable
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.scene.scans import take_volume
from napari_quorum.viewer.state.probe import Probe, probe_voxel
from napari_quorum.viewer.state.result import ResultState


class ResultView(ResultState):
    """A result's state, with the calls that need its layers. `nq.show` returns one."""

    workspace: Any
    """The viewer's `Workspace`, for scripts."""

    def __init__(self, result: Result, canvas: Canvas, placement: Placement) -> None:
        super().__init__(result)
        self.canvas, self.viewer = canvas, canvas.viewer
        self.layers = ResultLayers(self.viewer, placement, self)
        canvas.add(self.layers)
        self.region: Layer | None = None
        """The layer inside which the dock gives the metrics."""
        self._scored: Any = None
        self._slice: Any = None

    @property
    def source(self) -> Layer | None:
        """The layer of the scan."""
        return self.layers.scan

    def voxels(self, source: Any, role: str) -> Any:
        """A layer's voxels on the result's grid. An array, a Volume or a path is left as it is."""
        if not isinstance(source, Layer):
            return source
        voxels = self.layers.placement.take(source, role)
        if role == "truth":
            self._scored, self._slice = voxels, self._slice_on_screen()
            for name in {"paint", "data", "scale", "translate", "affine"} & set(source.events):
                source.events[name].connect(self._on_truth_edited)
            source.events.set_data.connect(self._on_truth_redrawn)
        return voxels

    def _on_truth_edited(self, event: Any) -> None:
        if event.source is self.truth:
            self.set_evaluation(None)

    def _on_truth_redrawn(self, event: Any) -> None:
        """napari tells of an undo only by drawing the same slice again."""
        before, self._slice = self._slice, self._slice_on_screen()
        if event.source is self.truth and self.evaluation and before == self._slice:
            now = self.layers.placement.take(self.truth, "truth")
            if not is_lazy(now) and not np.array_equal(now, self._scored, equal_nan=True):
                self.set_evaluation(None)

    def _slice_on_screen(self) -> Any:
        return self.viewer.dims.point, self.viewer.dims.displayed

    def join(self, layers: Sequence[Labels], *, align: bool = True) -> None:
        """Add Labels layers to the run as further members."""
        maps = {one.name: take_volume(one, self.layers.placement, "label map") for one in layers}
        self.set_run(join(self.full, maps, align=align))
        for key in self.layers.missing():
            self.layers.make(key)

    def show_plane(self, plane: str) -> None:
        """Show "axial", "coronal" or "sagittal" slices."""
        if self.showing == "3-D":
            self.show_slices()
        self.canvas.show_plane(plane)

    def probe(self, position: Sequence[float] | None = None) -> Probe | None:
        """The votes at the viewer's coordinates, by default the cursor's; None off the grid."""
        position = self.viewer.cursor.position if position is None else position
        return probe_voxel(self.result, self.layers.placement.voxel_at(position))

    def go_to(self, place: Hotspot | Sequence[int]) -> None:
        """Bring a hotspot, or the voxel of that index in the result's arrays, to the centre."""
        voxel = place.voxel if isinstance(place, Hotspot) else place
        position = self.layers.placement.position_of(voxel).tolist()
        self.canvas.point_at((*self.viewer.dims.point[: -len(position)], *position))

    def slice_profile(self) -> SliceProfile | None:
        """The regions of each slice, numbered as on the slider; None where there is no slider."""
        if (slicing := self._slicing()) is None:
            return None
        axis, backwards = slicing
        profile = slice_profile(self.result, axis)
        return SliceProfile(axis, *map(np.flip, profile[1:])) if backwards else profile

    def go_to_slice(self, index: int) -> None:
        """Show a slice of `slice_profile`."""
        if (slicing := self._slicing()) is None:
            raise ValueError("There are no slices to go through; show a plane of a 3-D image.")
        dims, placement, (axis, backwards) = self.viewer.dims, self.layers.placement, slicing
        last = placement.grid.shape[axis] - 1
        voxel = [*placement.voxel_at(dims.point)]
        voxel[axis] = int(np.clip(last - index if backwards else index, 0, last))
        dims.point = (*dims.point[:-3], *placement.position_of(voxel).tolist())

    def _slicing(self) -> tuple[int, bool] | None:
        return self.layers.placement.slicing(self.viewer.dims.displayed, self.viewer.dims.ndim)

    def copy_consensus(self) -> Labels:
        """Put the consensus into a layer for the brush. That layer is the user's own."""
        (labels,) = whole("An editable copy", [self.result.labels])
        look = {"name": "corrected", "colormap": colormaps.classes()}
        return add_editable(self.viewer, np.array(labels), self.layers.placement, **look)

    def close(self) -> None:
        """Take this result's layers out of the viewer."""
        self.layers.remove(*self.layers)
