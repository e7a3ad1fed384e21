"""The form that chooses the layers of a run, and makes a brain mask and training strokes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, Container, FileEdit, PushButton
from napari.layers import Image, Labels
from psygnal import Signal

import napari_quorum as nq
from napari_quorum.analysis.whole import check_whole, is_large, whole
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine.settings import Settings
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.layers import BRUSH_SIZE, add_editable, add_empty
from napari_quorum.viewer.scene.placement import Placement, voxels_of
from napari_quorum.viewer.scene.scans import channels_of, count_volumes, take_or_keep
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.choices import Choice, LayerChoice, LayerTicks, users_layers
from napari_quorum.viewer.widgets.events import listen
from napari_quorum.viewer.widgets.forms import ALIGNED_LABELS
from napari_quorum.viewer.widgets.voxel_size import VoxelSize
from napari_quorum.viewer.workspace import Workspace


class Inputs(NamedTuple):
    """What a run reads, taken from the layers at one moment."""

    layer: Image
    placement: Placement
    channels: list[Volume]
    mask: Volume | None = None
    strokes: Volume | None = None
    lesions: Volume | None = None

    @property
    def is_large(self) -> bool:
        """Whether the result would not fit in memory."""
        return any(is_large(channel.data) for channel in self.channels)

    def arguments(self) -> dict[str, Any]:
        """Give the arguments of `segment`. Small lazy arrays are read, so call this in a worker."""
        volumes = [*self.channels, self.mask, self.strokes, self.lesions]
        if not self.is_large:
            arrays = whole("A run", [None if one is None else one.data for one in volumes])
            volumes = [one and replace(one, data=a) for one, a in zip(volumes, arrays, strict=True)]
        *image, mask, strokes, lesions = volumes
        return {"image": image, "mask": mask, "strokes": strokes, "lesions": lesions}

    def run(self, call: Callable[..., Any], settings: Settings, progress: Progress) -> Any:
        """Call `segment`, or a function with the same arguments, on these inputs."""
        return call(**self.arguments(), settings=settings, progress=progress)


def _id(layer: Any) -> Any:
    return None if layer is None else layer.unique_id


def _brain_mask(inputs: Inputs, contrast: str | None) -> Array:
    (scan,) = inputs.arguments()["image"]
    if contrast in (None, "auto"):
        contrast = nq.choose_mode(scan).contrast
    return np.array(nq.brain_mask(scan, contrast=contrast or "T1"), np.uint8)


def _with_button(label: str, choice: LayerChoice, button: PushButton) -> Container[Any]:
    pair: Container[Any] = Container(widgets=[choice, button], layout="horizontal", labels=False)
    pair.label, pair.margins, button.min_width = label, (0, 0, 0, 0), 76
    pair.native.layout().setStretch(0, 1)
    return pair


class InputsForm(Container[Any]):
    """Chooses the image, the mask and the strokes. Other rows appear only where they apply.

    The other choices belong to their scan, so they change with the choice of the image.
    """

    may_be_brain = Signal(bool)

    def __init__(self, workspace: Workspace, background: Background) -> None:
        self._workspace, self._viewer, self._background = workspace, workspace.viewer, background
        self._chosen: dict[Any, dict[str, Any]] = {}
        """What was chosen for each scan. Layers are held by id, so that a deleted one is freed."""
        self._has_contrast = False
        self._images, self._maps = users_layers(workspace, Image), users_layers(workspace, Labels)
        self.image = LayerChoice(workspace, self._images, name="image", label="Image")
        uses = [("the volume on screen", False), ("all, as channels", True)]
        self.series = Choice(choices=uses, label="Series")
        self.several = CheckBox(text="Add other contrasts", tooltip="They are aligned for you.")
        self.channels = LayerTicks(workspace, self._other_images, label="Channels")
        self.mask = LayerChoice(workspace, self._masks, "automatic", name="mask")
        self.mask.tooltip = "Where to segment. Automatic leaves out the background."
        self.brain = PushButton(text="Find brain", tooltip="Make a brain mask that you can edit.")
        self.strokes = LayerChoice(workspace, self._maps, "none", name="strokes")
        self.strokes.tooltip = (
            "Strokes with class numbers. Every member learns from them for the whole image. "
            "To correct one spot, use the brush in the dock after the run."
        )
        self.paint = PushButton(text="Paint", tooltip="Add a layer for strokes, and paint in it.")
        self.lesions = LayerChoice(workspace, self._masks, "none", name="lesions", label="Lesions")
        self.lesions.tooltip = "A mask of known lesions. They count beside those that are found."
        self.folder = FileEdit(mode=FileDialogMode.OPTIONAL_FILE, label="Save as")
        self.folder.tooltip = "A new folder for a result that is too large for memory."
        mask = _with_button("Mask", self.mask, self.brain)
        strokes = _with_button("Training\nstrokes", self.strokes, self.paint)
        self.voxel_size = VoxelSize(workspace, background)
        images = [self.image, self.voxel_size, self.series, self.several, self.channels]
        super().__init__(widgets=[*images, mask, strokes, self.lesions, self.folder])
        self.margins = (0, 0, 0, 0)
        self.native.setStyleSheet(ALIGNED_LABELS)
        self._scan_id = _id(self.image.value)
        self.image.changed.connect(self._on_image)
        self.image.native.activated.connect(self._bring_up)  # Only the user's own choice emits it.
        self.several.changed.connect(self._show_what_applies)
        listen(self._show_what_applies, workspace.layers_changed)
        listen(self._choose_exam, workspace.exam_opened)
        self.paint.clicked.connect(self.add_strokes)
        self._show_what_applies()

    def read(self) -> Inputs:
        """Get the voxels of the chosen layers. Raise ValueError if the choice cannot be used."""
        layer, placement, channels = self._scan()
        if self.several.value and self._other_images():
            if not self.channels.value:
                raise ValueError("No contrast is ticked under Channels; tick those to add.")
            channels += [take_or_keep(one, placement, "channel") for one in self.channels.value]
        mask, strokes, lesions = (
            None if box.value is None else take_or_keep(box.value, placement, box.name)
            for box in (self.mask, self.strokes, self.lesions)
        )
        if strokes is not None and not is_lazy(strokes.data) and not strokes.data.any():
            strokes = None
        return Inputs(layer, placement, channels, mask, strokes, lesions)

    def follow_contrast(self, contrast: str | None) -> None:
        """Show the controls for a brain if an MR contrast is stated, whatever the image is."""
        self._has_contrast = contrast not in (None, "auto")
        self._show_brain_controls()

    def find_brain(self, contrast: str | None) -> None:
        """Make a brain mask in a worker, and choose its layer as the mask."""

        def add(mask: Array) -> None:
            if layer not in self._viewer.layers:
                return
            name, colormap = f"brain mask ({layer.name})", colormaps.mask()
            made = add_editable(self._viewer, mask, placement, name=name, colormap=colormap)
            made.opacity, made.contour = 1, 1
            if self.image.value is layer:
                self.mask.value = made
            else:
                self._chosen[_id(layer)]["mask"] = _id(made)

        with self._background.reporting():
            layer, placement, channels = self._scan()
            check_whole("A brain mask", channels[0].data)
            scan = Inputs(layer, placement, channels[:1])
            self._background.start("Finding the brain", lambda _: _brain_mask(scan, contrast), add)

    def add_strokes(self) -> None:
        """Turn on napari's brush in the layer of strokes. Add that layer if there is none."""
        with self._background.reporting():
            if self.strokes.value is None:
                layer, placement, channels = self._scan()
                look = {"name": f"strokes ({layer.name})", "colormap": colormaps.classes()}
                made = add_empty(self._viewer, channels[0].data, placement, **look, opacity=1)
                self.strokes.value, made.brush_size = made, BRUSH_SIZE
            layers, strokes = self._viewer.layers, self.strokes.value
            layers.move(layers.index(strokes), len(layers))
            layers.selection.active = strokes
            strokes.visible, strokes.mode = True, "paint"
            self._background.say("Paint a few voxels of a class with its number, then press Run.")

    def _choose_exam(self, layers: list[Any]) -> None:
        if layers[0] in self.image.choices:
            self.image.value = layers[0]
            self.channels.reset_choices()
            self.channels.value, self.several.value = layers[1:], True

    def _scan(self) -> tuple[Image, Placement, list[Volume]]:
        if (layer := self.image.value) is None:
            raise ValueError("There is no image; open a scan, or try File > Open Sample.")
        position = None if self.series.value else self._viewer.dims.point
        return layer, Placement.of_layer(layer), channels_of(layer, position)

    def _other_images(self) -> list[Image]:
        return [layer for layer in self._images() if layer is not self.image.value]

    def _masks(self) -> list[Any]:
        return [*self._maps(), *self._other_images()]

    def _bring_up(self, _index: int) -> None:
        with self._background.reporting():
            self._workspace.canvas.bring_up(self.image.value)

    def _on_image(self) -> None:
        """Remember the choices for the scan that is left, and restore those of the new one."""
        boxes = self.mask, self.strokes, self.lesions
        ticked = [key for key, tick in self.channels.ticks.items() if tick.value]
        self._chosen[self._scan_id] = {box.name: _id(box.value) for box in boxes} | {
            "channels": ticked if self.several.value else [],
            "folder": self.folder.line_edit.value,
        }
        self._scan_id = _id(self.image.value)
        chosen = self._chosen.get(self._scan_id, {}) if self._scan_id else {}
        for box in boxes:
            box.reset_choices()
            box.value = next((one for one in box.choices if _id(one) == chosen.get(box.name)), None)
        self.channels.reset_choices()
        ticked = chosen.get("channels", [])
        self.channels.value = [one for one in self._images() if _id(one) in ticked]
        self.several.value = bool(self.channels.value)
        self.folder.line_edit.value = chosen.get("folder", "")
        self._show_what_applies()

    def _show_what_applies(self) -> None:
        layer, others = self.image.value, bool(self._other_images())
        self.series.visible = layer is not None and count_volumes(layer) > 1
        self.several.visible = others
        self.channels.visible = others and self.several.value
        self.voxel_size.show_layer(layer)
        self.folder.visible = layer is not None and is_large(voxels_of(layer))
        self._show_brain_controls()

    def _show_brain_controls(self) -> None:
        layer = self.image.value
        # Microscopes' files have no affine. A user may still state that such an image is a brain.
        is_medical = layer is None or Placement.of_layer(layer).grid.affine is not None
        self.brain.visible = self.lesions.visible = is_medical or self._has_contrast
        self.may_be_brain.emit(is_medical or self._has_contrast)
        self.several.text = f"Add other {'contrasts' if is_medical else 'channels'}"
