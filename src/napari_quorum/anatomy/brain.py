"""Find the brain in a scan: its contrast, mask, bias field, tissues and structures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from napari_quorum.anatomy.contrast import (
    is_in_hounsfield_units,
)
from napari_quorum.anatomy.expected_brain import expected_brain
from napari_quorum.anatomy.intensities import TYPICAL_GM, TYPICAL_WM, Intensities
from napari_quorum.anatomy.learned_prior import LearnedPrior
from napari_quorum.anatomy.lesion_prior import Evidence, lesion_evidence, lesion_probability
from napari_quorum.anatomy.networks import PASSES
from napari_quorum.anatomy.opinions import Opinions
from napari_quorum.anatomy.outline import Masks, Outline
from napari_quorum.anatomy.penalties import Levels
from napari_quorum.anatomy.reading import Reading
from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.anatomy.structures import CSF, of_tissue
from napari_quorum.anatomy.warping import fit_atlas
from napari_quorum.core.arrays import Array, Floats, Labels
from napari_quorum.core.blas import serial_blas
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.progress import Progress
from napari_quorum.core.volume import Volume
from napari_quorum.kernels.fields import Field
from napari_quorum.registration.raster import Raster

_MOST_TURN = 55
"""In degrees. A head that lies further from its header's axes is taken to be stored wrongly."""
_BY_TISSUE_CONTRAST = ("T1", "T2", "FLAIR", "PD")
_MORE_OUTSIDE, _SURELY_STRUCTURAL = 0.01, 0.8


@dataclass(frozen=True, eq=False)
class Brain:
    """What the learned prior and the atlas tell of one scan, in the scan's canonical axes.

    A corrected intensity is ``(value - offset) * inverse_bias[name]``. Tissues run CSF, GM, WM.
    """

    channels: tuple[Volume, ...] = field(repr=False)
    """As they were given, or aligned with the first if the head had moved."""
    lead: int
    """The index of the channel that gave the mask, the structures and the penalties."""
    contrast: str
    """That of the first channel."""
    structural: float
    """The probability that the scan is a T1, T2, PD or FLAIR, and no diffusion image or CT."""
    stripped: bool
    """Whether the skull is gone, so that the mask is no intracranial volume."""
    turn: float | None
    """The angle in degrees between the head and its header's axes; None if those are a guess."""
    stretch: Floats = field(repr=False)
    """(3, 3): how the atlas's mm are turned and stretched into the scan's."""
    expected: Labels = field(repr=False)
    """See `expected_brain`."""
    fit: float
    """The fraction of the variance inside the brain that the warped atlas explains."""
    outside: float
    """The fraction of the brain that lies beyond the field of view, or that was erased."""
    mask: Array = field(repr=False)
    outliers: Array = field(repr=False)
    unfit: Array = field(repr=False)
    """See `Masks`."""
    offsets: Floats
    """Each channel's value that means no signal. It is 0 unless it was z-scored or shifted."""
    inverse_bias: dict[str, Field] = field(repr=False)
    """1 / each channel's bias field, "smooth" and "fine"."""
    centers: dict[str, Floats]
    """Corrected intensities, (tissues, channels). "ventricles" holds those of pure tissue, with
    CSF's from the ventricles. "atlas" holds means under the prior, mixed voxels included."""
    weights: Field = field(repr=False)
    """From 0 to 1: how well a place suits the estimate of the centres."""
    opinions: Opinions = field(repr=False)
    lesion: Mapping[str, Field] = field(repr=False)
    """The probability of a lesion: "combined", and in each of the network's `PASSES`."""
    lesion_evidence: Evidence = field(repr=False)

    @property
    def structure_lookup(self) -> StructureLookup:
        """The table that names the structures of the consensus."""
        return self.opinions().structure_lookup.within_mask()

    @property
    def sides_known(self) -> bool:
        """Whether the header states left and right, and the head lies as the header says."""
        return self.turn is not None and self.turn <= _MOST_TURN


