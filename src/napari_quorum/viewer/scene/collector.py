"""Keep Python's garbage collector from stopping the window.

With napari and Numba loaded, a full collection takes a third of a second or more. Making layers
brings one on, and napari starts one whenever a layer is removed.
"""

import gc


def skip_the_old() -> None:
    """Leave the objects that exist by now out of collections, until `collect_all_again`."""
    gc.collect(1)
    gc.freeze()


def collect_all_again() -> None:
    """Call this before a layer with large arrays is removed, so that they are freed."""
    gc.unfreeze()
