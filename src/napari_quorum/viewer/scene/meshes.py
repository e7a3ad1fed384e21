"""The 3-D view: the brain cut open, with its deep structures and its doubtful places left whole.

Light and shade are worked into the colours once, so that turning it is quick without a GPU.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from napari_quorum.analysis.places import Place, find_places
from napari_quorum.analysis.whole import whole
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.charts import palette
from napari_quorum.core.arrays import Floats, Integers, Mask
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.results.run import Run
from napari_quorum.viewer.scene import colormaps, slices
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.looks import DEEP, MODEL
from napari_quorum.viewer.scene.placement import PLANES, Placement

_MOST_CELLS = 500_000
"""A larger box is meshed at a coarser step."""
_SHELL, _GLASS, _TINT = "#d8cfc8", 0.32, 0.25
_LIGHT = np.array([-0.8, -0.45, -0.4])


class Mesh(NamedTuple):
    """Triangles in the viewer's coordinates."""

    vertices: Floats
    faces: Integers
    colors: Floats


class Model(NamedTuple):
    """What is drawn of a result, before it is cut."""

    shell: Mesh
    parts: Mesh
    solid: Mask
    """The voxels within the shell."""


def build_model(result: Run, placement: Placement, places: Sequence[Place] | None) -> Model:
    """Mesh a result. A worker may call this."""
    labels, codes = whole("A 3-D view", [result.labels, result.structures])
    solid = labels > 0
    if "CSF" in result.class_names:  # so that the folds show
        solid &= labels != 1 + result.class_names.index("CSF")
    red = palette.REGION_COLORS[UNHEALTHY]
    parts = [
        _mesh(place.mask, placement, red, [side.start for side in place.box])
        for place in (find_places(result) if places is None else places)
    ]
    boxes = () if codes is None else ndimage.find_objects(codes, 255)
    for kind in (KINDS[name] for name in DEEP) if boxes else ():
        color = f"#{bytes(kind.structure.colour).hex()}"
        for code in (code for code in kind.codes if boxes[code - 1]):
            box = boxes[code - 1]
            parts.append(_mesh(codes[box] == code, placement, color, [side.start for side in box]))
    return Model(_mesh(solid, placement, _SHELL), _joined(parts), solid)


def _mesh(mask: Mask, placement: Placement, color: str, origin: Sequence[int] = (0, 0, 0)) -> Mesh:
    """The smoothed surface of a mask, whose first voxel is ``origin`` of the grid."""
    held = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(held[0]):
        return _joined([])
    box = mask[tuple(slice(along[0], along[-1] + 1) for along in held)]
    step = max(int(np.ceil((box.size / _MOST_CELLS) ** (1 / 3))), _least_step(placement))
    shares = ndimage.uniform_filter(np.pad(box, 2 * step).astype(np.float32), step)
    shares = ndimage.gaussian_filter(shares[::step, ::step, ::step], 0.55)
    cells, faces, normals, _ = marching_cubes(shares, min(0.5, 0.6 * shares.max()))
    # What is more closed in than a plane gets less light.
    closed = ndimage.gaussian_filter(shares, 2)[tuple(np.rint(cells).astype(int).T)]
    voxels = step * (cells - 2) - (step % 2 == 0) / 2 + [along[0] for along in held] + origin
    to_world = placement.to_world
    normals = normals @ np.linalg.inv(to_world[:3, :3])
    facing = normals @ _LIGHT / np.maximum(np.linalg.norm(normals, axis=1), 1e-9)
    light = (0.72 + 0.28 * facing) * np.clip(1.75 - 1.7 * closed, 0.3, 1)
    colors = np.tile(palette.rgba(color), (len(cells), 1))
    colors[:, :3] *= light[:, None]
    return Mesh(voxels @ to_world[:3, :3].T + to_world[:3, 3], faces, colors)


