"""The tables of brain mode's tissues and structures, with FreeSurfer's codes, names and colours."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

CSF, GM, WM, LESION = 1, 2, 3, 4
TISSUES = {CSF: "CSF", GM: "GM", WM: "WM"}
"""The classes that a classifier clusters."""
CLASS_NAMES = (*TISSUES.values(), "Lesion")
"""The name of each label of brain mode, from 1 upwards. Each structure belongs to one class."""
LESION_CODE = 99


class Structure(NamedTuple):
    """What one code in a map of structures stands for."""

    name: str
    """The name in FreeSurfer's tables, such as "Left-Lateral-Ventricle"."""
    title: str
    """The name in plain words, such as "left lateral ventricle"."""
    tissue: int
    """The label of its class."""
    color: tuple[int, int, int]
    """Red, green and blue, from 0 to 255."""

    @property
    def hex_color(self) -> str:
        """The colour in the form "#rrggbb"."""
        return f"#{bytes(self.color).hex()}"


class Kind(NamedTuple):
    """A structure without its side. The atlas is symmetric, so it has one class for both sides."""

    codes: tuple[int, ...]
    """The left and then the right code, or a single code for a structure on the midline."""
    structure: Structure


def _kind(codes: tuple[int, ...], name: str, title: str, tissue: int, *rgb: int) -> Kind:
    red, green, blue = rgb
    return Kind(codes, Structure(name, title, tissue, (red, green, blue)))


KINDS = {
    "csf": _kind((24,), "CSF", "outer CSF", CSF, 60, 60, 60),
    "ventricle": _kind((4, 43), "Lateral-Ventricle", "lateral ventricle", CSF, 120, 18, 134),
    "horn": _kind((5, 44), "Inf-Lat-Vent", "inferior horn", CSF, 196, 58, 250),
    "third": _kind((14,), "3rd-Ventricle", "third ventricle", CSF, 204, 182, 142),
    "fourth": _kind((15,), "4th-Ventricle", "fourth ventricle", CSF, 42, 204, 164),
    "cortex": _kind((3, 42), "Cerebral-Cortex", "cortex", GM, 205, 62, 78),
    "cerebellum": _kind((8, 47), "Cerebellum-Cortex", "cerebellar cortex", GM, 230, 148, 34),
    "hippocampus": _kind((17, 53), "Hippocampus", "hippocampus", GM, 220, 216, 20),
    "amygdala": _kind((18, 54), "Amygdala", "amygdala", GM, 103, 255, 255),
    "accumbens": _kind((26, 58), "Accumbens-area", "accumbens", GM, 255, 165, 0),
    "caudate": _kind((11, 50), "Caudate", "caudate", GM, 122, 186, 220),
    "putamen": _kind((12, 51), "Putamen", "putamen", GM, 236, 13, 176),
    "pallidum": _kind((13, 52), "Pallidum", "pallidum", GM, 12, 48, 255),
    "thalamus": _kind((10, 49), "Thalamus", "thalamus", GM, 0, 118, 14),
    "diencephalon": _kind((28, 60), "VentralDC", "ventral diencephalon", GM, 165, 42, 42),
    "white": _kind((2, 41), "Cerebral-White-Matter", "cerebral white matter", WM, 245, 245, 245),
    "arbor": _kind(
        (7, 46), "Cerebellum-White-Matter", "cerebellar white matter", WM, 220, 248, 164
    ),
    "brainstem": _kind((16,), "Brain-Stem", "brainstem", WM, 119, 159, 176),
}
"""The atlas's classes inside the skull, in the order in which its file holds them."""


def of_tissue(tissue: int) -> tuple[str, ...]:
    """List the `KINDS` that belong to a tissue."""
    return tuple(name for name, kind in KINDS.items() if kind.structure.tissue == tissue)


NUCLEI = tuple(name for name in of_tissue(GM) if name not in ("cortex", "cerebellum"))
"""The compact structures of GM. The hippocampus counts as one of them."""


def _on_each_side(kind: Kind) -> dict[int, Structure]:
    if len(kind.codes) == 1:
        return {kind.codes[0]: kind.structure}
    name, title, *_ = kind.structure
    return {
        code: kind.structure._replace(name=f"{side}-{name}", title=f"{side.lower()} {title}")
        for code, side in zip(kind.codes, ("Left", "Right"), strict=True)
    }


_ALL_KINDS = [*KINDS.values(), _kind((LESION_CODE,), "Lesion", "lesion", LESION, 255, 95, 210)]
STRUCTURES = dict(sorted(item for kind in _ALL_KINDS for item in _on_each_side(kind).items()))
"""The structure of each code that a map of structures can hold. The code 0 means none."""
CODE_DTYPE = np.min_scalar_type(max(STRUCTURES)).type
"""The voxel type of a map of structures: the smallest that holds every code."""
_WITHOUT_SIDES = {code: kind.structure for kind in _ALL_KINDS for code in kind.codes}


@cache
def structure_table(sides_known: bool, n_classes: int = LESION) -> Mapping[int, Structure]:
    """Get the structure of each code. If the sides are unknown, left and right have one name.

    A run of version 0.2 has three classes, and so lacks the code of a lesion.
    """
    table = STRUCTURES if sides_known else _WITHOUT_SIDES
    return {code: table[code] for code in STRUCTURES if table[code].tissue <= n_classes}
