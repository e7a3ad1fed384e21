"""Tables as text. A table is a list of rows, each a mapping from column to value."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any


def to_csv(
    rows: Iterable[Mapping[str, Any]], delimiter: str = ",", columns: Iterable[str] = ()
) -> str:
    """CSV in which a spreadsheet finds no formula. NaN and None are left empty.

    After ``columns`` come the others of all rows, in the order in which they first appear.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in (columns, *rows) for column in row))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, Real):
        return None if math.isnan(value) else value
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
