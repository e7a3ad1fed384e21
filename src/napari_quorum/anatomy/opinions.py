"""Combine the two opinions on the anatomy: the learned prior's and the warped atlas's."""

from dataclasses import replace

import numpy as np

from napari_quorum.anatomy import atlas, networks
from napari_quorum.anatomy.learned_prior import LearnedPrior
from napari_quorum.anatomy.structures import NUCLEI
from napari_quorum.anatomy.warping import AtlasFit
from napari_quorum.core.arrays import Floats, Integers

WARPS = ("affine", "coarse", "fine")

_SHARED = (*NUCLEI, "white", "brainstem")
"""The classes whose borders with each other hardly show in a scan. There, the two opinions have
equal weight. The atlas has none at any other border, because it cannot follow disease."""
_IN_PRIOR = [networks.CLASSES.index(name) for name in _SHARED]
_IN_ATLAS = atlas.table(*([name] for name in _SHARED))
_NEAR = 0.01
"""A cell is near a nucleus if the learned prior gives one this probability."""


def deep_cells(prior: LearnedPrior) -> Integers:
    """Find the flat indices of the cells in and around the nuclei, where the atlas has a weight."""
    return np.flatnonzero(prior.of_classes(NUCLEI) > _NEAR)


def combined(prior: LearnedPrior, fit: AtlasFit, warp: str, cells: Integers) -> Floats:
    """Compute the probabilities of the prior's classes at some cells, (classes, n).

    ``warp`` is one of `WARPS`, and says how closely the atlas is registered.
    """
    own, axes = fit.warp, prior.image.axes
    own = replace(own, coarse=None if warp == "affine" else own.coarse)
    points = own.points(axes)
    if warp == "fine":
        own.refine(points, axes)
    theirs = _IN_ATLAS @ fit.atlas.at(points.reshape(3, -1).take(cells, axis=1))
    p = prior.probabilities.reshape(len(networks.CLASSES), -1).take(cells, axis=1)
    ours = p[_IN_PRIOR]
    mixed = ours + theirs
    p[_IN_PRIOR] = mixed * (ours.sum(axis=0) / (mixed.sum(axis=0) + 1e-9))
    return p
