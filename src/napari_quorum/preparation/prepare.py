"""Prepare the voxels for a member: scale them, correct the bias, denoise, and add any prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from napari_quorum.classifiers.pointwise import percentiles
from napari_quorum.core.arrays import Floats, Mask
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.layout import MAX_RADIUS
from napari_quorum.kernels.packed import PackedVoxels
from napari_quorum.preparation.background import Background
from napari_quorum.preparation.filtering import Filter

_V = TypeVar("_V", bound=PackedVoxels)
_FAR = 1e6
"""A limit, in scaled intensity, that no real value reaches."""
_CT_AIR = -1000
"""The value of air in CT, which does not mean that there is no signal."""
_MAX_UNDERSHOOT = 0.05
"""How far dark voxels may lie below the value of no signal, as a fraction of the range."""
_MAX_ZERO_DISTANCE = 3
"""How many ranges the dark voxels may lie above the value of no signal."""


def no_signal_levels(values: Floats, backgrounds: Sequence[Background]) -> Floats:
    """Find the value that means no signal in each channel of ``values``, (channels, n).

    It is usually 0. Z-scoring moves it, and then the level of the background shows where it is.
    """
    zeros = np.zeros(len(values))
    for i, level in enumerate(background.level for background in backgrounds):
        if level and level > _CT_AIR:
            low, high = percentiles(values[i], [0.01, 0.99])
            if -_MAX_UNDERSHOOT < (low - level) / (high - low or 1) < _MAX_ZERO_DISTANCE:
                zeros[i] = level
    return zeros


@dataclass(frozen=True, eq=False)
class IntensityCorrection:
    """The map from an input intensity x to (x − zero) / (scale × bias field).

    Each array has one entry for each channel.
    """

    zero: Floats
    """The value that means no signal. The bias field multiplies what lies above it."""
    scale: Floats
    limits: Floats
    """(channels, 2): scaled values are clipped to these, so that no outlier moves a centre."""
    has_true_zero: Mask
    """Whether hardly any value lies below ``zero``, as a multiplicative bias field requires."""
    inverse_bias_fields: tuple[Field, ...] = ()
    """Fields whose product is 1 / the bias field."""

    @classmethod
    def for_values(cls, values: Floats, zero: Floats) -> Self:
        """Choose the scale and the limits from the values in the mask, (channels, n)."""
        quantiles = [0.001, 0.01, 0.99, 0.999]
        least, low, high, most = (
            np.transpose([percentiles(row, quantiles) for row in values]) - zero
        )
        extreme = np.abs(values).max(axis=1).astype(float)
        # The scale is the 99th percentile of |x|, or less for an image whose values lie far from 0.
        scale = np.minimum(np.maximum(-low, high), 2 * (high - low))
        scale = np.where(scale > 0, scale, np.where(extreme > 0, extreme, 1))
        margin = np.where(most > least, 2 * (most - least), _FAR * scale)
        limits = (np.stack([least - margin, most + margin]) / scale).T.clip(-_FAR, _FAR)
        return cls(zero, scale, limits, low > -_MAX_UNDERSHOOT * scale)

    def inverse_bias(self, raw: PackedVoxels, depth: int) -> Floats | None:
        """Compute 1 / the bias field at the voxels, or None if there is no bias correction."""
        rows = [field_at(raw, field, depth) for field in self.inverse_bias_fields]
        return np.prod(rows, axis=0) if len(rows) > 1 else next(iter(rows), None)

    def apply(self, raw: PackedVoxels, depth: int, out: Floats) -> None:
        """Fill ``out`` with the corrected intensities, and 0 outside the mask."""
        table = np.column_stack([self.zero, 1 / self.scale, self.limits]).astype(np.float32, "C")
        # Voxels outside the mask are set too. A NaN there would survive a neighbour's weight of 0.
        groups = raw.layout.groups(None, depth)
        inverse_bias = raw.optional(self.inverse_bias(raw, depth))
        raw.features.rescale(groups, raw.inside, raw.x, table, inverse_bias, out)


class Prior(NamedTuple):
    """A spatial prior, as a penalty that is added to a voxel's distance from each class.

    The penalty is the weighted sum of several sets of rows. A set has one row for each class but
    the first, which holds that class's penalty minus the first class's.
    """

    sets: Field | str
    """The rows of all sets: a field, or the name of a covariate."""
    weights: tuple[float, ...]


class Preparation(NamedTuple):
    """The preprocessing of one member, which is the same for the sample and for every block.

    A step that several members have in common is computed only once.
    """

    correction: IntensityCorrection
    filter: Filter | None = None
    prior: Prior | None = None

    @property
    def halo(self) -> int:
        """The number of voxels around a block that the preprocessing reads."""
        return 0 if self.filter is None else MAX_RADIUS

    def apply(self, raw: _V, depth: int) -> _V:
        """Prepare the voxels for the member. They are valid up to ``depth`` beyond the core."""
        correction, n = self.correction, len(raw.x)
        x = raw.cached(correction, n, partial(correction.apply, raw, depth + MAX_RADIUS))
        if self.filter is not None:
            x = raw.cached(
                self.filter, n, partial(self.filter.apply, raw.with_intensities(x), depth)
            )
        if self.prior is None:
            return raw.with_intensities(x)
        sets, weights = self.prior
        rows = raw.covariates[sets] if isinstance(sets, str) else raw.evaluate(sets, depth)
        penalty = raw.lasting_buffer("penalty", 1 + len(rows) // len(weights))
        raw.features.mix_penalties(raw.groups(depth), rows, np.array(weights, np.float32), penalty)
        return raw.with_intensities(x, penalty)


def field_at(raw: PackedVoxels, field: Field, depth: int) -> Floats:
    """Get a field's values at the voxels. They are computed once for all members."""
    return raw.cached(field, len(field.nodes), partial(raw.evaluate_into, field, depth))
