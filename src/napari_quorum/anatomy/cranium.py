"""Which voxels lie inside the skull, and which of them fit no tissue."""

from functools import partial
from typing import Any

import numpy as np

from napari_quorum.anatomy.atlas import CLASSES, of_tissue, table
from napari_quorum.anatomy.raster import Raster
from napari_quorum.anatomy.structures import CSF, GM, WM
from napari_quorum.anatomy.survey import is_signal
from napari_quorum.anatomy.tissues import Mixture
from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.lanes import WIDTH
from napari_quorum.kernels.layout import UPRIGHT

T: dict[str, Any] = {
    "vein": 1.0,
    "sigma": 2.0,
    "level": 0.5,
    "odds": 1.0,
    "leak": 0.02,
    "bone": 0.0,
    "sb": 0.08,
    "csf": 0.5,
}


def inside_skull(values: Floats, shares: Floats, mixture: Mixture, brightness: Floats) -> Floats:
    """The chance that cells of these values, with these shares of the classes, are intracranial."""
    csf, tissue, vein, dark, bright = (
        table(
            of_tissue(CSF),
            of_tissue(GM) + of_tissue(WM),
            ["vein"],
            ["bone", "air"],
            ["marrow", "flesh", "eye"],
        )
        @ shares
    )
    fluid, grey, white = mixture.centres
    solid = max(grey, white)
    levels = np.linspace(-0.5 * solid, 4 * max(mixture.centres), 512)

    def plateau(a: float, b: float, edge: float) -> Floats:
        """A density that is level between two values, as that of their mixtures is."""
        beyond = np.maximum(np.maximum(min(a, b) - levels, levels - max(a, b)), 0)
        return np.asarray(
            np.exp(-0.5 * np.minimum(beyond / edge, 8) ** 2) / (abs(a - b) + 2.5 * edge)
        )

    bone = min(float(brightness[CLASSES.index("bone")]), 0.6 * min(mixture.centres)) * T["bone"]
    edge, anything = T["sb"] * solid, 0.01 / solid
    densities = np.array(
        [
            T["csf"] * plateau(fluid, fluid, max(edge, mixture.spreads[0]))
            + (1 - T["csf"]) * plateau(fluid, grey, edge)
            + anything,
            0.8 * plateau(grey, white, edge) + 0.2 * plateau(fluid, grey, edge) + anything,
            plateau(0.2 * solid, solid, edge),
            0.7 * plateau(bone, bone + 0.1 * solid, edge) + 0.3 * plateau(bone, 0.7 * solid, edge),
            plateau(0.2 * solid, 1.6 * solid, 4 * edge),
        ],
        np.float32,
    )
    bins = (
        ((values - np.float32(levels[0])) / np.float32(levels[1] - levels[0]) + 0.5)
        .clip(0, 511)
        .astype(np.intp)
    )
    of_csf, of_tissue_, of_vein, of_dark, of_bright = densities.take(bins, axis=1)
    inside = (
        T["odds"] * (csf * of_csf + (tissue + T["leak"] * csf) * of_tissue_)
        + T["vein"] * vein * of_vein
    )
    outside = dark * of_dark + bright * of_bright + (1 - T["vein"]) * vein * of_vein
    return np.asarray(inside / (inside + outside + 1e-9))


def ceiling_of(cells: Raster, inside: Floats, mixture: Mixture) -> Floats:
    """For each cell, the corrected value above which a voxel fits no tissue.

    A lone voxel must be far too bright, and one of a mass only clearly so.
    """
    top = int(np.argmax(mixture.centres))
    level, spread = float(mixture.centres[top]), float(mixture.spreads[top])
    high, low = max(1.6 * level, level + 7 * spread), max(1.2 * level, level + 2.5 * spread)
    bright = ((cells.values > low) & (inside > 0.5)).astype(np.float32)
    crowd = Raster(bright, cells.axes).blurred(2.5).values
    return np.asarray(
        high + (low - high) * (5 * crowd - 0.75).clip(0, 1) - low * (5 * crowd - 3).clip(0, 1)
    )


def draw(
    scan: Array,
    field: Field,
    floor: float | None,
    fill: float | None,
    given: Array | None,
    lesions: Array | None,
) -> tuple[Array, Array]:
    """The mask and the outliers on the canonical scan, lazy if any input is.

    The field's rows are a depth and the ceiling. A voxel is inside where the depth passes 1, and
    where it passes 0 if the voxel is above ``floor``. Without a floor, all is inside but ``fill``.
    """
    extras = [array for array in (given, lesions) if array is not None]
    function = partial(_draw, field, floor, fill, given is not None, lesions is not None)
    (mask, outliers), _ = map_blocks(
        function, [scan, *extras], [bool, bool], shape=(32, 64, 256), halo=(0, 0, 0)
    )
    return mask, outliers


def _draw(
    field: Field, floor: float | None, fill: float | None, masked: bool, marked: bool, block: Block
) -> None:
    values, (mask, outliers) = block.inputs[0], block.outputs
    if masked:
        mask[...] = block.inputs[1]
    elif floor is None:
        mask[...] = is_signal(values, fill)
    grid = field.grid
    start = np.clip(np.ceil(grid.corner) - block.origin, 0, values.shape).astype(int)
    stop = np.clip(
        np.ceil(grid.corner) + np.multiply(grid.cell, grid.shape) - block.origin, 0, values.shape
    ).astype(int)
    if (stop > start).all():
        box, shape = tuple(map(slice, start, stop)), (stop - start).tolist()
        values = np.ascontiguousarray(values[box])
        rows = np.empty(2 * values.size + WIDTH, np.float32)[: 2 * values.size].reshape(2, *shape)
        limits = np.array([(0, n) for n in shape])
        field.interpolate(UPRIGHT, (start + block.origin).tolist(), limits, rows)
        if floor is not None and not masked:
            inside: Mask = rows[0] > 0
            if floor > -np.inf:
                inside &= (rows[0] > 1) | (values > floor)
            mask[box] = inside & is_signal(values, fill)
        outliers[box] = values > rows[1]
    if marked:
        outliers |= block.inputs[-1].astype(bool, copy=False)
    outliers &= mask
