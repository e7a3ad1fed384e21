"""The Numba options of every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])

# Kernels never see NaN. Reordering stays off: it could round a voxel differently in a loop's
# vector body and in its tail, and so let the chunking change a label.
_EXACT_ORDER = {"nnan", "ninf", "nsz", "contract"}


def _compiler(fastmath: set[str], inline: bool = False) -> Callable[[_F], _F]:
    # Dask supplies the threads, as parallel=True can abort the process beneath them. The cache
    # misses edits to a callee in another file, so kernels that call each other share a module.
    options = numba.njit(
        nogil=True, cache=True, error_model="numpy", fastmath=fastmath, forceinline=inline
    )
    return cast("Callable[[_F], _F]", options)


def kernel(function: _F) -> _F:
    """Compile a loop whose result for a voxel does not depend on the voxel's place in it."""
    compiled: _F = _compiler(_EXACT_ORDER)(function)
    return compiled


def reduction(function: _F) -> _F:
    """Compile a loop that sums over voxels, in whatever order is fastest."""
    compiled: _F = _compiler(_EXACT_ORDER | {"reassoc"})(function)
    return compiled


def inline(function: _F) -> _F:
    """Compile a function of scalars into its callers' loops, which a call would keep scalar."""
    compiled: _F = _compiler(_EXACT_ORDER, inline=True)(function)
    return compiled
