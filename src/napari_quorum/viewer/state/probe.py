"""Everything that an ensemble says about one voxel."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.diversity import REGION_NAMES

if TYPE_CHECKING:
    from napari_quorum.api.result import Result


class Probe(NamedTuple):
    """One voxel. Classes go by their names, and a label of 0 is "background"."""

    voxel: tuple[int, ...]
    """Its index in the result's arrays, which is that in the scan's file."""
    scanner: tuple[float, ...] | None
    """Right, anterior and superior in mm; None for an image with no affine."""
    votes: dict[str, str]
    """Each member's class."""
    shares: dict[str, float]
    """Each class's share of the votes, the largest first."""
    consensus: str
    diversity: float
    uncertainty: float
    region: str


def probe_voxel(result: "Result", voxel: Sequence[int]) -> Probe | None:
    """Read one voxel; None if it lies outside the grid."""
    grid, index = result.grid, tuple(voxel)
    if not all(0 <= i < n for i, n in zip(index, grid.shape, strict=True)):
        return None
    maps = [result.labels, result.diversity, result.uncertainty, result.regions]
    maps += [member.labels for member in result.members.values()]
    label, diversity, uncertainty, region, *labels = compute(*(each[index] for each in maps))
    names = ("background", *result.class_names)
    votes = {member: names[vote] for member, vote in zip(result.members, labels, strict=True)}
    point = [*(*index, 0)[:3], 1]
    return Probe(
        voxel=index,
        scanner=None if grid.affine is None else tuple((grid.affine @ point)[:3].tolist()),
        votes=votes,
        shares={name: n / len(votes) for name, n in Counter(votes.values()).most_common()},
        consensus=names[label],
        diversity=float(diversity),
        uncertainty=float(uncertainty),
        region=REGION_NAMES[region],
    )
