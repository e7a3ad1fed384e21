"""Find the brain in a scan: its contrast, mask, gain, tissues and structures."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from napari_quorum.anatomy import cranium, tissues
from napari_quorum.anatomy.atlas import CLASSES, FILE, Atlas
from napari_quorum.anatomy.contrast import CONTRASTS, possible_contrasts
from napari_quorum.anatomy.parcels import Parcels
from napari_quorum.anatomy.penalties import penalties_at
from napari_quorum.anatomy.pose import Pose, find_pose
from napari_quorum.anatomy.raster import Axis, Raster, bounds, box_of, cut, every, places
from napari_quorum.anatomy.registration import (
    WARPS,
    Likeness,
    Warp,
    nearness,
    tissue_levels,
    warp_coarsely,
    warp_finely,
)
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.anatomy.survey import NoBrainError, Survey
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.boxes import Box
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.kernels.fields import Field, FieldGrid
from napari_quorum.parameters import Parameter

_CONTRAST = Parameter("auto", "The scan's MR contrast.", str, choices=("auto", *CONTRASTS))

_LEAST_POSE_FIT, _LEAST_FIT = 0.15, 0.35
_MOST_OUTSIDE = 0.45
_MOST_TURN = 55


@dataclass(frozen=True, eq=False)
class _Priors:
    """What `Brain.penalties` is worked out from."""

    atlas: tuple[Path, int]
    warp: Warp
    axes: tuple[Axis, ...]
    grid: FieldGrid
    cells: Integers
    brightness: Floats


@dataclass(frozen=True, eq=False)
class Brain:
    """What the atlas tells of one scan. Arrays and fields are in its canonical axes.

    A corrected intensity is ``(value - offset) * gains[name]``. Tissues run CSF, GM, WM.
    """

    contrast: str
    stripped: bool
    """Whether the skull is gone, so that the mask is no intracranial volume."""
    sides_known: bool
    fit: float
    """The share of the variance inside the brain that the warped atlas explains."""
    outside: float
    """The share of the atlas's brain that lies beyond the field of view."""
    notes: tuple[str, ...]
    mask: Array = field(repr=False)
    outliers: Array = field(repr=False)
    """The voxels of the mask that fit no tissue, or that were given as lesions."""
    offset: float
    """The value that means no signal. It is 0 unless the scan was z-scored or shifted."""
    gains: dict[str, Field] = field(repr=False)
    """1 / gain, "smooth" and "fine"."""
    centres: dict[str, Floats]
    """Corrected intensities. "atlas" holds the means of pure voxels under the atlas, and
    "ventricles" takes CSF's from the ventricles' core instead."""
    spreads: Floats
    """Each tissue's standard deviation."""
    weights: Field = field(repr=False)
    """From 0 to 1: how fit a place is to estimate the centres."""
    parcels: Parcels = field(repr=False)
    _priors: _Priors = field(repr=False)

    def penalties(self, warp: str = "fine") -> Field:
        """To add to the squared distances from the centres: 3 firm rows, then 3 cortical ones."""
        if warp not in WARPS:
            raise ValueError(f"warp must be one of {', '.join(WARPS)}, not {warp!r}.")
        priors = self._priors
        points = priors.warp.points(priors.axes, warp).reshape(3, -1)
        nodes = np.zeros((6, points.shape[1]), np.float32)
        nodes[:, priors.cells] = penalties_at(
            Atlas.load(*priors.atlas),
            points.take(priors.cells, axis=1),
            priors.brightness,
            self.centres["ventricles"],
        )
        return Field(priors.grid, nodes)

    def structures(self, tissues: Array, origin: tuple[int, ...] = (0, 0, 0)) -> Array:
        """`Parcels.structures`."""
        return self.parcels.structures(tissues, origin)


