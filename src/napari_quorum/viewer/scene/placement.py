"""Where a grid's voxels lie in the viewer.

napari cannot draw an oblique or permuted affine, so a scan is shown with its axes turned to
(superior, anterior, right), and with negative scales, which the default camera draws as a
radiologist expects. Nothing is resampled, and every step is undone on the way back.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import Affine, CompositeAffine

from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.core.boxes import Box
from napari_quorum.core.orientation import transposed
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.inputs import as_volume
from napari_quorum.io.lineup import line_up
from napari_quorum.io.units import in_mm

GRID = "quorum_grid"
"""The key of a layer's metadata that holds the grid of its file."""

PLANES = ("axial", "coronal", "sagittal")
"""The slices across each axis of a scan's layer."""

_PARTS = ("scale", "translate", "rotate", "shear")


@dataclass(frozen=True, eq=False)
class Placement:
    """A grid, and the geometry of the layers that show arrays on it."""

    grid: Grid
    geometry: Mapping[str, Any]
    """Arguments of a layer: scale, translate, rotate, shear, affine, units and axis_labels."""

    @classmethod
    def of_grid(cls, grid: Grid) -> Self:
        """The placement of a file or an array that no layer shows yet."""
        n = len(grid.shape)
        order = list(grid.canonical.order)
        scale, translate = np.array(grid.spacing or (1.0,) * n)[order], np.zeros(n)
        labels = tuple(map(str, range(-n, 0)))
        if _is_turned(grid):
            turned = np.asarray(grid.affine) @ grid.canonical.matrix(grid.shape)
            scale = -np.linalg.norm(turned[:3, :3], axis=0)
            # Measured along the scan's own axes, so that two grids with one tilt overlay exactly.
            translate = np.linalg.solve(turned[:3, :3] / scale, turned[:3, 3])
            labels = PLANES
        elif "ome" in grid.header:
            ome = grid.header["ome"]
            translate = scale * np.divide(ome["translation"], ome["scale"])[order]
        physical = CompositeAffine(scale, translate, ndim=n)
        units = ("pixel" if grid.spacing is None else "millimeter",) * n
        return cls(grid, _geometry(physical, np.eye(n + 1), units, labels))

    @classmethod
    def of_layer(cls, layer: Layer) -> Self:
        """The placement of a layer's last two or three axes."""
        return cls.of_state(*layer.as_layer_data_tuple()[:2])

    @classmethod
    def of_state(cls, data: Array, state: Mapping[str, Any]) -> Self:
        """The same from what napari gives a writer."""
        ndim, grid = len(state["scale"]), state["metadata"].get(GRID)
        n = min(ndim, len(grid.shape) if grid else 3)
        axes, shape = list(range(ndim - n, ndim)), tuple(data.shape[ndim - n : ndim])
        physical = CompositeAffine(**_parts(state), ndim=ndim).set_slice(axes)
        affine = Affine(affine_matrix=state["affine"]).set_slice(axes).affine_matrix
        units = tuple(map(str, state["units"][-n:]))
        geometry = _geometry(physical, affine, units, state["axis_labels"][-n:])
        if grid is not None and (filed := cls.of_grid(grid)).shape == shape:  # or it was cropped
            sizes = np.abs(physical.scale).tolist()
            if units != filed.geometry["units"] or not np.allclose(
                sizes, np.abs(filed.geometry["scale"])
            ):
                spacing = np.take(in_mm(sizes, units) or sizes, np.argsort(grid.canonical.order))
                grid = grid.with_spacing(spacing.tolist())
            return cls(grid, geometry)
        sizes = np.linalg.norm((affine @ physical.affine_matrix)[:n, :n], axis=0).tolist()
        # Readers of medical images give millimetres without saying so.
        unstated = None if np.allclose(sizes, 1) else tuple(sizes)
        header = {"axes": "zyx"[-n:]}
        return cls(Grid(shape, in_mm(sizes, units) or unstated, header=header), geometry)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a layer."""
        return tuple(self.grid.shape[axis] for axis in self.grid.canonical.order)

    @cached_property
    def to_world(self) -> Floats:
        """From the grid's voxel indices to the viewer's coordinates, as a homogeneous matrix."""
        return self._drawn @ np.linalg.inv(self.grid.canonical.matrix(self.grid.shape))

    @cached_property
    def _drawn(self) -> Floats:
        """The same from a layer's indices."""
        physical = CompositeAffine(**_parts(self.geometry), ndim=len(self.grid.shape))
        matrix: Floats = self.geometry["affine"] @ physical.affine_matrix
        return matrix

    def position_of(self, voxel: Sequence[float]) -> Floats:
        """The viewer's coordinates of a voxel."""
        position: Floats = (self.to_world @ [*voxel, 1])[:-1]
        return position

    def index_at(self, position: Sequence[float] | Floats) -> Floats:
        """Undo `position_of`."""
        point = [0, *position, 1][-len(self.to_world) :]  # an emptied viewer has two axes
        index: Floats = np.linalg.solve(self.to_world, point)[:-1]
        return index

    def extent_of(self, box: Box) -> Floats:
        """The lowest and the highest corner, in the viewer, around a box of voxels."""
        corners = itertools.product(*((side.start - 0.5, side.stop - 0.5) for side in box))
        positions = [self.position_of(corner) for corner in corners]
        return np.array([np.min(positions, axis=0), np.max(positions, axis=0)])

    def voxel_at(self, position: Sequence[float]) -> tuple[int, ...]:
        """The index of the voxel at the viewer's coordinates. It may lie outside the grid."""
        return tuple(np.round(self.index_at(position)).astype(int).tolist())

    def slicing(self, displayed: Sequence[int], ndim: int) -> tuple[int, bool] | None:
        """The grid's axis across the slice on screen, and whether its slider runs against it."""
        hidden = [i for i in range(3) if ndim - 3 + i not in displayed]
        if len(self.grid.shape) < 3 or len(hidden) != 1:
            return None
        row = self.to_world[hidden[0], :3]
        axis = int(np.abs(row).argmax())
        return axis, bool(row[axis] < 0)

    def of_slice(self, axis: int, index: int) -> Self:
        """The placement of an array that holds one slice of the grid, with length 1 on ``axis``."""
        shape = tuple(1 if i == axis else n for i, n in enumerate(self.grid.shape))
        thin = replace(self, grid=replace(self.grid, shape=shape))
        first = [index if i == axis else 0 for i in range(len(shape))]
        shift = self.position_of(first) - thin.position_of([0] * len(shape))
        affine = self.geometry["affine"]
        translate = self.geometry["translate"] + np.linalg.solve(affine[:-1, :-1], shift)
        return replace(thin, geometry={**self.geometry, "translate": translate})

    def to_layer(self, array: Array) -> Array:
        """A view of an array on the grid, as a layer holds it. A series' axes move to the front."""
        return transposed(self.grid.canonical.apply(array), range(len(self.shape), array.ndim))

    def from_layer(self, array: Array) -> Array:
        """Undo `to_layer`."""
        extra = array.ndim - len(self.grid.shape)
        return self.grid.canonical.undo(transposed(array, range(extra, array.ndim)))

    def arguments(self) -> dict[str, Any]:
        """What a new layer needs to lie on this grid, and to be saved on it."""
        # napari's cache for Dask raises KeyError when two threads read slices at once.
        return {**self.geometry, "metadata": {GRID: self.grid}, "cache": False}

    def apply(self, layer: Layer) -> None:
        """Move a layer here."""
        layer.metadata[GRID] = self.grid
        for name, value in self.geometry.items():
            now = getattr(layer, name)
            now = {"affine": layer.affine.affine_matrix, "units": tuple(map(str, layer.units))}.get(
                name, now
            )
            if not np.array_equal(now, value):
                setattr(layer, name, value)

    def is_like(self, other: "Placement") -> bool:
        """Whether layers of the two cover each other voxel for voxel."""
        return other.shape == self.shape and np.allclose(other._drawn, self._drawn)

    def take(self, layer: Layer, role: str) -> Array:
        """The voxels of a mask, truth or other layer on this grid, safe from later painting."""
        role = f"{role} {layer.name!r}"
        voxels = self.line_up(Placement.of_layer(layer), voxels_of(layer), role)
        if voxels.shape != self.grid.shape:
            raise ValueError(f"The {role} holds several volumes or colours; give a single one.")
        return voxels if is_lazy(voxels) else np.array(voxels)

    def line_up(self, other: "Placement", data: Array, role: str) -> Array:
        """A view on this grid of a layer's ``data``, which ``other`` places.

        Two files are compared by their affines, and anything else by where it is drawn.
        """
        own, grid = other.grid, self.grid
        if own.affine is None or grid.affine is None:
            is_bare = np.array_equal(other._drawn, np.eye(len(other._drawn)))
            if self.is_like(other) or (
                is_bare and other.shape == self.shape and not _is_turned(grid)
            ):
                return self.from_layer(data)
            own, grid = other._as_drawn(), self._as_drawn()
        if data.ndim > len(own.shape):
            raise ValueError(f"The {role} holds several volumes or colours; give a single one.")
        return line_up(Volume(other.from_layer(data), own), grid, role)

    def _as_drawn(self) -> Grid:
        """The grid with the viewer's coordinates in place of the scanner's."""
        n, affine = len(self.grid.shape), np.eye(4)
        affine[:n, :n], affine[:n, 3] = self.to_world[:n, :n], self.to_world[:n, n]
        if n == 3:  # so that messages name the sides as they are
            affine[:3] = -affine[2::-1]
        return Grid(self.grid.shape, self.grid.spacing, affine)


def voxels_of(layer: Layer) -> Array:
    """A layer's full-resolution data, as a NumPy or Dask array."""
    return as_volume(layer.data[0] if layer.multiscale else layer.data).data


def _is_turned(grid: Grid) -> bool:
    return grid.affine is not None and len(grid.shape) == 3


def _parts(geometry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: geometry[key] for key in _PARTS}


def _geometry(
    physical: CompositeAffine, affine: Floats, units: Sequence[str], axis_labels: Sequence[str]
) -> dict[str, Any]:
    parts = {key: getattr(physical, key) for key in _PARTS}
    return {**parts, "affine": affine, "units": tuple(units), "axis_labels": tuple(axis_labels)}
