"""The affine map from the atlas to a scan, whatever its contrast and however the head lies.

The scan is read at fixed points of the atlas and regressed on the classes' shares there. The map
that leaves the least unexplained is found by Gauss-Newton steps, from many starts at once.
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.atlas import Atlas, of_tissue, table
from napari_quorum.anatomy.raster import Raster, every, places
from napari_quorum.anatomy.structures import CSF, GM, KINDS, WM
from napari_quorum.core.arrays import Floats, Mask

_GROUPS = table(
    of_tissue(CSF)[1:], of_tissue(GM), of_tissue(WM), ["csf", "vein"], ["bone"], ["marrow"],
    ["flesh"], ["eye"], ["air"],
)  # fmt: skip

GOOD_FIT = 0.45
"""No other pose is tried after this one's."""

_STRAIN = 0.07
"""How much heads differ in shape: the s.d. of a stretch or a shear."""
_INDEPENDENT_POINTS = 150
_CAP = 120
"""The top of a head, down to this many mm, is free of face and neck."""


class Pose(NamedTuple):
    """Where the atlas lies in a scan."""

    affine: Floats
    """(3, 4), from the atlas's mm to the scan's."""
    fit: float
    """The share of the variance, well inside the brain, that the atlas's tissues explain."""
    outside: float
    """The share of the atlas's brain that lies beyond the scan."""

    @property
    def scale(self) -> float:
        """The head's length over the atlas's."""
        return float(np.cbrt(np.linalg.det(self.affine[:, :3])))

    @property
    def turn(self) -> float:
        """The angle in degrees between the head and the scan's axes."""
        u, _, v = np.linalg.svd(self.affine[:, :3])
        return float(np.degrees(np.arccos(np.clip((np.trace(u @ v) - 1) / 2, -1, 1))))


class _Probes(NamedTuple):
    """Points of the atlas, (4, n) with a row of ones, and the groups' blurred shares there."""

    points: Floats
    shares: Floats
    brain: Mask
    inner: Mask


@cache
def _probes(atlas: Atlas, apart: float, sigma: float) -> _Probes:
    groups = atlas.paint_coarse(_GROUPS)
    axes = every(groups.axes, apart)
    cranium = Raster(atlas.paint_coarse(table(KINDS)).values[0], groups.axes)
    near = cranium.on(axes, 12).values > 0.025
    points = np.vstack([places(axes)[:, near], np.ones(near.sum(), np.float32)])
    brain, inner = cranium.on(axes).values > 0.5, cranium.on(axes, 6).values > 0.97
    return _Probes(points, groups.on(axes, sigma).values[:, near], brain[near], inner[near])


def find_pose(atlas: Atlas, image: Raster, tick: Callable[[], object]) -> Pose:
    """The best pose in an image at about 4 mm whose background is 0. ``tick`` is called often."""
    image = _evened(image)
    rough, sharp = image.blurred(5), image.blurred(2)
    nodes = every(image.axes, 8)
    solid = places(nodes)[:, rough.on(nodes).values > 0.3]
    best = Pose(np.eye(3, 4), 0.0, 1.0)
    for turns, finalists in ((_turns(about=[2]), 2), (_all_turns(), 5)):
        maps = _starts(atlas, solid, turns)
        probes = _probes(atlas, 14, 5)
        for _ in range(10 if len(maps) else 0):
            tick()
            maps = _step(rough, probes, maps, rigid=True)
        fits = [_judge(rough, probes, affine).fit for affine in maps]
        for affine in _distinct(maps[np.argsort(np.negative(fits), kind="stable")], finalists):
            pose = _refine(atlas, sharp, affine, tick)
            best = pose if pose.fit > best.fit + 0.01 else best
            if best.fit >= GOOD_FIT:
                return best
    return best


def _evened(image: Raster) -> Raster:
    """The image over its local level, which takes out most of a coil's gain."""
    values = image.values.clip(0, 2)
    sums = Raster(np.stack([values**2, values]), image.axes).on(every(image.axes, 12), 24)
    floor = 0.05 * sums.values[1].max() + 1e-6
    whole = sums.values[0].sum() / (sums.values[1].sum() + 1e-6) + 1e-6
    level = Raster((sums.values[0] + floor * whole) / (sums.values[1] + floor), sums.axes)
    return Raster(np.minimum(values / level.on(image.axes).values, 1.7), image.axes)


