"""One result in a viewer. Every action of the metrics dock is a call on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels, Layer

from napari_quorum.analysis.comparison import Comparison, Summary, compare, summarize
from napari_quorum.analysis.evaluation import Evaluation
from napari_quorum.analysis.hotspots import Hotspot, find_hotspots
from napari_quorum.analysis.slices import SliceProfile, slice_profile
from napari_quorum.analysis.whole import whole
from napari_quorum.api.combining import join
from napari_quorum.api.result import Result
from napari_quorum.classifiers import unused_name
from napari_quorum.core.arrays import Array
from napari_quorum.engine.members import LabelMap
from napari_quorum.viewer import colormaps
from napari_quorum.viewer.display import Display
from napari_quorum.viewer.layers import MAPS, MEMBER, OPACITY, class_features, title_of
from napari_quorum.viewer.placement import Placement
from napari_quorum.viewer.probe import Probe, probe_voxel

if TYPE_CHECKING:
    from napari_quorum.viewer.workspace import Workspace


class ResultView(Display):
    """A result's layers, and the ensemble that they show now. `nq.show` returns one."""

    def __init__(self, workspace: "Workspace", result: Result, placement: Placement) -> None:
        super().__init__(workspace, result, placement)
        self.truth: Any = None
        self.evaluation: Evaluation | None = None
        """The score against `truth`; None once the ensemble has changed."""
        self.pinned: dict[str, Summary] = {}

    # The ensemble

    def set_members(self, names: Iterable[str]) -> None:
        """Let only these members vote. Nothing is refitted."""
        self.set_result(self.recombine(names, self.result.settings.rule))

    def set_rule(self, rule: str, weights: Mapping[str, float] | None = None) -> None:
        """Combine the members by another rule. Nothing is refitted."""
        self.set_result(self.recombine(self.result.members, rule, weights))

    def set_threshold(self, *, agreement: float | None = None, theta: float | None = None) -> None:
        """Recolour and recount for another agreement level or θ."""
        self._update(self.result.with_threshold(agreement=agreement, theta=theta))

    def recombine(
        self,
        names: Iterable[str],
        rule: str,
        weights: Mapping[str, float] | None = None,
        *,
        votes_only: bool = False,
    ) -> Result:
        """The result of some members under a rule, for `set_result`. A worker may call this.

        With ``votes_only`` it is that of their labels alone, whose uncertainty is D.
        """
        full = replace(self.full, fitted=None) if votes_only else self.full
        members = {name: full.members[self._known(name)] for name in names}
        members = {name: members[name] for name in full.members if name in members}
        if weights is None and rule == full.settings.rule and full.settings.weights:
            weights = {name: full.settings.weights[name] for name in members}
        classifiers = {name: member.classifier or LabelMap() for name, member in members.items()}
        settings = replace(self.result.settings, members=classifiers, rule=rule, weights=weights)
        result = replace(full, settings=settings).with_members(members)
        _ = result.tally
        return result

    def set_result(self, result: Result) -> None:
        """Show what `recombine` gave, at the threshold that is in force by now."""
        now = self.result.settings
        if (result.settings.agreement, result.settings.theta) != (now.agreement, now.theta):
            result = result.with_threshold(agreement=now.agreement, theta=now.theta)
        self._update(result)

    def set_run(self, result: Result, placement: Placement | None = None) -> None:
        """Show another run of the same scan in these layers."""
        old, self.full = self.full, result
        if self.member not in result.members:
            self.member = next(iter(result.members))
        if self.against not in result.members:
            self.against = None
        self.layers.remove(*(MEMBER + name for name in old.members if name not in result.members))
        if placement is not None:
            self.layers.move(placement)
        self._update(result)
        self.layers.update("member", self._array("member"))
        for key, layer in self.layers.items():
            self._style(key, layer)
            if key.startswith(MEMBER):
                self.layers.update(key, self._array(key))
                if layer.name == title_of(old, key) + self._suffix:
                    layer.name = title_of(result, key) + self._suffix
        self._show(self.showing)

    def join(self, layers: Sequence[Labels], *, align: bool = True) -> None:
        """Add Labels layers to the run as further members."""
        maps = {layer.name: self.voxels(layer, "label map") for layer in layers}
        self.workspace.show(join(self.full, maps, align=align), into=self)

    def _update(self, result: Result) -> None:
        old, self.result = self.result, result
        self.evaluation = None
        for key in MAPS:
            self.layers.update(key, self._array(key))
        if result.labels is not old.labels:
            self.layers.update("errors", np.broadcast_to(np.uint8(0), result.grid.shape))
            self.workspace.spotlight.annotate()
        if result.theta != old.theta:
            self._recolor()
        if self.showing in ("differences", "3-D"):
            self._show(self.showing)
        self.workspace.changed.emit()

    # Places

    def probe(self, position: Sequence[float] | None = None) -> Probe | None:
        """The votes at the viewer's coordinates, by default the cursor's; None off the grid."""
        position = self.viewer.cursor.position if position is None else position
        return probe_voxel(self.result, self.layers.placement.voxel_at(position))

    def hotspots(self, count: int = 20) -> list[Hotspot]:
        """The largest connected unhealthy regions, largest first."""
        return find_hotspots(self.result, count)

    def go_to(self, place: Hotspot | Sequence[int]) -> None:
        """Bring a hotspot, or the voxel of that index in the result's arrays, to the centre."""
        voxel = place.voxel if isinstance(place, Hotspot) else place
        position = self.layers.placement.position_of(voxel).tolist()
        self.workspace.stage.point_at((*self.viewer.dims.point[: -len(position)], *position))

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

    # Scores

    def voxels(self, source: Any, role: str) -> Array:
        """A layer's voxels on the result's grid. An array, a Volume or a path is left as it is."""
        return self.layers.placement.take(source, role) if isinstance(source, Layer) else source

    def set_truth(self, truth: Any) -> None:
        """Choose the truth: a layer, an array, a Volume or a path, or None for none."""
        self.truth, self.evaluation = truth, None
        if truth is None and "errors" in self.layers:
            if self.showing == "errors":
                self.show("diversity")
            self.layers.remove("errors")
        self.workspace.changed.emit()

    def evaluate(self, truth: Any = None) -> Evaluation:
        """Score the ensemble against ``truth``, or the one chosen before, and fill "errors"."""
        truth = self.truth if truth is None else truth
        if truth is None:
            raise ValueError("There is no truth to score against; give one.")
        evaluation = self.result.evaluate(self.voxels(truth, "truth"))
        self.truth = truth
        self.set_evaluation(evaluation)
        return evaluation

    def set_evaluation(self, evaluation: Evaluation) -> None:
        """Show a score of `result` that a worker has computed."""
        self.evaluation = evaluation
        if "errors" in self.layers:
            self.layers.update("errors", evaluation.error_map())
        else:
            self._add("errors", evaluation.error_map())
        self.workspace.changed.emit()

    def metrics_in(self, region: Any) -> Mapping[str, float]:
        """The metrics where a layer or an array is not 0."""
        return self.result.metrics_in(self.voxels(region, "region"))

    def pin(self, name: str = "") -> Comparison:
        """Keep the figures of the ensemble as it is now, to compare it with others."""
        if self.truth is not None and self.evaluation is None:
            self.evaluate()
        name = unused_name(name or f"E{len(self.pinned) + 1}", self.pinned)
        self.pinned[name] = summarize(self.result, self.evaluation)
        self.workspace.changed.emit()
        return compare(self.pinned)

    def unpin(self, *names: str) -> None:
        """Drop pinned ensembles from the comparison; with no names, all of them."""
        self.pinned = {key: each for key, each in self.pinned.items() if names and key not in names}
        self.workspace.changed.emit()

    def comparison(self) -> Comparison:
        """The pinned ensembles, and the current one."""
        current = {unused_name("current", self.pinned): summarize(self.result, self.evaluation)}
        return compare({**self.pinned, **current})

    # Output

    def copy_consensus(self) -> Labels:
        """Put the consensus into a layer for the brush. That layer is the user's own."""
        (labels,) = whole("An editable copy", [self.result.labels])
        self.show_slices()
        self.workspace.spotlight.move_to(self, [])
        return self.workspace.add_editable(
            np.array(labels),
            self.layers.placement,
            name=f"corrected{self._suffix}",
            colormap=colormaps.classes(),
            features=class_features(self.result),
            opacity=OPACITY,
        )

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Save the ensemble as it is shown; see `Result.save`."""
        return self.result.save(folder, overwrite=overwrite)

    def close(self) -> None:
        """Take this result's layers out of the viewer."""
        self.workspace.drop(self)
        self.layers.remove(*self.layers)
