"""Render a study's page, ``index.html``. It needs no server and no network."""

import math
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, Template

from napari_quorum.charts.sheet_layout import VIEWS, SheetLayout
from napari_quorum.cohort.flags import CHECKS, FACTS, Row, age_of, has_result
from napari_quorum.cohort.folders import PAGE, TABLE, VOLUMES, may_write_volumes
from napari_quorum.cohort.paragraph import methods_paragraphs
from napari_quorum.cohort.rows import PICTURE
from napari_quorum.cohort.terms import TERMS
from napari_quorum.cohort.volumes import volume_rows
from napari_quorum.io.units import format_number
from napari_quorum.results.volumes import RANGE_NOTE
from napari_quorum.store.record import SLICES

_SIGNATURE = b'<meta name="generator" content="napari-quorum">'
_BINS = 24
_VOLUME_UNITS = (" mL", " %", " % of ICV")
_FIRST_VIEW = "outlines"
"""It shows the mask's edge together with the anatomy on both sides of it."""


class Column(NamedTuple):
    """A numeric column of the page's table. Each also has a histogram."""

    key: str
    title: str
    form: str

    def show(self, value: float | None) -> str:
        """Format a value. An undefined one gives an empty text."""
        if value is None or not math.isfinite(value):
            return ""
        return f"{value:,.0f}" if abs(value) >= 100 else format(value, self.form)


class Pictures(NamedTuple):
    """The addresses of a scan's two pictures, and the layout of the second."""

    report: str
    sheet: str
    layout: SheetLayout | None


def has_page(out: Path) -> bool:
    """Whether ``out`` holds a page that this program wrote."""
    return (out / PAGE).is_file() and _SIGNATURE in (out / PAGE).read_bytes()[:1000]


def render_page(rows: list[Row], out: Path) -> str:
    """The HTML of the study in ``out``. The ``rows`` are those of `rank_rows`, worst first."""
    columns = [c for c in _columns(rows) if any(c.show(row.get(c.key)) for row in rows)]
    return _template().render(
        range_note=RANGE_NOTE,
        rows=rows,
        columns=columns,
        histograms=[(column, _histogram(rows, column.key)) for column in columns],
        table=TABLE,
        short_table=VOLUMES if may_write_volumes(out) else None,
        plot=_plot(rows, columns),
        paragraphs=methods_paragraphs(rows),
        terms=TERMS,
        views=VIEWS,
        first_view=_FIRST_VIEW,
        faults=_faults,
        volumes=_volumes,
        has_result=has_result,
        pictures=lambda row: row.get(PICTURE) and _pictures(row[PICTURE], out),
        anchor=_anchor,
    )


def _pictures(report: Path, out: Path) -> Pictures:
    sheet = report.with_name(SLICES)
    first, second = (f"./{_quoted(path.relative_to(out).as_posix())}" for path in (report, sheet))
    return Pictures(first, second, SheetLayout.read(sheet))


def _faults(row: Row) -> list[str]:
    """A row's flags and its error, with one entry for each fault."""
    flags, error = row["flags"], row.get("error")
    if not error:
        return list(flags)
    # If a result is missing or outdated, the first flag says so, and the error gives the reason.
    if not has_result(row):
        return [f"There is no result: {error}", *flags[1:]]
    if row["status"] == "outdated":
        return [f"{flags[0]} The new run failed: {error}", *flags[1:]]
    return [f"The numbers are from an earlier result, as the new run failed: {error}", *flags]


def _class_names(columns: Iterable[str]) -> list[str]:
    """Find the classes by their columns for the low end of the members' range."""
    return [key.removesuffix(" mL low") for key in columns if key.endswith(" mL low")]


def _volumes(row: Row) -> list[str]:
    """Each class's volume with the members' range. There are none without a voxel size."""
    texts = []
    for name in _class_names(row):
        if row[f"{name} mL"] is not None:
            ml, low, high = (format_number(row[f"{name} mL{end}"]) for end in ("", " low", " high"))
            texts.append(f"{name}: {ml} mL ({low}–{high})")
    return texts


def _anchor(row: Row) -> str:
    return f"name-{_quoted(row['scan'])}"


def _plot(rows: list[Row], columns: list[Column]) -> dict[str, Any] | None:
    """The menus and the values of the plot, in the order of the rows. It needs joined columns."""
    if not (names := dict.fromkeys(key for row in rows for key in row.get(FACTS, ()))):
        return None
    facts = {name: [row.get(FACTS, {}).get(name) for row in rows] for name in names}
    ages = list(map(age_of, rows))
    facts = dict(sorted(facts.items(), key=lambda column: not any(ages) or column[1] != ages))
    by_scan = {own["scan"]: own for own in volume_rows(rows)}
    volumes = [by_scan.get(row["scan"], {}) for row in rows]
    keys = dict.fromkeys(key for own in volumes for key in own if key.endswith(_VOLUME_UNITS))
    measures = {key: [own.get(key) for own in volumes] for key in keys if key not in facts}
    measures |= {c.title: [row.get(c.key) for row in rows] for c in columns if c.key not in keys}
    rounded = {name: list(map(_rounded, values)) for name, values in measures.items()}
    measures = {name: values for name, values in rounded.items() if set(values) != {None}}
    if not measures:
        return None
    styles = [f"{'flag' if row['flags'] else ''} {row.get('verdict') or ''}" for row in rows]
    scans = [(row["scan"], _anchor(row), style) for row, style in zip(rows, styles, strict=True)]
    data = {"scans": scans, "facts": list(facts.values()), "measures": list(measures.values())}
    return {"measure": list(measures), "against": list(facts), "data": data}


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None


def _quoted(text: str) -> str:
    """Escape a file's name for a URL, also if the name is not valid Unicode."""
    return quote(os.fsencode(text))


@cache
def _template() -> Template:
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("page.html")


def _columns(rows: list[Row]) -> list[Column]:
    """The columns that the page may show: volumes, quality measures and Dice scores."""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {}
    for name in _class_names(keys):
        unit = "mL" if any(row.get(f"{name} mL") is not None for row in rows) else "voxels"
        columns[f"{name} {unit}"] = f"{name}, {unit}", ".3g"
    columns["Lesion count"] = "lesions, count", ".0f"
    columns |= {key: (check.title, check.form) for key, check in CHECKS.items()}
    columns |= {key: (key, ".2f") for key in ("SNR", "CNR")}
    columns |= {key: (key, ".3f") for key in keys if key.endswith(" Dice")}
    return [Column(key, t[0].upper() + t[1:], form) for key, (t, form) in columns.items()]


def _histogram(rows: list[Row], key: str) -> dict[str, Any]:
    """A column's range and median, and each bar's limits, scans, flagged scans and height.

    The height is the square root of the count, so that a single scan is still visible.
    """
    values = np.array([row.get(key) for row in rows], float)
    known = np.isfinite(values)
    values, flagged = values[known], np.array([bool(row["flags"]) for row in rows])[known]
    low, high = values.min(), values.max()
    # NumPy cannot make bins if the values differ only by rounding, so the range is widened.
    margin = (abs(high) + 1) * 1e-4 * np.isclose(low, high)
    counts, edges = np.histogram(values, _BINS, (low - margin, high + margin))
    flagged_counts = np.histogram(values[flagged], edges)[0]
    heights = np.sqrt(counts / counts.max())
    bars = zip(edges, edges[1:], counts, flagged_counts, heights, strict=False)
    return {"bars": list(bars), "low": low, "high": high, "median": np.median(values)}
