"""The smooth warp from a scan to the atlas, which is painted to look like that scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.atlas import AXES, CLASSES, OUTER, VENTRICLES_ML, Atlas, of_tissue, table
from napari_quorum.anatomy.demons import Schedule, demons
from napari_quorum.anatomy.gain import smooth_fit
from napari_quorum.anatomy.raster import Axis, Raster, bounds, every, places
from napari_quorum.anatomy.structures import CSF, GM, KINDS, WM
from napari_quorum.core.arrays import Floats

WARPS = ("affine", "coarse", "fine")

VENTRICLES = of_tissue(CSF)[1:]
DEEP = (*VENTRICLES, *of_tissue(GM)[2:], "brainstem")

COARSE = [
    Schedule(5, nodes=8, fluid=9, elastic=3.5, damping=0.012, tolerance=0.25),
    Schedule(9, nodes=6, fluid=5, elastic=2.6, damping=0.012, tolerance=0.25),
]
FINE = [Schedule(8, nodes=4, fluid=3.5, elastic=1.8, damping=0.015, tolerance=0.3)] * 2
T: dict[str, Any] = {"size": 0.8, "q": 0.03, "tie": 3.0, "outer": 0.15, "blur": 1.6, "tie2": 20.0}

_FAMILIES = table(VENTRICLES, of_tissue(GM), of_tissue(WM), ["csf"], *([name] for name in OUTER))


@dataclass(frozen=True, eq=False)
class Warp:
    """From the scan's mm to the atlas's: an affine map, and shifts that are added to it."""

    affine: Floats
    coarse: Raster | None = None
    fine: Raster | None = None
    """Around the ventricles and the deep structures. It is 0 on the faces of its box."""

    def points(self, axes: Sequence[Axis], level: str = "fine") -> Floats:
        """(3, z, y, x): where nodes lie in the atlas, by the warp up to a level of `WARPS`."""
        points = places(axes, self.affine)
        for shift in (self.coarse, self.fine)[: WARPS.index(level)]:
            if shift is not None:
                points += shift.on(axes).values
        return points


class Likeness(NamedTuple):
    """How the atlas is painted to look like a scan."""

    brightness: Floats
    """Of each class."""
    log_gain: Raster
    fit: float
    """The share of the variance inside the brain that the painting explains."""


def regress(shares: Floats, values: Floats, weight: Floats, tie: float) -> Floats:
    """Each class's brightness. One that ``tie`` nodes' worth cannot tell stays with its tissue."""
    weighted = shares * weight
    gram, moments = (weighted @ shares.T).astype(float), np.einsum("kn,n", weighted, values)
    ridge = 1e-2 * np.eye(len(_FAMILIES))
    usual = np.linalg.solve(_FAMILIES @ gram @ _FAMILIES.T + ridge, _FAMILIES @ moments) @ _FAMILIES
    return np.linalg.solve(gram + tie * np.eye(len(gram)), moments + tie * usual).astype(np.float32)


@cache
def nearness(atlas: Atlas, names: tuple[str, ...], sigma: float) -> Raster:
    """The share of some classes under a Gaussian."""
    share = atlas.paint_coarse(table(names)).blurred(sigma)
    return Raster(share.values[0], share.axes)


def liken(atlas: Atlas, image: Raster, known: Raster, warp: Warp) -> Likeness:
    """Fit the classes' brightnesses and a gain by turns, robustly, at every second node."""
    image, known = (raster.cut([slice(None, None, 2)] * 3) for raster in (image, known))
    points = warp.points(image.axes)
    near = (nearness(atlas, tuple(KINDS), 5).at(points)[0] > 0.03) & (known.values > 0.5)
    shares, seen = atlas.at(points[:, near], coarse=True), image.values[near]
    solid = (table(of_tissue(GM) + of_tissue(WM)) @ shares)[0].clip(0, 1) ** 4
    sums = np.zeros((2, *near.shape), np.float32)
    values, trust = seen, np.ones_like(seen)
    for _ in range(4):
        brightness = regress(shares, values, trust, T["tie"])
        painted = np.maximum(np.einsum("k,kn", brightness, shares), 0.02)
        misfit = values - painted
        trust = 1 / (1 + (misfit / (5 * np.median(np.abs(misfit[solid > 0.3])) + 1e-4)) ** 4)
        ratio = np.log(np.maximum(seen, 0.02) / painted)
        weight = solid * trust
        sums[:, near] = weight * ratio, weight
        log_gain = smooth_fit(Raster(sums, image.axes), 24, 5)
        log_gain -= np.average(log_gain[near], weights=weight)
        values = seen * np.exp(-log_gain[near])
    inner = trust * ((table(KINDS) @ shares)[0] > 0.98) * (shares[0] < 0.5)
    spread = np.average((values - np.average(values, weights=inner)) ** 2, weights=inner)
    fit = 1 - np.average((values - painted) ** 2, weights=inner) / spread
    return Likeness(brightness, Raster(log_gain, image.axes), max(float(fit), 0.0))


