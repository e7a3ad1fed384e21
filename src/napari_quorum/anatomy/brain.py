"""Find the brain in a scan: its contrast, mask, bias field, tissues and structures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from napari_quorum.anatomy.contrast import (
    CONTRAST,
    CONTRASTS,
    choose_contrast,
    is_in_hounsfield_units,
)
from napari_quorum.anatomy.intensities import TYPICAL_GM, TYPICAL_WM, fit_intensities
from napari_quorum.anatomy.learned_prior import NO_BRAIN, LearnedPrior
from napari_quorum.anatomy.networks import CLASSES
from napari_quorum.anatomy.opinions import WARPS, combined, deep_cells
from napari_quorum.anatomy.outline import Outline
from napari_quorum.anatomy.penalties import Levels, penalties_of
from napari_quorum.anatomy.scaled_scan import NoBrainError, ScaledScan
from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.anatomy.structures import CSF, GM, TISSUES, WM, of_tissue
from napari_quorum.anatomy.warping import fit_atlas
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.axes import axes_to_scanner
from napari_quorum.core.blas import serial_blas
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.kernels.fields import Field, FieldGrid
from napari_quorum.registration.raster import Raster
from napari_quorum.registration.transform import Transform

_MOST_OUTSIDE = 0.45
_MOST_EXCLUDED = 0.1
"""A cell is used in the fits if the user's masks exclude less than this fraction of it."""
_MOST_TURN = 55
"""In degrees. A head that lies further from its header's axes is taken to be stored wrongly."""
_REFUSALS = {
    "no brain": NO_BRAIN,
    "no MR": "it looks like CT, PET or a perfusion map, and not like a structural MR scan",
}
_CELLS_AT_ONCE = 2**14
"""So many cells' probabilities fit a processor's cache."""


@dataclass(frozen=True, eq=False)
class Penalties:
    """A scan's `penalties_of`, under each warp of the atlas."""

    grid: FieldGrid
    learned: Floats
    """(6, cells): those of the learned prior alone."""
    deep: Integers
    by_warp: Mapping[str, Floats]
    """The penalties at the `deep` cells, where the atlas has a weight."""

    def __call__(self, warp: str = "fine") -> Field:
        """Get the three firm rows and then the three cortical rows, for one of `WARPS`."""
        nodes = self.learned.copy()
        nodes[:, self.deep] = self.by_warp[warp]
        return Field(self.grid, nodes)


@dataclass(frozen=True, eq=False)
class Brain:
    """What the learned prior and the atlas tell of one scan, in the scan's canonical axes.

    A corrected intensity is ``(value - offset) * inverse_bias[name]``. Tissues run CSF, GM, WM.
    """

    contrast: str
    structural: float
    """The probability that the scan is a T1, T2, PD or FLAIR, and no diffusion image or CT."""
    stripped: bool
    """Whether the skull is gone, so that the mask is no intracranial volume."""
    turn: float | None
    """The angle in degrees between the head and its header's axes; None if those are a guess."""
    stretch: Floats = field(repr=False)
    """(3, 3): how the atlas's mm are turned and stretched into the scan's."""
    transform: Transform = field(repr=False)
    """From the scan's scanner mm to the atlas's mm, both as RAS. It holds the whole warp."""
    fit: float
    """The fraction of the variance inside the brain that the warped atlas explains."""
    outside: float
    """The fraction of the brain that lies beyond the field of view, or that was erased."""
    mask: Array = field(repr=False)
    outliers: Array = field(repr=False)
    """The voxels of the mask that are lesion or fit no tissue, and those given as lesions."""
    offset: float
    """The value that means no signal. It is 0 unless the scan was z-scored or shifted."""
    inverse_bias: dict[str, Field] = field(repr=False)
    """1 / the bias field, "smooth" and "fine"."""
    centers: dict[str, Floats]
    """Corrected intensities. "ventricles" holds those of pure tissue, with CSF's from the purest
    part of the ventricles; "atlas" holds means under the prior, mixed voxels included."""
    weights: Field = field(repr=False)
    """From 0 to 1: how well a place suits the estimate of the centres."""
    structure_lookup: StructureLookup = field(repr=False)
    penalties: Penalties = field(repr=False)

    @property
    def sides_known(self) -> bool:
        """Whether the header states left and right, and the head lies as the header says."""
        return self.turn is not None and self.turn <= _MOST_TURN


