"""The parcels of the cortex in the Desikan-Killiany-Tourville (DKT) protocol, and their lobes.

The codes, names and colours are FreeSurfer's. So is the assignment to lobes.
"""

from collections.abc import Mapping
from functools import cache

from napari_quorum.anatomy.structures import GM, Structure

_SIDES = {1000: ("lh", "Left"), 2000: ("rh", "Right")}
"""By what a side adds to a parcel's number, its word in the name of a parcel and of a lobe."""

_BY_LOBE = {
    "Frontal": {
        3: ("caudal middle frontal", 100, 25, 0),
        12: ("lateral orbitofrontal", 35, 75, 50),
        14: ("medial orbitofrontal", 200, 35, 75),
        17: ("paracentral", 60, 220, 60),
        18: ("pars opercularis", 220, 180, 140),
        19: ("pars orbitalis", 20, 100, 50),
        20: ("pars triangularis", 220, 60, 20),
        24: ("precentral", 60, 20, 220),
        27: ("rostral middle frontal", 75, 50, 125),
        28: ("superior frontal", 20, 220, 160),
    },
    "Parietal": {
        8: ("inferior parietal", 220, 60, 220),
        22: ("postcentral", 220, 20, 20),
        25: ("precuneus", 160, 140, 180),
        29: ("superior parietal", 20, 180, 140),
        31: ("supramarginal", 80, 160, 20),
    },
    "Temporal": {
        6: ("entorhinal", 220, 20, 10),
        7: ("fusiform", 180, 220, 140),
        9: ("inferior temporal", 180, 40, 120),
        15: ("middle temporal", 160, 100, 50),
        16: ("parahippocampal", 20, 220, 60),
        30: ("superior temporal", 140, 220, 220),
        34: ("transverse temporal", 150, 150, 200),
    },
    "Occipital": {
        5: ("cuneus", 220, 20, 100),
        11: ("lateral occipital", 20, 30, 140),
        13: ("lingual", 225, 140, 140),
        21: ("pericalcarine", 120, 100, 60),
    },
    "Cingulate": {
        2: ("caudal anterior cingulate", 125, 100, 160),
        10: ("isthmus cingulate", 140, 20, 140),
        23: ("posterior cingulate", 220, 180, 220),
        26: ("rostral anterior cingulate", 80, 20, 140),
    },
    "Insula": {35: ("insula", 255, 192, 32)},
}
"""Each parcel's number, its name in plain words, and its colour."""

LOBES = tuple(_BY_LOBE)
NUMBERS = tuple(sorted(number for parcels in _BY_LOBE.values() for number in parcels))
"""The 31 parcels of one hemisphere."""
CODES = tuple(side + number for side in _SIDES for number in NUMBERS)
"""The codes of the left parcels, and then those of the right ones."""


@cache
def parcel_table(sides_known: bool = True) -> Mapping[int, Structure]:
    """Get the parcel of each code. If the sides are unknown, left and right have one name."""
    table = {}
    for first, (short, side) in _SIDES.items():
        for parcels in _BY_LOBE.values():
            for number, (words, red, green, blue) in parcels.items():
                name = f"ctx-{f'{short}-' * sides_known}{words.replace(' ', '')}"
                title = f"{side.lower()} " * sides_known + words
                table[first + number] = Structure(name, title, GM, (red, green, blue))
    return dict(sorted(table.items()))


def lobe_names(sides_known: bool = True) -> dict[int, str]:
    """Get the name of the lobe of each parcel's code, such as "Left-Frontal"."""
    return {
        first + number: f"{side}-" * sides_known + lobe
        for first, (_, side) in _SIDES.items()
        for lobe, parcels in _BY_LOBE.items()
        for number in parcels
    }
