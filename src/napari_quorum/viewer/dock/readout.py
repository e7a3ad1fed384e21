"""The probe: what the ensemble says about the voxel under the cursor."""

from collections.abc import Mapping
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_quorum.viewer.dock.section import SMALL_TEXT
from napari_quorum.viewer.scene.looks import member_title
from napari_quorum.viewer.state.probe import Probe, probe_voxel
from napari_quorum.viewer.widgets.background import Background, plain_label
from napari_quorum.viewer.widgets.layout import listen
from napari_quorum.viewer.workspace import Workspace

_LINES = 5


def describe(probe: Probe | None, titles: Mapping[str, str]) -> str:
    """A probe in a few lines, with the members under their ``titles``."""
    if probe is None:
        return "Point at a voxel to see each member's vote."
    place = f"Voxel {', '.join(map(str, probe.voxel))}"
    if probe.scanner is not None:
        place += f" · RAS {', '.join(f'{mm + 0:.1f}' for mm in probe.scanner)} mm"
    if probe.region == "outside":
        return f"{place}\nOutside the mask"
    lines = [
        place,
        f"{probe.region} · D {probe.diversity:.3f} · uncertainty {probe.uncertainty:.2f}",
    ]
    for name, share in probe.shares.items():
        voters = ", ".join(titles[member] for member, vote in probe.votes.items() if vote == name)
        lines.append(f"{name}, {share:.0%}: {voters}")
    return "\n".join(lines)


class Readout(QWidget):
    """A few lines of fixed height, so that the pages above do not jump."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._background = workspace, Background()
        self.text = plain_label(describe(None, {}))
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
        show = partial(self._show, {name: member_title(result, name) for name in result.members})
        if result.is_lazy:
            self._background.start("", lambda _: probe_voxel(result, voxel), show)
        else:
            show(probe_voxel(result, voxel))

    def _show(self, titles: Mapping[str, str], probe: Probe | None) -> None:
        self.text.setText(describe(probe, titles))
