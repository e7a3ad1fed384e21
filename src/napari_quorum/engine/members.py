"""Who votes: classifiers, and label maps from elsewhere."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from napari_quorum.classifiers import Classifier, as_classifier, unused_name
from napari_quorum.core.volume import Volume
from napari_quorum.io.read import can_load


@dataclass(frozen=True)
class LabelMap:
    """Another tool's labels as a member. Settings keep its place, but not its voxels."""

    source: Any = field(default=None, compare=False, repr=False)
    """An array, a Volume or a path."""


Voter: TypeAlias = Classifier | LabelMap


def as_voter(member: Any) -> Voter:
    """A classifier from its id or class, or a label map from its voxels or its file."""
    is_path = isinstance(member, os.PathLike) or (isinstance(member, str) and can_load(member))
    if is_path or isinstance(member, Volume) or hasattr(member, "shape"):
        return LabelMap(member)
    return member if isinstance(member, LabelMap) else as_classifier(member)


def name_members(members: Iterable[Any]) -> dict[str, Voter]:
    """Members by name, from a mapping or from a list."""
    named: dict[str, Voter] = {}
    if isinstance(members, Mapping):
        named = {str(name): as_voter(member) for name, member in members.items()}
    else:
        for voter in map(as_voter, [members] if isinstance(members, str | Classifier) else members):
            name = voter.id if isinstance(voter, Classifier) else "imported"
            named[unused_name(name, named)] = voter
    if not named:
        raise ValueError("An ensemble needs at least one member.")
    return named
