"""Read a user's table of participants, and find the row that belongs to each scan."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from charset_normalizer import from_bytes

Facts: TypeAlias = dict[str, str | float | None]
"""What a table says about one scan, by column."""

BIDS_TABLE = "participants.tsv"

_ID_COLUMN = re.compile(
    r"(participant|subject|subj?|patient|scan|case)?[ _.-]?(id|label|name)?", re.I
)
_SESSION_COLUMN = re.compile(r"(session|ses)[ _.-]?(id|label)?", re.I)
_MISSING = re.compile(r"|#?n/?a|nan|null|#[a-z/0]+[!?]", re.I)
"""The last form is a spreadsheet's error, such as #DIV/0!."""
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)?([.,]\d+)?(e[-+]?\d+)?", re.I)
"""Digits after a leading zero are a code, such as that of a site."""
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""Those that spreadsheets write."""


class Participant(NamedTuple):
    """One row of the table."""

    id: str
    session: str
    """It is empty if the row holds for all of the participant's scans."""
    facts: Facts

    def __str__(self) -> str:
        return f"{self.id} {self.session}".strip()


def read_participants(path: Path) -> list[Participant]:
    """Read a CSV or TSV file. Raise ValueError if it is no such table, or contradicts itself."""
    content = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    header, *lines = _cells(str(content or ""), path.name)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"{path.name} has two columns {twice[0]!r}; rename one.")
    columns = {name: [line[i] for line in lines] for i, name in enumerate(header) if name}
    ids = columns.pop(next(filter(_ID_COLUMN.fullmatch, columns), next(iter(columns))))
    # A row without an id holds units or a total, which are no values of its columns.
    columns = {name: list(compress(cells, ids)) for name, cells in columns.items()}
    ids = list(filter(None, ids))
    session = next(filter(_SESSION_COLUMN.fullmatch, columns), "")
    sessions = columns.pop(session, [""] * len(ids))
    values = {name: _values(cells) for name, cells in columns.items()}
    rows: dict[tuple[str, ...], Participant] = {}
    for i, (id, session) in enumerate(zip(ids, sessions, strict=True)):
        session = "" if _MISSING.fullmatch(session) else session
        row = Participant(id, session, {name: own[i] for name, own in values.items()})
        if rows.setdefault(_words(row), row).facts != row.facts:
            raise ValueError(
                f"{path.name} has two different rows for {row}; remove one, or tell them apart in "
                "a column named session."
            )
    return list(rows.values())


def _cells(text: str, name: str) -> list[list[str]]:
    """Split a table into rows of equal length, from its header on."""

    def split(delimiter: str) -> list[list[str]]:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = ([cell.strip() for cell in row] for row in reader)
        return [row for row in rows if any(row) and not row[0].startswith("#")]

    def n_filled(rows: list[list[str]]) -> int:
        return sum(sum(map(bool, row)) > 1 for row in rows)

    try:  # A decimal comma does not split the header, so the true delimiter splits more rows.
        rows = max(map(split, "\t;,|"), key=n_filled) or [[""]]
    except csv.Error as error:
        raise ValueError(f"{name} is no CSV or TSV file ({error}); save it as one.") from None
    # Above the header may be a title, which fills a single cell, and a row that groups columns.
    wide = [i for i, row in enumerate(rows) if n_filled([row])] or [0]
    named = (i for i in wide[:2] if rows[i][0] and _ID_COLUMN.fullmatch(rows[i][0]))
    header, *lines = rows[next(named, wide[0]) :]
    if not lines:
        raise ValueError(f"{name} needs a header and a row for each participant, as CSV or TSV.")
    for line in lines:
        if any(line[len(header) :]):
            raise ValueError(
                f"In {name}, the row of {line[0]} has more cells than the header; put quotes "
                "around any value that holds a comma."
            )
    return [(row + [""] * len(header))[: len(header)] for row in (header, *lines)]


def _values(cells: Sequence[str]) -> list[str | float | None]:
    """Convert a column to numbers if all of it is numbers. A decimal comma counts as a point."""
    known = [None if _MISSING.fullmatch(cell) else cell for cell in cells]
    numbers = [cell.replace("−", "-") for cell in known if cell]
    with_comma = [cell for cell in numbers if "," in cell]
    is_unclear = with_comma and all(map(_MAYBE_THOUSANDS.fullmatch, with_comma))
    if is_unclear or not all(_NUMBER.fullmatch(cell) and cell[-1].isdigit() for cell in numbers):
        return list(known)
    try:
        floats = iter([float(cell.replace(",", ".")) for cell in numbers])
    except ValueError:
        return list(known)
    return [cell and (int(n) if (n := next(floats)).is_integer() else n) for cell in known]


def _split(name: str, prefix: str = "sub") -> tuple[str, ...]:
    """Split a name at its separators, without a first word such as "sub"."""
    words = re.findall(r"[^\W_]+", name.casefold())
    return tuple(words[words[:1] == [prefix] :])


def _words(row: Participant) -> tuple[str, ...]:
    return (*_split(row.id), *(("ses", *_split(row.session, "ses")) if row.session else ()))


def _without_zeros(words: Iterable[str]) -> tuple[str, ...]:
    """A spreadsheet saves 007 as 7."""
    return tuple(re.sub(r"(?<!\d)0+(?=\d)", "", word) for word in words)


def match_scans(rows: Sequence[Participant], scans: Iterable[str]) -> dict[str, Participant]:
    """Give each scan the row whose id, and any session, is the longest start of its name."""
    exact = {_words(row): row for row in rows}
    starts: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    by_scan = {scan: [w[:n] for n in range(len(w), 0, -1)] for scan in scans if (w := _split(scan))}
    for start in (start for own in by_scan.values() for start in own):
        starts[_without_zeros(start)].add(start)
    rows_by_start = dict(exact)
    for words, row in exact.items():
        candidates = starts[_without_zeros(words)]
        if words not in candidates and len(unclaimed := candidates - exact.keys()) > 1:
            listed = " and ".join(sorted("-".join(start) for start in unclaimed))
            raise ValueError(f"The row {row} fits both {listed}; write its id in full.")
        if words not in candidates:
            rows_by_start |= dict.fromkeys(unclaimed, row)
    found = {scan: next(filter(rows_by_start.get, own), None) for scan, own in by_scan.items()}
    return {scan: rows_by_start[start] for scan, start in found.items() if start}
