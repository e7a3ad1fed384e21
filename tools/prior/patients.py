"""A random patient's anatomy on the network's grid: a head's pose and shape, then its diseases."""

from typing import NamedTuple

import numpy as np
from grid import AXES, SHAPE, distance_from, offsets_from, random_field, random_place
from label_maps import DEPTH, TO_VENTRICLE
from loops import CORNERS, interpolate, look_up, replace_inside
from materials import CLASS_OF, IS_INTRACRANIAL, IS_TISSUE, IS_WHITE, replacing
from materials import Material as M

CHANCES = {
    "shrunken brain": 0.2,
    "swollen ventricles": 0.2,
    "narrow sulci": 0.25,
    "wide sulci": 0.15,
    "thick cortex": 0.08,
    "perivascular spaces": 0.2,
    "shrunken hippocampus": 0.35,
    "mapped lesions": 0.35,
    "confluent lesions": 0.24,
    "plaques": 0.28,
    "mass": 0.14,
    "infarct": 0.05,
    "cavity": 0.08,
    "hemispherectomy": 0.015,
    "bright lining": 0.15,
    "thin skull": 0.06,
    "phantom's skull": 0.04,
}
"""Of each condition, for an adult. They are drawn independently."""
CHANCES_OF_INFANTS = {
    "swollen ventricles": 0.15,
    "shrunken brain": 0.15,
    "narrow sulci": 0.5,
    "thick cortex": 0.6,
    "thin skull": 0.8,
}
WIDE_VENTRICLES_ML = 25
"""Narrower ventricles swell only a little, as the swelling would pull tissue into them."""

_DEEP_WHITE = IS_WHITE & (np.arange(len(M)) != M.outer_white)
_VENTRICLES = (M.ventricle, M.horn, M.third, M.fourth)
_CEREBRUM = IS_TISSUE & ~np.isin(CLASS_OF, (M.cerebellum, M.arbor, M.brainstem))


class Patient(NamedTuple):
    """The distances have the grid's shape, and are in mm."""

    samples: np.ndarray
    """(*SHAPE, 4): the material at each voxel's sample points."""
    depth: np.ndarray
    """Below the skull's inner face."""
    to_ventricle: np.ndarray
    to_midline: np.ndarray
    """Positive in the half of the brain that lies at the end of the first axis."""

    def replace(self, depth, old, new):
        """Turn the materials `old` into `new` where `depth`, in mm, is positive."""
        depth = np.ascontiguousarray(depth, np.float32).ravel()
        replace_inside(self.samples.reshape(-1, 4), depth, replacing(old, new))

    def where(self, materials):
        """A mask of the voxels of some materials, which are given as a mask over all materials."""
        return materials[self.samples[..., 0]]


def random_conditions(rng, is_infant):
    """A random set of the keys of `CHANCES`."""
    chances = CHANCES_OF_INFANTS if is_infant else CHANCES
    return {name for name, chance in chances.items() if rng.random() < chance}


def make_patient(rng, head, pose, centre, conditions):
    """A `Patient` with just these conditions, which are keys of `CHANCES`.

    `pose` is the matrix from the grid's mm to the label map's, and `centre` is the place on the
    grid of the middle of the skull's cavity.
    """
    origin = head.landmarks[0] - pose @ centre
    warp = rng.uniform(0.8, 3.2)
    skull = np.stack([warp * random_field(rng, 35) for _ in range(3)])
    for points, start, row in zip(skull, origin, pose, strict=True):
        points += float(start) + row[0] * AXES[0] + row[1] * AXES[1] + row[2] * AXES[2]
    [depth] = _fields_at(head, skull, DEPTH, 1)

    folds = rng.uniform(0.3, 1.2)
    brain = skull + np.stack([folds * random_field(rng, 12) for _ in range(3)])
    scale = rng.uniform(0.88, 1) if "shrunken brain" in conditions else rng.uniform(0.995, 1.04)
    brain += (brain - head.landmarks[[0, 3]].mean(0).reshape(3, 1, 1, 1)) * float(1 / scale - 1)
    for hippocampus in head.landmarks[1:3]:
        place = np.linalg.solve(pose, hippocampus - origin)
        bump = rng.uniform(-0.15, 0.25) * np.exp(-0.5 * (distance_from(place) / 11) ** 2)
        _push(brain, pose, place, bump)
    if "mass" in conditions:
        mass, radius = random_place(rng, depth > 8), rng.uniform(6, 30)
        # A mass of this volume has grown from a point, and pushes the tissue towards the skull.
        grown = (rng.uniform(0.3, 0.85) * radius / (distance_from(mass) + 1e-3)) ** 3
        _push(brain, pose, mass, (np.cbrt(1 - grown.clip(0, 1)) - 1) * (depth / 12).clip(0, 1))
    if "swollen ventricles" in conditions:
        most = 1 if head.ventricles_ml > WIDE_VENTRICLES_ML else 0.3
        brain += rng.uniform(0, most) * _fields_at(head, brain, 0, 3)

    loss = np.zeros(3)
    if "shrunken hippocampus" in conditions:
        loss = rng.normal((0, 0, 1), 0.6)
        loss *= rng.uniform(0.3, 2.5) / np.linalg.norm(loss)
    points = skull.reshape(3, -1), brain.reshape(3, -1)
    samples = look_up(head.materials, *points, CORNERS @ pose.T, loss).reshape(*SHAPE, 4)
    to_ventricle, to_midline = _fields_at(head, brain, TO_VENTRICLE, 2)
    patient = Patient(samples, depth, to_ventricle, to_midline * np.sign(np.linalg.det(pose)))

    ragged = random_field(rng, 7)
    _vary_the_scalp(rng, patient, ragged)
    for name, add in _CHANGES.items():
        if name in conditions:
            add(rng, patient, ragged)
    if "mass" in conditions:
        _add_mass(rng, patient, ragged, mass, radius)
    return patient


