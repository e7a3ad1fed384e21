"""Working memory. Fresh pages for each block would cost more than the kernels that fill them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_idle: list[dict[str, NDArray[Any]]] = []
_in_use = threading.local()


def aligned(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + len(raw) - 64].view(dtype)


@contextmanager
def buffer_pool() -> Iterator[None]:
    """Lend this thread a set of buffers. There are only as many as were ever in use at once."""
    outer = getattr(_in_use, "buffers", None)
    try:
        _in_use.buffers = _idle.pop()
    except IndexError:
        _in_use.buffers = {}
    try:
        yield
    finally:
        _idle.append(_in_use.buffers)
        _in_use.buffers = outer


def scratch(name: str, size: int, dtype: DTypeLike) -> NDArray[Any]:
    """The `buffer_pool`'s buffer of that name, with whatever finite numbers it last held."""
    buffers: dict[str, NDArray[Any]] = _in_use.buffers
    if name not in buffers or len(buffers[name]) < size:
        buffers[name] = aligned(size + size // 16, dtype)
    return buffers[name][:size]
