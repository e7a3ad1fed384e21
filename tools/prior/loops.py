"""The generator's loops. Each voxel of the grid has four sample points, for partial volume."""

import numba
import numpy as np
from materials import CLASS_OF, IS_INTRACRANIAL, IS_TISSUE
from materials import Material as M

CORNERS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32) / 2
"""The sample points, in mm from the voxel's centre."""

_CSF, _DURA, _HORN, _HIPPOCAMPUS = map(int, (M.csf, M.dura, M.horn, M.hippocampus))
_MISSING = int(M.missing)
_kernel = numba.njit(fastmath=True, error_model="numpy")


@_kernel
def _along(flat, index, stride, weight):
    return flat[index] + weight * (flat[index + stride] - flat[index])


@_kernel
def interpolate(fields, points, first, count):
    """(count, voxels): some of a head's 2 mm fields at points (3, voxels), given in mm."""
    values = np.zeros((count, points.shape[1]), np.float32)
    flat, half, zero = fields.ravel(), np.float32(0.5), np.float32(0)
    dx, dy, dz = [np.uint64(stride // fields.itemsize) for stride in fields.strides[:3]]
    top_x, top_y, top_z = [np.float32(n - 1.001) for n in fields.shape[:3]]
    for v in range(points.shape[1]):
        x = min(max(points[0, v] * half, zero), top_x)
        y = min(max(points[1, v] * half, zero), top_y)
        z = min(max(points[2, v] * half, zero), top_z)
        i, j, k = np.uint32(x), np.uint32(y), np.uint32(z)
        x, y, z = x - np.float32(i), y - np.float32(j), z - np.float32(k)
        for c in range(count):
            low = i * dx + j * dy + k * dz + np.uint64(first + c)
            a, b = _along(flat, low, dz, z), _along(flat, low + dy, dz, z)
            d, e = _along(flat, low + dx, dz, z), _along(flat, low + dx + dy, dz, z)
            near, far = a + y * (b - a), d + y * (e - d)
            values[c, v] = near + x * (far - near)
    return values


@_kernel
def _nearest(materials, x, y, z):
    half = np.float32(0.5)
    i = np.uint32(min(max(int(x + half), 0), materials.shape[0] - 1))
    j = np.uint32(min(max(int(y + half), 0), materials.shape[1] - 1))
    return materials[i, j, np.uint32(min(max(int(z + half), 0), materials.shape[2] - 1))]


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
def classify(samples, is_left, is_in_view):
    """(z, y, x, 4) from (x, y, z, 4): the class of each sample point, after stripping and cuts."""
    classes = np.zeros((*is_left.shape[::-1], 4), np.uint8)
    for x, y, z in np.ndindex(is_left.shape):
        for n in range(4):
            material = samples[x, y, z, n]
            if not is_in_view[x, y, z]:
                classes[z, y, x, n] = _MISSING * IS_TISSUE[material]
            elif is_left[x, y, z]:
                classes[z, y, x, n] = CLASS_OF[material]
    return classes


@_kernel
def mix(samples, brightness, roughness, textures, bleeding):
    """(voxels,): the mean over the sample points of brightness + Σ roughness · texture.

    Partial volume is not quite linear. With a `bleeding` of 1, the mean is a root mean square.
    """
    image = np.empty(len(samples), np.float32)
    for v in range(len(samples)):
        total = squares = np.float32(0)
        for n in range(4):
            m = samples[v, n]
            value = brightness[m] + roughness[m, 0] * textures[0][v]
            value += roughness[m, 1] * textures[1][v] + roughness[m, 2] * textures[2][v]
            total += value
            squares += value * value
        image[v] = max(total / 4 + bleeding * (np.sqrt(squares) / 2 - total / 4), 0)
    return image