def _turns(about: list[int]) -> Floats:
    """No turn, and half a radian each way about some axes."""
    turns = [np.eye(3)]
    for axis, angle in itertools.product(about, (0.5, -0.5)):
        cross = np.cross(np.eye(3), np.eye(3)[axis])
        turns.append(np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross)
    return np.array(turns)


def _all_turns() -> Floats:
    """The 24 ways to store a head, and tilts of the stated one."""
    orders = itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    )
    square = np.array([np.eye(3)[list(order)] * signs for order, signs in orders])
    return np.concatenate([square[np.linalg.det(square) > 0], _turns(about=[0, 1])[1:]])


def _moments(points: Floats, cap: bool) -> tuple[Floats, float]:
    """The centre and radius of points, or those of the top of a head, which the first axis is."""
    if not cap:
        return points.mean(axis=1), float(np.sqrt(points.var(axis=1).sum()))
    top, radius = np.quantile(points[0], 0.997), 55.0
    for _ in range(2):
        part = points[:, points[0] >= top - _CAP * radius / 55]
        radius = float(np.sqrt(part[1:].var(axis=1).sum()))
    return np.array([top, *part[1:].mean(axis=1)]), radius


@cache
def _atlas_moments(atlas: Atlas, head: bool) -> tuple[Floats, float]:
    shares = atlas.paint_coarse(1 - table(["air"]) if head else table(KINDS))
    nodes = every(shares.axes, 8)
    return _moments(places(nodes)[:, shares.on(nodes, 5).values[0] > 0.4], head)


def _starts(atlas: Atlas, solid: Floats, turns: Floats) -> Floats:
    """(n, 3, 4): for each turn, ``solid`` taken for a head, and for a brain, if its size allows."""
    maps = []
    for turn, head in itertools.product(turns, (True, False) if solid.shape[1] > 100 else ()):
        centre, radius = _moments(turn.T @ solid, head)
        own_centre, own_radius = _atlas_moments(atlas, head)
        if 0.45 < (scale := radius / own_radius) < (1.8 if head else 1.3):
            scale = min(scale, 1.15)
            maps.append(turn @ np.c_[scale * np.eye(3), centre - scale * own_centre])
    return np.reshape(maps, (-1, 3, 4))


def _distinct(maps: Floats, count: int) -> list[Floats]:
    """The first few maps, without those that repeat an earlier one."""
    kept: list[Floats] = []
    for affine in maps:
        if all(np.abs((affine - other) * (60, 60, 60, 1)).max() > 5 for other in kept):
            kept.append(affine)
    return kept[:count]


def _read(image: Raster, probes: _Probes, maps: Floats) -> tuple[Floats, Mask]:
    """The values and slopes, (maps, 4, n), under each map, and whether they lie in the scan."""
    points = np.moveaxis(maps.astype(np.float32) @ probes.points, 1, 0)
    within = np.ones(points.shape[1:], bool)
    for along, axis in zip(points, image.axes, strict=True):
        half = axis.step * (axis.size - 1) / 2
        within &= np.abs(along - np.float32(axis.first + half)) < half + 2
    return np.moveaxis(image.at(points), 0, 1), within


@cache
def _freedoms(rigid: bool) -> Floats:
    """(12, k): the changes of a map that are allowed. A rigid one may also grow."""
    if not rigid:
        return np.eye(12)
    linear = [np.eye(3), *(np.cross(np.eye(3), axis) for axis in np.eye(3))]
    moves = [np.c_[change, np.zeros(3)] for change in linear]
    moves += [np.c_[np.zeros((3, 3)), axis] for axis in np.eye(3)]
    return np.reshape(moves, (7, 12)).T


_UNITS = np.array([60, 60, 60, 1], np.float32)


