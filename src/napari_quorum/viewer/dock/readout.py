"""The foot of the dock, which says how the members voted at the voxel under the cursor."""

from collections.abc import Mapping

from qtpy.QtWidgets import QWidget

from napari_quorum.charts.palette import REGION_WORDS
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.diversity import REGION_NAMES
from napari_quorum.viewer.scene.looks import member_title
from napari_quorum.viewer.state.probe import (
    Probe,
    compute_atlas,
    describe_mni,
    describe_position,
    lacks_atlas,
    probe_voxel,
)
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.events import listen
from napari_quorum.viewer.widgets.layout import SMALL, Label, fixed_lines, stack
from napari_quorum.viewer.workspace import Workspace

_LINES = 4
_HINT = "Point at a voxel to see each member's vote."


def describe(probe: Probe | None, grid: Grid, titles: Mapping[str, str]) -> str:
    """Put a probe into a few lines of text. ``titles`` gives each member's name on screen."""
    if probe is None:
        return _HINT
    position = describe_position(grid, probe.voxel)
    position += f" · MNI {describe_mni(probe.mni)}" if probe.mni else ""
    if probe.region == "outside":
        return f"{position}\n{'An outlier' if probe.is_outlier else 'Outside the mask'}"
    words = REGION_WORDS[REGION_NAMES.index(probe.region)]
    name = f"{probe.parcel} cortex" if probe.parcel else probe.structure or probe.consensus
    lines = [position, f"{name} · {words} · D {probe.diversity:.2f}"]
    votes = []
    for name, fraction in probe.shares.items():
        voters = ", ".join(titles[member] for member, vote in probe.votes.items() if vote == name)
        votes.append(f"{name}: {voters}" if fraction < 1 else f"All members say {name}")
    return "\n".join([*lines, " · ".join(votes)])


class Readout(QWidget):
    """A few lines of fixed height, so that the pages above do not jump."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._background = workspace, Background()
        self.text = Label(_HINT, SMALL)
        self._registering = Background()
        lines = fixed_lines(_LINES, self.text, self._background, self._registering)
        stack(self, lines, margins=(0, 2, 0, 0))
        listen(self.refresh, workspace.hovered)

    def refresh(self) -> None:
        """Probe the voxel under the cursor."""
        if (view := self._workspace.current) is None:
            return
        result, voxel = view.result, view.layers.placement.voxel_at(view.viewer.cursor.position)
        titles = {name: member_title(result, name) for name in result.members}

        def show(probe: Probe | None) -> None:
            self.text.setText(describe(probe, result.grid, titles))

        if result.is_lazy:
            self._background.start("", lambda _: probe_voxel(result, voxel), show)
        else:
            show(probe_voxel(result, voxel))
        if lacks_atlas(result) and not self._registering.busy:
            self._registering.start("", lambda _: compute_atlas(result), lambda _: self.refresh())
