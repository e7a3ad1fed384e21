"""The members of an ensemble as the labelling pass sees them.

The pass knows only the protocol `FittedMember`. So classifiers, label maps and probability maps
vote side by side, and all of them count in the uncertainty and in the fractions.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from napari_quorum.classifiers import Classifier
from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.engine.lesion_vote import LesionVote
from napari_quorum.engine.members import Assumptions
from napari_quorum.kernels.lanes import group_buffer
from napari_quorum.kernels.model import Features, Model
from napari_quorum.kernels.packed import PackedBlock
from napari_quorum.preparation.prepare import Preparation

STROKES = "painted classes"
"""The covariate that holds the user's strokes."""


class FittedMember(Protocol):
    """A member that can label any block of the image. It is small, as it travels to workers.

    Arrays are (rows, voxels), in the flat layout of the block. ``depth`` is how many voxels beyond
    the block's core the preprocessed intensities must be right.
    """

    @property
    def halo(self) -> int:
        """How many voxels away the member looks at preprocessed intensities."""

    @property
    def preprocessing_halo(self) -> int:
        """How many voxels further its preprocessing looks."""

    def vote(self, block: PackedBlock, depth: int, total: Floats) -> tuple[Labels, Floats]:
        """Give the labels and the memberships, and add the memberships to ``total``.

        If a member can vote for the background, ``total`` has a last row for that.
        """

    def add_fractions(self, block: PackedBlock, depth: int, weight: float, total: Floats) -> None:
        """Add ``weight`` times the member's partial volumes to ``total``."""


class FittedClassifier(NamedTuple):
    """A classifier with its preprocessing and its fitted model."""

    classifier: Classifier
    assumptions: Assumptions
    preparation: Preparation
    model: Model
    lesion: LesionVote | None
    flags: tuple[str, ...]

    @property
    def n_classes(self) -> int:
        """The number of classes that the member votes on."""
        return len(self.model.centers) + (self.lesion is not None)

    @property
    def centers(self) -> Floats:
        """In the image's units: (classes,), or (classes, channels) for several channels."""
        correction = self.preparation.correction
        centers: Floats = self.model.centers * correction.scale + correction.zero
        return centers[:, 0] if centers.shape[1] == 1 else centers

    @property
    def halo(self) -> int:
        return self.classifier.halo

    @property
    def preprocessing_halo(self) -> int:
        return self.preparation.halo

    def memberships(self, block: PackedBlock, depth: int) -> Floats:
        """The classifier's memberships, overruled by any strokes."""
        voxels, model = self.preparation.apply(block, depth), self.model
        u = block.checked_memberships(self.classifier.label(voxels, model), model)
        if self.lesion is not None:
            out = block.buffer("with lesion", self.n_classes, cleared=True)
            u = self.lesion.split(block, self.classifier.observe(voxels, model).z, u, 0, out)
        return with_strokes(u, block)

    def vote(self, block: PackedBlock, depth: int, total: Floats) -> tuple[Labels, Floats]:
        u = self.memberships(block, depth)
        return block.vote(u, total), u

    def add_fractions(self, block: PackedBlock, depth: int, weight: float, total: Floats) -> None:
        voxels, model = self.preparation.apply(block, depth), self.model
        features = Features(self.classifier.unbiased(voxels, model, depth))
        d, penalty = voxels.distances(features, model, depth=depth), block.optional(voxels.penalty)
        groups, room = block.groups(depth), group_buffer(len(d))
        add = partial(block.kernels.add_fractions, groups, block.inside, d, penalty, model.gaps)
        if self.lesion is None:
            add(weight, room, total)
            return
        block.kernels.clear(groups, tissues := block.buffer("tissues", len(d)))
        add(1.0, room, tissues)
        self.lesion.split(block, features.z, tissues, depth, total, weight)


class ImportedMember(NamedTuple):
    """Another tool's labels or probabilities, with classes that are already matched.

    A label counts as a probability of 1. What the probabilities lack to 1 is a vote for the
    background.
    """

    covariate: str
    """The covariate that holds either the label map, or one probability map for each class."""
    n_classes: int
    halo: int = 0
    preprocessing_halo: int = 0

    def _probabilities(self, block: PackedBlock) -> Floats:
        rows = block.covariates[self.covariate]
        return rows if len(rows) > 1 else _one_hot(rows[0], self.n_classes).astype(np.float32)

    def vote(self, block: PackedBlock, depth: int, total: Floats) -> tuple[Labels, Floats]:
        u = self._probabilities(block)
        background = np.maximum(block.inside - u.sum(axis=0), 0)
        total[-1] += background
        return block.vote(u, total) * (u.max(axis=0) >= background), u

    def add_fractions(self, block: PackedBlock, depth: int, weight: float, total: Floats) -> None:
        total += np.float32(weight) * self._probabilities(block)


def with_strokes(u: Floats, block: PackedBlock) -> Floats:
    """Give each painted voxel a membership of 1 in its painted class. This changes ``u``."""
    for painted in block.covariates.get(STROKES, ()):
        at = np.flatnonzero(painted)
        u[:, at] = _one_hot(painted[at], len(u))
    return u


def _one_hot(labels: Floats, n_classes: int) -> Floats:
    is_class: Floats = np.arange(1, n_classes + 1)[:, None] == labels
    return is_class
