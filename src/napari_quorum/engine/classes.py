"""The names of a run's classes."""

from typing import NamedTuple

from napari_quorum.anatomy import structures
from napari_quorum.core.arrays import Floats

BY_BRIGHTNESS: dict[str, tuple[str, ...]] = {
    "T1": ("CSF", "GM", "WM"),
    "T2": ("WM", "GM", "CSF"),
    "PD": ("WM", "GM", "CSF"),
    "FLAIR": ("CSF", "WM", "GM"),
}
"""The tissues of an adult brain from dark to bright, in each contrast."""

_BRIGHTEST_DARK_CSF = 0.62
"""On T1 and FLAIR, CSF is darker than this share of the brightest tissue."""


class ClassTable(NamedTuple):
    """The names of the labels 1 to c."""

    names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """A sentence for each doubt about the names."""


TISSUES = ClassTable(tuple(structures.TISSUES.values()))
"""The classes of brain mode."""


BRAIN = ClassTable(structures.CLASS_NAMES)


def numbered(n_classes: int) -> ClassTable:
    """Names that do not claim to be a tissue: "class 1", "class 2", and so on."""
    return ClassTable(tuple(f"class {i}" for i in range(1, n_classes + 1)))


def brightness_ranks(contrast: str | None, n_classes: int) -> list[int] | None:
    """Get the rank in brightness of CSF, GM and WM, or None if the classes are other things."""
    if contrast is None or n_classes != len(TISSUES.names):
        return None
    return [BY_BRIGHTNESS[contrast].index(name) for name in TISSUES.names]


def of_plain_clustering(brightness: Floats, contrast: str | None) -> ClassTable:
    """Name the classes of a run without anatomy, whose centres have this ``brightness``."""
    if (ranks := brightness_ranks(contrast, len(brightness))) is None:
        return numbered(len(brightness))
    if ranks[0] == 0 and brightness[0] > _BRIGHTEST_DARK_CSF * brightness.max():
        doubt = "The darkest class is bright for CSF: if the mask has none, it is grey matter."
        return ClassTable(TISSUES.names, (doubt,))
    return TISSUES
