"""The Summary page, with the volumes, the scan's quality and the paper's metrics."""

import math
from collections.abc import Mapping
from typing import Any

from napari_quorum.analysis.quality import QUALITY_NAMES
from napari_quorum.anatomy.parcels import parcel_table
from napari_quorum.anatomy.structures import Structure, structure_table
from napari_quorum.api.result import Result
from napari_quorum.ensemble.metrics import METRIC_NAMES
from napari_quorum.io.units import SizeUnit
from napari_quorum.results.volumes import RANGE_NOTE, StructureVolume
from napari_quorum.viewer.dock.page import Page, flagged_members
from napari_quorum.viewer.dock.table import Rows, Table
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.layout import SMALL, WARNING, Label, folded

_AREAS = {
    "ND": "agreement",
    "D": "disagreement",
    "HD": "mild disagreement",
    "UD": "strong disagreement",
}
_MEASURES = {
    "A": "Voxels of",
    "R": "Fraction of",
    "D": "Mean D in",
    "A_MR": "Error rate in",
    "A_errors": "Errors that lie in",
}
PLAIN_NAMES = {"D": "Mean disagreement"} | {
    a + m: f"{measure} {area}" for a, area in _AREAS.items() for m, measure in _MEASURES.items()
}
"""A plain name for each of the paper's abbreviations, which join an area and a measure."""


def fill_metrics(table: Table, values: Mapping[str, float], names: Mapping[str, str]) -> None:
    """Give each metric a row with its plain name and abbreviation. ``names`` are the tooltips."""
    titles = {
        key: PLAIN_NAMES.get(key, name) + (f" ({key})" if key.isupper() else "")
        for key, name in names.items()
        if key in values
    }
    table.tips = {title: names[key] for key, title in titles.items()}
    table.fill([{"metric": title, "value": values[key]} for key, title in titles.items()])


def _volume_rows(result: Result, by_fraction: Mapping[str, float]) -> Rows:
    """Give each class a row with its volume, and the members' smallest and largest volume."""
    unit, voxel_ml, rows = SizeUnit.of(result.grid), result.grid.voxel_ml, []
    for name, size in result.volumes.items():
        sizes = zip((unit.name, "min", "max"), map(unit.size, size[:3]), strict=True)
        rows.append({"class": name, **dict(sizes)})
        if voxel_ml and not result.is_lazy:
            ml = by_fraction.get(name)
            rows[-1]["by fraction"] = ml and unit.size(ml / voxel_ml)
    return rows


def _rows(
    what: str, volumes: Mapping[str, StructureVolume], table: Mapping[int, Structure]
) -> Rows:
    titles = {one.name: one.title for one in table.values()}
    return [
        {what: titles.get(name, name.replace("-", " ").lower()), "mL": size.ml}
        | {"min": size.low_ml, "max": size.high_ml, "mean D": size.diversity}
        for name, size in volumes.items()
    ]


def _measure_cortex(result: Result) -> tuple[Rows, Rows]:
    parcels = _rows("parcel", result.parcel_volumes, parcel_table(result.sides_known))
    return _rows("lobe", result.lobe_volumes, {}), parcels


def _measure(result: Result) -> tuple[Rows, Rows, Mapping[str, float]]:
    """Compute the volumes, the structures and the quality, which each read the whole image."""
    structures = _rows("structure", result.structure_volumes, structure_table(result.sides_known))
    volumes = [*_volume_rows(result, {} if result.is_lazy else result.fraction_volumes)]
    inside = "the whole mask" if result.anatomy and result.anatomy.stripped else "intracranial"
    totals = {"outliers": result.outliers_ml, inside: result.icv_ml}
    unit, voxel_ml = SizeUnit.of(result.grid), result.grid.voxel_ml or math.nan
    volumes += [
        {"class": k, unit.name: unit.size(ml / voxel_ml)} for k, ml in totals.items() if ml > 0
    ]
    is_scan = result.grid.affine is not None or result.contrast  # These are measures of MR scans.
    quality = result.quality if is_scan and not result.is_lazy else {}
    return volumes, structures, {k: value for k, value in quality.items() if not math.isnan(value)}


class SummaryPage(Page):
    """Shows the flagged members, the volumes of classes and structures, and the metrics."""

    def build(self) -> list[Any]:
        self.volumes, self.structures = Table("Volumes"), Table("Structures")
        self.quality, self.metrics = Table("Quality of the scan"), Table("Agreement of the members")
        self.flags, self.notes = Label(style=WARNING), Label(style=SMALL)
        self.range = Label(RANGE_NOTE, SMALL)
        self.lobes, self.parcels, self.counting = Table("Lobes"), Table("Parcels"), Background()
        self.cortex = folded("Lobes and parcels of the cortex", self.lobes, self.parcels)
        self.cortex.toggled.connect(self._count_cortex)
        volumes = self.volumes, self.range, self.structures, self.cortex, self.counting
        return [self.flags, *volumes, self.quality, self.metrics, self.notes]

    def refresh(self) -> None:
        result = self.view.result
        self.flags.say(*flagged_members(result))
        self.volumes.fill(_volume_rows(result, {}))
        self.structures.fill([])
        self.quality.fill([])
        fill_metrics(self.metrics, result.metrics, METRIC_NAMES)
        self.notes.say(*result.notes)
        self.background.start("", lambda _: _measure(result), self._show)
        self.cortex.setVisible(result.anatomy is not None)
        self._count_cortex()

    def _count_cortex(self) -> None:
        """Measure the parcels only while they are unfolded, because that registers the brain."""
        self._show_cortex(([], []))
        self.counting.cancel()
        if self.cortex.isExpanded() and (view := self.workspace.current) is not None:
            result = view.result
            self.counting.start("Measuring…", lambda _: _measure_cortex(result), self._show_cortex)

    def _show_cortex(self, tables: tuple[Rows, Rows]) -> None:
        self.lobes.fill(tables[0])
        self.parcels.fill(tables[1])

    def _show(self, tables: tuple[Rows, Rows, Mapping[str, float]]) -> None:
        self.volumes.fill(tables[0])
        self.structures.fill(tables[1])
        fill_metrics(self.quality, tables[2], QUALITY_NAMES)
