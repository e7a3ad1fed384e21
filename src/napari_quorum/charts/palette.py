"""The colours of classes and of diversity, shared by layers, charts and reports."""

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import CORRECTED, HEALTHY, NON_DIVERSE, UNHEALTHY

CLASS_COLORS = (
    *("#7b52ab", "#2fa37c", "#f0dfa8", "#e08fc0", "#8c5a2b", "#a6d854", "#17616e", "#c9c9c9"),
    *("#d99a3d", "#7a1f5c", "#9be3d2", "#6b7a1e", "#c3b1f0", "#5f5f6b", "#f7b59b", "#1e5c24"),
)
"""Class i has colour i − 1. None is a pure blue or red, which belong to the regions, and the first
three grow lighter, so that colour-blind readers can tell them apart."""

REGION_COLORS = {
    NON_DIVERSE: "#000000",
    HEALTHY: "#0050ff",
    UNHEALTHY: "#ff0000",
    CORRECTED: "#00e5ff",
}
"""The categorical map of Al-Taie 2015, by region code, and what a user has corrected."""

NEUTRAL = "#8a8f98"
"""For the non-diverse area in charts, where black would vanish on a dark theme."""

HEALTHY_RAMP = ("#0018a8", "#8fd3ff")
"""The continuous map from D just above 0 to just below θ."""

UNHEALTHY_RAMP = ("#ff0000", "#ffff00")
"""The continuous map from D = θ to 1."""


REGION_WORDS = {
    NON_DIVERSE: "agreement",
    HEALTHY: "mild disagreement",
    UNHEALTHY: "strong disagreement",
    CORRECTED: "corrected",
}
"""On a patient's scan, the paper's "healthy" and "unhealthy" would read as pathology."""


def rgba(color: str) -> Floats:
    """Red, green, blue and alpha in 0..1, from "#rrggbb"."""
    return np.array([channel / 255 for channel in (*bytes.fromhex(color[1:]), 255)])


def blend(ramp: tuple[str, str], position: Floats) -> Floats:
    """(..., 4): the colours at positions in 0..1 along a ramp."""
    start, end = map(rgba, ramp)
    colors: Floats = start + np.clip(position, 0, 1)[..., None] * (end - start)
    return colors


def diversity_colors(diversity: Floats, theta: float) -> Floats:
    """(..., 4): the continuous map's colour for each D. It is transparent black where D is 0."""
    colors = np.where(
        (diversity >= np.float32(theta))[..., None],
        blend(UNHEALTHY_RAMP, (diversity - theta) / ((1 - theta) or 1)),
        blend(HEALTHY_RAMP, diversity / theta),
    )
    colors[diversity == 0] = 0
    return colors
