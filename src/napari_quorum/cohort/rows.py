"""The rows of a study's table: one for each result, and one for each scan that failed."""

import json
import math
import re
from pathlib import Path

from napari_quorum.analysis.quality import flags_of, quality_of
from napari_quorum.cohort.bids import BidsName
from napari_quorum.cohort.derivatives import may_show_face
from napari_quorum.cohort.flags import (
    FACTS,
    METHOD,
    UNEXPORTED,
    Row,
    compare_with_study,
    has_result,
)
from napari_quorum.cohort.folders import is_derivative, run_folder, run_folders
from napari_quorum.cohort.identity import file_stamps, identify
from napari_quorum.cohort.ledger import (
    Entry,
    Ledger,
    changed_inputs,
    read_ledger,
    wants_mni,
    without_folders,
)
from napari_quorum.cohort.paragraph import IN_MNI, RECIPE, recipe_of
from napari_quorum.cohort.pictures import has_current_picture
from napari_quorum.cohort.verdicts import Seen, sum_up
from napari_quorum.cohort.volumes import FIRST_COLUMNS, PARTICIPANT
from napari_quorum.io.tables import to_csv
from napari_quorum.results.run import Run
from napari_quorum.store import record as records
from napari_quorum.store.load import load_run

SEEN = "_seen"
"""The key of a `Seen`, which says which result and which reviews the row shows."""
PICTURE = "_picture"
"""The key of the path of the QC image. The path is None if no image is fit to be shown."""
_MAY_SHOW_FACE = "_may show face"
_VOLUME_COLUMNS = {"voxels": "voxels", "ml": "mL", "low_ml": "mL low", "high_ml": "mL high"}
_OUR_NAMES = re.compile(r"^_|( mL| %| of ICV|^change since|^number of flags|^contrast)$")
"""The forms of the short table's columns, and of the keys that are no columns."""
_LAST_COLUMNS = ("flags", "notes", "rank", "verdict", "comment", "error")


class ResultCache:
    """The rows of a study's results. A result is read again only if its files have changed."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._rows: dict[Path, tuple[object, Row | None]] = {}

    def read(self) -> dict[str, Row]:
        """The row of every result, by name."""
        rows = {name: self._read(folder) for name, folder in run_folders(self._out).items()}
        return {name: row for name, row in rows.items() if row}

    def read_one(self, name: str) -> Row | None:
        """The row of one scan's result, if it has one."""
        return self._read(run_folder(self._out, name))

    def _read(self, folder: Path) -> Row | None:
        stamps = file_stamps(folder)
        if folder not in self._rows or self._rows[folder][0] != stamps:
            self._rows[folder] = stamps, read_result(folder)
        return self._rows[folder][1]


def read_result(folder: Path) -> Row | None:
    """The row of a saved run, or None if the folder holds no run.

    The numbers come from the record. If a map was edited, the run is loaded and measured again.
    """
    try:
        with records.open_record(folder) as record:
            identity = identify(folder, record)
            has_picture = has_current_picture(folder, record, identity)
            row = {
                "status": "done",
                SEEN: Seen(identity.id, record["scan"]),
                PICTURE: folder / records.REPORT if has_picture else None,
                METHOD: _method(record),
                RECIPE: recipe_of(record),
                _MAY_SHOW_FACE: may_show_face(record),
            }
            if not identity.is_edited:
                return row | _columns(record)
        run = load_run(folder, Run)
    except (OSError, ValueError) as error:
        if not ((folder / records.PATTERNS).exists() or records.is_result(folder)):
            return None
        return {"status": "damaged", "error": without_folders(str(error), [folder])}
    record |= records.describe(run) | records.measure(run, run.origin.is_lean)
    record |= {"quality": quality_of(run), "flags": flags_of(run)}
    return row | _columns(record | {"evaluation": run.origin.evaluation})


def _method(record: records.Record) -> dict[str, str]:
    """The settings that must be equal in all scans of a study, if their numbers are pooled."""
    settings = record["settings"]
    denoise = settings["denoise"]
    method = {
        "members": settings["members"],
        "classes": len(record["class_names"]),
        "channels": len(record["channels"]) or 1,
        "bias correction": settings["bias_correction"],
        "denoising": settings["bias_correction"] if denoise is None else denoise,
        "rule": [settings["rule"], settings["weights"]],
        "theta": record["theta"],
    }
    # Assumptions are compared only within one mode, because the mode has its own flag.
    mode = "brain mode" if record["anatomy"] else "plain clustering"
    assumed = [member["assumptions"] for member in record["members"].values()]
    method[f"assumptions in {mode}"] = assumed
    return {key: json.dumps(value, sort_keys=True) for key, value in method.items()}