def find_brain(
    scan: Volume,
    contrast: str = "auto",
    *,
    mask: Array | None = None,
    lesions: Array | None = None,
    progress: Progress = lambda stage, share: None,
    atlas_file: Path = FILE,
) -> Brain:
    """Fit the atlas to a scan of a human head or brain. The masks are in canonical axes.

    Raises NoBrainError where the atlas does not apply, and a plain ValueError where the scan
    contradicts a stated ``contrast``.
    """
    contrast = _CONTRAST.check("contrast", contrast)

    def reached(share: float) -> object:
        return progress("Finding the brain", share)

    reached(0)
    survey = Survey.of(scan, mask, lesions)
    atlas, rough = Atlas.load(atlas_file), survey.rough()
    pose = find_pose(atlas, rough, partial(reached, 0.1))
    _check(pose)
    stripped = _is_stripped(atlas, rough, pose, survey.usual)

    # From here on a mm is the atlas's, so that a small head is treated as a large one is.
    survey, forward = survey.zoomed(1 / pose.scale), pose.affine / pose.scale
    warp = Warp(np.linalg.inv(np.vstack([forward, (0, 0, 0, 1)]))[:3])
    box = _around_brain(atlas, warp, survey.axes, 0.01)
    cells = survey.means(survey.sample, box)
    known = Raster(np.ones_like(cells.values), cells.axes)
    if survey.lesions is not None:
        known.values[...] = survey.means(survey.lesions, box).values == 0
    size, warp, likeness = warp_coarsely(atlas_file, cells, known, warp, partial(reached, 0.3))
    atlas = Atlas.load(atlas_file, size)
    contrast = _contrast(scan.name, contrast, likeness, pose, stripped)

    # The brain's own box, and in it the cells that may be brain.
    inner = _around_brain(atlas, warp, cells.axes, 0.15)
    box = tuple(slice(b.start + s.start, b.start + s.stop) for b, s in zip(box, inner, strict=True))
    cells, known = cells.cut(inner), known.cut(inner)
    axes, nodes = cells.axes, _whole_cells(cells.axes, 6)
    if survey.mask is not None:
        known.values[...] *= survey.means(survey.mask, box).values > 0.9
    sparse = cut(axes, [slice(None, None, 2)] * 3)
    near = Raster(nearness(atlas, tuple(KINDS), 3).at(warp.points(sparse))[0], sparse).on(axes)
    chosen = np.flatnonzero(near.values > 0.05)
    reached(0.55)

    few = np.flatnonzero((near.values > 0.5) & (known.values > 0.5) & (cells.values != 0))[::3]
    if len(few) < 1000:
        raise NoBrainError("too little of it lies in the mask")
    where = places(axes).reshape(3, -1).take(few, axis=1)
    priors = atlas.at(warp.points(axes).reshape(3, -1).take(few, axis=1), tissues.PLAIN)
    first = tissues.first_mixture(tissue_levels(likeness.brightness))
    log_gains, mixture = tissues.fit_gains(
        cells.values.take(few), where, priors, first, likeness.log_gain, nodes
    )
    gain = np.exp(log_gains["smooth"].on(axes).values)
    corrected = Raster(cells.values / gain, axes)

    even = Raster(cells.values * np.exp(-log_gains["smooth"].on(axes).values), axes)
    warp, brightness = warp_finely(
        atlas, even, known, warp, likeness.brightness, partial(reached, 0.7)
    )
    reached(0.85)
    points = warp.points(axes)
    shares = atlas.at(points.reshape(3, -1).take(chosen, axis=1))

    def spread(values: Floats) -> Floats:
        dense = np.zeros(cells.values.size, np.float32)
        dense[chosen] = values
        return dense.reshape(cells.values.shape)

    voxels = survey.scaled(survey.one_each(survey.sample, box)) / gain
    pure = tissues.fit_centres(voxels.take(few), priors, mixture)
    core = (spread(shares[CLASSES.index("ventricle")]) > 0.8) & (known.values > 0.5)
    fluid = tissues.pure_fluid(voxels[core], pure)

    chance = cranium.inside_skull(
        corrected.values.take(chosen), shares, mixture, likeness.brightness
    )
    inside = Raster(spread(chance), axes).blurred(cranium.T["sigma"]).values
    ceiling = cranium.ceiling_of(corrected, inside, pure) * gain * survey.unit + survey.zero
    depth = inside - np.float32(cranium.T["level"])
    grid = survey.grid(axes)
    rows = Field(grid, np.stack([depth, ceiling], dtype=np.float32).reshape(2, -1))
    floor = None if stripped else -np.inf
    drawn, outliers = cranium.draw(
        scan.grid.to_canonical(scan.data),
        rows,
        floor,
        survey.fill if stripped else None,
        mask,
        lesions,
    )

    notes = []
    if pose.turn > _MOST_TURN and scan.grid.sides_known:
        notes.append(
            f"The head lies {pose.turn:.0f}° from where the header puts it, "
            "so left and right may be swapped."
        )
    plain = (tissues.PLAIN.sum(axis=0, keepdims=True) @ shares)[0]
    reached(1)
    return Brain(
        contrast=contrast,
        stripped=stripped,
        sides_known=scan.grid.sides_known and pose.turn <= _MOST_TURN,
        fit=likeness.fit,
        outside=pose.outside,
        notes=tuple(notes),
        mask=drawn,
        outliers=outliers,
        offset=survey.zero,
        gains={
            n: Field(survey.grid(nodes), np.exp(-g.values).reshape(1, -1))
            for n, g in log_gains.items()
        },
        centres={
            "ventricles": np.r_[fluid, pure.centres[1:]] * survey.unit,
            "atlas": pure.centres * survey.unit,
        },
        spreads=pure.spreads * survey.unit,
        weights=Field(grid, (spread((5 * plain - 3.5).clip(0, 1)) * known.values).reshape(1, -1)),
        parcels=Parcels.of(grid, chosen, shares, points[2]),
        _priors=_Priors(
            (atlas_file, size), warp, axes, grid, chosen.astype(np.int32), brightness * survey.unit
        ),
    )


