"""The atlas: how likely each class is at each place of a mean head that is the same on both sides.

Its axes run to superior, anterior and right, in mm from a point on the midline. The file holds
the right half, and `tools/build_atlas.py` makes it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from napari_quorum.anatomy.structures import KINDS
from napari_quorum.core.arrays import Floats, Labels, Mask
from napari_quorum.core.axes import Axes, Axis, box_covering, coarsen, crop, node_positions
from napari_quorum.core.boxes import Box, bounding_box, grow
from napari_quorum.kernels.jit import kernel
from napari_quorum.registration.raster import Raster

FILE = Path(__file__).with_name("data") / "atlas.npz"

OUTER = ("vein", "bone", "marrow", "flesh", "eye", "air")
PARTS = {"thalamus": 1.0, "putamen": 0.85}
"""Parts that differ in brightness from the rest of their class: the thalamus towards the internal
capsule, and the back of the putamen. Each usually lies this far from GM to WM."""
CLASSES = (*KINDS, *OUTER, *PARTS)
_N_CLASSES = len(CLASSES)

AXES = (Axis(-104, 2, 105), Axis(-120, 2, 121), Axis(-96, 2, 97))
COARSE_AXES = crop(AXES, [slice(None, None, 2)] * 3)

VENTRICLES_ML = (8, 22, 60)
"""There is an atlas for heads with lateral ventricles of about each of these volumes. A smooth
warp that shrank or swelled them much would drag the nuclei along."""


def table(*groups: Collection[str]) -> Floats:
    """(groups, classes): 1 where a class belongs to a group."""
    return np.array([[name in group for name in CLASSES] for group in groups], np.float32)


INSIDE = tuple(KINDS)


@dataclass(frozen=True)
class Atlas:
    """Each class's share in 255ths, (z, y, x from the midline, class), read on first use."""

    ventricles: int = VENTRICLES_ML[1]

    @classmethod
    def load(cls, ventricles: int = VENTRICLES_ML[1]) -> "Atlas":
        """The process's one copy of an atlas."""
        return _shared(cls(ventricles))

    def _read(self, name: str) -> Labels:
        with np.load(FILE) as file:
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
        return self.coarse.reshape(-1, _N_CLASSES).T.astype(np.float32, order="C") / 255

    def paint_coarse(self, values: Floats) -> Raster:
        """The mean, at 4 mm, of a value for each class; or of rows of such values."""
        rows = np.asarray(values, np.float32)
        half = np.einsum("...k,kn->...n", rows, self._coarse)
        return Raster(
            _both_sides(half.reshape(*rows.shape[:-1], *self.coarse.shape[:3])), COARSE_AXES
        )

    def paint(self, values: Floats, guide: Raster) -> Raster:
        """The same at 2 mm, in the box where a `smoothed` is not 0."""
        z, y, x = (slice(2 * s.start, 2 * s.stop) for s in _around(guide.values > 0.02, 2))
        middle, weights = AXES[2].size // 2, np.asarray(values / 255, np.float32)
        part = self.fine[z, y, : middle - x.start + 1]
        half = np.stack(
            [np.einsum("yxk,k->yx", plane.astype(np.float32), weights) for plane in part]
        )
        return Raster(
            _both_sides(half), crop(AXES, (z, y, slice(x.start, 2 * middle - x.start + 1)))
        )

    def smoothed(self, names: tuple[str, ...], sigma: float) -> Raster:
        """The share of some classes under a Gaussian of σ mm."""
        return _smoothed(self, names, sigma)

    def at(self, points: Floats, coarse: bool = False) -> Floats:
        """(classes, n): the shares at ``points``, (3, n)."""
        atlas, step = (self.coarse, COARSE_AXES[0].step) if coarse else (self.fine, AXES[0].step)
        first = np.array([[AXES[0].first], [AXES[1].first], [0]], np.float32)
        last = np.array(atlas.shape[:3], np.float32)[:, None] - np.float32(1.001)
        nodes = np.ascontiguousarray((points - first) / step, np.float32)
        np.abs(nodes[2], out=nodes[2])
        shares = np.empty((nodes.shape[1], _N_CLASSES), np.float32)
        _shares(atlas, np.fmin(np.fmax(nodes, 0), last), shares)
        return shares.T


@dataclass(frozen=True, eq=False)
class Warp:
    """From a scan's mm to the atlas's: an affine map, and shifts that are added to it.

    The fit uses this, and not a `Transform`, as it needs whole grids that share the axes of the
    shifts. Matrix products give those much faster than interpolation at each point.
    """

    affine: Floats
    coarse: Raster | None = None
    fine: Raster | None = None
    """In a box of the scan's cells, around the ventricles and the deep structures."""

    def points(self, axes: Axes) -> Floats:
        """(3, z, y, x): where nodes lie in the atlas, by all but the fine shifts."""
        if self.coarse is None:
            return node_positions(axes, self.affine)
        nodes = self.coarse.axes
        return (
            Raster(node_positions(nodes, self.affine) + self.coarse.values, nodes).on(axes).values
        )

    def refine(self, points: Floats, axes: Axes) -> None:
        """Add the fine shifts to the `points` of the scan's cells."""
        if self.fine is not None:
            z, y, x = self.fine_box(axes)
            points[:, z, y, x] += self.fine.values

    def fine_box(self, axes: Axes) -> Box:
        """The cells that the fine shifts cover."""
        return box_covering(axes, self.fine.axes if self.fine else axes)

    def box_around(self, smoothed: Raster, level: float, axes: Axes) -> Box:
        """The box of a scan's nodes at which a `smoothed` passes a level."""
        rough = coarsen(axes, 6)
        near = smoothed.at(self.points(rough))[0]
        return box_covering(axes, crop(rough, _around(near >= min(level, near.max()), 1)))


def _around(mask: Mask, margin: int) -> Box:
    """The box around a mask, with a margin. An empty mask gives the whole array."""
    return grow(bounding_box(mask) or tuple(slice(0, n) for n in mask.shape), [margin] * 3)


@cache
def _smoothed(atlas: Atlas, names: tuple[str, ...], sigma: float) -> Raster:
    return atlas.paint_coarse(table(names)[0]).blurred(sigma)


@cache
def _shared(atlas: Atlas) -> Atlas:
    return atlas


def _both_sides(half: Floats) -> Floats:
    return np.concatenate([half[..., :0:-1], half], axis=-1)


@kernel
def _shares(atlas: Labels, nodes: Floats, out: Floats) -> None:
    # Unlike `Raster.at`, this interpolates all classes with one set of weights, straight from the
    # atlas's bytes. One float32 raster for each class would be four times as large, and slower.
    one, unit = np.float32(1), np.float32(1 / 255)
    for n in range(len(out)):
        z, y, x = nodes[0, n], nodes[1, n], nodes[2, n]
        i, j, k = np.uint32(z), np.uint32(y), np.uint32(x)
        u, v, w = z - np.float32(i), y - np.float32(j), x - np.float32(k)
        p, q, r = np.uint32(i + 1), np.uint32(j + 1), np.uint32(k + 1)
        low, high = (one - u) * unit, u * unit
        a, b, c, d = low * (one - v), low * v, high * (one - v), high * v
        for m in range(_N_CLASSES):
            near = a * atlas[i, j, k, m] + b * atlas[i, q, k, m]
            near += c * atlas[p, j, k, m] + d * atlas[p, q, k, m]
            far = a * atlas[i, j, r, m] + b * atlas[i, q, r, m]
            far += c * atlas[p, j, r, m] + d * atlas[p, q, r, m]
            out[n, m] = near + w * (far - near)
