"""Type names for the arrays that pass between the parts of the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array, or a Dask array if the image is not in memory. A Dask array is called lazy."""

Lazy: TypeAlias = Any
"""A Dask array, in code that uses its chunks. Dask has no type annotations for it."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Labels: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]


def is_lazy(array: Array) -> bool:
    """Tell whether ``array`` is a Dask array, without importing Dask."""
    return hasattr(array, "__dask_graph__")
