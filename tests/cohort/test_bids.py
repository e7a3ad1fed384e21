"""A study of a BIDS data set: which scans it has, and its derivatives."""

import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from support.studies import QUICK, quick_pictures, study_of_version_2, tiny_scan

import napari_quorum as nq
from napari_quorum.cohort.bids import bids_name, find_channel, select_scans
from napari_quorum.io.write import write_image

IMAGES = (
    "sub-01/anat/sub-01_T1w.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-1_T1w.nii",
    "sub-02/ses-a/anat/sub-02_ses-a_run-2_T1w.nii.gz",
    "sub-02/ses-b/anat/sub-02_ses-b_T2w.nii.gz",
)
OTHERS = (
    "sub-01/anat/sub-01_T2w.nii.gz",
    "sub-01/anat/sub-01_part-phase_T1w.nii.gz",
    "sub-01/anat/._sub-01_T1w.nii.gz",
    "sub-01/func/sub-01_task-rest_bold.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-1_FLAIR.nii.gz",
    "sub-02/ses-a/anat/sub-02_ses-a_run-2_FLAIR.nii.gz",
    "derivatives/other/sub-01/anat/sub-01_desc-preproc_T1w.nii.gz",
    "sub-01/anat/sub-01_space-MNI152NLin2009cAsym_res-2_desc-preproc_T1w.nii.gz",
)
NAMES = [image.rpartition("/")[2].partition(".")[0] for image in IMAGES]


@pytest.fixture(autouse=True)
def _quick_pictures():
    with quick_pictures():
        yield


@pytest.fixture
def root(tmp_path):
    """Lies below folders that look like a subject's and a session's."""
    root = tmp_path / "patient01" / "session1" / "raw"
    for i, name in enumerate(IMAGES + OTHERS):
        tiny_scan(root / name, i)
    (root / "dataset_description.json").write_text('{"Name": "raw"}')
    return root


@pytest.fixture
def segment(command, tmp_path, out):
    """Segments inside a mask, as plain clustering has no derivatives without one."""
    options = ("-o", out, "--mask", tiny_scan(tmp_path / "mask.nii", 0), *QUICK)
    return lambda *arguments, **how: command("segment", *arguments, *options, **how)


def test_each_sessions_best_contrast_is_found(root):
    assert select_scans([root]).scans == [root / image for image in IMAGES]
    both = select_scans([root], ["01"], ["T1w", "t2w"])
    assert both.scans == [root / IMAGES[0], root / OTHERS[0]]
    assert select_scans([root], ["sub-02"]).scans == [root / image for image in IMAGES[1:]]
    assert find_channel(root / IMAGES[2], "FLAIR") == root / OTHERS[5]
    with pytest.raises(ValueError, match="give the root of the raw data"):
        select_scans([shutil.copytree(root, root / "x", ignore=shutil.ignore_patterns("sub-*"))])


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("sub-01/anat/sub-01_acq-0.8mm_T1w.nii.gz", "sub-01_acq-0p8mm_T1w"),
        ("sub-01/anat/sub-01_acq-mp_rage_T1w.nii", "sub-01_acq-mprage_T1w"),
        ("sub-01/anat/sub-01_flair.NII.GZ", "sub-01_FLAIR"),
        ("sub-01/anat/sub-01_run-2_acq-a-b_T1w.nii", "sub-01_acq-ab_run-2_T1w"),
        ("sub-01/anat/sub-01_coil-32_run-a_T1w.nii", "sub-01_acq-coil32runa_T1w"),
        ("sub-A_1/ses-pre-op/anat/sub-A_1_T1w.nii", "sub-A1_ses-preop_T1w"),
        ("sub-é/anat/T1w.nii", "sub-ue9_T1w"),
        ("sub-01/anat/sub-02_T1w.nii", "None"),
        ("sub-01/ses-1/anat/sub-01_ses-2_T1w.nii", "None"),
        ("sub-01/anat/sub-01_acq-a_T1w_brain.nii", "None"),
        ("sub-01/sub-01_T1w.nii", "None"),
    ],
)
def test_a_name_that_is_slightly_off_is_repaired(file, name, tmp_path):
    assert str(bids_name(tmp_path / "sub-99" / file)) == name


