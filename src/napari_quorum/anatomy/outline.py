"""Draw the mask and the outliers on a scan's own voxels."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from napari_quorum.anatomy.intensities import Intensities
from napari_quorum.anatomy.learned_prior import LearnedPrior
from napari_quorum.anatomy.scaled_scan import ScaledScan
from napari_quorum.anatomy.stripping import Stripping
from napari_quorum.anatomy.structures import GM, WM, of_tissue
from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.lanes import WIDTH
from napari_quorum.kernels.layout import UPRIGHT
from napari_quorum.preparation.background import Background
from napari_quorum.registration.raster import Raster

_MAYBE_INSIDE, _SURELY_INSIDE = 0.5, 0.9
"""Between these probabilities, a voxel is in the mask unless it is blank, bone or dura."""
_DURA, _DURA_PER_TISSUE = 0.3, 2
"""Where CSF is dark, a voxel is dura or marrow from this fraction of the way from CSF to GM. The
limit rises with the probability of tissue, by so many times the brightest tissue's signal."""
_BONE = 0.65
"""A voxel is as dark as bone if it has less than this fraction of the darkest tissue's signal."""
_BLACK_CSF = 0.2
"""CSF with less than this fraction of the brightest tissue's signal cannot be told from bone."""
_MISSING_WEIGHT = 0.7
"""With this, the mask reaches up to a cut through the brain, and not beyond."""
_CEILING, _CEILING_SPREADS = 1.6, 7
"""A voxel fits no tissue if it is this many times as bright as the brightest one, and this many
standard deviations brighter."""
_MOST_EVIDENCE = 2.0
"""The most that a voxel's intensity adds to the prior's log odds of a lesion, or takes away."""
_LEAST_ODDS = 0.7
_LESION_FLOOR = 0.02
_LESION_MM = 4
"""σ of the window in which a lesion's brightness is measured."""
_BLOCK = (32, 64, 256)