def with_fluid(
    atlas: Atlas, cells: Raster, known: Raster, warp: Warp, likeness: Likeness
) -> tuple[Likeness, float]:
    """Give the ventricles the brightness of their purest cells.

    A regression takes ventricles that are smaller than the atlas's for faint ones, and they would
    then never shrink.
    """
    rough = likeness.log_gain.axes
    near = Raster(nearness(atlas, ("ventricle",), 4).at(warp.points(rough))[0], rough)
    cells, known = cells.around(near, 0.1), known.around(near, 0.1)
    points = warp.points(cells.axes)
    closeness = nearness(atlas, ("ventricle",), 4).at(points)[0] * (known.values > 0.5)
    chosen, corrected = (
        closeness > 0.3,
        cells.values * np.exp(-likeness.log_gain.on(cells.axes).values),
    )
    values = corrected[chosen]
    left = points[2][chosen] < 0
    if min(left.sum(), (~left).sum()) < 20:
        return likeness, VENTRICLES_ML[1]
    _, grey, white = tissue_levels(likeness.brightness)
    low = float(np.quantile(values, T["q"]))
    # Both sides must be bright, as a tumour is on one.
    high = min(float(np.quantile(values[side], 1 - T["q"])) for side in (left, ~left))
    dark, bright = min(grey, white) / max(low, 1e-3), high / max(grey, white, 1e-3)
    is_dark = bright < max(dark, 1.3) if white > grey else dark > max(bright, 1.25)
    level = low if is_dark else high
    brightness = np.where(table(VENTRICLES)[0], level, likeness.brightness).astype(np.float32)
    fluid = np.abs(corrected[closeness > 0.05] - level) < 0.5 * abs((grey + white) / 2 - level)
    volume = np.count_nonzero(fluid) * np.prod([axis.step for axis in cells.axes]) / 1000
    return likeness._replace(brightness=brightness), float(volume)


def tissue_levels(brightness: Floats) -> list[float]:
    """The brightness of CSF, GM and WM."""
    return [float(brightness[CLASSES.index(name)]) for name in ("ventricle", "cortex", "white")]


def _levelled(image: Raster, brightness: Floats) -> tuple[Raster, Floats]:
    """A corrected image and its brightnesses, on a scale where the tissues span about 0.7."""
    levels = tissue_levels(brightness)
    unit = np.float32(max(np.ptp(levels) / 0.7, 0.4 * max(levels)))
    top = np.float32(1.2 * max(levels) / unit)
    values = np.minimum(image.values / unit, top)
    return Raster(values[None], image.axes), np.minimum(brightness / unit, top)


def warp_coarsely(
    path: Path, cells: Raster, known: Raster, warp: Warp, tick: Callable[[], object]
) -> tuple[int, Warp, Likeness]:
    """Choose the atlas by its ventricles, and warp the whole brain at 4 mm.

    ``known`` is 0 where the scan is to have no say.
    """
    axes = every(cells.axes, 4)
    image, heeded = cells.on(axes, T["blur"]), known.on(axes)
    atlas = Atlas.load(path)
    likeness, volume = with_fluid(atlas, cells, known, warp, liken(atlas, image, heeded, warp))
    size = min(VENTRICLES_ML, key=lambda ml: abs(np.log(T["size"] * (volume + 0.1) / ml)))
    atlas = Atlas.load(path, size)
    for schedule in COARSE:
        tick()
        corrected = Raster(image.values * np.exp(-likeness.log_gain.on(axes).values), axes)
        fixed, brightness = _levelled(corrected, likeness.brightness)
        painted = atlas.paint_coarse(brightness[None])
        start = warp.points(axes)
        weight = (4 * nearness(atlas, tuple(KINDS), 3).at(start)[0]).clip(
            T["outer"], 1
        ) * heeded.values
        moving = [Raster(painted.values[0], painted.axes)]
        shift = demons(fixed, weight, moving, start, schedule).on(axes).values
        if warp.coarse is not None:
            shift += warp.coarse.values
        warp = replace(warp, coarse=Raster(shift, axes))
        likeness, _ = with_fluid(atlas, cells, known, warp, liken(atlas, image, heeded, warp))
    return size, warp, likeness


def warp_finely(
    atlas: Atlas,
    cells: Raster,
    known: Raster,
    warp: Warp,
    first: Floats,
    tick: Callable[[], object],
) -> tuple[Warp, Floats]:
    """Warp the deep structures at 2 mm; also give the brightnesses that were fitted there."""
    rough = every(cells.axes, 4)
    near = Raster(nearness(atlas, DEEP, 4).at(warp.points(rough))[0], rough).on(cells.axes).values
    box = bounds(near > 0.04, (1, 1, 1))
    image, weight = cells.cut(box), (25 * near[box]).clip(0, 1) * known.values[box]
    values = image.values
    chosen = np.flatnonzero(weight > 0.9)[::3]
    nodes = bounds(nearness(atlas, DEEP, 4).values > 0.02, (2, 2, 2))
    z, y = (slice(2 * s.start, 2 * s.stop) for s in nodes[:2])
    reach = AXES[2].size // 2 - 2 * nodes[2].start

    def fit(points: Floats) -> Floats:
        shares, seen = atlas.at(points.reshape(3, -1)[:, chosen]), values.ravel()[chosen]
        trust = np.ones_like(seen)
        for _ in range(2):
            brightness = regress(shares, seen, trust, T["tie2"])
            misfit = seen - np.einsum("k,kn", brightness, shares)
            trust = 1 / (1 + (misfit / (4 * np.median(np.abs(misfit)) + 1e-4)) ** 2)
        fitted = regress(shares, seen, trust, T["tie2"])
        return np.where(table([*VENTRICLES, *OUTER])[0], first, fitted)

    start = warp.points(image.axes)
    total = np.zeros_like(start)
    for schedule in FINE:
        tick()
        fixed, brightness = _levelled(image, fit(start + total))
        moving = [atlas.paint(brightness, z, y, reach)]
        total += demons(fixed, weight, moving, start + total, schedule).on(image.axes).values
    total *= (25 * near[box]).clip(0, 1)
    total = np.pad(total[:, 1:-1, 1:-1, 1:-1], [(0, 0), (1, 1), (1, 1), (1, 1)])
    return replace(warp, fine=Raster(total, image.axes)), fit(start + total)
