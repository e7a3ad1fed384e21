"""Compile the kernels on a second core, during the first run after installing.

Numba compiles one function at a time in a process. So a helper process compiles the kernels that a
run needs last, and the run then finds them in the cache.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from napari_quorum.kernels.jit import is_cached
from napari_quorum.kernels.memberships import entropy

_IS_HELPER = "NAPARI_QUORUM_COMPILING"


@cache
def start_helper() -> None:
    """Start the helper if the cache is empty. It ends at the latest with this process."""
    # A cluster's workers share the compiling among themselves, and an application that embeds
    # Python may have no interpreter to start.
    is_worker = multiprocessing.parent_process() is not None or _IS_HELPER in os.environ
    has_python = Path(sys.executable).name.lower().startswith("python")
    if is_worker or not has_python or os.cpu_count() == 1 or is_cached(entropy):
        return
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    line = [sys.executable, "-P", "-m", "napari_quorum.api.compile_ahead"]
    with suppress(OSError):
        helper = subprocess.Popen(line, env=os.environ | {_IS_HELPER: "1"}, **quiet)
        atexit.register(helper.wait)
        atexit.register(helper.terminate)
