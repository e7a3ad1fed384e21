import dask.array as da
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support.heads import LEVELS, dice, head, inside

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.anatomy.mask import mask_for_contrast
from napari_quorum.anatomy.morphology import dilate, erode, wrap


@given(
    seed=st.integers(0, 1000), radius=st.sampled_from([0.5, 1, 1.5, 2, 3.25]), n=st.integers(2, 3)
)
def test_morphology_equals_the_exact_distance_transform(seed, radius, n):
    mask = np.random.default_rng(seed).random((13, 9, 11)[:n]) < 0.03
    mask.flat[seed % mask.size] = True
    near = ndimage.distance_transform_edt(~mask) <= radius
    assert np.array_equal(dilate(mask, radius), near)
    assert np.array_equal(erode(~mask, radius), ~near)


def test_wrapping_fills_a_tube_through_a_slab_and_keeps_off_the_edge():
    radius = np.hypot(*(np.indices((31, 31)) - 15))
    tube = np.stack([(radius > 8) & (radius < 14)] * 3)
    assert np.array_equal(wrap(tube, 3)[0], radius < 14)


@pytest.mark.parametrize("contrast", LEVELS)
def test_a_simulated_head_loses_its_scalp_and_keeps_its_brain(tissues, contrast):
    mask = nq.brain_mask(head(tissues, contrast), spacing=(2, 2, 2), contrast=contrast)
    assert mask.dtype == bool
    assert dice(mask, inside(tissues)) > 0.96
    assert mask[tissues == 5].mean() < 0.001
    assert mask[tissues == 3].mean() > 0.995


@pytest.mark.parametrize("cut", [np.s_[:, :, 48], np.s_[:, :, 48:49], np.s_[:, :, 44:52]])
def test_a_slice_or_slab_of_a_head(tissues, cut):
    image = head(tissues)[cut]
    assert dice(nq.brain_mask(image, spacing=[2] * image.ndim), inside(tissues)[cut]) > 0.96


def test_every_storage_order_gives_the_same_mask(tissues):
    image = nib.Nifti1Image(head(tissues), np.diag([2.1, 1.9, 2.0, 1]))

    def in_world(image):
        spacing = tuple(nib.affines.voxel_sizes(image.affine))
        scan = nq.Volume(np.asarray(image.dataobj), nq.Grid(image.shape, spacing, image.affine))
        mask = nib.Nifti1Image(nq.brain_mask(scan).astype(np.uint8), image.affine)
        return nib.as_closest_canonical(mask).get_fdata()

    expected = in_world(image)
    for order in ([[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]):
        assert np.array_equal(in_world(image.as_reoriented(np.array(order))), expected)


def test_scale_offset_and_bad_voxels_hardly_matter(tissues):
    image = head(tissues)
    spoilt = image.copy()
    spoilt[50, 60, 48:51] = np.nan, np.inf, 1000
    expected = nq.brain_mask(image, spacing=(2, 2, 2))
    for changed in (image * 1e-6, image * 1e6 - 3e5, (image * 150).astype(np.uint8), spoilt):
        assert dice(nq.brain_mask(changed, spacing=(2, 2, 2)), expected) > 0.998


def test_a_lazy_scan_gives_the_same_mask_lazily(tissues):
    image = head(tissues)
    lazy = nq.brain_mask(da.from_array(image, chunks=(40, 200, 33)), spacing=(2, 2, 2))
    assert isinstance(lazy, da.Array)
    assert np.array_equal(lazy.compute(), nq.brain_mask(image, spacing=(2, 2, 2)))


@pytest.mark.parametrize("length", [500, 4096])
def test_a_volume_far_larger_than_a_head_is_refused_unread(length):
    def fail(block):
        raise AssertionError("read")

    huge = da.zeros((length,) * 3, chunks=512).map_blocks(fail, meta=np.empty((0, 0, 0)))
    with pytest.raises(ValueError, match=rf"{length} mm wide.*or the spacing"):
        nq.brain_mask(huge)


@pytest.mark.parametrize("cut", [np.s_[...], np.s_[:, :, 44]], ids=["volume", "slice"])
@pytest.mark.parametrize("background", [0, np.nan, 0.1, -1000, 50])
def test_a_stripped_scan_is_left_as_it_is(stripped, background, cut):
    brain = stripped.truth.data[cut] > 0
    image = np.where(brain, stripped.image.data[cut], background)
    assert np.array_equal(nq.brain_mask(image, spacing=[2] * image.ndim), brain)


def test_a_stripped_scan_with_a_zero_background_needs_no_mask(stripped):
    assert mask_for_contrast(stripped.image, "t1") is None


@pytest.mark.parametrize("cut", [np.s_[:, :, 72], np.s_[:, :, 66:74], np.s_[14:17], np.s_[:, 20]])
def test_a_stripped_slice_or_slab_is_believed_to_be_a_brain_of_a_stated_contrast(stripped, cut):
    image = stripped.image.data[cut]
    mask = nq.brain_mask(image, spacing=[2] * image.ndim, contrast="T1")
    assert np.array_equal(mask, stripped.truth.data[cut] > 0)


def test_a_stripped_scan_may_be_z_scored_inside_the_brain(stripped):
    brain, image = stripped.truth.data > 0, stripped.image.data
    scores = brain * (image - image[brain].mean()) / image[brain].std()
    assert np.array_equal(nq.brain_mask(scores, spacing=(2, 2, 2)), brain)


def test_a_stripped_scan_loses_only_its_noisy_background(stripped):
    brain = stripped.truth.data > 0
    mask = nq.brain_mask(samples.add_rician_noise(stripped.image.data, 0.01), spacing=(2, 2, 2))
    assert mask[brain].mean() > 0.9995
    assert dice(mask, brain) > 0.995


def ball(fill):
    return (np.linalg.norm(np.indices((80, 80, 80)) - 40, axis=0) < 34) * fill


NOISE = np.random.default_rng(0).random((80, 80, 80))


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: NOISE, id="noise"),
        pytest.param(lambda: NOISE * 0, id="blank"),
        pytest.param(lambda: NOISE * np.nan, id="nan"),
        pytest.param(lambda: NOISE[:3, :3, :3], id="tiny"),
        pytest.param(lambda: NOISE[:, :1, :1], id="row"),
        pytest.param(lambda: ball(1.0), id="ball"),
        pytest.param(lambda: ball(NOISE), id="ball of noise"),
        pytest.param(lambda: ball(1.0) + 0.1 * NOISE, id="ball in noise"),
        pytest.param(lambda: samples.phantom_3d().image.data, id="phantom_3d"),
        pytest.param(lambda: samples.phantom_2d().image.data, id="phantom_2d"),
    ],
)
def test_what_holds_no_brain_is_refused(make):
    image = make()
    with pytest.raises(ValueError, match="give a mask"):
        nq.brain_mask(image, spacing=[2] * image.ndim)


