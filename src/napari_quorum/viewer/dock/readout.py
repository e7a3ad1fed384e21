"""The probe: what the ensemble says about the voxel under the cursor."""

from collections.abc import Mapping
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_quorum.charts.palette import REGION_WORDS
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.diversity import REGION_NAMES
from napari_quorum.viewer.scene.looks import member_title
from napari_quorum.viewer.state.probe import Probe, describe_position, probe_voxel
from napari_quorum.viewer.widgets.background import Background, plain_label
from napari_quorum.viewer.widgets.layout import SMALL_TEXT, listen
from napari_quorum.viewer.workspace import Workspace

_LINES = 5
_HINT = "Point at a voxel to see each member's vote."


def describe(probe: Probe | None, grid: Grid, titles: Mapping[str, str]) -> str:
    """A probe in a few lines, with the members under their ``titles``."""
    if probe is None:
        return _HINT
    place = describe_position(grid, probe.voxel)
    if probe.region == "outside":
        return f"{place}\n{'Fits no tissue' if probe.is_outlier else 'Outside the mask'}"
    words = REGION_WORDS[REGION_NAMES.index(probe.region)]
    lines = [place, f"{probe.structure or probe.consensus} · {words} · D {probe.diversity:.2f}"]
    for name, share in probe.shares.items():
        voters = ", ".join(titles[member] for member, vote in probe.votes.items() if vote == name)
        lines.append(f"{name}: {voters}" if share < 1 else f"All members say {name}")
    return "\n".join(lines)


class Readout(QWidget):
    """A few lines of fixed height, so that the pages above do not jump."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._background = workspace, Background()
        self.text = plain_label(_HINT)
        self.text.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.text.setStyleSheet(SMALL_TEXT)
        self.text.ensurePolished()
        self.text.setFixedHeight(_LINES * self.text.fontMetrics().lineSpacing())
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 2, 0, 0)
        layout.addWidget(self.text)
        layout.addWidget(self._background)
        listen(self, workspace.hovered, self.refresh)

    def refresh(self) -> None:
        """Probe the voxel under the cursor."""
        if (view := self._workspace.current) is None:
            return
        result, voxel = view.result, view.layers.placement.voxel_at(view.viewer.cursor.position)
        show = partial(
            self._show, result.grid, {name: member_title(result, name) for name in result.members}
        )
        if result.is_lazy:
            self._background.start("", lambda _: probe_voxel(result, voxel), show)
        else:
            show(probe_voxel(result, voxel))

    def _show(self, grid: Grid, titles: Mapping[str, str], probe: Probe | None) -> None:
        self.text.setText(describe(probe, grid, titles))
