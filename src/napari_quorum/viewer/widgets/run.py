"""The Run widget."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np
from magicgui.widgets import CheckBox, Container, PushButton
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog

import napari_quorum as nq
from napari_quorum.core.progress import Progress
from napari_quorum.engine.settings import Settings
from napari_quorum.io.limits import describe_shape
from napari_quorum.store.record import load_settings
from napari_quorum.viewer.reader import result_layers
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.collector import free, skip_the_old
from napari_quorum.viewer.scene.scans import N_CLASSES, LayerData
from napari_quorum.viewer.state.steps import Steps
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.forms import SettingsForm
from napari_quorum.viewer.widgets.inputs import Inputs, InputsForm
from napari_quorum.viewer.widgets.layout import column, listen, on_hide, one_shot, row, scrolling
from napari_quorum.viewer.widgets.opening import Opener
from napari_quorum.viewer.widgets.preview import Preview
from napari_quorum.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_quorum.api.result import Result


_MODE_MS = 250


class RunWidget(Container[Any]):
    """Choose layers and settings, and segment in a worker."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        skip_the_old()
        self.workspace = workspace = Workspace.of(napari_viewer)
        self.background, self.compiling = Background(show_bar=True), Background()
        self.previewing, self.mode = Background(), Background()
        self.opener = Opener(workspace, self.native)
        self.inputs, self.form = InputsForm(workspace, self.background), SettingsForm()
        self.load = PushButton(text="Use a saved run's settings…")
        self.preview = CheckBox(text="Preview the slice on screen")
        self.run_button, self.cancel_button = PushButton(text="Run"), PushButton(text="Cancel")
        self._preview = Preview(workspace, self.previewing)
        self.margins = (4, 4, 4, 4)
        for part in (
            *(self.opener, self.opener.background),
            scrolling(column(self.inputs, self.form, self.load, stretch=True)),
            *(self.compiling, self.mode, self.previewing, self.background, self.preview.native),
            row(self.run_button, self.cancel_button, stretch=(2, 1)),
        ):
            self.native.layout().addWidget(part)

        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self.inputs.brain.clicked.connect(self._find_brain)
        self.load.clicked.connect(self._ask_for_settings)
        self.inputs.image.changed.connect(self._on_image)
        for change in (self.preview.changed, self.form.edited, self.inputs.changed):
            change.connect(self._refresh_preview)
        self._mode_soon = one_shot(self.native, _MODE_MS, self._choose_mode)
        for change in (self.form.edited, self.inputs.changed):
            change.connect(self._on_edit)
        dims = workspace.viewer.dims
        for event in (dims.events.point, dims.events.order):
            listen(self, event, self._refresh_preview)
        listen(self, workspace.viewer.layers.events.removed, self._on_removed)
        on_hide(self.native, partial(self.preview.native.setChecked, False))
        self._running_on: int | None = None
        self._samples_classes: int | None = None
        self._on_image()
        self.compiling.start(
            "Compiling the classifiers in the background…", _warm_up, self._on_edit
        )

    def run(self) -> None:
        """Start a run, in place of one that is under way."""
        with self.background.reporting():
            self.preview.value = False
            inputs, settings = self.inputs.read(), self.form.settings()
            self._running_on = id(inputs.layer)
            if inputs.is_large:
                stream = partial(_stream, inputs, settings, self._folder_for(inputs))
                self.background.start("Starting", stream, partial(self._open, inputs))
            else:
                work = partial(_segment, inputs, settings)
                self.background.start("Starting", work, partial(self._show, inputs))
        if self.mode.message.text() == self.background.message.text():  # the same error
            self.mode.say("")

    def cancel(self) -> None:
        """Stop the run. The layers stay as they were."""
        self.background.cancel("Cancelled.")

    def apply_settings(self, folder: str | Path) -> None:
        """Fill the form with the settings of a saved run."""
        with self.background.reporting():
            settings = load_settings(folder)
            self.form.fill(settings)
            imported = ", ".join(
                name for name in settings.members if name not in settings.classifiers
            )
            left_out = f" Its label maps are left out: {imported}." if imported else ""
            self.background.say(f"Using the settings of {Path(folder).name}.{left_out}")

    def _on_edit(self, *_: Any) -> None:
        self.mode.cancel()
        self.mode.say("")
        self._mode_soon.start()

    def _choose_mode(self) -> None:
        """Say which mode Run would take. In a study, that would hold up each subject."""
        if self.compiling.busy or self.inputs.image.value is None or self.workspace.review:
            return
        with self.mode.reporting():
            inputs, settings = self.inputs.read(), self.form.settings()
            if not inputs.is_large:
                self.mode.start(
                    "Looking at the image…", partial(_mode, inputs, settings), self.mode.say
                )

    def _find_brain(self) -> None:
        self.inputs.find_brain(self.form.basic.values["contrast"])

    def _ask_for_settings(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self.native, "Choose a saved result"):
            self.apply_settings(folder)

    def _folder_for(self, inputs: Inputs) -> Path:
        if not (text := self.inputs.folder.line_edit.value.strip()):
            raise ValueError(
                f"The result for {describe_shape(inputs.placement.shape)} voxels is too large for "
                "memory; name a folder under 'Save as', and it is written there chunk by chunk."
            )
        return Path(text)

    def _show(self, inputs: Inputs, result: "Result") -> Steps:
        self._running_on = None
        views = [view for view in self.workspace.views if view.source is inputs.layer]
        replaced = [ref(view.full) for view in views]
        view = self.workspace.place(result, source=inputs.layer)

        def steps() -> Steps:
            yield from self.workspace.complete(view)
            free(replaced)

        return steps()

    def _open(self, inputs: Inputs, layers: list[LayerData]) -> Steps:
        self._running_on, workspace = None, self.workspace
        replaced = [view for view in workspace.views if view.source is inputs.layer]
        for view in replaced:
            view.close()
        for data in layers:
            if inputs.layer not in workspace.viewer.layers:  # the window has been closed
                return
            if owner := workspace.canvas.owner(workspace.viewer.add_layer(Layer.create(*data))):
                owner.scan = inputs.layer
            yield None
        if replaced and owner:
            owner.state.resume(replaced[0].histories)

    def _on_image(self) -> None:
        """A sample brings its number of classes, and takes it away again."""
        layer, basic = self.inputs.image.value, self.form.basic
        if self._samples_classes is not None and basic.values["n_classes"] == self._samples_classes:
            basic.fill(basic.values | {"n_classes": Settings().n_classes})
        self._samples_classes = None if layer is None else layer.metadata.get(N_CLASSES)
        if self._samples_classes is not None:
            basic["n_classes"].value = self._samples_classes

    def _on_removed(self, event: Any) -> None:
        if id(event.value) == self._running_on:
            self.background.cancel("Cancelled, as the image was closed.")

    def _refresh_preview(self) -> None:
        if not self.preview.value or self.inputs.image.value is None:
            self._preview.stop()
            return
        with self.previewing.reporting():
            self._preview.start(self.inputs.read(), self.form.settings())


