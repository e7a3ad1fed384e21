"""Keep Python's garbage collector from stopping the window.

With napari and Numba loaded, a full collection takes a third of a second or more. Making layers
brings one on, and napari starts one whenever a layer is removed.
"""

import gc
from collections.abc import Iterable
from threading import current_thread, main_thread
from typing import Any
from weakref import ref


def skip_the_old() -> None:
    """Leave the objects that exist by now out of collections, until `collect_all_again`."""
    if current_thread() is main_thread():  # the garbage may have widgets in it
        gc.collect(1)
    gc.freeze()


def collect_all_again() -> None:
    """Call this before a layer with large arrays is removed, so that they are freed."""
    gc.unfreeze()


def free(replaced: Iterable[ref[Any]]) -> None:
    """Collect everything once, if any of these is still held.

    An import or a compilation leaves garbage that holds a worker's frames, and with them its
    result. Once that is among the old, nothing else would free it.
    """
    if any(each() is not None for each in replaced):
        collect_all_again()
        gc.collect()
        gc.freeze()
