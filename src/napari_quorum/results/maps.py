"""The maps of a run. Saving, loading and the viewer's layers all follow this table."""

from typing import NamedTuple

import numpy as np

ERASE = 255
"""In a map of corrections, takes a voxel out of the mask."""


class MapKind(NamedTuple):
    """One kind of map. Its key in `MAPS` names the run's attribute and the saved file."""

    title: str
    dtype: type[np.generic]
    """Whole numbers are labels, which are never interpolated."""
    is_derived: bool = False
    """Whether a run works it out on first use. A loaded one has it in `Run.kept`."""


MAPS = {
    "fractions": MapKind("fractions", np.float32, is_derived=True),
    "labels": MapKind("consensus", np.uint8),
    "structures": MapKind("structures", np.uint8, is_derived=True),
    "uncertainty": MapKind("uncertainty", np.float32),
    "regions": MapKind("regions", np.uint8),
    "diversity": MapKind("diversity", np.float32),
    "outliers": MapKind("outliers", np.uint8),
    "corrections": MapKind("corrections", np.uint8),
}
"""In the order of their layers, from the bottom up."""
