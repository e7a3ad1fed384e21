"""The point-wise diversity D and its three regions (Al-Taie, Hahn and Linsen 2015)."""

import math

import numpy as np

from napari_quorum.core.arrays import Floats, Labels, Mask

OUTSIDE, NON_DIVERSE, HEALTHY, UNHEALTHY, CORRECTED = range(5)
REGION_NAMES = ("outside", "non-diverse", "healthy", "unhealthy", "corrected")


def max_entropy(n_classes: int) -> float:
    """log₂ c. Masks with one class still have two answers: the class and the background."""
    return math.log2(max(n_classes, 2))


def diversity_of(shares: Floats, n_classes: int) -> Floats:
    """D = −Σ P log₂ P / log₂ c along the last axis, as float32.

    Votes for the background are one answer more than c, so D is capped at 1.
    """
    logs = np.log2(shares, where=shares > 0, out=np.zeros_like(shares))
    entropy = np.abs((shares * logs).sum(axis=-1))
    capped: Floats = np.minimum(entropy / max_entropy(n_classes), 1).astype(np.float32)
    return capped


def theta_for(agreement: float, n_classes: int) -> float:
    """The D of a voxel where a share ``agreement`` votes for one class and the rest for another."""
    return float(diversity_of(np.array([agreement, 1 - agreement]), n_classes))


def regions_of(diversity: Floats, inside: Mask, theta: float) -> Labels:
    """The region of each voxel. θ is compared in float32, as D is stored."""
    regions: Labels = inside.astype(np.uint8)
    regions += diversity > 0
    regions += diversity >= np.float32(theta)
    return regions
