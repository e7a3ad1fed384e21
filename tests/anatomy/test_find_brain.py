import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support.heads import LEVELS, dice, head, inside, upright
from threadpoolctl import threadpool_info, threadpool_limits

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.anatomy.brain import find_brain
from napari_quorum.anatomy.scaled_scan import NoBrainError
from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.anatomy.structures import STRUCTURES


@pytest.fixture(scope="module")
def truth(tissues):
    return np.ascontiguousarray(tissues.T)


@pytest.fixture(scope="module")
def image(truth):
    return head(truth).astype(np.float32)


@pytest.fixture(scope="module")
def clean(image):
    return find_brain(upright(image))


def classify(brain, image, warp="fine"):
    """The nearest centre under the penalties."""
    chosen = brain.mask & ~brain.outliers

    def at_voxels(field):
        grid = field.grid
        where = ((np.argwhere(chosen) - grid.corner) / grid.cell - 0.5).T
        rows = field.nodes.reshape(-1, *grid.shape)
        return np.array([ndimage.map_coordinates(r, where, order=1, mode="nearest") for r in rows])

    values = (image[chosen] - brain.offsets) * at_voxels(brain.inverse_bias["smooth"])
    firm, cortical = np.split(at_voxels(brain.opinions("combined", warp).penalties), 2)
    labels = np.zeros(image.shape, np.uint8)
    distances = (values - brain.centers["ventricles"]) ** 2
    distances[1:] += firm + 0.3 * cortical
    labels[chosen] = 1 + distances.argmin(axis=0)
    return labels


def overlap(labels, truth, where=...):
    return min(dice((labels == k)[where], (truth == k)[where]) for k in (2, 3))


def distance(shape, centre):
    """In mm, from a point that is given from the middle of the array."""
    return np.linalg.norm(2 * np.indices(shape).T - np.add(shape, centre), axis=-1).T


@pytest.mark.parametrize("skull", [True, False])
@pytest.mark.parametrize("contrast", LEVELS)
def test_tissues_are_named_by_where_they_lie(truth, contrast, skull):
    image = head(truth, contrast) * (1 if skull else inside(truth))
    brain = find_brain(upright(image))
    assert (brain.contrast, brain.stripped, brain.sides_known) == (contrast, not skull, True)
    centres, levels = brain.centers["ventricles"][:, 0], np.array(LEVELS[contrast][1:4])
    assert centres / centres.max() == pytest.approx(levels / levels.max(), abs=0.1)
    assert overlap(classify(brain, image), truth) > (0.8 if contrast == "PD" else 0.88)
    assert brain.outliers.sum() < 1e-4 * brain.mask.sum()


@pytest.mark.parametrize("noise", [0.1, 0.18])
def test_a_wide_field_of_noisy_air_hides_no_head(image, clean, noise):
    brain = find_brain(upright(samples.add_rician_noise(np.pad(image, 20), noise)))
    assert dice(brain.mask, np.pad(clean.mask, 20)) > 0.96


def test_structures_lie_where_they_do_in_mni_space(clean, image, stripped):
    labels = classify(clean, image)
    structures = clean.structure_lookup.structures(labels)
    tissue_of = np.zeros(256, np.uint8)
    tissue_of[list(STRUCTURES)] = [structure.tissue for structure in STRUCTURES.values()]
    assert np.array_equal(tissue_of[structures], labels)
    assert set(np.unique(structures)) >= STRUCTURES.keys() - {5, 44, 99}
    to_voxels = np.linalg.inv(stripped.image.affine)
    for mm, code in [
        ((-12, -18, 8), 10),
        ((12, -18, 8), 49),
        ((-13, 13, 10), 11),
        ((25, 4, 0), 51),
        ((-20, -4, -1), 13),
        ((28, -20, -16), 53),
        ((0, -28, -34), 16),
        ((-36, -66, -30), 8),
        ((26, -10, 36), 41),
    ]:
        x, y, z, _ = np.rint(to_voxels @ (*mm, 1)).astype(int) + 4
        assert structures[z, y, x] == code, STRUCTURES[code].name


def test_structures_of_a_box_of_a_lazy_map_and_of_a_saved_table(clean, image):
    labels = classify(clean, image)
    whole, structure_lookup = (
        clean.structure_lookup.structures(labels),
        StructureLookup(**clean.structure_lookup.to_arrays()),
    )
    assert np.array_equal(
        structure_lookup.structures(labels[31:60, 40:, 7:70], (31, 40, 7)), whole[31:60, 40:, 7:70]
    )
    assert np.array_equal(structure_lookup.structures(da.from_array(labels, 45)).compute(), whole)


def test_each_warp_gives_its_own_sound_labels(clean, image, truth):
    labels = [classify(clean, image, warp) for warp in ("affine", "coarse", "fine")]
    assert min(overlap(each, truth) for each in labels) > 0.9
    assert (labels[0] != labels[1]).sum() > (labels[1] != labels[2]).sum() > 100


