"""Turn the prior's probabilities into penalties on a classifier's squared distances.

If two tissues have centres that lie g apart, a penalty of 2 g² s on one of them moves the threshold
between them by the fraction s of g. All penalties are bounded, so the voxel's own intensity decides
wherever the prior leaves room for two tissues.

There are two sets, which a member weights on its own:

- The cortical set is like a Gaussian mixture's −2σ² log p. It matters where the noise is high, the
  contrast is low, or the voxels are large.
- The firm set handles what intensity cannot tell. It draws the borders of the deep nuclei and the
  brainstem, and it rules a tissue out where it is very improbable, as GM is in the dura.
"""

from typing import NamedTuple, Self

import numpy as np

from napari_quorum.anatomy.intensities import Intensities
from napari_quorum.anatomy.networks import CLASSES
from napari_quorum.anatomy.scaled_scan import ScaledScan
from napari_quorum.anatomy.structures import CSF, GM, NUCLEI, WM, of_tissue
from napari_quorum.core.arrays import Floats

_GROUPS = {
    "grey": of_tissue(GM),
    "white": (*of_tissue(WM), "lesion"),
    "nuclei": NUCLEI,
    "brainstem": ["brainstem"],
    "ventricles": of_tissue(CSF)[1:],
    "outer_csf": ["csf"],
}
_IN_GROUP = np.array([[name in own for name in CLASSES] for own in _GROUPS.values()], np.float32)

_FLOOR = 0.04
"""It is added to the probabilities of GM and WM, which bounds their log odds."""
_WEIGHT_OF_NOISE, _WEIGHT_PER_MM, _MOST_MM = 3.8, 1.6, 4
"""The cortical set's weight grows with the noise, and with the voxel's length beyond 1 mm."""
_CLEAR_WEIGHT = 0.15
"""A sharp 1 mm T1 gives the cortical set less than this weight."""
_CSF_WEIGHT, _EVEN_TISSUE = 5.3, 0.15
"""CSF's cortical penalty is proportional to the probability of tissue minus this even point. It is
low, because the label maps draw a thinner cortex than manual protocols do."""
_MOST_AGAINST_CSF = 1.5
"""With this limit, a voxel of plain fluid is CSF to a default member, whatever the prior says."""
_DEEP_WEIGHT, _DEEP_SHIFT = 0.45, -0.33
"""At a nucleus, the threshold follows the log odds with this weight. The shift makes up for nuclei
that are larger in the label maps than in manual protocols."""
_IN_NUCLEI, _IN_VENTRICLES, _IN_OUTER_CSF = 0.1, 0.6, 0.2
"""How far CSF's threshold moves where the prior is sure of these. So a nucleus that iron darkens
is no CSF, but the choroid plexus and an enhanced vessel are."""
_FLAIR_VENTRICLES, _FLAIR_OUTER_CSF = 0.15, 0.33
"""It moves this much further on FLAIR, where a voxel with any tissue in it is bright."""
_SURE = 0.2
"""The prior is sure of a class if it leaves the others less than this probability."""
_BONE_WEIGHT = 1.15
"""Times the penalty that just changes the class of a voxel with no signal."""
_NO_WHITE, _WITHOUT_WHITE = 0.03, 0.4
"""Under this probability of WM, its threshold moves by up to so many gaps."""
_MIXTURE_WEIGHT, _MIXTURE_LIMIT = 0.33, 0.26
"""The penalty on the tissue of middle brightness where its probability is under the limit."""


class Levels(NamedTuple):
    """What the penalties depend on besides the prior. Intensities are corrected for the bias."""

    centers: Floats
    """Of CSF, GM and WM, in the scan's units."""
    spread: float
    means: Floats
    """Of each class of the prior."""
    voxel_mm: float
    """The longest side of a voxel."""
    is_flair: bool

    @classmethod
    def of(cls, intensities: Intensities, scan: ScaledScan, contrast: str) -> Self:
        """Convert from the scale of the fit."""
        centers, unit = intensities.centers["ventricles"], scan.unit
        scaled = centers * unit, intensities.spread * unit, intensities.means * unit
        return cls(*scaled, max(scan.voxel_mm), contrast == "FLAIR")

    @property
    def unit(self) -> float:
        """The squared gap between GM and WM. Where they hardly differ, the noise takes over."""
        return float((self.centers[2] - self.centers[1]) ** 2 + 2 * self.spread**2)

    @property
    def cortical_weight(self) -> float:
        """The weight of the cortical set in this scan."""
        longer = min(max(self.voxel_mm, 1), _MOST_MM) - 1
        return _WEIGHT_OF_NOISE * self.spread**2 / self.unit + _WEIGHT_PER_MM * longer

    @property
    def clarity(self) -> float:
        """It is 1 if the intensities decide in the cortex, and falls as the prior takes over."""
        return _CLEAR_WEIGHT / max(self.cortical_weight, _CLEAR_WEIGHT)


