"""Label the image: one pass, in which each block goes through all members while it is in cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from napari_quorum.classifiers.pointwise import Possibilistic
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block, Box, grow, shift
from napari_quorum.core.chunks import compute, tidy_chunks
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine import maps
from napari_quorum.engine.fit import Fit, Fits
from napari_quorum.engine.patches import BlockTask, Maps, block_shape
from napari_quorum.engine.settings import MEMBERSHIP_RULES
from napari_quorum.preparation.scan import Scan


class Labelling(NamedTuple):
    """What the pass gives, in the image's axes."""

    members: dict[str, Array]
    uncertainty: Array
    consensus: Array | None
    """Under a rule on memberships."""


@dataclass(frozen=True, eq=False)
class FittedEnsemble:
    """An image and the members fitted to it."""

    channels: Sequence[Volume]
    scan: Scan
    fits: Fits

    def label(
        self,
        names: Sequence[str],
        imported: Mapping[str, Array],
        rule: str,
        *,
        each: bool = True,
        window: Box | None = None,
        progress: Progress | None = None,
    ) -> Labelling:
        """Label with the named members, of which some may be ``imported`` label maps.

        ``each`` asks for the fitted members' own labels, and ``window`` for one canonical box.
        """
        fitted = [name for name in names if name not in imported]
        members = [self.fits.members[name] for name in fitted]
        soft = rule if rule in MEMBERSHIP_RULES and not imported else None
        n_classes = len(next(iter(self.fits.members.values())).model.centers)
        strokes = [] if self.scan.strokes is None else [self.scan.strokes]
        extra = [*strokes, *map(self.channels[0].grid.to_canonical, imported.values())]
        votes = partial(maps.votes, members, n_classes, soft, each, bool(strokes))
        n_own = len(fitted) * each
        dtypes = [np.uint8] * n_own + [np.float32] + [np.uint8] * bool(soft)
        halo = max((member.classifier.halo for member in members), default=0)
        arrays = self._map(votes, dtypes, halo, extra, window=window, progress=progress)
        own = dict(zip(fitted, arrays[:n_own], strict=each))
        return Labelling(own, arrays[n_own], arrays[-1] if soft else None)

    def memberships(self, name: str) -> Array:
        """(classes, *axes)"""
        member = self._member(name)
        strokes = [] if self.scan.strokes is None else [self.scan.strokes]
        dtypes = [np.float32] * len(member.model.centers)
        make, halo = partial(maps.memberships, member), member.classifier.halo
        return np.stack(self._map(make, dtypes, halo, strokes))

    def typicalities(self, name: str) -> Array:
        """(classes, *axes)"""
        member = self._member(name)
        if not isinstance(member.classifier, Possibilistic):
            raise ValueError(f"{name} has no typicalities; only PCM, HPFCM and PFCM do.")
        dtypes = [np.float32] * len(member.model.centers)
        return np.stack(self._map(partial(maps.typicalities, member), dtypes, 0))

    def gain_field(self) -> Array:
        """1 outside the mask; several channels come first."""
        return 1 + self._by_channel(partial(maps.gain_less_one, self.fits.preparation))

    def corrected_image(self) -> Array:
        """The voxels outside the mask are as they were."""
        data = [channel.data for channel in self.channels]
        image = data[0] if len(data) == 1 else np.stack(data)
        return image.astype(np.float32) / self.gain_field()

    def _by_channel(self, make: Maps) -> Array:
        arrays = self._map(make, [np.float32] * len(self.channels), 0)
        return arrays[0] if len(arrays) == 1 else np.stack(arrays)

    def _member(self, name: str) -> Fit:
        if name not in self.fits.members:
            raise ValueError(f"No member {name!r} was fitted; use {', '.join(self.fits.members)}.")
        return self.fits.members[name]

    def _map(
        self,
        make: Maps,
        dtypes: Sequence[DTypeLike],
        depth: int,
        extra: Sequence[Array] = (),
        *,
        window: Box | None = None,
        progress: Progress | None = None,
    ) -> list[Array]:
        scan, preparation = self.scan, self.fits.preparation
        halo = [(depth + preparation.halo) * used for used in scan.axes]
        inputs = [*scan.arrays, *extra]
        read = tuple(slice(0, n) for n in scan.shape) if window is None else grow(window, halo)
        origin = [part.start for part in read]
        if window is not None:
            inputs = list(compute(*(array[read] for array in inputs)))
        shape = block_shape(inputs[0].shape)
        task = BlockTask(
            make,
            preparation,
            scan.spacing,
            scan.axes,
            len(scan.channels),
            len(extra),
            depth,
            origin,
        )
        function: Callable[[Block], None] = task
        if progress is not None and not any(map(is_lazy, inputs)):
            n_blocks = math.prod(
                -(-n // most) for n, most in zip(inputs[0].shape, shape, strict=True)
            )
            function = partial(_reporting, task, progress, itertools.count(), n_blocks)
        arrays, _ = map_blocks(function, tidy_chunks(inputs), dtypes, shape=shape, halo=halo)
        crop = ... if window is None else shift(window, origin)
        return [self.channels[0].grid.from_canonical(array[crop]) for array in arrays]


def _reporting(
    task: BlockTask, progress: Progress, done: Iterator[int], n_blocks: int, block: Block
) -> None:
    progress("Labelling", 0.4 + 0.55 * next(done) / n_blocks)
    task(block)
