"""Deformable registration of two images of one contrast, by the demons algorithm (Thirion 1998).

Each iteration reads the moving image m at the displaced points, and takes its difference r from
the fixed image. With weights w and a Gaussian blur G, the local Gauss-Newton step is

    −G(w r ∇m) / (G(w |∇m|²) + damping²).

The step is added to the displacements with momentum, and these are then blurred.
"""

import math
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.core.axes import coarsen
from napari_quorum.kernels.jit import kernel
from napari_quorum.kernels.trilinear import locate, trilinear
from napari_quorum.registration.raster import Raster

_DIFFERENCE_DAMPING = 0.05
"""In 1 / mm². Times r², it is added to |∇m|², which limits a step to a few mm."""


class Schedule(NamedTuple):
    """The settings of one level of a registration."""

    iterations: int
    nodes: float
    """The distance in mm between the nodes of the displacement field."""
    fluid: float
    """σ in mm of the blur G, which is the window in which a step is fitted."""
    elastic: float
    """σ in mm of the blur that the displacements get after each step."""
    damping: float
    """A gradient, in intensity per mm. Edges that are weaker than this move little."""
    tolerance: float = math.inf
    """The difference in intensity at which a point has half its weight."""
    momentum: float = 0.5
    step: float = 1.5
    """The factor by which the Gauss-Newton step is lengthened."""


def demons(
    fixed: Raster, weight: Floats, moving: Raster, start: Floats, schedule: Schedule
) -> Raster:
    """Find the displacements, in mm, that take the nodes of ``fixed`` to their match in ``moving``.

    Both images have the same channels, as their first axis. ``weight`` is each node's weight, and a
    node has none while it lies where ``moving`` is NaN. The displacements are added to ``start``,
    (3, z, y, x), the nodes' first positions in ``moving``.
    """
    nodes, shape = coarsen(fixed.axes, schedule.nodes), start.shape[1:]
    shift = np.zeros((3, *(axis.size for axis in nodes)), np.float32)
    velocity, terms = np.zeros_like(shift), np.empty((4, *shape), np.float32)
    wanted, weight, image = (
        np.ascontiguousarray(each, np.float32)
        for each in (fixed.values, np.broadcast_to(weight, shape).copy(), moving.values)
    )
    inputs = wanted.reshape(len(wanted), -1), weight.ravel(), np.float32(schedule.tolerance**-2)
    for _ in range(schedule.iterations):
        points = Raster(shift, nodes).on(fixed.axes).values
        points += start
        _step_terms(image, moving.frame, points.reshape(3, -1), *inputs, terms.reshape(4, -1))
        sums = Raster(terms, fixed.axes).on(nodes, schedule.fluid).values
        velocity *= schedule.momentum
        velocity -= schedule.step * sums[1:] / (sums[0] + schedule.damping**2)
        shift = Raster(shift + velocity, nodes).blurred(schedule.elastic).values
    return Raster(shift, nodes)


@kernel
def _step_terms(
    moving: Floats,
    frame: Floats,
    points: Floats,
    fixed: Floats,
    weights: Floats,
    robustness: np.float32,
    out: Floats,
) -> None:
    """Fill ``out``, (4, n), with w |∇m|² and w r ∇m, summed over the channels."""
    channels, depth, height, width = moving.shape
    zero, one, damping = np.float32(0), np.float32(1), np.float32(_DIFFERENCE_DAMPING)
    for n in range(len(weights)):
        curvature = along_z = along_y = along_x = zero
        if weights[n] > zero:
            z = locate((points[0, n] - frame[0, 0]) * frame[0, 1], depth)
            y = locate((points[1, n] - frame[1, 0]) * frame[1, 1], height)
            x = locate((points[2, n] - frame[2, 0]) * frame[2, 1], width)
            for channel in range(channels):
                value, dz, dy, dx = trilinear(moving, channel, z, y, x)
                if value == value:
                    dz, dy, dx = dz * frame[0, 1], dy * frame[1, 1], dx * frame[2, 1]
                    r = value - fixed[channel, n]
                    w = weights[n] / (one + r * r * robustness)
                    curvature += w * (dz * dz + dy * dy + dx * dx + damping * r * r)
                    along_z += w * r * dz
                    along_y += w * r * dy
                    along_x += w * r * dx
        out[0, n], out[1, n], out[2, n], out[3, n] = curvature, along_z, along_y, along_x
