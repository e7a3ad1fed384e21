"""An image as the engine sees it: three axes, and all that belongs to its voxels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from napari_quorum.core.arrays import Array, Mask
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.kernels.layout import neighbour_axes
from napari_quorum.preparation.background import Background

_HEAD_MM = 220


def in_three_axes(array: Array) -> Array:
    """A 2-D array as a volume of one plane."""
    return array[None] if array.ndim == 2 else array


@dataclass(frozen=True, eq=False)
class Scan:
    """Views of the inputs, all of one 3-D shape."""

    channels: Sequence[Array]
    spacing: tuple[float, ...]
    mask: Array | None = None
    covariates: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    """Further inputs by name, each as a list of rows."""
    excluded: Array | None = None
    """What is set apart, such as lesions."""
    backgrounds: Sequence[Background] = ()
    """Of the first channels. A voxel is outside if it is background in all of these."""

    @classmethod
    def of(cls, channels: Sequence[Volume], mask: Array | None) -> Self:
        """From arrays on the channels' grid."""
        inside = None if mask is None else in_three_axes(mask)
        return cls([in_three_axes(c.data) for c in channels], _spacing(channels[0].grid), inside)

    @property
    def shape(self) -> tuple[int, ...]:
        """(z, y, x)"""
        return tuple(self.channels[0].shape)

    @property
    def axes(self) -> tuple[bool, ...]:
        """The axes along which voxels are neighbours."""
        return neighbour_axes(self.shape, self.spacing)

    @property
    def rows(self) -> list[Array]:
        """The channels, then the covariates."""
        return [*self.channels, *(row for rows in self.covariates.values() for row in rows)]

    @property
    def arrays(self) -> list[Array]:
        """`rows`, then any masks."""
        return [*self.rows, *(mask for mask in (self.mask, self.excluded) if mask is not None)]

    def with_arrays(self, arrays: Iterable[Any]) -> Self:
        """With others in place of `arrays`, such as blocks of them."""
        each = iter(arrays)
        return replace(
            self,
            channels=[next(each) for _ in self.channels],
            covariates={name: [next(each) for _ in rows] for name, rows in self.covariates.items()},
            mask=None if self.mask is None else next(each),
            excluded=None if self.excluded is None else next(each),
        )

    def each(self, function: Callable[[Array], Any]) -> Self:
        """With a function of each array in its place."""
        return self.with_arrays(map(function, self.arrays))

    def adding(self, covariates: Mapping[str, Sequence[Array]]) -> Self:
        """With further covariates, which have the axes of the image's grid."""
        more = {name: list(map(in_three_axes, rows)) for name, rows in covariates.items()}
        return replace(self, covariates={**self.covariates, **more})

    def blank(self) -> Self:
        """Without voxels, for a task to send to a worker and fill `with_arrays`."""
        return self.each(lambda _: ())

    def turned(self, step: Reorientation) -> Self:
        """With other axes."""
        return replace(self.each(step.apply), spacing=tuple(self.spacing[i] for i in step.order))

    def inside(self) -> Mask:
        """The voxels to segment: finite in every channel, in any mask, and not background."""
        signal = [b.excludes(x) for b, x in zip(self.backgrounds, self.channels, strict=False)]
        chosen: Mask = signal.pop() if signal else np.ones(self.shape, bool)
        for each in signal:
            chosen |= each
        for channel in self.channels:
            if channel.dtype.kind == "f":
                chosen &= np.isfinite(channel)
        if self.excluded is not None:
            chosen &= ~self.excluded
        return chosen if self.mask is None else np.logical_and(chosen, self.mask, out=chosen)


def _spacing(grid: Grid) -> tuple[float, ...]:
    if grid.spacing is None:
        # The image counts as no larger than a head, so that a field of a few centimetres stays
        # coarser than the objects in it.
        return (min(1.0, _HEAD_MM / max(grid.shape)),) * 3
    # Rounded, as a header stored in another axis order can differ in its last digits.
    return tuple(float(f"{mm:.5g}") for mm in (min(grid.spacing), *grid.spacing)[-3:])
