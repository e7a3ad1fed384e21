"""One member of an ensemble, as a result holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

from napari_quorum.classifiers import Classifier
from napari_quorum.core.arrays import Array, Floats
from napari_quorum.engine.members import Assumptions
from napari_quorum.engine.settings import Settings

if TYPE_CHECKING:
    from napari_quorum.anatomy.structure_lookup import StructureLookup
    from napari_quorum.engine.matching import Match
    from napari_quorum.engine.voters import FittedClassifier


@dataclass(frozen=True, eq=False)
class Member:
    """One member's labels, and a report on its fit. `Result.members` holds these by name.

    Attributes
    ----------
    labels
        uint8 with the image's axes: 0 outside the mask, and otherwise a class from 1 to c.
    classifier
        The classifier with its parameters. It is None for a member from another tool.
    centers
        The class centres in the image's intensity units: (classes,), or (classes, channels) for
        several channels. Lesion has none. It is None for a member from another tool.
    sweeps
        The number of iterations that the fit took.
    stop_reason
        Why the fit ended: "converged", "sweep limit" or "imported".
    flags
        A sentence for each problem with this member. Show them wherever the member is shown.
    label_values
        For a member from another tool, the class that each of its own values became.
    assumptions
        The preprocessing and the prior that the classifier was given.
    probabilities
        If another tool gave probabilities, its float32 map of each class. They are not saved.

    Examples
    --------
    >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
    >>> member = result.members["sfcm"]
    >>> member.centers.shape, member.stop_reason
    ((3,), 'converged')
    """

    labels: Array
    classifier: Classifier | None = None
    centers: Floats | None = None
    sweeps: int = 0
    stop_reason: str = "imported"
    flags: tuple[str, ...] = ()
    label_values: Mapping[int, int] | None = None
    assumptions: Assumptions | None = None
    probabilities: Sequence[Array] = ()
    structure_lookup: "StructureLookup | None" = field(default=None, repr=False)
    """In brain mode, the table of the member's own anatomy. Without one, it uses the run's."""

    @classmethod
    def from_fit(
        cls, labels: Array, fit: "FittedClassifier", lookup: "StructureLookup | None"
    ) -> Self:
        """Describe a fitted classifier."""
        model = fit.model
        report = fit.classifier, fit.centers, model.sweeps, model.stop_reason, fit.flags
        return cls(labels, *report, assumptions=fit.assumptions, structure_lookup=lookup)

    @classmethod
    def from_match(cls, labels: Array, match: "Match", probabilities: Sequence[Array]) -> Self:
        """Describe a member from another tool."""
        return cls(
            labels, flags=match.flags, label_values=match.classes, probabilities=probabilities
        )

    @property
    def assumes(self) -> str:
        """The assumptions as one line of text. It is empty for a member from another tool."""
        return str(self.assumptions or "")


def imported_maps(members: Mapping[str, Member]) -> dict[str, Sequence[Array]]:
    """For each member from another tool, the maps that the labelling pass reads."""
    return {
        name: member.probabilities or [member.labels]
        for name, member in members.items()
        if member.classifier is None
    }


class FullEnsemble(NamedTuple):
    """The members and the settings that a run had before a reviewer left some members out."""

    members: Mapping[str, Member]
    settings: Settings
