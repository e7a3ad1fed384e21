"""The surfaces of the 3-D view: a brain with its structures and places, or an image's objects.

The lighting is computed into the vertex colours once, so that the view turns fast without a GPU.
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
from napari_quorum.charts import palette, render
from napari_quorum.core.arrays import Floats, Integers, Labels, Mask
from napari_quorum.core.boxes import bounding_box
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.results.run import Run
from napari_quorum.viewer.scene import colormaps, slices
from napari_quorum.viewer.scene.layers import ResultLayers
from napari_quorum.viewer.scene.looks import DEEP, MODEL
from napari_quorum.viewer.scene.placement import PLANES, Placement

_MOST_CELLS = 500_000
"""A box with more voxels than this is meshed at a coarser step."""
_SHELL_COLOR, _GLASS_OPACITY, _LABEL_OPACITY = "#d8cfc8", 0.32, 0.25
_UNDER_GLOW = 0.25
"""The opacity of all surfaces while the disagreement glows, which needs a dark ground."""
_LIGHT_DIRECTION = np.array([-0.8, -0.45, -0.4])
_CUT_PIXELS = 160
"""The resolution of the scan's picture on the cut, along its longer side."""


class Mesh(NamedTuple):
    """Triangles in the viewer's world coordinates, with an RGBA colour for each vertex."""

    vertices: Floats
    faces: Integers
    colors: Floats


class Model(NamedTuple):
    """The surfaces of a result before the cut."""

    shell: Mesh
    """Of the brain, or of the objects of any other image."""
    parts: dict[str, Mesh]
    """What lies inside: the places to review, and the `DEEP` structures by their kind."""
    solid: Mask
    """The voxels within the shell."""


def build_model(result: Run, placement: Placement, places: Sequence[Place] | None) -> Model:
    """Compute the surfaces of a result. A worker may call this."""
    labels, codes = whole("A 3-D view", [result.labels, result.structures])
    solid = labels > 0
    # Without CSF, the sulci are visible. In other images, the background fills most of the edge.
    edge = np.concatenate([np.take(labels, [0, -1], axis).ravel() for axis in range(3)])
    names = result.class_names
    background = 1 + names.index("CSF") if "CSF" in names else np.bincount(edge).argmax()
    solid &= labels != background
    if background and "CSF" not in names:
        return Model(_mesh(solid, placement, labels), {}, solid)
    red = palette.REGION_COLORS[UNHEALTHY]
    lumps = [
        _mesh(place.mask, placement, red, [side.start for side in place.box])
        for place in (find_places(result) if places is None else places)
    ]
    parts = {"places": _joined(lumps)}
    boxes = () if codes is None else ndimage.find_objects(codes, 255)
    for name in DEEP if boxes else ():
        color, sides = f"#{bytes(KINDS[name].structure.color).hex()}", []
        for code in (code for code in KINDS[name].codes if boxes[code - 1]):
            box = boxes[code - 1]
            sides.append(_mesh(codes[box] == code, placement, color, [side.start for side in box]))
        parts[name] = _joined(sides)
    return Model(_mesh(solid, placement, _SHELL_COLOR), parts, solid)


def _mesh(
    mask: Mask, placement: Placement, color: str | Labels, origin: Sequence[int] = (0, 0, 0)
) -> Mesh:
    """Compute the smoothed surface of a mask, whose first voxel lies at ``origin`` in the grid.

    It has one ``color``, or the colours of the classes in a label map.
    """
    if (sides := bounding_box(mask)) is None:
        return _joined([])
    box = mask[sides]
    step = max(int(np.ceil((box.size / _MOST_CELLS) ** (1 / 3))), _least_step(placement))
    fractions = ndimage.uniform_filter(np.pad(box, 2 * step).astype(np.float32), step)
    fractions = ndimage.gaussian_filter(fractions[::step, ::step, ::step], 0.55)
    cells, faces, normals, _ = marching_cubes(fractions, min(0.5, 0.6 * fractions.max()))
    # Ambient occlusion: a vertex with more tissue around it, as in a sulcus, gets less light.
    closed = ndimage.gaussian_filter(fractions, 2)[tuple(np.rint(cells).astype(int).T)]
    voxels = step * (cells - 2) - (step % 2 == 0) / 2 + [side.start for side in sides] + origin
    to_world = placement.to_world
    normals = normals @ np.linalg.inv(to_world[:3, :3])
    facing = normals @ _LIGHT_DIRECTION / np.maximum(np.linalg.norm(normals, axis=1), 1e-9)
    light = (0.72 + 0.28 * facing) * np.clip(1.75 - 1.7 * closed, 0.3, 1)
    if isinstance(color, str):
        colors = np.tile(palette.rgba(color), (len(cells), 1))
    else:
        nearest = ndimage.maximum_filter(color * mask, step + 1)
        at = np.rint(voxels).astype(int).clip(0, np.subtract(mask.shape, 1))
        colors = np.array(list(map(palette.rgba, (_SHELL_COLOR, *palette.CLASS_COLORS))))[
            nearest[*at.T]
        ]
    colors[:, :3] *= light[:, None]
    return Mesh(voxels @ to_world[:3, :3].T + to_world[:3, 3], faces, colors)


