"""Bring an exam's further channels, and the masks that were drawn on them, to the scan's grid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.inputs import as_mask, as_volume, on_grid
from napari_quorum.io.lineup import line_up
from napari_quorum.registration.rigid import register_rigidly
from napari_quorum.registration.transform import Transform

_LEAST_KEPT = 0.5
"""A mask that has less of its volume in the scan's field of view belongs to another scan."""


class Aligner:
    """Registers channels rigidly to a scan, and remembers where each of them came from."""

    def __init__(self, scan: Volume) -> None:
        self._scan = scan
        self._moves: list[tuple[Grid, Transform]] = []
        self.notes: list[str] = []

    def channels(self, others: Sequence[Volume]) -> list[Volume]:
        """Put further channels on the scan's grid."""
        return [self._channel(other, number) for number, other in enumerate(others, 2)]

    def _channel(self, channel: Volume, number: int) -> Volume:
        if not self._needs_resampling(channel):
            return channel
        transform, grid = register_rigidly(channel, self._scan), self._scan.grid
        self._moves.append((channel.grid, transform))
        self.notes.append(f"Channel {number} lay on another grid, and was registered to the first.")
        moved = transform.resample(channel, grid, fill=np.nan)
        return replace(channel, data=moved.data, grid=grid, coarser=())

    def labels(self, source: Any, role: str, is_mask: bool = True) -> Any:
        """Put a mask or strokes on the scan's grid. What cannot be placed is returned as it is.

        A map on a channel's grid moves with that channel. Any other is placed by its header.
        """
        volume = None if source is None else as_volume(source)
        if volume is None or not self._needs_resampling(volume):
            return volume
        moves = [move for grid, move in self._moves if _lies_on(volume, grid)]
        how = "with its channel" if moves else "by its header"
        # A header that is all that differs from the scan's is more likely wrong than meant.
        if not moves and sorted(volume.grid.shape) == sorted(self._scan.grid.shape):
            return volume
        own = (as_mask if is_mask else on_grid)(volume, volume.grid, role)
        transform, grid = moves[0] if moves else Transform(np.eye(4)), self._scan.grid
        moved = _resampled(transform, Volume(np.asarray(own), volume.grid), grid, is_mask)
        ml = np.count_nonzero(moved) * (grid.voxel_ml or 1)
        if not moves and ml < _LEAST_KEPT * np.count_nonzero(own) * (volume.grid.voxel_ml or 1):
            return volume
        self.notes.append(f"The {role} lay on another grid, and was resampled {how}.")
        return Volume(moved, grid)

    def _needs_resampling(self, volume: Volume) -> bool:
        """Tell whether a 3-D volume has a place in the scanner, but not on the scan's grid."""
        grids = volume.grid, self._scan.grid
        is_placed = all(grid.affine is not None and min((*grid.shape, 1)[:3]) > 1 for grid in grids)
        return is_placed and volume.n_volumes == 1 and not _lies_on(volume, self._scan.grid)


def _resampled(transform: Transform, volume: Volume, grid: Grid, is_mask: bool) -> Any:
    if is_mask:
        return transform.resample(volume, grid).data >= 0.5
    return transform.resample(volume, grid, labels=True).data


def _lies_on(volume: Volume, grid: Grid) -> bool:
    try:
        line_up(volume, grid, "image")
    except ValueError:
        return False
    return True
