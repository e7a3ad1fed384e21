"""A user's corrections. They overlay the maps of a run, and are 0 at untouched voxels."""

from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import CODE_DTYPE, STRUCTURES
from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.label_values import find_values, recode
from napari_quorum.io.inputs import on_grid

ERASE = 255
"""In a map of corrections or marks, this value takes a voxel out of the mask."""


class Corrections(NamedTuple):
    """A user's corrections without the run. The fields have the same names as in `Run`."""

    corrections: Array | None = None
    structure_corrections: Array | None = None

    @classmethod
    def of(cls, run: Any) -> "Corrections":
        """Get the corrections of a run."""
        return cls(run.corrections, run.structure_corrections)

    @property
    def is_empty(self) -> bool:
        """Whether neither map exists."""
        return self.corrections is None and self.structure_corrections is None


def read_corrections(source: Any, grid: Grid, n_classes: int) -> Array:
    """Check a map of class numbers, `ERASE` and 0, and return a uint8 copy."""
    corrections = on_grid(source, grid, "corrections")
    [values] = find_values({"corrections": corrections})
    if wrong := set(values) - {*range(1, n_classes + 1), ERASE}:
        raise ValueError(
            f"The corrections hold the value {min(wrong)}; use class numbers from 1 to "
            f"{n_classes}, or {ERASE} to take a voxel out of the mask."
        )
    return corrections.astype(np.uint8)


def read_structure_codes(source: Any, grid: Grid, role: str) -> Array:
    """Check a map of structure codes and 0, and return a copy. ``role`` names it in an error."""
    codes = on_grid(source, grid, role)
    [values] = find_values({role: codes})
    if wrong := set(values) - set(STRUCTURES):
        raise ValueError(
            f"The {role} holds the code {min(wrong)}, which is no structure; use 0 or one of "
            f"these codes of FreeSurfer: {', '.join(map(str, STRUCTURES))}."
        )
    return codes.astype(CODE_DTYPE)


def tissues_of(codes: Array) -> Array:
    """Convert a map of structure codes to the labels of their tissues."""
    return recode([codes], [{code: structure.tissue for code, structure in STRUCTURES.items()}])[0]
