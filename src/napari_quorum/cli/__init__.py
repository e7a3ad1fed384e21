"""The ``napari-quorum`` command."""

import atexit
import ctypes
import gc
import io
import platform
import sys
from collections.abc import Sequence

from napari_quorum.cli.parser import build_parser

_M_ARENA_MAX = -8


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 for success, 1 for bad input and 2 for bad usage."""
    if arguments is None:  # the process is ours
        # Importing Numba makes so many objects that collecting among them, then and at exit,
        # would take as long as segmenting a scan.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        _share_one_heap()
        # Redirected output has the system's code page on Windows, which lacks most letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    from napari_quorum.cli import commands
    from napari_quorum.io.memory import explaining_memory

    try:
        with explaining_memory():
            status: int = getattr(commands, options.command)(options)
    except (ValueError, OSError) as error:
        print(f"napari-quorum: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("napari-quorum: Interrupted; what was finished is saved.", file=sys.stderr)
        return 130
    return status


def _share_one_heap() -> None:
    """With a heap for each thread, glibc keeps a third more memory over a study."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
