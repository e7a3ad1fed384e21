"""What needs a whole volume in memory says so before it reads a large one."""

import math
from collections.abc import Sequence
from typing import Any

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.io.limits import describe_shape

MAX_WHOLE_VOXELS = 2**27
"""The largest lazy volume that is read whole without being asked for: 512³."""


def is_large(array: Array) -> bool:
    """Whether ``array`` is lazy, and too large to be read whole."""
    return is_lazy(array) and math.prod(array.shape) > MAX_WHOLE_VOXELS


def check_whole(purpose: str, array: Array) -> None:
    """Refuse a ``purpose`` that needs all of a large array."""
    if is_large(array):
        raise ValueError(
            f"{purpose} needs the whole volume in memory, and {describe_shape(array.shape)} "
            "voxels are too many; use a crop, or a coarser level of the pyramid."
        )


def whole(purpose: str, arrays: Sequence[Array | None]) -> tuple[Any, ...]:
    """The arrays in memory. None stays None."""
    for array in arrays:
        if array is not None:
            check_whole(purpose, array)
    return compute(*arrays)
