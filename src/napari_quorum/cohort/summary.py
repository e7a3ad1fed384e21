"""Write the files that summarise a study: its two tables and its page."""

from contextlib import suppress
from pathlib import Path

from napari_quorum.cohort.derivatives import export, is_exported
from napari_quorum.cohort.flags import FACTS
from napari_quorum.cohort.folders import (
    PAGE,
    TABLE,
    VOLUMES,
    has_table,
    may_write_volumes,
    run_folder,
    scan_lock,
)
from napari_quorum.cohort.page import has_page, render_page
from napari_quorum.cohort.pictures import redraw_picture
from napari_quorum.cohort.rows import PICTURE, SEEN, ResultCache, rank_rows, table_text
from napari_quorum.cohort.volumes import FIRST_COLUMNS, volume_rows
from napari_quorum.io.atomic import locked, staged
from napari_quorum.io.tables import to_csv


def check_summary(out: Path) -> None:
    """Refuse a folder in which the table or the page would replace a user's file."""
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"{out} is a file; give a folder for the results.")
    for name, is_ours in ((TABLE, has_table), (PAGE, has_page)):
        if (out / name).exists() and not is_ours(out):
            raise FileExistsError(
                f"{out / name} is not from an earlier run; move it, or use another folder."
            )


def update_outputs(out: Path, name: str, results: ResultCache) -> None:
    """Bring the QC image and the BIDS derivatives of one result up to date.

    They are out of date if the run was edited in another program, or saved by an earlier version.
    A failure here must not stop other scans, so it is ignored, and the page leaves the image out.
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


def write_summary(out: Path, results: ResultCache) -> None:
    """Write the page and the tables."""
    # The rows are read under the lock, so the last of several commands includes all their results.
    with locked(out / TABLE):
        rows = rank_rows(out, results.read())
        with staged(out / PAGE) as page:
            page.write_text(render_page(rows, out), encoding="utf-8", errors="replace")
        # The tables come last, because one cannot be replaced while a spreadsheet has it open.
        _write_table(out / TABLE, table_text(rows))
        if may_write_volumes(out):
            volumes = [{k: v for k, v in row.items() if k != FACTS} for row in volume_rows(rows)]
            _write_table(out / VOLUMES, to_csv(volumes, columns=FIRST_COLUMNS))


def _write_table(path: Path, text: str) -> None:
    # Excel needs a byte order mark to read accents, but the mark confuses some scripts.
    encoding = "ascii" if text.isascii() else "utf-8-sig"
    with staged(path) as table:
        table.write_text(text, encoding=encoding, errors="replace", newline="")
