"""The decorators that compile kernels, with the Numba options that they all share."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.extending import register_jitable

_F = TypeVar("_F", bound=Callable[..., Any])

CHECKED = bool(vars(numba.config)["BOUNDSCHECK"])
"""Whether kernels check every array access. Set ``NUMBA_BOUNDSCHECK=1`` to turn this on."""

# Kernels are serial, and the block executor supplies the threads. Numba's parallel=True can abort
# the process when several threads call it. Of the fastmath options, only fused multiply-add is on.
# If sums could be reordered, a loop's vector part and its remainder would round differently, and
# the result would depend on how the image is cut into chunks.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}

_SHARED_FILES = [Path(__file__).with_name(name) for name in ("jit.py", "lanes.py", "trilinear.py")]
_SOURCE_HASH = zlib.crc32(b"".join(path.read_bytes() for path in _SHARED_FILES), CHECKED)


def kernel(function: _F) -> _F:
    """Compile a function with Numba when it is first called, and cache the machine code on disk.

    Numba's cache notices changes only in the kernel's own file. A hash in the cached file's name
    adds this file, `lanes` and `trilinear`. So a function that a kernel calls must be in one of
    those four files.
    """
    function.__qualname__ += f"_{_SOURCE_HASH:x}"  # Numba names the cached file after this
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder can be written, as in a container with no home
        return cast("_F", numba.njit(**_OPTIONS)(function))
    lock = Path(compiled.stats.cache_path, f"{function.__qualname__}.lock")
    compiled.compile = partial(_one_process_at_a_time, lock, compiled.compile)
    return cast("_F", compiled)


def _one_process_at_a_time(lock: Path, compile: Callable[[Any], Any], signature: Any) -> Any:
    """Two processes that compiled one kernel at once could mix up its entries in the cache.

    The second one waits, and then loads what the first has compiled.
    """
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            held.enter_context(FileLock(lock))
        return compile(signature)


def is_cached(compiled: Any) -> bool:
    """Tell whether a kernel has been compiled before. Without a cache, it counts as compiled."""
    folder = compiled.stats.cache_path
    return folder is None or any(Path(folder).glob(f"*.{compiled.py_func.__qualname__}-*.nbi"))


def inline(function: _F) -> _F:
    """Compile a function into the kernels that call it. It must not create or return an array."""
    # _nrt=False is a private option of Numba that turns reference counting off. Without it, every
    # call costs two atomic operations for each array. benchmarks/kernels.py measures the effect.
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)
