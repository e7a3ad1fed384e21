"""The Numba options of every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])

# Dask supplies the threads, as parallel=True can abort the process beneath them. Sums are never
# reordered: a loop's vector body and its tail could then round differently, and chunks matter.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: _F) -> _F:
    """Compile on first use, and keep the code on disk.

    The cache misses edits to a callee in another file, so a kernel's helpers share its module.
    """
    return cast("_F", numba.njit(cache=True, **_OPTIONS)(function))


def inline(function: _F) -> _F:
    """Compile into the kernels that call it. It may neither make nor return an array."""
    # Without _nrt=False, each array that it touches costs two atomic operations a call.
    bare: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast("_F", numba.njit(forceinline=True, **bare, **_OPTIONS)(function))
