"""Convert the units of length in files to millimetres, and choose the units that users see."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

from napari_quorum.core.volume import Grid

MM_BY_UNIT: dict[str | None, float] = {
    **dict.fromkeys(("angstrom", "Å"), 1e-7),
    **dict.fromkeys(("nanometer", "nm"), 1e-6),
    # ImageJ writes the micro sign as an escape sequence.
    **dict.fromkeys(("micrometer", "micron", "microns", "um", "µm", "μm", r"\u00B5m"), 1e-3),
    **dict.fromkeys(("millimeter", "mm"), 1.0),
    **dict.fromkeys(("centimeter", "cm"), 10.0),
    **dict.fromkeys(("meter", "m"), 1000.0),
}
_MICROSCOPIC_MM = 0.05


def in_mm(lengths: Sequence[Any], units: Sequence[str | None]) -> tuple[float, ...] | None:
    """Return the lengths in mm, or None if any length or its unit is unknown."""
    if None in lengths or not all(unit in MM_BY_UNIT for unit in units):
        return None
    return tuple(float(n) * MM_BY_UNIT[unit] for n, unit in zip(lengths, units, strict=True))


def length_unit(grid: Grid) -> str:
    """Choose the unit of lengths that suits an image: "µm" for a microscope's, and else "mm"."""
    is_microscopic = grid.affine is None and grid.spacing and min(grid.spacing) < _MICROSCOPIC_MM
    return "µm" if is_microscopic else "mm"


class SizeUnit(NamedTuple):
    """The unit in which users see the size of a class or a place."""

    name: str
    per_voxel: float

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """Choose mL or µm³ for a volume, an area for a flat image, and else a count of voxels."""
        if grid.spacing is None:
            return cls("voxels", 1)
        if (unit := length_unit(grid)) == "mm" and grid.voxel_ml is not None:
            return cls("mL", grid.voxel_ml)
        size = math.prod(mm / MM_BY_UNIT[unit] for mm in grid.spacing)
        return cls(unit + ("³" if len(grid.spacing) == 3 else "²"), size)

    def size(self, voxels: float) -> float:
        """Convert a number of voxels."""
        return voxels * self.per_voxel


def format_number(number: float) -> str:
    """Write a number as every table, label and picture shows it."""
    if isinstance(number, Integral):
        return f"{number:,}"
    if math.isnan(number):
        return "undefined"
    size = abs(number)
    return f"{number:,.{0 if size >= 1e4 else 1 if size >= 10 else 2 if size > 1 else 4}f}"
