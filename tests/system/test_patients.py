"""Diseases and clinical protocols, painted into BrainWeb's head, and scans that are no brain MR."""

import numpy as np
import pytest
from scipy import ndimage
from support.heads import dice, upright

import napari_quorum as nq

CAUDATE, THALAMUS, CORTEX, VENTRICLES = (11, 50), (10, 49), (3, 42), (4, 43, 5, 44)


class Head:
    """A clean 1 mm head in canonical axes, with its result."""

    def __init__(self, scan, truth):
        self.image, self.truth = (
            np.ascontiguousarray(each.grid.to_canonical(each.data)) for each in (scan, truth)
        )
        self.image = self.image.astype(np.float32)
        self.result = segment(self.image)
        self.csf, self.grey, self.white = (
            np.median(self.image[self.truth == k]) for k in (1, 2, 3)
        )
        self.skull = ndimage.binary_fill_holes(self.truth > 0)
        self.middle = np.array(ndimage.center_of_mass(self.skull))
        self.z, self.y, self.x = map(
            np.subtract, np.indices(self.skull.shape, sparse=True), self.middle
        )

    def with_patch(self, where, value, image=None):
        """Give a region one brightness, with noise and a soft edge."""
        image = self.image if image is None else image
        weight = ndimage.gaussian_filter(where.astype(np.float32), 0.5)
        noise = np.random.default_rng(1).standard_normal(where.shape, np.float32)
        return image + weight * (abs(value + 0.03 * self.white * noise) - image)

    def in_contrast(self, *levels):
        """The brain alone, with these levels for the background, CSF, GM and WM."""
        image = ndimage.gaussian_filter(np.float32(levels)[self.truth], 0.7)
        return nq.samples.add_rician_noise(image, 0.03 * levels[2])


def segment(image, spacing=(1, 1, 1)):
    return nq.segment(upright(np.float32(image), spacing))


def ml(result, codes):
    return np.isin(result.structures, codes).sum() * result.grid.voxel_ml


@pytest.fixture(scope="module")
def head(data):
    names = "bw_pn3_rf20_t1", "bw_truth"
    return Head(*(nq.load(data / f"brainweb/{name}.nii.gz") for name in names))


def test_atrophy_leaves_the_intracranial_volume(head):
    zoom = np.full(3, 1 / 0.93)
    small, tissues = (
        ndimage.affine_transform(array, zoom, head.middle * (1 - zoom), order=order)
        for array, order in ((head.image, 1), (head.truth, 0))
    )
    gap = head.skull & (tissues < 2) & (ndimage.minimum_filter(tissues, 3) == 0)
    result = segment(head.with_patch(gap, head.csf, np.where(head.skull, small, head.image)))
    assert result.icv_ml == pytest.approx(head.result.icv_ml, rel=0.015)
    assert result.volumes["WM"].ml == pytest.approx(
        head.result.volumes["WM"].ml * 0.93**3, rel=0.04
    )


def test_dark_white_matter_beside_the_ventricles_is_no_nucleus_and_no_cortex(head):
    roof = np.isin(head.result.structures, (4, 43)) & (head.z > 12)
    patch = ndimage.binary_dilation(roof, iterations=10) & (head.truth == 3) & (abs(head.x) > 10)
    result = segment(head.with_patch(patch, 0.9 * head.grey + 0.1 * head.white))
    for codes in (CAUDATE, THALAMUS):
        assert ml(result, codes) == pytest.approx(ml(head.result, codes), rel=0.1)
    assert np.isin(result.structures[patch], CORTEX).mean() < 0.03
    assert (result.labels[patch] == 4).mean() > 0.7


def test_a_bright_dura_is_no_cortex(head):
    dura = ndimage.binary_dilation(head.skull) & ~head.skull & (head.z > -10)
    result = segment(head.with_patch(dura, head.grey))
    assert ml(result, CORTEX) == pytest.approx(ml(head.result, CORTEX), rel=0.02)
    assert result.icv_ml == pytest.approx(head.result.icv_ml, rel=0.02)


def test_a_loss_of_hippocampus_is_measured(head):
    whole = head.result.structures == 17
    lost = whole & ~np.roll(whole, -3, axis=0)
    result = segment(head.with_patch(lost, head.csf))
    kept = ml(result, 17) / ml(head.result, 17)
    assert kept == pytest.approx(1 - lost.sum() / whole.sum(), abs=0.05)


