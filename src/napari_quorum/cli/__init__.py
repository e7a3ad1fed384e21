"""The ``napari-quorum`` command."""

import atexit
import ctypes
import gc
import io
import platform
import sys
from collections.abc import Sequence

from napari_quorum.cli.parser import as_command, build_parser

_M_ARENA_MAX = -8
"""The option of glibc's ``mallopt`` that limits the number of heaps."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 for success, 1 for bad input and 2 for bad usage."""
    if arguments is None:  # we are the program, and were not called from other code
        _set_up_process()
    options = build_parser().parse_args(
        as_command(sys.argv[1:] if arguments is None else arguments)
    )
    if arguments is None and options.command in ("segment", "combine"):  # these never run napari
        _collect_less_garbage()
    from napari_quorum.cli import commands
    from napari_quorum.io.memory import explaining_memory

    try:
        with explaining_memory():
            return int(getattr(commands, options.command)(options))
    except (ValueError, OSError) as error:
        print(f"napari-quorum: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("napari-quorum: Interrupted; the finished scans are saved.", file=sys.stderr)
        return 130


def _collect_less_garbage() -> None:
    # Importing Numba creates so many objects that collecting garbage among them, during the import
    # and at exit, would take as long as segmenting a scan.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _set_up_process() -> None:
    # On Windows, redirected output uses the system's code page, which lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # With a heap for each thread, glibc holds on to a third more memory during a study.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
