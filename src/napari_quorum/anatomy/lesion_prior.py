"""Where a lesion is plausible, and how each channel's intensity speaks for or against one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.intensities import Intensities
from napari_quorum.anatomy.reading import Reading
from napari_quorum.core.arrays import Floats

_SHOWS_LESIONS = {"FLAIR": 1.0, "T2": 0.1, "PD": 0.1, "T1": 0.03}
"""The weight of each contrast. FLAIR all but decides alone, wherever it has a signal."""
_PLAUSIBLE = 0.02
_LIMBIC, _VENTRICLES = ("hippocampus", "amygdala"), ("ventricle", "horn")
"""On FLAIR, these are brighter than other GM. In the other contrasts, a voxel at a ventricle's wall
mixes fluid with WM, and so looks like a lesion."""
_AGAINST_LOOKALIKES = 4
_FLAIR_EVEN, _FLAIR_SLOPE = 1.24, 6.5
"""On FLAIR, the evidence is even at this multiple of GM's brightness, and grows by the slope for
each further multiple. The healthy fornix, choroid plexus and ependyma are a little less bright."""
_SLOPE, _T1_EVEN, _T2_EVEN = 3.0, 0.9, 1.3
"""In other contrasts, both are measured from WM, in gaps between GM and WM."""
_AGAINST_FLUID = 2.0
"""On T1 and T2, fluid looks like lesion. A FLAIR beside them tells the two apart by itself."""
_LEAST_GAP = 2
"""In standard deviations. A smaller gap would turn noise into evidence."""


class Evidence(NamedTuple):
    """What each channel adds to the log odds of a lesion. The arrays are (channels,).

    For a voxel that is d brighter than WM, it is max(up d, down d) − even.
    """

    up: Floats
    down: Floats
    even: Floats
    against_fluid: float
    """What a membership of 1 in CSF takes from the log odds."""


def lesion_probability(readings: Sequence[Reading], anatomy: str = "combined") -> Floats:
    """Average the channels' probabilities of a lesion, each as far as its contrast shows one."""
    weights = [_weight(each) * (each.prior.image.values > 0) + 1e-6 for each in readings]
    own = [_own_probability(each, anatomy) for each in readings]
    p: Floats = np.average(own, axis=0, weights=weights).astype(np.float32)
    first = readings[0]
    if first.scaled.lesions is not None:  # the user has drawn the borders of these
        from scipy import ndimage  # slow to import

        given = first.prior.fraction_in(first.scaled.lesions) > 0
        p *= ~ndimage.binary_propagation(given, mask=given | (p > _PLAUSIBLE))
    return p


def _own_probability(reading: Reading, anatomy: str) -> Floats:
    """Lower the network's probability where a healthy structure has a lesion's brightness."""
    groups = ["lesion"], _LIMBIC if reading.contrast == "FLAIR" else _VENTRICLES
    p, lookalike = (reading.prior.of_classes(names, anatomy) for names in groups)
    p *= (1 - lookalike) ** _AGAINST_LOOKALIKES
    return p


def lesion_evidence(
    readings: Sequence[Reading], fits: Sequence[Intensities], lead: Reading
) -> Evidence:
    """Get the evidence for corrected intensities, where ``lead`` decides the tissues."""
    weights = np.array([_weight(each) for each in readings]) + 1e-6
    rows = np.array([_evidence(each, fit) for each, fit in zip(readings, fits, strict=True)])
    up, down, even = rows.T * weights / weights.sum()
    has_further_flair = any(each.is_flair and each is not lead for each in readings)
    return Evidence(up, down, even, 0 if has_further_flair else _AGAINST_FLUID)


def _evidence(reading: Reading, fit: Intensities) -> tuple[float, float, float]:
    _, grey, white = (fit.centers["ventricles"] * reading.scaled.unit).tolist()
    if reading.contrast == "FLAIR":
        slope = _FLAIR_SLOPE / (grey or 1)
        return slope, slope, slope * (_FLAIR_EVEN * grey - white)
    slope = _SLOPE / (max(abs(grey - white), _LEAST_GAP * fit.spread * reading.scaled.unit) or 1)
    if reading.contrast == "T1":  # most lesions are dark, but blood and gadolinium are bright
        return slope, -slope, _SLOPE * _T1_EVEN
    return slope, slope, _SLOPE * _T2_EVEN


def _weight(reading: Reading) -> float:
    return _SHOWS_LESIONS[reading.contrast] * reading.structural
