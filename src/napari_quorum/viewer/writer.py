"""napari's writer for one Image or Labels layer, in the voxel order of the scan that it lies on."""

from collections.abc import Sequence
from contextlib import suppress

import napari

from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Grid
from napari_quorum.io.inputs import as_volume
from napari_quorum.io.write import write_image
from napari_quorum.viewer.scene.placement import GRID, Placement
from napari_quorum.viewer.scene.scans import LayerData


def write_layer(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Write the format that the suffix names. napari has already asked about overwriting."""
    if len(layers) != 1:
        raise ValueError("A file holds one layer; select one, or save them all to a folder.")
    [(data, state, kind)] = layers
    if state.get("rgb"):
        raise ValueError("A colour layer cannot be saved as a scan; split it into channels first.")
    placement = Placement.of_state(data, state)
    voxels = as_volume(data[0] if state["multiscale"] else data).data
    on_scan = placement.from_layer(voxels), placement.grid
    if placement.grid.affine is None and placement.grid is not state["metadata"].get(GRID):
        on_scan = _on_scan_beneath(placement, voxels, state["name"]) or on_scan
    return [str(write_image(path, *on_scan, labels=kind == "labels", overwrite=True))]


def _on_scan_beneath(placement: Placement, voxels: Array, name: str) -> tuple[Array, Grid] | None:
    """Put a layer's voxels on the grid of the scan that they were drawn over, if there is one."""
    viewer = napari.current_viewer()
    scans = [layer for layer in (viewer.layers[::-1] if viewer else ()) if GRID in layer.metadata]
    scans.sort(key=lambda layer: layer.metadata[GRID].affine is None)
    # napari names a new layer after the layer that was selected, so try that scan first.
    for layer in sorted(scans, key=lambda layer: not name.startswith(f"{layer.name} - ")):
        scan = Placement.of_layer(layer)
        with suppress(ValueError):
            return scan.line_up(placement, voxels, "layer"), scan.grid
    return None
