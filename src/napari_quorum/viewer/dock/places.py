"""The Review page, on which the user finds and fixes errors."""

from functools import partial
from typing import Any

from napari_quorum.analysis.slices import SliceProfile
from napari_quorum.charts.ensemble import draw_slices
from napari_quorum.io.units import SizeUnit
from napari_quorum.results.mni import MNI_FIT
from napari_quorum.viewer.dock.chart import Chart
from napari_quorum.viewer.dock.fixing import Brush, Tour
from napari_quorum.viewer.dock.lesions import Lesions
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.state.probe import describe_mni, lacks_atlas
from napari_quorum.viewer.view import ResultView
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.events import listen
from napari_quorum.viewer.widgets.layout import folded

_VISIBLE_ROWS = 4


class PlacesPage(Page):
    """The tour, the brush, the places, the lesions, and the disagreement by slice."""

    def build(self) -> list[Any]:
        self.brush = Brush(self.act)
        self.tour = Tour(self.act, self.brush.undo, self.brush.redo)
        self.lesions = Lesions(self.act)
        self.hotspots = Table("Places to review", most_rows=_VISIBLE_ROWS)
        self.slices = Chart("Click to go to a slice", self.workspace.viewer, 130)
        self.counting, self.by_slice = Background(), folded("Disagreement by slice", self.slices)
        self.hotspots.cells.cellClicked.connect(self._go_to_place)
        self.slices.canvas.mpl_connect("button_press_event", self._go_to_slice)
        self.by_slice.toggled.connect(self._count_slices)
        dims = self.workspace.viewer.dims.events
        listen(self._count_slices, dims.order, dims.ndisplay)
        self.registering = Background()
        lists = self.hotspots, self.registering, self.lesions
        return [self.tour, self.brush, *lists, self.by_slice, self.counting]

    def refresh(self) -> None:
        self.follow()
        self.lesions.refresh(self.view)
        if self.view.tour is None and not self.background.busy:
            self.background.play(self.view.plan_tour())
        self._count_slices()

    def follow(self) -> None:
        """Show where the tour is, and what the brush paints."""
        view, rows, unit = self.view, [], SizeUnit.of(self.view.result.grid)
        self.tour.follow(view)
        self.brush.follow(view)
        self.lesions.follow(view)
        for i, place in enumerate(view.tour or ()):
            size = {unit.name: unit.size(place.voxels)}
            mni = view.result.has(MNI_FIT) and view.result.mni_at(place.voxel)
            where = {"MNI": describe_mni(mni)} if mni else {}
            rows.append({"place": place.name, **where, **size, "taken": view.verdicts.get(i)})
        self._register()
        self.hotspots.fill(rows)
        if view.place_index is None:
            self.hotspots.cells.clearSelection()
        else:
            self.hotspots.cells.selectRow(view.place_index)

    def _register(self) -> None:
        """Get the places' MNI coordinates in a worker, once the places are listed."""
        result = self.view.result
        is_missing = self.view.tour and not result.has(MNI_FIT) and lacks_atlas(result)
        if is_missing and not self.registering.busy:
            self.registering.start("", lambda _: result.transform, self._follow_if_open)

    def _follow_if_open(self, _transform: Any) -> None:
        if self.workspace.current is not None:
            self.follow()

    def _count_slices(self) -> None:
        """Update the chart only while it is unfolded, because it would slow each correction."""
        if (view := self.workspace.current) is not None and self.by_slice.isExpanded():
            stage = "Counting the slices…" if view.result.is_lazy else ""
            self.counting.start(stage, lambda _: view.slice_profile(), self._draw)

    def _draw(self, profile: SliceProfile | None) -> None:
        self.slices.plot(profile and partial(draw_slices, profile=profile))

    def _go_to_place(self, row: int, _column: int) -> None:
        if self.view.tour:
            self.act(ResultView.go_to, self.view.tour[row])

    def _go_to_slice(self, event: Any) -> None:
        if event.xdata is not None:
            self.act(ResultView.go_to_slice, round(event.xdata))
