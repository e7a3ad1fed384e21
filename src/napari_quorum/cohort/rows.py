"""A study's table: a row for each result, and for each scan that failed."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_quorum.cohort.flags import Row, compare_with_cohort
from napari_quorum.cohort.ledger import FINGERPRINT, read_ledger, review_of, without_folders
from napari_quorum.results.run import Run
from napari_quorum.store.changes import survey
from napari_quorum.store.load import load_run
from napari_quorum.store.record import Record, describe, measure, open_record

_LAST = ("flags", "notes", "rank", "verdict", "comment", "error")


def read_results(out: Path) -> dict[str, Row]:
    """`read_result` of each result in ``out``, by name."""
    rows = {folder.name: read_result(folder) for folder in out.glob("[!.]*/")}
    return {name: row for name, row in rows.items() if row}


def read_result(folder: Path) -> Row | None:
    """A result's figures, with its labels counted as they are now; None for another folder."""
    with suppress(OSError, ValueError), open_record(folder) as record:
        try:
            if any(survey(folder, record, quickly=True)):
                run = load_run(folder, Run)
                record = {
                    **record,
                    **describe(run),
                    **measure(run, run.provenance["lean"]),
                    "evaluation": None,
                }
        except (OSError, ValueError) as error:
            return {"status": "damaged", "error": without_folders(str(error), [folder])}
        return {"status": "done", FINGERPRINT: record["scan"], **_figures(record)}
    return None


def _figures(record: Record) -> Row:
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
    row |= _of_format_2(record)
    members = record["members"].items()
    of_members = [f"{name}: {flag}" for name, member in members for flag in member["flags"]]
    row["flags"] = record.get("flags", of_members)
    row["notes"] = " ".join([*record["notes"], *(evaluation["notes"] if evaluation else ())])
    return row


def _of_format_2(record: Record) -> Row:
    ml = {name: volume["ml"] for name, volume in record["volumes"].items()}
    anatomy, spacing = record.get("anatomy"), record["grid"]["spacing"]
    row: Row = {
        "mode": "brain" if anatomy else "plain",
        "contrast": record["settings"]["contrast"],
        "stripped": anatomy and anatomy["stripped"],
        "sides known": anatomy and anatomy["sides_known"],
        "voxel mm": spacing and math.prod(spacing) ** (1 / len(spacing)),
        "intracranial mL": record.get("icv_ml"),
        "total mL": None if None in ml.values() else sum(ml.values()),
    }
    if ml.get("GM") and ml.get("WM"):
        row |= {"brain mL": ml["GM"] + ml["WM"], "GM/WM": ml["GM"] / ml["WM"]}
        row["brain share"] = row["intracranial mL"] and row["brain mL"] / row["intracranial mL"]
    row |= {f"{k} mL by fraction": ml for k, ml in record.get("fraction_volumes", {}).items()}
    row |= record.get("quality", {})
    for name, volume in record.get("structure_volumes", {}).items():
        side, _, pair = name.partition("-")
        if side in ("Left", "Right") and not row["sides known"]:  # a guess must not be pooled
            row[f"{pair} mL"] = spacing and (row.get(f"{pair} mL") or 0) + volume["ml"]
        else:
            name = f"Outer-{name}" if name in ml else name  # that CSF has the name of its tissue
            row |= {f"{name} mL": volume["ml"], f"{name} D": volume["diversity"]}
    return row


def rank_rows(out: Path, results: dict[str, Row]) -> list[Row]:
    """The results with the failures and the reviews, worst first. ``flags`` is a list."""
    rows = {name: {"scan": name, **row} for name, row in results.items()}
    for name, entry in read_ledger(out).items():
        if error := entry.get("error"):
            state = "failed; figures of the earlier result" if name in rows else "failed"
            rows[name] = {**rows.get(name, {"scan": name}), "status": state, "error": error}
        if name in rows:
            rows[name] |= review_of(entry, rows[name].get(FINGERPRINT))
    oddities, badness = compare_with_cohort(rows), {}
    for name, row in rows.items():
        row.pop(FINGERPRINT, None)
        sentences, oddness = oddities[name]
        lacking = [] if "N" in row else ["It has no usable result."]
        row["flags"] = [*lacking, *row.get("flags", ()), *sentences]
        badness[name] = -len(lacking), -len(row["flags"]), -oddness, -(row.get("UDR") or 0), name
    ranked = sorted(rows, key=badness.__getitem__)
    return [rows[name] | {"rank": rank} for rank, name in enumerate(ranked, 1)]


def columns_of(rows: list[Row]) -> list[str]:
    """Every row's columns, in the order of the fullest."""
    found: Any = (key for row in sorted(rows, key=len, reverse=True) for key in row)
    return [*dict.fromkeys(["scan", "status", *(key for key in found if key not in _LAST)]), *_LAST]