def _warm_up(_: Progress) -> None:
    """Load now what the first run would otherwise wait for.

    No worker makes a layer or a widget: napari's registry of units, for one, is filled at its
    first use, and is incomplete to any other thread meanwhile.
    """
    import_module("napari_quorum.api.segmentation").warm_up()
    _load_the_rest()


def _load_the_rest() -> None:
    for module in (
        "viewer.dock.panel",
        "viewer.dock.planes",
        "viewer.scene.meshes",
    ):
        import_module(f"napari_quorum.{module}")
    import_module("pandas")  # which napari loads for its first Labels layer
    colormaps.classes().map(np.zeros((2, 2), np.uint8))  # as it does its own kernels
    skip_the_old()


def _mode(inputs: Inputs, settings: Settings, progress: Progress) -> str:
    return nq.choose_mode(**inputs.arguments(), settings=settings, progress=progress).reason


def _segment(inputs: Inputs, settings: Settings, progress: Progress) -> "Result":
    result = nq.segment(**inputs.arguments(), settings=settings, progress=progress)
    _load_the_rest()
    return result


def _stream(
    inputs: Inputs, settings: Settings, folder: Path, progress: Progress
) -> list[LayerData]:
    """Segment into a folder. Layers that read it are quick, as layers that compute would not be."""
    from napari_quorum.store.save import save_result

    saved = save_result(_segment(inputs, settings, progress), folder, progress=progress)
    return result_layers(saved, None, inputs.placement)
