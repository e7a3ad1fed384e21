"""Where each slice lies in ``slices.jpg``, and what its colours mean.

The file has a band for each view, from top to bottom. A band has a row of tiles for each plane.
This layout is stored in the file's comment, so a page can never combine it with another picture.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple, Self

from PIL import Image

VIEWS = ("scan", "outlines", "labels", "disagreement")


class TileRow(NamedTuple):
    """The slices of one plane. They have one size in pixels, and start at the file's left edge."""

    name: str
    sides: str
    """As for a `Plane`."""
    number: int
    width: int
    height: int
    step_mm: float
    """The distance between two slices. It is 0 if the voxel size is unknown."""


class LegendEntry(NamedTuple):
    """A colour that one view uses."""

    view: str
    meaning: str
    color: str


class SheetLayout(NamedTuple):
    """What a page needs to know in order to show the file."""

    rows: list[TileRow]
    legend: list[LegendEntry]
    hides_surface: bool
    """Whether a part of the mask is hidden, because it may show a face."""

    @property
    def width(self) -> int:
        """The width of the file in pixels."""
        return max(row.number * row.width for row in self.rows)

    @property
    def tops(self) -> list[int]:
        """Where each row starts within its band, and then the height of a band."""
        return [sum(row.height for row in self.rows[:i]) for i in range(len(self.rows) + 1)]

    def to_comment(self) -> bytes:
        """The layout as JSON, for the comment of a JPEG file."""
        return json.dumps(self._asdict()).encode()

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read the layout of a file, but no pixel. It is None for a missing or damaged file."""
        try:
            with Image.open(path, formats=["JPEG"]) as picture:
                stored, size = json.loads(picture.info["comment"]), picture.size
            rows = [
                TileRow(str(name), str(sides), int(number), int(width), int(height), float(step))
                for name, sides, number, width, height, step in stored["rows"]
            ]
            legend = [LegendEntry(*entry) for entry in stored["legend"]]
            layout = cls(rows, legend, stored["hides_surface"])
            # The sizes and the colours become styles of a page, so they are checked.
            is_valid = size == (layout.width, len(VIEWS) * layout.tops[-1])
            is_valid &= all(min(row.number, row.width, row.height) > 0 for row in rows)
            is_valid &= all(re.fullmatch("#[0-9a-f]{6}", entry.color) for entry in legend)
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return layout if is_valid else None
