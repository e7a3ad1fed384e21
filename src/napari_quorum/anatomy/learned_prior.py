"""The learned prior of one scan: the probability of each class, on a grid of about 2 mm.

The locator finds the head's place, size and direction. The scan is then resampled so that the head
is upright and has the usual size, and the segmenter classifies that view.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_quorum.anatomy import networks
from napari_quorum.anatomy.networks import CLASSES, CLOSE_MM, CLOSE_SHAPE, WIDE_MM, WIDE_SHAPE
from napari_quorum.anatomy.scaled_scan import NoBrainError, ScaledScan
from napari_quorum.core.arrays import Floats, Integers, Mask
from napari_quorum.core.axes import Axes, Axis, crop, node_positions
from napari_quorum.core.boxes import Box, bounding_box
from napari_quorum.core.orientation import Reorientation
from napari_quorum.kernels.fields import Field, FieldGrid
from napari_quorum.registration.raster import Raster

NO_BRAIN = "nothing in it looks like a human brain"

_SMALLEST_SIZE, _LARGEST_SIZE = 0.52, 1.35
"""The locator has learned heads from a premature baby's to beyond the largest adult's."""
_HEADER_BONUS = 0.4
"""It is added to the score of the header's own axes, which so hold up to a tilt of 53°."""
_UPRIGHT = Reorientation((0, 1, 2))
_FRAMES = [
    frame
    for order in itertools.permutations(range(3))
    for count in range(4)
    for backwards in itertools.combinations(range(3), count)
    if np.linalg.det((frame := Reorientation(order, backwards)).matrix((1, 1, 1))) > 0
]
"""The 24 ways in which a head can be stored without a mirror image."""


class _View(NamedTuple):
    """The segmenter's view of a scan."""

    axes: Axes
    frame: Reorientation
    """It turns the head upright."""
    box: Box | None
    """In the upright view. To keep only the head saves a third of all later work."""


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """All arrays have the scan's canonical axes, and the shape of `image`.

    Lengths are in the mm of a head of the usual size, so that an infant is treated as an adult is.
    """

    image: Raster
    """The scaled scan, as the segmenter saw it."""
    probabilities: Floats
    """(classes, z, y, x), in the order of `networks.CLASSES`. They are the mean of the `passes`."""
    passes: dict[str, Floats]
    right: Floats
    """The log odds that a cell lies in the right half of the brain."""
    kinds: dict[str, float]
    """The probability of each of `networks.IMAGE_KINDS`."""
    is_stripped: bool
    size: float
    """The true length of one mm of `image`."""
    directions: Floats
    """(2, 3): rough vectors to the top and to the front of the head."""
    view: _View
    voxel_mm: tuple[float, ...]
    """The true size of the scan's voxels."""
    sample_axes: Axes
    """Those of the `ScaledScan`, in true mm."""

    @classmethod
    def of(cls, scan: ScaledScan) -> Self:
        """Run both networks. Raises NoBrainError if the locator finds no head."""
        center, size, directions = _locate(scan.image)
        frame = max(_FRAMES, key=lambda frame: _score(frame, directions))
        turn = frame.matrix((1, 1, 1))[:3, :3]
        shape = np.abs(turn @ CLOSE_SHAPE).astype(int).tolist()
        axes = _axes_around(center / size - turn @ networks.CENTER_MM, CLOSE_MM, shape)
        return cls._read(scan, _View(axes, frame, None), size, directions)

    def of_channel(self, scan: ScaledScan) -> Self:
        """Run the segmenter on a further channel. The result has the same cells."""
        return self._read(scan, self.view, self.size, self.directions)

    @classmethod
    def _read(cls, scan: ScaledScan, view: _View, size: float, directions: Floats) -> Self:
        axes, frame, box = view
        values = scan.image.averaged(_zoomed(axes, size)).values
        if (found := networks.read(frame.apply(values), size, box)) is None:
            raise NoBrainError(NO_BRAIN)
        by_cell = {name: frame.undo(np.moveaxis(p, 0, -1)) for name, p in found.passes.items()}
        passes = {k: np.ascontiguousarray(np.moveaxis(p, -1, 0)) for k, p in by_cell.items()}
        probabilities = np.add(*passes.values())
        probabilities /= 2
        right, is_kept = np.ascontiguousarray(frame.undo(found.right)), np.zeros(CLOSE_SHAPE, bool)
        is_kept[found.box] = True
        kept = bounding_box(frame.undo(is_kept)) or ()
        image = Raster(np.ascontiguousarray(values[kept]), crop(axes, kept))
        whole = found.kinds, found.is_stripped, size, directions, view._replace(box=found.box)
        return cls(image, probabilities, passes, right, *whole, scan.voxel_mm, scan.image.axes)

    def of_classes(self, names: Collection[str], anatomy: str = "combined") -> Floats:
        """Get the probability that each cell has one of some classes: in one pass, or in both."""
        probabilities = self.passes.get(anatomy, self.probabilities)
        first, *others = (probabilities[CLASSES.index(name)] for name in names)
        total: Floats = first.copy()
        for other in others:
            total += other
        return total

    def fraction_in(self, mask: Mask) -> Floats:
        """Get the fraction of each cell that lies in a mask of the `ScaledScan`."""
        voxels = Raster(mask.astype(np.float32), self.sample_axes)
        return voxels.averaged(self.in_true_mm(self.image.axes)).values

    def positions(self, cells: Sequence[Integers]) -> Floats:
        """Get the positions, (3, n), of the cells with these indices along each axis."""
        pairs = zip(self.image.axes, cells, strict=True)
        return np.array([axis.positions[index] for axis, index in pairs], np.float32)

    def in_true_mm(self, axes: Axes) -> Axes:
        """Convert nodes in the mm of `image` to the mm of the scan."""
        return _zoomed(axes, self.size)

    def grid(self, axes: Axes) -> FieldGrid:
        """Convert nodes in the mm of `image` to the scan's voxels."""
        pairs = zip(self.in_true_mm(axes), self.voxel_mm, strict=True)
        return FieldGrid(tuple(Axis(a.first / mm, a.step / mm, a.size) for a, mm in pairs))

    def field(self, raster: Raster) -> Field:
        """Convert a raster in the mm of `image` to a field over the scan's voxels."""
        cells = np.prod([axis.size for axis in raster.axes])
        return Field(self.grid(raster.axes), raster.values.reshape(-1, cells))


