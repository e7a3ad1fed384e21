"""The result of a registration: a map from the points of one image to those of another."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.axes import axes_to_scanner, crop, node_positions, voxel_axes
from napari_quorum.core.blas import serial_blas
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.registration.displacement import DisplacementField, apply_affine
from napari_quorum.registration.raster import Raster


@dataclass(frozen=True, eq=False)
class Transform:
    """A map from the scanner coordinates of one image, the source, to those of another, the target.

    A point x goes to ``affine @ x + d(x)``, where d is the displacement field.
    Coordinates are in mm and increase to the right, anterior and superior (RAS), as in a NIfTI
    file. For an image without an affine, they are the voxel's indices (z, y, x) times its spacing.

    Parameters
    ----------
    affine
        (4, 4): the affine part, from source to target.
    field
        None, or a pair of arrays. The first is (3, i, j, k) and holds the displacements in mm. The
        second is the (4, 4) affine from the indices i, j and k to the source's coordinates. The
        field is linear between its nodes, and beyond its grid it keeps the value at the edge.
    inverted
        Whether the field describes the opposite direction, from target to source. `inverse`
        sets this.

    Examples
    --------
    >>> affine = np.eye(4)
    >>> affine[0, 3] = 10  # 10 mm to the right
    >>> nq.Transform(affine).apply([1, 2, 3])
    array([11.,  2.,  3.])
    """

    affine: Floats
    field: DisplacementField | None = dataclasses.field(default=None, repr=False)
    inverted: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "affine", _checked_affine(self.affine))
        object.__setattr__(self, "field", self.field and _checked_field(*self.field))

    def apply(self, points: ArrayLike) -> Floats:
        """Map points from the source to the target.

        Parameters
        ----------
        points
            (..., 3): coordinates in the source, in mm.

        Returns
        -------
        array
            float64 (..., 3): coordinates in the target, in mm.

        Examples
        --------
        >>> nq.Transform(np.diag([2, 2, 2, 1])).apply([[1, 0, 0], [0, -5, 1]])
        array([[  2.,   0.,   0.],
               [  0., -10.,   2.]])
        """
        points = np.asarray(points, float)
        if points.shape[-1:] != (3,):
            raise ValueError(f"The points must have the shape (..., 3), not {points.shape}.")
        return self._move(points.reshape(-1, 3).T)[0].T.reshape(points.shape)

    def inverse(self) -> "Transform":
        """Get the transform from the target back to the source.

        The displacement field is inverted for each point when it is mapped, by Newton's method. A
        round trip then ends within about 0.01 mm of its start. If a field folds, several points
        share one target, and the inverse is not defined there.

        Returns
        -------
        Transform

        Examples
        --------
        >>> vectors = np.random.default_rng(0).normal(size=(3, 5, 5, 5))  # at nodes 20 mm apart
        >>> warp = nq.Transform(np.eye(4), (vectors, np.diag([20, 20, 20, 1])))
        >>> warp.inverse().apply(warp.apply([30, 45, 12])).round(1)
        array([30., 45., 12.])
        """
        return Transform(np.linalg.inv(self.affine), self.field, not self.inverted)

    @serial_blas()
    def resample(
        self,
        volume: Volume,
        grid: Grid,
        labels: bool = False,
        *,
        fill: float = 0,
        modulate: bool = False,
    ) -> Volume:
        """Move an image from the source to the target, as `apply` moves its points.

        Parameters
        ----------
        volume
            A 3-D image in the source's coordinates, on any grid. It is read into memory.
        grid
            The 3-D grid of the result, in the target's coordinates.
        labels
            Whether ``volume`` is a label map or a mask. Each voxel then takes the value of the
            nearest voxel. Otherwise, values are interpolated linearly.
        fill
            The value of the voxels that lie beyond the field of view of ``volume``.
        modulate
            Whether to multiply the values by the Jacobian determinant. The image's sum times the
            voxel volume then stays the same.

        Returns
        -------
        Volume
            The image on ``grid``. It is float32, but a label map keeps its type.

        Examples
        --------
        >>> grid = nq.Grid((4, 2, 2), spacing=(1, 1, 1), affine=np.eye(4))
        >>> volume = nq.Volume(np.indices(grid.shape)[0] + 1, grid)
        >>> affine = np.eye(4)
        >>> affine[0, 3] = 1
        >>> nq.Transform(affine).resample(volume, grid, labels=True).data[:, 0, 0]
        array([0, 1, 2, 3])
        """
        if len(grid.shape) != 3 or volume.data.ndim != 3 or min(volume.grid.canonical_shape) < 2:
            raise ValueError(
                f"Only a 3-D image with several slices can be resampled, and only to a 3-D grid. "
                f"{volume.name!r} has the shape {volume.data.shape}, and the grid {grid.shape}."
            )
        if labels and modulate:
            raise ValueError("A label map cannot be modulated; give a mask or a map of fractions.")
        values = volume.grid.to_canonical(volume.data)
        values = np.ascontiguousarray(values, None if labels else np.float32)
        source, axes = Raster(values, voxel_axes(volume.grid)), voxel_axes(grid)
        to_target, from_source = axes_to_scanner(grid), np.linalg.inv(axes_to_scanner(volume.grid))
        backward, out = self.inverse(), np.empty(grid.canonical_shape, values.dtype)

        def fill_plane(z: int) -> None:
            plane = crop(axes, [slice(z, z + 1), slice(None), slice(None)])
            if self.field is None:
                affine = from_source @ backward.affine @ to_target
                points = node_positions(plane, affine[:3]).reshape(3, -1)
                jacobian = np.abs(np.linalg.det(backward.affine))
            else:
                points, jacobian = backward._move(
                    node_positions(plane, to_target[:3]).reshape(3, -1)
                )
                points = apply_affine(from_source, points)
            found = _read(source, points, labels, fill)
            out[z].flat = found * jacobian if modulate else found

        in_threads([partial(fill_plane, z) for z in range(len(out))])
        return Volume(grid.from_canonical(out), grid, volume.name, is_labels=labels)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Convert the transform to plain arrays, from which `from_arrays` restores it exactly.

        Returns
        -------
        dict
            Arrays by name, for `numpy.savez_compressed`: "affine" and "inverted", and for a
            field also "vectors" and "grid".

        Examples
        --------
        >>> list(nq.Transform(np.eye(4)).to_arrays())
        ['affine', 'inverted']
        """
        arrays = {"affine": self.affine, "inverted": np.array(self.inverted)}
        if self.field is not None:
            arrays |= {"vectors": self.field.vectors, "grid": self.field.affine}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Restore a transform from the arrays of `to_arrays`.

        Parameters
        ----------
        arrays
            A dict, or an open .npz file.

        Returns
        -------
        Transform

        Examples
        --------
        >>> np.savez_compressed("zoom.npz", **nq.Transform(np.diag([2, 2, 2, 1])).to_arrays())
        >>> with np.load("zoom.npz") as arrays:
        ...     nq.Transform.from_arrays(arrays).apply([1, 2, 3])
        array([2., 4., 6.])
        """
        nodes = (arrays["vectors"], arrays["grid"]) if "vectors" in arrays else None
        return cls(arrays["affine"], nodes and DisplacementField(*nodes), bool(arrays["inverted"]))

    def _move(self, points: Floats) -> tuple[Floats, Floats]:
        """Map points, (3, n). Also get the factor by which the volume changes at each."""
        if self.field is None:
            return apply_affine(self.affine, points), np.abs(np.linalg.det(self.affine))
        affine = np.linalg.inv(self.affine) if self.inverted else self.affine
        return self.field.move(affine, points, self.inverted)


def _read(image: Raster, points: Floats, nearest: bool, fill: float) -> Array:
    """Read an image whose axes start at 0 at ``points``, (3, n). Beyond it, give ``fill``."""
    indices = [along / axis.step for along, axis in zip(points, image.axes, strict=True)]
    if nearest:
        voxels = tuple(np.floor(index + 0.5).astype(int) for index in indices)
        values = image.values.take(np.ravel_multi_index(voxels, image.values.shape, mode="clip"))
    else:
        values = image.at(points)[0]
    for index, axis in zip(indices, image.axes, strict=True):
        values[np.abs(index - (axis.size - 1) / 2) > axis.size / 2] = fill
    return np.asarray(values)


def _checked_affine(affine: ArrayLike) -> Floats:
    matrix = np.array(affine, float)
    is_affine = matrix.shape == (4, 4) and np.allclose(matrix[3], (0, 0, 0, 1))
    if not (is_affine and np.isfinite(matrix).all() and np.linalg.det(matrix)):
        raise ValueError("An affine must be an invertible 4 x 4 matrix with the last row 0 0 0 1.")
    return matrix


def _checked_field(vectors: ArrayLike, affine: ArrayLike) -> DisplacementField:
    vectors = np.ascontiguousarray(vectors, np.float32)
    # The interpolation kernel checks no bounds, so a thinner field must not reach it.
    if vectors.ndim != 4 or len(vectors) != 3 or min(vectors.shape) < 2:
        raise ValueError(
            "A displacement field must have the shape (3, i, j, k), with at least two nodes along "
            f"each axis, not {vectors.shape}."
        )
    return DisplacementField(vectors, _checked_affine(affine))
