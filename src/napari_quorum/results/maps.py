"""The maps of a run. Saving, loading and the viewer's layers all follow this table."""

from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import CODE_DTYPE
from napari_quorum.results.data import Derived
from napari_quorum.results.derived import FRACTIONS, STRUCTURES
from napari_quorum.results.mni import PARCELS
from napari_quorum.results.structure_votes import STRUCTURE_DIVERSITY


class MapKind(NamedTuple):
    """One kind of map. Its key in `MAPS` is the name of the run's attribute and of the file."""

    title: str
    dtype: type[np.generic]
    """A map of integers holds labels, and is never interpolated."""
    derived: Derived[Any] | None = None
    """Set if the first use takes a pass over the image, which the viewer leaves to a worker."""


MAPS = {
    "fractions": MapKind("fractions", np.float32, FRACTIONS),
    "labels": MapKind("consensus", np.uint8),
    "structures": MapKind("structures", CODE_DTYPE, STRUCTURES),
    "parcels": MapKind("parcels", np.uint16, PARCELS),
    "uncertainty": MapKind("uncertainty", np.float32),
    "regions": MapKind("regions", np.uint8),
    "diversity": MapKind("diversity", np.float32),
    "structure_diversity": MapKind("structure diversity", np.float32, STRUCTURE_DIVERSITY),
    "outliers": MapKind("outliers", np.uint8),
    "corrections": MapKind("corrections", np.uint8),
}
"""In the order of their layers, from the bottom up."""
