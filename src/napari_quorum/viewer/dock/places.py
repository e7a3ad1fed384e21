"""The page on which errors are found and fixed."""

from functools import partial
from operator import methodcaller
from typing import Any

from napari_quorum.analysis.slices import SliceProfile
from napari_quorum.charts.ensemble import draw_slices
from napari_quorum.viewer.dock.chart import Chart
from napari_quorum.viewer.dock.fixing import Act, Brush, Tour
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.forms import folded
from napari_quorum.viewer.widgets.layout import listen
from napari_quorum.viewer.workspace import Workspace


class PlacesPage(Page):
    """The brush, the tour with its list of places, and the doubt in each slice."""

    def __init__(self, workspace: Workspace, act: Act) -> None:
        super().__init__(workspace)
        self._act = act
        self.tour, self.brush = Tour(act), Brush(act)
        self.hotspots = Table("Places, by volume in doubt")
        self.slices = Chart("Click to go there", workspace.viewer, 130)
        self.counting, self.by_slice = Background(), folded("Disagreement by slice", self.slices)
        self.arrange(self.brush, self.tour, self.hotspots, self.by_slice, self.counting)
        self.hotspots.cells.cellClicked.connect(self._go_to_place)
        self.slices.canvas.mpl_connect("button_press_event", self._go_to_slice)
        self.by_slice.toggled.connect(self._count_slices)
        for event in (workspace.viewer.dims.events.order, workspace.viewer.dims.events.ndisplay):
            listen(self, event, self._count_slices)

    def refresh(self) -> None:
        self.follow()
        if self.view.tour is None and not self.background.busy:
            with self.background.reporting():
                self.view.plan_tour()
        self._count_slices()

    def follow(self) -> None:
        """Show where the tour is, and what the brush paints."""
        view = self.view
        self.tour.follow(view)
        self.brush.follow(view)
        self.hotspots.fill(
            [
                {"place": place.name}
                | ({"mL": place.wrong_ml} if place.ml > 0 else {"voxels": place.voxels})
                | {"between": ", ".join(place.classes), "taken": view.verdicts.get(i)}
                for i, place in enumerate(view.tour or ())
            ]
        )
        if view.place_index is None:
            self.hotspots.cells.clearSelection()
        else:
            self.hotspots.cells.selectRow(view.place_index)

    def _count_slices(self) -> None:
        # The chart takes longer to draw than a correction may take to show.
        if (view := self.workspace.current) is not None and self.by_slice.isExpanded():
            stage = "Counting the slices…" if view.result.is_lazy else ""
            self.counting.start(stage, lambda _: view.slice_profile(), self._draw)

    def _draw(self, profile: SliceProfile | None) -> None:
        self.slices.plot(profile and partial(draw_slices, profile=profile))

    def _go_to_place(self, row: int, _column: int) -> None:
        if tour := self.view.tour:
            self._act(methodcaller("go_to", tour[row]))

    def _go_to_slice(self, event: Any) -> None:
        if event.xdata is not None:
            self._act(methodcaller("go_to_slice", round(event.xdata)))
