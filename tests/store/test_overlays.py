"""Corrections hide what lies under them, and edits from other programs become corrections."""

import json
import shutil
from dataclasses import replace

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import zarr
from support.released import RELEASED

import napari_quorum as nq
from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.results.member import FullEnsemble
from napari_quorum.store.changes import find_changes
from napari_quorum.store.record import open_record

SCAN, TRUTH, _ = nq.samples.brain(6)
MEMBERS = ["mfcm", "sfcm", "fcm_s1"]
LESION, DEEP, CORNER = np.s_[20:23, 18:21, 17:20], np.s_[10:20, 14:22, 12:16], np.s_[:2, :2, :2]
LESIONS, MARKS = np.zeros((2, *TRUTH.data.shape), np.uint8)
LESIONS[LESION] = 1
MARKS[19:22, 17:22, 16:19], MARKS[DEEP], MARKS[CORNER], MARKS[-2:] = 3, nq.ERASE, 1, nq.ERASE
TISSUES = np.array([STRUCTURES[code].tissue if code in STRUCTURES else 0 for code in range(256)])


def segment(wrap=np.asarray):
    scan = nq.Volume(wrap(SCAN.data + 1e-3 * (TRUTH.data > 0)), SCAN.grid)
    return nq.segment(scan, lesions=LESIONS, members=MEMBERS, contrast="T1")


@pytest.fixture(scope="module")
def brain():
    return segment()


def maps_of(result):
    return {key: np.asarray(array) for key, array in result.maps.items() if key != "corrections"}


def assert_same_maps(result, expected):
    ours, theirs = maps_of(result), maps_of(expected)
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_array_equal(ours[key], theirs[key], key, strict=True)


def record_of(folder):
    return json.loads((folder / "run.json").read_text())


def edit(folder, key, where, value, dtype=np.int16):
    """Change a map in place, as another program would, and return it."""
    if (path := folder / f"{key}.ome.zarr").exists():
        shown = np.array(nq.load(path).data)
        shown[where] = value
        array = zarr.open_array(path / "0")
        array[...] = shown if shown.shape == array.shape else shown.T
        np.testing.assert_array_equal(nq.load(path).data, shown)
        return shown
    image = nib.load(path := folder / f"{key}.nii.gz")
    (data := image.get_fdata().astype(dtype))[where] = value
    nib.save(nib.Nifti1Image(data, image.affine, image.header, dtype=dtype), path)
    return data


