"""Small images on a regular grid in mm: blur them, resample them, and read them at any point."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.axes import Axes, Axis, crop
from napari_quorum.kernels.jit import kernel
from napari_quorum.kernels.trilinear import locate, trilinear

_GAUSSIAN_CUTOFF = 3.5
"""In σ. Without a cutoff, products of tiny weights become denormal numbers, which are slow."""
_MIN_BLUR, _MIN_RESAMPLING_BLUR = 0.2, 0.5
"""In steps of the grid. A narrower Gaussian falls between the nodes, so it is not used."""
_MIN_SUPPORT = 2e-3
"""Of the largest blurred weight. It keeps `smooth_fit` flat where there are no data."""


class Raster(NamedTuple):
    """Float32 values at the nodes of a grid. The grid's axes are the last three of ``values``."""

    values: Floats
    axes: Axes

    @property
    def frame(self) -> Floats:
        """For a kernel, (3, 2): each axis's first position, and 1 / its step."""
        return np.array([(axis.first, 1 / axis.step) for axis in self.axes], np.float32)

    def on(self, axes: Sequence[Axis], sigma: float = 0) -> "Raster":
        """Resample to other nodes: linearly, or as means under a Gaussian of ``sigma`` mm."""
        pairs = zip(self.axes, axes, strict=True)
        return self._resampled(axes, *(_weights(old, new, sigma) for old, new in pairs))

    def averaged(self, axes: Sequence[Axis]) -> "Raster":
        """Resample to the mean of each new cell, or linearly if the new cells are the smaller.

        Cells beyond the edge of the old ones are 0.
        """
        pairs = zip(self.axes, axes, strict=True)
        return self._resampled(axes, *(cell_weights(old, new) for old, new in pairs))

    def _resampled(self, axes: Sequence[Axis], z: Floats, y: Floats, x: Floats) -> "Raster":
        *channels, depth, height, width = self.values.shape
        values: Floats = np.asarray(self.values, np.float32)
        # The first axis is the cheapest to multiply, so it is done while the array is largest.
        if len(z) <= depth:
            values = y @ (z @ values.reshape(-1, depth, height * width)).reshape(-1, height, width)
            values = values.reshape(-1, width) @ x.T
        else:
            values = y @ (values.reshape(-1, width) @ x.T).reshape(-1, height, len(x))
            values = z @ values.reshape(-1, depth, len(y) * len(x))
        return Raster(values.reshape(*channels, len(z), len(y), len(x)), tuple(axes))

    def blurred(self, sigma: float) -> "Raster":
        """Blur with a Gaussian of ``sigma`` mm. Its weights sum to 1 at the edges too."""
        return self.on(self.axes, sigma)

    def cut(self, box: Sequence[slice]) -> "Raster":
        """Keep the nodes in a box."""
        z, y, x = box
        return Raster(self.values[..., z, y, x], crop(self.axes, box))

    def nearest(self, points: Floats) -> Floats:
        """Get the value of the node that is nearest to each of ``points``, (3, ...) in mm."""
        z, y, x = nearest_nodes(self.axes, points)
        return np.asarray(self.values[..., z, y, x])

    def at(self, points: Floats) -> Floats:
        """Interpolate linearly at ``points``, (3, ...) in mm.

        Returns float32 (4, ...): the value, and then its gradient per mm along each axis. Beyond
        the grid, the value is that of the nearest edge. Each axis must have at least two nodes.
        """
        flat = np.ascontiguousarray(points, np.float32).reshape(3, -1)
        out = np.empty((4, flat.shape[1]), np.float32)
        _trilinear(np.ascontiguousarray(self.values, np.float32)[None], self.frame, flat, out)
        return out.reshape(4, *points.shape[1:])


def nearest_nodes(axes: Axes, points: Floats) -> tuple[Integers, ...]:
    """Get the indices of the node that is nearest to each of ``points``, (3, ...) in mm."""
    return tuple(
        np.rint((along - axis.first) / axis.step).clip(0, axis.size - 1).astype(int)
        for along, axis in zip(points, axes, strict=True)
    )


def smooth_fit(sums: Raster, sigma: float, passes: int) -> Floats:
    """Fit a smooth field f to values x with weights w. ``sums`` holds w x, and then w.

    One weighted blur, G(w x) / G(w) for a Gaussian G of ``sigma`` mm, flattens peaks and the slope
    at the edge of the data. So each pass adds the blur of the residual: f += G(w (x − f)) / G(w).
    """
    total, weight = sums.values
    support = Raster(weight, sums.axes).blurred(sigma).values
    support += _MIN_SUPPORT * support.max() + 1e-20
    field: Floats = np.full_like(total, total.sum() / (weight.sum() + 1e-20))
    for _ in range(passes):
        field += Raster(total - weight * field, sums.axes).blurred(sigma).values / support
    return field


@lru_cache(256)
def _weights(old: Axis, new: Axis, sigma: float) -> Floats:
    """Compute the matrix, (new nodes, old nodes), that resamples one axis."""
    gap = np.abs(new.positions.clip(*old.positions[[0, -1]])[:, None] - old.positions)
    if sigma > (_MIN_BLUR if old == new else _MIN_RESAMPLING_BLUR) * old.step:
        weights = np.exp(-0.5 * (gap / sigma) ** 2) * (gap < _GAUSSIAN_CUTOFF * sigma)
    else:
        weights = np.maximum(1 - gap / old.step, 0).round(6)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def cell_weights(old: Axis, new: Axis) -> Floats:
    """Compute the matrix, (new nodes, old nodes), of `Raster.averaged` along one axis."""
    at = (new.positions - old.first) / old.step
    gap = np.abs(at.clip(0, old.size - 1)[:, None] - np.arange(old.size))
    weights = ((max(new.step / old.step, 1) + 1) / 2 - gap).clip(0, 1)
    is_inside = np.abs(at - (old.size - 1) / 2) <= old.size / 2
    return np.asarray(weights * (is_inside / weights.sum(axis=1))[:, None], np.float32)


@kernel
def _trilinear(values: Floats, frame: Floats, points: Floats, out: Floats) -> None:
    """Fill ``out`` for `Raster.at`."""
    _, depth, height, width = values.shape
    for n in range(points.shape[1]):
        z = locate((points[0, n] - frame[0, 0]) * frame[0, 1], depth)
        y = locate((points[1, n] - frame[1, 0]) * frame[1, 1], height)
        x = locate((points[2, n] - frame[2, 0]) * frame[2, 1], width)
        out[0, n], dz, dy, dx = trilinear(values, 0, z, y, x)
        out[1, n], out[2, n], out[3, n] = dz * frame[0, 1], dy * frame[1, 1], dx * frame[2, 1]
