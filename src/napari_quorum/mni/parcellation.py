"""Divide the cortex into parcels, by the template's parcels and the scan's own folds.

No smooth warp matches every fold, so a warped border often runs across a gyrus. But the protocol
draws its borders in the depths of the sulci. So the parcels' probabilities diffuse through the WM
inside each gyrus. They hardly pass through the cortex or the deep WM, and cannot cross a sulcus.
A border then moves from the crown of a gyrus towards the nearest sulcus.
"""

from dataclasses import replace

import numpy as np

from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.core.arrays import Floats, Integers, Labels
from napari_quorum.core.axes import coarsen, node_positions
from napari_quorum.kernels.jit import kernel
from napari_quorum.mni.template import FINE_AXES, load_template
from napari_quorum.mni.tissues import Tissues
from napari_quorum.registration.raster import Raster, nearest_nodes
from napari_quorum.registration.transform import Transform

_WIDTH = 32
"""The length of a cell's row of probabilities: the parcels, rounded up for vector instructions."""
_SWEEPS = 4
_CORTEX_CONDUCTANCE = 0.02
"""Relative to that of WM."""
_DEPTH_BLUR, _DEPTH_POWER = 1.2, 3
"""With G a blur of this σ in cells, the conductance falls as (1 − G(WM)) to this power."""
_INERTIA = 0.001
"""The weight of a cell's own probabilities in a sweep, beside its neighbours' conductances."""
_LEAST_CONDUCTANCE = 1e-3


def parcellate(
    tissues: Tissues, lookup: StructureLookup, transform: Transform, to_scanner: Floats
) -> StructureLookup:
    """Make the table of the parcels, on the cells of ``lookup``.

    Its one row holds 1 + the index in `NUMBERS`. It covers all cells, so that any voxel that a user
    adds to the cortex gets a parcel.
    """
    step = min(axis.step for axis in tissues.axes)
    nodes = coarsen(tissues.axes, 2 * step)
    in_mni = transform.apply(np.moveaxis(node_positions(nodes, to_scanner[:3]), 0, -1))
    points = Raster(np.moveaxis(in_mni, -1, 0)[::-1], nodes).on(tissues.axes).values
    parcels = load_template().parcels[nearest_nodes(FINE_AXES, points)]

    cortex, white = tissues.share_of("cortex"), tissues.share_of("white")
    depth = Raster(white, tissues.axes).blurred(_DEPTH_BLUR * step).values
    conductance = (white + _CORTEX_CONDUCTANCE * cortex**2) * (1 - depth) ** _DEPTH_POWER
    cells = np.flatnonzero(conductance > _LEAST_CONDUCTANCE)
    before, mass = parcels.take(cells), cortex.take(cells)
    probabilities = _diffused(before, cells, conductance)
    # Diffusion wears the small parcels down, so each is scaled back to the volume that it had.
    scale = np.bincount(before, mass, _WIDTH) / (mass @ probabilities + 1e-6)
    probabilities *= scale.astype(np.float32)
    parcels.flat[cells] = best = probabilities.argmax(axis=1)

    leads = np.ones(parcels.shape, np.uint8)
    leads.flat[cells] = 1 + 254 * mass * probabilities[np.arange(len(cells)), best].clip(0, 1)
    return replace(lookup, codes=parcels[None] + np.uint8(1), leads=leads[None])


def _diffused(parcels: Labels, cells: Integers, conductance: Floats) -> Floats:
    """Diffuse the ``parcels`` of some cells among them, and return their probabilities."""
    rows = np.zeros(np.add(conductance.shape, 2), np.uint32)
    padded = tuple(index + 1 for index in np.unravel_index(cells, conductance.shape))
    at = np.asarray(np.ravel_multi_index(padded, rows.shape))
    rows.flat[at] = np.arange(1, len(cells) + 1)  # Row 0 stands for all other cells.
    strides = np.array(rows.strides) // rows.itemsize
    neighbours = rows.take(at[:, None] + np.r_[strides, -strides])
    own = np.r_[np.float32(0), conductance.take(cells)]
    weights = own.take(neighbours)
    probabilities = np.zeros((2, len(own), _WIDTH), np.float32)
    probabilities[0, np.arange(1, len(own)), parcels] = 1
    for sweep in range(_SWEEPS):
        _sweep(probabilities[sweep % 2], neighbours, weights, probabilities[1 - sweep % 2])
    return np.asarray(probabilities[_SWEEPS % 2, 1:])


@kernel
def _sweep(old: Floats, neighbours: Integers, weights: Floats, new: Floats) -> None:
    """Replace each row but the first by the weighted mean of itself and its six neighbours."""
    inertia = np.float32(_INERTIA)
    for n in range(len(neighbours)):
        a, b, c = neighbours[n, 0], neighbours[n, 1], neighbours[n, 2]
        d, e, f = neighbours[n, 3], neighbours[n, 4], neighbours[n, 5]
        p, q, r = weights[n, 0], weights[n, 1], weights[n, 2]
        s, t, u = weights[n, 3], weights[n, 4], weights[n, 5]
        scale = np.float32(1) / (inertia + p + q + r + s + t + u)
        for k in range(old.shape[1]):
            total = inertia * old[n + 1, k] + p * old[a, k] + q * old[b, k] + r * old[c, k]
            new[n + 1, k] = scale * (total + s * old[d, k] + t * old[e, k] + u * old[f, k])
