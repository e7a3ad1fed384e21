import dataclasses

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import napari_quorum as nq
from napari_quorum.analysis.ghosts import ghosting
from napari_quorum.analysis.quality import QUALITY_NAMES
from napari_quorum.charts.figure import draw_figure
from napari_quorum.charts.planes import cut_planes

SCAN, TRUTH, _ = nq.samples.brain(2, noise=0.02)
INSIDE = TRUTH.data > 0
MEMBERS = ["fcm", "sfcm"]


@pytest.fixture(scope="module")
def result():
    return nq.segment(SCAN, members=MEMBERS)


def test_the_figures_follow_their_definitions(result):
    image, gain = result.corrected_image(), result.gain_field()[result.labels > 0]
    csf, gm, wm = (image[result.labels == k] for k in (1, 2, 3))
    contrast = np.median(wm) - np.median(gm)
    expected = {
        "SNR": np.mean([np.median(tissue) / tissue.std() for tissue in (csf, gm, wm)]),
        "CNR": contrast / np.hypot(gm.std(), wm.std()),
        "CJV": sum(stats.median_abs_deviation(t, scale="normal") for t in (gm, wm)) / contrast,
        "gain_range": np.ptp(np.percentile(gain, (5, 95))) / np.median(gain),
    }
    assert list(result.quality) == list(QUALITY_NAMES)
    assert {key: result.quality[key] for key in expected} == pytest.approx(expected, rel=0.05)
    assert result.flags == ()


@pytest.mark.parametrize("sigma", [0.01, 0.05])
def test_noise_is_a_share_of_the_contrast(sigma):
    image = np.array([0, 0.3, 0.7, 1])[TRUTH.data]  # with no mixed voxel
    noisy = nq.samples.add_rician_noise(image, sigma, mask=INSIDE)
    assert nq.segment(noisy, members="fcm").quality["noise"] == pytest.approx(sigma / 0.3, rel=0.1)


@pytest.mark.parametrize("sigma", [1.5, 3])
def test_sharpness_is_the_inverse_of_the_blurs_width(sigma):
    white = np.random.default_rng(0).normal(size=(64, 64, 64))
    image = 100 + ndimage.gaussian_filter(white, sigma, mode="wrap")
    run = nq.segment(image, 2, spacing=(2, 2, 2), members="fcm", bias_correction=False)
    assert 1 / run.quality["sharpness"] == pytest.approx(2 * 2.355 * sigma, rel=0.1)


@given(
    st.floats(0.05, 0.3), st.integers(0, 2), st.integers(10, 41) | st.just(45), st.floats(1e-6, 1e6)
)
def test_a_ghost_is_measured_at_any_shift_and_scale(share, axis, shift, scale):
    image = np.random.default_rng(0).random((90, 24, 24), np.float32)
    ghosted = scale * (image + share * np.roll(image, shift, 0))
    assert ghosting(np.moveaxis(ghosted, 0, axis)) == pytest.approx(
        share / (1 + share**2), abs=0.02
    )


def without_front():
    return SCAN.data * (np.arange(SCAN.data.shape[1]) < 85)[:, None]


@pytest.mark.parametrize(
    ("spoil", "mask", "flag"),
    [
        (lambda: nq.samples.add_rician_noise(SCAN.data, 0.12, mask=INSIDE), None, "noisy"),
        (lambda: SCAN.data + 0.15 * np.roll(SCAN.data, 17, 1), INSIDE, "ghost"),
        (lambda: ndimage.gaussian_filter(SCAN.data, 1.2), INSIDE, "blurred"),
        (lambda: SCAN.data[:, :, :68], None, "missing from the scan"),
        (without_front, None, "missing from the scan"),
        (lambda: SCAN.data, ndimage.binary_erosion(INSIDE, iterations=5), "mask may be wrong"),
    ],
)
def test_a_spoiled_scan_is_flagged_for_its_fault(spoil, mask, flag):
    voxels = spoil()
    scan = nq.Volume(voxels, nq.Grid(voxels.shape, SCAN.spacing, SCAN.affine))
    assert flag in " ".join(nq.segment(scan, mask=mask, members=MEMBERS).flags)


@pytest.mark.parametrize(
    ("axis", "slices", "factor"),
    [(2, slice(40, 44), 0.3), (0, slice(30, 31), 0.75), (1, slice(60, 70), 1.4)],
)
def test_dark_or_bright_slices_are_flagged(axis, slices, factor):
    voxels = SCAN.data.copy()
    np.moveaxis(voxels, axis, 0)[slices] *= factor
    run = nq.segment(nq.Volume(voxels, SCAN.grid), members=MEMBERS)
    assert "darker or brighter" in " ".join(run.flags)
    assert run.quality["slice_step"] == pytest.approx(1 - min(factor, 1 / factor), abs=0.07)


