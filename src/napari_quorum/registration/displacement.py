"""Move points by an affine plus a displacement field, forwards and backwards."""

from typing import Any, NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.trilinear import locate, trilinear

_TOLERANCE_MM = 0.002
"""The inversion of a point ends when its image is this close to the wanted one."""
_MAX_ITERATIONS = 100
_MAX_STEP = 4
"""In nodes. Where a field compresses strongly, a full Newton step would go much too far."""


class DisplacementField(NamedTuple):
    """Displacements at the nodes of a regular grid."""

    vectors: Floats
    """float32 (3, i, j, k): the displacement in mm, to the right, anterior and superior."""
    affine: Floats
    """4 x 4, from the indices of a node to its position in scanner mm."""

    def move(self, affine: Floats, points: Floats, backward: bool) -> tuple[Floats, Floats]:
        """Map ``points``, (3, n), by x → ``affine`` x + d(x), or by the inverse of that.

        Returns the new points, and at each the factor by which the map changes the volume.
        """
        from_nodes = affine @ self.affine
        nodes = apply_affine(np.linalg.inv(from_nodes if backward else self.affine), points)
        found = np.empty((4, points.shape[1]), np.float32)
        linear = np.ascontiguousarray(from_nodes[:3, :3], np.float32)
        _move(self.vectors, linear, np.ascontiguousarray(nodes, np.float32), backward, found)
        jacobian = np.abs(found[3] / np.linalg.det(self.affine))
        if backward:
            return apply_affine(self.affine, nodes + found[:3]), 1 / jacobian
        return apply_affine(affine, points) + found[:3], jacobian


def apply_affine(affine: Floats, points: Floats) -> Floats:
    """Map points, (3, n), by a 4 x 4 affine."""
    return np.asarray(affine[:3, :3] @ points + affine[:3, 3:])


@kernel
def _move(vectors: Floats, linear: Floats, nodes: Floats, backward: bool, out: Floats) -> None:
    """Fill ``out``, (4, n), with d at the indices ``nodes``, and with the Jacobian determinant.

    If ``backward``, it gets the offset e that solves ``linear`` e + d(nodes + e) = 0 in place of d.
    That is found by Newton's method. A step that does not come closer is halved.
    """
    _, depth, height, width = vectors.shape
    zero, half = np.float32(0), np.float32(0.5)
    for n in range(nodes.shape[1]):
        p = q = r = dp = dq = dr = jacobian = a = b = c = zero
        least = np.float32(np.inf)
        for _ in range(_MAX_ITERATIONS):
            z, y = locate(nodes[0, n] + p, depth), locate(nodes[1, n] + q, height)
            x = locate(nodes[2, n] + r, width)
            a, a0, a1, a2 = _row(trilinear(vectors, 0, z, y, x), linear, 0, p, q, r)
            b, b0, b1, b2 = _row(trilinear(vectors, 1, z, y, x), linear, 1, p, q, r)
            c, c0, c1, c2 = _row(trilinear(vectors, 2, z, y, x), linear, 2, p, q, r)
            jacobian = _determinant(a0, a1, a2, b0, b1, b2, c0, c1, c2)
            error = a * a + b * b + c * c
            if not (backward and error > _TOLERANCE_MM**2):
                break
            if error < least:
                dp = _determinant(a, a1, a2, b, b1, b2, c, c1, c2)
                dq = _determinant(a0, a, a2, b0, b, b2, c0, c, c2)
                dr = _determinant(a0, a1, a, b0, b1, b, c0, c1, c)
                longest = (abs(dp) + abs(dq) + abs(dr)) * np.float32(1 / _MAX_STEP)
                scale = jacobian if abs(jacobian) > longest else np.copysign(longest, jacobian)
                dp, dq, dr, least = dp / scale, dq / scale, dr / scale, error
                p, q, r = p - dp, q - dq, r - dr
            else:
                # The slopes jump between cells. The limit rises, so that no point sticks there.
                dp, dq, dr, least = dp * half, dq * half, dr * half, least * np.float32(1.1)
                p, q, r = p + dp, q + dq, r + dr
        out[0, n], out[1, n], out[2, n] = (p, q, r) if backward else (a, b, c)
        out[3, n] = jacobian


@inline
def _row(sampled: Any, linear: Floats, i: int, p: Any, q: Any, r: Any) -> tuple[Any, Any, Any, Any]:
    """Add row i of the linear part, at the offset (p, q, r), to a result of `trilinear`."""
    a, b, c = linear[i, 0], linear[i, 1], linear[i, 2]
    return sampled[0] + a * p + b * q + c * r, sampled[1] + a, sampled[2] + b, sampled[3] + c


@inline
def _determinant(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any) -> Any:
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
