"""The page that says where to look."""

from functools import partial
from typing import Any

from napari_quorum.analysis.hotspots import Hotspot, find_hotspots
from napari_quorum.analysis.slices import SliceProfile
from napari_quorum.charts.ensemble import draw_slices
from napari_quorum.viewer.dock.chart import Chart
from napari_quorum.viewer.dock.page import Page
from napari_quorum.viewer.dock.table import Table
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.layout import listen
from napari_quorum.viewer.workspace import Workspace


class PlacesPage(Page):
    """The largest unhealthy regions and the diversity of each slice. A click goes there."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.slices = Chart("By slice: click to go there", workspace.viewer, 130)
        self.counting = Background()
        self.hotspots = Table("Largest unhealthy regions", wide=True)
        self._hotspots: list[Hotspot] = []
        self.arrange(self.slices, self.counting, self.hotspots)
        self.hotspots.cells.cellClicked.connect(self._go_to_hotspot)
        self.slices.canvas.mpl_connect("button_press_event", self._go_to_slice)
        for event in (workspace.viewer.dims.events.order, workspace.viewer.dims.events.ndisplay):
            listen(self, event, self._on_plane)

    def refresh(self) -> None:
        result = self.view.result
        self._list([])
        self.background.start("Ranking the regions…", lambda _: find_hotspots(result), self._found)
        self._count_slices()

    def _count_slices(self) -> None:
        view = self.view
        stage = "Counting the slices…" if view.result.is_lazy else ""
        self.counting.start(stage, lambda _: view.slice_profile(), self._draw)

    def _on_plane(self) -> None:
        if self.isVisible() and self.workspace.current is not None:
            self._count_slices()

    def _draw(self, profile: SliceProfile | None) -> None:
        self.slices.plot(profile and partial(draw_slices, profile=profile))

    def _found(self, hotspots: list[Hotspot]) -> None:
        self._list(hotspots)
        self.background.say("" if hotspots else "No voxel is unhealthy.")

    def _list(self, hotspots: list[Hotspot]) -> None:
        self._hotspots = hotspots
        self.hotspots.cells.clearSelection()
        self.hotspots.fill(
            [
                ({"mL": spot.ml} if spot.ml > 0 else {"voxels": spot.voxels})
                | {"mean D": spot.mean_diversity, "in dispute": " or ".join(spot.classes)}
                for spot in hotspots
            ]
        )

    def _go_to_hotspot(self, row: int, _column: int) -> None:
        self.view.go_to(self._hotspots[row])

    def _go_to_slice(self, event: Any) -> None:
        if event.xdata is not None:
            with self.counting.reporting():
                self.view.go_to_slice(round(event.xdata))
