"""One result in a viewer. Every control of the Metrics dock calls a method of this view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from napari_quorum.analysis.comparison import Comparison, compare, summarize
from napari_quorum.analysis.evaluation import Evaluation
from napari_quorum.analysis.places import Place
from napari_quorum.analysis.slices import SliceProfile, slice_profile
from napari_quorum.analysis.spreading import Stroke, spread
from napari_quorum.anatomy.structures import LESION, LESION_CODE, STRUCTURES
from napari_quorum.api.combining import join
from napari_quorum.api.result import Result
from napari_quorum.charts.figure import Slice, save_figure, slices_through
from napari_quorum.classifiers import unused_name
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.boxes import has_voxel
from napari_quorum.core.progress import Progress
from napari_quorum.io.names import AnyPath
from napari_quorum.results.corrections import ERASE
from napari_quorum.results.structure_votes import on_their_side
from napari_quorum.viewer.scene import navigation
from napari_quorum.viewer.scene.canvas import Canvas
from napari_quorum.viewer.scene.layers import BRUSH_SIZE, ResultLayers
from napari_quorum.viewer.scene.placement import PLANES, Placement
from napari_quorum.viewer.scene.scans import channels_of, moving, take_volume
from napari_quorum.viewer.scene.slices import brush_voxels, window_through
from napari_quorum.viewer.state.fixing import FixingState
from napari_quorum.viewer.state.history import Histories
from napari_quorum.viewer.state.probe import Probe, compute_atlas, lacks_atlas, probe_voxel
from napari_quorum.viewer.state.result import Pinned
from napari_quorum.viewer.state.steps import Steps, finish, play


class ResultView(FixingState):
    """A result with its layers in napari. `show` returns one.

    Every control of the dock calls one of its methods, so a script and the user can take turns. In
    a script, a method returns when its work is done. Voxel indices follow the axes of the scan's
    file, while a layer holds them as (superior, anterior, right).

    Attributes
    ----------
    full : Result
        The run, with all its members.
    result : Result
        The ensemble on screen: the chosen members, rule and θ, and the corrections.
    layers : Mapping
        The layers by key, whatever the user has renamed them to. Keys include "consensus",
        "diversity" and "members/fcm".
    showing, member : str
        What is on the canvas, and the name of the current member.
    tour, place, verdicts
        The places to review, the one that is outlined, and whose labels were taken at each.
    evaluation : Evaluation or None
        The last scores against the reference. It is None once the ensemble has changed.
    workspace
        Its ``views`` are all results in the viewer, and its ``current`` is the one in the dock.

    Examples
    --------
    >>> from napari.components import ViewerModel
    >>> sample = nq.samples.phantom_2d(64)
    >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
    >>> view.showing, view.layers["consensus"].visible
    ('overview', True)
    """

    def __init__(self, result: Result, workspace: Any, placement: Placement) -> None:
        super().__init__(result)
        self.workspace, self.viewer = workspace, workspace.viewer
        self.canvas: Canvas = workspace.canvas
        self.layers = ResultLayers(self.viewer, placement, self)
        self.canvas.add(self.layers)
        self.layers.brush_made.connect(self._watch_brush)
        self.region: Layer | None = None
        """The layer inside which the dock's Region tab gives the metrics."""
        self.figure_slices: list[Slice] = []
        """The slices that are chosen for a figure."""
        self._scored_voxels: Any = None
        """The reference layer's voxels when it was last scored."""
        self._edited_reference: Layer | None = None
        self._last_slice: Any = None
        self._brush_layer: Labels | None = None
        """The brush's layer. It may still hold a last stroke after the window has removed it."""

    @property
    def source(self) -> Layer | None:
        """The layer of the scan, or None if the viewer has none."""
        return self.layers.scan

    def voxels(self, source: Any, role: str) -> Any:
        """Get a layer's voxels on the result's grid. Anything else is returned unchanged."""
        if not isinstance(source, Layer):
            return source
        voxels = self.layers.placement.take(source, role)
        if role == "truth":
            self._watch_reference(source, voxels)
        return voxels

    def join(self, layers: Sequence[Labels], *, align: bool = True) -> None:
        """Add Labels layers to the run as further members.

        Parameters
        ----------
        layers
            Segmentations of the same scan. Each member gets the name of its layer.
        align
            Whether to match their numbers to the result's classes by overlap.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> other = view.viewer.add_labels(sample.truth.data, name="other")
        >>> view.join([other])
        >>> list(view.result.members)
        ['fcm', 'sfcm', 'other']
        """
        maps = {one.name: take_volume(one, self.layers.placement, "label map") for one in layers}
        self.set_run(join(self.full, maps, align=align))
        for key in self.layers.missing():
            self.layers.make(key)

    def set_scan(self, result: Result, placement: Placement, histories: Histories) -> None:
        """Reuse the layers for the saved run of another scan, such as a study's next subject."""
        self.finish_edits()
        self.truth, self.region, self.pinned, self.figure_slices = None, None, {}, []
        with moving(*self.layers.values()):
            self.layers.move(placement)
            self.set_saved_run(result, histories)
        self.canvas.name_layers()
        navigation.frame_result(self.layers, centered=True)

    def close(self) -> None:
        """Take this result's layers out of the viewer. The scan's layer stays.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.close()
        >>> len(view.viewer.layers)
        1
        """
        self.finish_edits()
        if self.canvas.current is self.layers:
            finish(self.canvas.return_to_slices())
        self.layers.remove(*self.layers)

    # Navigation

    def show_plane(self, plane: str) -> None:
        """Choose the plane of the slices on the canvas.

        Parameters
        ----------
        plane
            "axial", "coronal" or "sagittal".

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show_plane("coronal")
        >>> view.viewer.dims.order
        (1, 0, 2)
        """
        if self.showing == "3-D":
            self.show_slices()
        self.canvas.show_plane(plane)

    def probe(self, position: Sequence[float] | None = None) -> Probe | None:
        """Read what the ensemble says about one voxel, as the foot of the dock does.

        Parameters
        ----------
        position
            A point in the viewer's world coordinates. The default is the cursor's position.

        Returns
        -------
        Probe or None
            The ``voxel`` index, its ``scanner`` coordinates in mm, each member's class as
            ``votes``, and the ``consensus``, ``diversity``, ``structure``, ``parcel`` and ``mni``.
            It is None outside the image.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.move_crosshair((15, 18, 14))
        >>> view.probe().voxel, list(view.probe().votes)
        ((15, 18, 14), ['fcm', 'sfcm'])
        """
        position = self.viewer.cursor.position if position is None else position
        if lacks_atlas(self.result):
            compute_atlas(self.result)
        return probe_voxel(self.result, self.layers.placement.voxel_at(position))

    def go_to(self, place: Place | Sequence[int]) -> None:
        """Move the crosshair to a place or a voxel, and zoom in on it.

        Parameters
        ----------
        place
            A place from `hotspots`, whose answers are then shown, or the index of a voxel.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.go_to((10, 20, 12))
        >>> view.crosshair
        (10, 20, 12)
        """
        navigation.close_up(self.layers, place.voxel if isinstance(place, Place) else place)
        if isinstance(place, Place):
            super().go_to(place)
        elif self.showing == "answers":
            self.show_slices()

    def move_crosshair(self, voxel: Sequence[int]) -> None:
        """Move the three planes so that they meet in a voxel. The camera stays where it is.

        Parameters
        ----------
        voxel
            An index into the result's arrays.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.move_crosshair((10, 20, 12))
        >>> view.crosshair
        (10, 20, 12)
        """
        navigation.move_crosshair(self.viewer, self.layers.placement.position_of(voxel))

    @property
    def crosshair(self) -> tuple[int, ...]:
        """The index of the voxel in which the planes meet."""
        return self.layers.placement.voxel_at(self.viewer.dims.point)

    def end_tour(self) -> None:
        """Remove the outline of the place, and zoom out to the whole mask.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.next_place()
        >>> view.end_tour()
        >>> view.place is None
        True
        """
        navigation.frame(self.viewer, self.layers.extent)
        self._leave_tour()
        self.displayed.emit()

    def _is_in_view(self, place: Place) -> bool:
        return all(s.start <= i < s.stop for i, s in zip(self.crosshair, place.box, strict=True))

    def slice_profile(self) -> SliceProfile | None:
        """Count the disagreement in each slice of the plane on screen.

        Returns
        -------
        SliceProfile or None
            Arrays of shape (slices,), numbered as on napari's slider. ``inside``, ``healthy`` and
            ``unhealthy`` count the voxels in the mask, with mild disagreement and with strong
            disagreement. It is None for a 2-D image and in the 3-D view.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.slice_profile().unhealthy.shape
        (28,)
        """
        if (slicing := self.layers.placement.slicing(self.viewer.dims)) is None:
            return None
        axis, backwards = slicing
        profile = slice_profile(self.result, axis)
        return SliceProfile(axis, *map(np.flip, profile[1:])) if backwards else profile

    def go_to_slice(self, index: int) -> None:
        """Show another slice of the plane on screen.

        Parameters
        ----------
        index
            The slice's number on napari's slider, as in `slice_profile`.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.go_to_slice(5)
        >>> view.viewer.dims.current_step[0]
        5
        """
        dims, placement = self.viewer.dims, self.layers.placement
        if (slicing := placement.slicing(dims)) is None:
            raise ValueError("There are no slices to go through; show a plane of a 3-D image.")
        axis, backwards = slicing
        last, voxel = placement.grid.shape[axis] - 1, list(self.crosshair)
        voxel[axis] = int(np.clip(last - index if backwards else index, 0, last))
        dims.point = (*dims.point[:-3], *placement.position_of(voxel).tolist())

    # Scores

    def set_truth(self, truth: Any) -> None:
        """Choose the reference segmentation. The dock then scores the ensemble against it.

        Parameters
        ----------
        truth
            A layer, an array, a Volume or a path. A layer is hidden, because its colours do not
            follow the result's legend. None drops the reference.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_truth(sample.truth)
        >>> 0 < view.evaluate()["SA"] <= 1
        True
        """
        if isinstance(truth, Layer):
            truth.visible = False
        super().set_truth(truth)

    def evaluate(self, truth: Any = None) -> Evaluation:
        """Score the ensemble on screen against a reference, and fill the layer "errors".

        Parameters
        ----------
        truth
            A layer, an array, a Volume or a path. The default is the reference chosen before.

        Returns
        -------
        Evaluation
            The scores, as `Result.evaluate` gives them.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.evaluate(sample.truth) is view.evaluation
        True
        >>> view.show("errors")
        """
        truth = self.truth if truth is None else truth
        if truth is None:
            raise ValueError("There is no reference to score against; give one as truth.")
        evaluation = self.result.evaluate(self.voxels(truth, "truth"))
        self.truth = truth
        self.set_evaluation(evaluation)
        return evaluation

    def metrics_in(self, region: Any) -> Mapping[str, float]:
        """Compute the diversity metrics inside a region.

        Parameters
        ----------
        region
            A layer, an array, a Volume or a path, which is not 0 inside the region.

        Returns
        -------
        Mapping
            The metrics by their abbreviations, as `Result.metrics_in` gives them.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.metrics_in(view.result.diversity == 0)["UDR"]
        0.0
        """
        return self.result.metrics_in(self.voxels(region, "region"))

    def pin(self, name: str = "") -> Comparison:
        """Keep the metrics and labels of the ensemble on screen, to compare it with others.

        Parameters
        ----------
        name
            A name for the ensemble. The default is "E1", then "E2", and so on.

        Returns
        -------
        Comparison
            The comparison of all pinned ensembles.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> _ = view.pin("both")
        >>> view.set_members(["sfcm"])
        >>> list(view.pin().ensembles)
        ['both', 'E2']
        """
        if self.truth is not None and (self.evaluation is None or not self.result.is_lazy):
            self.evaluate()  # A script may have changed the reference's array without an event.
        name = unused_name(name or f"E{len(self.pinned) + 1}", self.pinned)
        self.pinned[name] = Pinned(summarize(self.result, self.evaluation), self.result.labels)
        self.compared = self.compared or name
        self.changed.emit()
        return compare(self._summaries)

    def _watch_reference(self, layer: Layer, voxels: Array) -> None:
        """Drop the scores as soon as the reference's layer is edited or moved."""
        self._scored_voxels, self._last_slice = voxels, self._slice_on_screen()
        for name in {"paint", "data", "scale", "translate", "affine"} & set(layer.events):
            layer.events[name].connect(self._on_reference_edited)
        layer.events.set_data.connect(self._on_reference_redrawn)

    def _on_reference_edited(self, event: Any) -> None:
        if event.source is self.truth:
            self._edited_reference = self.truth
            self.set_evaluation(None)

    def _on_reference_redrawn(self, event: Any) -> None:
        """Notice an undo. napari has no event for it, and only draws the same slice again."""
        before, self._last_slice = self._last_slice, self._slice_on_screen()
        if event.source is self.truth and self.evaluation and before == self._last_slice:
            now = self.layers.placement.take(self.truth, "truth")
            if not is_lazy(now) and not np.array_equal(now, self._scored_voxels, equal_nan=True):
                self.set_evaluation(None)

    def _slice_on_screen(self) -> Any:
        return self.viewer.dims.point, self.viewer.dims.displayed

    # Corrections

    def correct(self, marks: Any = None, reach: float | None = None) -> None:
        """Correct the labels around some marks, as a stroke of the brush does.

        Parameters
        ----------
        marks
            A layer, or anything that `Result.correct` accepts: class numbers where the labels are
            to change, and 0 elsewhere. The default is what the brush has painted.
        reach
            How far a mark may spread, from 0 to 15 mm. The default is the value of `set_reach`.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> marks = np.zeros_like(view.result.labels)
        >>> marks[32, 32] = 1
        >>> view.correct(marks, reach=0)
        >>> int(view.result.labels[32, 32])
        1
        """
        correct = Result.correct
        if marks is None:
            brush = self._brush_layer
            if brush is None or not brush.data.any():
                return
            marks = self.layers.placement.from_layer(brush.data.copy("K"))
            if self.paints_structure:
                correct, stroke = Result.correct_structures, self._sided(Stroke.of(marks))
                marks[*stroke.voxels] = stroke.values
            brush.data[...] = 0  # The marks stay on screen until `_update` redraws the layer.
        marks, reach = self.voxels(marks, "marks"), self.reach if reach is None else reach
        image = None if self.result.source else self._scan_voxels()
        self._request(partial(correct, marks=marks, reach=reach, image=image))

    def preview_brush(self, position: Sequence[float] | None = None) -> None:
        """Show in the layer "spread" what the brush would change, with the stroke painted so far.

        Parameters
        ----------
        position
            Where the brush is, in the viewer's world coordinates. The default is the cursor.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_brush("class 1")
        >>> view.preview_brush(view.layers.placement.position_of((32, 32)))
        >>> bool(view.layers["spread"].data.any()), view.result.corrections
        (True, None)
        """
        layers = self.layers
        if self.brush is None or "brush" not in layers or self.result.is_lazy:
            return None
        point = np.array(self.viewer.cursor.position if position is None else position)
        brush, to_grid = (
            layers["brush"],
            layers.placement.grid.canonical.matrix(self.result.grid.shape),
        )
        under = brush_voxels(brush, window_through(self.viewer, point), point, point)
        voxels = np.hstack([under, Stroke.of(brush.data).voxels])
        voxels = (to_grid[:-1, :-1] @ voxels + to_grid[:-1, -1:]).round().astype(int)
        if not voxels.size:
            return layers.show_spread(None)
        stroke = self._sided(Stroke(voxels, np.full(voxels.shape[1], self.brush)))
        image = self.result.source.data if self.result.source else self._scan_voxels()
        box, values, are_structures = spread(self.result, stroke, self.reach, image)
        before = (self.answer_map if are_structures else self.result.labels)[box]
        return layers.show_spread((box, (values != 0) & (values * (values != ERASE) != before)))

    def _sided(self, stroke: Stroke) -> Stroke:
        """If the brush paints a structure, give each of its marks the code of its own side."""
        if not self.paints_structure:
            return stroke
        values = stroke.values.copy()
        for code in set(np.unique(values).tolist()) & set(STRUCTURES) - {LESION_CODE}:
            is_own = stroke.values == code
            values[is_own] = on_their_side(self.result, stroke.voxels[:, is_own], code)
        return Stroke(stroke.voxels, values, are_structures=True)

    def toggle_lesion(self, voxel: Sequence[int] | None = None) -> None:
        """Remove the lesion at a voxel, or add one there if it has none. Both work in 3-D.

        Parameters
        ----------
        voxel
            An index into the result's arrays. The default is the crosshair.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> view = nq.show(nq.segment(nq.samples.brain(3).image, members="fcm"), ViewerModel())
        >>> view.toggle_lesion((22, 40, 38))
        >>> int(view.result.labels[22, 40, 38])
        4
        """
        image = None if self.result.source else self._scan_voxels()
        voxel = self.crosshair if voxel is None else voxel
        self._request(partial(_toggle_lesion, voxel=tuple(voxel), image=image))

    def finish_edits(self) -> None:
        self.correct()  # There may be a stroke that is not applied yet, or has not even ended.
        super().finish_edits()

    def _watch_brush(self, brush: Labels) -> None:
        self._brush_layer, brush.brush_size = brush, BRUSH_SIZE
        brush.events.paint.connect(self._on_paint)
        brush.events.selected_label.connect(self._on_label)
        # napari's own undo would only put the marks back into the layer.
        for key, action in {"Control-Z": "undo", "Control-Shift-Z": "redo"}.items():
            brush.bind_key(key, partial(_press, self.workspace, action), overwrite=True)

    def _on_paint(self) -> None:
        self.workspace.painted.emit()

    def _on_label(self) -> None:
        label = self.layers["brush"].selected_label
        is_class = label in (ERASE, *range(1, self.result.n_classes + 1))
        if label != self.brush and is_class and not self.paints_structure:
            self.set_brush(label)

    def _update(self, result: Result) -> None:
        super()._update(result)
        if "brush" in self.layers:
            self.layers["brush"].refresh(extent=False)
        self.layers.show_spread(None)

    def _scan_voxels(self) -> Array | None:
        """Get the scan on the result's grid, from its layer or else from the result."""
        if self.source is None:
            return None if self.result.source is None else self.result.source.data
        scan = channels_of(self.source, self.viewer.dims.point)[0]
        return self.layers.placement.from_layer(scan.grid.canonical.apply(scan.data))

    # Saving

    def save(self, folder: AnyPath, *, overwrite: bool = False, tiff: bool | None = None) -> Path:
        """Save the ensemble on screen, with its corrections and scores, as `Result.save` does.

        Parameters
        ----------
        folder
            A new or empty folder.
        overwrite
            Whether to replace a result that is saved there already.
        tiff
            Whether to write the maps as OME-TIFF, for an image without an affine.

        Returns
        -------
        Path
            The folder, as an absolute path.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_members(["sfcm"])
        >>> list(nq.load_result(view.save("phantom")).members)
        ['sfcm']
        """
        return self.prepare_save(folder, overwrite, tiff)(None)

    def prepare_save(
        self, folder: AnyPath, overwrite: bool, tiff: bool | None = None
    ) -> Callable[[Progress | None], Path]:
        """Return a function that saves the ensemble as it is now. A worker may call it."""
        self.finish_all()
        result, truth, history = self.result, self.truth, self.history
        n_edits = history.n_edits
        if isinstance(truth, Layer):
            truth = take_volume(truth, self.layers.placement, "truth")
            if self.truth is self._edited_reference:  # It no longer equals its file.
                truth = replace(truth, fingerprint=None)

        def write(progress: Progress | None) -> Path:
            options = {"overwrite": overwrite, "tiff": tiff, "truth": truth, "progress": progress}
            path = result.save(folder, **options)
            history.n_exported = n_edits
            return path

        return write

    def add_to_figure(self) -> None:
        """Choose the slice on screen for the next `save_figure`.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.move_crosshair((10, 20, 12))
        >>> view.add_to_figure()
        >>> view.figure_slices
        [('axial', 12)]
        """
        across = self.viewer.dims.order[-3:][0] - self.viewer.dims.ndim
        through = slices_through(self.result.grid, self.crosshair)
        chosen = next((one for one in through if one[0] == PLANES[max(across, -3)]), through[0])
        if chosen not in self.figure_slices:
            self.figure_slices.append(chosen)
        self.displayed.emit()

    def save_figure(self, path: AnyPath, slices: Sequence[Slice] | None = None) -> None:
        """Write a figure of some slices, with the contrast limits and the style on screen.

        Parameters
        ----------
        path
            A file that ends in .png, .svg or .pdf.
        slices
            Pairs of a plane and a slice index in the scan's file. The default is the slices chosen
            with `add_to_figure`, or else the three through the crosshair.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.save_figure("phantom.svg", [("axial", 14), ("coronal", 18)])
        """
        play(self.saving_figure(Path(path), slices))

    def saving_figure(self, path: Path, slices: Sequence[Slice] | None = None) -> Steps:
        """Do `save_figure` as an action, with the drawing in a worker."""
        slices = slices or self.figure_slices or slices_through(self.result.grid, self.crosshair)
        yield partial(
            save_figure,
            *(path, self.result, self._scan_voxels(), list(slices)),
            window=self.source and self.source.contrast_limits,
            contours=self.contours,
            doubt=self.in_slices in ("diversity", "structure diversity", "regions"),
            structures=self.in_slices == "structures",
        )
        self.figure_slices = []
        self.displayed.emit()


def _toggle_lesion(result: Result, voxel: tuple[int, ...], image: Array | None) -> Result:
    is_lesion = has_voxel(result.grid.shape, voxel) and result.labels[voxel] == LESION
    return (result.remove_lesion if is_lesion else result.add_lesion)(voxel, image=image)


def _press(workspace: Any, action: str, _layer: Layer) -> None:
    workspace.press(action)
