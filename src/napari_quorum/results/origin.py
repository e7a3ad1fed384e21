"""Where a run comes from: what its saved record says, and the saved maps of its scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from napari_quorum.core.arrays import Array
from napari_quorum.engine.settings import Settings

if TYPE_CHECKING:  # The viewer imports this module at its start, and these would load Numba.
    from napari_quorum.ensemble.patterns import Patterns


class SavedMaps(NamedTuple):
    """The maps that a loaded run cannot compute, because it has neither the scan nor the fit."""

    fractions: Array | None = None
    """(classes, *axes), before any correction."""
    bias_field: Array | None = None
    """(*axes), or (channels, *axes) for several channels."""
    corrected_image: Array | None = None
    """The scan after bias correction, and 0 outside the mask. It has the bias field's shape."""


@dataclass
class ReviewBase:
    """The state that a reviewer last loaded or saved. Their changes are counted from it."""

    folder: Path
    result: str | None
    """The id of the saved result in this state; None if that also holds others' changes."""
    job: str | None
    settings: Settings
    corrections: dict[str, tuple[Array, ...]]
    """For each map of corrections, the flat indices and the values that are not 0."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    """What is known about a run from its folder. For a new run, every field is empty.

    A run that is made from a loaded run, for example by a correction, has the same origin.
    """

    scan: str | None = None
    """The fingerprint of the scan's file."""
    truth: str | None = None
    """The fingerprint of the reference that the run was scored against."""
    job: str | None = None
    """In a study, the fingerprint of all inputs and options. It is valid for `settings` only."""
    evaluation: Mapping[str, Any] | None = None
    """The recorded scores. They are valid for `settings` and `patterns` only."""
    quality: Mapping[str, float | None] = field(default_factory=dict)
    settings: Settings | None = None
    patterns: "Patterns | None" = None
    is_lean: bool = False
    """Whether the run was saved without its `SavedMaps`."""
    is_tiff: bool = False
    edits: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The checksum of each map that another program had edited, by the map's key."""
    folder: Path | None = None
    version: object = None
    """A value that changes whenever the folder is saved again."""
    review_base: ReviewBase | None = None
    """Set when a `Study` has loaded or saved the run."""