def assert_same(a, b):
    for one, other in (
        (a.mask, b.mask),
        (a.outliers, b.outliers),
        (a.inverse_bias["fine"].nodes, b.inverse_bias["fine"].nodes),
        [each.opinions("atlas", "coarse").penalties.nodes for each in (a, b)],
        (a.centers["atlas"], b.centers["atlas"]),
        (a.structure_lookup.codes, b.structure_lookup.codes),
    ):
        assert np.array_equal(one, other)


def test_storage_order_chunks_threads_and_pickling_change_nothing(clean, image):
    stored = np.ascontiguousarray(image.T[::-1])
    assert_same(
        find_brain(nq.Volume(stored, nq.Grid(stored.shape, (2, 2, 2), np.diag([-2.0, 2, 2, 1])))),
        clean,
    )
    lazy = find_brain(upright(da.from_array(image, (40, 200, 33))))
    assert isinstance(lazy.mask, da.Array)
    assert_same(lazy, clean)
    with dask.config.set(num_workers=1):
        assert_same(find_brain(upright(image)), clean)
    with threadpool_limits(3):
        before = threadpool_info()
        assert_same(find_brain(upright(image)), clean)
        assert threadpool_info() == before
    assert_same(pickle.loads(pickle.dumps(clean)), clean)


def speckled(image, truth):
    noise = np.random.default_rng(0).uniform(0, 1.3, image.shape)
    return np.where((truth == 0) | (truth == 4), noise, image)


def ringing(image, truth):
    return ndimage.shift(ndimage.shift(image * inside(truth), 0.2), -0.2)


SPOILT = {
    "bright centre": lambda x, t: x * (1 + 2 * np.exp(-((distance(x.shape, 0) / 55) ** 2))),
    "surface coil": lambda x, t: (
        x * (1 + 3 * np.exp(-((distance(x.shape, (0, -110, 0)) / 100) ** 2)))
    ),
    "z-scored": lambda x, t: (x * inside(t) - 0.2) / 0.4,
    "z-scored head": lambda x, t: (x - x.mean()) / x.std(),
    "speckled": speckled,
    "ringing": ringing,
}


@pytest.mark.parametrize("case", SPOILT)
def test_a_spoilt_scan_comes_out_as_the_clean_one(clean, image, truth, case):
    spoilt = SPOILT[case](image, truth)
    brain = find_brain(upright(spoilt))
    assert overlap(classify(brain, spoilt), truth) > overlap(classify(clean, image), truth) - 0.03
    assert dice(brain.mask, inside(truth)) > 0.97


def test_a_flat_scan_gets_a_flat_gain(truth):
    flat = samples.add_rician_noise(np.take(LEVELS["T1"], truth), 0.03)
    field = find_brain(upright(flat)).inverse_bias["smooth"]
    middle = field.nodes.reshape(field.grid.shape)[6:-6, 6:-6, 6:-6]
    assert np.abs(middle - 1).max() < 0.02


def test_a_mass_and_hot_voxels_are_set_apart_and_drag_nothing(clean, image, truth):
    mass = distance(image.shape, (25, 15, 28)) < 20
    hot = (np.random.default_rng(0).random(image.shape) < 0.003) & (truth == 3)
    spoilt = np.where(hot, 40, np.where(mass, 1.7 * image.clip(0.8), image))
    brain = find_brain(upright(spoilt))
    assert (brain.unfit | ~(mass | hot)).mean() > 0.9999
    assert dice(brain.outliers[~mass], hot[~mass]) > 0.95
    assert brain.centers["ventricles"] == pytest.approx(clean.centers["ventricles"], abs=0.015)
    assert overlap(classify(brain, spoilt), classify(clean, image), ~(mass | hot)) > 0.97


def test_what_given_lesions_hold_does_not_matter(image, truth):
    lesions = distance(image.shape, (25, -20, -28)) < 18
    a, b = (find_brain(upright(np.where(lesions, x, image)), lesions=lesions) for x in (0.6, 1.1))
    assert a.unfit[lesions].all()
    assert a.centers["ventricles"] == pytest.approx(b.centers["ventricles"], abs=0.003)
    assert overlap(classify(a, image), classify(b, image)) > 0.995


def test_a_cavity_is_inside_and_csf(clean, image, truth):
    cavity = (distance(image.shape, (15, 0, 52)) < 32) & inside(truth)
    spoilt = np.where(cavity, np.random.default_rng(0).normal(0.3, 0.03, image.shape), image)
    brain = find_brain(upright(spoilt))
    labels = classify(brain, spoilt)
    assert (labels[cavity] == 1).mean() > 0.97
    assert (brain.structure_lookup.structures(labels)[cavity] == 24).mean() > 0.9
    assert overlap(labels, classify(clean, image), ~cavity) > 0.97


