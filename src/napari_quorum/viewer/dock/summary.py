"""The page of the main figures."""

from collections.abc import Mapping
from functools import partial

from napari_quorum.api.result import Result
from napari_quorum.charts.ensemble import draw_regions
from napari_quorum.ensemble.metrics import METRIC_NAMES
from napari_quorum.viewer.dock.chart import Chart
from napari_quorum.viewer.dock.page import Flags, Page
from napari_quorum.viewer.dock.table import Rows, Table
from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.workspace import Workspace


def figure_rows(figures: Mapping[str, float], names: Mapping[str, str]) -> Rows:
    """A row for each figure, in words and by its abbreviation where it has one."""
    return [
        {"figure": f"{words} ({key})" if key.isupper() else words, "value": figures[key]}
        for key, words in names.items()
        if key in figures
    ]


def _volume_rows(result: Result) -> Rows:
    if result.grid.voxel_ml is None:
        sizes = {
            name: (v.voxels, v.low_voxels, v.high_voxels) for name, v in result.volumes.items()
        }
        return _with_range("voxels", sizes)
    return _with_range(
        "mL", {name: (v.ml, v.low_ml, v.high_ml) for name, v in result.volumes.items()}
    )


def _with_range(unit: str, sizes: Mapping[str, tuple[float, float, float]]) -> Rows:
    return [
        {"class": name, unit: size, "least": least, "most": most}
        for name, (size, least, most) in sizes.items()
    ]


class SummaryPage(Page):
    """The three regions, the classes' volumes and the paper's metrics."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.regions = Chart("Regions", workspace.viewer, 62)
        self.volumes = Table("Volumes, members' range")
        self.metrics, self.notes = Table("Metrics"), plain_label()
        self.flags = Flags()
        self.arrange(self.regions, self.flags, self.volumes, self.metrics, self.notes)

    def refresh(self) -> None:
        result = self.view.result
        self.regions.plot(partial(draw_regions, metrics=result.metrics))
        self.flags.fill(result)
        self.volumes.fill(_volume_rows(result))
        self.metrics.fill(figure_rows(result.metrics, METRIC_NAMES))
        self.notes.setText("\n".join(result.notes))
