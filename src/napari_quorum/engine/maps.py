"""What the labelling pass can make of a patch. Each function yields one flat row an output."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.classifiers.pointwise import Possibilistic
from napari_quorum.core.arrays import Floats
from napari_quorum.engine.fit import Fit
from napari_quorum.ensemble.diversity import max_entropy
from napari_quorum.kernels.features import FOLDS
from napari_quorum.kernels.packed import PackedBlock
from napari_quorum.preparation.prepare import Preparation


def _guided(member: Fit, patch: PackedBlock, strokes: Sequence[NDArray[Any]]) -> Floats:
    """A member's memberships, with each painted voxel wholly in its class."""
    u = member.classifier.label(patch, member.model)
    for painted in strokes:
        at = np.flatnonzero(painted != 0)
        u[:, at] = np.arange(1, len(u) + 1)[:, None] == painted[at]
    return u


def votes(
    members: Sequence[Fit],
    n_classes: int,
    rule: str | None,
    each: bool,
    has_strokes: bool,
    patch: PackedBlock,
    extra: Sequence[NDArray[Any]],
) -> Iterator[NDArray[Any]]:
    """The labels of ``each`` member, the uncertainty, and the consensus of any ``rule``."""
    strokes, imported = extra[:has_strokes], extra[has_strokes:]
    # An imported map's votes for the background take a last row.
    total = patch.buffer("total", n_classes + bool(imported))
    patch.kernels.clear(patch.groups(), total)
    keeps = rule not in (None, "sum")
    kept = patch.buffer("kept", len(members) * n_classes) if keeps else total
    for j, member in enumerate(members):
        u = _guided(member, patch, strokes)
        own = patch.vote(u, total)
        if keeps:
            patch.features.copy(patch.groups(), u, kept[j * n_classes : (j + 1) * n_classes])
        if each:
            yield own
    for labels in imported:
        total += (np.roll(np.arange(len(total)), -1)[:, None] == labels) * patch.inside
    uncertainty = patch.buffer("uncertainty", 1, cleared=True)[0]
    n_members, bits = len(members) + len(imported), max_entropy(n_classes)
    patch.kernels.entropy(patch.groups(), total, n_members, bits, uncertainty)
    yield uncertainty
    if keeps:
        patch.features.combine(patch.groups(), kept, FOLDS.index(str(rule)), total)
    if rule is not None:
        yield patch.vote(total)


def memberships(
    member: Fit, patch: PackedBlock, strokes: Sequence[NDArray[Any]]
) -> Iterator[Floats]:
    """One member's, class by class."""
    yield from _guided(member, patch, strokes) * patch.inside


def typicalities(member: Fit, patch: PackedBlock, _: Sequence[NDArray[Any]]) -> Iterator[Floats]:
    """One possibilistic member's, class by class."""
    assert isinstance(member.classifier, Possibilistic)
    yield from member.classifier.typicalities(patch, member.model)


def gain_less_one(preparation: Preparation, patch: PackedBlock, _: Any) -> Iterator[Floats]:
    """The shared gain of each channel, less 1 so that the zeros outside the mask are neutral."""
    ungain = (
        np.ones_like(patch.x) if preparation.ungain is None else patch.evaluate(preparation.ungain)
    )
    yield from np.divide(
        1 - ungain, ungain, out=np.zeros_like(ungain), where=(patch.inside > 0) & (ungain > 0)
    )