def test_a_given_mask_is_the_mask(image, truth):
    left = inside(truth) & (np.arange(image.shape[2]) < image.shape[2] // 2)
    brain = find_brain(upright(image), mask=left)
    assert np.array_equal(brain.mask, left)
    assert overlap(classify(brain, image), truth, left) > 0.9


def test_a_newborn_is_t1_though_its_white_matter_is_darker(truth):
    image = head(truth, "FLAIR") * inside(truth)
    brain = find_brain(upright(image, (1.3, 1.3, 1.3)))
    assert brain.contrast == "T1"
    assert overlap(classify(brain, image), truth) > 0.88


@pytest.mark.parametrize("axes", [(0, 1), (1, 2)])
def test_a_misfiled_head_is_found_but_its_sides_are_not_known(image, truth, axes):
    image, truth = (np.rot90(array, axes=axes) for array in (image, truth))
    brain = find_brain(upright(image))
    assert not brain.sides_known
    assert brain.turn == pytest.approx(90, abs=15)
    assert overlap(classify(brain, image), truth) > 0.9


def turned(array, degrees, order):
    matrix, middle = (
        Rotation.from_rotvec(degrees, degrees=True).as_matrix(),
        np.divide(array.shape, 2),
    )
    return ndimage.affine_transform(array, matrix, middle - matrix @ middle, order=order)


@pytest.mark.parametrize("degrees", [(21, -21, 0), (0, 0, 30)])
def test_a_tilted_head(image, truth, degrees):
    image, truth = (turned(np.pad(array, 5), degrees, 0) for array in (image, truth))
    brain = find_brain(upright(image))
    assert brain.sides_known
    assert overlap(classify(brain, image), truth) > 0.9


def test_thick_slices_and_a_short_field_of_view(image, truth):
    image, truth = image[:66:3], truth[:66:3]
    brain = find_brain(upright(image, (6, 2, 2)))
    assert 0.03 < brain.outside < 0.2
    assert overlap(classify(brain, image), truth) > 0.9


@pytest.mark.parametrize("axis", range(3))
def test_an_8_bit_scan_with_repeated_slices_is_no_map_of_labels(image, axis):
    repeated = image.take(np.arange(image.shape[axis]) // 4 * 4, axis)
    assert find_brain(upright(np.uint8(150 * repeated.clip(0, 1.5)))).contrast == "T1"


def test_a_contradicted_contrast_is_refused_by_name(truth):
    with pytest.raises(ValueError, match="given as T1, but its tissues look like T2") as error:
        find_brain(upright(head(truth, "T2")), "T1")
    assert not isinstance(error.value, NoBrainError)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda x, t: upright(x[50:51]), "single slice"),
        (lambda x, t: upright(x[40:60]), "under 60 mm"),
        (lambda x, t: upright(x, (0.8, 0.8, 0.8)), "human brain"),
        (lambda x, t: upright(np.take([-1000, 8, 40, 30, 1200, 40], t) + 8.0 * x), "CT"),
        (lambda x, t: upright(np.random.default_rng(0).random(x.shape) * inside(t)), "human brain"),
        (lambda x, t: upright(t), "map of labels"),
        (lambda x, t: upright(0 * x), "blank"),
        (lambda x, t: samples.phantom_3d().image, "human brain"),
    ],
    ids=["slice", "slab", "monkey", "CT", "noise", "labels", "blank", "phantom"],
)
def test_what_is_no_mr_scan_of_a_brain_is_refused(image, truth, make, why):
    with pytest.raises(NoBrainError, match=why):
        find_brain(make(image, truth))


def test_progress_rises_and_can_cancel(image):
    shares = []
    find_brain(upright(image), progress=lambda stage, share: shares.append(share))
    assert (shares[0], shares[-1]) == (0, 1)
    assert len(set(shares)) > 4
    assert shares == sorted(shares)

    def cancel(stage, share):
        if share > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        find_brain(upright(image), progress=cancel)


def test_one_patients_contrasts_are_recognised_and_agree(data):
    volumes = {}
    for contrast in ("T1", "T2", "FLAIR"):
        scan = nq.load(data / f"scans/ms_patient07/{contrast.lower()}.nii.gz")
        result = nq.segment(scan)
        assert result.contrast == contrast
        volumes[contrast] = [result.volumes[tissue].ml for tissue in ("GM", "WM")]
    assert volumes["T2"] == pytest.approx(volumes["T1"], rel=0.1)


def test_a_real_brain_in_eight_storage_orders(data):
    first, *others = (
        find_brain(nq.load(path)) for path in (data / "formats/orientation").iterdir()
    )
    assert len(others) == 7
    for other in others:
        assert_same(other, first)
