"""When a run is in brain mode, and what it then gives."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_quorum as nq
from napari_quorum.anatomy.identity import LEAST_MATCH, edge_match
from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.classifiers import CLASSIFIERS

SCAN, TRUTH, _ = nq.samples.brain(2)
INSIDE = TRUTH.data > 0


@pytest.fixture(scope="module")
def result():
    return nq.segment(SCAN)


def like_scan(data):
    return nq.Volume(data, SCAN.grid)


def painted(levels):
    image = ndimage.gaussian_filter(np.array([levels[0], *levels])[TRUTH.data], 0.4)
    return like_scan(nq.samples.add_rician_noise(image * INSIDE, 0.02, mask=INSIDE))


@pytest.mark.parametrize(
    ("image", "options", "contrast"),
    [
        (SCAN, {}, "T1"),
        (SCAN, {"n_classes": 3, "contrast": "t1"}, "T1"),
        (SCAN.data, {"spacing": (2, 2, 2), "contrast": "T1"}, "T1"),
        (SCAN, {"contrast": None}, None),
        (SCAN, {"n_classes": 3}, None),
        (SCAN, {"bias_correction": False}, None),
        (SCAN.data, {"spacing": (2, 2, 2)}, None),
        (nq.samples.phantom_3d().image, {}, None),
    ],
)
def test_the_mode(image, options, contrast):
    result = nq.segment(image, members="fcm", **options)
    assert result.contrast == nq.choose_mode(image, **options).contrast == contrast
    assert result.class_names[0] == ("CSF" if contrast else "class 1")
    assert (result.structures is not None) == bool(contrast)
    again = nq.segment(image, settings=result.settings, spacing=options.get("spacing"))
    np.testing.assert_array_equal(again.labels, result.labels)


def test_a_run_says_why_it_left_brain_mode_by_itself():
    phantom = nq.samples.phantom_3d().image
    assert (
        "not brain mode, as nothing in it looks like" in nq.segment(phantom, members="fcm").notes[0]
    )
    assert not nq.segment(phantom, members="fcm", contrast=None).notes


@pytest.mark.parametrize(
    ("contrast", "levels"), [("T2", (1, 0.5, 0.33)), ("FLAIR", (0.15, 1, 0.75))]
)
def test_tissues_are_named_by_where_they_lie(contrast, levels):
    result = nq.segment(scan := painted(levels))
    assert result.contrast == contrast
    assert (result.labels == TRUTH.data)[INSIDE].mean() > 0.88
    with pytest.raises(ValueError, match=f"look like {contrast}"):
        nq.segment(scan, contrast="T1")


def test_one_patients_t2_gives_the_volumes_of_the_t1(data):
    t1, t2 = (nq.segment(data / f"scans/ms_patient07/{name}.nii.gz") for name in ("t1", "t2"))
    assert (t1.contrast, t2.contrast) == ("T1", "T2")
    for tissue in ("GM", "WM"):
        assert t2.volumes[tissue].ml == pytest.approx(t1.volumes[tissue].ml, rel=0.1)


def test_fractions_bear_out_the_labels(result):
    fractions = result.fractions[:, INSIDE]
    np.testing.assert_allclose(fractions.sum(axis=0), 1, atol=1e-4)
    assert (fractions.argmax(axis=0) + 1 == result.labels[INSIDE]).mean() > 0.96
    assert 0.7 < result.fractions[1][np.isin(result.structures, (10, 49))].mean() < 0.95


def test_a_second_contrast_helps_a_noisy_first():
    noisy = like_scan(nq.samples.add_rician_noise(SCAN.data, 0.12, mask=INSIDE))
    one, two = (nq.segment(scans) for scans in (noisy, [noisy, painted((1, 0.5, 0.33))]))
    assert two.contrast == "T1"
    assert (two.labels == TRUTH.data)[INSIDE].mean() > (one.labels == TRUTH.data)[INSIDE].mean()


def test_structures_and_their_volumes_follow_the_labels(result):
    marks = (result.structures == 10) * np.uint8(3)
    for each in (result, result.subset(["clic", "sfcm"]), result.correct(marks, 0)):
        tissue = np.zeros(256, np.uint8)
        tissue[list(STRUCTURES)] = [structure.tissue for structure in STRUCTURES.values()]
        np.testing.assert_array_equal(tissue[each.structures], each.labels)
        volume, inside = each.structure_volumes["Right-Thalamus"], each.structures == 49
        assert volume.ml == pytest.approx(inside.sum() * 0.008)
        assert volume.diversity == pytest.approx(each.diversity[inside].mean(), rel=1e-4)
        assert each.icv_ml == pytest.approx(INSIDE.sum() * 0.008, rel=1e-3)
    assert 6 < result.structure_volumes["Left-Thalamus"].ml < 15
    assert (SCAN.affine @ [*np.argwhere(result.structures == 10).mean(axis=0), 1])[0] < -5


def test_members_differ_for_reasons_that_they_state(result):
    assert len({member.assumes for member in result.members.values()}) == 8
    assert result.metrics["DR"] > nq.segment(SCAN, 3).metrics["DR"]
    fresh = nq.segment(SCAN, members=["frbs", "bcfcm"])
    np.testing.assert_array_equal(result.subset(["frbs", "bcfcm"]).uncertainty, fresh.uncertainty)


@pytest.mark.parametrize("in_brain", [True, False])
def test_every_default_boundary_is_at_a_half(in_brain):
    settings = nq.Settings(members=list(CLASSIFIERS))
    for name in settings.members:
        assumptions = settings.assumptions_of(name, in_brain)
        assert {assumptions.boundary, assumptions.first_boundary} <= {0.5, None}


def test_a_user_can_still_move_a_boundary():
    boundaries = {"usual": 0.5, "moved": 0.65}
    assumptions = {k: nq.Assumptions(boundary=b, prior_weight=0) for k, b in boundaries.items()}
    both = nq.segment(SCAN, members=dict.fromkeys(boundaries, "sfcm"), assumptions=assumptions)
    assert both.subset("moved").volumes["WM"].ml < 0.95 * both.subset("usual").volumes["WM"].ml


@pytest.mark.parametrize("step", [1, 2])
def test_each_member_alone_is_within_4_percent_of_the_ensemble(data, step):
    head = nq.load(data / "scans/t1_head_colin27.nii.gz")
    voxels, affine = head.data[::step, ::step, ::step], head.affine * [step, step, step, 1]
    result = nq.segment(nq.Volume(voxels, nq.Grid(voxels.shape, (step,) * 3, affine)))
    for tissue in ("GM", "WM"):
        volume = result.volumes[tissue]
        assert 0.96 * volume.ml < volume.low_ml < volume.high_ml < 1.04 * volume.ml


def another_person(scan):
    """In the same space, with the same ventricles and outline, but with other folds."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(3, *INSIDE.shape)), (0, 3, 3, 3))
    places = np.indices(INSIDE.shape) + 2.5 * field / field.std()
    return like_scan(ndimage.map_coordinates(scan.data, places, order=1))


