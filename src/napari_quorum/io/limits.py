"""How large a job may be. A larger one is refused before anything is allocated for it."""

import math
from collections.abc import Sequence

from napari_quorum.io.errors import NotEnoughMemory, Unusable
from napari_quorum.io.memory import ADVICE, memory_limit

PROGRAM_BYTES = 600 * 2**20
"""What a run needs at any size: Python, the libraries, the compiled kernels and the atlas."""
WORKING_BYTES = 50
"""What a saved run in memory needs for each voxel besides the image: its maps, and room to work."""
CHANNEL_BYTES = 18
"""What each further channel adds to that, besides its own voxels."""
MAX_LAZY_VOXELS = 2**40
MAX_CHANNELS = 16
MAX_HEADER_BYTES = 2**26
"""What a file may hold besides its voxels. A few compressed megabytes can unzip to gigabytes."""


def describe_shape(shape: Sequence[int]) -> str:
    """A shape as it is written in messages."""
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
    """Refuse an image whose task graph would itself outgrow the memory."""
    if math.prod(shape) > MAX_LAZY_VOXELS:
        raise Unusable(
            f"{name} has {describe_shape(shape)} voxels, and the limit is {MAX_LAZY_VOXELS:.1e}; "
            "crop it, or use a coarser level of its pyramid."
        )


def check_header(name: str, n_bytes: int) -> None:
    """Refuse a header, extension or tail of a size that no real one has."""
    if n_bytes > MAX_HEADER_BYTES:
        raise Unusable(
            f"{name} holds more than the limit of {MAX_HEADER_BYTES >> 20} MiB besides its voxels; "
            "save the scan again without its extensions."
        )