def test_wide_dark_bands_are_flagged():
    voxels = SCAN.data.copy()
    voxels[:, :, 30:42] *= 0.1
    voxels[:, 50:62] *= 0.1
    run = nq.segment(nq.Volume(voxels, SCAN.grid), members=MEMBERS)
    assert "darker or brighter" in " ".join(run.flags)


def with_voxel_size(spacing):
    return nq.Volume(SCAN.data, SCAN.grid.with_spacing(spacing))


@pytest.mark.parametrize(
    ("spacing", "words"),
    [
        ((1, 1, 1), "too little"),
        ((0.002, 0.002, 0.002), "too little"),
        ((2.6, 2.6, 2.6), "too much"),
        ((5, 5, 5), "too much"),
        ((2, 2, 1), "stretched"),
    ],
)
def test_a_wrong_voxel_size_is_named_in_either_mode(spacing, words):
    run = nq.segment(with_voxel_size(spacing), members="fcm")
    assert words in run.flags[0]
    assert "voxel size, which is given as {} × {} × {} mm".format(*spacing) in run.flags[0]


@pytest.mark.parametrize("mm", [1.45, 2.08])
def test_an_infants_or_a_large_adults_head_is_not_flagged(mm):
    assert nq.segment(with_voxel_size((mm,) * 3), members="fcm").flags == ()


@pytest.mark.parametrize(
    ("voxels", "header", "words"),
    [
        (SCAN.data, {"guessed": True}, "the header does not tell"),
        (SCAN.data[::-1, :, ::-1], {}, "° from where the header puts it"),
    ],
)
def test_unknown_sides_are_flagged_and_not_drawn(voxels, header, words):
    scan = nq.Volume(voxels, dataclasses.replace(SCAN.grid, header=header))
    run = nq.segment(scan, members="fcm")
    [flag] = run.flags
    assert flag.startswith("Left and right are unknown")
    assert words in flag
    assert not any(plane.sides for plane in cut_planes(run, None))
    [axes] = draw_figure(run, None, [("axial", 40)]).axes
    assert not {"L", "R"} & {text.get_text() for text in axes.texts}


@pytest.mark.parametrize("header", [{}, {"guessed": True}])
def test_a_smaller_hemisphere_is_flagged_whether_or_not_the_sides_are_known(header):
    scan = nq.Volume(SCAN.data, dataclasses.replace(SCAN.grid, header=header))
    run = nq.segment(scan, members="fcm")
    assert run.sides_known == (not header)
    assert "hemisphere" not in " ".join(run.flags)
    marks = np.zeros_like(run.labels)
    marks[:28] = nq.ERASE
    assert "One hemisphere is" in " ".join(run.correct(marks, reach=0).flags)


def test_a_saved_run_keeps_these_flags_through_a_correction(tmp_path):
    run = nq.segment(with_voxel_size((5, 5, 5)), members="fcm")
    loaded = nq.load_result(run.save(tmp_path / "run", lean=True))
    assert loaded.correct(np.uint8(TRUTH.data == 1), 0).flags == run.flags != ()


def test_lesions_in_the_white_matter_are_no_edge(result):
    lesions = ndimage.binary_erosion(TRUTH.data == 3, iterations=3)
    run = nq.segment(SCAN, lesions=lesions, members=MEMBERS)
    assert run.volumes["Lesion"].ml == pytest.approx(lesions.sum() * 0.008, abs=1)
    assert run.quality["cut_edge"] == pytest.approx(result.quality["cut_edge"], abs=0.005)


def test_other_images_get_what_applies_and_no_flag():
    image = nq.samples.phantom_3d().image.data
    for plain in (image, image[20], image[:, 20:21]):
        run = nq.segment(plain, members=MEMBERS)
        assert run.quality["SNR"] > 1
        assert np.isnan(run.quality["atlas_fit"])
        assert run.flags == ()
    for unmeasured in (nq.segment(da.from_array(image), members=MEMBERS), nq.combine([run.labels])):
        assert np.isnan(unmeasured.quality["SNR"])


@pytest.mark.parametrize(("scale", "offset"), [(0.02, -0.7), (1, 1000)])
def test_the_figures_do_not_depend_on_the_scans_units(result, scale, offset):
    moved = nq.Volume((scale * SCAN.data / SCAN.data.std() + offset).astype(np.float32), SCAN.grid)
    run = nq.segment(moved, members=MEMBERS)
    for key in ("SNR", "CNR", "CJV", "noise", "sharpness"):
        assert run.quality[key] == pytest.approx(result.quality[key], rel=0.05), key
    assert run.flags == ()
