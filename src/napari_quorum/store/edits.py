"""Make a loaded run agree with those of its maps that were edited in another program."""

from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

import numpy as np

from napari_quorum.core.arrays import Array
from napari_quorum.core.chunks import compute
from napari_quorum.results.corrections import ERASE, tissues_of
from napari_quorum.results.derived import STRUCTURES
from napari_quorum.results.run import Run
from napari_quorum.store.maps import (
    MASK,
    MEMBERSHIP_CONSENSUS,
    NEVER_LOADED,
    STRUCTURE_CORRECTIONS,
    vote_keys,
)

_R = TypeVar("_R", bound=Run)


def edit_note(key: str, file: str) -> str:
    """The note that a loaded run gets for an edited map."""
    if key in NEVER_LOADED:
        advice = "the labels, or run with that mask" if key == MASK else "the structures"
        return f"{file} was edited, but counts for nothing; edit {advice}."
    return f"{file} was edited after the run was saved, and is taken as it is now."


def with_edits(loaded: _R, edited: Collection[str]) -> _R:
    """Update everything in a loaded run that follows from its ``edited`` maps.

    The members vote again. Edited labels and structures then become corrections of that vote.
    """
    causes = {"corrections", "structures", STRUCTURE_CORRECTIONS, MEMBERSHIP_CONSENSUS}
    if not causes.union(vote_keys(loaded.members)).intersection(edited):
        return loaded
    result = loaded.with_corrections(loaded.corrections) if "corrections" in edited else loaded
    result = result.with_members(result.members)
    if "structures" in edited:
        result = _with_structures(result, loaded, "labels" in edited)
    elif "labels" in edited:
        result = _with_labels(result, loaded.labels)
    result.compute_with()
    return result


def _with_labels(result: _R, labels: Array) -> _R:
    """Correct ``result`` to these labels. A voxel that equals the vote needs no correction."""
    marks = np.where(labels == 0, np.uint8(ERASE), labels)
    earlier: Array | int = 0
    if result.corrections is not None:
        earlier, marks = (
            result.corrections,
            marks * (labels != result.with_corrections(None).labels),
        )
    corrections = np.where(labels == result.labels, earlier, marks)
    if result.corrections is None and not compute(corrections.any())[0]:
        return result
    return result.with_corrections(corrections)


def _with_structures(result: _R, loaded: _R, has_edited_labels: bool) -> _R:
    """Correct ``result`` to the edited structures. They overrule labels that were edited too."""
    # Each file is compared with what it held when it was saved, so one edit cannot undo the other.
    saved = result if has_edited_labels else loaded
    codes = loaded.structures
    assert codes is not None
    is_edited, tissues = codes != STRUCTURES.compute(saved), tissues_of(codes)
    conflicts = is_edited & (loaded.labels != saved.labels) & (loaded.labels != tissues)
    if count := int(compute(conflicts.sum())[0]):
        note = f"The edited labels and structures differ at {count} voxels; the structures count."
        result = replace(result, notes=(*result.notes, note))
    earlier = 0 if result.structure_corrections is None else result.structure_corrections
    labels = np.where(is_edited, tissues, loaded.labels if has_edited_labels else result.labels)
    return _with_labels(result, labels).with_structure_corrections(
        np.where(is_edited, codes, earlier)
    )
