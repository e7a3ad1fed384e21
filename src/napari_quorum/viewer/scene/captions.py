"""The text on the canvas: what is shown, what its colours mean, and which side is which."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from napari.components import ViewerModel
from napari.components.overlays import TextOverlay

from napari_quorum.anatomy.parcels import parcel_table
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Floats
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.io.units import SizeUnit, format_number
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.looks import ANSWERS, DEEP, DIVERSITIES, GLOW, MEMBER, MODEL, MOSAIC
from napari_quorum.viewer.scene.placement import GRID
from napari_quorum.viewer.scene.slices import directions

if TYPE_CHECKING:
    from napari_quorum.viewer.state.fixing import FixingState

Legend = list[tuple[str, str]]
"""The text and the colour of each line of a legend."""

_SIDES = ("SI", "AP", "RL")
"""The anatomical letters of the low and the high end of each axis of the viewer."""
_STRONG = ("strong disagreement", palette.REGION_COLORS[UNHEALTHY])
_CAPTIONS = {
    "consensus": "Consensus",
    "diversity": "Disagreement (D)",
    "structure diversity": "Disagreement on the structure",
    "regions": "Disagreement, mild or strong",
    "uncertainty": "Uncertainty",
    "structures": "Structures",
    "parcels": "Parcels of the cortex",
    "errors": "Errors of the consensus",
    ANSWERS: "",
    MOSAIC: "",
    MODEL: "",
}
_LEGENDS = {
    **{key: [("mild disagreement", palette.HEALTHY_RAMP[1]), _STRONG] for key in DIVERSITIES},
    "spread": [("what the brush would change", colormaps.MARKS["spread"])],
    "regions": [("mild disagreement", palette.REGION_COLORS[HEALTHY]), _STRONG],
    "place": [("place", colormaps.MARKS["place"])],
    "doubt": [_STRONG],
    "mask edge": [("edge of the mask", colormaps.MARKS["mask edge"])],
    "outliers": [("outliers", colormaps.MARKS["outliers"])],
    "corrections": [("corrected", colormaps.MARKS["corrections"])],
    GLOW: [("strong disagreement, yellow where it is dense", _STRONG[1])],
}


def member_caption(state: "FixingState", name: str) -> str:
    """Return a member's name, with a note if it is flagged or left out of the vote."""
    remarks = ["flagged"] * bool(state.full.members[name].flags)
    remarks += ["left out"] * (name not in state.result.members)
    return f"{name} ({', '.join(remarks)})" if remarks else name


def caption_of(state: "FixingState", keys: Sequence[str]) -> str:
    """Say what some layers show, and which place is outlined."""
    lines = [_title(state, keys)]
    if (place := state.place) is not None and MOSAIC not in keys:
        index, unit = state.place_index, SizeUnit.of(state.result.grid)
        size = f", {format_number(unit.size(place.voxels))} {unit.name}"
        count = "" if index is None else f"Place {index + 1} of {len(state.tour or ())}: "
        lines.append(f"{count}{place.name}{size}")
    return "\n".join(filter(None, lines))


def _title(state: "FixingState", keys: Sequence[str]) -> str:
    """Return the title of the topmost layer that has one, with a member's assumptions and flags."""
    for key in reversed(keys):
        if key == "fractions":
            return f"Fraction of {state.result.class_names[state.tissue]}"
        if key == "comparison":
            return f"The ensemble on screen, where it differs from {state.compared}"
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
    """Put some flags on one line: the first one, and the number of the others."""
    return flags[0] + (f" ({len(flags) - 1} more)" if len(flags) > 1 else "")


def legend_of(state: "FixingState", keys: Sequence[str]) -> Legend:
    """List the colours of some layers with their meanings."""
    classes = list(zip(state.result.class_names, palette.CLASS_COLORS, strict=False))
    entries: Legend = []
    if ANSWERS in keys and state.place is not None:
        return list(state.outlines.values())
    is_solid = MODEL in keys and GLOW not in keys
    if is_solid:
        entries += [("places to review", _STRONG[1]), *(() if state.result.anatomy else classes)]
    if state.result.anatomy and (is_solid or "structures" in keys):
        kinds = [KINDS[name].structure for name in (DEEP if MODEL in keys else KINDS)]
        entries += [(kind.title, kind.hex_color) for kind in kinds]
    if "parcels" in keys:
        entries += [(one.title, one.hex_color) for one in parcel_table(False).values()]
    for key in keys:
        has_classes = (
            key in ("consensus", "member", "differences", "comparison", MOSAIC) or MEMBER in key
        )
        entries += classes if has_classes else _LEGENDS.get(key, [])
    return list(dict.fromkeys(entries))


def sides_of(viewer: ViewerModel, axes: Sequence[int] | None = None) -> list[str]:
    """Return the anatomical letters of the left, right, top and bottom edge of the canvas.

    With ``axes``, they are for a slice along those axes of the viewer instead. The letters are
    empty if any scan's orientation is unknown.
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
    """Name a direction, such as "L", or "AS" for an oblique one."""
    axes = (axis for axis in np.argsort(-abs(direction)) if abs(direction[axis]) > 0.5)
    return "".join(_SIDES[axis][int(direction[axis] > 0)] for axis in axes)


def mark_sides(viewer: ViewerModel, sides: Sequence[str]) -> None:
    """Write the letters at the left and right edge of the canvas, as napari's text overlays."""
    overlays = viewer.canvas.overlays
    for side, letters in zip(("left", "right"), sides, strict=False):
        name = f"quorum_{side}"
        if letters and name not in overlays:
            overlays[name] = TextOverlay(position=f"middle_{side}", font_size=9, box=False)
        if name in overlays and overlays[name].text != letters:
            overlays[name].text, overlays[name].visible = letters, bool(letters)
