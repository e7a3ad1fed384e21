"""The words on the canvas: what is shown, what its colours mean, and which side is which."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from napari.components import ViewerModel
from napari.components.overlays import TextOverlay

from napari_quorum.anatomy.structures import KINDS
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.looks import DEEP, MEMBER, MODEL, MOSAIC
from napari_quorum.viewer.scene.placement import GRID
from napari_quorum.viewer.scene.slices import directions

if TYPE_CHECKING:
    from napari_quorum.viewer.state.fixing import FixingState

Legend = list[tuple[str, str]]
"""Words and a colour for each line."""

_SIDES = ("SI", "AP", "RL")
"""The low and the high end of each axis of the viewer."""
_STRONG = ("strong disagreement", palette.REGION_COLORS[UNHEALTHY])
_CAPTIONS = {
    "consensus": "Consensus",
    "diversity": "Disagreement (D)",
    "regions": "Disagreement, mild or strong",
    "uncertainty": "Uncertainty",
    "structures": "Structures",
    "errors": "Errors of the consensus",
    MOSAIC: "",
    MODEL: "",
}
_LEGENDS = {
    "diversity": [("mild disagreement", palette.HEALTHY_RAMP[1]), _STRONG],
    "regions": [("mild disagreement", palette.REGION_COLORS[HEALTHY]), _STRONG],
    "place": [("place", colormaps.MARKS["place"])],
    "doubt": [_STRONG],
    "mask edge": [("edge of the mask", colormaps.MARKS["mask edge"])],
    "outliers": [("fits no tissue", colormaps.MARKS["outliers"])],
    "corrections": [("corrected", colormaps.MARKS["corrections"])],
    MODEL: [("doubtful places", _STRONG[1])],
}


def member_caption(state: "FixingState", name: str) -> str:
    """A member's name, with what sets it apart."""
    remarks = ["flagged"] * bool(state.full.members[name].flags)
    remarks += ["left out"] * (name not in state.result.members)
    return f"{name} ({', '.join(remarks)})" if remarks else name


def caption_of(state: "FixingState", keys: Sequence[str]) -> str:
    """What some layers show, and which place is outlined."""
    lines = [_title(state, keys)]
    if (place := state.place) is not None and MOSAIC not in keys:
        index, size = state.place_index, f", {place.ml:.1f} mL disputed" if place.ml > 0 else ""
        count = "" if index is None else f"Place {index + 1} of {len(state.tour or ())}: "
        lines.append(f"{count}{place.name}{size}")
    return "\n".join(filter(None, lines))


def _title(state: "FixingState", keys: Sequence[str]) -> str:
    """That of the topmost layer that has one. A member's assumptions and flags go with it."""
    for key in reversed(keys):
        if key == "fractions":
            return f"Fraction of {state.result.class_names[state.tissue]}"
        if key == "consensus" and "doubt" in keys:
            return ""
        if key in _CAPTIONS:
            return _CAPTIONS[key]
        if key in ("member", "differences") or key.startswith(MEMBER):
            name = key.removeprefix(MEMBER) if key.startswith(MEMBER) else state.member
            names, member = list(state.full.members), state.full.members[name]
            left_out = "" if name in state.result.members else ", left out"
            title = f"{name} ({names.index(name) + 1} of {len(names)}{left_out})"
            if key == "differences":
                title += f", where it differs from {state.against or 'the consensus'}"
            title += f"\nAssumes {member.assumes}" if member.assumes else ""
            return f"{title}\nFlagged: {brief(member.flags)}" if member.flags else title
    return ""


def brief(flags: Sequence[str]) -> str:
    """A member's flags on one line."""
    return flags[0] + (f", and {len(flags) - 1} more" if len(flags) > 1 else "")


def legend_of(state: "FixingState", keys: Sequence[str]) -> Legend:
    """The colours of some layers."""
    classes = list(zip(state.result.class_names, palette.CLASS_COLORS, strict=False))
    has_classes = ("consensus", "member", "differences")
    legends = (
        classes if key in has_classes or MEMBER in key else _LEGENDS.get(key, []) for key in keys
    )
    entries = [entry for legend in legends for entry in legend]
    if MOSAIC in keys:
        return classes
    if state.result.anatomy and {"structures", MODEL} & set(keys):
        kinds = [KINDS[name].structure for name in (DEEP if MODEL in keys else KINDS)]
        entries[:0] = [(kind.title, f"#{bytes(kind.colour).hex()}") for kind in kinds]
    return list(dict.fromkeys(entries))


def sides_of(viewer: ViewerModel, axes: Sequence[int] | None = None) -> list[str]:
    """The letters of the left, right, top and bottom edge; empty where the sides are not known.

    They are those of a slice with the viewer's ``axes``, or else of the canvas.
    """
    dims, camera = viewer.dims, viewer.scene.camera
    grids = [layer.metadata[GRID] for layer in viewer.layers if GRID in layer.metadata]
    grids = [grid for grid in grids if len(grid.shape) == 3 and grid.affine is not None]
    axes = [axis % dims.ndim - dims.ndim for axis in axes or dims.displayed]
    if not (grids and all(grid.sides_known for grid in grids) and min(axes) >= -3):
        return [""] * 4
    if len(axes) == 2:
        down, right = np.eye(3)[axes] * directions(viewer)[:, None]
    else:
        down = -np.array(camera.up_direction)
        right = np.cross(down, camera.view_direction) * (1 if camera.handedness == "right" else -1)
        down, right = (vector @ np.eye(3)[axes] for vector in (down, right))
    return [_letters(vector) for vector in (-right, right, -down, down)]


def _letters(direction: Floats) -> str:
    axes = (axis for axis in np.argsort(-abs(direction)) if abs(direction[axis]) > 0.5)
    return "".join(_SIDES[axis][int(direction[axis] > 0)] for axis in axes)


def mark_sides(viewer: ViewerModel, sides: Sequence[str]) -> None:
    """Write the letters of the canvas's left and right edge."""
    overlays = viewer.canvas.overlays
    for side, letters in zip(("left", "right"), sides, strict=False):
        name = f"quorum_{side}"
        if letters and name not in overlays:
            overlays[name] = TextOverlay(position=f"middle_{side}", font_size=9, box=False)
        if name in overlays and overlays[name].text != letters:
            overlays[name].text, overlays[name].visible = letters, bool(letters)
