"""A truth in FreeSurfer's codes."""

import dataclasses
import json

import numpy as np
import pytest
from sklearn.metrics import f1_score

import napari_quorum as nq
from napari_quorum.analysis.freesurfer import has_freesurfer_codes

SCAN = nq.samples.brain(3).image
GM = [3, 42, 8, 47, 17, 53, 18, 54, 26, 58, 28, 60, 10, 11, 12, 13, 49, 50, 51, 52]
WM = [2, 41, 7, 46, 16, 77, 251, 252, 253, 254, 255]


@pytest.fixture(scope="module")
def result():
    return nq.segment(SCAN, members=["fcm", "sfcm"])


@pytest.fixture(scope="module")
def aseg(result):
    """The result's structures a voxel off, with no outer CSF and with codes that we lack."""
    codes = np.roll(result.structures, 1, axis=1).astype(np.int16)
    codes[codes == 24] = 0
    middle = codes[len(codes) // 2 - 2 : len(codes) // 2 + 2]
    middle[np.isin(middle, (2, 41))] = 253
    codes[:, ::5][codes[:, ::5] == 4] = 31
    return codes


def dice(a, b):
    return pytest.approx(f1_score(a.ravel(), b.ravel()))


def test_tissues_and_structures_are_scored_over_the_whole_image(result, aseg):
    evaluation = result.evaluate(aseg)
    for score, labels in [
        (evaluation, result.labels),
        (evaluation.members["sfcm"], result.members["sfcm"].labels),
    ]:
        assert score.classes["GM"]["Dice"] == dice(np.isin(aseg, GM), labels == 2)
        assert score.classes["WM"]["Dice"] == dice(np.isin(aseg, WM), labels == 3)
    by_name = {row["class"]: row["Dice"] for row in evaluation.class_table()}
    assert by_name["Left-Thalamus"] == dice(aseg == 10, result.structures == 10)
    assert by_name["Right-Cerebral-Cortex"] == dice(aseg == 42, result.structures == 42)
    assert (evaluation.match[253], evaluation.match[17]) == (3, 2)
    assert list(evaluation.member_table()[1]) == [
        "member",
        "SA",
        *(f"Dice {name}" for name in result.class_names),
    ]
    assert list(evaluation.confusion_table()[0]) == ["truth", "background", *result.class_names]


def test_outer_csf_is_excused_only_where_the_truth_has_none(result, aseg):
    evaluation, beyond = result.evaluate(aseg), np.isin(aseg, (0, 31))
    assert evaluation["unscored"] == (beyond & (result.labels == 1)).sum() > 0
    assert "no outer CSF" in evaluation.notes[-1]
    np.testing.assert_array_equal(evaluation.error_map()[beyond], result.labels[beyond] > 1)
    assert result.evaluate(np.roll(result.structures, 1, axis=1))["unscored"] == 0


def test_white_matter_with_no_side_is_right_on_either(result):
    truth = result.structures.copy()
    truth[:, ::2][np.isin(truth[:, ::2], (2, 41))] = 77
    assert {scores["Dice"] for scores in result.evaluate(truth).classes.values()} == {1}


@pytest.mark.parametrize("first", [1000, 11100])
def test_parcels_count_as_their_sides_cortex(result, aseg, first):
    parcel = first + np.indices(aseg.shape)[2] % 35 + 1
    aparc = np.select([aseg == 3, aseg == 42], [parcel, parcel + 1000], aseg)
    assert result.evaluate(aparc).classes == result.evaluate(aseg).classes


def test_unknown_sides_are_scored_together(result, aseg):
    anatomy = dataclasses.replace(result.anatomy, sides_known=False)
    classes = dataclasses.replace(result, anatomy=anatomy).evaluate(aseg).classes
    pair = (10, 49)
    assert classes["Thalamus"]["Dice"] == dice(
        np.isin(aseg, pair), np.isin(result.structures, pair)
    )
    assert "Left-Thalamus" not in classes


def test_plain_classes_are_matched_to_the_tissues(aseg):
    inverted = np.where(SCAN.data > 0, 2 - SCAN.data, 0)
    plain = nq.segment(inverted, members="fcm", bias_correction=False)
    assert plain.evaluate(aseg).classes["class 1"]["Dice"] == dice(
        np.isin(aseg, WM), plain.labels == 1
    )


def test_a_saved_run_holds_the_structures_scores(result, aseg, tmp_path):
    folder = result.save(tmp_path / "run", lean=True, truth=nq.Volume(aseg, SCAN.grid))
    saved = json.loads((folder / "run.json").read_text())["evaluation"]["classes"]
    assert saved["Left-Thalamus"]["Dice"] == dice(aseg == 10, result.structures == 10)


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [2, 3, 4, 5], range(1, 19), [2, 3, 100, 200]])
def test_other_numberings_are_not_taken_for_freesurfers(values):
    assert not has_freesurfer_codes(list(values))
