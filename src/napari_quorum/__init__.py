"""Segment a volume with an ensemble of fuzzy classifiers, and see where they disagree."""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so napari starts without Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
