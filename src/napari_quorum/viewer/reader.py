"""napari's way in: scans, label maps and saved results."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image

from napari_quorum.core.volume import Volume
from napari_quorum.io.names import is_dicom
from napari_quorum.io.read import can_load, clean_labels, load
from napari_quorum.io.stacks import one_for_each_image, stacked
from napari_quorum.results.maps import MAPS
from napari_quorum.store.record import is_result
from napari_quorum.viewer.scene.layers import layer_data
from napari_quorum.viewer.scene.looks import arrays_of, look_of, rank
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.scene.scans import LayerData, middle_slice, scan_layer, shows
from napari_quorum.viewer.workspace import SAVED, Workspace


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """`read`, if every path is one that it knows."""
    return (
        read
        if all(is_result(one) or can_load(one) or holds_study(one) for one in _paths(path))
        else None
    )


def read(path: str | list[str]) -> list[LayerData]:
    """A layer for a scan or a label map, or those of a saved result. A list is one stack."""
    # A reader is given no viewer. Its workspace marks the sides, and adopts a result's layers.
    if (viewer := napari.current_viewer()) is not None:
        Workspace.of(viewer)
    paths = one_for_each_image(_paths(path))
    if viewer is not None and len(paths) == 1 and _needs_widget(paths[0]):
        Workspace.of(viewer).open_dock("Run").opener.open(paths)
        return [(None,)]  # type: ignore[list-item]  # napari's sign for "no layers, and no error"
    layers = [layer for one in paths if is_result(one) for layer in _read_result(one)]
    volumes = [load(one) for one in paths if not is_result(one)]
    return [_stack_layer(volumes), *layers] if volumes else layers


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(one) for one in (path if isinstance(path, list) else [path])]


def holds_study(path: Path) -> bool:
    """Whether ``path`` is the output folder of a study."""
    if not path.is_dir() or is_result(path):
        return False
    from napari_quorum.cohort.review import is_study

    return is_study(path)


def _needs_widget(path: Path) -> bool:
    return holds_study(path) or len(series_in(path)) > 1


def series_in(path: Path) -> list[Any]:
    """The DICOM series of a folder; none for anything else."""
    if not (path.is_dir() and is_dicom(path)):
        return []
    from napari_quorum.io.dicom import list_series

    return list_series(path)


def _stack_layer(volumes: list[Volume]) -> LayerData:
    if not volumes[1:]:
        return volume_layer(volumes[0])
    is_labels = all(one.is_labels or _looks_labelled(one) for one in volumes)
    return volume_layer(replace(stacked(volumes), is_labels=is_labels))


def volume_layer(volume: Volume) -> LayerData:
    """Labels if the file says so or looks so, and else an image."""
    if volume.is_labels and volume.data.dtype.kind == "f":
        volume = replace(volume, data=clean_labels(volume.data).astype(np.int32), coarser=())
    if not (volume.is_labels or _looks_labelled(volume)):
        return scan_layer(volume)
    if volume.data.dtype.kind == "f":
        volume = replace(volume, data=volume.data.astype(np.uint8), coarser=())
    return scan_layer(volume, "labels")


def _looks_labelled(volume: Volume) -> bool:
    """Whether the voxels are patches of whole numbers: a few small ones, or an atlas's many.

    Few files say. A float file must be read whole to be sure that rounding it loses nothing.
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


def _read_result(folder: Path) -> list[LayerData]:
    """The members and maps, over the scan if it can be found and is not open already."""
    from napari_quorum.store.scans import find_scan

    viewer, layers = napari.current_viewer(), result_layers(folder, scan := find_scan(folder))
    images = [layer for layer in (viewer.layers if viewer else ()) if isinstance(layer, Image)]
    is_open = scan and any(shows(layer, scan) for layer in images)
    return layers if is_open or scan is None else [scan_layer(scan), *layers]


def result_layers(
    folder: Path, scan: Volume | None, placement: Placement | None = None
) -> list[LayerData]:
    """The members and maps, for a workspace to adopt. Those of a Zarr result are lazy."""
    from napari_quorum.api.result import load_result
    from napari_quorum.store.load import load_pyramids

    result, layers = load_result(folder), []
    pyramids = {MAPS[k].title if k in MAPS else k: v for k, v in load_pyramids(folder).items()}
    arrays = sorted(arrays_of(result).items(), key=lambda item: rank(item[0]))
    for key, array in arrays:
        levels, look = pyramids.get(key) or [array], look_of(result, key)
        data, state, kind = layer_data(levels, look, placement or Placement.of_grid(result.grid))
        state["visible"] = key == "diversity"
        state["metadata"][SAVED] = result, key, scan, key == arrays[-1][0]
        layers.append((data, state, kind))
    return layers