def _least_step(placement: Placement) -> int:
    """That of the whole image, so that small parts do not outweigh the shell."""
    return 1 + (math.prod(placement.shape) > 8 * _MOST_CELLS)


def cut_open(model: Model, layers: ResultLayers, axis: int | None) -> Mesh:
    """The model, cut across an axis of the viewer at the crosshair; with None, as glass."""
    shell = model.shell
    if axis is None:  # drawn last, as it hides nothing
        return _joined([model.parts, shell._replace(colors=shell.colors * [1, 1, 1, _GLASS])])
    beyond = shell.vertices[:, axis] >= layers.viewer.dims.point[axis - 3]
    kept = shell._replace(faces=shell.faces[beyond[shell.faces].any(axis=1)])
    flat = np.maximum(shell.vertices[:, axis], layers.viewer.dims.point[axis - 3] + 0.01)
    kept = kept._replace(vertices=np.where(np.arange(3) == axis, flat[:, None], shell.vertices))
    return _joined([model.parts, kept, _face(model, layers, axis)])


def _face(model: Model, layers: ResultLayers, axis: int) -> Mesh:
    """The anatomy on the cut, tinted by its labels."""
    center, axes = np.array(layers.viewer.dims.point), [i - 3 for i in range(3) if i != axis]
    low, high = layers.extent[:, axes]
    center[axes], step = (low + high) / 2, (high - low).max() / 160
    rows, columns = ((high - low) / step).astype(int) + 2
    window = slices.Window(center, tuple(axes), np.full(2, step), (rows, columns))
    corners, classes = slices.corners_of(window, layers.placement.index_at), colormaps.classes().map
    sheets = slices.sheets_of(filter(None, [layers.scan]), window)
    sheets.append(
        slices.Sheet(layers.state.result.labels, corners, classes, _TINT if sheets else 1)
    )
    pixels = slices.draw(sheets, window.shape).reshape(-1, 3)
    solid, inside = slices.sample(sheets[-1]._replace(data=model.solid), window.shape)
    filled = ndimage.binary_fill_holes(solid & inside)
    i = np.flatnonzero(np.pad(filled[:-1, :-1] & filled[1:, 1:], (0, 1)))
    faces = np.r_[np.c_[i, i + 1, i + columns], np.c_[i + 1, i + columns + 1, i + columns]]
    vertices = np.tile(window.point_at(0, 0)[-3:], (rows * columns, 1))
    vertices[:, axes] += step * np.argwhere(np.ones(window.shape, bool))
    return Mesh(vertices, faces, np.c_[pixels / 255, np.ones(len(pixels))])


def _joined(meshes: Sequence[Mesh]) -> Mesh:
    empty = Mesh(np.zeros((0, 3)), np.zeros((0, 3), int), np.zeros((0, 4)))
    vertices, faces, colors = zip(empty, *meshes, strict=True)
    starts = np.cumsum([0, *map(len, vertices)])
    faces = tuple(each + start for each, start in zip(faces, starts, strict=False))
    return Mesh(np.concatenate(vertices), np.concatenate(faces), np.concatenate(colors))


def show_model(layers: ResultLayers) -> None:
    """Put the model of `build_model` into its layer, cut as the state says."""
    cut = layers.state.cut
    mesh = cut_open(layers.model[1], layers, None if cut is None else PLANES.index(cut))
    data = mesh.vertices.astype(np.float32), mesh.faces, np.ones(len(mesh.vertices), np.float32)
    if (layer := layers.get(MODEL)) is None:
        shared = {key: layers.placement.geometry[key] for key in ("units", "axis_labels")}
        look = {"name": layers.name_for(MODEL), "shading": "none", "visible": False, **shared}
        layers.add(MODEL, (data, look | {"vertex_colors": mesh.colors}, "surface"))
        return
    with layer.events.blocker_all():  # the colours and the vertices must change together
        layer.vertex_colors = None
        layer.data = data
    layer.vertex_colors = mesh.colors
