"""The files that sum up a study: its table, its page and its chart."""

from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path

from napari_quorum.cohort.derivatives import export, is_exported
from napari_quorum.cohort.flags import Row
from napari_quorum.cohort.folders import CHART, PAGE, TABLE, run_folder, run_folders, scan_lock
from napari_quorum.cohort.page import is_page, render_page
from napari_quorum.cohort.pictures import redraw_picture
from napari_quorum.cohort.rows import PICTURE, SEEN, ResultCache, columns_of, rank_rows
from napari_quorum.io.atomic import locked, staged
from napari_quorum.io.tables import to_csv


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
    is_ours[CHART] = is_ours[TABLE] or bool(run_folders(out))
    for name in present:
        if not is_ours[name]:
            raise FileExistsError(
                f"{out / name} is not from an earlier run; move it, or use another folder."
            )


def renew_outputs(out: Path, name: str, results: ResultCache) -> None:
    """Bring the picture and the derivatives of a result up to date.

    They are behind if the run was edited elsewhere, or was saved by an earlier version. What
    cannot be renewed stops no other scan: the page leaves out such a picture.
    """
    row = results.read_one(name)
    if not row or (row.get(PICTURE) and is_exported(out, name, row[SEEN].result)):
        return
    with scan_lock(out, name):
        with suppress(OSError, ValueError):
            export(out, name)
        # Another command may have changed the result while this one waited for the lock.
        if (row := results.read_one(name)) and SEEN in row and not row[PICTURE]:
            with suppress(OSError, ValueError):
                redraw_picture(run_folder(out, name), row[SEEN].result)


def write_summary(out: Path, results: ResultCache, *, chart: bool = False) -> None:
    """Write the page and the table, and if asked the chart."""
    with locked(out / TABLE):  # the last to hold it sees what all have finished
        rows = rank_rows(out, results.read())
        with staged(out / PAGE) as page:
            page.write_text(render_page(rows, out), encoding="utf-8", errors="replace")
        if chart:
            _write_chart(out, [row for row in rows if row.get("UDR") is not None])
        _write_table(out, rows)  # last, as a spreadsheet that has it open prevents this


def _write_table(out: Path, rows: list[Row]) -> None:
    rows = sorted(rows, key=lambda row: row["scan"])
    columns = columns_of(rows)
    flat = (
        {key: row.get(key) for key in columns} | {"flags": " ".join(row["flags"])} for row in rows
    )
    text = to_csv(flat, columns=columns)
    # Excel needs the mark to read accents, and scripts are better off without it.
    encoding = "ascii" if text.isascii() else "utf-8-sig"
    with staged(out / TABLE) as table:
        table.write_text(text, encoding=encoding, errors="replace", newline="")


def _write_chart(out: Path, rows: list[Row]) -> None:
    if len(rows) > 1:
        from napari_quorum.cohort.ranking import save_ranking

        with staged(out / CHART) as draft:
            save_ranking(rows, draft)
    else:
        (out / CHART).unlink(missing_ok=True)  # it would show results that are gone
