"""What the network predicts, and the finer materials that its training images are painted in."""

from enum import IntEnum

import numpy as np

CLASSES = (
    "background", "csf", "ventricle", "horn", "third", "fourth", "cortex", "cerebellum",
    "hippocampus", "amygdala", "accumbens", "caudate", "putamen", "pallidum", "thalamus",
    "diencephalon", "white", "arbor", "brainstem", "lesion", "missing",
)  # fmt: skip
"""The classes of a voxel: the atlas's structures, and three more. "missing" is where brain would
be if the image had not been cut."""

KINDS = ("T1", "T2", "PD", "FLAIR", "diffusion", "no MR", "no brain")
"""The classes of a whole image. "no MR" also stands for perfusion maps, which look like PET."""

_PARTS = {
    "csf": ("narrow_sulcus", "dura", "falx", "vessel", "cavity", "lining"),
    "ventricle": ("plexus", "septum"),
    "horn": ("horn_plexus",),
    "cortex": ("outer_cortex",),
    "thalamus": ("outer_thalamus",),
    "white": ("outer_white", "ependyma", "faint_lesion", "mapped_lesion", "perivascular"),
    "lesion": ("oedema", "infarct", "tumour", "necrosis"),
    "background": (
        "artery", "vein", "eye", "muscle", "fat", "mucosa", "skin", "bone", "marrow", "cord",
        "spinal_csf", "outer_lining",
    ),
}  # fmt: skip
"""Materials that have their own brightness, by the class that they count as."""

Material = IntEnum(
    "Material", [*CLASSES, *(m for parts in _PARTS.values() for m in parts)], start=0
)

CLASS_OF = np.array(
    [*range(len(CLASSES)), *(CLASSES.index(name) for name, parts in _PARTS.items() for _ in parts)],
    np.uint8,
)
"""The class of each material."""

IS_INTRACRANIAL = CLASS_OF > 0
IS_TISSUE = Material.cortex <= CLASS_OF
IS_WHITE = Material.white == CLASS_OF


def replacing(old, new):
    """A look-up table of materials that turns `old`, a list or a mask of materials, into `new`."""
    table = np.arange(len(Material), dtype=np.uint8)
    table[old] = new
    return table
