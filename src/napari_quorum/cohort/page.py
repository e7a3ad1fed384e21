"""Render a study's page, ``index.html``. It needs no server and no network."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, Template

from napari_quorum.cohort.flags import CHECKS, FACTS, Row, age_of, has_result
from napari_quorum.cohort.folders import PAGE, TABLE, VOLUMES, may_write_volumes
from napari_quorum.cohort.paragraph import methods_paragraphs
from napari_quorum.cohort.rows import PICTURE
from napari_quorum.cohort.volumes import volume_rows
from napari_quorum.results.volumes import RANGE_NOTE

_SIGNATURE = b'<meta name="generator" content="napari-quorum">'
_BINS = 24
_VOLUME_UNITS = (" mL", " %", " % of ICV")
_TERMS = {
    "CSF, GM and WM": "Cerebrospinal fluid, grey matter and white matter.",
    "Lesion": "Any abnormal tissue. It is no diagnosis.",
    "Mask": "The voxels that were segmented. In a whole head, this is the inside of the skull.",
    "ICV": "The intracranial volume, which is that of the mask in a whole head.",
    "Brain share": "The fraction of the mask that is GM, WM or Lesion. It falls with age.",
    "Members": "The classifiers that vote on each voxel.",
    "Strong disagreement": "The fraction of the voxels on which the members disagree strongly.",
    "CJV": "The coefficient of joint variation. It is high if GM and WM have similar intensities.",
    "Noise": "The noise in WM, relative to the contrast between the tissues.",
    "Sharpness": "One over the width of the blur, per mm.",
    "Ghosting": "The strength of a faint, shifted copy of the head, which motion can cause.",
    "Atlas fit": "The fraction of the brain's variance that the warped atlas explains.",
    "WM at the mask's edge": "It is high if the mask or the field of view cuts through the brain.",
    "SNR and CNR": "The ratio of signal to noise, and that of the contrast of GM and WM to noise.",
}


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
        terms=_TERMS,
        has_result=has_result,
        picture=lambda row: row.get(PICTURE) and _quoted(row[PICTURE].relative_to(out).as_posix()),
        anchor=_anchor,
    )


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
    for name in (key.removesuffix(" mL low") for key in keys if key.endswith(" mL low")):
        unit = "mL" if any(row.get(f"{name} mL") for row in rows) else "voxels"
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