def _step(image: Raster, probes: _Probes, maps: Floats, rigid: bool) -> Floats:
    """One step of each map. The scan's variance is held fixed, or a map would flee to flat air."""
    seen, within = _read(image, probes, maps)
    count, k = len(maps), len(probes.shares)
    rows = np.empty((count, k + 13, within.shape[1]), np.float32)
    rows[:, :k], rows[:, k] = probes.shares, seen[:, 0]
    slopes = maps[:, :, :3].mT.astype(np.float32) @ seen[:, 1:]
    arms = probes.points / _UNITS[:, None]
    rows[:, k + 1 :] = (slopes[:, :, None] * arms).reshape(count, 12, -1)
    weight = within.astype(np.float32)
    if not rigid:  # a mass or a cavity has little say
        misfit = np.stack(
            [_misfit(probes.shares, *pair) for pair in zip(seen[:, 0], weight, strict=True)]
        )
        weight /= 1 + misfit**2 / (4 * np.mean(misfit**2, axis=1, keepdims=True) + 1e-9)
    gram = ((rows * weight[:, None]) @ rows.mT).astype(float)
    # The shares sum to 1, so their rows give the sums that centre the variance.
    sums, total = gram[:, :k, k:].sum(axis=1), weight.sum(axis=1)[:, None, None] + 1e-6
    whole = gram[:, k:, k:] - sums[:, :, None] * sums[:, None] / total
    means = np.linalg.solve(gram[:, :k, :k] + 1e-3 * np.eye(k), gram[:, :k, k:])
    left = gram[:, k:, k:] - gram[:, k:, :k] @ means
    # Rows that make the slopes orthogonal to the values.
    mix = np.tile(np.eye(13), (count, 1, 1))
    mix[:, 1:, 0] = -whole[:, 1:, 0] / (whole[:, :1, 0] + 1e-9)
    left = mix @ left @ mix.mT
    left *= _INDEPENDENT_POINTS / (np.abs(left[:, :1, :1]) + 1e-6)
    stiffness, pull = _shape_prior(maps)
    free = _freedoms(rigid)
    hessian = free.T @ (0.6 * left[:, 1:, 1:] + stiffness + 0.01 * np.eye(12)) @ free
    change = -(free @ np.linalg.solve(hessian, free.T @ (left[:, 1:, :1] + pull)))
    change *= np.minimum(1, 8 / (np.abs(change).max(axis=1, keepdims=True) + 1e-9))
    return np.asarray(maps + maps[:, :, :3] @ (change.reshape(count, 3, 4) / _UNITS))


def _shape_prior(maps: Floats) -> tuple[Floats, Floats]:
    """The Hessian and gradient of the cost of stretch and shear, which a turn and a zoom lack."""
    metric = maps[:, :, :3].mT @ maps[:, :, :3]
    strain = (metric / np.cbrt(np.linalg.det(metric))[:, None, None] - np.eye(3)) / 2
    changes = np.eye(12).reshape(12, 3, 4)[:, :, :3] / _UNITS[0]
    trace = np.trace(changes, axis1=1, axis2=2)[:, None, None]
    rows = ((changes + changes.mT) / 2 - trace * np.eye(3) / 3).reshape(12, 9)
    return rows @ rows.T / _STRAIN**2, rows @ strain.reshape(-1, 9, 1) / _STRAIN**2


def _misfit(shares: Floats, values: Floats, weight: Floats) -> Floats:
    """What a regression on ``shares`` leaves of ``values``."""
    weighted = shares * weight
    gram = (weighted @ shares.T).astype(float) + 1e-3 * np.eye(len(shares))
    means = np.linalg.solve(gram, np.einsum("kn,n", weighted, values))
    return np.asarray((values - np.einsum("k,kn", means.astype(np.float32), shares)) * weight)


def _refine(atlas: Atlas, image: Raster, affine: Floats, tick: Callable[[], object]) -> Pose:
    probes = _probes(atlas, 8, 2.1)
    for _ in range(12):
        tick()
        before, affine = affine, _step(image, probes, affine[None], rigid=False)[0]
        if np.abs((affine - before) * _UNITS).max() < 0.15:
            break
    return _judge(image, probes, affine)


def _judge(image: Raster, probes: _Probes, affine: Floats) -> Pose:
    (seen,), (within,) = _read(image, probes, affine[None])
    pose = Pose(affine, 0.0, 1 - float(within[probes.brain].mean()))
    chosen = within & probes.inner
    if chosen.sum() < 0.25 * probes.inner.sum() or not 0.5 < pose.scale < 1.35:
        return pose
    # A ramp or a dome of brightness is no evidence of a brain.
    z, y, x, one = probes.points[:, chosen] / _UNITS[:, None]
    smooth = np.stack([one, z, y, x, z * z, y * y, x * x])
    values = seen[0, chosen]
    whole = np.stack([*smooth, *probes.shares[[0, 2, 3]][:, chosen]])
    weight = one
    for _ in range(2):
        misfit = _misfit(whole, values, weight) / weight
        weight = 1 / (1 + (misfit / (4 * np.median(np.abs(misfit)) + 1e-6)) ** 4)
    left, spread = (np.sum(_misfit(rows, values, weight) ** 2) for rows in (whole, smooth))
    return pose._replace(fit=max(float(spread - left) / float(spread + 1e-3), 0.0))