def test_a_missing_hemisphere_is_flagged_and_leaves_the_other_as_it_was(head):
    gone = (
        head.skull & (head.x < -2) & ~np.isin(head.result.structures, (7, 8, 16)) & (head.z > -35)
    )
    result = segment(head.with_patch(gone, head.csf))
    right = (head.x > 4) & (head.result.labels > 1)
    assert (result.labels == head.result.labels)[right].mean() > 0.97
    assert (result.labels[gone] == 1).mean() > 0.95
    assert "One hemisphere is" in " ".join(result.flags)


@pytest.mark.parametrize("cut", ["face", "top"])
def test_erased_brain_is_flagged(head, cut):
    kept = 0.8 * head.y - 0.6 * head.z < 42 if cut == "face" else head.z < 55
    assert "missing from the scan" in " ".join(segment(head.image * kept).flags)


def test_very_bright_csf_has_the_volume_that_it_has_on_t1(head):
    t1, t2 = (
        segment(head.in_contrast(0, *own) * head.skull) for own in ((0.4, 1, 1.3), (4, 1, 0.8))
    )
    assert (t1.contrast, t2.contrast) == ("T1", "T2")
    assert t2.volumes["CSF"].ml == pytest.approx(t1.volumes["CSF"].ml, rel=0.1)


def test_the_dark_rim_of_a_loosely_stripped_t2_is_no_tissue(head):
    kept = ndimage.binary_dilation(head.skull, iterations=2)
    result = segment(head.in_contrast(0.25, 2, 1, 0.8) * kept)
    assert result.contrast == "T2"
    for label, name in ((2, "GM"), (3, "WM")):
        assert result.volumes[name].voxels == pytest.approx((head.truth == label).sum(), rel=0.05)


def test_a_t1_with_gadolinium_is_a_t1(head):
    image = head.image + 0.6 * (head.white - head.grey) * (head.truth == 2)
    spots = ndimage.uniform_filter(np.random.default_rng(2).random(image.shape, np.float32), 3)
    vessels = (head.result.structures == 24) & (spots > 0.58)
    assert segment(head.with_patch(vessels, 2 * head.white, image) * head.skull).contrast == "T1"


def test_slices_that_the_scanner_has_interpolated_have_no_ghost(head):
    image = ndimage.uniform_filter1d(head.image, 5, axis=0)[2::5]
    for axis in (1, 2):
        image = 2 * np.fft.irfft(np.fft.rfft(image, axis=axis), 2 * image.shape[axis], axis=axis)
    assert segment(abs(image), (5, 0.5, 0.5)).quality["ghosting"] < 0.05


@pytest.mark.parametrize("order", [1, 3])
def test_resampling_a_stripped_scan_adds_no_csf(data, order):
    scan = nq.load(data / "scans/t1_brain_colin27.nii.gz")
    image = np.float32(scan.grid.to_canonical(scan.data))
    still, moved = segment(image), segment(ndimage.shift(image, 0.3, order=order))
    assert moved.icv_ml == pytest.approx(still.icv_ml, rel=0.02)
    assert dice(moved.labels > 1, still.labels > 1) > 0.97


NO_STRUCTURAL_SCAN = {
    "labels": lambda head: head.result.labels,
    "structures": lambda head: head.result.structures,
    "PET": lambda head: ndimage.gaussian_filter(np.float32([0.1, 0.05, 1, 0.3])[head.truth], 3),
    "stripped CT": lambda head: head.in_contrast(0, 6, 38, 29) * head.skull,
    "CT": lambda head: np.where(head.skull, head.in_contrast(0, 6, 38, 29), ct_outside(head)),
}


def ct_outside(head):
    is_bone = ndimage.binary_dilation(head.skull, iterations=7)
    return np.where(is_bone, 1100, np.where(head.image > head.csf, 40, -1000))


@pytest.mark.parametrize("kind", NO_STRUCTURAL_SCAN)
def test_what_is_no_structural_mr_scan_is_flagged(head, kind):
    result = segment(NO_STRUCTURAL_SCAN[kind](head))
    assert result.quality["structural"] < 0.5
    assert any("Brain mode could not" in f or "no structural MR" in f for f in result.flags)
