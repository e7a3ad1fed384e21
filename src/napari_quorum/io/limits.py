"""Refuse an image that is too large, before any memory is allocated for it."""

import math
from collections.abc import Sequence

from napari_quorum.io.errors import NotEnoughMemory, Unusable
from napari_quorum.io.memory import ADVICE, memory_limit

PROGRAM_BYTES = 600 * 2**20
"""The memory for Python, the libraries, the compiled kernels, the networks and the atlas."""
WORKING_BYTES = 50
"""The memory for each voxel to segment and save an image, in addition to the image itself."""
CHANNEL_BYTES = 18
"""The memory for each voxel of a further channel, in addition to the channel itself."""
MAX_LAZY_VOXELS = 2**40
MAX_CHANNELS = 16
MAX_HEADER_BYTES = 2**26
"""The most that a file may hold besides voxels. A few megabytes can unzip to gigabytes."""


def describe_shape(shape: Sequence[int]) -> str:
    """Format a shape for a message, as in "181 x 217 x 181"."""
    return " x ".join(map(str, shape))


def check_memory(name: str, shape: Sequence[int], voxel_bytes: int) -> None:
    """Refuse an image that could not be segmented in the memory that this process may use."""
    needed = PROGRAM_BYTES + math.prod(map(int, shape)) * (voxel_bytes + WORKING_BYTES)
    if needed > (limit := memory_limit()).n_bytes:
        raise NotEnoughMemory(
            f"{name} has {describe_shape(shape)} voxels and needs {needed / 2**30:,.2f} GiB of "
            f"memory, but {limit}; {ADVICE}."
        )


def check_lazy(name: str, shape: Sequence[int]) -> None:
    """Refuse a lazy image so large that even its Dask graph would not fit in memory."""
    if math.prod(shape) > MAX_LAZY_VOXELS:
        raise Unusable(
            f"{name} has {describe_shape(shape)} voxels, and the limit is {MAX_LAZY_VOXELS:.1e}; "
            "crop it, or use a coarser level of its pyramid."
        )


def check_header(name: str, n_bytes: int) -> None:
    """Refuse a header, an extension or trailing bytes that are larger than in any real file."""
    if n_bytes > MAX_HEADER_BYTES:
        raise Unusable(
            f"{name} holds more than the limit of {MAX_HEADER_BYTES >> 20} MiB besides its voxels; "
            "save the scan again without its extensions."
        )
