"""The brightness of each material in a random contrast. GM or WM has a brightness near 1.

The ranges are wider than those of real protocols, so that real scans fall inside them.
"""

from typing import NamedTuple

import numpy as np
from materials import CLASS_OF, IS_INTRACRANIAL, IS_TISSUE
from materials import Material as M


class Contrast(NamedTuple):
    """Ranges of brightness, each drawn from uniformly."""

    kind: str | None
    """One of `materials.KINDS`, or None where no name applies."""
    chance: float
    csf: tuple[float, float]
    grey: tuple[float, float]
    white: tuple[float, float]
    lesion: tuple[float, float]
    vessel: tuple[float, float] = (0.05, 1)
    """Also of the dura and the choroid plexus, which gadolinium brightens too."""
    fat: tuple[float, float] = (0.3, 3)
    muscle: tuple[float, float] = (0.2, 0.9)
    bone: tuple[float, float] = (0, 0.25)


_NO_SCALP = (0.05, 0.8), (0, 0.35), (0, 0.25), (0, 0.08)
ADULT = {
    "T1": Contrast("T1", 0.28, (0.04, 0.45), (0.5, 0.87), (1, 1), (0.4, 0.84), (0.2, 0.9)),
    "spin-echo T1": Contrast("T1", 0.06, (0.3, 0.68), (0.8, 0.96), (1, 1), (0.6, 0.89)),
    "gadolinium": Contrast("T1", 0.06, (0.15, 0.6), (0.68, 0.96), (1, 1), (0.55, 0.85), (1, 2.6)),
    "T2": Contrast("T2", 0.15, (1.4, 4.2), (1, 1), (0.55, 0.88), (1.2, 2), muscle=(0.15, 0.7)),
    "PD": Contrast("PD", 0.03, (0.85, 1.35), (1, 1), (0.72, 0.9), (1.05, 1.4)),
    "FLAIR": Contrast("FLAIR", 0.265, (0.02, 0.36), (1, 1), (0.66, 1), (1.17, 1.85), bone=(0, 0.4)),
    "random": Contrast(None, 0.05, (0, 2), (0.3, 1.3), (0.3, 1.3), (0, 2), (0, 2), bone=(0, 0.6)),
    "DWI": Contrast("diffusion", 0.05, (0.25, 0.65), (1, 1), (0.68, 1), (0.9, 1.8), *_NO_SCALP),
    "ADC": Contrast("diffusion", 0.02, (2.3, 4.2), (1, 1), (0.78, 1), (1.2, 2), *_NO_SCALP),
    "FA": Contrast("diffusion", 0.005, (0.1, 0.3), (0.25, 0.4), (1, 1), (0.4, 0.7), *_NO_SCALP),
    "CT": Contrast("no MR", 0.005, *[(0.98, 1.02)] * 5, (0.88, 0.95), (1, 1.04), (1.5, 2.8)),
    "windowed CT": Contrast(
        "no MR", 0.012, (0.1, 0.45), (1, 1), (0.7, 0.88), (0.55, 0.7), (1.1, 1.7), (0, 0.1),
        (1, 1.5), (2, 8),
    ),
    "PET": Contrast("no MR", 0.013, (0, 0.1), (1, 1), (0.15, 0.5), (0, 1), *[(0, 0.2)] * 4),
}  # fmt: skip
INFANT = {
    "newborn T1": Contrast("T1", 0.3, (0.15, 0.5), (1, 1), (0.62, 1), (0.5, 0.6)),
    "newborn T2": Contrast("T2", 0.2, (1.7, 2.8), (1, 1), (1.02, 1.6), (1.6, 2)),
    "toddler T1": Contrast("T1", 0.4, (0.15, 0.55), (0.65, 0.98), (1, 1), (0.5, 0.6)),
    "toddler T2": Contrast("T2", 0.1, (1.5, 3), (1, 1), (0.65, 0.95), (1.6, 2)),
}

_TOWARDS_WHITE = {
    M.cerebellum: (-0.2, 0.35), M.hippocampus: (-0.3, 0.15), M.amygdala: (-0.3, 0.2),
    M.accumbens: (-0.15, 0.25), M.caudate: (-0.1, 0.4), M.putamen: (0.1, 0.65),
    M.pallidum: (0.6, 1.15), M.thalamus: (0.2, 0.7), M.diencephalon: (0.6, 1.05),
    M.brainstem: (0.6, 1.1), M.arbor: (0.7, 1.1), M.outer_white: (0.7, 1), M.cord: (0.5, 1),
}  # fmt: skip
"""Where a material's brightness lies between that of the cortex, 0, and that of the WM, 1."""


_EARLY_MYELIN = [M.putamen, M.pallidum, M.thalamus, M.diencephalon, M.brainstem, M.arbor]
PHANTOM_CHANCE = 0.05
"""Of an image with one brightness for each tissue, as simulations have."""
HAZE_CHANCE = 0.6
"""Of WM that leans towards a lesion's brightness near the ventricles, but counts as healthy."""


def random_contrast(rng, is_infant):
    """The name of a contrast, and its ranges."""
    table = INFANT if is_infant else ADULT
    name = rng.choice(list(table), p=[contrast.chance for contrast in table.values()])
    return str(name), table[name]