@serial_blas()
def find_brain(
    scan: Volume,
    contrast: str = "auto",
    *,
    mask: Array | None = None,
    lesions: Array | None = None,
    progress: Progress = lambda stage, share: None,
) -> Brain:
    """Find the anatomy in a scan of a human head or brain. The masks have canonical axes.

    Raises NoBrainError if the scan is no structural MR scan of a brain, and a plain ValueError if
    it contradicts a stated ``contrast``.
    """
    contrast = CONTRAST.check("contrast", contrast)
    reached = partial(progress, "Finding the brain")
    reached(0)
    scaled = ScaledScan.of(scan, mask, lesions)
    reached(0.1)
    prior = LearnedPrior.of(scaled)
    reached(0.6)
    outside = _check(prior, is_stated=contrast != "auto")
    contrast = choose_contrast(scan.name, contrast, prior.kinds)
    usable = prior.image.values > 0
    if scaled.mask is not None:
        usable &= prior.fraction_in(scaled.mask) > 1 - _MOST_EXCLUDED
    if scaled.lesions is not None:
        usable &= prior.fraction_in(scaled.lesions) < _MOST_EXCLUDED
    intensities = fit_intensities(prior, scaled, usable)
    levels = Levels.of(intensities, scaled, contrast)

    def draw() -> tuple[Array, Array]:
        outline = Outline.of(prior, scaled, intensities)
        return outline.draw(scan.grid.to_canonical(scan.data), mask, lesions)

    reached(0.7)
    fit, (drawn, outliers), learned = in_threads(
        [
            partial(fit_atlas, prior, intensities, usable),
            draw,
            partial(_learned_penalties, prior, levels),
        ]
    )
    reached(0.9)
    deep, grid = deep_cells(prior), prior.grid(prior.image.axes)
    opinions = {warp: combined(prior, fit, warp, deep) for warp in WARPS}
    by_warp = {warp: penalties_of(p, levels).reshape(6, -1) for warp, p in opinions.items()}
    probabilities = prior.probabilities.reshape(len(CLASSES), -1)
    probabilities[:, deep] = opinions["fine"]
    typical = prior.of_classes([*of_tissue(CSF), *TYPICAL_GM, *TYPICAL_WM])
    to_scanner = axes_to_scanner(scan.grid) @ np.diag([*[prior.size] * 3, 1])
    is_ct = is_in_hounsfield_units((levels.centers + scaled.zero).tolist())
    brain = Brain(
        contrast=contrast,
        structural=0 if is_ct else sum(prior.kinds[name] for name in CONTRASTS),
        stripped=prior.is_stripped,
        turn=fit.turn if scan.grid.sides_known else None,
        stretch=fit.stretch * prior.size,
        transform=fit.warp.to_transform(prior.image.axes, to_scanner),
        fit=fit.explained,
        outside=outside,
        mask=drawn,
        outliers=outliers,
        offset=scaled.zero,
        inverse_bias={
            name: prior.field(Raster(np.exp(-values), axes))
            for name, (values, axes) in intensities.log_bias.items()
        },
        centers={name: own * scaled.unit for name, own in intensities.centers.items()},
        weights=Field(grid, ((5 * typical - 3.5).clip(0, 1) * usable).reshape(1, -1)),
        structure_lookup=StructureLookup.of(grid, prior.probabilities, prior.right),
        penalties=Penalties(grid, learned, deep, by_warp),
    )
    reached(1)
    return brain


def _check(prior: LearnedPrior, is_stated: bool) -> float:
    """Refuse what is no MR scan of most of a brain. Returns the fraction that is missing."""
    for kind, reason in _REFUSALS.items():
        if prior.kinds[kind] > 0.5 and not (is_stated and kind == "no MR"):
            raise NoBrainError(reason)
    volumes = dict(zip(CLASSES, prior.probabilities.sum(axis=(1, 2, 3)).tolist(), strict=True))
    seen = sum(volumes[name] for name in (*of_tissue(GM), *of_tissue(WM), "lesion"))
    if (outside := volumes["missing"] / (volumes["missing"] + seen)) > _MOST_OUTSIDE:
        raise NoBrainError("it covers too little of a brain")
    return float(outside)


def _learned_penalties(prior: LearnedPrior, levels: Levels) -> Floats:
    probabilities = prior.probabilities.reshape(len(CLASSES), -1)
    parts = np.array_split(probabilities, probabilities.shape[1] // _CELLS_AT_ONCE + 1, axis=1)
    penalties = np.concatenate([penalties_of(part, levels) for part in parts], axis=-1)
    return penalties.reshape(2 * len(TISSUES), -1)
