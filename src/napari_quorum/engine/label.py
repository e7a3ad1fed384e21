"""Label the image: one pass, in which each block goes through all members while it is in cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from napari_quorum.classifiers.pointwise import Possibilistic
from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.blocks import map_blocks, memory_order
from napari_quorum.core.boxes import Block, Box, grow, shift
from napari_quorum.core.chunks import compute, tidy_chunks
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.engine import maps
from napari_quorum.engine.fit import Fit
from napari_quorum.engine.settings import MEMBERSHIP_RULES
from napari_quorum.engine.task import BlockTask, Maps, block_shape
from napari_quorum.preparation.prepare import Correction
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
    """With the axes of the channels' grid."""
    frame: Reorientation
    """From those to the axes in which the members were fitted."""
    members: Mapping[str, Fit]
    correction: Correction
    """With the run's own gain, which a member need not share."""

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

        ``each`` asks for the fitted members' own labels, and ``window`` for one box of the scan.
        """
        fitted = [name for name in names if name not in imported]
        members = [self.members[name] for name in fitted]
        soft = rule if rule in MEMBERSHIP_RULES and not imported else None
        n_classes = len(next(iter(self.members.values())).model.centers)
        votes = partial(maps.votes, members, n_classes, soft, each)
        n_own = len(fitted) * each
        dtypes = [np.uint8] * n_own + [np.float32] + [np.uint8] * bool(soft)
        joined = replace(self, scan=self.scan.adding({maps.LABEL_MAPS: list(imported.values())}))
        arrays = joined._map(votes, dtypes, members, window, progress)
        own = dict(zip(fitted, arrays[:n_own], strict=each))
        return Labelling(own, arrays[n_own], arrays[-1] if soft else None)

    def fractions(self, names: Sequence[str]) -> Array:
        """(classes, *axes), by the named members."""
        return self._by_class(maps.fractions, members := [self.members[n] for n in names], members)

    def memberships(self, name: str) -> Array:
        """(classes, *axes)"""
        return self._by_class(maps.memberships, member := self._member(name), [member])

    def typicalities(self, name: str) -> Array:
        """(classes, *axes)"""
        if not isinstance((member := self._member(name)).classifier, Possibilistic):
            raise ValueError(f"{name} has no typicalities; only PCM, HPFCM and PFCM do.")
        return self._by_class(maps.typicalities, member, [member])

    def gain_field(self) -> Array:
        """1 outside the mask; several channels come first."""
        make = partial(maps.gain_less_one, self.correction)
        return 1 + _stacked(self._map(make, [np.float32] * len(self.channels), []))

    def corrected_image(self) -> Array:
        """The voxels outside the mask are as they were."""
        image = _stacked([channel.data for channel in self.channels]).astype(np.float32)
        if not self.correction.zero.any():
            return image / self.gain_field()
        zero = self.correction.zero.astype(np.float32).reshape(-1, *[1] * (image.ndim - 1))
        return (image - zero) / self.gain_field() + zero

    def _by_class(self, make: Callable[..., Any], of: Any, members: Sequence[Fit]) -> Array:
        dtypes = [np.float32] * len(members[0].model.centers)
        return _stacked(self._map(partial(make, of), dtypes, members))

    def _member(self, name: str) -> Fit:
        if name not in self.members:
            raise ValueError(f"No member {name!r} was fitted; use {', '.join(self.members)}.")
        return self.members[name]

    def _map(
        self,
        make: Maps,
        dtypes: Sequence[DTypeLike],
        members: Sequence[Fit],
        window: Box | None = None,
        progress: Progress | None = None,
    ) -> list[Array]:
        # Blocks follow the image's order in memory; the frame keeps that from changing a bit.
        storage = Reorientation(memory_order(self.scan.channels[0]).order)
        scan, place = self.scan.turned(storage), storage.order.index
        frame = Reorientation(*(tuple(map(place, axes)) for axes in self.frame))
        reach = max(maps.depth_of(members), 1) + max(
            (m.preparation.halo for m in members), default=0
        )
        halo, inputs = [reach * used for used in scan.axes], scan.arrays
        origin, crop = [0, 0, 0], tuple(slice(0, n) for n in scan.shape)
        if window is not None:
            read = grow(wanted := tuple(window[i] for i in storage.order), halo)
            inputs = list(compute(*(array[read] for array in inputs)))
            crop = shift(wanted, origin := [part.start for part in read])
        shape = block_shape(inputs[0].shape)
        task = BlockTask(make, scan.blank(), scan.shape, frame, reach, origin)
        function: Callable[[Block], None] = task
        if progress is not None and not any(map(is_lazy, inputs)):
            n_blocks = math.prod(
                -(-n // most) for n, most in zip(inputs[0].shape, shape, strict=True)
            )
            function = partial(_reporting, task, progress, itertools.count(), n_blocks)
        arrays, _ = map_blocks(function, tidy_chunks(inputs), dtypes, shape=shape, halo=halo)
        planes = 0 if len(self.channels[0].grid.shape) == 2 else ...
        return [storage.undo(array[crop])[planes] for array in arrays]


def _stacked(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)


def _reporting(
    task: BlockTask, progress: Progress, done: Iterator[int], n_blocks: int, block: Block
) -> None:
    progress("Labelling", 0.4 + 0.55 * next(done) / n_blocks)
    task(block)
