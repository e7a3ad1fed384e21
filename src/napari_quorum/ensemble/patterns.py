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
    votes = np.array(blocks, np.uint8).reshape(len(blocks), blocks[0].size)
    differs, unanimous = np.zeros(-(-votes.shape[1] // 8) * 8, np.uint8), np.zeros(256, np.int64)
    n_labels, n = _count_disputes(votes, differs, unanimous)
    table, counts = np.empty((n_labels + n, len(votes)), np.uint8), np.zeros(n_labels + n, np.int64)
    table[:n_labels], counts[:n_labels] = np.arange(n_labels)[:, None], unanimous[:n_labels]
    disputed, rows = np.empty((2, n + 1), np.int64)
    _list_disputes(differs, differs.view(np.uint64), disputed)
    slots = np.zeros(2 << n.bit_length(), np.int32)
    used = _tabulate(votes, disputed[:n], slots, n_labels, table, counts, rows)
    return BlockVotes(Patterns(table[:used].copy(), counts[:used].copy()), disputed[:n], rows[:n])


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
def _count_disputes(votes: Labels, differs: Labels, counts: Integers) -> tuple[int, int]:
    """Mark where any map ``differs`` from the first, whose labels go into ``counts``.

    Returns the number of labels up to its highest, and that of the marks.
    """
    n_maps, n = votes.shape
    for j in range(1, n_maps):
        for k in range(n):
            differs[k] |= votes[j, k] != votes[0, k]
    top, n_disputed = np.uint8(0), 0
    for k in range(n):
        top = max(top, votes[0, k])
        n_disputed += differs[k]
    if top > 16:
        for k in range(n):
            counts[votes[0, k]] += 1
    else:  # a vector pass for each label beats one scalar pass
        for label in range(np.int64(top) + 1):
            value, count = np.uint8(label), np.int32(0)
            for k in range(n):
                count = np.int32(count + (votes[0, k] == value))
            counts[label] = count
    return int(np.int64(top) + 1), n_disputed


@kernel
def _list_disputes(differs: Labels, eights: Integers, disputed: Integers) -> None:
    """The positions of the marks, which ``eights`` holds as words. There is room for one more."""
    found = 0
    for word in range(len(eights)):
        if eights[word]:
            for k in range(8 * word, 8 * word + 8):
                disputed[found] = k
                found += differs[k]


@kernel
def _tabulate(
    votes: Labels,
    disputed: Integers,
    slots: Integers,
    used: int,
    table: Labels,
    counts: Integers,
    rows: Integers,
) -> int:
    """Move the disputed voxels to rows of their own after the ``used`` ones; return how many are.

    ``slots`` is an open-addressed table from a pattern's hash to its row, with 0 where it is free.
    """
    n_maps, last = len(votes), len(slots) - 1
    for d in range(len(disputed)):
        at, code = disputed[d], 0
        for j in range(n_maps):
            table[used, j] = votes[j, at]
            code = code * 31 + votes[j, at]
        slot = (code * 0x2545F4914F6CDD1D >> 32) & last
        while slots[slot]:
            same = True
            for j in range(n_maps):
                same &= table[slots[slot], j] == table[used, j]
            if same:
                break
            slot = (slot + 1) & last
        if not slots[slot]:
            slots[slot] = used
            used += 1
        rows[d] = slots[slot]
        counts[rows[d]] += 1
        counts[votes[0, at]] -= 1
    return used
