"""The colours of classes and of diversity, for the viewer, charts and saved pictures."""

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import CORRECTED, HEALTHY, NON_DIVERSE, UNHEALTHY

CLASS_COLORS = (
    *("#7b52ab", "#2fa37c", "#f0dfa8", "#e08fc0", "#8c5a2b", "#a6d854", "#17616e", "#c9c9c9"),
    *("#d99a3d", "#7a1f5c", "#9be3d2", "#6b7a1e", "#c3b1f0", "#5f5f6b", "#f7b59b", "#1e5c24"),
)
"""Class i has the colour at index i − 1. Pure blue and red are kept for the regions. The first
three colours go from dark to light, so that colour-blind readers can tell them apart."""

REGION_COLORS = {
    NON_DIVERSE: "#000000",
    HEALTHY: "#0050ff",
    UNHEALTHY: "#ff0000",
    CORRECTED: "#00e5ff",
}
"""By region code: the categorical map of Al-Taie et al. 2015, and cyan for corrected voxels."""

OUTLIER_COLOR = "#ff8a00"
ANSWER_COLORS = ("#00e5ff", "#ffb000")
"""For the outlines of the two answers at a place. Both show on any grey."""

NEUTRAL = "#8a8f98"
"""The colour of agreement in charts, where black would be invisible on a dark theme."""

HEALTHY_RAMP = ("#0018a8", "#8fd3ff")
"""The first and last colour of the continuous map for mild disagreement, 0 < D < θ."""

UNHEALTHY_RAMP = ("#ff0000", "#ffff00")
"""The first and last colour of the continuous map for strong disagreement, θ ≤ D ≤ 1."""

REGION_WORDS = {
    NON_DIVERSE: "agreement",
    HEALTHY: "mild disagreement",
    UNHEALTHY: "strong disagreement",
    CORRECTED: "corrected",
}
"""The regions' names for users. On a patient's scan, the paper's words "healthy" and "unhealthy"
could be mistaken for a diagnosis."""


def rgba(color: str) -> Floats:
    """Convert "#rrggbb" to red, green, blue and alpha, each from 0 to 1."""
    return np.array([channel / 255 for channel in (*bytes.fromhex(color[1:]), 255)])


def blend(ramp: tuple[str, str], position: Floats) -> Floats:
    """The RGBA colours, (..., 4), at positions from 0 to 1 between the two colours of a ramp."""
    start, end = map(rgba, ramp)
    colors: Floats = start + np.clip(position, 0, 1)[..., None] * (end - start)
    return colors


def diversity_colors(diversity: Floats, theta: float) -> Floats:
    """The RGBA colour, (..., 4), of each D in the continuous map. D = 0 is transparent black."""
    colors = np.where(
        (diversity >= np.float32(theta))[..., None],
        blend(UNHEALTHY_RAMP, (diversity - theta) / ((1 - theta) or 1)),
        blend(HEALTHY_RAMP, diversity / theta),
    )
    colors[diversity == 0] = 0
    return colors
