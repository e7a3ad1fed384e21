"""The typed fields of a run, and the store of the values that are derived from them.

A run keeps a derived value once it is computed. A run that is made from it inherits the value if
the fields that it depends on are still the same objects, and otherwise computes it again. So no
code has to clear a cache.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.engine.settings import Settings
from napari_quorum.results.member import FullEnsemble, Member
from napari_quorum.results.origin import Origin, SavedMaps

if TYPE_CHECKING:  # The viewer imports this module at its start, and these would load Numba.
    from dask.delayed import Delayed

    from napari_quorum.engine.label import FittedEnsemble
    from napari_quorum.ensemble.patterns import Patterns
    from napari_quorum.results.anatomy import Anatomy


T = TypeVar("T")


@dataclass(frozen=True)
class Derived(Generic[T]):
    """A value that follows from some fields of a run. `RunData.derived` gives it."""

    compute: Callable[[Any], T]
    depends_on: tuple[str, ...]
    """The names of those fields."""

    def fields_of(self, run: "RunData") -> list[Any]:
        """The values that those fields have in a run."""
        return [operator.attrgetter(name)(run) for name in self.depends_on]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RunData:
    """What a run consists of. Maps have the image's axes, and are Dask arrays if the image was."""

    labels: Array
    """The consensus, uint8, and 0 outside the mask. In brain mode 1 is CSF, 2 is GM, 3 is WM and
    4 is Lesion. In plain clustering, the classes are numbered from dark to bright."""
    diversity: Array
    """D, the entropy of the members' votes: float32 from 0 (all agree) to 1."""
    regions: Array
    """uint8: 0 outside the mask, 1 all agree, 2 mild and 3 strong disagreement, 4 corrected."""
    uncertainty: Array
    """The entropy of the members' mean memberships: float32 from 0 to 1. It equals `diversity` if
    all members are label maps."""
    members: Mapping[str, Member]
    """Each `Member` by name, in voting order."""
    settings: Settings
    """The options of the run, with the mode and the number of classes that were used."""
    grid: Grid
    """The shape, voxel size and orientation of the maps."""
    name: str
    """The name of the scan, or of the folder that the result was loaded from."""
    class_names: tuple[str, ...]
    """The names of the labels 1 to c."""
    patterns: "Patterns | Delayed"
    notes: tuple[str, ...] = ()
    """A sentence for each decision that the run took by itself, such as its mode."""
    channels: tuple[str, ...] = ()
    """The names of the image's channels."""
    anatomy: "Anatomy | None" = None
    """The anatomy that was found in the scan. It is None in plain clustering."""
    is_masked: bool = False
    """Whether a brain mask or a given mask limited the run, and not only the background."""
    corrections: Array | None = None
    """uint8: the class that a user gave to a voxel, `ERASE` for no class, and 0 if untouched."""
    structure_corrections: Array | None = None
    """The code of the structure that a user gave to a voxel, and 0 if untouched. It counts only
    where the voxel's label is that structure's tissue."""

    # The remaining fields are not public.
    fitted: "FittedEnsemble | None" = None
    """The image and the fitted members. A combined or loaded result has none."""
    uncorrected_outliers: Array | None = None
    membership_consensus: Array | None = None
    """Under a rule on memberships, the labels before correction. Votes cannot give these again."""
    full_ensemble: FullEnsemble | None = None
    """Saved with the run, so that `with_all_members` can bring the other members back."""
    inputs: Mapping[Path, str | None] = field(default_factory=dict)
    """The input files, which a save must never replace, with the fingerprint of each Zarr."""
    saved_maps: SavedMaps = field(default_factory=SavedMaps)
    origin: Origin = field(default_factory=Origin)
    _computed: dict[Derived[Any], tuple[list[Any], Any]] = field(default_factory=dict)
    """Each derived value, after the values of the fields that it was computed from."""

    def __post_init__(self) -> None:
        still_valid = {
            kind: (fields, value)
            for kind, (fields, value) in self._computed.copy().items()
            if all(map(operator.is_, fields, kind.fields_of(self)))
        }
        object.__setattr__(self, "_computed", still_valid)

    @property
    def source(self) -> Volume | None:
        """The first channel of the image. It is None for a combined or loaded result."""
        return None if self.fitted is None else self.fitted.channels[0]

    def derived(self, kind: Derived[T]) -> T:
        """The derived value of that kind. It is computed on first use."""
        if self.has(kind):
            known: T = self._computed[kind][1]
            return known
        self.store(kind, value := kind.compute(self))
        return value

    def has(self, kind: Derived[Any]) -> bool:
        """Whether a derived value is already there, so that asking for it costs nothing."""
        return kind in self._computed

    def store(self, kind: Derived[T], value: T) -> None:
        """Keep a derived value that is already known, for example from a file."""
        if value is not None:
            self._computed[kind] = kind.fields_of(self), value
