"""Names for the arrays that pass between the parts of the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array, or a Dask array for a volume that is not in memory."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Labels: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]


def is_lazy(array: Array) -> bool:
    """Whether ``array`` is a Dask array. Asking does not import Dask."""
    return hasattr(array, "__dask_graph__")