@dataclass(frozen=True, eq=False)
class Outline:
    """The rule for each voxel, as smooth fields in the scan's own units."""

    inside: Field
    """The probability of lying inside the skull, and the limits of bone, dura and tissue."""
    lesion: Field
    """The prior's log odds of a lesion, then a and b. A voxel of value x adds a x + b to them."""
    background: Background | None
    stripping: Stripping | None

    @classmethod
    def of(cls, prior: LearnedPrior, scan: ScaledScan, intensities: Intensities) -> Self:
        """Make the fields."""
        axes, centers = prior.image.axes, intensities.centers["ventricles"].tolist()
        bias = np.exp(intensities.log_bias["smooth"].on(axes).values)
        inside = 1 - prior.of_classes(["background"])
        inside -= (1 - _MISSING_WEIGHT) * prior.of_classes(["missing"])
        darkest, brightest = min(centers), max(centers)
        floor = _BONE * darkest if darkest > _BLACK_CSF * max(centers[1:]) else -1
        ceiling = max(_CEILING * brightest, brightest + _CEILING_SPREADS * intensities.spread)
        tissue = prior.of_classes([*of_tissue(GM), *of_tissue(WM), "lesion", "missing"])
        csf, grey, _ = centers
        dura = csf + _DURA * (grey - csf) if csf < grey else ceiling
        levels = floor, dura + _DURA_PER_TISSUE * brightest * tissue, ceiling
        limits = [scan.zero + scan.unit * level * bias for level in levels]
        odds, slope, offset = _lesion_terms(prior, scan, intensities, prior.image.values / bias)
        slope /= bias * scan.unit
        rows = np.stack([inside, *limits]), np.stack([odds, slope, offset - slope * scan.zero])
        inside_field, lesion_field = (prior.field(Raster(each, axes)) for each in rows)
        return cls(inside_field, lesion_field, scan.background, Stripping.of(prior, scan))

    def draw(self, scan: Array, mask: Array | None, lesions: Array | None) -> tuple[Array, Array]:
        """Get the mask and the outliers of a canonical scan. They are lazy if any input is."""
        inputs = [array for array in (scan, mask, lesions) if array is not None]
        draw = partial(self._draw, mask is not None, lesions is not None)
        halo = (int(self.stripping is not None and self.stripping.is_soft),) * 3
        (drawn, outliers), _ = map_blocks(draw, inputs, [bool, bool], shape=_BLOCK, halo=halo)
        return drawn, outliers

    def _draw(self, has_mask: bool, has_lesions: bool, block: Block) -> None:
        values, (mask, outliers) = np.array(block.inputs[0], np.float32, order="C"), block.outputs
        found, grid = np.zeros((2, *values.shape), bool), self.inside.grid
        ends = np.array([grid.corner, np.add(grid.corner, np.multiply(grid.cell, grid.shape))])
        start, stop = np.clip(np.ceil(ends).astype(int) - block.origin, 0, values.shape)
        if (stop > start).all():
            box = tuple(map(slice, start, stop))
            found[:, *box] = self._classify(values[box], (start + block.origin).tolist())
        if self.stripping is not None:
            found[0] |= self.stripping.signal(values)
        mask[...] = (block.inputs[1] if has_mask else found[0])[block.core]
        outliers[...] = found[1][block.core]
        if has_lesions:
            lesions = block.inputs[-1][block.core].astype(bool, copy=False)
            outliers |= lesions
            mask |= lesions & (not has_mask)
        outliers &= mask

    def _classify(self, values: Floats, first: list[int]) -> tuple[Mask, Mask]:
        """Find the voxels that the prior puts in the mask, and the outliers, in a box of voxels."""
        inside, floor, dura, ceiling = _at_voxels(self.inside, first, values.shape)
        is_inside = inside > _SURELY_INSIDE
        if self.stripping is None:
            is_rim = (inside > _MAYBE_INSIDE) & (values > floor) & (values < dura)
            is_inside |= is_rim & self.background.excludes(values) if self.background else is_rim
        else:  # the prior is needed only where dark CSF could pass for a noisy background
            is_inside &= self.stripping.background.tolerance > 0
        odds, slope, offset = _at_voxels(self.lesion, first, values.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            odds += (slope * values + offset).clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
        return is_inside & np.isfinite(values), (values > ceiling) | (odds > _LEAST_ODDS)


def _lesion_terms(
    prior: LearnedPrior, scan: ScaledScan, intensities: Intensities, corrected: Floats
) -> tuple[Floats, Floats, Floats]:
    """Compute the rows of `Outline.lesion`, for corrected intensities.

    The intensity's term is the log likelihood ratio of two Gaussians, one at WM's centre and one at
    the mean of the lesion nearby. Partial volume adds to their variance, which bounds the term.
    """
    p, white = prior.of_classes(["lesion"]), float(intensities.centers["ventricles"][2])
    if scan.lesions is not None:  # the user has drawn the borders of these
        from scipy import ndimage  # slow to import

        given = prior.fraction_in(scan.lesions) > 0
        p *= ~ndimage.binary_propagation(given, mask=given | (p > _LESION_FLOOR))
    weight = np.square(p)
    sums = Raster(np.stack([weight * (corrected - white), weight]), prior.image.axes)
    total, weight = sums.blurred(_LESION_MM).values
    contrast = total / (weight + 1e-5)
    slope = contrast / (intensities.spread**2 + 1e-6 + contrast**2 / (2 * _MOST_EVIDENCE))
    odds = np.log((p + _LESION_FLOOR) / (1 - p + _LESION_FLOOR))
    return odds, slope, -slope * (white + contrast / 2)


def _at_voxels(field: Field, first: list[int], shape: tuple[int, ...]) -> Floats:
    size = len(field.nodes) * int(np.prod(shape))
    rows = np.empty(size + WIDTH, np.float32)[:size].reshape(-1, *shape)
    field.interpolate(UPRIGHT, first, np.array([(0, n) for n in shape]), rows)
    return rows
