"""The training examples: painted heads with their labels, and images that show no brain.

The generator's axes run to the right, anterior and superior. The examples have them reversed, as
the product's canonical axes are.
"""

from typing import NamedTuple

import numpy as np
from contrasts import random_bleeding, random_brightness, random_contrast
from grid import SHAPE, VOXEL_MM, distance_from, random_field
from loops import classify, mix
from materials import KINDS
from patients import make_patient, random_conditions
from scanner import acquire, distort, in_view, left_by_stripping, random_faults, rescale
from scipy import ndimage
from scipy.spatial.transform import Rotation

USUAL_ML = 1500
"""A close view is zoomed so that the skull holds this volume. A head's size is relative to it."""
CENTRE_MM = (0, 0, 4)
"""Where the centre of the skull's cavity lies in a close view. The cerebellum needs room below."""
WIDE_VOXELS, WIDE_VOXEL_MM = 40, 6.6

INFANT_CHANCE = 0.07
NO_BRAIN_CHANCES = {"close": 0.02, "wide": 0.2}
YOUNG_VENTRICLES_ML, YOUNG_WEIGHT = 25, 1.8
"""Most of the label maps are of old people, so the others are drawn more often."""
UNKNOWN = -1


class CloseView(NamedTuple):
    """An example for `network.Segmenter`."""

    image: np.ndarray
    size: float
    """The head's true length, as a multiple of its length in the image."""
    kind: int
    """An index into `materials.KINDS`, or `UNKNOWN`."""
    is_stripped: bool
    classes: np.ndarray
    """(*shape, 4): indices into `materials.CLASSES`, at each voxel's sample points."""
    right: np.ndarray
    """From 0 to 255: how surely a voxel lies in the half of the brain at the last axis's end."""


class WideView(NamedTuple):
    """An example for `network.Locator`. It is a cube of `WIDE_VOXELS`."""

    image: np.ndarray
    inside: np.ndarray
    """The share of each voxel that lies inside the skull, also where the image was cut."""
    directions: np.ndarray
    """(2, 3): unit vectors to the top and to the front of the head. They are 0 without a brain."""


def close_view(rng, heads):
    """A `CloseView` that depends only on the generator's state and the `label_maps.Head`s."""
    faults, size = random_faults(rng), float(np.exp(rng.normal(0, 0.05)))
    if rng.random() < NO_BRAIN_CHANCES["close"]:
        image, nothing = _random_object(rng, faults, 1), np.zeros((*SHAPE, 4), np.uint8)
        kind = KINDS.index("no brain")
        return CloseView(_reversed(image), size, kind, False, nothing, nothing[..., 0].copy())
    centre = rng.normal(CENTRE_MM, rng.choice((2, 6), p=(0.85, 0.15)))
    zoom = float(np.exp(rng.normal(0, 0.03)))
    head = _paint_head(rng, heads, faults, _random_turn(rng, 0.03), centre, zoom)
    if head.contrast.startswith(("newborn", "toddler")):
        size = rng.uniform(0.6, 0.82) if "newborn" in head.contrast else rng.uniform(0.72, 0.97)
    elif rng.random() < 0.03:  # the header has a wrong voxel size
        size = rng.uniform(0.75, 1.3)
    classes = classify(head.patient.samples, head.left > 0.5, head.in_view)
    right = (127.5 + 127.5 * np.tanh(head.patient.to_midline)).astype(np.uint8)
    kind = KINDS.index(head.kind) if head.kind else UNKNOWN
    is_stripped = "stripped" in faults
    return CloseView(_reversed(head.image), size, kind, is_stripped, classes, _reversed(right))


def wide_view(rng, heads):
    """A `WideView`. It is painted on the same grid as a close one, with the head made small."""
    faults, zoom = random_faults(rng), 2 * VOXEL_MM / WIDE_VOXEL_MM
    if rng.random() < NO_BRAIN_CHANCES["wide"]:
        image = _pooled(_random_object(rng, faults, zoom))
        return WideView(image, np.zeros_like(image), np.zeros((2, 3), np.float32))
    zoom *= np.exp(rng.normal(0, 0.07)) if rng.random() < 0.7 else rng.uniform(0.55, 1.3)
    # The product centres the view on all that is bright, and so on any face and neck too.
    face = np.array((0, -8, 25)) * rng.uniform(0, 2) * ("stripped" not in faults)
    turn, centre = _random_turn(rng, 0.25), zoom * rng.normal(face, 9)
    head = _paint_head(rng, heads, faults, turn, centre, float(zoom))
    directions = np.ascontiguousarray(turn[[2, 1], ::-1], np.float32)
    return WideView(_pooled(head.image), _pooled(head.patient.depth > 0), directions)


