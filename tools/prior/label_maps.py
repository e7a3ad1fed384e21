"""Turn SynthSeg's label maps into heads of materials, with the fields that disease needs.

Axes run to the right, anterior and superior. Materials have voxels of 1 mm, and fields of 2 mm.
"""

from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import nibabel as nib
import numpy as np
from materials import IS_INTRACRANIAL, IS_TISSUE, IS_WHITE
from materials import Material as M
from scipy import ndimage

LEFT_OUT = ("training_seg_07.nii.gz",)
"""In this map, two thirds of the left hippocampus have other labels."""

CODES = {
    M.csf: (24,), M.ventricle: (4, 43, 72), M.horn: (5, 44), M.third: (14,), M.fourth: (15,),
    M.cortex: (3, 42), M.cerebellum: (8, 47), M.hippocampus: (17, 53), M.amygdala: (18, 54),
    M.accumbens: (26, 58), M.caudate: (11, 50), M.putamen: (12, 51, 30, 62), M.pallidum: (13, 52),
    M.thalamus: (10, 49), M.diencephalon: (28, 60, 85), M.white: (2, 41), M.arbor: (7, 46),
    M.brainstem: (16,), M.mapped_lesion: (25, 57), M.plexus: (136, 163), M.horn_plexus: (137, 164),
    M.artery: (502,), M.eye: (506,), M.muscle: (507, 530), M.mucosa: (508, 509), M.skin: (511,),
    M.cord: (512,), M.vein: (514,), M.bone: (515,), M.marrow: (516,),
}  # fmt: skip
LEFT = (2, 3, 4, 5, 7, 8, 10, 11, 12, 13, 17, 18, 26, 28)
RIGHT = (41, 42, 43, 44, 46, 47, 49, 50, 51, 52, 53, 54, 58, 60)

SWELLING, DEPTH, TO_VENTRICLE, TO_MIDLINE = slice(0, 3), 3, 4, 5
"""The last axis of `Head.fields`, all in mm: the shift that swells the ventricles most, the depth
below the skull's inner face, the distance to the lateral ventricles, and that to the midline,
which is positive on the right."""

MOST_SWELLING_MM = 16
SWELLING_FADES_MM = 45
"""From this depth outwards, swollen ventricles push the tissue less and less."""


class Head(NamedTuple):
    """One label map, ready to be painted."""

    materials: np.ndarray
    fields: np.ndarray
    landmarks: np.ndarray
    """(4, 3): the centres of the skull's cavity, of each hippocampus and of the brainstem."""
    ventricles_ml: float
    intracranial_ml: float


def read_heads(folder, cache, processes=1):
    """The heads of all label maps in `folder`. They are prepared once, and kept in `cache`."""
    paths = [p for p in sorted(folder.glob("training_seg_*.nii.gz")) if p.name not in LEFT_OUT]
    if not paths:
        raise FileNotFoundError(f"{folder} holds no training_seg_NN.nii.gz.")
    cache.mkdir(parents=True, exist_ok=True)
    files = [cache / path.name.replace(".nii.gz", ".npz") for path in paths]
    with ProcessPoolExecutor(processes) as pool:
        list(pool.map(_prepare_file, paths, files))
    return [Head(**np.load(file)) for file in files]


def _prepare_file(path, file):
    if not file.exists():
        codes = np.asarray(nib.as_closest_canonical(nib.load(path)).dataobj).astype(np.int16)
        np.savez(draft := file.with_suffix(".draft.npz"), **prepare(codes)._asdict())
        draft.replace(file)


