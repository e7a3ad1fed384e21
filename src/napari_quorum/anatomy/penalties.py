"""What the atlas adds to a classifier's squared distance from each tissue's centre.

A penalty of 2 g s on one of two tissues whose centres are g apart moves the threshold between them
by s. All are bounded, so that a cavity or a swollen ventricle is still CSF.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_quorum.anatomy.atlas import CLASSES, OUTER, Atlas, Warp, of_tissue, table
from napari_quorum.anatomy.raster import Axis, blocks_of
from napari_quorum.anatomy.structures import CSF, GM, WM
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.kernels.fields import Field, FieldGrid

WARPS = ("affine", "coarse", "fine")

T: dict[str, Any] = {
    "kw": 0.7,
    "kc": 1.0,
    "ew": 0.03,
    "ec": 0.05,
    "bw": -0.02,
    "bc": -0.04,
    "kn": 0.7,
    "bn": 0.3,
    "local": 1.0,
    "en": 0.01,
    "tau": 0.03,
    "wall": 1.0,
    "rimw": 1.0,
    "rimc": 0.5,
    "rimt": 0.05,
    "rimg": 0.01,
    "kb": 0.02,
    "bb": 0.05,
    "stem": 3.0,
    "pall": 2.0,
    "thal": 1.0,
    "put": 1.0,
    "caud": 1.0,
    "kh": 0.15,
    "bh": 0.0,
    "pial": 0.16,
    "near": 20.0,
    "lo": -0.7,
    "hi": 2.0,
}

NUCLEI = ("accumbens", "caudate", "putamen", "pallidum", "thalamus", "diencephalon")

_GROUPS = table(
    *map(of_tissue, (CSF, GM, WM)),
    NUCLEI,
    ["brainstem"],
    OUTER,
    ["cerebellum"],
    ["hippocampus", "amygdala"],
)


def _log_odds(a: Floats, b: Floats, floor: float) -> Floats:
    return np.log((a + floor) / (b + floor))


def penalties_of(shares: Floats, brightness: Floats, centres: Floats, spread: float) -> Floats:
    """(6, n) from the classes' shares: the firm penalties of CSF, GM and WM, then the cortical."""
    csf_level, grey_level, white_level = centres.tolist()
    gap = white_level - grey_level
    # Where each class lies on a scale from GM, 0, to WM, 1.
    whiteness = 1 + (brightness - brightness[CLASSES.index("white")]) / (gap or 1e-6)
    groups = _GROUPS.copy()
    groups[3] *= 1 + (np.array([T["pall"], T["thal"], T["put"], T["caud"]]) - 1) @ table(
        ["pallidum"], ["thalamus"], ["putamen"], ["caudate"]
    )
    rows = np.vstack([groups, groups[3] * whiteness.clip(-0.5, 1.2)], dtype=np.float32)
    csf, grey, white, nuclei, stem, outer, cerebellum, limbic, tint = rows @ shares
    to_white, to_fluid = 2 * gap**2, 2 * (grey_level - csf_level) ** 2
    csf += outer
    out = np.zeros((6, len(csf)), np.float32)

    deep = np.minimum(nuclei / (grey + 0.02), 1)
    shift = (
        T["local"] * tint / (2 * nuclei + 1e-4)
        + T["kn"] * _log_odds(nuclei, white, T["en"])
        + T["bn"]
    )
    odds = _log_odds(grey, white, T["ew"])
    folded = cerebellum * (T["kb"] * odds + T["bb"]) + limbic * (T["kh"] * odds + T["bh"])
    rim = np.minimum(3 * outer + T["rimc"] * csf, 1) * np.maximum(1 - white / T["rimt"], 0)
    out[2] = to_white * (
        deep * shift.clip(T["lo"], T["hi"]) + folded / (grey + 0.02) + 2 * T["rimw"] * rim
    )
    out[1] = T["stem"] * gap**2 * stem / (stem + grey + 0.05) * np.minimum(2 * stem, 1)
    out[1:3] += T["rimg"] * to_fluid * outer
    out[5] = (1 - deep) * (2 * spread**2 * T["kw"] * odds + to_white * T["bw"])
    out[3] = 2 * spread**2 * T["kc"] * _log_odds(grey + white, csf, T["ec"]) + to_fluid * T["bc"]

    # Where the darkest and the brightest tissue meet, their mixture looks like the third.
    low, middle, high = np.argsort(centres, kind="stable")
    between = float((centres[middle] - centres[low]) * (centres[high] - centres[middle]))
    absent = 1 - (white / T["pial"] if middle == 2 else grey / T["tau"])
    if middle:
        out[middle] += T["wall"] * between * np.maximum(absent, 0) * np.minimum(T["near"] * csf, 1)
    return out


@dataclass(frozen=True, eq=False)
class Penalties:
    """A scan's penalties under each warp. Those of the fine one are kept, the others worked out."""

    atlas: tuple[Path, int]
    warp: Warp
    axes: tuple[Axis, ...]
    grid: FieldGrid
    cells: Integers
    """The flat indices of those that may be brain."""
    fine: Floats
    brightness: Floats
    centres: Floats
    spread: float

    def __call__(self, warp: str = "fine") -> Field:
        """To add to the squared distances from the centres: 3 firm rows, then 3 cortical ones."""
        if warp not in WARPS:
            raise ValueError(f"warp must be one of {', '.join(WARPS)}, not {warp!r}.")
        if warp == "affine":
            # It is a few mm off anyway, so cells twice as wide will do.
            axes = blocks_of(self.axes, [2, 2, 2])
            shape, cell = tuple(a.size for a in axes), tuple(2 * n for n in self.grid.cell)
            grid = FieldGrid(self.grid.corner, cell, shape)
            return Field(grid, self._at(Warp(self.warp.affine).points(axes)))
        nodes = np.zeros((6, math.prod(self.grid.shape)), np.float32)
        for row, values in zip(nodes, self.fine, strict=True):
            row[self.cells] = values
        if warp == "coarse" and self.warp.fine is not None:
            z, y, x = self.warp.fine_box(self.axes)
            moved = self.warp.fine.values.any(axis=0)
            points = self.warp.points(self.warp.fine.axes)[:, moved]
            nodes.reshape(6, *self.grid.shape)[:, z, y, x][:, moved] = self._at(points)
        return Field(self.grid, nodes)

    def _at(self, points: Floats) -> Floats:
        shares = Atlas.load(*self.atlas).at(points.reshape(3, -1))
        return penalties_of(shares, self.brightness, self.centres, self.spread)