def random_brightness(rng, name, contrast):
    """Each material's mean brightness, (materials,), and its share of 3 textures, (materials, 3).

    The first texture is fine, and the second coarse. The third is a haze around the ventricles.
    """
    u = rng.uniform

    def between(one, other, low=0, high=1):
        return one + (other - one) * u(low, high)

    csf, grey, white, lesion, vessel, fat, muscle, bone = (u(*ends) for ends in contrast[2:])
    means = np.select([M.white == CLASS_OF, IS_TISSUE, IS_INTRACRANIAL], [white, grey, csf])
    for material, ends in _TOWARDS_WHITE.items():
        means[material] = between(grey, white, *ends) + rng.normal(0, 0.012)
    if name.startswith("newborn"):  # myelin comes first in the middle of the brain
        means[_EARLY_MYELIN] = grey + (white - grey) * u(-0.7, 0.6, len(_EARLY_MYELIN))
    means[M.outer_thalamus] = between(means[M.thalamus], white, 0, 0.7)
    means[M.outer_cortex] = between(grey, csf, 0, 0.2)
    means[M.narrow_sulcus] = between(csf, grey, 0, 0.7)
    means[M.perivascular] = between(white, csf, 0.2, 0.8)
    means[M.septum] = between(csf, between(white, lesion, 0, 0.7), 0, 1)
    means[M.cavity] = between(csf, grey, -0.05, 0.28)
    means[[M.spinal_csf, M.eye]] = csf * u(0.6, 1.2, 2)
    means[[M.plexus, M.horn_plexus]] = between(csf, max(vessel, grey), 0.2, 1)
    means[[M.vessel, M.vein, M.artery]] = u(*contrast.vessel, 3)
    means[M.dura] = between(csf, vessel, 0.3, 1) if u() < 0.7 else between(bone, csf)
    means[[M.lining, M.outer_lining]] = grey * u(0.7, 1.25) if u() < 0.7 else max(vessel, grey)
    means[M.falx] = between(csf, vessel)
    means[[M.bone, M.muscle, M.fat]] = bone, muscle, fat
    means[M.marrow] = between(bone, fat, 0.1, 0.9)
    means[M.skin] = between(muscle, fat)
    means[M.mucosa] = between(muscle, max(vessel, csf, grey))

    means[M.lesion] = lesion
    means[M.faint_lesion] = between(white, lesion, 0.1, 0.35)
    means[M.oedema] = lesion * u(0.9, 1.1)
    means[M.infarct] = between(grey, lesion, 0.6, 1.2)
    means[M.tumour] = between(grey, lesion, 0.3, 1.3)
    if u() < (0.85 if name == "gadolinium" else 0.12):  # it is enhanced, or holds blood
        means[M.tumour] = u(1.15, 2.3) if contrast.kind == "T1" else u(0.2, 1)
    means[M.necrosis] = between(csf, lesion, 0.2, 1.1)
    if name in ("T2", "FLAIR", "PD", "DWI"):
        # Iron darkens the nuclei with age, and a healthy ventricle has a bright lining.
        iron = u(0, 0.3) * u()
        means[[M.pallidum, M.putamen]] *= 1 - iron, 1 - iron * u(0, 0.7)
        means[[M.hippocampus, M.amygdala]] *= u(1, 1.12)
    if name in ("T2", "FLAIR") and u() < 0.4:  # flowing CSF is not suppressed, or loses its signal
        means[[M.third, M.fourth]] = csf + (grey - csf) * u(0, 0.8, 2)
    means[[M.ependyma, M.mapped_lesion]] = between(white, lesion, 0, 0.55)
    means[M.mapped_lesion] = between(white, means[M.ependyma], 0, 0.6)

    if contrast.kind == "no MR":
        means[M.ependyma], means[M.septum] = white, between(csf, white, 0, 0.5)

    step = abs(grey - white)
    roughness = np.where(IS_TISSUE[:, None], u(0, (0.1, 0.2)) * step + u(0, (0.02, 0.035)), 0)
    roughness = roughness * u(-0.5, 1.5, (len(M), 2))[CLASS_OF]
    roughness[M.cerebellum, 0] = u(0, 0.35) * step
    is_lesion = M.lesion == CLASS_OF
    roughness[is_lesion] = u(-0.22, 0.22, (is_lesion.sum(), 2)) * abs(lesion - white)
    roughness[[M.csf, M.cavity]] = u(0, (0.15, 0.1)) * abs(csf - grey)
    roughness[M.ventricle] = u(0, 0.04, 2) * abs(csf - grey)
    if name in ("DWI", "FA"):  # the brightness follows the fibres
        roughness[M.white] = (u(0.2, 0.35) if name == "FA" else u(0.02, 0.18)) * u(0.4, 1, 2)
    outside = ~IS_INTRACRANIAL
    most = 0.02 if name == "CT" else 0.3
    roughness[outside] = means[outside, None] * u(-most, most, (outside.sum(), 2))
    roughness[[M.lining, M.outer_lining]] = u(0, 0.1, 2)
    if u() < PHANTOM_CHANCE and contrast.kind in ("T1", "T2", "PD", "FLAIR"):
        is_white = np.isin(CLASS_OF, (M.white, M.arbor, M.brainstem, M.pallidum, M.diencephalon))
        plain = np.select([is_white, IS_TISSUE], [white, grey], csf)
        is_healthy = IS_INTRACRANIAL & ~is_lesion & (np.arange(len(M)) != M.lining)
        means[is_healthy], roughness[is_healthy] = plain[is_healthy], 0
        means[M.thalamus] = means[M.outer_thalamus] = between(grey, white, 0, 0.4)
    haze = (M.white == CLASS_OF) * (lesion - white) * u(0, 0.5) * (u() < HAZE_CHANCE)
    haze[[M.faint_lesion, M.ependyma]] /= 2
    return means.astype(np.float32), np.c_[roughness, haze].astype(np.float32)


def random_bleeding(rng, name):
    """How much a mixed voxel leans to its brighter part. FLAIR hides narrow spaces of CSF."""
    return rng.uniform(0, 1.7) if name in ("FLAIR", "DWI") else rng.uniform(-0.25, 0.25)