@pytest.mark.parametrize("options", [{}, {"n_classes": 4}])
def test_another_persons_head_is_refused_as_a_channel(options):
    other = another_person(painted((1, 0.5, 0.33)))
    with pytest.raises(ValueError, match="not show the same brain"):
        nq.segment([SCAN, other], members="fcm", **options)


def test_a_channel_in_which_the_head_moved_is_aligned():
    t2 = painted((1, 0.5, 0.33))
    moved = like_scan(np.roll(t2.data, (3, -2), (0, 1)))
    still, result = (nq.segment([SCAN, channel], members="fcm") for channel in (t2, moved))
    assert not still.notes
    assert "aligned" in result.notes[0]
    assert (result.labels == still.labels)[INSIDE].mean() > 0.98


def test_one_patients_contrasts_match_and_two_peoples_scans_do_not(data):
    t1, flair = (nq.load(data / f"scans/ms_patient07/{name}.nii.gz") for name in ("t1", "flair"))
    assert edge_match(t1, flair, t1.grid.to_canonical(t1.data) > 0) > 2 * LEAST_MATCH
    with pytest.raises(ValueError, match="not show the same brain"):
        nq.segment([t1, data / "scans/t1_head_colin27.nii.gz"], members="fcm", align_channels=True)


@pytest.mark.parametrize("contrast", ["auto", None])
def test_lesions_are_set_apart_and_drag_no_centre(contrast):
    lesions = np.zeros(INSIDE.shape, bool)
    lesions[25:40, 50:70, 45:58] = INSIDE[25:40, 50:70, 45:58]
    clean = nq.segment(SCAN, contrast=contrast)
    result = nq.segment(
        like_scan(np.where(lesions, 1.25, SCAN.data)), contrast=contrast, lesions=lesions
    )
    assert (result.labels[lesions] == (4 if contrast else 0)).all()
    ml = result.volumes["Lesion"].ml if contrast else result.outliers_ml
    assert ml == pytest.approx(lesions.sum() * 0.008, rel=0.02)
    assert (result.labels == clean.labels)[INSIDE & ~lesions].mean() > 0.98


def test_chunks_and_storage_order_change_nothing(result):
    affine = SCAN.affine @ [
        [0, -1, 0, SCAN.data.shape[0] - 1],
        [0, 0, 1, 0],
        [1, 0, 0, 0],
        [0, 0, 0, 1],
    ]
    data = np.ascontiguousarray(SCAN.data[::-1].transpose(2, 0, 1))
    lazy = nq.segment(nq.Volume(da.from_array(data, 50), nq.Grid(data.shape, (2, 2, 2), affine)))
    assert lazy.is_lazy
    for name in ("uncertainty", "structures"):
        np.testing.assert_array_equal(
            getattr(lazy, name), getattr(result, name)[::-1].transpose(2, 0, 1)
        )


def test_a_preview_is_a_slice_of_the_run(result):
    np.testing.assert_array_equal(nq.preview(SCAN, 2, 40).diversity, result.diversity[..., 40:41])


def test_finding_the_brain_can_be_cancelled():
    def cancel(stage, share):
        if 0 < share < 0.2:
            raise KeyError(stage)

    with pytest.raises(KeyError, match="brain"):
        nq.segment(SCAN, progress=cancel)
