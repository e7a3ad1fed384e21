"""Names for the arrays that pass between the parts of the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array, or a Dask array that stands in for one where a volume is not in memory."""

Lazy: TypeAlias = Any
"""A Dask array, where its chunks matter. Dask has no types of its own."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Labels: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]


def is_lazy(array: Array) -> bool:
    """Whether ``array`` is a Dask array. Asking does not import Dask."""
    return hasattr(array, "__dask_graph__")