@serial_blas()
def find_brain(
    scan: Volume,
    contrast: str = "auto",
    *,
    others: Sequence[Volume] = (),
    mask: Array | None = None,
    lesions: Array | None = None,
    progress: Progress = lambda stage, share: None,
) -> Brain:
    """Find the anatomy in a scan of a human head or brain. The masks have canonical axes.

    ``others`` are further channels on the scan's grid. Raises NoBrainError if the scan is no
    structural MR scan of a brain. Raises a plain ValueError if it contradicts a stated
    ``contrast``, or if another channel does not show the same brain.
    """
    reached = partial(progress, "Finding the brain")
    reached(0)
    readings = [first := Reading.of(scan, contrast, mask, lesions)]
    reached(0.5)
    if others:
        from napari_quorum.anatomy.identity import as_same_brain

        inside = _draw(first, lesion_probability(readings)).inside
        readings += [first.of_channel(as_same_brain(other, scan, inside)) for other in others]
    lead = _best_for_tissues(readings)
    reached(0.6)
    fits = [each.intensities_under(lead) for each in readings]
    prior, intensities = lead.prior, lead.intensities
    lesion = {name: lesion_probability(readings, name) for name in ("combined", *PASSES)}
    levels = Levels.of(intensities, lead.scaled, lead.contrast)
    reached(0.7)
    fit, masks = in_threads(
        [
            partial(fit_atlas, prior, intensities, lead.usable),
            partial(_draw, lead, lesion["combined"]),
        ]
    )
    reached(0.9)
    grid = prior.grid(prior.image.axes)
    typical = prior.of_classes([*of_tissue(CSF), *TYPICAL_GM, *TYPICAL_WM])
    units = [each.scaled.unit for each in readings]
    centers = {
        name: np.column_stack([own.centers[name] for own in fits]) * units
        for name in intensities.centers
    }
    is_ct = is_in_hounsfield_units((centers["ventricles"][:, 0] + first.scaled.zero).tolist())
    brain = Brain(
        channels=tuple(each.scan for each in readings),
        lead=readings.index(lead),
        contrast=first.contrast,
        structural=0 if is_ct else first.structural,
        stripped=prior.is_stripped,
        turn=fit.turn if scan.grid.sides_known else None,
        stretch=fit.stretch * prior.size,
        expected=expected_brain(fit.warp, prior.size, scan.grid),
        fit=fit.explained,
        outside=lead.outside,
        mask=masks.inside,
        outliers=masks.outliers,
        unfit=masks.unfit,
        offsets=np.array([each.scaled.zero for each in readings]),
        inverse_bias={name: _inverse_bias(prior, fits, name) for name in intensities.log_bias},
        centers=centers,
        weights=Field(grid, ((5 * typical - 3.5).clip(0, 1) * lead.usable).reshape(1, -1)),
        opinions=Opinions(prior, fit, levels, mask is None and not prior.is_stripped),
        lesion={name: Field(grid, p.reshape(1, -1)) for name, p in lesion.items()},
        lesion_evidence=lesion_evidence(readings, fits, lead),
    )
    reached(1)
    return brain


def _best_for_tissues(readings: Sequence[Reading]) -> Reading:
    """Choose the channel whose contrast shows the tissues best, if it holds as much brain."""
    first, *others = readings
    whole = (each for each in others if each.outside < first.outside + _MORE_OUTSIDE)
    fit_to_lead = [first, *(each for each in whole if each.structural > _SURELY_STRUCTURAL)]
    return min(fit_to_lead, key=lambda each: _BY_TISSUE_CONTRAST.index(each.contrast))


def _draw(reading: Reading, lesion: Floats) -> Masks:
    voxels = reading.scan.grid.to_canonical(reading.scan.data)
    return Outline.of(reading, lesion).draw(voxels, reading.mask, reading.lesions)


def _inverse_bias(prior: LearnedPrior, fits: Sequence[Intensities], name: str) -> Field:
    logs = np.stack([fit.log_bias[name].values for fit in fits])
    return prior.field(Raster(np.exp(-logs), fits[0].log_bias[name].axes))
