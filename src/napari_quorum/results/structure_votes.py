"""The members' votes on the structures. Each member names its own labels by its own anatomy."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_quorum.anatomy.structures import CODE_DTYPE, GM, KINDS
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block, Box
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid
from napari_quorum.ensemble.diversity import max_entropy
from napari_quorum.results.data import Derived, RunData
from napari_quorum.results.member import Member

if TYPE_CHECKING:  # The viewer imports this module at its start, and this would load Numba.
    from napari_quorum.anatomy.structure_lookup import Lookups, StructureLookup

[OUTER_CSF] = KINDS["csf"].codes
N_CODES = np.iinfo(CODE_DTYPE).max + 1
BLOCK = (16, 128, 256)


def in_brain(codes: Array) -> Array:
    """Give the outer CSF the code 0, because both mean that a voxel is no part of the brain."""
    inside: Array = codes * (codes != OUTER_CSF)
    return inside


def structures_of(run: RunData, member: Member) -> Array:
    """Compute one member's map of structures."""
    grid = run.grid
    return grid.from_canonical(table_of(run, member).structures(grid.to_canonical(member.labels)))


def on_their_side(run: RunData, voxels: Integers, code: int) -> Integers:
    """Give some voxels, (axes, n), the left or right code of a structure, by where they lie."""
    assert run.anatomy is not None
    table, pair = (
        run.anatomy.structure_lookup,
        next(k.codes for k in KINDS.values() if code in k.codes),
    )
    to_canonical = np.linalg.inv(run.grid.canonical.matrix(run.grid.shape))
    at = (voxels.T @ to_canonical[:3, :3].T + to_canonical[:3, 3] - table.corner) // table.cell
    grey = table.codes[GM - 1, *at.astype(int).clip(0, np.subtract(table.codes.shape[1:], 1)).T]
    is_right = np.isin(grey, [kind.codes[-1] for kind in KINDS.values()])
    return np.where(is_right, pair[-1], pair[0])


def votes_in(run: RunData, box: Box) -> Integers:
    """Get each member's structures in a box, (members, *axes), or its labels if there are none."""
    grid, labels = run.grid, compute(*(member.labels[box] for member in run.members.values()))
    if run.anatomy is None:
        return np.array(labels)
    codes = run.derived(LOOKUPS)(list(map(grid.to_canonical, labels)), canonical_start(grid, box))
    return np.array(list(map(grid.from_canonical, codes)))


def canonical_start(grid: Grid, box: Box) -> list[int]:
    """Get the index at which a box of the image starts, in its canonical view."""
    order, backwards = grid.canonical
    ends = [side.indices(n) for side, n in zip(box, grid.shape, strict=True)]
    return [grid.shape[i] - ends[i][1] if i in backwards else ends[i][0] for i in order]


def volume_changes(run: RunData, structures: Array) -> Integers:
    """Count how many more voxels than the consensus each member gives each code, (members, codes).

    ``structures`` are those of the consensus. A corrected voxel counts the same for all members.
    """
    maps = canonical_inputs(run, structures, *corrections_of(run))
    count = partial(_count_changes, run.derived(LOOKUPS))
    _, changes = map_blocks(count, maps, [], shape=BLOCK, halo=(0, 0, 0), merge=sum)
    return np.asarray(compute(changes)[0])


def canonical_inputs(run: RunData, *others: Any) -> list[Array]:
    """List the members' labels and then some other maps, as `Lookups.near_head` reads them."""
    maps = [*(member.labels for member in run.members.values()), *others]
    return list(map(run.grid.to_canonical, maps))


def corrections_of(run: RunData) -> list[Array]:
    """List the maps of corrections that a run has."""
    return [each for each in (run.corrections, run.structure_corrections) if each is not None]


def table_of(run: RunData, member: Member) -> "StructureLookup":
    """Get a member's table. One from another tool, or of version 0.2, has none."""
    assert run.anatomy is not None
    own, shared = member.structure_lookup, run.anatomy.structure_lookup
    return own if own is not None and own.has_grid_of(shared) else shared


def _lookups(run: RunData) -> "Lookups":
    from napari_quorum.anatomy.structure_lookup import Lookups

    return Lookups([table_of(run, member) for member in run.members.values()])


def _structure_diversity(run: RunData) -> Array | None:
    if run.anatomy is None:
        return None
    fill = partial(_fill_diversity, run.derived(LOOKUPS), max_entropy(len(run.class_names)))
    (diversity,), _ = map_blocks(
        fill, canonical_inputs(run), [np.float32], shape=BLOCK, halo=(0, 0, 0)
    )
    return run.grid.from_canonical(diversity)


def _fill_diversity(lookups: "Lookups", bits: float, block: Block) -> None:
    part, codes = lookups.near_head(block)
    codes = in_brain(codes)
    differ = (codes != codes[0]).any(axis=0)
    entropy = _entropy(codes.reshape(len(codes), -1).compress(differ.ravel(), axis=1))
    block.outputs[0][part][differ] = np.minimum(entropy / bits, 1)


def _entropy(votes: Integers) -> Floats:
    """The entropy in bits of each column: the mean of −log₂ of the share of each member's vote."""
    agreeing = sum((votes == own).view(np.uint8) for own in votes)
    surprise = np.log2(len(votes) / np.arange(1, len(votes) + 1))
    return np.asarray(surprise.take(agreeing - 1).mean(axis=0))


def _count_changes(lookups: "Lookups", block: Block) -> Integers:
    part, codes = lookups.near_head(block)
    consensus, *corrections = (each[part] for each in block.inputs[len(codes) :])
    differ = (codes != consensus).any(axis=0)
    for each in corrections:
        differ &= each == 0
    votes = codes.reshape(len(codes), -1).compress(differ.ravel(), axis=1)
    counts = np.array([np.bincount(own, minlength=N_CODES) for own in votes])
    return counts - np.bincount(consensus[differ], minlength=N_CODES)


LOOKUPS = Derived(_lookups, ("members", "anatomy"))
STRUCTURE_DIVERSITY = Derived(_structure_diversity, LOOKUPS.depends_on)
