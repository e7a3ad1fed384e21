"""``index.html``: a study's report, which needs no server and no network."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, Template

from napari_quorum.cohort.flags import CHECKS, Row
from napari_quorum.cohort.folders import TABLE
from napari_quorum.cohort.rows import PICTURE
from napari_quorum.results.volumes import RANGE_NOTE

_MARK = b'<meta name="generator" content="napari-quorum">'
_BINS = 24


class Column(NamedTuple):
    """A figure of the table and of the distributions."""

    key: str
    title: str
    form: str

    def show(self, value: float | None) -> str:
        """The value as text; nothing for an undefined one."""
        if value is None or not math.isfinite(value):
            return ""
        return f"{value:,.0f}" if abs(value) >= 100 else format(value, self.form)


def is_page(path: Path) -> bool:
    """Whether a file is a study's page."""
    return path.is_file() and _MARK in path.read_bytes()[:1000]


def render_page(rows: list[Row], out: Path) -> str:
    """The page of the study in ``out``, whose rows come worst first."""
    columns = [c for c in _columns(rows) if any(c.show(row.get(c.key)) for row in rows)]
    pictures = {
        row["scan"]: f"./{_quoted(row[PICTURE].relative_to(out).as_posix())}"
        for row in rows
        if row.get(PICTURE)
    }
    return _template().render(
        range_note=RANGE_NOTE,
        rows=rows,
        columns=columns,
        histograms=[(column, _histogram(rows, column.key)) for column in columns],
        table=TABLE,
        pictures=pictures,
        anchor=lambda row: f"name-{_quoted(row['scan'])}",
    )


def _quoted(text: str) -> str:
    return quote(os.fsencode(text))


@cache
def _template() -> Template:
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("page.html")


def _columns(rows: list[Row]) -> list[Column]:
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {}
    for name in (key.removesuffix(" mL low") for key in keys if key.endswith(" mL low")):
        unit = "mL" if any(row.get(f"{name} mL") for row in rows) else "voxels"
        columns[f"{name} {unit}"] = f"{name}, {unit}", ".3g"
    columns |= {key: (check.title, check.form) for key, check in CHECKS.items()}
    columns |= {key: (key, ".2f") for key in ("SNR", "CNR")}
    columns |= {key: (key, ".3f") for key in keys if key.endswith(" Dice")}
    return [Column(key, t[0].upper() + t[1:], form) for key, (t, form) in columns.items()]


def _histogram(rows: list[Row], key: str) -> dict[str, Any]:
    """Each bar's scans and those of them with a flag. Heights are roots, so that one scan shows."""
    values = np.array([row.get(key) for row in rows], float)
    known = np.isfinite(values)
    values, flagged = values[known], np.array([bool(row["flags"]) for row in rows])[known]
    low, high = values.min(), values.max()
    # Values that differ by their rounding alone cannot be told apart by bins.
    margin = (abs(high) + 1) * 1e-4 * np.isclose(low, high)
    counts, edges = np.histogram(values, _BINS, (low - margin, high + margin))
    odd = np.histogram(values[flagged], edges)[0]
    heights = np.sqrt(counts / counts.max())
    bars = zip(edges, edges[1:], counts, odd, heights, strict=False)
    return {"bars": list(bars), "low": low, "high": high, "median": np.median(values)}
