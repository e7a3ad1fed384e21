"""Convert a Volume to a layer, and layers back to the Volumes that a run reads."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from weakref import ref

import numpy as np
from napari.layers import Image, Layer

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.volume import Volume
from napari_quorum.viewer.scene.placement import Placement, voxels_of

LayerData = tuple[Any, dict[str, Any], str]
"""Data, arguments and layer type, as napari takes them from a plugin."""

PATH = "quorum_path"
"""The key of a layer's metadata that holds the file that it was read from."""
AS_READ = "quorum_read"
"""The key that holds that file's fingerprint, and a weak reference to the voxels as read."""
N_CLASSES = "quorum_classes"
"""The key that tells the Run widget how many classes a sample has."""


def scan_layer(volume: Volume, kind: str = "image", **arguments: Any) -> LayerData:
    """Describe the layer that shows a scan, or a label map with ``kind="labels"``."""
    placement = Placement.of_grid(volume.grid)
    levels = [placement.to_layer(level) for level in (volume.data, *volume.coarser)]
    state = {**placement.arguments(), "name": volume.name, "multiscale": len(levels) > 1}
    state["metadata"][PATH] = volume.path
    if volume.is_rgb:
        levels = [np.moveaxis(level, 0, -1) for level in levels]
    if extra := levels[0].ndim - len(volume.grid.shape) - volume.is_rgb:
        for key in ("rotate", "shear", "affine"):
            del state[key]
        for key, value in {"scale": 1, "translate": 0, "units": "pixel"}.items():
            state[key] = (*[value] * extra, *state[key])
        state["axis_labels"] = (*["volume"] * extra, *state["axis_labels"])
    if kind == "image":
        state["rgb"] = volume.is_rgb
        if not volume.is_rgb:
            state["contrast_limits"] = _window(middle_slice(volume))
    state["metadata"][AS_READ] = volume.fingerprint, ref(levels[0])
    return (levels if len(levels) > 1 else levels[0]), state | arguments, kind


def set_data(layer: Layer, data: Any) -> None:
    """Replace a layer's voxels. napari computes its extent again only if the shape changes."""
    is_resized = not layer.multiscale and layer.data.shape != data.shape
    with nullcontext() if is_resized else layer.events.data.blocker():
        layer.data = data
    if is_resized:
        layer.scale = layer.scale  # Otherwise napari keeps the old extent of a hidden layer.


@contextmanager
def moving(*layers: Layer) -> Iterator[None]:
    """Change several layers, and let napari compute the scene's extent only once, at the end."""
    with ExitStack() as stack:
        for layer in layers:
            for name in ("data", "scale", "translate"):
                stack.enter_context(layer.events[name].blocker())
        yield
    for layer in layers[:1]:
        layer.events.translate()


def middle_slice(volume: Volume) -> Array:
    """Read a few typical slices of the coarsest level, or only the middle one if it is lazy."""
    data = (volume.data, *volume.coarser)[-1]
    if not is_lazy(data):
        return data[:: max(len(data) // 16, 1)]
    return np.asarray(data[len(data) // 2] if len(volume.grid.shape) > 2 else data)


def _window(voxels: Array) -> tuple[float, float] | None:
    """Choose contrast limits from percentiles, with room at the top so that tissue is not white."""
    finite = voxels[np.isfinite(voxels)]
    if not finite.size:
        return None
    low, high = np.percentile(finite, [0.1, 99.7]).tolist()
    return (low, high + (high - low) / 10) if low < high else None


def count_volumes(layer: Image) -> int:
    """Count the volumes of a series. The colours of an RGB layer do not count."""
    return int(np.prod(layer.data.shape[: layer.ndim - len(Placement.of_layer(layer).shape)]))


def channels_of(layer: Image, position: Sequence[float] | None = None) -> list[Volume]:
    """Get a layer's channels on its own grid: red, green and blue, or the volumes of a series.

    Given the viewer's ``position``, a series gives only the volume at that position.
    """
    placement, data = Placement.of_layer(layer), voxels_of(layer)
    extra = layer.ndim - len(placement.shape)
    if extra and position is not None:
        index = np.round(layer.world_to_data(position)[:extra]).astype(int)
        data = data[tuple(np.clip(index, 0, np.array(data.shape[:extra]) - 1).tolist())]
    if layer.rgb:
        data = np.moveaxis(data[..., :3], -1, 0)
    series = _from_file(layer, placement.from_layer(data), placement)
    return [series.volume(index) for index in range(series.n_volumes)]


def shows(layer: Image, scan: Volume) -> bool:
    """Whether a layer holds exactly the voxels of ``scan``, and not just its name and grid."""
    grid = Placement.of_layer(layer).grid
    if scan.affine is None and layer.data.shape == scan.data.shape:  # A script's bare array.
        return _same_voxels(Volume(voxels_of(layer), grid, path=layer.metadata.get(PATH)), scan)
    if any(grid.to_dict()[key] != scan.grid.to_dict()[key] for key in ("shape", "affine")):
        return False
    return any(_same_voxels(channel, scan) for channel in channels_of(layer))


def _same_voxels(one: Volume, other: Volume) -> bool:
    names = {getattr(each.data, "name", None) for each in (one, other)}  # Dask names its arrays.
    if len(names) == 1 and None not in names:
        return True
    if is_lazy(one.data) or is_lazy(other.data):
        return one.path is not None and one.path == other.path
    return np.array_equal(one.data, other.data, equal_nan=True)


def take_volume(layer: Layer, placement: Placement, role: str) -> Volume:
    """Get a mask, a channel or strokes on a scan's grid.

    The Volume names the layer's file, so that a save never overwrites that file.
    """
    return _from_file(layer, placement.take(layer, role), placement)


def take_or_keep(layer: Layer, placement: Placement, role: str) -> Volume:
    """Do `take_volume`. A file on another grid keeps its own, so that `segment` can align it."""
    try:
        return take_volume(layer, placement, role)
    except ValueError:
        own = Placement.of_layer(layer)
        if own.grid.affine is None or placement.grid.affine is None:
            raise
        return take_volume(layer, own, role)


def _from_file(layer: Layer, data: Array, placement: Placement) -> Volume:
    """Make a Volume of a layer. It keeps the file's fingerprint unless the data was replaced."""
    fingerprint, read = layer.metadata.get(AS_READ, (None, lambda: None))
    if read() is not (layer.data[0] if layer.multiscale else layer.data):
        fingerprint = None
    path = layer.metadata.get(PATH)
    return Volume(data, placement.grid, layer.name, path, fingerprint=fingerprint)
