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


ADULT = {
    "T1": Contrast("T1", 0.28, (0.05, 0.45), (0.52, 0.85), (1, 1), (0.4, 0.8), (0.2, 0.8)),
    "spin-echo T1": Contrast("T1", 0.04, (0.3, 0.6), (0.8, 0.95), (1, 1), (0.6, 0.85)),
    "gadolinium": Contrast("T1", 0.07, (0.15, 0.6), (0.68, 0.96), (1, 1), (0.55, 0.85), (1, 2.6)),
    "T2": Contrast("T2", 0.17, (1.5, 4), (1, 1), (0.55, 0.88), (1.2, 2), muscle=(0.15, 0.7)),
    "PD": Contrast("PD", 0.04, (0.85, 1.35), (1, 1), (0.72, 0.9), (1.05, 1.4)),
    "FLAIR": Contrast("FLAIR", 0.29, (0.03, 0.5), (1, 1), (0.66, 0.99), (1.2, 1.9)),
    "random": Contrast(None, 0.08, (0, 2), (0.3, 1.3), (0.3, 1.3), (0, 2), (0, 2), bone=(0, 0.6)),
    "CT": Contrast("no MR", 0.015, *[(0.98, 1.02)] * 5, (0.88, 0.95), (1, 1.04), (1.5, 2.8)),
    "PET": Contrast("no MR", 0.015, (0, 0.1), (1, 1), (0.2, 0.5), (0, 1), *[(0, 0.2)] * 4),
}
INFANT = {
    "newborn T1": Contrast("T1", 0.3, (0.15, 0.5), (1, 1), (0.65, 0.95), (0.5, 0.6)),
    "newborn T2": Contrast("T2", 0.2, (1.7, 2.8), (1, 1), (1.15, 1.6), (1.6, 2)),
    "toddler T1": Contrast("T1", 0.4, (0.15, 0.55), (0.65, 0.95), (1, 1), (0.5, 0.6)),
    "toddler T2": Contrast("T2", 0.1, (1.5, 3), (1, 1), (0.65, 0.95), (1.6, 2)),
}

_TOWARDS_WHITE = {
    M.cerebellum: (-0.2, 0.35), M.hippocampus: (-0.3, 0.15), M.amygdala: (-0.3, 0.2),
    M.accumbens: (-0.15, 0.25), M.caudate: (-0.1, 0.4), M.putamen: (0.1, 0.65),
    M.pallidum: (0.6, 1.15), M.thalamus: (0.2, 0.7), M.diencephalon: (0.6, 1.05),
    M.brainstem: (0.6, 1.1), M.arbor: (0.7, 1.1), M.outer_white: (0.7, 1), M.cord: (0.5, 1),
}  # fmt: skip
"""Where a material's brightness lies between that of the cortex, 0, and that of the WM, 1."""


def random_contrast(rng, is_infant):
    """The name of a contrast, and its ranges."""
    table = INFANT if is_infant else ADULT
    name = rng.choice(list(table), p=[contrast.chance for contrast in table.values()])
    return str(name), table[name]


def random_brightness(rng, name, contrast):
    """Each material's mean brightness, (materials,), and its share of two textures, (materials, 2).

    The first texture is fine and the second coarse.
    """
    u = rng.uniform

    def between(one, other, low=0, high=1):
        return one + (other - one) * u(low, high)

    csf, grey, white, lesion, vessel, fat, muscle, bone = (u(*ends) for ends in contrast[2:])
    means = np.select([M.white == CLASS_OF, IS_TISSUE, IS_INTRACRANIAL], [white, grey, csf])
    for material, ends in _TOWARDS_WHITE.items():
        means[material] = between(grey, white, *ends) + rng.normal(0, 0.012)
    means[M.outer_thalamus] = between(means[M.thalamus], white, 0, 0.7)
    means[M.outer_cortex] = between(grey, csf, 0, 0.2)
    means[M.narrow_sulcus] = between(csf, grey, 0, 0.6)
    means[M.cavity] = csf * u(0.9, 1.1) + u(0, 0.1)
    means[[M.spinal_csf, M.eye]] = csf * u(0.6, 1.2, 2)
    means[[M.plexus, M.horn_plexus]] = between(csf, max(vessel, grey), 0.2, 1)
    means[[M.vessel, M.vein, M.artery]] = u(*contrast.vessel, 3)
    means[M.dura] = between(csf, vessel, 0.3, 1) if u() < 0.7 else between(bone, csf)
    means[M.falx] = between(csf, vessel)
    means[[M.bone, M.muscle, M.fat]] = bone, muscle, fat
    means[M.marrow] = between(bone, fat, 0.1, 0.9)
    means[M.skin] = between(muscle, fat)
    means[M.mucosa] = between(muscle, max(vessel, csf, grey))

    means[M.lesion] = lesion
    means[M.faint_lesion] = between(white, lesion, 0.1, 0.35)
    means[M.oedema] = lesion * u(0.9, 1.1)
    means[M.infarct] = between(grey, lesion, 0.6, 1.2)
    means[M.tumour] = u(1.15, 2.3) if name == "gadolinium" else between(grey, lesion, 0.3, 1.3)
    means[M.necrosis] = between(csf, lesion, 0.1, 1.1)
    if name in ("T2", "FLAIR", "PD"):
        # Iron darkens the nuclei with age, and a healthy ventricle has a bright lining.
        iron = u(0, 0.3) * u()
        means[[M.pallidum, M.putamen]] *= 1 - iron, 1 - iron * u(0, 0.7)
        means[[M.hippocampus, M.amygdala]] *= u(1, 1.12)
    means[[M.ependyma, M.mapped_lesion]] = between(white, lesion, 0, 0.55)
    means[M.mapped_lesion] = between(white, means[M.ependyma], 0, 0.6)

    step = abs(grey - white)
    roughness = np.where(IS_TISSUE[:, None], u(0, (0.08, 0.15)) * step + u(0, 0.015, 2), 0)
    roughness = roughness * u(-0.5, 1.5, (len(M), 2))[CLASS_OF]
    roughness[M.cerebellum, 0] = u(0, 0.35) * step
    is_lesion = M.lesion == CLASS_OF
    roughness[is_lesion] = u(-0.22, 0.22, (is_lesion.sum(), 2)) * abs(lesion - white)
    roughness[[M.csf, M.cavity], 0] = u(0, 0.15) * abs(csf - grey)
    outside = ~IS_INTRACRANIAL
    most = 0.02 if name == "CT" else 0.3
    roughness[outside] = means[outside, None] * u(-most, most, (outside.sum(), 2))
    return means.astype(np.float32), roughness.astype(np.float32)
