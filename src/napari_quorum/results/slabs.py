"""Cut a run into slabs, so that its derived maps can be made and written one slab at a time."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.blocks import memory_order
from napari_quorum.core.boxes import Box
from napari_quorum.results.data import RunData
from napari_quorum.results.derived import BIAS_FIELD, STRUCTURES, UNCORRECTED_FRACTIONS
from napari_quorum.results.member import Member, imported_maps
from napari_quorum.results.mni import MNI_FIT
from napari_quorum.results.origin import SavedMaps
from napari_quorum.results.structure_votes import STRUCTURE_DIVERSITY, canonical_start

if TYPE_CHECKING:
    from napari_quorum.anatomy.structure_lookup import StructureLookup

WHOLE_VOXELS, SLAB_VOXELS = 12_000_000, 4_000_000
"""Most heads at 1 mm are not cut, which is faster. A voxel's derived maps take about 35 bytes."""

_R = TypeVar("_R", bound=RunData)
_MAP_FIELDS = (
    *("labels", "diversity", "regions", "uncertainty", "uncorrected_outliers"),
    *("corrections", "structure_corrections", "membership_consensus"),
)


def count_slabs(run: RunData) -> int:
    """Choose the number of slabs for a run."""
    shape, size = run.grid.shape, math.prod(run.grid.shape)
    is_cut = len(shape) == 3 and size > WHOLE_VOXELS
    return min(math.ceil(size / SLAB_VOXELS), *shape) if is_cut else 1


def slab_of(run: _R, axis: int, number: int, count: int, lean: bool) -> _R:
    """Get one of ``count`` parts of a run in memory, along an axis. A single one is the run itself.

    A part has the maps of the run in its slab, and is good for nothing else. If ``lean``, it lacks
    the fractions, the bias field and the corrected image.
    """
    if count == 1:
        return run
    box = _box_of(run, axis, number, count)
    return _in_box(run, box, SavedMaps() if lean else _scan_maps(run, box))


def bias_at(run: RunData, canonical: Integers) -> Floats:
    """Get the first channel's bias field at some voxels, (3, n), of a fitted run in memory.

    The indices are those of the canonical view. A large run's field is made one slab at a time.
    """
    assert run.fitted is not None
    to_image = run.grid.canonical.matrix(run.grid.shape).astype(int)
    voxels, count = to_image[:3, :3] @ canonical + to_image[:3, 3:], count_slabs(run)
    axis, values = memory_order(run.labels).order[0], np.empty(voxels.shape[1], np.float32)
    for number in range(count):
        box = _box_of(run, axis, number, count)
        field = run.fitted.bias_field(box)
        is_inside = (voxels[axis] >= box[axis].start) & (voxels[axis] < box[axis].stop)
        within = voxels[:, is_inside] - [[side.start] for side in box]
        values[is_inside] = (field[0] if field.ndim > 3 else field)[tuple(within)]
    return values


def _box_of(run: RunData, axis: int, number: int, count: int) -> Box:
    sides = [slice(0, n) for n in run.grid.shape]
    sides[axis] = slice(*(run.grid.shape[axis] * i // count for i in (number, number + 1)))
    return tuple(sides)


def _cut(array: Array | None, box: Box) -> Any:
    return None if array is None else array[(slice(None),) * (array.ndim - len(box)) + box]


def _scan_maps(run: RunData, box: Box) -> SavedMaps:
    """Get the maps that need the scan, in the form in which a loaded run has them."""
    if (fitted := run.fitted) is None:
        return SavedMaps(*(_cut(array, box) for array in run.saved_maps))
    if run.has(UNCORRECTED_FRACTIONS):
        fractions = _cut(run.derived(UNCORRECTED_FRACTIONS), box)
    else:
        fractions = fitted.fractions(list(run.members), imported_maps(run.members), box)
    bias = _cut(run.derived(BIAS_FIELD), box) if run.has(BIAS_FIELD) else fitted.bias_field(box)
    return SavedMaps(fractions, bias, fitted.corrected_image(bias, box))


def _in_box(run: _R, box: Box, scan_maps: SavedMaps) -> _R:
    start = canonical_start(run.grid, box)
    tables: dict[StructureLookup, StructureLookup] = {}

    def moved(table: Any) -> Any:
        """Members that shared a table still do, because each table is read only once."""
        return table and tables.setdefault(table, replace(table, corner=table.corner - start))

    def cut_members(members: Mapping[str, Member]) -> dict[str, Member]:
        return {
            name: replace(one, labels=one.labels[box], structure_lookup=moved(one.structure_lookup))
            for name, one in members.items()
        }

    anatomy, full = run.anatomy, run.full_ensemble
    part = replace(
        run,
        **{name: _cut(getattr(run, name), box) for name in _MAP_FIELDS},
        members=cut_members(run.members),
        full_ensemble=full and full._replace(members=cut_members(full.members)),
        anatomy=anatomy and replace(anatomy, structure_lookup=moved(anatomy.structure_lookup)),
        grid=replace(run.grid, shape=np.shape(run.labels[box])),
        fitted=None,
        saved_maps=scan_maps,
    )
    part.store(STRUCTURES, _cut(run.derived(STRUCTURES), box))
    if run.has(STRUCTURE_DIVERSITY):
        part.store(STRUCTURE_DIVERSITY, _cut(run.derived(STRUCTURE_DIVERSITY), box))
    if fit := run.derived(MNI_FIT):
        part.store(MNI_FIT, fit._replace(parcel_lookup=moved(fit.parcel_lookup)))
    return part
