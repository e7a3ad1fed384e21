"""One channel of a scan, with what the networks see in it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from napari_quorum.anatomy.contrast import CONTRAST, CONTRASTS, choose_contrast
from napari_quorum.anatomy.intensities import Intensities, fit_intensities
from napari_quorum.anatomy.learned_prior import NO_BRAIN, LearnedPrior
from napari_quorum.anatomy.networks import CLASSES
from napari_quorum.anatomy.scaled_scan import NoBrainError, ScaledScan
from napari_quorum.anatomy.structures import GM, WM, of_tissue
from napari_quorum.core.arrays import Array, Mask
from napari_quorum.core.volume import Volume

_MOST_OUTSIDE = 0.45
_PROBABLE = 0.5
"""From this probability on, a scan is taken to be of a kind."""
_MOST_EXCLUDED = 0.1
"""A cell is used in the fits if the user's masks exclude less than this fraction of it."""
_REFUSALS = {
    "no brain": NO_BRAIN,
    "no MR": "it looks like CT, PET or a perfusion map, and not like a structural MR scan",
}


@dataclass(frozen=True, eq=False)
class Reading:
    """The readings of one scan's channels all have the same cells."""

    scan: Volume
    scaled: ScaledScan
    prior: LearnedPrior
    contrast: str
    mask: Array | None
    lesions: Array | None
    """The user's masks, in canonical axes."""

    @classmethod
    def of(cls, scan: Volume, contrast: str, mask: Array | None, lesions: Array | None) -> Self:
        """Read a scan's first channel.

        Raises NoBrainError if it is no MR scan of most of a brain, and a plain ValueError if it
        contradicts a stated ``contrast``.
        """
        contrast = CONTRAST.check("contrast", contrast)
        scaled = ScaledScan.of(scan, mask, lesions)
        if scaled.is_drawn:
            raise NoBrainError("it is a map of labels, and not a scan")
        prior = LearnedPrior.of(scaled)
        against = {kind: prior.kinds[kind] for kind in _REFUSALS}
        against["no MR"] *= contrast == "auto"  # A user who states a contrast knows better.
        if sum(against.values()) > _PROBABLE:
            raise NoBrainError(_REFUSALS[max(against, key=against.__getitem__)])
        contrast = choose_contrast(scan.name, contrast, prior.kinds)
        if (reading := cls(scan, scaled, prior, contrast, mask, lesions)).outside > _MOST_OUTSIDE:
            raise NoBrainError("it covers too little of a brain")
        return reading

    def of_channel(self, channel: Volume) -> Self:
        """Read a further channel, which is aligned with this one. It may be any kind of image."""
        try:
            scaled = ScaledScan.of(channel, self.mask, self.lesions)
        except NoBrainError as error:
            raise ValueError(f"The channel {channel.name!r} is of no use, as {error}.") from None
        prior = self.prior.of_channel(scaled)
        contrast = choose_contrast(channel.name, "auto", prior.kinds)
        return replace(self, scan=channel, scaled=scaled, prior=prior, contrast=contrast)

    @property
    def structural(self) -> float:
        """The network's probability that the channel is a T1, T2, PD or FLAIR."""
        return sum(self.prior.kinds[name] for name in CONTRASTS)

    @property
    def is_flair(self) -> bool:
        """Whether the channel is a FLAIR, and no other kind of image that resembles one."""
        return self.contrast == "FLAIR" and self.structural > _PROBABLE

    @cached_property
    def outside(self) -> float:
        """The fraction of the brain that lies beyond the field of view, or that was erased."""
        volumes = dict(zip(CLASSES, self.prior.probabilities.sum(axis=(1, 2, 3)), strict=True))
        seen = sum(volumes[name] for name in (*of_tissue(GM), *of_tissue(WM), "lesion"))
        return float(volumes["missing"] / (volumes["missing"] + seen + 1e-9))

    @cached_property
    def usable(self) -> Mask:
        """The cells that have a signal, and that the user has not excluded."""
        usable: Mask = self.prior.image.values > 0
        if self.scaled.mask is not None:
            usable &= self.prior.fraction_in(self.scaled.mask) > 1 - _MOST_EXCLUDED
        if self.scaled.lesions is not None:
            usable &= self.prior.fraction_in(self.scaled.lesions) < _MOST_EXCLUDED
        return usable

    @cached_property
    def intensities(self) -> Intensities:
        """The channel's bias field and class means, under its own prior."""
        return fit_intensities(self.prior, self.scaled, self.usable)

    def intensities_under(self, other: "Reading") -> Intensities:
        """Fit them under the prior of another channel, which shows the tissues better.

        A FLAIR keeps its own fit, so that it shows the same lesions as it does alone.
        """
        if other is self:
            return self.intensities
        try:
            if self.is_flair:
                return self.intensities
            return fit_intensities(
                replace(other.prior, image=self.prior.image), self.scaled, self.usable
            )
        except NoBrainError:
            raise ValueError(
                f"The channel {self.scan.name!r} covers too little of the brain; leave it out."
            ) from None