def _fields_at(head, points, first, count):
    return interpolate(head.fields, points.reshape(3, -1), first, count).reshape(count, *SHAPE)


def _push(points, pose, centre, factor):
    """Move the points away from a place of the grid, by `factor` times their distance from it."""
    x, y, z = offsets_from(centre)
    for own, row in zip(points, pose, strict=True):
        own += factor * (row[0] * x + row[1] * y + row[2] * z)


def _blob(rng, centre, radius, ragged):
    """The depth in mm below the surface of an irregular ellipsoid."""
    bulges = radius * rng.uniform(0, 0.22) * random_field(rng, 22) + rng.uniform(0, 1.5) * ragged
    return radius - distance_from(centre, np.exp(rng.normal(0, 0.18, 3))) + bulges


def _vary_the_scalp(rng, patient, ragged):
    patches = random_field(rng, rng.uniform(8, 20)) + 0.5 * ragged
    patient.replace(4 * (patches - rng.uniform(-0.6, 1)), [M.muscle], M.fat)
    if rng.random() < 0.6:  # more marrow, between the skull's two tables
        table, half = rng.uniform(0, 4), rng.uniform(1, 4)
        marrow = half + patches - abs(patient.depth + table + half)
        patient.replace(marrow, [M.bone], M.marrow)
    if rng.random() < 0.2:  # a thick dura
        patient.replace(patient.depth + rng.uniform(0, 2.5), [M.bone], M.skin)


def _thin_the_skull(rng, patient, ragged):
    bone = rng.uniform(1.5, 4)
    patient.replace(-patient.depth - bone, [M.bone, M.marrow], M.skin)
    above_the_face = AXES[2] - 0.3 * AXES[1]
    beyond = -patient.depth - bone - rng.uniform(2, 6)
    patient.replace(np.minimum(beyond, above_the_face), ~IS_INTRACRANIAL, M.background)


def _add_plain_skull(rng, patient, ragged):
    """Two even shells and no face, as in a simulated head."""
    bone = rng.uniform(2, 9)
    patient.replace(1 + 0 * ragged, ~IS_INTRACRANIAL, M.bone)
    patient.replace(-patient.depth - bone, [M.bone], M.skin)
    patient.replace(-patient.depth - bone - rng.uniform(3, 10), [M.skin], M.background)


def _line_the_skull(rng, patient, ragged):
    """A thick dura, or marrow with no bone before it, which can be as bright as the cortex."""
    u = rng.uniform
    extent = 10 * (random_field(rng, 60) + u(0, 2) + (AXES[2] - u(-40, 0)).clip(None, 10) / 10)
    inner = np.minimum(u(0.5, 4) - patient.depth, extent)
    patient.replace(inner, M.csf == CLASS_OF, M.lining)
    patient.replace(np.minimum(patient.depth + u(0, 3.5), extent), ~IS_INTRACRANIAL, M.outer_lining)


def _narrow_sulci(rng, patient, ragged):
    """In the young, the banks of a sulcus touch."""
    depth = random_field(rng, 50) + rng.normal(0.3, 0.7)
    patient.replace(np.minimum(depth, patient.depth - 4), [M.narrow_sulcus], M.outer_cortex)


def _thicken_cortex(rng, patient, ragged):
    patient.replace(random_field(rng, 50) + rng.normal(0, 0.7), [M.outer_white], M.cortex)


def _add_perivascular_spaces(rng, patient, ragged):
    patient.replace(2 * (random_field(rng, 3) - rng.uniform(1.9, 3)), [M.white], M.perivascular)


