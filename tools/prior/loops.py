"""The generator's loops. Each voxel of the grid has four sample points, for partial volume."""

import numba
import numpy as np
from materials import IS_INTRACRANIAL
from materials import Material as M

CORNERS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32) / 2
"""The sample points, in mm from the voxel's centre."""

_CSF, _DURA, _HORN, _HIPPOCAMPUS = map(int, (M.csf, M.dura, M.horn, M.hippocampus))
_kernel = numba.njit(fastmath=True, error_model="numpy")


@_kernel
def interpolate(fields, points, first, count):
    """(count, voxels): some of a head's 2 mm fields at points (3, voxels), given in mm."""
    values = np.zeros((count, points.shape[1]), np.float32)
    for v in range(points.shape[1]):
        x = min(max(points[0, v] / 2, 0), fields.shape[0] - 1.001)
        y = min(max(points[1, v] / 2, 0), fields.shape[1] - 1.001)
        z = min(max(points[2, v] / 2, 0), fields.shape[2] - 1.001)
        i, j, k = int(x), int(y), int(z)
        x, y, z = x - i, y - j, z - k
        for c in range(count):
            total = 0.0
            for a in range(2):
                for b in range(2):
                    low = fields[i + a, j + b, k, first + c]
                    high = fields[i + a, j + b, k + 1, first + c]
                    total += (x if a else 1 - x) * (y if b else 1 - y) * (low + z * (high - low))
            values[c, v] = total
    return values


@_kernel
def _nearest(materials, x, y, z):
    i = min(max(int(x + 0.5), 0), materials.shape[0] - 1)
    j = min(max(int(y + 0.5), 0), materials.shape[1] - 1)
    return materials[i, j, min(max(int(z + 0.5), 0), materials.shape[2] - 1)]


@_kernel
def look_up(materials, skull_points, brain_points, corners, hippocampus_loss):
    """(voxels, 4): the material at each sample point.

    The brain has its own points, so that it can change inside an unchanged skull. CSF fills any
    gap. The hippocampus loses a layer as thick as the vector `hippocampus_loss` to the horn.
    """
    found = np.empty((skull_points.shape[1], 4), np.uint8)
    dx, dy, dz = hippocampus_loss
    for v in range(len(found)):
        for n in range(4):
            a, b, c = corners[n, 0], corners[n, 1], corners[n, 2]
            x, y, z = skull_points[0, v] + a, skull_points[1, v] + b, skull_points[2, v] + c
            material = _nearest(materials, x, y, z)
            if IS_INTRACRANIAL[material] and material != _DURA:
                x, y, z = brain_points[0, v] + a, brain_points[1, v] + b, brain_points[2, v] + c
                material = _nearest(materials, x, y, z)
                if not IS_INTRACRANIAL[material] or material == _DURA:
                    material = _CSF
                elif (
                    material == _HIPPOCAMPUS
                    and _nearest(materials, x + dx, y + dy, z + dz) != _HIPPOCAMPUS
                ):
                    material = _HORN
            found[v, n] = material
    return found


@_kernel
def replace_inside(samples, depth, table):
    """Apply a table of materials where `depth` (voxels,), in mm, is positive. The edge is soft."""
    for v in range(len(samples)):
        if depth[v] > -0.75:
            for n in range(4):
                if depth[v] > 0.5 * n - 0.75:
                    samples[v, n] = table[samples[v, n]]


@_kernel
def mix(samples, brightness, roughness, textures):
    """(voxels,): the mean over the sample points of brightness + Σ roughness · texture."""
    image = np.empty(len(samples), np.float32)
    for v in range(len(samples)):
        total = 0.0
        for n in range(4):
            m = samples[v, n]
            total += brightness[m]
            total += roughness[m, 0] * textures[0][v] + roughness[m, 1] * textures[1][v]
        image[v] = max(total / 4, 0)
    return image
