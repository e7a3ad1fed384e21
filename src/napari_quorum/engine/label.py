"""Label the image: one pass, in which each block goes through all members while it is in cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.arrays import Array, Floats, Mask, is_lazy
from napari_quorum.classifiers.layout import Layout, scratch
from napari_quorum.classifiers.patch import BlockPatch
from napari_quorum.classifiers.pointwise import Possibilistic
from napari_quorum.engine.blocks import Block, Box, compute, grow, map_blocks, shift, tidy_chunks
from napari_quorum.engine.fit import Fit, Fits, Progress
from napari_quorum.engine.prepare import Preparation, fill
from napari_quorum.engine.scan import Scan, inside
from napari_quorum.ensemble.diversity import max_entropy
from napari_quorum.settings import MEMBERSHIP_RULES
from napari_quorum.volume import Volume

BLOCK_VOXELS = 2**18
"""Larger blocks waste less on their halos; smaller ones keep more in the cache."""

Maps = Callable[[BlockPatch, Sequence[NDArray[Any]]], Iterator[NDArray[Any]]]
"""From a prepared patch and flat label maps to one flat row for each output, in turn."""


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

        ``each`` asks for the fitted members' own labels, and ``window`` for only that canonical box.
        """
        fitted = [name for name in names if name not in imported]
        members = [self.fits.members[name] for name in fitted]
        soft = rule if rule in MEMBERSHIP_RULES and not imported else None
        n_classes = len(next(iter(self.fits.members.values())).model.centers)
        strokes = [] if self.scan.strokes is None else [self.scan.strokes]
        extra = [*strokes, *map(self.channels[0].grid.to_canonical, imported.values())]
        maps = partial(_votes, members, n_classes, soft, each, bool(strokes))
        n_own = len(fitted) * each
        dtypes = [np.uint8] * n_own + [np.float32] + [np.uint8] * bool(soft)
        halo = max((member.classifier.halo for member in members), default=0)
        arrays = self._map(maps, dtypes, halo, extra, window=window, progress=progress)
        own = dict(zip(fitted, arrays[:n_own], strict=each))
        return Labelling(own, arrays[n_own], arrays[-1] if soft else None)

    def memberships(self, name: str) -> Array:
        """(classes, *axes)"""
        member = self._member(name)
        strokes = [] if self.scan.strokes is None else [self.scan.strokes]
        dtypes = [np.float32] * len(member.model.centers)
        return np.stack(
            self._map(partial(_memberships, member), dtypes, member.classifier.halo, strokes)
        )

    def typicalities(self, name: str) -> Array:
        """(classes, *axes)"""
        member = self._member(name)
        if not isinstance(member.classifier, Possibilistic):
            raise ValueError(f"{name} has no typicalities; only PCM, HPFCM and PFCM do.")
        dtypes = [np.float32] * len(member.model.centers)
        return np.stack(self._map(partial(_typicalities, member), dtypes, 0))

    def gain_field(self) -> Array:
        """1 outside the mask; several channels come first."""
        return 1 + self._by_channel(partial(_gain_less_one, self.fits.preparation))

    def corrected_image(self) -> Array:
        """The voxels outside the mask are as they were."""
        data = [channel.data for channel in self.channels]
        return (data[0] if len(data) == 1 else np.stack(data)).astype(
            np.float32
        ) / self.gain_field()

    def _by_channel(self, maps: Maps) -> Array:
        arrays = self._map(maps, [np.float32] * len(self.channels), 0)
        return arrays[0] if len(arrays) == 1 else np.stack(arrays)

    def _member(self, name: str) -> Fit:
        if name not in self.fits.members:
            raise ValueError(f"No member {name!r} was fitted; use {', '.join(self.fits.members)}.")
        return self.fits.members[name]

    def _map(
        self,
        maps: Maps,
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
        shape = _block_shape(inputs[0].shape)
        task = _BlockTask(
            maps,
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


def _block_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Long rows for the vector units, and a square cross-section for the least halo."""
    x = min(shape[2], 256 if shape[0] > 1 else math.isqrt(BLOCK_VOXELS))
    z = min(shape[0], max(math.isqrt(BLOCK_VOXELS // x), BLOCK_VOXELS // (x * shape[1]), 1))
    return z, max(BLOCK_VOXELS // (x * z), 1), x


def _reporting(
    task: "_BlockTask", progress: Progress, done: Iterator[int], n_blocks: int, block: Block
) -> None:
    progress("Labelling", 0.4 + 0.55 * next(done) / n_blocks)
    task(block)


@dataclass(frozen=True)
class _BlockTask:
    """Crops a block to its mask, prepares it as a patch, and writes out what ``maps`` yields."""

    maps: Maps
    preparation: Preparation
    spacing: tuple[float, ...]
    axes: tuple[bool, ...]
    n_channels: int
    n_extra: int
    depth: int
    origin: Sequence[int]

    def __call__(self, block: Block) -> None:
        n_image = len(block.inputs) - self.n_extra
        chosen = inside(block.inputs[:n_image], self.n_channels, self.preparation.zero_background)
        within_core = _bounding_box(chosen[block.core])
        if within_core is None:
            return
        core = shift(within_core, [-part.start for part in block.core])
        reach = self.depth + self.preparation.halo
        crop = grow(core, [reach * used for used in self.axes])
        corner = [part.start for part in crop]
        chosen = chosen[crop]
        layout = Layout.padded(chosen.shape, self.axes, shift(core, corner))
        filled = (..., *map(slice, chosen.shape), 0)

        rows = scratch("image", (self.n_channels + 1) * layout.size, np.float32)
        rows.view(np.uint8).fill(0)
        rows = rows.reshape(-1, layout.size)
        boxes = layout.boxes(rows)[filled]
        fill(
            boxes[1:], boxes[0], [array[crop] for array in block.inputs[: self.n_channels]], chosen
        )
        patch = BlockPatch(layout, self.spacing, rows[1:], rows[0])
        patch.origin = np.sum([self.origin, block.origin, corner], axis=0).tolist()
        self.preparation.correct(patch, reach)
        self.preparation.smooth(patch, self.depth, patch.buffer("filtered", self.n_channels))

        extra = np.zeros((self.n_extra, layout.size), np.uint8)
        for row, array in zip(extra, block.inputs[n_image:], strict=True):
            layout.boxes(row)[layout.core][..., 0] = np.where(chosen[layout.core], array[core], 0)
        for output, row in zip(block.outputs, self.maps(patch, list(extra)), strict=True):
            output[within_core] = layout.boxes(row)[layout.core][..., 0]


def _bounding_box(chosen: Mask) -> Box | None:
    planes = np.flatnonzero(chosen.any(axis=(1, 2)))
    if len(planes) == 0:
        return None
    seen_from_above = chosen.any(axis=0)
    rows, columns = (np.flatnonzero(seen_from_above.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in (planes, rows, columns))


def _guided(member: Fit, patch: BlockPatch, strokes: Sequence[NDArray[Any]]) -> Floats:
    """A member's memberships, with each painted voxel wholly in its class."""
    u = member.classifier.label(patch, member.model)
    for painted in strokes:
        at = np.flatnonzero(painted != 0)
        u[:, at] = np.arange(1, len(u) + 1)[:, None] == painted[at]
    return u


def _votes(
    members: Sequence[Fit],
    n_classes: int,
    rule: str | None,
    each: bool,
    has_strokes: bool,
    patch: BlockPatch,
    extra: Sequence[NDArray[Any]],
) -> Iterator[NDArray[Any]]:
    strokes, imported = extra[:has_strokes], extra[has_strokes:]
    # An imported map's votes for the background take a last row.
    total = patch.buffer("total", n_classes + bool(imported))
    patch.kernels.clear(patch.groups(), total)
    kept = []
    for member in members:
        u = _guided(member, patch, strokes)
        labels = patch.vote(u, total)
        if rule not in (None, "sum"):
            kept.append(u.copy())
        if each:
            yield labels
    for labels in imported:
        total += (np.roll(np.arange(len(total)), -1)[:, None] == labels) * patch.inside
    uncertainty = patch.buffer("uncertainty", 1, cleared=True)[0]
    n_members, bits = len(members) + len(imported), max_entropy(n_classes)
    patch.kernels.entropy(patch.groups(), total, n_members, bits, uncertainty)
    yield uncertainty
    if rule is not None:
        yield patch.vote(total if rule == "sum" else _combine(patch, np.array(kept), rule))


def _combine(patch: BlockPatch, memberships: Floats, rule: str) -> Floats:
    """Each class's support under a rule, from (members, classes, voxels)."""
    if rule == "product":  # in logarithms, as a product of many small memberships underflows
        support: Floats = np.log(np.maximum(memberships, np.float32(1e-30))).sum(axis=0)
        return support
    if rule != "median":
        return np.asarray(getattr(memberships, rule)(axis=0))
    medians = np.empty_like(memberships[0])
    patch.features.column_medians(memberships.reshape(len(memberships), -1), medians.reshape(-1))
    return medians


def _memberships(
    member: Fit, patch: BlockPatch, strokes: Sequence[NDArray[Any]]
) -> Iterator[Floats]:
    yield from _guided(member, patch, strokes) * patch.inside


def _typicalities(member: Fit, patch: BlockPatch, _: Sequence[NDArray[Any]]) -> Iterator[Floats]:
    assert isinstance(member.classifier, Possibilistic)
    yield from member.classifier.typicalities(patch, member.model)


def _gain_less_one(preparation: Preparation, patch: BlockPatch, _: Any) -> Iterator[Floats]:
    ungain = (
        np.ones_like(patch.x) if preparation.ungain is None else patch.evaluate(preparation.ungain)
    )
    yield from np.divide(
        1 - ungain, ungain, out=np.zeros_like(ungain), where=(patch.inside > 0) & (ungain > 0)
    )