def test_bids_in_and_derivatives_out(segment, root, out, table):
    segment(root, "--participant-label", "01", "--suffix", "T2w")
    assert "4 done" in segment(root)
    assert set(table()) == {*NAMES, "sub-01_T2w"}
    assert {row["status"] for row in table().values()} == {"done"}
    description = json.loads((out / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    for name, stem in (
        ("sub-01_T1w", "sub-01/anat/sub-01"),
        ("sub-01_T2w", "sub-01/anat/sub-01_desc-T2w"),
        (NAMES[2], "sub-02/ses-a/anat/sub-02_ses-a_run-2"),
    ):
        result = nq.load_result(out / "sourcedata" / name)
        np.testing.assert_array_equal(
            nq.load(dseg := out / f"{stem}_dseg.nii.gz").data, result.labels
        )
        assert tuple(labels_of(dseg).values()) == result.class_names
    assert {folder.name for folder in out.glob("*/")} == {"sourcedata", "sub-01", "sub-02"}


def test_every_subject_has_a_row(segment, root, out, table):
    for i, file in enumerate(
        (
            "sub-03/anat/sub-03_acq-0.8mm_t1w.nii",
            "sub-04/func/sub-04_task-rest_bold.nii",
            "sub-05/anat/sub-50_T1w.nii",
            "sub-06/anat/sub-06_T1w.nii",
            "sub-06/anat/sub-06_T1w.nii.gz",
        )
    ):
        tiny_scan(root / file, 20 + i)
    printed = segment(root, "--participant-label", *["03", "04", "05", "06", "7"], status=1)
    reasons = {
        "sub-03_acq-0p8mm_T1w": "",
        "sub-04": "has no T1w",
        "sub-05_sub-50_T1w": "another subject",
        "sub-06_T1w": "are both the scan",
        "sub-7": "no participant sub-7",
    }
    assert set(table()) == set(reasons)
    assert all(why in table()[name]["error"] and why in printed for name, why in reasons.items())
    assert (out / "sub-03/anat/sub-03_acq-0p8mm_dseg.nii.gz").exists()
    assert "no PDw image" in segment(root, "--participants", "01", "--suffix", "PDw", status=1)
    assert set(table()) == {*reasons, "sub-01"}

    tiny_scan(root / "sub-04/anat/sub-04_T1w.nii", 30)
    (root / "sub-05/anat/sub-50_T1w.nii").rename(root / "sub-05/anat/sub-05_T1w.nii")
    (root / "sub-06/anat/sub-06_T1w.nii").unlink()
    segment(root)
    assert list(table()) == [*NAMES, "sub-03_acq-0p8mm_T1w", *(f"sub-0{i}_T1w" for i in (4, 5, 6))]


def test_two_roots_may_not_share_a_scan(segment, root, tmp_path, out, table):
    other = tiny_scan(tmp_path / "other" / IMAGES[0], 20).parents[2]
    assert "both the scan sub-01_T1w" in segment(root, other, status=1)
    assert not out.exists()
    tiny_scan(other / "sub-09/anat/sub-09_T1w.nii", 21)
    segment(root, other, "--participant-label", "02", "09")
    segment(root, "--participant-label", "02")
    assert {name: row["status"] for name, row in table().items()} == dict.fromkeys(
        [*NAMES[1:], "sub-09_T1w"], "done"
    )


def test_a_scan_keeps_its_row_wherever_the_root_is(segment, root, tmp_path, out, table):
    (root / IMAGES[1]).write_bytes(b"")
    segment(root, status=1)
    moved = root.rename(tmp_path / "elsewhere")
    for i, image in enumerate(IMAGES[:2]):
        tiny_scan(moved / image, 20 + i)
    assert "2 done, 2 skipped" in segment(moved, "--overwrite")
    assert [(name, row["status"]) for name, row in table().items()] == [(n, "done") for n in NAMES]
    labels = nq.segment(moved / IMAGES[0], members=["fcm"], bias_correction=False).labels
    np.testing.assert_array_equal(nq.load(out / "sub-01/anat/sub-01_dseg.nii.gz").data, labels)
    (moved / IMAGES[3]).unlink()
    segment(moved, "--participant-label", "01")
    assert table()[NAMES[3]]["status"] == "done"
    segment(moved)
    assert "Its scan is gone" in table()[NAMES[3]]["flags"]


def test_a_missing_channel_fails_its_own_scan(segment, root, out, table):
    segment(root, "--channel", "FLAIR", status=1)
    assert [table()[name]["status"] for name in NAMES] == ["failed", "done", "done", "failed"]
    assert "sub-01_FLAIR" in table()[NAMES[0]]["error"]
    assert nq.load_result(out / "sourcedata" / NAMES[1]).members["fcm"].centers.shape == (3, 2)


def test_no_data_set_and_no_edit_is_written_over(command, segment, root, out):
    for other in (root, root / "derivatives" / "other"):
        assert "another BIDS data set" in command("segment", root, "-o", other, status=1)
    run = (root, "--participant-label", "01", "--overwrite")
    segment(*run)
    (dseg := out / "sub-01/anat/sub-01_dseg.nii.gz").unlink()
    assert "1 skipped" in segment(*run)
    assert dseg.exists()
    segment(*run, "-c", 4)
    assert nq.load(dseg).data.max() == 4
    assert len(list(dseg.parent.glob("*probseg.nii.gz"))) == 4
    segment(*run, "-c", 4, "--lean")
    assert not [*dseg.parent.glob("*probseg*"), *out.rglob("fractions")]
    edited = tiny_scan(dseg, 0).read_bytes()
    assert "1 skipped" in segment(*run, "-c", 4, "--lean")
    assert "was edited" in segment(*run, status=1)
    assert dseg.read_bytes() == edited
    (out / "index.html").write_text("mine")
    assert "not from an earlier run" in segment(*run, status=1)


def test_a_slip_in_the_description_is_named(segment, root, out):
    segment(*(run := (root, "--participant-label", "01")))
    description = out / "dataset_description.json"
    description.write_text(description.read_text().rstrip("}\n") + ', "Authors": ["Ann"],}')
    assert "is not JSON" in segment(*run, status=1)


def test_plain_clustering_of_a_whole_head_is_flagged_and_not_exported(
    command, segment, root, tmp_path, out, table
):
    run = (root, "--participant-label", "01", "--overwrite")
    assert "0 flagged" in segment(*run)
    assert list(out.glob("sub-01/anat/*_desc-preproc_T1w.nii.gz"))
    assert "1 flagged" in command("segment", *run, "-o", out, *QUICK)
    assert "may show a face" in table()[NAMES[0]]["flags"]
    assert not list(out.glob("sub-01/**/sub-*"))
    # A mask of 13 litres is no brain's.
    for file in (root / IMAGES[0], tmp_path / "mask.nii"):
        nib.save(nib.Nifti1Image(nq.load(file).data.copy(), np.diag([40, 40, 40, 1.0])), file)
    assert "1 flagged" in segment(*run)
    assert not list(out.glob("sub-01/**/sub-*"))


@pytest.mark.parametrize("name", ["sub-01_T1w", "session1_sub-01_T1w"])
def test_a_bids_study_of_version_2_is_upgraded(name, command, tmp_path):
    out = (folder := study_of_version_2(tmp_path / "old")) / "bids"
    if name != "sub-01_T1w":  # as that version named a scan whose root lay below such a folder
        shutil.rmtree(out / "sub-01")
        (out / "sub-01_T1w").rename(out / name)
        (out / "study.json").write_text(
            (out / "study.json").read_text().replace("sub-01_T1w", name)
        )
    corrections = nq.load_result(out / name).corrections
    tiny_scan(folder / "raw/sub-02/anat/sub-02_T1w.nii", 0)
    run = ("segment", folder / "raw", "-o", out, "--members", "fcm", "sfcm")
    command(*run, "--participant-label", "02")
    assert not list(out.glob("sub-01/**/sub-*"))  # they were of plain clustering with no mask
    assert nq.Study(out)[name][-2:] == ("pass", "Corrected one place.")
    command(*run, "--overwrite", "--mask", folder / "ann/t1.nii.gz")
    assert {subject.name for subject in nq.Study(out).subjects} == {"sub-01_T1w", "sub-02_T1w"}
    assert "Corrected one place." in nq.Study(out)["sub-01_T1w"].comment
    result = nq.load_result(out / "sourcedata/sub-01_T1w")
    np.testing.assert_array_equal(result.corrections, corrections)
    np.testing.assert_array_equal(
        nq.load(out / "sub-01/anat/sub-01_dseg.nii.gz").data, result.labels
    )


def metadata_of(image, extension):
    """The files that apply to an image by the inheritance rule, the nearest last."""
    words, found = set(image.name.partition(".")[0].split("_")), []
    for folder in reversed(image.parents[:3]):
        files = [
            file for file in folder.glob(f"*{extension}") if set(file.stem.split("_")) <= words
        ]
        assert len(files) <= 1, f"{files} all apply to {image.name}"
        found += files
    return found


def labels_of(image):
    with metadata_of(image, ".tsv")[-1].open() as file:
        return {int(row["index"]): row["name"] for row in csv.DictReader(file, delimiter="\t")}


def test_derivatives_of_brains_inherit_rightly_guess_no_side_and_follow_edits(
    command, tmp_path, out, table
):
    scan = nq.samples.brain(3)[0]
    for name in ("sub-01_T1w", "sub-01_acq-fast_T1w"):
        write_image(tmp_path / f"raw/sub-01/anat/{name}.nii", scan.data, scan.grid)
    unoriented = nib.Nifti1Image(scan.data, None)
    unoriented.header.set_zooms((3, 3, 3))
    (tmp_path / "raw/sub-02/anat").mkdir(parents=True)
    unoriented.to_filename(tmp_path / "raw/sub-02/anat/sub-02_T1w.nii")
    command(*(run := ("segment", tmp_path / "raw", "-o", out, "--members", "fcm")))
    images = sorted(out.glob("sub-*/anat/*.nii.gz"))
    assert len(images) == 3 * 10
    for image in images:
        sidecars = [json.loads(file.read_text()) for file in metadata_of(image, ".json")]
        is_tissues = image.name.endswith("dseg.nii.gz") and "desc-a" not in image.name
        assert len(sidecars) == (0 if is_tissues else 1)
        assert ("Structures" in str(sidecars)) == ("aseg" in image.name)
        if image.name.endswith("dseg.nii.gz"):
            thalamus = "Left-Thalamus" if "sub-01" in image.name else "Thalamus"
            precuneus = "ctx-lh-precuneus" if "sub-01" in image.name else "ctx-precuneus"
            code, name = (10, thalamus) if "aseg" in image.name else (2, "Gray Matter")
            code, name = (1025, precuneus) if "aparc" in image.name else (code, name)
            assert labels_of(image)[code] == name
    assert not any(name.startswith("Right") for name in labels_of(images[-9]).values())
    assert table()["sub-02_T1w"]["Left-Thalamus mL"] == "" != table()["sub-02_T1w"]["Thalamus mL"]

    for name, edit in (("labels", (2, 3)), ("structures", (49, 10))):
        before = table()["sub-01_T1w"]["Left-Thalamus mL"]
        folder = out / "sourcedata/sub-01_T1w"
        data = nq.load(file := folder / f"{name}.nii.gz").data.copy()
        data[:, :40][data[:, :40] == edit[0]] = edit[1]
        write_image(file, data, scan.grid, overwrite=True)
        command(*run, "--participant-label", "02")
        result, row = nq.load_result(folder), table()["sub-01_T1w"]
        assert float(row["GM mL"]) == result.volumes["GM"].ml
        assert float(row["Left-Thalamus mL"]) == result.structure_volumes["Left-Thalamus"].ml
        assert row["Left-Thalamus mL"] != before
        exported = nq.load(out / "sub-01/anat/sub-01_desc-aseg_dseg.nii.gz").data
        np.testing.assert_array_equal(exported, result.structures)

    # A reviewer who loaded before a further edit loses neither it nor their own correction.
    ours, _ = (study := nq.Study(out)).load("sub-01_T1w")
    write_image(file, np.where(data == 50, 11, data).astype(np.uint8), scan.grid, overwrite=True)
    marks = (ours.structures == 16).astype(np.uint8)
    saved = study.save(
        "sub-01_T1w", ours.subset(["fcm"]).with_threshold(theta=0.2).correct(marks, 0)
    )
    command(*run, "--participant-label", "01", "--overwrite", "--theta", 0.3)
    for result in (saved, nq.load_result(folder)):
        assert not np.isin(result.structures[data > 0], (16, 50)).any()
