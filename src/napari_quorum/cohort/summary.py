"""The files that sum up a study: its table, its page and its chart."""

from codecs import BOM_UTF8
from pathlib import Path

from napari_quorum.cohort.flags import Row
from napari_quorum.cohort.jobs import CHART, PAGE, TABLE
from napari_quorum.cohort.page import is_page, render_page
from napari_quorum.cohort.rows import columns_of, rank_rows, read_results
from napari_quorum.io.atomic import staged
from napari_quorum.io.tables import to_csv
from napari_quorum.store.record import RECORD


def has_table(out: Path) -> bool:
    """Whether ``out`` holds a study's table, of whatever version."""
    table = out / TABLE
    return table.is_file() and table.read_bytes().lstrip(BOM_UTF8).startswith(b"scan,status")


def check_summary(out: Path) -> None:
    """Refuse a folder where the table, the page or the chart would replace a user's file."""
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"{out} is a file; give a folder for the results.")
    # First, as another command may write them at any moment.
    present = [name for name in (TABLE, PAGE, CHART) if (out / name).exists()]
    is_ours = {TABLE: has_table(out), PAGE: is_page(out / PAGE)}
    is_ours[CHART] = is_ours[TABLE] or any(out.glob(f"*/{RECORD}"))
    for name in present:
        if not is_ours[name]:
            raise FileExistsError(
                f"{out / name} is not from an earlier run; move it, or use another folder."
            )


def write_summary(out: Path, results: dict[str, Row] | None = None) -> list[Row]:
    """Write the table and the page, and return the rows, worst first.

    ``results`` spares reading every record again, and leaves the chart as it is.
    """
    with staged(out / TABLE) as table:  # the last to hold it sees what all have finished
        rows = rank_rows(out, read_results(out) if results is None else results)
        by_name = sorted(rows, key=lambda row: row["scan"])
        flat = (row | {"flags": " ".join(row["flags"])} for row in by_name)
        text = to_csv(flat, columns=columns_of(by_name))
        # Excel needs the mark to read accents, and scripts are better off without it.
        encoding = "ascii" if text.isascii() else "utf-8-sig"
        table.write_text(text, encoding=encoding, errors="replace", newline="")
        with staged(out / PAGE) as page:
            page.write_text(render_page(rows), encoding="utf-8", errors="replace")
        if results is None:
            _write_chart(out, [row for row in rows if row.get("UDR") is not None])
    return rows


def _write_chart(out: Path, rows: list[Row]) -> None:
    if len(rows) > 1:
        from napari_quorum.cohort.ranking import save_ranking

        with staged(out / CHART) as draft:
            save_ranking(rows, draft)
    else:
        (out / CHART).unlink(missing_ok=True)  # it would show results that are gone
