"""An image and its geometry: `Volume` and `Grid`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.orientation import Reorientation
from napari_quorum.core.views import view


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of an image: its shape, its voxel size and its position in the scanner.

    A grid has two or three spatial axes, in the order in which the image's array holds them.

    Parameters
    ----------
    shape
        The number of voxels along each axis.
    spacing
        The voxel size in mm along each axis, or None if it is unknown.
    affine
        (4, 4): from voxel indices to scanner mm, which increase to the right, anterior and
        superior (RAS). It is None if the image has no anatomical orientation, as a TIFF has none.
    header
        The fields that a writer needs to repeat the source file's geometry. It holds no free text.

    Examples
    --------
    >>> grid = nq.Grid((90, 110, 40), spacing=(2, 2, 5), affine=np.diag([2.0, 2, 5, 1]))
    >>> round(grid.voxel_ml, 3), grid.sides_known
    (0.02, True)
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None
    affine: Floats | None = None
    header: Mapping[str, Any] = field(default_factory=dict)

    @property
    def voxel_ml(self) -> float | None:
        """The volume of one voxel in mL, or None unless the spacing along three axes is known."""
        if self.spacing is None or len(self.spacing) < 3:
            return None
        if self.affine is not None:  # a sheared voxel is smaller than the product of its edges
            return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000
        return float(np.prod(self.spacing)) / 1000

    @property
    def sides_known(self) -> bool:
        """Whether the file states which side is left, and does not contradict itself."""
        return self.affine is not None and not self.header.get("guessed")

    @property
    def axes(self) -> str | None:
        """The file's names for the axes, such as "zyx" for a TIFF, or None for a plain array."""
        return self.header.get("axes") if self.affine is None else "xyz"[: len(self.shape)]

    def with_spacing(self, spacing: Sequence[float]) -> Self:
        """Change the voxel size. The orientation and the position of the first voxel are kept.

        Parameters
        ----------
        spacing
            The new voxel size in mm along each axis.

        Returns
        -------
        Grid

        Examples
        --------
        >>> grid = nq.Grid((9, 9, 9), spacing=(1, 1, 1), affine=np.eye(4))
        >>> grid.with_spacing((2, 2, 5)).affine.diagonal()
        array([2., 2., 5., 1.])
        """
        spacing, affine = tuple(map(float, spacing)), self.affine
        if affine is not None:
            affine, n = affine.copy(), len(spacing)
            affine[:3, :n] *= spacing / np.linalg.norm(affine[:3, :n], axis=0)
        header = {key: value for key, value in self.header.items() if key not in ("nifti", "ome")}
        if ome := self.header.get("ome"):
            origin = np.divide(ome["translation"], ome["scale"]) * (self.spacing or spacing)
            units = ["millimeter"] * len(spacing)
            header["ome"] = {"scale": list(spacing), "translation": origin.tolist(), "units": units}
        return replace(self, spacing=spacing, affine=affine, header=header)

    def to_dict(self) -> dict[str, Any]:
        """Convert the grid to plain values for JSON."""
        return {
            "shape": [int(n) for n in self.shape],
            "spacing": self.spacing and [float(size) for size in self.spacing],
            "affine": None if self.affine is None else self.affine.tolist(),
            "header": dict(self.header),
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Restore a grid from the values of `to_dict`."""
        spacing = record["spacing"] and tuple(record["spacing"])
        affine = record["affine"] and np.array(record["affine"], float)
        return cls(tuple(record["shape"]), spacing, affine, record["header"])

    @cached_property
    def canonical(self) -> Reorientation:
        """The change to the canonical axes, which run closest to superior, anterior and right.

        For an image without an affine, the canonical axes are z, y and x.
        """
        if self.affine is None and self.axes:
            return Reorientation.by_name(self.axes, "zyx")
        if self.affine is None or len(self.shape) < 3:
            return Reorientation(tuple(range(len(self.shape))))
        return Reorientation.to_canonical(self.affine)

    def to_canonical(self, array: Array) -> Array:
        """Get a 3-D view of an array on this grid, with the `canonical` axes.

        A computation on this view cannot depend on the order in which a file stores its voxels.

        Parameters
        ----------
        array
            An array with the grid's shape.

        Returns
        -------
        array
            A view of the shape `canonical_shape`. A 2-D image gets a first axis of length 1.

        Examples
        --------
        >>> grid = nq.Grid((4, 5, 6), spacing=(1, 1, 1), affine=np.eye(4))
        >>> grid.to_canonical(np.zeros(grid.shape)).shape
        (6, 5, 4)
        """
        return self.canonical.apply(array)[(None,) * (3 - len(self.shape))]

    def from_canonical(self, array: Array) -> Array:
        """Get a view with the grid's own axes, of an array that has the `canonical` axes."""
        return self.canonical.undo(array[(0,) * (3 - len(self.shape))])

    @property
    def canonical_shape(self) -> tuple[int, ...]:
        """The shape of the view that `to_canonical` gives."""
        return (1,) * (3 - len(self.shape)) + tuple(self.shape[i] for i in self.canonical.order)

    @property
    def canonical_affine(self) -> Floats:
        """The 4 x 4 affine from the indices of a 3-D image's canonical view to scanner mm.

        If the image has no affine, this only multiplies the indices by the spacing.
        """
        if self.affine is None:
            return np.diag([*(self.canonical_spacing or (1, 1, 1)), 1.0])
        return self.affine @ self.canonical.matrix(self.shape)

    @property
    def canonical_spacing(self) -> tuple[float, ...] | None:
        """The voxel size in mm along the three axes of `to_canonical`, or None if it is unknown."""
        if self.spacing is None:
            return None
        order = self.canonical.order
        return (min(self.spacing),) * (3 - len(order)) + tuple(self.spacing[i] for i in order)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image together with its geometry. `load` gives one, and `segment` takes one.

    Parameters
    ----------
    data
        The voxels, as a NumPy or Dask array. Its first axes are the grid's. Any further axes hold
        time points or channels.
    grid
        The geometry of the spatial axes.
    name
        The name by which messages and results refer to the image.
    path
        The file that the image was read from. It is not written to any output.
    is_rgb
        Whether the last axis holds red, green and blue.
    coarser
        The lower resolutions of an OME-Zarr pyramid, with the same axes as ``data``.
    is_labels
        Whether the image is known to be a label map, as when its file says so.
    fingerprint
        A hash of the image's files at the time when they were read.

    Examples
    --------
    >>> data = np.zeros((64, 64, 20))
    >>> volume = nq.Volume(data, nq.Grid(data.shape, spacing=(1, 1, 3)), name="T1")
    >>> volume.spacing, volume.n_volumes
    ((1, 1, 3), 1)
    """

    data: Array
    grid: Grid
    name: str = "image"
    path: Path | None = None
    is_rgb: bool = False
    coarser: tuple[Array, ...] = ()
    is_labels: bool = False
    fingerprint: str | None = None

    @property
    def n_volumes(self) -> int:
        """The number of time points or channels."""
        return math.prod(self.data.shape[len(self.grid.shape) :])

    def volume(self, index: int) -> "Volume":
        """Select one time point or channel.

        Parameters
        ----------
        index
            Its number, counted from 0.

        Returns
        -------
        Volume
            A view that has only the spatial axes.

        Examples
        --------
        >>> series = nq.Volume(np.zeros((8, 8, 4, 10)), nq.Grid((8, 8, 4)))
        >>> series.n_volumes, series.volume(2).data.shape
        (10, (8, 8, 4))
        """
        if not 0 <= index < self.n_volumes:
            raise ValueError(
                f"{self.name} has no volume {index}; choose from 0 to {self.n_volumes - 1}."
            )
        n_axes = len(self.grid.shape)
        where = (*[slice(None)] * n_axes, *list(np.ndindex(self.data.shape[n_axes:]))[index])
        coarser = tuple(view(level, where) for level in self.coarser)
        return replace(self, data=view(self.data, where), is_rgb=False, coarser=coarser)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The voxel size in mm along each spatial axis of ``data``, or None if it is unknown."""
        return self.grid.spacing

    @property
    def affine(self) -> Floats | None:
        """The (4, 4) affine from voxel indices to scanner mm (RAS), or None if there is none."""
        return self.grid.affine
