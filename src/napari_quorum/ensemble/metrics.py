"""An ensemble's figures, under the abbreviations of Al-Taie, Hahn and Linsen 2015."""

import math
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Mask
from napari_quorum.ensemble.diversity import HEALTHY, NON_DIVERSE, UNHEALTHY
from napari_quorum.ensemble.tally import Tally

METRIC_NAMES = {
    "N": "Voxels in the mask",
    "D": "Mean diversity",
    "NDA": "Non-diverse area",
    "DA": "Diverse area",
    "HDA": "Healthy diverse area",
    "UDA": "Unhealthy diverse area",
    "NDR": "Non-diverse ratio",
    "DR": "Diverse ratio",
    "HDR": "Healthy diverse ratio",
    "UDR": "Unhealthy diverse ratio",
    "DD": "Diversity density",
    "HDD": "Healthy diversity density",
    "UDD": "Unhealthy diversity density",
    "ties": "Voxels with a tied vote",
}


class ClassVolume(NamedTuple):
    """A class's size in the consensus, with the least and the most that a member gives it."""

    voxels: int
    low_voxels: int
    high_voxels: int
    ml: float
    """NaN where the voxel size is not known, as are the next two."""
    low_ml: float
    high_ml: float


def areas(tally: Tally, theta: float) -> dict[str, Mask]:
    """Which patterns lie in each area, by the stem of the area's abbreviations."""
    regions = tally.regions(theta)
    return {
        "ND": regions == NON_DIVERSE,
        "D": regions != NON_DIVERSE,
        "HD": regions == HEALTHY,
        "UD": regions == UNHEALTHY,
    }


def ratio(part: float, whole: float) -> float:
    """``part / whole``, or NaN, for undefined, where the whole is empty."""
    return float(part / whole) if whole else math.nan


def diversity_metrics(tally: Tally, theta: float) -> dict[str, float]:
    """The figures of `METRIC_NAMES`. Areas are in voxels, and ratios in 0..1."""
    n = int(tally.counts.sum()) + sum(tally.corrected)
    mass = tally.counts * tally.diversity.astype(float)
    tied = (tally.shares == tally.shares.max(axis=1, keepdims=True)).sum(axis=1) > 1
    figures = {"N": n, "D": ratio(mass.sum(), n), "ties": int(tally.counts[tied].sum())}
    for stem, rows in areas(tally, theta).items():
        area = int(tally.counts[rows].sum())
        figures[f"{stem}A"] = area
        figures[f"{stem}R"] = ratio(area, n)
        figures[f"{stem}D"] = ratio(mass[rows].sum(), area)
    corrected = {"corrected": sum(tally.corrected)} if tally.corrected else {}
    return {key: figures[key] for key in METRIC_NAMES} | corrected


def class_volumes(tally: Tally, voxel_ml: float | None) -> list[ClassVolume]:
    """The volumes of classes 1..c."""
    members = np.array([tally.class_sizes(votes) for votes in tally.votes.T])
    sizes = np.stack([tally.class_sizes(tally.winners), members.min(0), members.max(0)], axis=1)
    ml = sizes * (math.nan if voxel_ml is None else voxel_ml)
    return [ClassVolume(*a, *b) for a, b in zip(sizes.tolist(), ml.tolist(), strict=True)]
