"""What pipelines do to a stripped scan must not change its volumes."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_quorum as nq
from napari_quorum import samples

few = settings(max_examples=8)
SCAN, TRUTH = (each.data for each in samples.phantom_3d(56)[:2])
INSIDE = TRUTH > 0
NOISE = np.random.default_rng(1).normal(size=SCAN.shape)
SECOND = np.array([0, 250, 110, 80])[TRUTH] + 5 * NOISE


def volumes(image, **options):
    result = nq.segment(image, members=["fcm", "sfcm", "clic"], **options)
    return np.array([volume.voxels for volume in result.volumes.values()])


@pytest.fixture(scope="module")
def clean():
    return volumes(SCAN)


@few
@given(st.floats(-4, -1.7), st.sampled_from([2, 3, 5]), st.floats(-3, 4))
def test_resampling_residue_is_background(clean, shift, order, units):
    image = ndimage.shift(SCAN * 10**units, 10**shift, order=order)
    np.testing.assert_allclose(volumes(image), clean, rtol=0.005)


@few
@given(st.floats(-8, -3.5), st.booleans())
def test_faint_noise_is_background(clean, level, is_magnitude):
    image = SCAN + 10**level * NOISE
    np.testing.assert_allclose(volumes(abs(image) if is_magnitude else image), clean, rtol=0.002)


@few
@given(st.floats(-50, 50), st.floats(0.5, 100), st.sampled_from([0, 1e-5]))
def test_an_offset_changes_nothing(clean, offset, factor, noise):
    image = (SCAN + noise * NOISE) * factor + offset
    np.testing.assert_allclose(volumes(image), clean, rtol=0.002)


def test_an_offset_stays_in_the_centres_and_the_corrected_image():
    result, plain = nq.segment(SCAN - 0.4), nq.segment(SCAN)
    np.testing.assert_allclose(
        result.members["clic"].centers + 0.4, plain.members["clic"].centers, 1e-3
    )
    np.testing.assert_allclose(result.corrected_image() + 0.4, plain.corrected_image(), atol=1e-3)


@few
@given(st.floats(0.0005, 0.02), st.sampled_from([-30, 4, 50, 1e4]), st.booleans())
def test_hot_voxels_change_nothing(clean, share, factor, only_inside):
    hot = (np.random.default_rng(0).random(SCAN.shape) < share) & (INSIDE | (not only_inside))
    image = np.where(hot, factor * SCAN.max(), SCAN)
    np.testing.assert_allclose(volumes(image), clean, rtol=0.015)


def test_hot_voxels_are_mended_alike_in_chunks():
    image = np.where(NOISE > 2.5, 99, SCAN)
    lazy = nq.segment(da.from_array(image, 23), members="sfcm")
    np.testing.assert_array_equal(lazy.labels, nq.segment(image, members="sfcm").labels)


def test_a_far_speck_takes_no_class_unless_it_is_all_there_is_to_find(clean):
    speck = np.zeros(SCAN.shape, bool)
    speck[25:32, 25:32, 10:17] = True
    np.testing.assert_allclose(volumes(np.where(speck, 60, SCAN)), clean, atol=speck.sum())
    np.testing.assert_array_equal(nq.segment(100 + NOISE + 900 * speck, 2).labels == 2, speck)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_cameras_dark_level_is_a_class(dtype):
    image = (100 + 3 * NOISE + INSIDE * (3000 + 200 * NOISE)).astype(dtype)
    assert (nq.segment(image, 2).labels == 1 + INSIDE).mean() > 0.99


@few
@given(st.floats(0.5, 3), st.sampled_from([1, 0.3, 255]))
def test_a_soft_mask_is_cut_at_half_its_height(sigma, height):
    soft, image = ndimage.gaussian_filter(INSIDE * float(height), sigma), SCAN + 0.05 * abs(NOISE)
    np.testing.assert_allclose(
        volumes(image, mask=soft), volumes(image, mask=soft > height / 2), 1e-3
    )


def test_the_first_channels_stripping_holds_for_the_rest():
    unstripped = np.where(INSIDE, SECOND, 150 + 40 * NOISE)
    np.testing.assert_array_equal(volumes([SCAN, unstripped]), volumes([SCAN, SECOND * INSIDE]))


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("edge", [22, 40])
@pytest.mark.parametrize("mask", [None, INSIDE], ids=["stripped", "masked"])
def test_a_channel_that_covers_a_part_leaves_the_rest_to_the_first(fill, edge, mask):
    partial = SECOND * INSIDE
    partial[..., edge:] = fill
    result = nq.segment([SCAN, partial], mask=mask)
    assert (result.labels == TRUTH)[INSIDE].mean() > 0.99
    assert "Channel 2 covers" in result.notes[0]


def test_a_channel_that_covers_next_to_nothing_is_refused_by_name():
    sliver = nq.Volume(np.where(np.arange(56) < 7, SECOND, np.nan), nq.Grid(SCAN.shape), "t2")
    with pytest.raises(ValueError, match="'t2' has values in only"):
        nq.segment([SCAN, sliver])


def test_thresholded_stains_keep_each_others_cells():
    cells = ndimage.gaussian_filter(NOISE, 2)
    stains = [(sign * cells > 0.08) * (100 + NOISE) for sign in (1, -1)]
    np.testing.assert_array_equal(nq.segment(stains, 2).labels > 0, abs(cells) > 0.08)