def _check(pose: Pose) -> None:
    if pose.fit < _LEAST_POSE_FIT:
        raise NoBrainError("the atlas of the human brain fits nothing in it")
    if pose.outside > _MOST_OUTSIDE:
        raise NoBrainError("it covers too little of a brain")


def _is_stripped(atlas: Atlas, image: Raster, pose: Pose, usual: float) -> bool:
    """Whether there is next to nothing where the scalp and the face should be."""
    flesh, near = nearness(atlas, ("flesh",), 1), nearness(atlas, tuple(KINDS), 12)
    points = places(flesh.axes, pose.affine)[:, (flesh.values > 0.8) & (near.values > 0.03)]
    ends = np.array([axis.places[[0, -1]] for axis in image.axes])
    points = points[:, ((points >= ends[:, :1]) & (points <= ends[:, 1:])).all(axis=0)]
    return points.size == 0 or bool(np.quantile(image.at(points)[0], 0.7) < 0.15 * usual)


def _around_brain(atlas: Atlas, warp: Warp, axes: tuple[Axis, ...], level: float) -> Box:
    """The box of the nodes that have at least ``level`` of brain within about 6 mm."""
    rough = every(axes, 6)
    near = nearness(atlas, tuple(KINDS), 6).at(warp.points(rough))[0] > level
    return box_of(axes, cut(rough, bounds(near, (1, 1, 1) if level > 0.1 else (0, 0, 0))))


def _whole_cells(axes: tuple[Axis, ...], mm: float) -> tuple[Axis, ...]:
    """Nodes about ``mm`` apart, in the middles of blocks of cells."""
    counts = [max(round(mm / axis.step), 1) for axis in axes]
    return tuple(
        Axis(axis.first + (n - 1) / 2 * axis.step, n * axis.step, -(-axis.size // n))
        for axis, n in zip(axes, counts, strict=True)
    )


def _contrast(name: str, stated: str, likeness: Likeness, pose: Pose, stripped: bool) -> str:
    levels = tissue_levels(likeness.brightness)
    if likeness.fit < _LEAST_FIT:
        raise NoBrainError("the atlas of the human brain fits it poorly")
    if not stripped and likeness.brightness[CLASSES.index("bone")] > 1.05 * max(levels):
        raise NoBrainError("its skull is brighter than its brain, as in CT")
    possible = possible_contrasts(levels, pose.scale)
    if stated != "auto" and stated not in possible:
        raise ValueError(
            f"{name!r} was given as {stated}, but its tissues look like {possible[0]}. "
            f"State {possible[0]} as the contrast, or leave it to be recognised."
        )
    return possible[0] if stated == "auto" else stated
