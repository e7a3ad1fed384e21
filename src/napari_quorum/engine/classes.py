"""The classes of a run: what each is called, and what says which is which."""

from typing import NamedTuple

from napari_quorum.core.arrays import Floats

BY_BRIGHTNESS: dict[str, tuple[str, ...]] = {
    "T1": ("CSF", "GM", "WM"),
    "T2": ("WM", "GM", "CSF"),
    "PD": ("WM", "GM", "CSF"),
    "FLAIR": ("CSF", "WM", "GM"),
}
"""An adult brain's tissues from dark to bright in each contrast."""

_BRIGHTEST_CSF = 0.62
"""As a share of the brightest tissue, on T1 and FLAIR."""


class ClassTable(NamedTuple):
    """The names of labels 1..c."""

    names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """Any doubt about them."""


TISSUES = ClassTable(("CSF", "GM", "WM"))
"""Those of brain mode, which go by where a class lies."""


def neutral(n_classes: int) -> ClassTable:
    """Names that claim no tissue."""
    return ClassTable(tuple(f"class {i}" for i in range(1, n_classes + 1)))


def by_brightness(brightness: Floats, contrast: str | None) -> ClassTable:
    """The tissues that a contrast gives these centres, in whatever order strokes have put them."""
    tissues = BY_BRIGHTNESS.get(contrast or "", ())
    if len(tissues) != len(brightness):
        return neutral(len(brightness))
    names = tuple(tissues[rank] for rank in brightness.argsort().argsort())
    if tissues[0] == "CSF" and brightness.min() > _BRIGHTEST_CSF * brightness.max():
        doubt = "The darkest class is bright for CSF: if the mask has none, it is grey matter."
        return ClassTable(names, (doubt,))
    return ClassTable(names)
