"""The layers that a run reads, and the buttons that make a mask and strokes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, PushButton
from napari.layers import Image, Labels, Layer

import napari_quorum as nq
from napari_quorum.analysis.whole import check_whole, is_large, whole
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Volume
from napari_quorum.viewer.scene import colormaps
from napari_quorum.viewer.scene.layers import add_editable
from napari_quorum.viewer.scene.placement import Placement, voxels_of
from napari_quorum.viewer.scene.scans import channels_of, count_volumes, take_volume
from napari_quorum.viewer.widgets.background import Background
from napari_quorum.viewer.widgets.choices import LayerChoice, LayerTicks, narrow, users_layers
from napari_quorum.viewer.widgets.forms import ALIGNED_LABELS
from napari_quorum.viewer.widgets.layout import listen
from napari_quorum.viewer.workspace import Workspace


class Inputs(NamedTuple):
    """What a run reads, taken from the layers at one moment."""

    layer: Image
    placement: Placement
    channels: list[Volume]
    mask: Volume | None
    strokes: Volume | None
    lesions: Volume | None = None

    @property
    def is_large(self) -> bool:
        """Whether the result would not fit in memory."""
        return any(is_large(channel.data) for channel in self.channels)

    def arguments(self) -> dict[str, Any]:
        """The arguments of `segment`. What is lazy but small is read, so call this in a worker."""
        volumes = [*self.channels, self.mask, self.strokes, self.lesions]
        if not self.is_large:
            arrays = whole("A run", [None if one is None else one.data for one in volumes])
            volumes = [one and replace(one, data=a) for one, a in zip(volumes, arrays, strict=True)]
        return {"image": volumes[:-3], **dict(zip(self._fields[-3:], volumes[-3:], strict=True))}


class _Chosen(NamedTuple):
    """What was chosen for one scan. Layers go by their ids, so that a deleted one is freed."""

    mask: Any = None
    strokes: Any = None
    lesions: Any = None
    channels: tuple[Any, ...] = ()
    folder: str = ""


def _id(layer: Layer | None) -> Any:
    return None if layer is None else layer.unique_id


def _brain_mask(scan: Volume, contrast: str | None) -> Array:
    if contrast in (None, "auto"):
        contrast = nq.choose_mode(scan).contrast
    return nq.brain_mask(scan, contrast=contrast or "T1")


class InputsForm(Container[Any]):
    """Image, mask and strokes. The other rows appear only where they apply.

    Mask, strokes and channels belong to their scan: they come and go with the choice of image.
    """

    def __init__(self, workspace: Workspace, background: Background) -> None:
        self._workspace, self._background = workspace, background
        self._chosen: dict[Any, _Chosen] = {}
        self._images = users_layers(workspace, Image)
        self.image = LayerChoice(workspace, self._images, name="image", label="Image")
        self.series = ComboBox(
            choices=[("the volume on screen", False), ("all, as channels", True)], label="Series"
        )
        self.several = CheckBox(text="Add co-registered contrasts")
        self.channels = LayerTicks(workspace, self._other_images, label="Channels")
        self.mask = LayerChoice(workspace, self._masks, "automatic", name="mask")
        self.mask.tooltip = "Automatic finds the brain, or else leaves out the background."
        self.brain = PushButton(text="Find brain", tooltip="Make a brain mask that you can edit.")
        self.strokes = LayerChoice(
            workspace, users_layers(workspace, Labels), "none", name="strokes"
        )
        self.strokes.tooltip = (
            "Strokes with class numbers, from which every member learns for the whole image. "
            "To fix one place, use the brush in the dock after the run."
        )
        self.paint = PushButton(
            text="Paint", tooltip="Add a layer for strokes, and take the brush."
        )
        self.lesions = LayerChoice(workspace, self._masks, "none", name="lesions", label="Lesions")
        self.lesions.tooltip = "Voxels to set apart from the tissues."
        self.folder = FileEdit(
            mode=FileDialogMode.OPTIONAL_FILE,
            label="Save as",
            tooltip="A new folder for the result.",
        )
        rows = [
            Container(widgets=pair, layout="horizontal", labels=False, label=label)
            for label, pair in {
                "Mask": [self.mask, self.brain],
                "Teach the\nwhole image": [self.strokes, self.paint],
            }.items()
        ]
        super().__init__(
            widgets=[
                self.image,
                self.series,
                self.several,
                self.channels,
                *rows,
                self.lesions,
                self.folder,
            ]
        )
        for part in (self, *rows):
            part.margins = (0, 0, 0, 0)
        for row in rows:
            row.native.layout().setStretch(0, 1)
            row[1].min_width = 76
        self.native.setStyleSheet(ALIGNED_LABELS)
        narrow(self.series.native)
        self._scan_id = _id(self.image.value)
        self.image.changed.connect(self._on_image)
        self.image.native.activated.connect(self._bring_up)  # the user's own choice alone
        self.several.changed.connect(self._show_what_applies)
        listen(self, workspace.layers_changed, self._show_what_applies)
        self.paint.clicked.connect(self.add_strokes)
        self._show_what_applies()

    def read(self) -> Inputs:
        """The chosen layers' voxels, or ValueError with what is wrong."""
        layer, placement, channels = self._scan()
        if self.several.value and self._other_images():
            if not self.channels.value:
                raise ValueError("No contrast is ticked under Channels; tick those to add.")
            channels += [take_volume(one, placement, "channel") for one in self.channels.value]
        mask, strokes, lesions = (
            None if box.value is None else take_volume(box.value, placement, box.name)
            for box in (self.mask, self.strokes, self.lesions)
        )
        if strokes is not None and not is_lazy(strokes.data) and not strokes.data.any():
            strokes = None
        return Inputs(layer, placement, channels, mask, strokes, lesions)

    def find_brain(self, contrast: str | None) -> None:
        """Make a brain mask in a worker, and choose its layer as the mask."""

        def add(mask: Array) -> None:
            if layer not in self._workspace.viewer.layers:
                return
            made = add_editable(
                self._workspace.viewer,
                np.array(mask, np.uint8),
                placement,
                name=f"brain mask ({layer.name})",
                colormap=colormaps.labelled({1: colormaps.MASK_COLOR}),
                opacity=1,
            )
            made.contour = 1
            if self.image.value is layer:
                self.mask.value = made
            else:
                self._chosen[_id(layer)] = self._chosen[_id(layer)]._replace(mask=_id(made))

        with self._background.reporting():
            layer, placement, channels = self._scan()
            check_whole("A brain mask", channels[0].data)
            scan = Inputs(layer, placement, channels[:1], None, None)
            self._background.start(
                "Finding the brain",
                lambda _: _brain_mask(scan.arguments()["image"][0], contrast),
                add,
            )

    def add_strokes(self) -> None:
        """Choose a layer for strokes, a new one if there is none, and take the brush."""
        with self._background.reporting():
            if self.strokes.value is None:
                layer, placement, channels = self._scan()
                check_whole("A layer to paint on", channels[0].data)
                empty = np.zeros(placement.grid.shape, np.uint8)
                self.strokes.value = add_editable(
                    self._workspace.viewer,
                    empty,
                    placement,
                    name=f"strokes ({layer.name})",
                    colormap=colormaps.classes(),
                    opacity=1,
                )
                self.strokes.value.brush_size = 3
            layers, strokes = self._workspace.viewer.layers, self.strokes.value
            layers.move(layers.index(strokes), len(layers))
            layers.selection.active = strokes
            strokes.visible, strokes.mode = True, "paint"
            self._background.say("Paint a few voxels of a class with its number, then press Run.")

    def _scan(self) -> tuple[Image, Placement, list[Volume]]:
        if (layer := self.image.value) is None:
            raise ValueError("There is no image; open a scan, or try File > Open Sample.")
        position = None if self.series.value else self._workspace.viewer.dims.point
        return layer, Placement.of_layer(layer), channels_of(layer, position)

    def _other_images(self) -> list[Image]:
        return [layer for layer in self._images() if layer is not self.image.value]

    def _masks(self) -> list[Any]:
        return [*users_layers(self._workspace, Labels)(), *self._other_images()]

    def _bring_up(self, _index: int) -> None:
        with self._background.reporting():
            self._workspace.canvas.bring_up(self.image.value)

    def _on_image(self) -> None:
        ticked = tuple(key for key, tick in self.channels.ticks.items() if tick.value)
        self._chosen[self._scan_id] = _Chosen(
            _id(self.mask.value),
            _id(self.strokes.value),
            _id(self.lesions.value),
            ticked if self.several.value else (),
            self.folder.line_edit.value,
        )
        self._scan_id = _id(self.image.value)
        chosen = self._chosen.get(self._scan_id, _Chosen()) if self._scan_id else _Chosen()
        for box, key in zip((self.mask, self.strokes, self.lesions), chosen, strict=False):
            box.reset_choices()
            box.value = next((one for one in box.choices if _id(one) == key), None)
        self.channels.reset_choices()
        self.channels.value = [one for one in self._images() if _id(one) in chosen.channels]
        self.several.value, self.folder.line_edit.value = bool(self.channels.value), chosen.folder
        self._show_what_applies()

    def _show_what_applies(self) -> None:
        layer, others = self.image.value, bool(self._other_images())
        self.series.visible = layer is not None and count_volumes(layer) > 1
        self.several.visible = others
        self.channels.visible = others and self.several.value
        self.folder.visible = layer is not None and is_large(voxels_of(layer))
