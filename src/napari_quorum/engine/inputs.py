"""The images that a run reads, after they have been put on one grid."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Volume


class ImportedMap(NamedTuple):
    """Another tool's result, with that tool's own numbers for the classes."""

    labels: Array
    """Integers, with 0 for the background."""
    probabilities: Sequence[Array] = ()
    """If the tool gave them, one float32 map for each of the labels 1, 2, and so on."""


class Inputs(NamedTuple):
    """All images of a run. They have the axes of the first channel."""

    channels: Sequence[Volume]
    mask: Array | None = None
    strokes: Array | None = None
    covariates: Mapping[str, Sequence[Array]] = {}
    lesions: Array | None = None
    imported: Mapping[str, ImportedMap] = {}
    """The members that come from other tools, by name."""
    wants_brain_mask: bool = False
    """Whether the user asked for ``mask="brain"``, which also applies to plain clustering."""
    is_bare_array: bool = False
    """Whether the image came as a plain array, with no header that suggests a scan."""
    notes: tuple[str, ...] = ()
    """A sentence for each image that had to be resampled."""
