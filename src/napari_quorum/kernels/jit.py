"""The Numba options of every kernel. ``NUMBA_BOUNDSCHECK=1`` makes them check every access."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

_F = TypeVar("_F", bound=Callable[..., Any])

CHECKED = bool(vars(numba.config)["BOUNDSCHECK"])

# Threads come from the block executor, as parallel=True can abort the process beneath them. Sums
# are never reordered: a loop's vector body and its tail could round differently, and chunks matter.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}

_SHARED = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "lanes.py"))
_EDITION = zlib.crc32(_SHARED, CHECKED)


def kernel(function: _F) -> _F:
    """Compile on first use, and keep the code on disk.

    Numba's cache watches only a kernel's own file, so its helpers live there or in `lanes`.
    """
    function.__qualname__ += f"_{_EDITION:x}"  # which names the cached file
    try:
        return cast("_F", numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder can be written, as in a container with no home
        return cast("_F", numba.njit(**_OPTIONS)(function))


def inline(function: _F) -> _F:
    """Compile into the kernels that call it. It may neither make nor return an array."""
    # Numba's one private name here. Without it each array that a helper touches costs two atomic
    # operations a call; benchmarks/kernels.py measures that.
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)
