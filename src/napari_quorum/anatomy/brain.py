"""Find the brain in a scan: its contrast, mask, gain, tissues and structures."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from napari_quorum.anatomy import cranium
from napari_quorum.anatomy.atlas import CLASSES, FILE, INSIDE, Atlas, Warp
from napari_quorum.anatomy.contrast import CONTRAST, possible_contrasts
from napari_quorum.anatomy.cranium import Outline, ceiling_of, inside_skull
from napari_quorum.anatomy.likeness import Likeness, mix, tissue_levels
from napari_quorum.anatomy.parcels import Parcels, likeliest
from napari_quorum.anatomy.penalties import Penalties, penalties_of
from napari_quorum.anatomy.pose import Pose, find_pose, is_stripped
from napari_quorum.anatomy.raster import Raster, blocks_of, cut
from napari_quorum.anatomy.registration import warp_coarsely, warp_finely
from napari_quorum.anatomy.survey import NoBrainError, Survey, noise_ceiling
from napari_quorum.anatomy.tissues import PLAIN, Mixture, fit_centres, fit_gains
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.kernels.fields import Field

_LEAST_POSE_FIT, _LEAST_FIT = 0.14, 0.33
_MOST_OUTSIDE = 0.45
_MOST_TURN = 55
"""In degrees. A head that lies further from its header's axes is taken to be misfiled."""