def _columns(record: records.Record) -> Row:
    """The table's columns that come from a run's record, in their order."""
    row = {**record["metrics"], "theta": record["theta"]}
    for name, volume in record["volumes"].items():
        row |= {f"{name} {column}": volume[key] for key, column in _VOLUME_COLUMNS.items()}
    if record["lesion_count"] is not None:
        row["Lesion count"] = record["lesion_count"]
    if evaluation := record["evaluation"]:
        row |= evaluation["figures"]
        row |= {f"{name} Dice": scores["Dice"] for name, scores in evaluation["classes"].items()}
    ml = {name: volume["ml"] for name, volume in record["volumes"].items()}
    anatomy, spacing = record["anatomy"], record["grid"]["spacing"]
    row |= {
        "mode": "brain" if anatomy else "plain",
        "contrast": record["settings"]["contrast"],
        "stripped": anatomy and anatomy["stripped"],
        "sides known": anatomy and anatomy["sides_known"],
        "voxel mm": spacing and math.prod(spacing) ** (1 / len(spacing)),
        "intracranial mL": record["icv_ml"],
        "total mL": None if None in ml.values() else sum(ml.values()),
    }
    if ml.get("GM") and ml.get("WM"):
        row |= {"brain mL": ml["GM"] + ml["WM"] + ml.get("Lesion", 0), "GM/WM": ml["GM"] / ml["WM"]}
        row["brain share"] = row["intracranial mL"] and row["brain mL"] / row["intracranial mL"]
    row |= {f"{name} mL by fraction": size for name, size in record["fraction_volumes"].items()}
    row |= record["quality"]
    regions = record["structure_volumes"] | record["lobe_volumes"] | record["parcel_volumes"]
    for name, volume in regions.items():
        title = f"Outer-{name}" if name == "CSF" else name  # it is also the name of a class
        row |= {f"{title} mL": volume["ml"], f"{title} D": volume["diversity"]}
        if volume.get("high_ml") is not None:  # Version 0.2 did not record it.
            row[f"{title} mL range"] = volume["high_ml"] - volume["low_ml"]
    row["flags"] = record["flags"]
    row["notes"] = " ".join([*record["notes"], *(evaluation["notes"] if evaluation else ())])
    return row


def rank_rows(out: Path, results: dict[str, Row]) -> list[Row]:
    """Add the failures, reviews and flags to the results' rows, and sort them worst first.

    Scans without a usable result come first. The others are sorted by their number of flags, then
    by their deviation from the study, and then by their fraction of strong disagreement.
    """
    ledger, is_bids_study, has_mni = read_ledger(out), is_derivative(out), wants_mni(out)
    rows = {}
    for name in dict.fromkeys([*results, *ledger]):
        entry = ledger.get(name, {})
        if (name in results or entry.get("error")) and not entry.get("dropped"):
            row = {"scan": name, **results.get(name, {})}
            row[UNEXPORTED] = row.get(_MAY_SHOW_FACE) and is_bids_study and BidsName.parse(name)
            row[IN_MNI] = row.get("sides known") if has_mni else None
            rows[name] = _with_entry(row, entry)
    _add_facts(rows, ledger)
    (flags, deviations), order = compare_with_study(rows), {}
    for name, row in rows.items():
        row["flags"] += flags[name]
        is_usable = has_result(row) and row.get("status") != "outdated"
        order[name] = is_usable, -len(row["flags"]), -deviations[name], -(row.get("UDR") or 0), name
    ranked = sorted(rows, key=order.__getitem__)
    return [rows[name] | {"rank": rank} for rank, name in enumerate(ranked, 1)]


def _add_facts(rows: dict[str, Row], ledger: Ledger) -> None:
    """Add the participants' columns. One that has the name of one of ours gets a prefix."""
    ours = {key for row in rows.values() for key in row} | {*FIRST_COLUMNS, *_LAST_COLUMNS}
    for name, row in rows.items():
        if "facts" in (entry := ledger.get(name, {})):
            row[PARTICIPANT], row[FACTS] = entry["participant"], {}
            for key, value in entry["facts"]:
                is_ours = key in ours or _OUR_NAMES.search(key)
                row[FACTS][f"participant {key}" if is_ours else key] = value


def _with_entry(row: Row, entry: Entry) -> Row:
    """Add to a row the error, the changed inputs and the reviews that the ledger has for it."""
    reviews, flags = entry.get("reviews", []), []
    seen = row.get(SEEN, Seen(None, None))._replace(reviews={one["id"] for one in reviews})
    if error := entry.get("error"):
        status = "failed; figures of the earlier result" if has_result(row) else "failed"
        row = row | {"status": status, "error": error}
    if not has_result(row):
        flags.append("The scan has no usable result.")
    else:
        for role, now in changed_inputs(entry, seen.scan).items():
            row = row | {"status": "outdated"}
            change = "has changed" if now else "is gone or cannot be read"
            flags.append(f"Its {role} {change}. The numbers are from the earlier {role}.")
    if row[UNEXPORTED]:
        flags.append("It has no derivatives: it was not segmented as a brain, and may show a face.")
    if row[IN_MNI] is False:
        flags.append("It has no map in MNI space, because its left and right are not known.")
    verdict, comment, is_disputed = sum_up(reviews, seen)
    if is_disputed:
        flags.append("The reviewers disagree: one passed the scan, and one failed it.")
    flags += row.get("flags", ())
    return row | {SEEN: seen, "verdict": verdict, "comment": comment, "flags": flags}


def table_text(rows: list[Row]) -> str:
    """The rows as CSV, sorted by name. The columns have the order of the longest row."""
    rows = sorted(rows, key=lambda row: row["scan"])
    keys = (key for row in sorted(rows, key=len, reverse=True) for key in row)
    facts = (key for row in rows for key in row.get(FACTS, ()))
    middle = (key for key in keys if key not in _LAST_COLUMNS and not key.startswith("_"))
    columns = [*dict.fromkeys(["scan", "status", *facts, *middle]), *_LAST_COLUMNS]
    rows = [row | row.get(FACTS, {}) | {"flags": " ".join(row["flags"])} for row in rows]
    return to_csv(({c: row.get(c) for c in columns} for row in rows), columns=columns)
