"""Keep in a study what its table of participants says about each scan.

Only the rows that match a scan are kept, as a study's folder is often shared.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from napari_quorum.cohort.folders import run_folders
from napari_quorum.cohort.ledger import editing
from napari_quorum.cohort.participants import Participant, match_scans


def join_participants(out: Path, rows: Sequence[Participant], names: Iterable[str]) -> list[str]:
    """Give the study's scans, and those of ``names``, their rows. Return the rows that match none.

    A scan without a row keeps what an earlier table said, as each site may have its own table.
    """
    with editing(out) as ledger:
        matched = match_scans(rows, {*names, *ledger, *run_folders(out)})
        for name, row in matched.items():
            entry = ledger.setdefault(name, {})
            entry["participant"], entry["facts"] = row.id, list(row.facts.items())
    used = set(map(str, matched.values()))
    return [name for name in map(str, rows) if name not in used]
