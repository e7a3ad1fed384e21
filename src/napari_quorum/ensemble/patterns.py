"""Reduce several label maps to a table of their distinct patterns of votes.

A *pattern* is the list of labels that the maps give one voxel, such as (2, 2, 3, 2). Millions of
voxels have only hundreds of distinct patterns, and most voxels are unanimous. The vote rules and
the metrics work on this short table, so their cost does not grow with the size of the image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Integers, Labels
from napari_quorum.kernels.jit import kernel

_FEW_LABELS = 16
_HASH_MULTIPLIER = np.uint64(0x2545F4914F6CDD1D)
_GATHER_BITS, _SUM_BYTES = np.uint64(0x0102040810204080), np.uint64(0x0101010101010101)
"""Multiply a word whose bytes are 0 or 1 by these. The highest byte of the product then has those
bytes as its bits, or their sum."""
_SET_BITS = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable")
"""For each byte, the positions of its bits, with those that are set first."""


class Patterns(NamedTuple):
    """A table of distinct patterns of votes, with the number of voxels that have each."""

    votes: Labels
    """uint8 (patterns, maps): the label that each map gives."""
    counts: Integers
    """(patterns,): the number of voxels."""


class BlockVotes(NamedTuple):
    """The patterns of one block, and which of them each voxel has."""

    patterns: Patterns
    """Row i is the unanimous vote for label i, up to the first map's highest. The rest follow."""
    disputed: Integers
    """The flat indices of the voxels that are not unanimous."""
    rows: Integers
    """The row in `patterns` of each disputed voxel."""


def read_votes(blocks: Sequence[Labels]) -> BlockVotes:
    """Find the patterns of votes in uint8 blocks of the same shape, one block for each map."""
    votes = np.array(blocks, np.uint8).reshape(len(blocks), blocks[0].size)
    differs = np.zeros(-(-votes.shape[1] // 32) * 32, np.uint8)  # whole groups of four words
    first_counts = np.zeros(256, np.int64)
    n_labels, n = _count_disputes(votes, differs, first_counts)
    # The table starts with the unanimous patterns, and has room for one more for each dispute.
    words = np.empty((n_labels + n, -(-len(votes) // 8)), "<u8")
    table, counts = words.view(np.uint8), np.empty(n_labels + n, np.int64)
    table[:n_labels] = np.arange(n_labels)[:, None]
    disputed, rows = np.empty((2, n + 8), np.int64)
    _list_disputes(differs.view("<u8"), _SET_BITS, disputed)
    slots = np.zeros(2 << n.bit_length(), np.uint32)
    used = _tabulate(votes, disputed[:n], slots, n_labels, words, counts, rows)
    table, counts = table[:used, : len(votes)].copy(), counts[:used].copy()
    disputes = np.bincount(table[n_labels:, 0], counts[n_labels:], n_labels)
    counts[:n_labels] = first_counts[:n_labels] - disputes
    return BlockVotes(Patterns(table, counts), disputed[:n], rows[:n])


def merge_patterns(parts: Sequence[Patterns]) -> Patterns:
    """Merge several tables into one sorted table, and drop the patterns whose count is 0.

    Counts may be negative, which subtracts one table from another.
    """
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
    """Mark the disputed voxels in ``differs``, and count the first map's labels in ``counts``.

    ``votes`` is (maps, voxels). Returns the first map's highest label plus 1, and the number of
    disputed voxels.
    """
    n_maps, n = votes.shape
    for j in range(1, n_maps):
        for k in range(n):
            differs[k] |= votes[j, k] != votes[0, k]
    top, n_disputed = np.uint8(0), 0
    for k in range(n):
        top = max(top, votes[0, k])
        n_disputed += differs[k]
    if top > _FEW_LABELS:
        for k in range(n):
            counts[votes[0, k]] += 1
    else:  # with few labels, a vectorised pass for each is faster than one scalar pass
        for label in range(np.int64(top) + 1):
            value, count = np.uint8(label), np.int32(0)
            for k in range(n):
                count = np.int32(count + (votes[0, k] == value))
            counts[label] = count
    return int(np.int64(top) + 1), n_disputed


@kernel
def _list_disputes(words: Integers, set_bits: Integers, disputed: Integers) -> None:
    """Write the indices of the marked voxels to ``disputed``, which needs eight spare elements.

    Each of the ``words`` holds the marks of eight voxels. The processor cannot predict a branch on
    them. So eight indices are written each time, and the next word overwrites those in excess.
    Only a group of four words without any mark is skipped.
    """
    found = np.uint64(0)
    for start in range(0, len(words), 4):
        if words[start] | words[start + 1] | words[start + 2] | words[start + 3]:
            for n in range(start, start + 4):
                marks = words[n] * _GATHER_BITS >> np.uint64(56)
                for k in range(8):
                    disputed[found + np.uint64(k)] = 8 * n + set_bits[marks, k]
                found += words[n] * _SUM_BYTES >> np.uint64(56)


@kernel
def _tabulate(
    votes: Labels,
    disputed: Integers,
    slots: Integers,
    first: int,
    table: Integers,
    counts: Integers,
    rows: Integers,
) -> int:
    """Add the patterns of the disputed voxels to ``table``, and return its new number of rows.

    The new rows start at ``first``. Each holds the votes as bytes, eight to a word, and the last
    map's vote fills the last word. ``rows`` records which pattern each voxel has.

    ``slots`` is a hash table with linear probing. It maps a pattern's hash to its row, and holds 0
    where a slot is free. Its length must be a power of two.
    """
    last_map, last_slot, one = len(votes) - 1, np.uint64(len(slots) - 1), np.uint64(1)
    used = np.uint64(first)
    for d in range(len(disputed)):
        at, code = np.uint64(disputed[d]), np.uint64(0)
        for w in range(table.shape[1]):
            word = np.uint64(0)
            for j in range(8):
                vote = votes[np.uint64(8 * w + j if 8 * w + j < last_map else last_map), at]
                word |= np.uint64(vote) << np.uint64(8 * j)
            table[used, w] = word
            code = (code ^ word ^ word >> np.uint64(29)) * _HASH_MULTIPLIER
        slot = code >> np.uint64(36) & last_slot
        while True:
            row, difference = np.uint64(slots[slot]), np.uint64(0)
            for w in range(table.shape[1]):
                difference |= table[row, w] ^ table[used, w]
            if row == 0 or difference == 0:
                break
            slot = (slot + one) & last_slot
        if row == 0:
            row, slots[slot], counts[used] = used, used, 0
            used += one
        rows[d] = row
        counts[row] += 1
    return int(np.int64(used))
