"""Read everything that an ensemble says about one voxel."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from napari_quorum.analysis.whole import is_large
from napari_quorum.anatomy.parcels import parcel_table
from napari_quorum.anatomy.structures import structure_table
from napari_quorum.core.boxes import has_voxel
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.diversity import REGION_NAMES
from napari_quorum.results.derived import STRUCTURES
from napari_quorum.results.mni import MNI_FIT, PARCELS

if TYPE_CHECKING:
    from napari_quorum.api.result import Result


class Probe(NamedTuple):
    """The values at one voxel. Classes are given by name, and label 0 is "background"."""

    voxel: tuple[int, ...]
    """The voxel's index in the result's arrays, which is also its index in the scan's file."""
    scanner: tuple[float, ...] | None
    """Right, anterior and superior in mm; None for an image with no affine."""
    votes: dict[str, str]
    """Each member's class."""
    shares: dict[str, float]
    """Each class's fraction of the votes, the largest first."""
    consensus: str
    diversity: float
    uncertainty: float
    region: str
    structure: str = ""
    """The name of the anatomical structure. It is empty outside brain mode."""
    is_outlier: bool = False
    parcel: str = ""
    """The name of the cortical parcel."""
    mni: tuple[float, ...] | None = None
    """The MNI coordinates in mm; None in plain clustering, and if the sides are unknown."""


def lacks_atlas(result: "Result") -> bool:
    """Tell whether `compute_atlas` would add to a probe, without a pass over a large image."""
    is_cheap = result.has(MNI_FIT) or not is_large(result.labels)
    return result.anatomy is not None and is_cheap and not result.has(PARCELS)


def compute_atlas(result: "Result") -> None:
    """Compute the structures, the parcels and the transform to MNI space. A worker may do this."""
    result.derived(PARCELS)


def probe_voxel(result: "Result", voxel: Sequence[int]) -> Probe | None:
    """Read one voxel of a result. Return None if the voxel lies outside the grid."""
    grid, index = result.grid, tuple(voxel)
    if not has_voxel(grid.shape, index):
        return None
    maps = [result.labels, result.diversity, result.uncertainty, result.regions]
    maps += [member.labels for member in result.members.values()]
    # This runs at each move of the mouse, so it must not compute a map.
    extras = [result.derived(kind) if result.has(kind) else None for kind in (STRUCTURES, PARCELS)]
    extras.append(result.outliers)
    values = compute(*(0 if each is None else each[index] for each in (*extras, *maps)))
    code, parcel, is_outlier, label, diversity, uncertainty, region, *labels = values
    names = ("background", *result.class_names)
    votes = {member: names[vote] for member, vote in zip(result.members, labels, strict=True)}
    return Probe(
        voxel=index,
        scanner=_scanner(grid, index),
        votes=votes,
        shares={name: n / len(votes) for name, n in Counter(votes.values()).most_common()},
        consensus=names[label],
        diversity=float(diversity),
        uncertainty=float(uncertainty),
        region=REGION_NAMES[region],
        structure=structure_table(result.sides_known)[int(code)].title if code else "",
        is_outlier=bool(is_outlier),
        parcel=parcel_table(result.sides_known)[int(parcel)].title if parcel else "",
        mni=result.mni_at(index) if result.has(MNI_FIT) else None,
    )


def describe_mni(mni: Sequence[float]) -> str:
    """Write MNI coordinates as papers do, in whole mm."""
    return ", ".join(str(round(x)) for x in mni)


def describe_position(grid: Grid, voxel: Sequence[int]) -> str:
    """Put a voxel's index in its file, and its scanner coordinates, into words."""
    text, mm = f"Voxel {', '.join(map(str, voxel))}", _scanner(grid, voxel)
    axes = "RAS " if grid.sides_known else ""
    return text if mm is None else f"{text} · {axes}{', '.join(f'{x + 0:.1f}' for x in mm)} mm"


def _scanner(grid: Grid, voxel: Sequence[int]) -> tuple[float, ...] | None:
    if grid.affine is None:
        return None
    return tuple((grid.affine @ [*(*voxel, 0)[:3], 1])[:3].tolist())
