"""Reduce label maps to their distinct patterns of votes.

Millions of voxels hold only hundreds of patterns, and most are unanimous. Rules and metrics work
on the short table of patterns, so their cost does not grow with the volume.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Integers, Labels
from napari_quorum.kernels.jit import kernel


class Patterns(NamedTuple):
    """Distinct rows of votes, and how many voxels have each."""

    votes: Labels
    """(patterns, maps)"""
    counts: Integers


class BlockVotes(NamedTuple):
    """The patterns of one block. Row i is the unanimous vote for i, up to the highest label."""

    patterns: Patterns
    disputed: Integers
    """Flat positions of the voxels that are not unanimous."""
    rows: Integers
    """The pattern of each disputed voxel."""


def read_votes(blocks: Sequence[Labels]) -> BlockVotes:
    """Find the patterns of uint8 blocks of one shape."""
    votes, counts, disputed, rows = _find_patterns(
        np.array(blocks, np.uint8).reshape(len(blocks), blocks[0].size)
    )
    return BlockVotes(Patterns(votes, counts), disputed, rows)


def merge_patterns(parts: Sequence[Patterns]) -> Patterns:
    """One sorted table from the tables of several blocks, with no row that no voxel has."""
    votes = np.concatenate([part.votes for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    (distinct, _), disputed, rows = read_votes(list(votes.T))
    row = votes[:, 0].astype(np.intp)
    row[disputed] = rows
    totals = np.bincount(row, counts, len(distinct)).astype(np.int64)
    order = np.lexsort(distinct.T[::-1])
    order = order[totals[order] != 0]
    return Patterns(distinct[order], totals[order])


@kernel
def _find_patterns(votes: Labels) -> tuple[Labels, Integers, Integers, Integers]:
    """From votes (maps, voxels) to the fields of `BlockVotes`."""
    n_maps, n = votes.shape
    first = votes[0]
    differs = np.zeros((n + 7) // 8 * 8, np.uint8)
    for j in range(1, n_maps):
        other = votes[j]
        for k in range(n):
            differs[k] |= other[k] != first[k]
    top, n_disputed = np.uint8(0), 0
    for k in range(n):
        top = max(top, first[k])
        n_disputed += differs[k]

    n_rows = np.int64(top) + 1
    patterns = np.empty((n_rows + n_disputed, n_maps), np.uint8)
    counts = np.zeros(n_rows + n_disputed, np.int64)
    is_few = n_rows <= 17  # then a vector pass for each label beats one scalar pass
    for k in range(0 if is_few else n):
        counts[first[k]] += 1
    for label in range(n_rows):
        value, count = np.uint8(label), np.int32(0)
        for k in range(n if is_few else 0):
            count = np.int32(count + (first[k] == value))
        counts[label] += count
        for j in range(n_maps):
            patterns[label, j] = value

    disputed = np.empty(n_disputed + 1, np.int64)
    eight_at_once, found = differs.view(np.uint64), 0
    for word in range(len(eight_at_once)):
        if eight_at_once[word]:
            for k in range(8 * word, 8 * word + 8):
                disputed[found] = k
                found += differs[k]

    # An open-addressed table from a pattern's hash to its row; row 0 marks a free slot.
    size = 2
    while size < 2 * n_disputed:
        size *= 2
    slots, rows = np.zeros(size, np.int32), np.empty(n_disputed, np.int64)
    for d in range(n_disputed):
        at, code = disputed[d], 0
        for j in range(n_maps):
            patterns[n_rows, j] = votes[j, at]
            code = code * 31 + votes[j, at]
        slot = (code * 0x2545F4914F6CDD1D >> 32) & (size - 1)
        while slots[slot]:
            same = True
            for j in range(n_maps):
                same &= patterns[slots[slot], j] == patterns[n_rows, j]
            if same:
                break
            slot = (slot + 1) & (size - 1)
        if not slots[slot]:
            slots[slot] = n_rows
            n_rows += 1
        rows[d] = slots[slot]
        counts[rows[d]] += 1
        counts[first[at]] -= 1
    return patterns[:n_rows].copy(), counts[:n_rows].copy(), disputed[:n_disputed], rows
