"""The Run widget, which segments a layer with an ensemble."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, PushButton
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog, QWidget

import napari_quorum as nq
from napari_quorum.core.progress import Progress
from napari_quorum.engine.settings import Settings
from napari_quorum.io.limits import describe_shape
from napari_quorum.store.record import load_settings
from napari_quorum.viewer.reader import result_layers
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.scans import N_CLASSES, LayerData
from napari_quorum.viewer.state.steps import Steps
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.events import Delay, listen
from napari_quorum.viewer.widgets.forms import SettingsForm
from napari_quorum.viewer.widgets.inputs import Inputs, InputsForm
from napari_quorum.viewer.widgets.layout import row, scrolling, stack
from napari_quorum.viewer.widgets.opening import Opener
from napari_quorum.viewer.widgets.preview import Preview
from napari_quorum.viewer.workspace import Workspace

_MODE_MS = 250
"""How long the form must be left alone before the widget says which mode a run would take."""


class RunWidget(QWidget):
    """Chooses layers and settings, and segments in a worker."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace = Workspace.of(napari_viewer)
        self.background, self.compiling = Background(show_bar=True), Background()
        self.previewing, self.mode = Background(), Background()
        self.opener = Opener(workspace, self)
        self.inputs, self.form = InputsForm(workspace, self.background), SettingsForm()
        self.load = PushButton(text="Use a saved run's settings…")
        self.preview = CheckBox(text="Preview the slice on screen")
        self.run_button, self.cancel_button = PushButton(text="Run"), PushButton(text="Cancel")
        self._preview = Preview(workspace, self.previewing)
        self._mode_soon = Delay(self, _MODE_MS, self._choose_mode)
        self._running_on: int | None = None
        """The id of the layer that is being segmented."""
        self._sample_classes: int | None = None
        forms = scrolling(self.inputs, self.form, self.load)
        messages = self.compiling, self.mode, self.previewing, self.background
        buttons = row(self.run_button, self.cancel_button, stretch=(2, 1))
        stack(self, self.opener, forms, *messages, self.preview, buttons, margins=(4, 4, 4, 4))

        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self.inputs.brain.clicked.connect(self._find_brain)
        self.load.clicked.connect(self._ask_for_settings)
        self.inputs.image.changed.connect(self._on_image)
        edits, dims = (self.form.edited, self.inputs.changed), workspace.viewer.dims.events
        listen(self._refresh_preview, self.preview.changed, *edits, dims.point, dims.order)
        listen(self._forget_mode, *edits)
        listen(self._on_removed, workspace.viewer.layers.events.removed)
        listen(self.form.members.show_brain_mode, self.inputs.may_be_brain)
        self.inputs.follow_contrast(None)
        self._on_image()
        stage = "Compiling the classifiers in the background…"
        self.compiling.start(stage, _warm_up, self._forget_mode)

    def run(self) -> None:
        """Start a run, in place of any that is under way."""
        with self.background.reporting():
            self.preview.value = False
            self.inputs.voxel_size.apply()
            inputs, settings = self.inputs.read(), self.form.settings()
            self._running_on = id(inputs.layer)
            if inputs.is_large:
                work = partial(_segment_to_folder, inputs, settings, self._folder_for(inputs))
                self.background.start("Starting", work, partial(self._show_saved, inputs))
            else:
                segment = partial(_segment, inputs, settings)
                self.background.start("Starting", segment, partial(self._show, inputs))
        if self.mode.message.text() == self.background.message.text():  # Show an error only once.
            self.mode.say("")

    def cancel(self) -> None:
        """Stop the run. The layers stay as they were."""
        self.background.cancel("Cancelled.")

    def apply_settings(self, folder: str | Path) -> None:
        """Fill the form with the settings of a saved run."""
        with self.background.reporting():
            settings = load_settings(folder)
            self.form.fill(settings)
            imported = [name for name in settings.members if name not in settings.classifiers]
            left_out = f" Its label maps are left out: {', '.join(imported)}." if imported else ""
            self.background.say(f"Using the settings of {Path(folder).name}.{left_out}")

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():  # The dock was closed, and not just the window minimised.
            self.preview.value = False

    def _forget_mode(self, _: object = None) -> None:
        self.inputs.follow_contrast(self.form.basic.values["contrast"])
        self.mode.cancel()
        self.mode.say("")
        self._mode_soon.restart()

    def _choose_mode(self) -> None:
        """Say which mode a run would take. In a study this is skipped, as it slows each step."""
        if self.compiling.busy or self.inputs.image.value is None or self.workspace.review:
            return
        with self.mode.reporting():
            inputs, settings = self.inputs.read(), self.form.settings()
            if not inputs.is_large:
                work = partial(_describe_mode, inputs, settings)
                self.mode.start("Looking at the image…", work, self.mode.say)

    def _find_brain(self) -> None:
        self.inputs.find_brain(self.form.basic.values["contrast"])

    def _ask_for_settings(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a saved result"):
            self.apply_settings(folder)

    def _folder_for(self, inputs: Inputs) -> Path:
        if not (text := self.inputs.folder.line_edit.value.strip()):
            raise ValueError(
                f"The result for {describe_shape(inputs.placement.shape)} voxels is too large for "
                "memory. Name a folder under 'Save as', and it is written there chunk by chunk."
            )
        return Path(text)

    def _show(self, inputs: Inputs, result: "nq.Result") -> Steps:
        self._running_on = None
        return self.workspace.complete(self.workspace.add_result(result, source=inputs.layer))

    def _show_saved(self, inputs: Inputs, layers: list[LayerData]) -> Steps:
        """Replace the scan's result with the layers of a run that was written to a folder."""
        self._running_on, workspace = None, self.workspace
        replaced = [view for view in workspace.views if view.source is inputs.layer]
        for view in replaced:
            view.close()
        for data in layers:
            if inputs.layer not in workspace.viewer.layers:  # The window has been closed.
                return
            if owner := workspace.canvas.owner(workspace.viewer.add_layer(Layer.create(*data))):
                owner.scan = inputs.layer
            yield None
        if replaced and owner:
            owner.state.resume(replaced[0].histories)

    def _on_image(self) -> None:
        """Use a sample's number of classes while that sample is chosen, and reset it afterwards."""
        layer, basic = self.inputs.image.value, self.form.basic
        if self._sample_classes is not None and basic.values["n_classes"] == self._sample_classes:
            basic.fill(basic.values | {"n_classes": Settings().n_classes})
        self._sample_classes = None if layer is None else layer.metadata.get(N_CLASSES)
        if self._sample_classes is not None:
            basic["n_classes"].value = self._sample_classes

    def _on_removed(self, event: Any) -> None:
        if id(event.value) == self._running_on:
            self.background.cancel("Cancelled, because the image was closed.")

    def _refresh_preview(self) -> None:
        if not self.preview.value or self.inputs.image.value is None:
            self._preview.stop()
            return
        with self.previewing.reporting():
            self._preview.start(self.inputs.read(), self.form.settings())


def _warm_up(_: Progress) -> None:
    """Compile and import now what the first run would otherwise wait for."""
    import_module("napari_quorum.api.segmentation").warm_up()
    _import_for_display()


def _import_for_display() -> None:
    """Load in a worker what the window needs to show a result.

    A worker must not make a layer or a widget. For example, napari's registry of units is filled on
    first use, and another thread would meanwhile see only a part of it.
    """
    for module in ("dock.panel", "dock.planes", "scene.meshes", "scene.glow"):
        import_module(f"napari_quorum.viewer.{module}")
    # For its first Labels layer, napari imports pandas and compiles its colour kernels.
    import_module("pandas")
    colormaps.classes().map(np.zeros((2, 2), np.uint8))


def _describe_mode(inputs: Inputs, settings: Settings, progress: Progress) -> Any:
    return inputs.run(nq.choose_mode, settings, progress).reason


def _segment(inputs: Inputs, settings: Settings, progress: Progress) -> Any:
    result = inputs.run(nq.segment, settings, progress)
    _import_for_display()
    return result


def _segment_to_folder(inputs: Inputs, settings: Settings, folder: Path, progress: Progress) -> Any:
    """Save a large result, and return layers that read it. Layers that compute it would be slow."""
    saved = _segment(inputs, settings, progress).save(folder, progress=progress)
    return result_layers(saved, None, inputs.placement)
