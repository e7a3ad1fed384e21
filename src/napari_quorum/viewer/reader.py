"""napari's way in: scans, label maps and saved results."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import napari
import numpy as np

from napari_quorum.core.volume import Volume
from napari_quorum.io.read import can_load, load
from napari_quorum.store.record import is_result
from napari_quorum.viewer.scans import LayerData, middle_slice, scan_layer
from napari_quorum.viewer.workspace import Workspace


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """`read`, if every path is one that it knows."""
    return read if all(is_result(one) or can_load(one) for one in _paths(path)) else None


def read(path: str | list[str]) -> list[LayerData]:
    """A layer for each scan or label map, and the layers of each saved result."""
    # A reader is given no viewer. Its workspace marks the sides, and adopts a result's layers.
    if (viewer := napari.current_viewer()) is not None:
        Workspace.of(viewer)
    return [
        layer
        for one in _paths(path)
        for layer in (_read_result(one) if is_result(one) else [_read_scan(one)])
    ]


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(one) for one in (path if isinstance(path, list) else [path])]


def _read_scan(path: Path) -> LayerData:
    volume = load(path)
    if not _looks_labelled(volume):
        return scan_layer(volume)
    if volume.data.dtype.kind == "f":
        volume = replace(volume, data=volume.data.astype(np.uint8), coarser=())
    return scan_layer(volume, "labels")


def _looks_labelled(volume: Volume) -> bool:
    """Whether the voxels are patches of whole numbers: a few small ones, or an atlas's many.

    Files do not say. A float file must be read whole to be sure that rounding it loses nothing.
    """
    data = volume.data
    sample = middle_slice(volume)
    if volume.n_volumes > 1 or not sample.any() or not sample.min() >= 0:
        return False
    rows = np.moveaxis(sample, int(np.argmax(sample.shape)), 0)
    if (rows[1:] == rows[:-1]).sum(where=rows[1:] != 0) < 0.6 * np.count_nonzero(rows[1:]):
        return False
    if data.dtype.kind != "f":
        return bool(sample.max() < 64 or len(np.unique(sample)) > 16)
    return isinstance(data, np.ndarray) and bool(np.isin(data, np.arange(64.0)).all())


def _read_result(path: Path) -> list[LayerData]:
    from napari_quorum.viewer.saved import saved_layers

    viewer = napari.current_viewer()
    return saved_layers(path, () if viewer is None else viewer.layers)
