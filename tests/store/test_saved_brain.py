"""What brain mode adds to a saved run and to a study."""

import csv
import gc
import shutil

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import tifffile

import napari_quorum as nq
from napari_quorum.cohort.folders import run_folder
from napari_quorum.cohort.jobs import plan_jobs
from napari_quorum.cohort.review import Study
from napari_quorum.cohort.run import run_cohort
from napari_quorum.io.write import write_image
from napari_quorum.preparation.scan import Scan
from napari_quorum.store.maps import read_arrays, write_arrays

SCAN, TRUTH, _ = nq.samples.brain(3)
MEMBERS = ["mfcm", "sfcm"]
MARKS = np.zeros_like(TRUTH.data)
MARKS[20:26, 35:41, 30:36] = 1


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_everything_comes_back(wrap, out, assert_same):
    lesions = np.roll(MARKS, 20, 0)
    scan = nq.Volume(wrap(SCAN.data), SCAN.grid)
    result = nq.segment(scan, lesions=lesions, members=MEMBERS).correct(MARKS, 0)
    for folder in (out, out.with_name("again")):
        loaded = nq.load_result((result if folder == out else nq.load_result(out)).save(folder))
        assert_same(loaded, result)
        assert (loaded.is_lazy, loaded.contrast) == (result.is_lazy, "T1")
        assert loaded.maps.keys() >= {
            "fractions",
            "structures",
            "parcels",
            "outliers",
            "corrections",
        }
        np.testing.assert_equal(
            *({k: np.asarray(a) for k, a in r.maps.items()} for r in (loaded, result))
        )
        np.testing.assert_array_equal(loaded.gain_field(), result.gain_field())
        np.testing.assert_array_equal(loaded.anatomy.expected, result.anatomy.expected)
        np.testing.assert_equal(loaded.transform.to_arrays(), result.transform.to_arrays())
        for name in ("quality", "flags", "icv_ml", "volumes"):
            np.testing.assert_equal(getattr(loaded, name), getattr(result, name))
        assert loaded.members["sfcm"].assumptions == result.members["sfcm"].assumptions
    undone, before = loaded.with_corrections(None), result.with_corrections(None)
    for name in ("labels", "fractions", "outliers"):
        np.testing.assert_array_equal(getattr(undone, name), getattr(before, name))
    alone = loaded.subset(["sfcm"])
    np.testing.assert_array_equal(alone.structures, result.subset(["sfcm"]).structures)
    assert alone.quality["CJV"] == result.quality["CJV"] > 0


def test_other_pipelines_get_plain_files_and_nothing_outside_the_mask(nifti, out):
    mask = np.indices(SCAN.data.shape)[1] < 50
    paths = [nifti(f"Surname_{name}.nii", SCAN.data + 1, SCAN.affine) for name in ("t1", "t2")]
    result = nq.segment(paths, contrast=None, mask=mask, members="fcm")
    result.save(out)
    files = {path.relative_to(out).as_posix()[:-7]: nib.load(path) for path in out.rglob("*.gz")}
    assert all(image.shape == mask.shape for image in files.values())
    np.testing.assert_array_equal(files["mask"].dataobj, mask)
    total = sum(files[f"fractions/class {i}"].get_fdata() for i in (1, 2, 3))
    np.testing.assert_allclose(total, mask, atol=1e-5)
    for name in ("scan", "t2"):
        restored = files[f"corrected/{name}"].get_fdata() * files[f"gain/{name}"].get_fdata()
        np.testing.assert_allclose(restored, (SCAN.data + 1) * mask, rtol=1e-5)
    assert nq.load_result(out).channels == ("scan", "t2")
    assert "Surname" not in (out / "run.json").read_text()


@pytest.fixture
def study(command, tmp_path, out):
    """Runs a BIDS study of one head."""
    write_image(tmp_path / "raw/sub-01/anat/sub-01_T1w.nii.gz", SCAN.data, SCAN.grid)
    return lambda *more: command("segment", tmp_path / "raw", "-o", out, "--members", *more)


def test_the_table_has_the_structures_and_the_quality(study, out, table):
    assert "(brain mode, T1)" in study(*MEMBERS)
    row, result = table()["sub-01_T1w"], nq.load_result(run_folder(out, "sub-01_T1w"))
    expected = {
        "CSF mL": result.volumes["CSF"].ml,
        "GM mL by fraction": result.fraction_volumes["GM"],
        "Left-Thalamus mL": result.structure_volumes["Left-Thalamus"].ml,
        "intracranial mL": result.icv_ml,
        "brain mL": np.sum(result.labels > 1) * 0.027,
        "CJV": result.quality["CJV"],
    }
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected)
    assert (row["flags"], row["sides known"]) == ("", "True")
    start = out / "sub-01/anat/sub-01_"
    np.testing.assert_array_equal(
        nq.load(f"{start}label-GM_probseg.nii.gz").data, result.fractions[1]
    )
    np.testing.assert_array_equal(nq.load(f"{start}desc-brain_mask.nii.gz").data, result.labels > 0)
    with start.with_name("sub-01_desc-aseg_dseg.tsv").open() as file:
        codes = {int(row["index"]) for row in csv.DictReader(file, delimiter="\t")}
    assert set(np.unique(nq.load(f"{start}desc-aseg_dseg.nii.gz").data)) - codes == {0}


