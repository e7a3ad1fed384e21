"""Make an ensemble of results from anywhere: other tools, networks or human raters.

In every map 0 is the background, and it is a vote like any other. A voxel is inside the mask if
any map gives it a class, so the consensus there can be 0.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

from napari_quorum.api.imported import as_volumes, files_of_members, read_imported
from napari_quorum.api.result import Result
from napari_quorum.classifiers import unused_name
from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.engine.classes import numbered
from napari_quorum.engine.inputs import ImportedMap
from napari_quorum.engine.matching import Match, count_overlap, label_values, match_by_overlap
from napari_quorum.engine.members import LabelMap
from napari_quorum.engine.settings import MAX_CLASSES, Settings
from napari_quorum.ensemble.alignment import number_values
from napari_quorum.ensemble.label_values import recode
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.io.inputs import as_channels, as_mask, files_among
from napari_quorum.io.memory import explaining_memory
from napari_quorum.results.member import Member

LabelMaps = Iterable[Any] | Mapping[str, Any]
"""Arrays, Volumes or paths, in a list or by name."""

_OPTIONS = ("rule", "weights", "agreement", "theta")


@explaining_memory()
def combine(
    label_maps: LabelMaps,
    n_classes: int | None = None,
    *,
    align: bool = True,
    spacing: Sequence[float] | None = None,
    mask: Any = None,
    **options: Any,
) -> Result:
    """Make an ensemble from several segmentations of one image. The image itself is not needed.

    Parameters
    ----------
    label_maps
        Arrays, Volumes or paths, in a list or in a mapping by name. Each holds integer labels, with
        0 for the background. An entry may also be a list of probability maps, or a 4-D file of
        them. It then votes for its most probable class.
    n_classes
        The number of classes, from 1 to 16. By default it is the number that the maps use.
    align
        Whether to match the maps' classes to each other by overlap, numbered as in the first map.
        If it is False, a value means the same class in every map.
    spacing
        The voxel size in mm along each axis, for maps that do not state their own.
    mask
        An array, a Volume or a path that is not 0 where the maps are to be combined.
    **options
        ``rule``, ``weights``, ``agreement`` and ``theta``, as in `Settings`.

    Returns
    -------
    Result
        The consensus, the diversity and the metrics, with the axes of the maps. They are Dask
        arrays if any map is one.

    Examples
    --------
    The second rater numbers the classes the other way round, and the third differs at one pixel:

    >>> first = np.array([[1, 1, 2], [1, 2, 2]])
    >>> third = np.array([[1, 2, 2], [1, 2, 2]])
    >>> result = nq.combine([first, 3 - first, third])
    >>> result.labels
    array([[1, 1, 2],
           [1, 2, 2]], dtype=uint8)
    >>> int(np.count_nonzero(result.diversity))
    1
    """
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"Label maps take no {min(unknown)!r}; use {', '.join(_OPTIONS)}.")
    volumes = _open(label_maps, ndim=3)
    # A file says more about the grid than a bare array does.
    firsts = (own[0] for own in volumes.values())
    best = min(firsts, key=lambda volume: (volume.affine is None, not volume.spacing))
    grid = as_channels(best, spacing)[0].grid
    inside = None if mask is None else as_mask(mask, grid, "mask")
    maps, values, ranked = _read(volumes, grid, inside, [] if align else None)
    if not any(values):
        where = "" if mask is None else " inside the mask"
        raise ValueError(f"Every label map is 0 everywhere{where}, so there is nothing to combine.")

    all_values = sorted(set().union(*values))
    if n_classes is None:
        n_classes = max(map(len, values)) if align else len(all_values)
        if n_classes > MAX_CLASSES:
            raise ValueError(
                f"The maps use {n_classes} classes, and the limit is {MAX_CLASSES}; merge some, "
                "or state n_classes and let align match the maps to one that has no more."
            )
    members = dict.fromkeys(volumes, LabelMap())
    settings = Settings(n_classes=n_classes, contrast=None, members=members, **options)
    c = settings.c
    if ranked:
        matches = match_by_overlap(ranked, values, c)
    elif len(all_values) <= c:
        matches = _match_by_value(values, number_values(all_values, c))
    else:
        raise ValueError(
            f"The maps use {len(all_values)} values besides 0, but n_classes is {c}; raise it, or "
            "use align=True if the maps number their classes differently."
        )
    return Result.from_members(
        _members(maps, matches, inside, c),
        settings,
        grid=grid,
        name="combined",
        class_names=numbered(c).names,
        inputs={**files_of_members(volumes.values()), **files_among([mask])},
    )


def join(result: Result, label_maps: LabelMaps, *, align: bool = True) -> Result:
    """Add other tools' results to an ensemble as further members. Nothing is fitted again.

    Classifiers have no opinion outside their mask. So if the ensemble has classifiers, the new maps
    are cut to that mask.

    Parameters
    ----------
    result
        The ensemble so far.
    label_maps
        Label maps or probability maps on the result's grid, as for `combine`.
    align
        Whether to match their classes to those of the result by overlap.

    Returns
    -------
    Result
        A result in which the old and the new members vote.

    Examples
    --------
    >>> sample = nq.samples.phantom_2d()
    >>> result = nq.segment(sample.image, 4, members=["fcm", "sfcm"])
    >>> list(nq.join(result, {"rater": sample.truth}).members)
    ['fcm', 'sfcm', 'rater']
    """
    if result.settings.weights:
        raise ValueError("The new maps have no weights; join first, then call with_rule.")
    volumes, c = _open(label_maps, len(result.grid.shape), taken=result.members), result.n_classes
    fitted = [member.labels for member in result.members.values() if member.classifier]
    inside = fitted[0] != 0 if fitted else None
    settled = [member.labels for member in result.members.values()] if align else None
    maps, values, ranked = _read(volumes, result.grid, inside, settled)
    if ranked:
        matches = match_by_overlap(ranked, values, c, result.has_lesion_class)
    else:
        known = _known_values(result)
        for name, own in zip(volumes, values, strict=True):
            if unknown := set(own) - known.keys():
                raise ValueError(
                    f"The label map {name!r} has the value {min(unknown)}, which is none of the "
                    f"ensemble's {c} classes; use align=True to match its values by overlap."
                )
        matches = _match_by_value(values, known)
    result = replace(result, inputs={**files_of_members(volumes.values()), **result.inputs})
    return result.with_members({**result.members, **_members(maps, matches, inside, c)})


def _known_values(result: Result) -> dict[Any, int]:
    """The class that each value stands for in the ensemble so far. Earlier members count first."""
    classes = range(1, result.n_classes + 1)
    known: dict[Any, int] = {}
    for member in reversed(list(result.members.values())):
        known |= member.label_values or {i: i for i in classes}
    return known | {i: i for i in classes if i not in known and i not in known.values()}


def _open(label_maps: LabelMaps, ndim: int, taken: Iterable[str] = ()) -> dict[str, list[Volume]]:
    """Open each member's images, and give it a name that is not ``taken``."""
    if isinstance(label_maps, str | os.PathLike) or not isinstance(label_maps, Iterable):
        raise ValueError("Give the label maps as a list, or as a mapping by name.")
    members: dict[str, list[Volume]] = {}
    pairs = label_maps.items() if isinstance(label_maps, Mapping) else zip(repeat(None), label_maps)
    for number, (key, source) in enumerate(pairs, 1):
        volumes = as_volumes(source, ndim)
        own = f"map_{number}" if volumes[0].name == Volume.name else volumes[0].name
        name, shape = own if key is None else str(key), volumes[0].grid.shape
        if len(shape) not in (2, 3):
            raise ValueError(f"The label map {name!r} has shape {shape}; give a 2-D or 3-D map.")
        members[unused_name(name, [*taken, *members])] = volumes
    if not members:
        raise ValueError("There are no label maps; give at least one.")
    return members


def _read(
    volumes: Mapping[str, Sequence[Volume]],
    grid: Grid,
    inside: Array | None,
    settled: Sequence[Array] | None,
) -> tuple[dict[str, ImportedMap], list[list[int]], Patterns | None]:
    """Put the maps on the grid, and do `count_overlap`. Without ``settled``, only find values."""
    imported = {name: read_imported(name, own, grid) for name, own in volumes.items()}
    labels = {name: each.labels for name, each in imported.items()}
    if settled is None:
        return imported, label_values(labels, inside), None
    return imported, *count_overlap(labels, inside, settled)


def _match_by_value(values: Sequence[Sequence[int]], classes: Mapping[int, int]) -> list[Match]:
    return [Match({value: classes[value] for value in own}) for own in values]


def _members(
    maps: Mapping[str, ImportedMap], matches: Sequence[Match], inside: Array | None, n_classes: int
) -> dict[str, Member]:
    # Always a copy, as a result must not change when someone paints on the map that it came from.
    recoded = recode([each.labels for each in maps.values()], [m.classes for m in matches], inside)
    return {
        name: Member.from_match(labels, match, match.probabilities(maps[name], n_classes))
        for name, labels, match in zip(maps, recoded, matches, strict=True)
    }