def _least_step(placement: Placement) -> int:
    """Return the finest step allowed, so that small parts get no more triangles than the shell."""
    return 1 + (math.prod(placement.shape) > 8 * _MOST_CELLS)


def cut_open(model: Model, layers: ResultLayers, axis: int | None) -> Mesh:
    """Cut the shell at the crosshair, across an axis of the viewer. With None, leave it whole.

    A shell with something to see inside it is glass. It is drawn last, so that this stays visible.
    """
    shell, glow, parts, face = model.shell, layers.state.glow, list(model.parts.values()), []
    if axis is not None:
        point = layers.viewer.dims.point[axis - 3]
        faces = shell.faces[(shell.vertices[:, axis] >= point)[shell.faces].any(axis=1)]
        flat = np.maximum(shell.vertices[:, axis], point + 0.01)
        vertices = np.where(np.arange(3) == axis, flat[:, None], shell.vertices)
        shell, face = Mesh(vertices, faces, shell.colors), [_face(model, layers, axis)]
    if glow is not None:
        chosen = [model.parts[glow.structure]] if glow.structure in model.parts else []
        return _joined([_glass(each, _UNDER_GLOW) for each in (*chosen, *face, shell)])
    return _joined([*parts, _glass(shell, _GLASS_OPACITY) if parts and not face else shell, *face])


def _glass(mesh: Mesh, opacity: float) -> Mesh:
    return mesh._replace(colors=mesh.colors * [1, 1, 1, opacity])


def _face(model: Model, layers: ResultLayers, axis: int) -> Mesh:
    """Make the flat face of the cut, which shows the scan tinted by its labels."""
    center, axes = np.array(layers.viewer.dims.point), [i - 3 for i in range(3) if i != axis]
    low, high = layers.extent[:, axes]
    center[axes], step = (low + high) / 2, (high - low).max() / _CUT_PIXELS
    rows, columns = ((high - low) / step).astype(int) + 2
    window = slices.Window(center, tuple(axes), np.full(2, step), (rows, columns))
    corners, classes = slices.corners_of(window, layers.placement.index_at), colormaps.classes().map
    slice_stack = slices.slice_layers(filter(None, [layers.scan]), window)
    opacity = _LABEL_OPACITY if slice_stack else 1
    slice_stack.append(render.SliceLayer(layers.state.result.labels, corners, classes, opacity))
    pixels = render.draw(slice_stack, window.shape).reshape(-1, 3)
    solid, inside = render.sample(slice_stack[-1]._replace(data=model.solid), window.shape)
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
    """Put the surfaces from `build_model` into their layer, cut as the state asks."""
    cut = layers.state.cut
    mesh = cut_open(layers.model[1], layers, None if cut is None else PLANES.index(cut))
    data = mesh.vertices.astype(np.float32), mesh.faces, np.ones(len(mesh.vertices), np.float32)
    if (layer := layers.get(MODEL)) is None:
        layers.add_off_grid(MODEL, data, "surface", shading="none", vertex_colors=mesh.colors)
        return
    with layer.events.blocker_all():  # The colours and the vertices must change together.
        layer.vertex_colors = None
        layer.data = data
    layer.vertex_colors = mesh.colors