def _locate(image: Raster) -> tuple[Floats, float, Floats]:
    """Find the centre of the skull's cavity in mm, the head's size, and its directions."""
    middle = [axis.positions.mean() for axis in image.axes]
    shape = [round(axis.step * axis.size / WIDE_MM) + 1 for axis in image.axes]
    whole = image.averaged(_axes_around(np.array(middle), WIDE_MM, shape))
    center = centroid(Raster((whole.values > whole.values.mean()).astype(np.float32), whole.axes))
    # Whole steps keep the view as sharp as the training images.
    first = np.array([axis.first for axis in whole.axes]) + WIDE_MM / 2
    center = first + WIDE_MM * np.rint((center - first) / WIDE_MM)
    found = networks.locate(whole.averaged(_axes_around(center, WIDE_MM, WIDE_SHAPE)).values)
    ml = float(found.inside.sum()) * (2 * WIDE_MM) ** 3 / 1000
    size = (ml / networks.USUAL_ML) ** (1 / 3)
    if found.is_brain < 0.5 or not _SMALLEST_SIZE < size < _LARGEST_SIZE:
        raise NoBrainError(NO_BRAIN)
    cubes = Raster(found.inside, _axes_around(center, 2 * WIDE_MM, found.inside.shape))
    return centroid(cubes), size, found.directions


def _score(frame: Reorientation, directions: Floats) -> float:
    """Measure how well a frame's first two axes follow the top and the front of the head."""
    match = np.sum(frame.matrix((1, 1, 1))[:3, :2].T * directions)
    return float(match) + _HEADER_BONUS * (frame == _UPRIGHT)


def centroid(weights: Raster) -> Floats:
    """Compute the weighted mean of the positions of a raster's nodes."""
    positions = node_positions(weights.axes).reshape(3, -1).astype(float)
    return np.asarray(np.average(positions, axis=1, weights=weights.values.ravel() + 1e-9))


def _axes_around(center: Floats, step: float, shape: Collection[int]) -> Axes:
    pairs = zip(center.tolist(), shape, strict=True)
    return tuple(Axis(middle - step * (n - 1) / 2, step, n) for middle, n in pairs)


def _zoomed(axes: Axes, factor: float) -> Axes:
    return tuple(Axis(axis.first * factor, axis.step * factor, axis.size) for axis in axes)
