"""The atlas: how likely each class is at each place of a mean head that is the same on both sides.

Its axes run to superior, anterior and right, in mm from a point on the midline. The file holds
the right half, and `tools/build_atlas.py` makes it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from napari_quorum.anatomy.raster import Axis, Raster, cut
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.kernels.jit import kernel

FILE = Path(__file__).with_name("data") / "atlas.npz"

OUTER = ("vein", "bone", "marrow", "flesh", "eye", "air")
CLASSES = (*KINDS, *OUTER)
_N_CLASSES = len(CLASSES)

AXES = (Axis(-104, 2, 105), Axis(-120, 2, 121), Axis(-96, 2, 97))
COARSE_AXES = cut(AXES, [slice(None, None, 2)] * 3)

VENTRICLES_ML = (8, 22, 60)
"""There is an atlas for heads with lateral ventricles of about each of these volumes. A smooth
warp that shrank or swelled them much would drag the nuclei along."""

_AT_ONCE = 8192


def table(*groups: Iterable[str]) -> Floats:
    """(groups, classes): 1 where a class belongs to a group."""
    return np.array([np.isin(CLASSES, list(group)) for group in groups], np.float32)


def of_tissue(tissue: int) -> tuple[str, ...]:
    """The classes that are CSF, GM or WM."""
    return tuple(name for name, kind in KINDS.items() if kind.structure.tissue == tissue)


@dataclass(frozen=True)
class Atlas:
    """Each class's share in 255ths, (z, y, x from the midline, class), read on first use."""

    path: Path = FILE
    ventricles: int = VENTRICLES_ML[1]

    @classmethod
    def load(cls, path: Path = FILE, ventricles: int = VENTRICLES_ML[1]) -> "Atlas":
        """The process's one copy of an atlas."""
        return _shared(cls(path, ventricles))

    def _read(self, name: str) -> Labels:
        with np.load(self.path) as file:
            return np.asarray(file[f"{name}_{self.ventricles}"])

    @cached_property
    def fine(self) -> Labels:
        """On `AXES`."""
        return self._read("fine")

    @cached_property
    def coarse(self) -> Labels:
        """On `COARSE_AXES`."""
        return self._read("coarse")

    @cached_property
    def _coarse(self) -> Floats:
        return self.coarse.reshape(-1, _N_CLASSES).astype(np.float32) / 255

    def paint_coarse(self, values: Floats) -> Raster:
        """(rows, z, y, x): the mean of each row of ``values``, (rows, classes), at 4 mm."""
        half = np.asarray(values, np.float32) @ self._coarse.T
        return Raster(_both_sides(half.reshape(-1, *self.coarse.shape[:3])), COARSE_AXES)

    def paint(self, values: Floats, z: slice, y: slice, reach: int) -> Raster:
        """One row of values at 2 mm, in a box that has ``reach`` nodes on each side."""
        weights = np.asarray(values / 255, np.float32)
        half = np.stack(
            [np.einsum("yxk,k->yx", plane[y, : reach + 1], weights) for plane in self.fine[z]]
        )
        middle = AXES[2].size // 2
        box = z, y, slice(middle - reach, middle + reach + 1)
        return Raster(_both_sides(half), cut(AXES, box))

    def at(self, points: Floats, values: Floats | None = None, coarse: bool = False) -> Floats:
        """(classes, n) shares at ``points``, (3, n), or the means of rows of ``values`` there."""
        rows = np.asarray(np.eye(_N_CLASSES) if values is None else values, np.float32) / 255
        atlas, step = (self.coarse, 4) if coarse else (self.fine, 2)
        first = np.array([[AXES[0].first], [AXES[1].first], [0]], np.float32)
        last = np.array(atlas.shape[:3], np.float32)[:, None] - np.float32(1.001)
        nodes = (np.asarray(points, np.float32) - first) / np.float32(step)
        np.abs(nodes[2], out=nodes[2])
        nodes = np.ascontiguousarray(nodes.clip(0, last, out=nodes))
        out = np.empty((len(rows), nodes.shape[1]), np.float32)
        for start in range(0, out.shape[1], _AT_ONCE):
            part = out[:, start : start + _AT_ONCE]
            shares = np.empty((part.shape[1], _N_CLASSES), np.float32)
            _shares(atlas, nodes, start, shares)
            np.matmul(rows, shares.T, out=part)
        return out


@cache
def _shared(atlas: Atlas) -> Atlas:
    return atlas


def _both_sides(half: Floats) -> Floats:
    return np.concatenate([half[..., :0:-1], half], axis=-1)


@kernel
def _shares(atlas: Labels, nodes: Floats, start: int, out: Floats) -> None:
    one = np.float32(1)
    for n in range(len(out)):
        z, y, x = nodes[0, start + n], nodes[1, start + n], nodes[2, start + n]
        i, j, k = np.uint32(z), np.uint32(y), np.uint32(x)
        u, v, w = z - np.float32(i), y - np.float32(j), x - np.float32(k)
        p, q, r = np.uint32(i + 1), np.uint32(j + 1), np.uint32(k + 1)
        a, b, c, d = (one - u) * (one - v), (one - u) * v, u * (one - v), u * v
        for m in range(_N_CLASSES):
            near = a * atlas[i, j, k, m] + b * atlas[i, q, k, m]
            near += c * atlas[p, j, k, m] + d * atlas[p, q, k, m]
            far = a * atlas[i, j, r, m] + b * atlas[i, q, r, m]
            far += c * atlas[p, j, r, m] + d * atlas[p, q, r, m]
            out[n, m] = near + w * (far - near)