def test_the_table_says_where_left_and_right_are_guessed(command, out, table):
    nib.AnalyzeImage(SCAN.data, SCAN.affine).to_filename(scan := out.with_name("a.img"))
    command("segment", scan, "-o", out, "--members", *MEMBERS, "--lean")
    row = table()["a"]
    assert (row["mode"], row["sides known"]) == ("brain", "False")
    assert "Left and right are unknown" in row["flags"]
    assert not [key for key in row if key.startswith(("Left-", "Right-"))]
    both = np.isin(nq.load(out / "a/structures.nii.gz").data, (10, 49)).sum() * 0.027
    assert float(row["Thalamus mL"]) == pytest.approx(both)


def test_a_brain_with_no_voxel_size_has_a_row_with_no_millilitres(command, out, table):
    tifffile.imwrite(scan := out.with_name("a.tif"), nq.samples.brain(2)[0].data.T)
    command("segment", scan, "-o", out, "--contrast", "T1", "--members", *MEMBERS, "--lean")
    row = table()["a"]
    assert (row["mode"], row["GM mL"], row["Thalamus mL"]) == ("brain", "", "")


@pytest.mark.parametrize("is_outside_edit", [False, True])
def test_corrections_outlast_any_rerun(is_outside_edit, study, out, table):
    study(*MEMBERS)
    result, _ = (review := Study(out)).load(name := "sub-01_T1w")
    fixed = result.correct(MARKS, 0)
    if is_outside_edit:
        write_image(
            run_folder(out, name) / "labels.nii.gz", fixed.labels, fixed.grid, overwrite=True
        )
        review.load(name)  # a verdict is on the result that was loaded last
    else:
        review.save(name, fixed)
    review.judge(name, "pass")
    assert float(table()[name]["CSF mL"]) == fixed.volumes["CSF"].ml > result.volumes["CSF"].ml
    assert "1 skipped" in study(*MEMBERS)
    assert table()[name]["verdict"] == "pass"
    assert "1 done" in study("fcm", "--overwrite")
    changed = fixed.labels != result.labels
    assert (nq.load(out / "sub-01/anat/sub-01_dseg.nii.gz").data[changed] == 1).all()
    assert table()[name]["verdict"] == ""  # nobody has seen the new result
    assert int(table()[name]["corrected"]) >= changed.sum() > 100


def test_memory_does_not_grow_with_the_scans(nifti, out):
    def count_volumes(outcome):
        assert outcome.status == "done"
        held.append(sum(type(one) in (nq.Volume, Scan) for one in gc.get_objects()))

    jobs, held = plan_jobs([nifti(f"{i}.nii", SCAN.data, SCAN.affine) for i in range(3)]), []
    gc.disable()  # as it nearly is, among few objects that are large
    try:
        run_cohort(jobs, out, nq.Settings(members=["fcm"]), on_outcome=count_volumes)
    finally:
        gc.enable()
    assert held[0] == held[2]


def test_a_channel_on_another_grid_is_aligned(study, command, nifti, tmp_path, out):
    t2 = np.array([0, 1, 0.6, 0.4], np.float32)[TRUTH.data]
    nifti("raw/sub-01/anat/sub-01_T2w.nii", t2[2:, 1:], SCAN.affine)  # 6 and 3 mm off, too
    options = ("fcm", "--channel", "T2w")
    run = ("segment", tmp_path / "raw", "-o", out, "--members", *options)
    assert "another grid" in command(*run, "--no-align-channels", status=1)
    study(*options)
    aligned = nq.load(run_folder(out, "sub-01_T1w") / "corrected/T2w.nii.gz").data
    assert np.corrcoef(aligned[TRUTH.data > 1], t2[TRUTH.data > 1])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("file", "key", "damage"),
    [
        ("structure_lookup.npz.gz", "codes", lambda codes: -codes.astype(np.int8)),
        ("structure_lookup.npz.gz", "codes", lambda codes: codes[:, :1]),
        ("structure_lookup.npz.gz", "leads", lambda leads: leads[:, 1:]),
        ("structure_lookup.npz.gz", "cell", lambda cell: cell * 0),
        ("parcel_lookup.npz.gz", "codes", lambda codes: codes + 40),
        ("transform.npz", "vectors", lambda vectors: vectors[:, :1]),
    ],
)
def test_damaged_arrays_never_reach_a_kernel(file, key, damage, saved, out):
    arrays = read_arrays(shutil.copytree(saved, out) / file)
    write_arrays(out / file, arrays | {key: damage(arrays[key])})
    with pytest.raises(
        ValueError, match=r"(structures|parcels) is damaged|displacement field must have"
    ):
        nq.load_result(out)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return nq.segment(SCAN, members="fcm").save(tmp_path_factory.mktemp("brain") / "run", lean=True)