def prepare(codes):
    """The `Head` of a map of FreeSurfer's codes."""
    table = np.zeros(max(map(max, CODES.values())) + 1, np.uint8)
    for material, own in CODES.items():
        table[list(own)] = material
    materials = np.ascontiguousarray(table[codes])
    _end_at_the_neck(materials)
    (box,) = ndimage.find_objects(IS_TISSUE[materials].view(np.uint8))
    centres = [np.mean(np.nonzero(codes == code), axis=1) for code in (17, 53, 16)]
    cavity = np.nonzero(IS_INTRACRANIAL[materials])
    landmarks = np.array([np.mean(cavity, axis=1), *centres], np.float32)
    ventricles_ml = np.count_nonzero(materials == M.ventricle) / 1000
    fields = _fields(materials[::2, ::2, ::2], codes[::2, ::2, ::2])
    near = tuple(slice(max(s.start - 16, 0) // 2 * 2, s.stop + 16) for s in box)
    _add_thin_materials(materials[near], codes[near])
    return Head(materials, fields, landmarks, ventricles_ml, len(cavity[0]) / 1000)


def _end_at_the_neck(materials):
    """The maps' CSF follows the cord down the neck, but the skull ends under the cerebellum."""
    lowest = (materials == M.cerebellum).any(axis=(0, 1)).argmax()
    neck, head = materials[..., :lowest], materials[..., lowest:]
    neck[neck == M.csf] = M.spinal_csf
    neck[neck == M.brainstem] = M.cord
    head[head == M.cord] = M.brainstem


def _distance(mask):
    """In mm, from the surface of a mask with voxels of 2 mm. It is negative inside."""
    outside, inside = ndimage.distance_transform_edt(~mask), ndimage.distance_transform_edt(mask)
    return np.where(mask, 1 - 2 * inside, 2 * outside - 1).astype(np.float32)


def _fields(materials, codes):
    depth = -_distance(ndimage.binary_fill_holes(IS_INTRACRANIAL[materials]))
    to_ventricle = _distance(np.isin(materials, (M.ventricle, M.plexus, M.horn, M.horn_plexus)))
    to_midline = (_distance(np.isin(codes, LEFT)) - _distance(np.isin(codes, RIGHT))) / 2
    # Each point flows towards the ventricles, and shows what lies where it arrives.
    slopes = np.gradient(ndimage.gaussian_filter(to_ventricle, 1), 2)
    speed = np.clip(depth / SWELLING_FADES_MM, 0, 1)
    inside = np.array(np.nonzero(speed), np.float32)
    points, speed = inside.copy(), speed[speed > 0]
    for _ in range(MOST_SWELLING_MM):
        points -= [speed / 2 * ndimage.map_coordinates(s, points, order=1) for s in slopes]
    swelling = np.zeros((3, *materials.shape), np.float32)
    swelling[:, depth > 0] = 2 * (points - inside)
    fields = [*swelling, depth, to_ventricle, to_midline]
    return np.stack([ndimage.gaussian_filter(field, 0.6) for field in fields], axis=-1)


def _add_thin_materials(materials, codes):
    """Add the layers and membranes that a scan shows, but that the maps do not label."""

    def share(mask, sigma):
        return ndimage.gaussian_filter(mask.astype(np.float32), sigma)

    def between(one, other):
        one, other = share(one, 3), share(other, 3)
        return (abs(one - other) < 0.22 * (one + other)) & (one + other > 0.1)

    rng = np.random.default_rng(0)
    csf, cortex, white = (materials == m for m in (M.csf, M.cortex, M.white))
    # Lesions of the white matter do not touch the cerebellum; such labels are errors.
    cerebellum = np.isin(materials, (M.cerebellum, M.arbor))
    materials[(materials == M.mapped_lesion) & (share(cerebellum, 2) > 0.05)] = M.white
    csf_share = share(csf, 1)
    materials[cortex & (csf_share > 0.25)] = M.outer_cortex
    materials[white & (share(cortex, 1) > 0.25)] = M.outer_white
    materials[white & (share(materials == M.ventricle, 1) > 0.08)] = M.ependyma
    is_shared = np.minimum(share(codes == 4, 1), share(codes == 43, 1)) > 0.1
    materials[(materials == M.ventricle) & is_shared] = M.septum
    materials[(materials == M.thalamus) & (share(IS_WHITE[materials], 3) > 0.15)] = M.outer_thalamus
    materials[csf & (csf_share < 0.5)] = M.narrow_sulcus
    # Two random fields are both near zero along winding lines.
    one, other = (share(rng.standard_normal(materials.shape, np.float32), 4) for _ in range(2))
    materials[csf & (np.hypot(one, other) < 0.25 * one.std())] = M.vessel
    materials[csf & (between(codes == 3, codes == 42) | between(cortex, cerebellum))] = M.falx
    outside = ~IS_INTRACRANIAL[materials]
    materials[csf & ndimage.binary_dilation(outside, np.ones((3, 3, 3)))] = M.dura
