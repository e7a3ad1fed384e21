"""The table and the chart of all results in a cohort's folder."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from napari_quorum.cohort.jobs import CHART, TABLE
from napari_quorum.cohort.ledger import read_ledger
from napari_quorum.io.atomic import staged
from napari_quorum.io.tables import to_csv
from napari_quorum.results.run import Run
from napari_quorum.store.changes import survey
from napari_quorum.store.load import load_run
from napari_quorum.store.record import RECORD, Record, describe, open_record


class Outcome(NamedTuple):
    """How one job ended."""

    name: str
    status: Literal["done", "skipped", "failed"]
    error: str = ""


def check_summary(out: Path) -> None:
    """Refuse a folder where the table or the chart would replace a file of the user's."""
    table, chart = out / TABLE, out / CHART
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"{out} is a file; give a folder for the results.")
    is_ours = table.is_file() and table.read_bytes().lstrip(BOM_UTF8).startswith(b"scan,status")
    for file, may_go in ((table, is_ours), (chart, is_ours or any(out.glob(f"*/{RECORD}")))):
        if file.exists() and not may_go:
            raise FileExistsError(
                f"{file} is not from an earlier run; move it, or use another folder."
            )


def write_summary(out: Path) -> None:
    """A row for each result in ``out``, other commands' too, and for each scan that failed."""
    with staged(out / TABLE) as draft:  # the last to hold it sees what all have finished
        rows = {}
        for folder in out.glob("[!.]*/"):
            with suppress(OSError, ValueError), open_record(folder) as record:
                rows[folder.name] = {"scan": folder.name, **_current(folder, record)}
        for name, entry in read_ledger(out).items():
            if error := entry.get("error"):
                state = "failed; figures of the earlier result" if name in rows else "failed"
                rows[name] = {**rows.get(name, {"scan": name}), "status": state, "error": error}
        table = [rows[name] for name in sorted(rows)]
        found = (key for row in sorted(table, key=len, reverse=True) for key in row)
        columns = dict.fromkeys(["scan", "status", *(k for k in found if k != "error"), "error"])
        text = to_csv(table, columns=columns)
        # Excel needs the mark to read accents, and scripts are better off without it.
        encoding = "ascii" if text.isascii() else "utf-8-sig"
        draft.write_text(text, encoding=encoding, errors="replace", newline="")
    ratios = {row["scan"]: row["UDR"] for row in table if row.get("UDR") is not None}
    if len(ratios) > 1:
        from napari_quorum.cohort.ranking import save_ranking

        with staged(out / CHART) as draft:
            save_ranking(ratios, draft)
    else:
        (out / CHART).unlink(missing_ok=True)  # it would show results that are gone


def _current(folder: Path, record: Record) -> dict[str, Any]:
    """A result's row, with the figures of its labels as they are now."""
    try:
        if any(survey(folder, record, quickly=True)):
            record = describe(load_run(folder, Run))
    except (OSError, ValueError) as error:
        return {"status": "damaged", "error": str(error)}
    return {"status": "done", **_figures(record)}


def _figures(record: Mapping[str, Any]) -> dict[str, Any]:
    row = {**record["metrics"], "theta": record["theta"]}
    for name, volume in record["volumes"].items():
        row |= {
            f"{name} voxels": volume["voxels"],
            f"{name} mL": volume["ml"],
            f"{name} mL low": volume["low_ml"],
            f"{name} mL high": volume["high_ml"],
        }
    if evaluation := record.get("evaluation"):
        row |= evaluation["figures"]
        row |= {f"{name} Dice": scores["Dice"] for name, scores in evaluation["classes"].items()}
    members = record["members"].items()
    row["flags"] = " ".join(f"{name}: {flag}" for name, m in members for flag in m["flags"])
    row["notes"] = " ".join([*record["notes"], *(evaluation["notes"] if evaluation else ())])
    return row
