"""Linear interpolation in a 3-D array, for use inside kernels."""

from typing import Any

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.jit import inline


@inline
def locate(position: Any, size: int) -> tuple[Any, Any, Any]:
    """Find a float32 index on an axis with at least two nodes.

    Returns the node before it, its distance from that node, and 1 if it lies on the axis. Beyond
    the ends, it counts as the nearest end, and the last value is 0.
    """
    zero, top = np.float32(0), np.float32(size - 1.001)
    # The comparisons are ordered so that NaN, too, gives an index inside the array.
    inside = (position if position < top else top) if position > zero else zero
    node = np.uint32(inside)
    return np.uint64(node), inside - np.float32(node), np.float32(inside == position)


@inline
def trilinear(values: Floats, channel: int, z: Any, y: Any, x: Any) -> tuple[Any, Any, Any, Any]:
    """Get the value of one channel at the results of `locate`, and its three slopes per node."""
    (i, u, on_z), (j, v, on_y), (k, w, on_x), one = z, y, x, np.uint64(1)
    a, b = values[channel, i, j, k], values[channel, i, j + one, k]
    c, d = values[channel, i + one, j, k], values[channel, i + one, j + one, k]
    da, db = values[channel, i, j, k + one] - a, values[channel, i, j + one, k + one] - b
    dc = values[channel, i + one, j, k + one] - c
    dd = values[channel, i + one, j + one, k + one] - d
    a, b, c, d = a + w * da, b + w * db, c + w * dc, d + w * dd
    near, far = a + v * (b - a), c + v * (d - c)
    da, dc = da + v * (db - da), dc + v * (dd - dc)
    return (
        near + u * (far - near),
        (far - near) * on_z,
        (b - a + u * (d - c - b + a)) * on_y,
        (da + u * (dc - da)) * on_x,
    )
