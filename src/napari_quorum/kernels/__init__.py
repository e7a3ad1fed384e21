"""The Numba loops, and the packed voxels through which classifiers reach them."""
