"""The training examples: painted heads with their labels, and images that show no brain."""

from typing import NamedTuple

import numpy as np
from contrasts import random_brightness, random_contrast
from grid import SHAPE, distance_from, normalise, random_field
from loops import mix
from materials import CLASS_OF
from patients import random_patient
from scanner import acquire, kept_region, random_faults
from scipy import ndimage

CHANCES = {"adult": 0.86, "infant": 0.07, "turned": 0.035, "no brain": 0.035}


class Example(NamedTuple):
    """What is None is not asked of the network."""

    image: np.ndarray
    kind: str | None
    """One of `materials.KINDS`."""
    classes: np.ndarray | None = None
    """(*SHAPE, 4): indices into `materials.CLASSES`, at each voxel's sample points."""
    to_midline: np.ndarray | None = None


def random_example(rng, heads):
    """An `Example` that depends on nothing but the generator's state and the `label_maps.Head`s."""
    what = rng.choice(list(CHANCES), p=list(CHANCES.values()))
    faults = random_faults(rng)
    if what == "no brain":
        image = normalise(acquire(rng, _random_object(rng), faults))
        return Example(image, "no brain", np.zeros((*SHAPE, 4), np.uint8))
    head, is_infant = heads[rng.integers(len(heads))], what == "infant"
    patient = random_patient(rng, head, is_infant=is_infant, is_turned=what == "turned")
    name, contrast = random_contrast(rng, is_infant)
    textures = random_field(rng, rng.uniform(3, 7)).ravel(), random_field(rng, 28).ravel()
    samples = patient.samples.reshape(-1, 4)
    image = mix(samples, *random_brightness(rng, name, contrast), textures).reshape(SHAPE)
    if name == "PET":
        image = ndimage.gaussian_filter(image, rng.uniform(1, 2.2))
    kept = kept_region(rng, patient, faults)
    image = normalise(acquire(rng, image, faults) * kept)
    if what == "turned":
        return Example(image, "turned")
    if contrast.kind == "no MR":
        return Example(image, contrast.kind)
    classes = CLASS_OF[patient.samples] * kept[..., None]
    return Example(image, contrast.kind, classes, patient.to_midline)


def _random_object(rng):
    """Layers and patches inside an outline, like a limb, a trunk or a phantom."""
    u = rng.uniform

    def outline(spread, radius):
        stretch = np.exp(rng.normal(0, 0.25, 3)) * np.where(u(size=3) < 0.2, 5, 1)
        depth = radius - distance_from(rng.normal(0, spread, 3), stretch)
        return depth + u(0, 0.15) * radius * random_field(rng, u(20, 70))

    body = outline(8, u(35, 110))
    image = np.where(random_field(rng, u(4, 40)) > u(-1, 2), u(0, 1.5), u(0.2, 1.2))
    for _ in range(rng.integers(8)):
        depth = outline(30, u(8, 40))
        image[depth > 0] = u(0, 1.5)
        image[depth > u(1, 5)] = u(0, 2)
    image[body < u(0, 18)] = u(0, 2.5)
    image *= (body > 0) * np.exp(u(0, 0.3) * random_field(rng, u(3, 15)))
    return ndimage.gaussian_filter(image.astype(np.float32), u(0.4, 1))
