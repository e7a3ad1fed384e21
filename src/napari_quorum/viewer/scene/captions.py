"""The words on the canvas: what a layer shows, and what its colours mean."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from napari_quorum.charts import palette
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.viewer.scene.looks import IN_3D, MEMBER, REGIONS_IN_3D

if TYPE_CHECKING:
    from napari_quorum.viewer.state.result import ResultState

_MOST_NAMED = 5
"""More classes than this fit across the canvas only as numbers."""

_CAPTIONS = {
    "consensus": "Consensus",
    "diversity": "Diversity D",
    "regions": "Diversity by region",
    "uncertainty": "Uncertainty",
    "errors": "Errors of the consensus",
    **dict.fromkeys(IN_3D, f"The {REGIONS_IN_3D} largest unhealthy regions, by D"),
}


def caption_of(view: "ResultState", key: str) -> str:
    """The title of a layer of ``view``. A member's flags go wherever it is shown."""
    if key in _CAPTIONS:
        return _CAPTIONS[key]
    name = view.member if key in ("member", "differences") else key.removeprefix(MEMBER)
    names, left_out = list(view.full.members), "" if name in view.result.members else ", left out"
    title = f"{name} ({names.index(name) + 1} of {len(names)}{left_out})"
    if key == "differences":
        title += f", where it differs from {view.against or 'the consensus'}"
    flags = view.full.members[name].flags
    return f"{title}\nFlagged: {brief(flags)}" if flags else title


def brief(flags: Sequence[str]) -> str:
    """A member's flags on one line."""
    return flags[0] + (f", and {len(flags) - 1} more" if len(flags) > 1 else "")


def legend_of(view: "ResultState", key: str) -> list[tuple[str, str]]:
    """Words and a colour for each region or class of a layer."""
    if key in ("diversity", "regions"):
        blue = palette.HEALTHY_RAMP[1] if key == "diversity" else palette.REGION_COLORS[HEALTHY]
        return [("healthy: D < θ", blue), ("unhealthy: D ≥ θ", palette.REGION_COLORS[UNHEALTHY])]
    if key in ("uncertainty", "errors", *IN_3D):
        return []
    names = view.result.class_names
    if len(names) > _MOST_NAMED:
        names = tuple(str(label) for label in range(1, len(names) + 1))
    return list(zip(names, palette.CLASS_COLORS, strict=False))
