"""The layers of a saved result."""

from collections.abc import Iterable
from pathlib import Path

from napari.layers import Image, Layer

from napari_quorum.api.result import load_result
from napari_quorum.core.volume import Volume
from napari_quorum.store.load import load_pyramids
from napari_quorum.store.scans import find_scan
from napari_quorum.viewer.layers import MAPS, MEMBER, array_of, layer_data, look_of
from napari_quorum.viewer.placement import Placement
from napari_quorum.viewer.scans import LayerData, scan_layer, shows
from napari_quorum.viewer.workspace import SAVED


def saved_layers(folder: Path, present: Iterable[Layer]) -> list[LayerData]:
    """The members and maps, over the scan if it can be found and is not among ``present``."""
    layers = result_layers(folder, scan := find_scan(folder))
    if scan is None or any(isinstance(layer, Image) and shows(layer, scan) for layer in present):
        return layers
    return [scan_layer(scan), *layers]


def result_layers(
    folder: Path, scan: Volume | None, placement: Placement | None = None
) -> list[LayerData]:
    """The members and maps, for a workspace to adopt. Those of a Zarr result are lazy."""
    result, pyramids = load_result(folder), load_pyramids(folder)
    layers, placement = [], placement or Placement.of_grid(result.grid)
    for key in (*(MEMBER + name for name in result.members), *MAPS):
        levels = pyramids.get(MAPS.get(key, key)) or [array_of(result, key)]
        data, state, kind = layer_data(levels, look_of(result, key), placement)
        state["visible"] = key == "diversity"
        state["metadata"][SAVED] = result, key, scan
        layers.append((data, state, kind))
    return layers
