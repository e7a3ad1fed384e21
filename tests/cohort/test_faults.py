"""Each fault of a scan is said once, in words that the page explains."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.studies import QUICK, quick_pictures, tiny_scan

import napari_quorum as nq
from napari_quorum.analysis.faults import FAULTS, fault_of, said_once
from napari_quorum.analysis.flags import find_flags
from napari_quorum.cohort.flags import CHECKS, METHOD
from napari_quorum.cohort.rows import rank_rows
from napari_quorum.cohort.terms import TERMS

USUAL = {"N": 9, "mode": "brain", "contrast": "T1", "intracranial mL": 1500, "brain share": 0.85}
USUAL |= {"GM/WM": 1.5, "UDR": 0.05, "CJV": 0.7, "noise": 0.1, "sharpness": 0.25}
USUAL |= {"ghosting": 0.01, "atlas_fit": 0.72, "cut_edge": 0.004}
USUAL |= {METHOD: {"classes": "4", "theta": "0.35", "rule": "majority"}}


@pytest.fixture(scope="module")
def run():
    return nq.segment(nq.samples.brain(3).image, members=["fcm", "sfcm"])


def flags_in_study(run, folder, measures):
    """The flags of a scan with these measures: its own, and those against six usual scans."""
    quality = {**run.quality, **USUAL, **measures}
    odd = USUAL | measures | {"flags": find_flags(run, quality)}
    rows = rank_rows(folder, {f"s{i}": USUAL for i in range(6)} | {"odd": odd})
    assert not any(row["flags"] for row in rows if row["scan"] != "odd")
    return next(row["flags"] for row in rows if row["scan"] == "odd")


# The measures are those of a real head after it was spoiled in one way.
@pytest.mark.parametrize(
    ("measures", "words"),
    [
        ({"sharpness": 0.084, "UDR": 0.133, "CJV": 1.01, "noise": 0.012}, "is blurred to"),
        ({"outside_fov": 0.1, "atlas_fit": 0.61, "cut_edge": 0.054}, "missing from the scan"),
        ({"slice_step": 0.47, "UDR": 0.076, "atlas_fit": 0.52}, "darker or brighter"),
        ({"ghosting": 0.194}, "has a ghost"),
        ({"noise": 0.624, "CJV": 1.4}, "is noisy: the noise"),
        ({"head_ml": 3373, "intracranial mL": 3373, "sharpness": 0.195}, "voxel size"),
    ],
)
def test_one_fault_gives_one_flag(measures, words, run, tmp_path):
    [flag] = flags_in_study(run, tmp_path, measures)
    assert words in flag


def test_two_faults_give_two_flags(run, tmp_path):
    flags = flags_in_study(run, tmp_path, {"noise": 0.2, "CJV": 1, "cut_edge": 0.02})
    assert list(map(fault_of, flags)) == ["noise", "mildly cut edge"]


def test_a_mask_that_is_too_large_is_not_blamed_on_the_voxel_size():
    sample = nq.samples.brain(3)
    mask = ndimage.binary_dilation(sample.truth.data > 0, iterations=5)
    noisy = nq.Volume(sample.image.data + 0.01 * sample.image.data.max(), sample.image.grid)
    run = nq.segment(noisy, mask=mask, members="fcm")
    assert run.quality["head_ml"] > 2200
    assert list(map(fault_of, run.flags)) == ["large mask"]


def test_another_mode_is_not_also_flagged_for_the_settings_that_it_implies(run, tmp_path):
    method = {"classes": "3", "theta": "0.44", "rule": "majority"}
    [flag] = flags_in_study(run, tmp_path, {"mode": "plain", METHOD: method})
    assert "not segmented as a brain" in flag
    flags = flags_in_study(run, tmp_path, {"mode": "plain", METHOD: method | {"rule": "sum"}})
    assert flags[1].endswith("other scans: rule.")


def test_members_with_the_same_problem_share_a_flag(run):
    members = {name: replace(one, flags=("class 2 is empty",)) for name, one in run.members.items()}
    assert replace(run, members=members).flags == ("fcm, sfcm: class 2 is empty",)


def test_no_faults_explain_each_other_away():
    remaining = dict(FAULTS)
    while remaining:
        explained = {name for fault in remaining.values() for name in fault.explains}
        assert explained < remaining.keys()
        remaining = {name: remaining[name] for name in explained}
    assert said_once(["Anything else."] * 2) == ["Anything else."] * 2


def test_the_page_explains_each_measure_and_knows_its_fault():
    terms = " ".join(TERMS).lower()
    for check in CHECKS.values():
        assert check.title.lower() in terms
        assert all(fault_of(f"{words}: more") for words in (check.high, check.low) if words)


def test_the_page_gives_the_reason_for_a_failure_once_in_the_row_and_once_below(
    command, tmp_path, out, table
):
    (tmp_path / "bad.nii").write_bytes(np.arange(9).tobytes())
    with quick_pictures():
        scans = tiny_scan(tmp_path / "a.nii", 0), tmp_path / "bad.nii"
        command("segment", *scans, "-o", out, *QUICK, status=1)
    page, error = (out / "index.html").read_text("utf-8"), table()["bad"]["error"]
    said = re.findall(r'<(td|p) class="[a-z ]*flag">([^<]+)', page)
    assert said == [(tag, f"There is no result: {error}") for tag in ("td", "p")]