_AT_ONCE = 2**15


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
    """Corrected intensities. "ventricles" holds those of pure tissue, with CSF's from the purest
    part of the ventricles; "atlas" holds means under the atlas, mixed voxels included."""
    spreads: Floats
    """Each tissue's standard deviation."""
    weights: Field = field(repr=False)
    """From 0 to 1: how fit a place is to estimate the centres."""
    parcels: Parcels = field(repr=False)
    penalties: Penalties = field(repr=False)
    """Call it with one of `WARPS`."""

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
    contrast = CONTRAST.check("contrast", contrast)
    reached = partial(progress, "Finding the brain")
    reached(0)
    survey = Survey.of(scan, mask, lesions)
    atlas, rough = Atlas.load(atlas_file), survey.rough()
    pose = find_pose(atlas, rough, partial(reached, 0.1))
    if pose.fit < _LEAST_POSE_FIT:
        raise NoBrainError("the atlas of the human brain fits nothing in it")
    if pose.outside > _MOST_OUTSIDE:
        raise NoBrainError("it covers too little of a brain")
    stripped = is_stripped(atlas, rough, pose, survey.usual)

    # From here on a mm is the atlas's, so that a small head is treated as a large one is.
    survey = survey.zoomed(1 / pose.scale)
    warp = Warp(np.linalg.inv(np.vstack([pose.affine / pose.scale, (0, 0, 0, 1)]))[:3])
    survey = survey.cut(warp.box_around(atlas.nearness(INSIDE, 6), 0.04, survey.axes))
    cells, known = survey.means(survey.sample), survey.share_without(survey.lesions)
    atlas, warp, likeness = warp_coarsely(atlas, cells, known, warp, partial(reached, 0.3))
    contrast = _contrast(scan.name, contrast, likeness, pose, stripped)

    reached(0.5)
    box = warp.box_around(atlas.nearness(INSIDE, 3), 0.2, survey.axes)
    survey, cells, known = survey.cut(box), cells.cut(box), known.cut(box)
    region = _Region(atlas, warp, survey, cells, known)
    (log_gains, centres, spreads), (warp, brightness) = in_threads(
        [
            partial(region.fit_tissues, likeness),
            partial(warp_finely, atlas, cells, known, warp, likeness),
        ]
    )

    reached(0.75)
    gain = np.exp(log_gains["smooth"].on(cells.axes).values)
    corrected = Raster(cells.values / gain, cells.axes)
    warp.refine(region.points, cells.axes)
    pure, unit = centres["ventricles"], survey.unit
    spread = float(spreads[1:].mean() * unit)

    def describe(part: Integers) -> tuple[Array, ...]:
        shares = atlas.at(region.points.reshape(3, -1).take(part, axis=1))
        return (
            inside_skull(corrected.values.take(part), shares, pure),
            (5 * mix(PLAIN.sum(axis=0), shares) - 3.5).clip(0, 1),
            penalties_of(shares, brightness * unit, pure * unit, spread),
            likeliest(shares, region.by_ventricle.take(part)),
        )

    parts = np.array_split(region.chosen, len(region.chosen) // _AT_ONCE + 1)
    described = zip(*in_threads([partial(describe, part) for part in parts]), strict=True)
    inside, plain, penalties, kinds = (np.concatenate(rows, axis=-1) for rows in described)

    reached(0.9)
    grid = survey.grid(cells.axes)
    chance = Raster(np.maximum(region.spread(inside), region.core), cells.axes)
    inside = chance.blurred(cranium.T["sigma"]).values
    ceiling = gain * ceiling_of(corrected, inside, pure, spreads) * unit + survey.zero
    depth = region.near - 0.05 + region.core if stripped else 1 + inside - cranium.T["level"]
    rows = Field(grid, np.array([depth, ceiling], np.float32).reshape(2, -1))
    outline = Outline(rows, None, None)
    if stripped:
        outline = Outline(rows, survey.background, region.floor(float(pure.min())))
    (drawn, outliers), parcels = in_threads(
        [
            partial(outline.draw, scan.grid.to_canonical(scan.data), mask, lesions),
            partial(Parcels.of, grid, region.chosen, kinds, region.points[2]),
        ]
    )
    reached(1)
    return Brain(
        contrast=contrast,
        stripped=stripped,
        sides_known=scan.grid.sides_known and pose.turn <= _MOST_TURN,
        fit=likeness.fit,
        outside=pose.outside,
        notes=_notes(scan, pose),
        mask=drawn,
        outliers=outliers,
        offset=survey.zero,
        gains={
            name: Field(survey.grid(log_gain.axes), np.exp(-log_gain.values).reshape(1, -1))
            for name, log_gain in log_gains.items()
        },
        centres={name: values * unit for name, values in centres.items()},
        spreads=spreads * unit,
        weights=Field(grid, (region.spread(plain) * region.usable).reshape(1, -1)),
        parcels=parcels,
        penalties=Penalties(
            (atlas.path, atlas.ventricles),
            warp,
            cells.axes,
            grid,
            region.chosen,
            penalties,
            brightness * unit,
            pure * unit,
            spread,
        ),
    )


class _Region:
    """The cells of a box that may be brain, and where they lie in the atlas."""

    def __init__(
        self, atlas: Atlas, warp: Warp, survey: Survey, cells: Raster, known: Raster
    ) -> None:
        self.atlas, self.survey, self.cells = atlas, survey, cells
        self.points = warp.points(cells.axes)
        sparse = cut(cells.axes, [slice(None, None, 2)] * 3)
        rough = self.points[:, ::2, ::2, ::2]
        nearness = (
            atlas.nearness(INSIDE, 3),
            atlas.nearness((*INSIDE, "vein"), 4),
            atlas.nearness(("ventricle",), 5),
        )
        shares = Raster(np.stack([each.at(rough)[0] for each in nearness]), sparse).on(cells.axes)
        self.near, self.core = shares.values[0], (20 * shares.values[1] - 18.5).clip(0, 1)
        self.by_ventricle = shares.values[2]
        self.chosen = np.flatnonzero(self.near > 0.05)
        self.usable = (known.values > 0.5) & (cells.values != 0)
        if survey.mask is not None:
            self.usable &= survey.means(survey.mask).values > 0.9

    def spread(self, values: Floats) -> Floats:
        """The whole box, from values of the chosen cells."""
        box = np.zeros(self.near.size, np.float32)
        box[self.chosen] = values
        return box.reshape(self.near.shape)

    def fit_tissues(
        self, likeness: Likeness
    ) -> tuple[dict[str, Raster], dict[str, Floats], Floats]:
        """The logarithms of the gains, the centres and the spreads."""
        axes, points = self.cells.axes, self.points.reshape(3, -1)
        few = np.flatnonzero((self.near > 0.5) & self.usable)
        if len(few) < 1000:
            raise NoBrainError("too little of it lies in the mask")
        ventricles = self.atlas.nearness(("ventricle",), 0)
        few = few[:: len(few) // 60_000 + 1]
        index = np.unravel_index(few, self.near.shape)
        where = np.array([a.places[i] for a, i in zip(axes, index, strict=True)], np.float32)
        priors = PLAIN @ self.atlas.at(points.take(few, axis=1))
        log_gains, mixture = fit_gains(
            self.cells.values.take(few),
            where,
            priors,
            Mixture.about(tissue_levels(likeness.brightness)),
            likeness.log_gain.on(blocks_of(axes, [max(round(6 / a.step), 1) for a in axes])),
        )
        inverse = np.exp(-log_gains["smooth"].at(where)[0])
        voxels = self.survey.scaled(self.survey.one_each(self.survey.sample)[index]) * inverse
        core = ventricles.at(points.take(few, axis=1))[0] > 0.6
        fluid = (self.cells.values.take(few) * inverse)[core]
        return log_gains, *fit_centres(voxels, priors, fluid, mixture)

    def floor(self, darkest: float) -> float | None:
        """The value that a stripped brain's rim passes, and noise, ghosts and ringing do not.

        It is None where the background is clean. ``darkest`` is the darkest tissue's centre.
        """
        survey, background = self.survey, self.survey.background
        values = survey.one_each(survey.sample).astype(np.float32)
        signal = np.isfinite(values)
        floor = survey.zero + 0.5 * darkest * survey.unit
        if background is not None:
            signal &= background.excludes(values)
            stray = signal & ((self.near < 0.01) | ((self.near < 0.5) & (values < floor)))
            if not background.tolerance and stray.sum() < 0.05 * signal.sum():
                return None
        far = values[signal & (self.near < 0.01)]
        return max(floor, noise_ceiling(far)) if len(far) > 0.02 * values.size else floor


def _contrast(name: str, stated: str, likeness: Likeness, pose: Pose, stripped: bool) -> str:
    """The scan's contrast, which is the stated one if that is possible."""
    levels = tissue_levels(likeness.brightness)
    if likeness.fit < _LEAST_FIT or min(levels[1:]) <= 0:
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


def _notes(scan: Volume, pose: Pose) -> tuple[str, ...]:
    if pose.turn <= _MOST_TURN or not scan.grid.sides_known:
        return ()
    return (
        f"The head lies {pose.turn:.0f}° from where the header puts it, "
        "so left and right may be swapped.",
    )
