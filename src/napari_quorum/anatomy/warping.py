"""Register the atlas to a scan, as a second opinion beside the learned prior.

The prior gives the affine registration, the mask and each class's brightness. The warp itself
follows only the scan's intensities, so it does not copy the prior's mistakes inside the brain.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy import networks
from napari_quorum.anatomy.atlas import CLASSES, INSIDE, PARTS, VENTRICLES_ML, Atlas, Warp, table
from napari_quorum.anatomy.intensities import Intensities
from napari_quorum.anatomy.learned_prior import LearnedPrior, centroid
from napari_quorum.anatomy.structures import CSF, GM, KINDS, NUCLEI, WM, of_tissue
from napari_quorum.core.arrays import Floats, Mask
from napari_quorum.core.axes import coarsen, node_positions
from napari_quorum.registration.affine import improve
from napari_quorum.registration.demons import Schedule, demons
from napari_quorum.registration.raster import Raster

DEEP = (*of_tissue(CSF)[1:], *NUCLEI, "brainstem")
"""The classes around which the atlas is warped finely."""

_AFFINE_LEVELS = {"csf": 0.5, "ventricle": 0.7, "missing": 1, "lesion": 1.4, "white": 1.4}
"""The affine registration sees an image with these values for the prior's classes, and 1 for the
others. It so has one contrast, and the skull's cavity stands out."""
_AFFINE_GROUPS = table(
    ["csf"], of_tissue(CSF)[1:], of_tissue(GM), of_tissue(WM), set(CLASSES) - {*INSIDE, *PARTS}
)
_AFFINE_STEPS, _POINTS_APART_MM = 10, 8

_COARSE = Schedule(11, nodes=8, fluid=7.5, elastic=3.7, damping=0.03, tolerance=0.25)
_FINE = Schedule(8, nodes=4, fluid=2.6, elastic=1.8, damping=0.035, tolerance=0.3)
_TISSUE_SPAN = 0.7
"""The schedules suit images that are scaled so that the three tissues span this range."""


class AtlasFit(NamedTuple):
    """The atlas that suits a scan's ventricles, and its warp from the mm of the learned prior."""

    atlas: Atlas
    warp: Warp
    explained: float
    """The fraction of the variance inside the brain that the warped atlas explains, at 4 mm."""

    @property
    def stretch(self) -> Floats:
        """(3, 3): how the atlas is turned and stretched into the scan."""
        return np.linalg.inv(self.warp.affine[:, :3])

    @property
    def turn(self) -> float:
        """The angle in degrees between the head and the scan's axes."""
        u, _, v = np.linalg.svd(self.stretch)
        return float(np.degrees(np.arccos(np.clip((np.trace(u @ v) - 1) / 2, -1, 1))))


def fit_atlas(prior: LearnedPrior, intensities: Intensities, usable: Mask) -> AtlasFit:
    """Register the atlas at the ``usable`` cells of the prior."""
    ventricles_ml = prior.of_classes(["ventricle"]).sum() * networks.CLOSE_MM**3 / 1000
    atlas = Atlas.load(min(VENTRICLES_ML, key=lambda ml: abs(np.log(ventricles_ml / ml + 0.01))))
    warp = Warp(_register_affinely(atlas, prior))
    image, brightness = in_one_scale(prior, intensities)
    weight = usable * (1 - prior.of_classes(["lesion", "missing"]))
    weight = np.maximum(weight, prior.of_classes(["background"]))

    axes = coarsen(image.axes, 4)
    both = Raster(np.stack([image.values, weight]), image.axes).on(axes, 1.6).values
    painted, start = atlas.paint_coarse(brightness), warp.points(axes)
    moving = Raster(painted.values[None], painted.axes)
    warp = replace(warp, coarse=demons(Raster(both[:1], axes), both[1], moving, start, _COARSE))
    points = warp.points(axes)
    inner = both[1] * (atlas.smoothed(INSIDE, 3).at(points)[0] > 0.98)
    explained = _explained(both[0], painted.at(points)[0], inner)

    deep = atlas.smoothed(DEEP, 4)
    box = warp.box_around(deep, 0.05, image.axes)
    values, axes = image.cut(box)
    start = warp.points(axes)
    taper = (25 * deep.at(start)[0] - 0.25).clip(0, 1)  # the fine warp fades out around the box
    painted = atlas.paint(brightness, deep)
    moving = Raster(painted.values[None], painted.axes)
    shift = demons(Raster(values[None], axes), taper * weight[box], moving, start, _FINE)
    warp = replace(warp, fine=Raster(shift.on(axes).values * taper, axes))
    return AtlasFit(atlas, warp, explained)