def assert_one_answer(result):
    structures, labels = np.asarray(result.structures), np.asarray(result.labels)
    np.testing.assert_array_equal(TISSUES[structures], labels)
    for code, structure in STRUCTURES.items():
        assert result.structure_volumes[structure.name].voxels == np.sum(structures == code)
    assert [size.voxels for size in result.volumes.values()] == [
        np.sum(labels == label) for label in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize("rule", ["majority", "median"])
def test_a_correction_is_taken_back_bit_for_bit(rule, brain, tmp_path):
    result = brain.with_rule(rule)
    fixed = result.with_corrections(MARKS)
    loaded = nq.load_result(fixed.save(tmp_path / "fixed"))
    assert_same_maps(loaded, fixed)
    assert loaded.volumes["Lesion"].ml < result.volumes["Lesion"].ml
    some = MARKS * (np.indices(MARKS.shape)[1] % 2 == 0)
    loaded = nq.load_result(loaded.with_corrections(some).save(tmp_path / "some"))
    assert_same_maps(loaded, result.with_corrections(some))
    for corrected in (fixed, loaded):
        assert_same_maps(corrected.with_corrections(0 * MARKS), result)
    saved = result.save(tmp_path / "before"), loaded.with_corrections(None).save(tmp_path / "after")
    before, after = map(record_of, saved)
    for key in ("maps", "volumes", "structure_volumes", "icv_ml", "metrics"):
        assert before[key] == after[key], key
    # A sum of equal maps differs in its last digit with their order in memory.
    assert before["fraction_volumes"] == pytest.approx(after["fraction_volumes"], rel=1e-12)


def test_a_lazy_run_that_was_saved_over_its_own_files_is_taken_back_too(phantom, out):
    result = nq.segment(da.from_array(phantom.image.data), 3, members="fcm")
    before, marks = record_of(result.save(out))["maps"], np.zeros(result.grid.shape, np.uint8)
    marks[DEEP] = nq.ERASE
    (fixed := nq.load_result(out).with_corrections(marks)).save(out, overwrite=True)
    assert record_of(fixed.with_corrections(None).save(out, overwrite=True))["maps"] == before


@pytest.mark.parametrize("kind", ["lean", "combined"])
def test_a_run_without_fractions_is_taken_back_too(kind, brain, out):
    result = nq.combine([member.labels for member in brain.members.values()])
    if kind == "lean":
        result = nq.load_result(brain.save(out, lean=True))
    fixed = result.with_corrections(MARKS)
    assert not fixed.fractions[:, *DEEP].any()
    for corrected in (fixed, nq.load_result(fixed.save(out, overwrite=True))):
        assert_same_maps(corrected.with_corrections(0 * MARKS), result)


def test_other_programs_read_the_corrected_state_and_nothing_outside_the_mask(out):
    mask = TRUTH.data > 0
    scan = nq.Volume(SCAN.data + 1, SCAN.grid)
    result = nq.segment([scan, scan], contrast=None, mask=mask, lesions=LESIONS, members="fcm")
    result.with_corrections(MARKS).save(out)
    files = {p.relative_to(out).as_posix()[:-7]: nq.load(p).data for p in out.rglob("*.nii.gz")}
    for key in ("labels", "mask", "fractions/class 2", "corrected/scan"):
        assert not files[key][DEEP].any(), key
    np.testing.assert_array_equal(files["outliers"], LESIONS * (MARKS == 0))
    assert not files["under_corrections/corrected_scan"][~mask & (MARKS != 1)].any()
    restored = nq.load_result(out).with_corrections(None).corrected_image()
    np.testing.assert_array_equal(restored[:, mask], result.corrected_image()[:, mask])


@pytest.mark.parametrize("rule", ["majority", "sum"])
def test_edited_labels_lead_the_structures_and_can_be_taken_back(rule, brain, out):
    result = brain.with_rule(rule)
    edit(result.save(out), "labels", LESION, 3)
    edited = edit(out, "labels", DEEP, 1)
    loaded = nq.load_result(out)
    np.testing.assert_array_equal(loaded.labels, edited)
    assert_one_answer(loaded)
    assert_same_maps(loaded.with_corrections(None), result)
    edit(loaded.save(out, overwrite=True), "labels", ..., result.labels)
    assert_same_maps(nq.load_result(out), result)


def test_an_edited_map_of_corrections_uncovers_what_it_hid(brain, out):
    edit(brain.with_corrections(MARKS).save(out), "corrections", ..., 0)
    assert_same_maps(loaded := nq.load_result(out), brain)
    loaded.with_corrections(MARKS).save(out, overwrite=True)


@pytest.mark.parametrize(
    ("wrap", "code"), [(np.asarray, 12), (np.asarray, 43), (np.asarray, 0), (da.from_array, 16)]
)
def test_edited_structures_are_kept(wrap, code, brain, out):
    result = brain if wrap is np.asarray else segment(wrap)
    edited = edit(result.save(out), "structures", DEEP, code)
    with open_record(out) as record:
        assert find_changes(out, record, quickly=True).edited == ["structures"]
    with pytest.raises(FileExistsError, match=r"structures.* was edited"):
        result.save(out, overwrite=True)
    loaded = nq.load_result(out)
    np.testing.assert_array_equal(loaded.structures, edited)
    np.testing.assert_array_equal(loaded.corrections != 0, TISSUES[edited] != result.labels)
    assert_one_answer(loaded)

    elsewhere = MARKS * (MARKS == 3)
    again = nq.load_result(loaded.correct(elsewhere, 0).save(out, overwrite=True))
    covered = again.correct(MARKS, 0)
    assert not covered.structures[DEEP].any()
    for later in (
        again,
        again.subset("sfcm"),
        covered.with_corrections(again.corrections),
        brain.subset("fcm_s1").with_corrections_of(again),
    ):
        is_edited = edited != np.asarray(result.structures)
        assert (np.asarray(later.structures)[is_edited] == code).all()
        assert_one_answer(later)
    assert_same_maps(again.with_structure_corrections(0 * MARKS).with_corrections(None), result)
    assert len(list(result.save(out, overwrite=True).glob("earlier_*"))) == (2 if code else 1)


def test_a_renamed_structure_changes_no_tissue_until_other_members_would(brain, out):
    thalami = np.isin(brain.structures, (10, 49, 3))
    edit(brain.save(out), "structures", thalami, 51)
    loaded = nq.load_result(out)
    assert loaded.corrections is None
    assert loaded.fraction_volumes == pytest.approx(brain.fraction_volumes, rel=1e-12)
    assert (brain.members["fcm_s1"].labels[thalami] != 2).any()
    assert (loaded.subset("fcm_s1").structures[thalami] == 51).all()


def test_labels_and_structures_that_were_both_edited_are_both_kept(brain, out):
    labels = edit(brain.save(out), "labels", np.s_[8:14, 14:22, 12:16], 1)
    structures = edit(out, "structures", np.s_[12:20, 14:22, 12:16], 17)
    loaded, is_renamed = nq.load_result(out), structures != brain.structures
    np.testing.assert_array_equal(loaded.labels, np.where(is_renamed, 2, labels))
    assert_one_answer(loaded)
    assert f"differ at {np.sum(is_renamed & (labels != brain.labels))} voxels" in loaded.notes[-1]
    assert_same_maps(nq.load_result(loaded.save(out, overwrite=True)), loaded)


@pytest.mark.parametrize("code", [1, 77, 1002, -3])
def test_a_code_that_is_no_structure_is_refused(code, brain, out):
    edit(brain.save(out), "structures", DEEP, code)
    with pytest.raises(ValueError, match=rf"^The edited map .*nii.gz holds the code {code}, which"):
        nq.load_result(out)


def test_members_that_were_left_out_come_back(brain, out):
    full = brain.with_rule("weighted", [3, 1, 1])
    some = full.subset("sfcm").with_threshold(theta=0.3).with_corrections(MARKS)
    replace(some, full_ensemble=FullEnsemble(full.members, full.settings)).save(out)
    loaded = nq.load_result(nq.load_result(out).save(out, overwrite=True))
    assert (list(loaded.members), loaded.volumes) == (["sfcm"], some.volumes)
    expected = full.with_threshold(theta=0.3).with_corrections(MARKS)
    assert loaded.with_all_members().settings == expected.settings
    np.testing.assert_array_equal(loaded.with_all_members().regions, expected.regions)
    assert loaded.with_all_members().volumes == expected.volumes


@pytest.mark.parametrize("name", ["result_v2", "result_v2_brain", "result_v2_zarr"])
def test_a_run_of_format_2_opens_with_its_recorded_figures(name, out):
    record, first = record_of(RELEASED / name), nq.load_result(RELEASED / name)
    assert (record["package_version"], record["format_version"]) == ("0.2.0", 2)
    for result in (first, nq.load_result(first.save(out))):
        assert (list(result.notes), list(result.flags)) == (record["notes"], record["flags"])
        assert {k: size._asdict() for k, size in result.volumes.items()} == record["volumes"]
        defined = {key: value for key, value in record["metrics"].items() if value is not None}
        assert {key: result.metrics[key] for key in defined} == pytest.approx(defined)
        assert result.outliers_ml == record["outliers_ml"]
        for key, ml in record["fraction_volumes"].items():
            assert result.fraction_volumes[key] == pytest.approx(ml)
    saved_again = record_of(out)
    for member, report in record["members"].items():
        report["assumptions"]["anatomy"] = None  # Version 0.2 had only the atlas.
        assert saved_again["members"][member].items() >= report.items()
    if not first.is_lazy:
        for key in record["maps"]:
            files = (nq.load(folder / f"{key}.nii.gz").data for folder in (out, RELEASED / name))
            np.testing.assert_array_equal(*files, key)


def test_a_run_of_format_2_shows_the_assumptions_that_it_recorded():
    members = nq.load_result(RELEASED / "result_v2_brain").members
    assert "WM from 60% of a voxel, GM from 42%" in members["skfcm"].assumes
    assert "WM from 41% of a voxel, GM from 42%" in members["fcm_s1"].assumes


@pytest.mark.parametrize("name", ["result_v2", "result_v2_brain"])
def test_the_votes_fill_in_what_format_2_lost_under_its_corrections(name):
    loaded = nq.load_result(RELEASED / name)
    undone, hole = loaded.with_corrections(None), loaded.corrections == nq.ERASE
    votes = np.array([member.labels[hole] for member in loaded.members.values()])
    shares = np.array([(votes == label).mean(axis=0) for label in (1, 2, 3)])
    np.testing.assert_allclose(undone.fractions[:, hole], shares)
    np.testing.assert_array_equal(undone.labels[hole], 1 + shares.argmax(axis=0))
    untouched = loaded.corrections == 0
    np.testing.assert_array_equal(undone.fractions[:, untouched], loaded.fractions[:, untouched])


def test_no_side_is_named_where_the_sides_are_unknown(out):
    recorded = record_of(RELEASED / "result_v2_brain")["structure_volumes"]
    result = nq.load_result(shutil.copytree(RELEASED / "result_v2_brain", out))
    both = recorded["Left-Thalamus"]["voxels"] + recorded["Right-Thalamus"]["voxels"]
    assert result.structure_volumes["Thalamus"].voxels == both > 0
    saved = record_of(result.save(out, overwrite=True))["structure_volumes"]
    names = [*result.structure_volumes, *saved, *(place.name for place in result.places())]
    assert not [name for name in names if name.lower().startswith(("left", "right"))]
