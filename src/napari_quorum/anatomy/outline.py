"""Draw the mask and the outliers on a scan's own voxels."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from napari_quorum.anatomy.reading import Reading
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
_SUSPECT = 0.3
"""From this probability of a lesion on, a voxel is left out of the fits, and is no outlier."""
_BLOCK = (32, 64, 256)


class Masks(NamedTuple):
    """Boolean maps in canonical axes. They are lazy if any input is."""

    inside: Array
    outliers: Array
    """The voxels inside that are too bright for a tissue, and are no lesion."""
    unfit: Array
    """The outliers, and the probable or given lesions. No member is fitted to these voxels."""


@dataclass(frozen=True, eq=False)
class Outline:
    """The rule for each voxel, as smooth fields in the scan's own units."""

    limits: Field
    """The probabilities of lying inside the skull and of a lesion, and then the limits of bone,
    dura and tissue."""
    background: Background | None
    stripping: Stripping | None

    @classmethod
    def of(cls, reading: Reading, lesion: Floats) -> Self:
        """Make the fields. ``lesion`` is the probability of one in each cell."""
        prior, scan, intensities = reading.prior, reading.scaled, reading.intensities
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
        field = prior.field(Raster(np.stack([inside, lesion, *limits]), axes))
        return cls(field, scan.background, Stripping.of(prior, scan))

    def draw(self, scan: Array, mask: Array | None, lesions: Array | None) -> Masks:
        """Apply the rule to a scan in canonical axes, with the user's masks."""
        inputs = [array for array in (scan, mask, lesions) if array is not None]
        draw = partial(self._draw, mask is not None, lesions is not None)
        halo = (int(self.stripping is not None and self.stripping.is_soft),) * 3
        return Masks(*map_blocks(draw, inputs, [bool] * 3, shape=_BLOCK, halo=halo)[0])

    def _draw(self, has_mask: bool, has_lesions: bool, block: Block) -> None:
        values = np.array(block.inputs[0], np.float32, order="C")
        found, grid = np.zeros((3, *values.shape), bool), self.limits.grid
        ends = np.array([grid.corner, np.add(grid.corner, np.multiply(grid.cell, grid.shape))])
        start, stop = np.clip(np.ceil(ends).astype(int) - block.origin, 0, values.shape)
        if (stop > start).all():
            box = tuple(map(slice, start, stop))
            found[:, *box] = self._classify(values[box], (start + block.origin).tolist())
        if self.stripping is not None:
            found[0] |= self.stripping.signal(values)
        is_inside, is_bright, is_suspect = found[:, *block.core]
        mask, outliers, unfit = block.outputs
        mask[...] = block.inputs[1][block.core] if has_mask else is_inside
        if has_lesions:
            lesions = block.inputs[-1][block.core].astype(bool, copy=False)
            is_suspect |= lesions
            mask |= lesions & (not has_mask)
        outliers[...] = mask & is_bright & ~is_suspect
        unfit[...] = is_bright | is_suspect

    def _classify(self, values: Floats, first: list[int]) -> tuple[Mask, Mask, Mask]:
        """Find in a box the voxels that are inside, too bright, and suspected of being lesion."""
        inside, lesion, floor, dura, ceiling = _at_voxels(self.limits, first, values.shape)
        is_inside = inside > _SURELY_INSIDE
        if self.stripping is None:
            is_rim = (inside > _MAYBE_INSIDE) & (values > floor) & (values < dura)
            is_inside |= is_rim & self.background.excludes(values) if self.background else is_rim
        else:  # the prior is needed only where dark CSF could pass for a noisy background
            is_inside &= self.stripping.background.tolerance > 0
        return is_inside & np.isfinite(values), values > ceiling, lesion > _SUSPECT


def _at_voxels(field: Field, first: list[int], shape: tuple[int, ...]) -> Floats:
    size = len(field.nodes) * int(np.prod(shape))
    rows = np.empty(size + WIDTH, np.float32)[:size].reshape(-1, *shape)
    field.interpolate(UPRIGHT, first, np.array([(0, n) for n in shape]), rows)
    return rows
