"""Register the MNI template to a segmented brain: by landmarks, affinely, and then by demons.

The template is the fixed image. So the displacements are held in MNI space, and an image moves into
that space without an inversion.
"""

from functools import cache

import numpy as np

from napari_quorum.anatomy.structures import WM
from napari_quorum.core.arrays import Floats, Mask
from napari_quorum.core.axes import Axes, Axis, coarsen, node_positions
from napari_quorum.mni.template import AXES, load_template
from napari_quorum.mni.tissues import Tissues
from napari_quorum.registration.affine import improve
from napari_quorum.registration.demons import Schedule, demons
from napari_quorum.registration.displacement import DisplacementField
from napari_quorum.registration.folds import unfolded
from napari_quorum.registration.raster import Raster, nearest_nodes
from napari_quorum.registration.transform import Transform

_AFFINE_STEPS, _AFFINE_POINTS_MM, _AFFINE_BLUR_MM = 8, 8, 4
_LEVELS = (
    (4, 2.5, Schedule(12, 8, fluid=7, elastic=3.5, damping=0.02, momentum=0.7, step=2.5)),
    (2, 1.0, Schedule(8, 4, fluid=3.5, elastic=1.6, damping=0.02, momentum=0.7, step=2.5)),
)
"""The distance in mm between the points that are compared, σ of the images' blur, and the rest."""
_MARGIN_MM, _NEAR = 3, 0.005
"""A point is compared if the template's brain, blurred by this σ, is at least so bright there."""
_EDGE_BLUR_MM, _CUT_WM = 6, 0.22
"""A brain's surface is cortex. Where this fraction of the mask nearby is WM, the brain was cut."""


def register(tissues: Tissues, to_scanner: Floats) -> Transform:
    """Find the transform from the scan to MNI space. ``to_scanner`` is for the tissues' axes."""
    affine, size = _match_landmarks(tissues.landmarks())
    # With the head at the template's size, the same blurs suit an infant and an adult.
    axes = tuple(Axis(axis.first / size, axis.step / size, axis.size) for axis in tissues.axes)
    images, is_unknown = Raster(tissues.paint().values, axes), _unknown(tissues, axes)
    affine = _register_affinely(images, is_unknown, affine)

    shift = None
    for step, sigma, schedule in _LEVELS:
        fixed, weight = _template_at(step, sigma)
        moving = _blurred(images, is_unknown, sigma)
        moving.values[:, is_unknown] = np.nan
        nodes = coarsen(fixed.axes, schedule.nodes)
        start = node_positions(fixed.axes, affine)
        if shift is not None:
            start += shift.on(fixed.axes).values
        further = demons(fixed, weight, moving, start, schedule)
        shift = further if shift is None else Raster(shift.on(nodes).values + further.values, nodes)
    assert shift is not None
    return _as_transform(affine, unfolded(shift, affine[:, :3]), to_scanner * [size, size, size, 1])


def _match_landmarks(found: Floats) -> tuple[Floats, float]:
    """Find the head's size, and the rigid map, (3, 4), from the template to the head at size 1.

    This is a weighted Procrustes fit, so the header's axes may be wrong. A structure that the scan
    shows only in part has little weight.
    """
    wanted = load_template().landmarks
    ratio = found[:, 3] / wanted[:, 3]
    weight = np.minimum(ratio / (np.median(ratio) + 1e-9), 1) ** 2 * np.cbrt(wanted[:, 3]) + 1e-9
    middles = [np.average(each[:, :3], axis=0, weights=weight) for each in (found, wanted)]
    ours, theirs = found[:, :3] - middles[0], wanted[:, :3] - middles[1]
    u, _, v = np.linalg.svd(ours.T * weight @ theirs)
    turn = u * [1, 1, np.linalg.det(u @ v)] @ v
    size = float(np.sqrt(weight @ np.square(ours).sum(1) / (weight @ np.square(theirs).sum(1))))
    size = size or 1  # A mask may have left no GM.
    return np.c_[turn, middles[0] / size - turn @ middles[1]], size


def _unknown(tissues: Tissues, axes: Axes) -> Mask:
    """Find the cells that may be brain although they have no label.

    They lie beyond the field of view, or beyond a cut through the brain, as from a wrong mask or a
    zero fill. If they counted as empty, the whole template would be squeezed into what is left.
    """
    inside = tissues.shares.sum(axis=0)
    both = Raster(np.stack([inside, tissues.shares[WM - 1]]), axes)
    mask, white = both.on(coarsen(axes, _EDGE_BLUR_MM), _EDGE_BLUR_MM).values
    is_cut = Raster(white - _CUT_WM * mask, coarsen(axes, _EDGE_BLUR_MM)).on(axes).values >= 0
    is_unknown: Mask = ~tissues.in_view | (is_cut & (inside < 0.5))
    # A point beyond the cells reads the outermost one.
    is_unknown[[0, -1]] = is_unknown[:, [0, -1]] = is_unknown[:, :, [0, -1]] = True
    return is_unknown


def _blurred(images: Raster, is_unknown: Mask, sigma: float) -> Raster:
    """Blur only the known cells, so that the images do not darken towards a cut."""
    known = (~is_unknown).astype(np.float32)
    weight = Raster(known, images.axes).blurred(sigma).values + 1e-6
    return Raster(
        Raster(images.values * known, images.axes).blurred(sigma)[0] / weight, images.axes
    )


def _register_affinely(images: Raster, is_unknown: Mask, affine: Floats) -> Floats:
    fixed, weight = _template_at(_AFFINE_POINTS_MM, _AFFINE_BLUR_MM)
    points = node_positions(fixed.axes)[:, weight > 0]
    points, values = np.vstack([points, np.ones_like(points[0])]), fixed.values[0, weight > 0]
    fractions = np.stack([values, 1 - values])
    image = _blurred(Raster(images.values[0], images.axes), is_unknown, _AFFINE_BLUR_MM)
    for _ in range(_AFFINE_STEPS):
        known = ~is_unknown[nearest_nodes(images.axes, affine @ points)]
        if known.any():
            [affine] = improve(image, points[:, known], fractions[:, known], affine[None], "affine")
    return affine


@cache
def _template_at(step: float, sigma: float) -> tuple[Raster, Floats]:
    """Get the blurred images of the template at nodes ``step`` mm apart, and the nodes' weights."""
    images, axes = load_template().images, coarsen(AXES, step)
    near = Raster(images[0], AXES).on(axes, np.hypot(_MARGIN_MM, sigma)).values > _NEAR
    return Raster(images, AXES).on(axes, sigma), near.astype(np.float32)


def _as_transform(affine: Floats, shift: Raster, to_scanner: Floats) -> Transform:
    """Convert a warp between axes in the order superior, anterior, right to scanner mm."""
    to_ras = np.eye(4)[[2, 1, 0, 3]]
    nodes = np.diag([*(axis.step for axis in shift.axes), 1.0])
    nodes[:3, 3] = [axis.first for axis in shift.axes]
    vectors = np.einsum("ij,j...->i...", to_scanner[:3, :3].astype(np.float32), shift.values)
    whole = to_scanner @ np.vstack([affine, (0, 0, 0, 1)]) @ to_ras
    return Transform(whole, DisplacementField(vectors, to_ras @ nodes)).inverse()
