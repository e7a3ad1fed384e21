"""The maps of a run. Saving, loading and the viewer's layers all follow this table."""

from typing import NamedTuple

import numpy as np


class MapKind(NamedTuple):
    """One kind of map. Its key in `MAPS` names the run's attribute and the saved file."""

    title: str
    dtype: type[np.generic]
    """Whole numbers are labels, which are never interpolated."""


MAPS = {
    "labels": MapKind("consensus", np.uint8),
    "uncertainty": MapKind("uncertainty", np.float32),
    "regions": MapKind("regions", np.uint8),
    "diversity": MapKind("diversity", np.float32),
}
"""In the order of their layers, from the bottom up."""
