"""Map between the voxels of a grid and the viewer's world coordinates.

napari cannot draw an oblique or permuted affine. So a layer holds a scan with its axes reordered to
(superior, anterior, right), and with negative scales, which the default camera draws in the
radiological convention. Nothing is resampled, and each step is undone on the way back.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from napari.components import Dims
from napari.layers import Layer
from napari.utils.transforms import Affine, CompositeAffine

from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.core.boxes import Box
from napari_quorum.core.orientation import transposed
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.io.inputs import as_volume
from napari_quorum.io.lineup import line_up
from napari_quorum.io.units import MM_BY_UNIT, in_mm, length_unit

GRID = "quorum_grid"
"""The key of a layer's metadata that holds the grid of its file."""

PLANES = ("axial", "coronal", "sagittal")
"""The plane that is normal to each axis of a scan's layer."""

_PLANES_BY_AXES = ("XY", "XZ", "YZ")

_PARTS = ("scale", "translate", "rotate", "shear")


@dataclass(frozen=True, eq=False)
class Placement:
    """A grid, and the geometry of the layers that show arrays on it."""

    grid: Grid
    geometry: Mapping[str, Any]
    """Arguments of a layer: scale, translate, rotate, shear, affine, units and axis_labels."""

    @classmethod
    def of_grid(cls, grid: Grid) -> Self:
        """Choose the placement for a file or an array that no layer shows yet."""
        n = len(grid.shape)
        order = list(grid.canonical.order)
        # Plugins that measure objects take their unit from the layer's scale.
        unit = {"mm": "millimeter", "µm": "micrometer"}[length_unit(grid)]
        scale = np.array(grid.spacing or (1.0,) * n)[order] / MM_BY_UNIT[unit]
        translate = np.zeros(n)
        labels = tuple(map(str, range(-n, 0)))
        if _is_oriented(grid):
            turned = np.asarray(grid.affine) @ grid.canonical.matrix(grid.shape)
            scale = -np.linalg.norm(turned[:3, :3], axis=0)
            # Measured along the scan's own axes, so that two grids with one tilt overlay exactly.
            translate = np.linalg.solve(turned[:3, :3] / scale, turned[:3, 3])
            labels = PLANES
        elif "ome" in grid.header:
            ome = grid.header["ome"]
            translate = scale * np.divide(ome["translation"], ome["scale"])[order]
        physical = CompositeAffine(scale, translate, ndim=n)
        units = ("pixel" if grid.spacing is None else unit,) * n
        return cls(grid, _geometry(physical, np.eye(n + 1), units, labels))

    @classmethod
    def of_layer(cls, layer: Layer) -> Self:
        """Read the placement of a layer's last two or three axes."""
        return cls.of_state(*layer.as_layer_data_tuple()[:2])

    @classmethod
    def of_state(cls, data: Array, state: Mapping[str, Any]) -> Self:
        """Read the placement from a layer's data and arguments, as a writer gets them."""
        ndim, grid = len(state["scale"]), state["metadata"].get(GRID)
        n = min(ndim, len(grid.shape) if grid else 3)
        axes, shape = list(range(ndim - n, ndim)), tuple(data.shape[ndim - n : ndim])
        physical = CompositeAffine(**_parts(state), ndim=ndim).set_slice(axes)
        affine = Affine(affine_matrix=state["affine"]).set_slice(axes).affine_matrix
        units = tuple(map(str, state["units"][-n:]))
        geometry = _geometry(physical, affine, units, state["axis_labels"][-n:])
        # The file's grid holds unless the layer was cropped. The user may have changed its spacing.
        if grid is not None and (as_read := cls.of_grid(grid)).shape == shape:
            sizes, read_sizes = np.abs(physical.scale).tolist(), np.abs(as_read.geometry["scale"])
            if units != as_read.geometry["units"] or not np.allclose(sizes, read_sizes):
                spacing = np.take(in_mm(sizes, units) or sizes, np.argsort(grid.canonical.order))
                grid = grid.with_spacing(spacing.tolist())
            return cls(grid, geometry)
        sizes = np.linalg.norm((affine @ physical.affine_matrix)[:n, :n], axis=0).tolist()
        # Other plugins' readers of medical images give millimetres, but do not set the unit.
        unstated = None if np.allclose(sizes, 1) else tuple(sizes)
        header = {"axes": "zyx"[-n:]}
        return cls(Grid(shape, in_mm(sizes, units) or unstated, header=header), geometry)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a layer."""
        return tuple(self.grid.shape[axis] for axis in self.grid.canonical.order)

    @cached_property
    def to_world(self) -> Floats:
        """The homogeneous matrix from the grid's voxel indices to world coordinates."""
        return self._drawn @ np.linalg.inv(self.grid.canonical.matrix(self.grid.shape))

    @cached_property
    def _drawn(self) -> Floats:
        """The homogeneous matrix from a layer's indices to world coordinates."""
        physical = CompositeAffine(**_parts(self.geometry), ndim=len(self.grid.shape))
        matrix: Floats = self.geometry["affine"] @ physical.affine_matrix
        return matrix

    def position_of(self, voxel: Sequence[float]) -> Floats:
        """Return the world coordinates of a voxel."""
        position: Floats = (self.to_world @ [*voxel, 1])[:-1]
        return position

    def index_at(self, position: Sequence[float] | Floats) -> Floats:
        """Return the fractional voxel index at some world coordinates."""
        point = [0, *position, 1][-len(self.to_world) :]  # An empty viewer has only two axes.
        index: Floats = np.linalg.solve(self.to_world, point)[:-1]
        return index

    def extent_of(self, box: Box) -> Floats:
        """Return the lowest and the highest corner of a box of voxels, in world coordinates."""
        corners = itertools.product(*((side.start - 0.5, side.stop - 0.5) for side in box))
        positions = [self.position_of(corner) for corner in corners]
        return np.array([np.min(positions, axis=0), np.max(positions, axis=0)])

    def voxel_at(self, position: Sequence[float]) -> tuple[int, ...]:
        """Return the index of the voxel at some world coordinates. It may lie outside the grid."""
        return tuple(np.round(self.index_at(position)).astype(int).tolist())

    def slicing(self, dims: Dims) -> tuple[int, bool] | None:
        """Return the grid's axis normal to the slice on screen, and whether its slider is reversed.

        Return None if no single slice of a 3-D grid is on screen.
        """
        hidden = [i for i in range(3) if dims.ndim - 3 + i not in dims.displayed]
        if len(self.grid.shape) < 3 or len(hidden) != 1:
            return None
        row = self.to_world[hidden[0], :3]
        axis = int(np.abs(row).argmax())
        return axis, bool(row[axis] < 0)

    def of_slice(self, axis: int, index: int) -> Self:
        """Return the placement of one slice of the grid, which has length 1 on ``axis``."""
        shape = tuple(1 if i == axis else n for i, n in enumerate(self.grid.shape))
        thin = replace(self, grid=replace(self.grid, shape=shape))
        first = [index if i == axis else 0 for i in range(len(shape))]
        shift = self.position_of(first) - thin.position_of([0] * len(shape))
        affine = self.geometry["affine"]
        translate = self.geometry["translate"] + np.linalg.solve(affine[:-1, :-1], shift)
        return replace(thin, geometry={**self.geometry, "translate": translate})

    def to_layer(self, array: Array) -> Array:
        """View an array on the grid in a layer's order of axes. The axes of a series come first."""
        return transposed(self.grid.canonical.apply(array), range(len(self.shape), array.ndim))

    def from_layer(self, array: Array) -> Array:
        """View a layer's array in the grid's order of axes. This undoes `to_layer`."""
        extra = array.ndim - len(self.grid.shape)
        return self.grid.canonical.undo(transposed(array, range(extra, array.ndim)))

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that a new layer needs to lie on this grid and be saved on it."""
        # napari's cache for Dask raises KeyError when two threads read slices at once.
        return {**self.geometry, "metadata": {GRID: self.grid}, "cache": False}

    def apply(self, layer: Layer) -> None:
        """Give a layer this geometry. Only the parts that differ are set, as each is slow."""
        layer.metadata[GRID] = self.grid
        now = _geometry(layer, layer.affine.affine_matrix, layer.units, layer.axis_labels)
        for name, value in self.geometry.items():
            if not np.array_equal(now[name], value):
                setattr(layer, name, value)

    def is_like(self, other: "Placement") -> bool:
        """Whether layers with the two placements cover each other voxel for voxel."""
        return other.shape == self.shape and np.allclose(other._drawn, self._drawn)

    def take(self, layer: Layer, role: str) -> Array:
        """Get a layer's voxels on this grid, as a copy that later painting cannot change.

        ``role`` says what the layer is for, such as "mask", in the message of an error.
        """
        role = f"{role} {layer.name!r}"
        voxels = self.line_up(Placement.of_layer(layer), voxels_of(layer), role)
        if voxels.shape != self.grid.shape:
            raise ValueError(f"The {role} holds several volumes or colours; give a single one.")
        return voxels if is_lazy(voxels) else np.array(voxels)

    def line_up(self, other: "Placement", data: Array, role: str) -> Array:
        """View on this grid the ``data`` of a layer whose placement is ``other``.

        Two files are lined up by their affines. Anything else is lined up by where it is drawn.
        """
        own, grid = other.grid, self.grid
        if own.affine is None or grid.affine is None:
            has_no_geometry = np.array_equal(other._drawn, np.eye(len(other._drawn)))
            fits_by_shape = has_no_geometry and other.shape == self.shape and not _is_oriented(grid)
            if self.is_like(other) or fits_by_shape:
                return self.from_layer(data)
            own, grid = other._as_drawn(), self._as_drawn()
        if data.ndim > len(own.shape):
            raise ValueError(f"The {role} holds several volumes or colours; give a single one.")
        return line_up(Volume(other.from_layer(data), own), grid, role)

    def _as_drawn(self) -> Grid:
        """Return the grid with the viewer's world coordinates in place of the scanner's."""
        n, affine = len(self.grid.shape), np.eye(4)
        affine[:n, :n], affine[:n, 3] = self.to_world[:n, :n], self.to_world[:n, n]
        if n == 3:  # Convert to RAS, so that messages name the sides correctly.
            affine[:3] = -affine[2::-1]
        return Grid(self.grid.shape, self.grid.spacing, affine)


def plane_titles(grid: Grid) -> dict[str, str]:
    """Name the `PLANES` for users. An image without an anatomical orientation has only axes."""
    titles = map(str.title, PLANES) if _is_oriented(grid) else _PLANES_BY_AXES
    return dict(zip(PLANES, titles, strict=True))


def voxels_of(layer: Layer) -> Array:
    """Get a layer's data at full resolution, as a NumPy or Dask array."""
    return as_volume(layer.data[0] if layer.multiscale else layer.data).data


def _is_oriented(grid: Grid) -> bool:
    """Whether a grid has anatomical axes, which its layers reorder."""
    return grid.affine is not None and len(grid.shape) == 3


def _parts(geometry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: geometry[key] for key in _PARTS}


def _geometry(source: Any, affine: Floats, units: Any, axis_labels: Any) -> dict[str, Any]:
    """Collect a layer's geometry. ``source`` has the scale, translate, rotate and shear."""
    parts = {key: getattr(source, key) for key in _PARTS}
    names = {"units": tuple(map(str, units)), "axis_labels": tuple(axis_labels)}
    return {**parts, "affine": affine, **names}