class _PaintedHead(NamedTuple):
    image: np.ndarray
    patient: tuple
    contrast: str
    kind: str | None
    left: np.ndarray
    """The share of each voxel that skull stripping has left."""
    in_view: np.ndarray


def _random_turn(rng, chance_of_any):
    """A matrix for how a head lies: mostly nodding, but sometimes up to 50° about any axis."""
    if rng.random() < chance_of_any:
        axis = rng.normal(size=3)
        vector = axis / np.linalg.norm(axis) * rng.uniform(0, 50)
    else:
        vector = rng.normal(0, (12, 4, 5)) * rng.choice((1, 2), p=(0.88, 0.12))
    return Rotation.from_rotvec(vector, degrees=True).as_matrix()


def _paint_head(rng, heads, faults, turn, centre, zoom):
    is_infant = rng.random() < INFANT_CHANCE
    if is_infant and rng.random() < 0.4:  # as the usual pipeline for infants leaves it
        faults = faults | {"cerebrum only"}
    young = 3 * YOUNG_WEIGHT if is_infant else YOUNG_WEIGHT
    weights = np.array([young if h.ventricles_ml < YOUNG_VENTRICLES_ML else 1 for h in heads])
    head = heads[rng.choice(len(heads), p=weights / weights.sum())]
    stretch = np.exp(rng.normal(0, 0.05, 3))
    stretch *= np.cbrt(head.intracranial_ml / USUAL_ML / stretch.prod()) / zoom
    pose = ((stretch * (rng.choice((-1, 1)), 1, 1))[:, None] * turn).astype(np.float32)
    patient = make_patient(rng, head, pose, centre, random_conditions(rng, is_infant))

    name, contrast = random_contrast(rng, is_infant)
    sizes = rng.uniform(3, 8), rng.uniform(14, 40)
    fine, coarse = (random_field(rng, mm) for mm in sizes)
    reach = rng.uniform(8, 25) * (1 + 0.4 * coarse).clip(0.1)
    haze = (1 - patient.to_ventricle / reach).clip(0, 1) * (abs(patient.to_midline) / 20).clip(0, 1)
    textures = tuple(np.float32(each).ravel() for each in (fine, coarse, haze))
    bleeding = np.float32(random_bleeding(rng, name))
    brightness, samples = random_brightness(rng, name, contrast), patient.samples.reshape(-1, 4)
    image = mix(samples, *brightness, textures, bleeding).reshape(SHAPE)
    if name == "PET":
        image = ndimage.gaussian_filter(image, rng.uniform(1, 2.2))
    if name == "DWI":
        image = distort(rng, image, patient)
    if name in ("ADC", "FA", "CT", "windowed CT"):
        faults = (faults | {"calibrated"}) - {"wrong zero", "noisy air"}
    left = np.ones(SHAPE, np.float32)
    if "stripped" in faults:
        left = left_by_stripping(rng, patient)
    seen = in_view(rng, patient, centre, zoom, faults)
    image = rescale(rng, acquire(rng, image, faults), patient.depth > 5, faults) * left * seen
    return _PaintedHead(image.astype(np.float32), patient, name, contrast.kind, left, seen)


def _random_object(rng, faults, zoom):
    """Layers and patches inside an outline, like a limb, a trunk, a phantom or cells."""
    u = rng.uniform

    def outline(spread, radius):
        stretch = np.exp(rng.normal(0, 0.25, 3)) * np.where(u(size=3) < 0.2, 5, 1)
        depth = radius * zoom - distance_from(rng.normal(0, spread * zoom, 3), stretch)
        return depth + u(0, 0.15) * radius * zoom * random_field(rng, u(20, 70))

    body = outline(8, u(35, 110) if u() < 0.8 else u(100, 300))
    image = np.where(random_field(rng, 3 + 37 * u() ** 2) > u(-1, 2), u(0, 1.5), u(0.05, 1.2))
    for _ in range(rng.integers(8)):
        depth = outline(30, u(8, 45))
        image[depth > 0] = u(0, 1.5)
        image[depth > u(1, 5)] = u(0, 2)
    for thickness in np.sort(u(0, 20 * zoom, rng.integers(4)))[::-1]:
        image[body < thickness] = u(0, 2.5) * u()
    image *= (body > 0) * np.exp(u(0, 0.3) * random_field(rng, u(3, 15)))
    return acquire(rng, ndimage.gaussian_filter(image.astype(np.float32), u(0.3, 1)), faults)


def _reversed(array):
    return np.ascontiguousarray(array.swapaxes(0, 2))


def _pooled(image):
    """The middle cube of the grid, with voxels twice as wide."""
    cube = image[tuple(slice(n // 2 - WIDE_VOXELS, n // 2 + WIDE_VOXELS) for n in SHAPE)]
    return _reversed(cube.reshape((WIDE_VOXELS, 2) * 3).mean(axis=(1, 3, 5), dtype=np.float32))
