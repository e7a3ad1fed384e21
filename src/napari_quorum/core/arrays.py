"""Type names for the arrays that pass between the parts of the package."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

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


_HUGE_PAGE = 2**21


def zeros(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Do `numpy.zeros`, but let a large array fill whole huge pages of memory.

    The system would otherwise give it the memory at both its ends in a thousand small steps.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2 * _HUGE_PAGE:
        return np.zeros(shape, dtype)
    raw = np.zeros(size + 2 * _HUGE_PAGE, np.uint8)
    start = -raw.ctypes.data % _HUGE_PAGE
    return raw[start : start + size].view(dtype).reshape(shape)
