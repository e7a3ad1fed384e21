"""The class Lesion, from a painted exam to its lists, edits, files and tables."""

import numpy as np
import pytest
from scipy import ndimage
from support.exams import LARGE, SMALL, TISSUES, painted, write_exam
from support.heads import dice

import napari_quorum as nq

MEMBERS = ["fcm", "sfcm", "clic"]


def middle(mask):
    return tuple(np.argwhere(mask).mean(axis=0).round().astype(int).tolist())


@pytest.fixture(scope="module")
def result():
    return nq.segment(painted("FLAIR"))


@pytest.mark.parametrize("contrast", ["T1", "T2", "FLAIR"])
def test_a_healthy_head_has_next_to_no_lesion(contrast):
    result = nq.segment(painted(contrast, healthy=True), members=MEMBERS)
    assert result.class_names == ("CSF", "GM", "WM", "Lesion")
    assert result.volumes["Lesion"].ml <= 1.5


def test_the_wall_of_a_ventricle_beside_a_dark_lesion_is_not_lesion():
    healthy = nq.segment(painted("T1", healthy=True), members=MEMBERS)
    ventricles = np.isin(healthy.structures, (4, 43))
    lining = ndimage.binary_dilation(ventricles, iterations=3) & (TISSUES == 3)
    result = nq.segment(painted("T1", lesions=lining), members=MEMBERS)
    assert (result.labels[lining] == 4).mean() > 0.5
    assert (result.labels[ventricles] == 4).mean() < 0.01


def test_a_lesion_has_votes_fractions_and_a_structure(result):
    is_lesion, inside = result.labels == 4, result.labels > 0
    assert dice(is_lesion, LARGE | SMALL) > 0.85
    assert result.fraction_volumes["Lesion"] == pytest.approx(result.volumes["Lesion"].ml, rel=0.15)
    np.testing.assert_allclose(result.fractions.sum(axis=0)[inside], 1, atol=1e-3)
    np.testing.assert_array_equal(result.structures == 99, is_lesion)
    for name, member in result.members.items():
        np.testing.assert_array_equal(
            result.memberships(name).argmax(axis=0)[inside] + 1, member.labels[inside]
        )


def test_diversity_and_theta_are_those_of_four_classes(result):
    votes = np.array([member.labels for member in result.members.values()])[:, result.labels > 0]
    shares = np.array([(votes == label).mean(axis=0) for label in (1, 2, 3, 4)])
    entropy = -(shares * np.log2(np.where(shares, shares, 1))).sum(axis=0) / 2
    assert ((shares[3] > 0) & (shares[3] < 1)).any()
    np.testing.assert_allclose(result.diversity[result.labels > 0], entropy, atol=1e-6)
    assert result.theta == pytest.approx(0.35, abs=0.005)
    assert result.metrics["UDA"] == (entropy >= result.theta).sum()


def test_the_list_holds_every_voxel_and_a_large_lesion_is_flagged(result):
    lesions = result.lesions()
    assert sum(each.ml for each in lesions) == pytest.approx(result.volumes["Lesion"].ml)
    assert LARGE[lesions[0].voxel]
    assert SMALL[lesions[1].voxel]
    assert "white matter" in lesions[1].place
    flag, *others = result.flags
    assert f"large lesion of {lesions[0].ml:.0f} mL" in flag
    healthy = nq.segment(painted("FLAIR", healthy=True)).flags
    assert tuple(others) == healthy == result.remove_lesion(lesions[0].voxel).flags


def test_one_voxel_removes_a_lesion_and_one_adds_it_again(result, out):
    removed = result.remove_lesion(middle(SMALL))
    assert (removed.labels[SMALL] == 3).mean() > 0.9
    np.testing.assert_array_equal(removed.labels[LARGE], result.labels[LARGE])
    again = nq.load_result(removed.save(out)).add_lesion(middle(SMALL))
    assert dice((again.labels == 4) & (removed.labels != 4), SMALL) > 0.8
    np.testing.assert_array_equal(again.with_corrections(None).labels, result.labels)


def test_an_edit_says_why_it_cannot_be_made(result):
    with pytest.raises(ValueError, match="outside the brain"):
        result.add_lesion((0, 0, 0))
    with pytest.raises(ValueError, match="is no lesion"):
        result.remove_lesion((0, 0, 0))
    with pytest.raises(ValueError, match="has no voxel"):
        result.add_lesion((-1, 0, 0))
    with pytest.raises(ValueError, match="no class Lesion"):
        nq.segment(nq.samples.phantom_3d(20).image, members="fcm").add_lesion((9, 9, 9))


def test_a_reference_is_matched_with_and_without_lesions(result):
    assert result.evaluate(TISSUES).match == {1: 1, 2: 2, 3: 3}
    scored = result.evaluate(np.where(LARGE | SMALL, 9, TISSUES))
    assert scored.classes["Lesion"]["Dice"] == pytest.approx(
        dice(result.labels == 4, LARGE | SMALL)
    )


def test_a_mask_on_the_grid_of_a_thick_channel_moves_with_it():
    flair = painted("FLAIR", healthy=True, thickness=2)
    mask = nq.Volume(LARGE[::2], flair.grid)
    result = nq.segment([painted("T1", healthy=True), flair], lesions=mask, members="fcm")
    assert dice(result.labels == 4, LARGE) > 0.85
    assert any("resampled with its channel" in note for note in result.notes)


def test_the_command_takes_two_series_of_an_exam(tmp_path, command, out, table):
    exam = write_exam(tmp_path / "exam")
    command("segment", exam, "-o", out, "--series", "t1", "--channel", "flair", "--members", "fcm")
    [(name, row)] = table().items()
    lesions = nq.Study(out).load(name)[0].lesions()
    assert float(row["Lesion mL"]) == pytest.approx((LARGE | SMALL).sum() * 0.008, rel=0.25)
    assert int(row["Lesion count"]) == len(lesions) >= 2