def _register_affinely(atlas: Atlas, prior: LearnedPrior) -> Floats:
    """Find the affine, (3, 4), from the prior's mm to the atlas's."""
    levels = [0] + [_AFFINE_LEVELS.get(name, 1) for name in networks.CLASSES[1:]]
    sparse = prior.probabilities[:, ::2, ::2, ::2]
    axes = prior.image.cut([slice(None, None, 2)] * 3).axes
    image = Raster(np.einsum("k,k...->...", np.array(levels, np.float32), sparse), axes).blurred(3)
    points, fractions, center = _atlas_points(atlas)
    up, front = prior.directions
    u, _, v = np.linalg.svd(np.column_stack([up, front, np.cross(up, front)]))
    turn = u @ v
    affine = np.c_[turn, centroid(Raster(1 - sparse[0], axes)) - turn @ center][None]
    for _ in range(_AFFINE_STEPS):
        affine = improve(image, points, fractions, affine, "affine")
    return np.linalg.inv(np.vstack([affine[0], (0, 0, 0, 1)]))[:3]


@cache
def _atlas_points(atlas: Atlas) -> tuple[Floats, Floats, Floats]:
    """Get points in and near the skull, (4, n), their `_AFFINE_GROUPS`, and the skull's centre."""
    inside = atlas.smoothed(INSIDE, 0)
    axes = coarsen(inside.axes, _POINTS_APART_MM)
    near = inside.on(axes, 7).values > 0.05
    points = np.vstack([node_positions(axes)[:, near], np.ones(near.sum(), np.float32)])
    fractions = atlas.paint_coarse(_AFFINE_GROUPS).on(axes, 3).values[:, near]
    return points, fractions, centroid(inside)


def in_one_scale(prior: LearnedPrior, intensities: Intensities) -> tuple[Raster, Floats]:
    """Get the corrected image, and the brightness of each class of the atlas.

    All that lies outside the skull's cavity gets the brightness of the outer CSF in both, because
    the scalp varies far more between people than the brain does.
    """
    means = dict(zip(networks.CLASSES, intensities.means, strict=True))
    csf, grey, white = centers = intensities.centers["ventricles"]
    means |= dict.fromkeys(of_tissue(CSF)[1:], csf)
    brightness = [means[name] for name in KINDS] + [means["csf"]] * (len(CLASSES) - len(KINDS))
    brightness[-len(PARTS) :] = [grey + (white - grey) * part for part in PARTS.values()]
    values, axes = intensities.corrected(prior.image)
    outside = prior.of_classes(["background"])
    values = np.minimum(values, 1.2 * centers.max()) * (1 - outside) + means["csf"] * outside
    unit = max(np.ptp(centers) / _TISSUE_SPAN, 0.4 * centers.max(), 1e-3)
    image = Raster((values / unit).astype(np.float32), axes)
    return image, np.divide(brightness, unit).astype(np.float32)


def _explained(seen: Floats, painted: Floats, weight: Floats) -> float:
    """Compute the squared weighted correlation of two images."""
    (a, both), (_, b) = np.cov(seen.ravel(), painted.ravel(), aweights=weight.ravel() + 1e-9)
    return float(max(both, 0) ** 2 / (a * b + 1e-18))
