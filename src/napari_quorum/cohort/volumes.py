"""The short table of a study, ``volumes.csv``: the volumes that a paper reports, for each scan."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from napari_quorum.anatomy.parcels import LOBES
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.cohort.bids import BidsName
from napari_quorum.cohort.flags import FACTS, Row, age_of, has_result

PARTICIPANT = "_participant"
"""The key of a row's id in the table of participants."""
FIRST_COLUMNS = ("scan", "subject", "session")

_NUCLEI = ("hippocampus", "amygdala", "thalamus", "caudate", "putamen", "pallidum")
_STRUCTURES = {
    "cortex": ("cortex",),
    "cerebellum": ("cerebellum", "arbor"),
    "brainstem": ("brainstem",),
    "lateral ventricles": ("ventricle", "horn"),
    **{name: (name,) for name in _NUCLEI},
}
"""The `KINDS` that each region of the table sums."""
_LOBES = {f"{lobe.lower()} cortex".replace("insula ", "insular "): lobe for lobe in LOBES}
REGIONS = ("brain", "GM", "WM", "CSF", "Lesion", *_STRUCTURES, *_LOBES)


def volume_rows(rows: Iterable[Row]) -> list[Row]:
    """Make the table from the rows of `rank_rows`. A scan without a result has no row."""
    table = [_volumes(row) for row in sorted(rows, key=lambda r: r["scan"]) if has_result(row)]
    by_subject: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in table:
        # Volumes differ between contrasts by more than they change in years.
        if row["session"] and row["verdict"] != "fail":
            by_subject[row["subject"], row["contrast"]].append(row)
    for scans in by_subject.values():
        _add_changes(scans)
    return table


def _volumes(row: Row) -> Row:
    name = BidsName.parse(row["scan"])
    subject = f"sub-{name.entities['sub']}" if name else row.get(PARTICIPANT, row["scan"])
    session = name and name.entities.get("ses")
    own: Row = {"scan": row["scan"], "subject": subject, "session": session and f"ses-{session}"}
    own |= {**row.get(FACTS, {}), FACTS: row.get(FACTS, {})}
    own |= {key: row.get(key) for key in ("status", "verdict", "contrast")}
    # The mask of a stripped scan is only what the stripping left, and says nothing of the head.
    icv = None if row.get("stripped") else row.get("intracranial mL")
    own |= {"number of flags": len(row["flags"]), "intracranial mL": icv}
    for region in REGIONS:
        if (ml := _sum(row, region, ("Left-", "Right-", ""))) is None:
            continue
        own |= {f"{region} mL": ml, f"{region} % of ICV": 100 * ml / icv if icv else None}
        if (left := _sum(row, region, ("Left-",))) is not None:
            own[f"{region} asymmetry %"] = 200 * (2 * left - ml) / ml if ml else None
    return own


def _sum(row: Row, region: str, sides: tuple[str, ...]) -> float | None:
    names = [KINDS[kind].structure.name for kind in _STRUCTURES.get(region, ())]
    names = names or [_LOBES.get(region, region)]
    columns = (f"{side}{name} mL" for name in names for side in sides)
    parts = [ml for ml in map(row.get, columns) if ml is not None and math.isfinite(ml)]
    return sum(parts) if parts else None


def _add_changes(scans: list[Row]) -> None:
    """Compare one subject's scans with the mean of those of the first session."""
    ages = list(map(age_of, scans))
    # By age where each scan has one, and then by name, with ses-2 before ses-10.
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), row["session"]) for row in scans]
    order = zip([0] * len(ages) if None in ages else ages, names, range(len(scans)), strict=True)
    first = scans[min(order)[-1]]["session"]
    baseline = [row for row in scans if row["session"] == first]
    for row in (row for row in scans if row["session"] != first):
        row["change since"] = first
        for key in (f"{region} mL" for region in REGIONS):
            before = [each[key] for each in baseline if key in each]
            if key in row and any(before):
                row[key.replace(" mL", " change %")] = 100 * (row[key] / fmean(before) - 1)
