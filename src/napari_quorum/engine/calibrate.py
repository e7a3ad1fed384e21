"""Settle how an image is prepared, and make the weighted sample that the members are fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from napari_quorum.classifiers import CLIC, FCM
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.progress import Progress
from napari_quorum.engine.settings import Settings
from napari_quorum.kernels.fields import Field
from napari_quorum.kernels.layout import REACH
from napari_quorum.kernels.packed import PackedSample
from napari_quorum.preparation.filtering import design_filter, measure_noise
from napari_quorum.preparation.prepare import Preparation, as_boxes, flat_rows
from napari_quorum.preparation.sample import (
    Boxes,
    StridedSample,
    take_boxes,
    take_lattice,
    whole_box,
)
from napari_quorum.preparation.scan import Scan

_GAIN = CLIC(sigma=19, damping=0.02, tolerance=2e-3)
"""Undamped, it would take any ripple in a dark region for a strong gain."""
_GAIN_ROUNDS = 2
_PURITY = 10
_STRATA = 128, 16, 8
"""Bins along each channel, for one, two, and three or more channels."""


@dataclass(frozen=True)
class Calibration:
    """An image's preparation, and its prepared samples."""

    preparation: Preparation
    lattice: StridedSample
    sample: PackedSample
    """For the centres: voxels with their neighbours, filtered and weighted."""
    sparse: PackedSample
    """For the fields: voxels from all over the mask, not filtered. It may be `sample` itself."""


def calibrate(scan: Scan, settings: Settings, progress: Progress) -> Calibration:
    """Sample the image, and find its scale, its shared gain and its filter."""
    progress("Sampling", 0.0)
    c = settings.n_classes
    lattice = take_lattice(scan, c)
    preparation = Preparation.for_values(lattice.few.values, lattice.zero_background)

    def patch_of(boxes: Boxes) -> PackedSample:
        return preparation.sample_of(boxes, scan.spacing, lattice.extent)

    sparse = patch_of(whole_box(scan, lattice) if lattice.is_whole else as_boxes(lattice.few))
    if settings.bias_correction and preparation.has_true_zero.any():
        progress("Estimating the gain", 0.1)
        preparation = replace(preparation, ungain=_remove_gain(sparse, c))

    if lattice.is_whole:
        sample = patch_of(whole_box(scan, lattice)) if settings.denoises else sparse
    else:
        sample = patch_of(take_boxes(scan, lattice, c))
        dense = patch_of(as_boxes(lattice.points))
        _match_histogram(sample, dense.layout.boxes(dense.x)[:, 0, 0, 0])
    if settings.denoises:
        preparation = replace(preparation, filter=design_filter(sample, measure_noise(sample)))
        preparation.smooth(sample, REACH, flat_rows(sample.layout, len(sample.x)))
        _discount_mixtures(sample, c)
    return Calibration(preparation, lattice, sample, sparse)


def _remove_gain(sparse: PackedSample, n_classes: int) -> Field:
    """Correct ``sparse``, and return 1 / the gain.

    One round of CLIC flattens a slope towards the rim of the mask. A further round, on what is
    left, recovers that with a Gaussian too wide to absorb anatomy.
    """
    model = FCM(tolerance=_GAIN.tolerance).fit_afresh(sparse, n_classes)
    nodes: Floats = np.ones((1, 1), np.float32)
    for _ in range(_GAIN_ROUNDS):
        model = _GAIN.fit_field(sparse, replace(model, field=None))
        assert model.field is not None
        ungain = Field(model.field.grid, model.field.nodes[: len(sparse.x)])
        sparse.x *= sparse.fork().evaluate(ungain)
        nodes = nodes * ungain.nodes
    return Field(ungain.grid, nodes)


def _match_histogram(sample: PackedSample, lattice: Floats) -> None:
    """Weight the boxes' voxels so that their histogram is the lattice's.

    A few hundred boxes miss the image's mix of classes by chance; the lattice hardly does.
    """
    own = sample.values[: len(_STRATA)]
    bins, low, high = _STRATA[len(own) - 1], own.min(axis=1), own.max(axis=1)

    def strata(values: Floats) -> Integers:
        number = np.zeros((), np.int16)
        for row, a, b in zip(values, low, high, strict=False):
            along = ((row - a) * np.float32(bins / max(b - a, 1e-9))).clip(0, bins - 1)
            number = number * bins + along.astype(np.int16)
        return number

    own_strata = strata(own)
    have, want = (np.bincount(s, minlength=bins ** len(own)) for s in (own_strata, strata(lattice)))
    weights = (want * have.sum() / want.sum() + 0.5) / (have + 0.5)
    sample.weight[sample.counted] = weights.astype(np.float32).take(own_strata)


def _discount_mixtures(sample: PackedSample, n_classes: int) -> None:
    """Give voxels between two classes less say in the centres.

    They are mostly partial volume. They drag the outer centres inwards, and so move a boundary
    from where a voxel is half of each class.
    """
    u = FCM().label(sample.fork(), FCM().fit_afresh(sample, n_classes))
    sample.weight[sample.counted] *= u.take(sample.counted, axis=1).max(axis=0) ** _PURITY