def _widen_sulci(rng, patient, ragged):
    patient.replace(random_field(rng, 50) + rng.normal(0, 0.7), [M.outer_cortex], M.csf)


def _show_mapped_lesions(rng, patient, ragged):
    # The maps call the ventricles' lining a lesion even in young heads, so that part is left out.
    patient.replace(patient.to_ventricle - rng.uniform(1, 3) + ragged, [M.mapped_lesion], M.lesion)


def _add_confluent_lesions(rng, patient, ragged):
    reach = rng.uniform(0, 11)
    patchy = 0.55 * reach * random_field(rng, 25) + (1 + 0.2 * reach) * ragged
    depth = reach + rng.uniform(0.1, 1.2) * patchy
    # The corpus callosum and the temporal lobes are usually spared.
    depth -= patient.to_ventricle + 1.5 * (10 - abs(patient.to_midline)).clip(0)
    depth -= 0.5 * (-AXES[2] - rng.uniform(-5, 15)).clip(0)
    patient.replace(depth + rng.uniform(0, 4), _DEEP_WHITE, M.faint_lesion)
    patient.replace(depth, _DEEP_WHITE, M.lesion)


def _add_plaques(rng, patient, ragged):
    spots = random_field(rng, rng.uniform(4.5, 9)) + 0.7 * random_field(rng, 12)
    spots -= rng.uniform(0, 0.06) * patient.to_ventricle.clip(0, 25)
    depth = 3.5 * (spots - rng.uniform(1, 3))
    patient.replace(depth + rng.uniform(0, 1.5), _DEEP_WHITE, M.faint_lesion)
    patient.replace(depth, IS_WHITE, M.lesion)
    patient.replace(depth - 2, [M.arbor, M.brainstem, M.thalamus, M.outer_thalamus], M.lesion)


def _add_infarct(rng, patient, ragged):
    depth = _blob(rng, random_place(rng, patient.where(IS_TISSUE)), rng.uniform(6, 35), ragged)
    depth = np.minimum(depth, _within_one_side(patient, depth))
    patient.replace(depth, IS_WHITE, M.oedema)
    patient.replace(depth, IS_TISSUE & (M.lesion != CLASS_OF), M.infarct)


def _add_cavity(rng, patient, ragged):
    """A resection or an old stroke, often with a scar around it."""
    centre = random_place(rng, patient.where(IS_TISSUE) & (patient.depth < 25))
    depth = _blob(rng, centre, rng.uniform(8, 42), ragged)
    depth = np.minimum(depth, _within_one_side(patient, depth))
    if rng.random() < 0.5:
        patient.replace(depth + rng.uniform(1, 7) + ragged, IS_WHITE, M.lesion)
    patient.replace(depth, IS_INTRACRANIAL & ~np.isin(CLASS_OF, _VENTRICLES), M.cavity)


def _within_one_side(patient, depth):
    return patient.to_midline * np.sign(patient.to_midline.flat[depth.argmax()])


def _remove_hemisphere(rng, patient, ragged):
    depth = patient.to_midline * float(rng.choice((-1, 1))) - rng.uniform(0, 15) + ragged
    patient.replace(depth, _CEREBRUM | np.isin(CLASS_OF, (M.ventricle, M.horn)), M.cavity)


def _add_mass(rng, patient, ragged, centre, radius):
    depth = _blob(rng, centre, radius, ragged)
    if rng.random() < 0.8:
        reach = rng.uniform(2, 22)
        oedema = depth + reach * (1 + 0.35 * random_field(rng, 25)) + ragged
        oedema = np.minimum(oedema, _within_one_side(patient, depth) + 3)
        patient.replace(oedema, IS_WHITE, M.oedema)
        patient.replace(oedema - reach * rng.uniform(0.3, 1.2), IS_TISSUE, M.oedema)
    reached = IS_INTRACRANIAL if rng.random() < 0.4 else IS_TISSUE
    patient.replace(depth, reached, M.tumour)
    if rng.random() < 0.6:
        patient.replace(depth - rng.uniform(2, 9) + 1.5 * ragged, [M.tumour], M.necrosis)


_CHANGES = {
    "thin skull": _thin_the_skull,
    "phantom's skull": _add_plain_skull,
    "bright lining": _line_the_skull,
    "narrow sulci": _narrow_sulci,
    "wide sulci": _widen_sulci,
    "thick cortex": _thicken_cortex,
    "perivascular spaces": _add_perivascular_spaces,
    "mapped lesions": _show_mapped_lesions,
    "confluent lesions": _add_confluent_lesions,
    "plaques": _add_plaques,
    "infarct": _add_infarct,
    "cavity": _add_cavity,
    "hemispherectomy": _remove_hemisphere,
}
