"""The page of the main figures: volumes first, the paper's metrics after."""

import math
from collections.abc import Mapping
from typing import Any

from napari_quorum.analysis.quality import QUALITY_NAMES
from napari_quorum.anatomy.structures import structure_table
from napari_quorum.api.result import Result
from napari_quorum.ensemble.metrics import METRIC_NAMES
from napari_quorum.results.volumes import RANGE_NOTE
from napari_quorum.viewer.dock.page import Flags, Page
from napari_quorum.viewer.dock.table import Rows, Table
from napari_quorum.viewer.widgets.background import plain_label
from napari_quorum.viewer.widgets.layout import SMALL_TEXT
from napari_quorum.viewer.workspace import Workspace

_AREAS = {
    "ND": "agreement",
    "D": "disagreement",
    "HD": "mild disagreement",
    "UD": "strong disagreement",
}
_PLAIN = {"D": "Mean disagreement"} | {
    key.format(stem): words.format(area)
    for stem, area in _AREAS.items()
    for key, words in {
        "{}A": "Voxels of {}",
        "{}R": "Share of {}",
        "{}D": "Mean D in {}",
        "{}A_MR": "Wrong within {}",
        "{}A_errors": "Errors that lie in {}",
    }.items()
}


def fill_figures(table: Table, figures: Mapping[str, float], names: Mapping[str, str]) -> None:
    """A row for each figure in plain words, then its abbreviation. The paper's term is its tip."""
    titles = {
        key: _PLAIN.get(key, words) + (f" ({key})" if key.isupper() else "")
        for key, words in names.items()
        if key in figures
    }
    table.tips = {title: names[key] for key, title in titles.items()}
    table.fill([{"figure": title, "value": figures[key]} for key, title in titles.items()])


def _volume_rows(result: Result, by_fraction: Mapping[str, float]) -> Rows:
    has_ml, rows = result.grid.voxel_ml is not None, []
    for name, size in result.volumes.items():
        values = size[3:6] if has_ml else size[:3]
        keys = "mL" if has_ml else "voxels", "least", "most"
        row: dict[str, Any] = {"class": name, **dict(zip(keys, values, strict=True))}
        rows.append(
            row | ({"by fraction": by_fraction.get(name)} if has_ml and not result.is_lazy else {})
        )
    return rows


def _measure(result: Result) -> tuple[Rows, Rows, Mapping[str, float]]:
    """What takes a pass over the maps."""
    titles = {one.name: one.title for one in structure_table(result.sides_known).values()}
    structures = [
        {"structure": titles[name], "mL": size.ml, "mean D": size.diversity}
        for name, size in result.structure_volumes.items()
    ]
    volumes = [*_volume_rows(result, {} if result.is_lazy else result.fraction_volumes)]
    inside = "the whole mask" if result.anatomy and result.anatomy.stripped else "intracranial"
    totals = {"fits no tissue": result.outliers_ml, inside: result.icv_ml}
    volumes += [
        {"class": name, "mL": ml} for name, ml in totals.items() if ml and not math.isnan(ml)
    ]
    quality = {} if result.is_lazy else result.quality
    return volumes, structures, {k: value for k, value in quality.items() if not math.isnan(value)}


class SummaryPage(Page):
    """What looks wrong, the volumes of classes and structures, and the paper's metrics."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.volumes, self.structures = Table("Volumes"), Table("Structures")
        self.metrics, self.flags = Table("Agreement of the members"), Flags()
        self.quality = Table("Quality of the scan")
        self.range, self.notes = plain_label(), plain_label()
        for label in (self.range, self.notes):
            label.setStyleSheet(SMALL_TEXT)
        self.arrange(
            self.flags,
            self.volumes,
            self.range,
            self.structures,
            self.quality,
            self.metrics,
            self.notes,
        )

    def refresh(self) -> None:
        result = self.view.result
        self.flags.fill(result)
        self.volumes.fill(_volume_rows(result, {}))
        self.structures.fill([])
        self.quality.fill([])
        self.range.setText(RANGE_NOTE)
        fill_figures(self.metrics, result.metrics, METRIC_NAMES)
        self.notes.setText("\n".join(result.notes))
        self.background.start("", lambda _: _measure(result), self._show)

    def _show(self, tables: tuple[Rows, Rows, Mapping[str, float]]) -> None:
        self.volumes.fill(tables[0])
        self.structures.fill(tables[1])
        fill_figures(self.quality, tables[2], QUALITY_NAMES)
