"""Find how much memory this process may use, and explain it to the user when it runs out."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from napari_quorum.io.errors import NotEnoughMemory

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
ADVICE = "ask for more memory, or give the image as Zarr or Dask, which is processed in chunks"


class Limit(NamedTuple):
    """An amount of memory, with the words that name its source in a message."""

    n_bytes: int
    source: str

    def __str__(self) -> str:
        return f"{self.source} {max(self.n_bytes, 0) / 2**30:,.2f} GiB"


def memory_limit() -> Limit:
    """Return the computer's memory or, on Linux, a lower limit of the job or the shell."""
    limits = [Limit(psutil.virtual_memory().total, "this computer has")]
    if sys.platform == "linux":
        limits += [Limit(size, "this job or container is limited to") for size in _cgroup_limits()]
        process = psutil.Process()
        if (size := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            # This limit also counts addresses that libraries and threads reserve but do not use.
            used = process.memory_info()
            limits.append(Limit(size - (used.vms - used.rss), "the limit of ulimit -v leaves"))
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and its parents, as SLURM or Docker set."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        for level in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # the file is missing, or holds the word "max"
                yield int((_CGROUP_ROOT / controllers / level / name).read_text())


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Give a MemoryError a message for the user. This also works as a decorator."""
    try:
        yield
    except NotEnoughMemory:
        raise
    except MemoryError as error:
        raise NotEnoughMemory(f"The memory ran out, as {memory_limit()}; {ADVICE}.") from error
