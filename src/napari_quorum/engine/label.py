"""A fitted ensemble, and the full-size maps that it can compute from its image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_quorum.classifiers.pointwise import Possibilistic
from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block, Box
from napari_quorum.core.progress import Progress
from napari_quorum.core.views import stack, view
from napari_quorum.core.volume import Volume
from napari_quorum.engine import block_maps
from napari_quorum.engine.passes import ImagePass, Request
from napari_quorum.engine.settings import MEMBERSHIP_RULES
from napari_quorum.engine.task import BlockMaps
from napari_quorum.engine.voters import FittedClassifier, FittedMember, ImportedMember
from napari_quorum.kernels.layout import MAX_RADIUS
from napari_quorum.preparation.prepare import IntensityCorrection

_FINE_VOXEL_MM = 1.4
"""Real tissue has a texture of a few mm, which is not partial volume. With voxels smaller than
this, the fractions of a brain are denoised over a larger radius."""

Imported = Mapping[str, Sequence[Array]]
"""For each member from another tool, its label map or its probability map of each class."""


class Labelling(NamedTuple):
    """What the labelling pass gives, with the image's axes."""

    members: dict[str, Array]
    uncertainty: Array
    consensus: Array | None
    """Only under a rule on memberships. Rules on votes are applied to the labels afterwards."""


@dataclass(frozen=True, eq=False)
class FittedEnsemble:
    """An image and the classifiers that were fitted to it."""

    channels: Sequence[Volume]
    image: ImagePass
    members: Mapping[str, FittedClassifier]
    correction: IntensityCorrection
    """It holds the bias field that the run reports. A member may use a finer one."""
    missed_brain: bool
    """Whether brain mode was tried, but found no MR scan of a brain."""

    def label(
        self,
        names: Sequence[str],
        imported: Imported,
        rule: str,
        *,
        with_labels: bool = True,
        window: Box | None = None,
        progress: Progress | None = None,
    ) -> Labelling:
        """Let the named members vote, in one pass. Each block goes through all of them in turn.

        ``with_labels`` asks for each member's own labels, and ``window`` limits the pass to a box.
        """
        members, covariates = self._voters(names, imported)
        soft_rule = rule if rule in MEMBERSHIP_RULES else None
        votes = partial(
            block_maps.votes,
            members=list(members.values()),
            n_classes=self.n_classes,
            rule=soft_rule,
            with_labels=with_labels,
            with_background=bool(imported),
        )
        n_labels = len(members) if with_labels else 0
        dtypes = [np.uint8] * n_labels + [np.float32] + ([np.uint8] if soft_rule else [])
        request = Request(
            votes,
            [(1, dtype) for dtype in dtypes],
            _halo(list(members.values())),
            self._chunk_halo,
            covariates,
            progress and (lambda done: progress("Labelling", 0.4 + 0.55 * done)),
        )
        maps = [rows[0] for rows in self.image.run(request, window)]
        labels = dict(zip(members, maps[:n_labels], strict=with_labels))
        return Labelling(labels, maps[n_labels], maps[-1] if soft_rule else None)

    def fractions(
        self, names: Sequence[str], imported: Imported, window: Box | None = None
    ) -> Array:
        """The named members' mean partial volumes, (classes, *axes). One must be a classifier."""
        by_name, covariates = self._voters(names, imported)
        members, is_brain = (
            list(by_name.values()),
            self.members[next(iter(by_name))].assumptions.warp,
        )
        radius = MAX_RADIUS if is_brain and min(self.image.scan.spacing) < _FINE_VOXEL_MM else 1
        maps = partial(
            block_maps.fractions, members=members, n_classes=self.n_classes, radius=radius
        )
        return self._stack(maps, self.n_classes, _halo(members, radius), covariates, window)

    def memberships(self, name: str) -> Array:
        """One classifier's memberships, (classes, *axes)."""
        member = self._classifier(name)
        maps = partial(block_maps.memberships, member=member)
        return self._stack(maps, self.n_classes, _halo([member]))

    def typicalities(self, name: str) -> Array:
        """One possibilistic classifier's typicalities, (classes, *axes)."""
        member = self._classifier(name)
        if not isinstance(member.classifier, Possibilistic):
            raise ValueError(f"{name} has no typicalities; only PCM, HPFCM and PFCM do.")
        maps = partial(block_maps.typicalities, member=member)
        return self._stack(maps, len(member.model.centers), _halo([member]))

    def bias_field(self, window: Box | None = None) -> Array:
        """The bias field, (*axes) or (channels, *axes). It is 1 outside the mask."""
        maps = partial(block_maps.bias_minus_one, correction=self.correction)
        fields = self._stack(maps, len(self.channels), halo=1, window=window)
        bias = fields[0] if len(fields) == 1 else fields
        bias += 1
        return bias

    def corrected_image(self, bias_field: Array, window: Box = ()) -> Array:
        """The image divided by its `bias_field`. Voxels outside the mask stay as they are."""
        n = len(self.channels)
        fields = [view(bias_field, [i]) for i in range(n)] if n > 1 else [bias_field]
        scans = [channel.data[window] if window else channel.data for channel in self.channels]
        # The field comes first, so that a lazy image gets the chunks of all other maps.
        images = [
            map_voxels(partial(_remove_bias, zero), [field, scan], [np.float32])[0][0]
            for field, scan, zero in zip(fields, scans, self.correction.zero, strict=True)
        ]
        return images[0] if len(images) == 1 else stack(images)

    @property
    def n_classes(self) -> int:
        """The number of classes that the members vote on."""
        return next(iter(self.members.values())).n_classes

    @property
    def _chunk_halo(self) -> int:
        return _halo(list(self.members.values()))

    def _voters(
        self, names: Sequence[str], imported: Imported
    ) -> tuple[dict[str, FittedMember], Imported]:
        """The members with the classifiers first, and the covariates that the others read."""
        members: dict[str, FittedMember] = {n: self.members[n] for n in names if n not in imported}
        covariates = {}
        for name, maps in imported.items():
            members[name] = ImportedMember(key := f"imported member {name}", self.n_classes)
            covariates[key] = maps
        return members, covariates

    def _classifier(self, name: str) -> FittedClassifier:
        if name not in self.members:
            raise ValueError(f"No member {name!r} was fitted; use {', '.join(self.members)}.")
        return self.members[name]

    def _stack(
        self,
        maps: BlockMaps,
        n_rows: int,
        halo: int,
        covariates: Imported | None = None,
        window: Box | None = None,
    ) -> Array:
        """Run a pass that gives one float32 array, (rows, *axes)."""
        request = Request(maps, [(n_rows, np.float32)], halo, self._chunk_halo, covariates or {})
        return self.image.run(request, window)[0]


def _halo(members: Sequence[FittedMember], radius: int | None = None) -> int:
    """How many voxels away a pass looks. A ``radius`` replaces the members' own neighbourhoods."""
    radius = radius or max(1, *(member.halo for member in members))
    return radius + max(member.preprocessing_halo for member in members)


def _remove_bias(zero: float, block: Block) -> None:
    """The bias field multiplies only the signal above ``zero``, the intensity of no signal."""
    (bias_field, image), (out,) = block.inputs, block.outputs
    np.subtract(image, np.float32(zero), out=out, casting="unsafe")
    out /= bias_field
    out += np.float32(zero)
