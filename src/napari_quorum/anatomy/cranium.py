"""Which voxels lie inside the skull, and which of them fit no tissue."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from napari_quorum.anatomy.atlas import of_tissue, table
from napari_quorum.anatomy.raster import Raster
from napari_quorum.anatomy.structures import CSF, GM, WM
from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.lanes import WIDTH
from napari_quorum.kernels.layout import UPRIGHT
from napari_quorum.preparation.background import Background

T: dict[str, Any] = {
    "vein": 0.7,
    "c0": 0.3,
    "c1": 0.5,
    "db": 0.01,
    "sigma": 1.4,
    "level": 0.46,
    "odds": 0.7,
    "leak": 0.02,
    "bone": 0.06,
    "sb": 0.05,
    "csf": 0.7,
    "dark": 0.99,
    "tissue": 3.0,
    "any": 0.01,
    "bright": 6.0,
}

_LAYERS = table(
    of_tissue(CSF),
    of_tissue(GM) + of_tissue(WM),
    ["vein"],
    ["bone", "air"],
    ["marrow", "flesh", "eye"],
)


def inside_skull(values: Floats, shares: Floats, centres: Floats) -> Floats:
    """The chance that cells of these values, with these shares of the classes, are intracranial.

    The venous sinuses are neither CSF nor tissue, and count as outside.
    """
    fluid, grey, white = centres
    solid = max(grey, white)
    levels = np.linspace(-0.5 * solid, 3 * max(centres), 512)
    edge, anything = T["sb"] * solid, T["any"] / solid

    def level(a: float, b: float, edge: float = edge) -> Floats:
        """A density that is level between two values, as that of their mixtures is."""
        beyond = np.maximum(np.maximum(min(a, b) - levels, levels - max(a, b)), 0) / edge
        return np.asarray(np.exp(-0.5 * np.minimum(beyond, 8) ** 2) / (abs(a - b) + 2.5 * edge))

    tissue = T["tissue"] * (0.8 * level(grey, white) + 0.2 * level(fluid, grey)) + anything
    csf = (
        T["csf"] * level(*(fluid + np.array([T["c0"], T["c1"]]) * (grey - fluid)))
        + (1 - T["csf"]) * level(fluid, grey)
        + anything
    )
    densities = [
        T["odds"] * csf + T["leak"] * tissue,
        tissue,
        T["vein"] * level(0.2 * solid, solid),
        T["dark"] * level(0, 2 * T["bone"] * solid)
        + (1 - T["dark"]) * level(0, 0.7 * solid)
        + anything,
        T["bright"] * level(0.2 * solid, 1.6 * solid, 4 * edge) + anything,
    ]
    bins = (values - np.float32(levels[0])) / np.float32(levels[1] - levels[0]) + 0.5
    chances = np.array(densities, np.float32).take(bins.astype(np.intp), axis=1, mode="clip")
    priors = _LAYERS @ shares
    priors[3] += T["db"] * priors[0]
    chances *= priors
    return np.asarray((chances[0] + chances[1]) / (chances.sum(axis=0) + 1e-9))


def ceiling_of(cells: Raster, inside: Floats, centres: Floats, spreads: Floats) -> Floats:
    """For each cell, the corrected value above which a voxel fits no tissue.

    A lone voxel must be far too bright, one at the edge of a mass clearly so, and one within it
    not at all.
    """
    level, spread = float(centres.max()), float(spreads[centres.argmax()])
    high, low = max(1.6 * level, level + 7 * spread), max(1.2 * level, level + 2.5 * spread)
    bright = ((cells.values > low) & (inside > 0.5)).astype(np.float32)
    crowd = 5 * Raster(bright, cells.axes).blurred(2.5).values
    return np.asarray(
        high + (low - high) * (crowd - 0.75).clip(0, 1) - low * (crowd - 3).clip(0, 1)
    )


@dataclass(frozen=True, eq=False)
class Outline:
    """The rule that draws the mask and the outliers on a scan's own voxels."""

    field: Field
    """A depth, above 1 inside the mask, and the ceiling that an outlier passes."""
    background: Background | None
    """That of a stripped scan. Without a floor, all its other voxels are inside."""
    floor: float | None
    """For a stripped scan that is not clean: a voxel above it is inside at any depth above 0."""

    def draw(self, scan: Array, mask: Array | None, lesions: Array | None) -> tuple[Array, Array]:
        """The mask and the outliers of a canonical scan, lazy if any input is."""
        inputs = [array for array in (scan, mask, lesions) if array is not None]
        draw = partial(self._draw, mask is not None, lesions is not None)
        (drawn, outliers), _ = map_blocks(
            draw, inputs, [bool, bool], shape=(32, 64, 256), halo=(0, 0, 0)
        )
        return drawn, outliers

    def _draw(self, masked: bool, marked: bool, block: Block) -> None:
        values, (mask, outliers) = block.inputs[0], block.outputs
        if masked:
            mask[...] = block.inputs[1]
        elif self.background is not None and self.floor is None:
            mask[...] = self.background.excludes(values) & np.isfinite(values)
        grid = self.field.grid
        first = np.ceil(grid.corner).astype(int) - block.origin
        start, stop = np.clip([first, first + np.multiply(grid.cell, grid.shape)], 0, values.shape)
        if (stop > start).all():
            box, shape = tuple(map(slice, start, stop)), (stop - start).tolist()
            values = np.ascontiguousarray(values[box])
            rows = np.empty(2 * values.size + WIDTH, np.float32)[:-WIDTH].reshape(2, *shape)
            limits = np.array([(0, n) for n in shape])
            self.field.interpolate(UPRIGHT, (start + block.origin).tolist(), limits, rows)
            depth, ceiling = rows
            if not masked and (self.background is None or self.floor is not None):
                inside: Mask = depth > 1
                if self.floor is not None:
                    rim = (depth > 0) & (values > self.floor)
                    inside |= rim & self.background.excludes(values) if self.background else rim
                mask[box] |= inside & np.isfinite(values)
            outliers[box] = values > ceiling
        if marked:
            lesions = block.inputs[-1].astype(bool, copy=False)
            outliers |= lesions
            mask |= lesions & (not masked)
        outliers &= mask