class _Groups(NamedTuple):
    """The probability of each of `_GROUPS` in each cell."""

    grey: Floats
    white: Floats
    nuclei: Floats
    brainstem: Floats
    ventricles: Floats
    outer_csf: Floats
    whiteness: Floats
    """The sum over the nuclei of probability × brightness, where GM is 0 and WM is 1."""


def penalties_of(probabilities: Floats, levels: Levels) -> Floats:
    """Compute the firm and the cortical set, (2, tissues, n), from probabilities, (classes, n)."""
    csf_level, grey_level, white_level = levels.centers.tolist()
    gap = white_level - grey_level
    whiteness = ((levels.means - grey_level) / (gap or 1e-6)).clip(-1, 1.2)
    rows = np.vstack([_IN_GROUP, _IN_GROUP[2] * whiteness], dtype=np.float32)
    p = _Groups(*rows @ probabilities)
    tissue = p.grey + p.white
    csf = np.maximum(1 - tissue, 0)
    # It is 1 where the choice is about a deep structure, and 0 where it is about the cortex.
    deep = p.nuclei + p.brainstem + p.ventricles
    deep = np.minimum(deep / (np.minimum(p.grey + csf, 0.5) + 0.02), 1)

    unit, weight = levels.unit, levels.cortical_weight
    odds = np.log((p.grey + _FLOOR) / (p.white + _FLOOR))
    # In a nucleus, the threshold starts halfway between that nucleus's own brightness and WM's.
    shift = gap**2 / unit * p.whiteness / (p.nuclei + 0.01) + _DEEP_WEIGHT * odds + _DEEP_SHIFT

    firm, cortical = out = np.zeros((2, len(levels.centers), len(csf)), np.float32)
    for own, for_grey in ((firm, deep * shift), (cortical, (1 - deep) * weight * odds)):
        own[1], own[2] = 2 * unit * np.maximum(-for_grey, 0), 2 * unit * np.maximum(for_grey, 0)
    to_grey, to_white = 2 * (csf_level - grey_level) ** 2, 2 * (csf_level - white_level) ** 2
    against_csf = to_grey * _CSF_WEIGHT * weight * (tissue - _EVEN_TISSUE)
    cortical[0] = (1 - deep) * np.minimum(against_csf, _MOST_AGAINST_CSF * min(to_grey, to_white))
    firm[0] = _firm_on_csf(p, csf, levels)
    firm[2] += _against_white(levels) * _absence(p.white, _NO_WHITE)

    # A mixture of the darkest and the brightest tissue looks like the third one. On T1 that is GM,
    # at the walls of the ventricles. On FLAIR it is WM, at the surface of the cortex.
    low, middle, high = np.argsort(levels.centers, kind="stable").tolist()
    gaps = np.prod(np.diff(levels.centers[[low, middle, high]])).item()
    firm[middle] += (
        _MIXTURE_WEIGHT * gaps * _absence((csf, p.grey, p.white)[middle], _MIXTURE_LIMIT)
    )
    return out


def _firm_on_csf(p: _Groups, csf: Floats, levels: Levels) -> Floats:
    center, grey_level, white_level = levels.centers.tolist()
    to_grey, to_white = 2 * (center - grey_level) ** 2, 2 * (center - white_level) ** 2
    in_ventricles = _IN_VENTRICLES + _FLAIR_VENTRICLES * levels.is_flair
    shift = _IN_NUCLEI * np.square(p.nuclei + p.brainstem)
    shift -= in_ventricles * np.square(np.square(p.ventricles))
    shift -= _FLAIR_OUTER_CSF * levels.is_flair * (csf - p.ventricles)
    penalty: Floats = to_grey * shift
    penalty -= _IN_OUTER_CSF * max(to_grey, to_white) * _absence(1 - p.outer_csf, _SURE)
    # Where CSF is bright, any bone in the mask is nearest to WM. This makes it CSF, as on T1.
    to_no_signal = center**2 - min(center, grey_level, white_level) ** 2
    penalty -= _BONE_WEIGHT * to_no_signal * _absence(1 - csf, _SURE)
    return penalty


def _against_white(levels: Levels) -> float:
    """Get the penalty that keeps the edge of the brain from being WM, however dark or bright."""
    center, grey_level, white_level = levels.centers.tolist()
    if white_level < min(center, grey_level):
        return float(_BONE_WEIGHT * (grey_level**2 - white_level**2))
    return float(_WITHOUT_WHITE * 2 * (white_level - grey_level) ** 2)


def _absence(p: Floats, limit: float) -> Floats:
    """Give 1 where a probability is 0, and 0 from ``limit`` on."""
    return np.square(np.maximum(1 - p / limit, 0))