def test_an_unknown_contrast_is_refused(stripped):
    with pytest.raises(ValueError, match="one of auto, T1, T2, PD, FLAIR"):
        nq.brain_mask(stripped.image, contrast="CT")


@pytest.mark.parametrize(
    ("scan", "reference", "contrast", "least"),
    [
        ("brainweb/bw_slice95_t1", "brainweb/bw_slice95_truth", "T1", 0.97),
        ("brainweb/bw_slice95_t2", "brainweb/bw_slice95_truth", "T2", 0.95),
        ("brainweb/bw_slice95_pd", "brainweb/bw_slice95_truth", "PD", 0.97),
    ],
)
def test_real_heads(data, scan, reference, contrast, least):
    mask = nq.brain_mask(data / f"{scan}.nii.gz", contrast=contrast)
    assert dice(mask, nq.load(data / f"{reference}.nii.gz").data > 0) >= least


def test_a_real_head_keeps_what_stripping_keeps_and_the_csf_around_it(data):
    mask = nq.brain_mask(data / "scans/t1_head_colin27.nii.gz")
    stripped = nq.load(data / "scans/t1_brain_colin27.nii.gz").data > 0
    assert mask[stripped].mean() > 0.99
    assert (ndimage.distance_transform_edt(~stripped)[mask] < 6).mean() > 0.98


def test_a_blurred_average_head_does_not_leak_into_the_scalp(data):
    scan = nq.load(data / "formats/analyze/avg152T1.hdr")
    assert 1700 < nq.brain_mask(scan).sum() * scan.grid.voxel_ml < 2100


@pytest.mark.parametrize(
    ("name", "contrast"),
    [
        ("brainweb/bw_pn3_rf20_t1_brain.nii.gz", "T1"),
        ("scans/ms_patient07/t2.nii.gz", "T2"),
        ("scans/ms_patient07/flair.nii.gz", "FLAIR"),
    ],
)
def test_real_stripped_scans_need_no_mask(data, name, contrast):
    assert mask_for_contrast(nq.load(data / name), contrast) is None


def test_nuclei_are_no_brain(data):
    with pytest.raises(ValueError, match="give a mask"):
        nq.brain_mask(data / "scans/nuclei_3d.tif")


def test_tissue_volumes_from_a_whole_head(data):
    result = nq.segment(data / "brainweb/bw_pn3_rf20_t1.nii.gz", contrast="T1")
    truth = nq.load(data / "brainweb/bw_truth.nii.gz").data
    for label, name in ((2, "GM"), (3, "WM")):
        assert result.volumes[name].voxels == pytest.approx((truth == label).sum(), rel=0.05)
