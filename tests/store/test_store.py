import errno
import json
import os
import shlex
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import zarr
from PIL import Image
from support.released import RELEASED

import napari_quorum as nq
from napari_quorum.charts import palette
from napari_quorum.charts.planes import cut_planes
from napari_quorum.io.inputs import on_grid
from napari_quorum.io.write import write_image
from napari_quorum.store import pictures, save
from napari_quorum.store.record import is_result, load_settings, name_channels
from napari_quorum.store.scans import find_scan

VERSION_1 = RELEASED / "result_v1"
STUDY_1 = VERSION_1.with_name("study_v1")


@pytest.fixture
def result(scan):
    return nq.segment(scan, members=["fcm", nq.SFCM(m=1.7), "clic"], agreement=0.6)


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_a_saved_run_comes_back_as_it_was(result, out, assert_same):
    loaded = nq.load_result(result.save(out))
    assert_same(loaded, result)
    assert loaded.settings == result.settings == load_settings(out / "run.json")
    assert (loaded.class_names, loaded.notes) == (result.class_names, result.notes)
    assert loaded.volumes == result.volumes
    for name, member in result.members.items():
        np.testing.assert_array_equal(loaded.members[name].centers, member.centers)
        assert loaded.members[name].sweeps == member.sweeps
    np.testing.assert_array_equal(loaded.subset(["clic"]).labels, result.members["clic"].labels)


def test_the_files_lie_on_the_scans_grid(result, scan, out):
    maps = ["labels", "diversity", "regions", "uncertainty", "mask", "gain", "corrected"]
    maps += [f"fractions/class {i}" for i in (1, 2, 3)]
    maps += ["members/fcm", "members/sfcm", "members/clic"]
    others = {"run.json", "report.png", "slices.jpg", "patterns.npz"}
    others |= {"colors/labels.label", "colors/labels.ctbl"}
    assert set(contents(result.save(out))) == {f"{name}.nii.gz" for name in maps} | others
    for name in maps:
        np.testing.assert_array_equal(
            nib.load(out / f"{name}.nii.gz").affine, nib.load(scan).affine
        )


def test_undefined_figures_are_null(scan, out):
    text = (nq.segment(scan, members=["fcm"]).save(out) / "run.json").read_text()
    assert json.loads(text, parse_constant=pytest.fail)["metrics"]["UDD"] is None


def test_a_version_1_result_opens():
    result = nq.load_result(VERSION_1)
    recorded = json.loads((VERSION_1 / "run.json").read_text())["metrics"]
    assert result.metrics["UDA"] == recorded["UDA"] == np.sum(result.regions == 3) > 0
    assert result.settings.members["sfcm"].m == 1.7
    np.testing.assert_array_equal(result.subset(result.members).labels, result.labels)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("run.json", b'{"format": "napari-quorum result", "format_version": 99}', "newer"),
        ("run.json", b'{"format": "napari-quorum result", "format_version": 1}', "is missing"),
        ("run.json", b"[", "not a valid record"),
        ("patterns.npz", b"PK\x03\x04", "damaged"),
        ("members/fcm.nii.gz", b"", "fcm.nii.gz cannot be read"),
    ],
)
def test_a_damaged_result_is_refused(file, content, cause, out):
    (shutil.copytree(VERSION_1, out) / file).write_bytes(content)
    with pytest.raises((OSError, ValueError), match=cause):
        nq.load_result(out)


def test_the_scan_is_found_again_but_never_named(nifti, phantom, out, monkeypatch, tmp_path):
    path = nifti("Surname/Surname_t1.nii.gz", phantom.image.data)
    nq.segment(path, members=["fcm"]).save(out)
    assert not any(b"Surname" in content for content in contents(out).values())
    np.testing.assert_array_equal(find_scan(out).data, phantom.image.data)
    with monkeypatch.context() as another_user:
        another_user.setenv("NAPARI_QUORUM_CACHE", str(tmp_path / "elsewhere"))
        assert find_scan(out) is None
    nifti("Surname/Surname_t1.nii.gz", phantom.image.data + 1)
    assert find_scan(out) is None


def test_member_names_cannot_leave_the_folder(phantom, out, assert_same):
    names = ["../../up", "A", "a", "$x^$"]
    result = nq.combine(dict.fromkeys(names, phantom.truth.data * 10))
    loaded = nq.load_result(result.save(out))
    assert_same(loaded, result)
    assert loaded.members["A"].label_values == result.members["A"].label_values
    assert len(list((out / "members").iterdir())) == 4
    assert list(out.parent.iterdir()) == [out]


def test_only_a_result_is_replaced_and_only_when_asked(result, out, scan):
    (result.save(out) / "members" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="earlier result"):
        result.save(out)
    with pytest.raises(FileExistsError, match="other data"):
        result.save(scan.parent, overwrite=True)
    with pytest.raises(FileExistsError, match="input"):
        nq.segment(out / "uncertainty.nii.gz", members=["fcm"]).save(out, overwrite=True)
    result.subset(["fcm"]).save(out, overwrite=True)
    assert set(contents(out / "members")) == {"fcm.nii.gz", "notes.txt"}


def test_a_full_disk_changes_nothing(result, out, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(result.save(out).parent)
    monkeypatch.setattr(save.run, "write_record", fail)
    for folder in (out, out.with_name("new")):
        with pytest.raises(OSError, match=r"No space.*The disk is full"):
            result.subset(["fcm"]).save(folder, overwrite=True)
    assert contents(out.parent) == before


@pytest.mark.parametrize("step", ["rename", "replace"])
def test_a_kill_leaves_the_earlier_result(step, out):
    before = contents(shutil.copytree(VERSION_1, out))
    script = f"""
import os, pathlib, sys
from napari_quorum.io.atomic import staged
pathlib.Path.{step} = lambda *_: os._exit(9)
with staged(pathlib.Path(sys.argv[1])) as draft:
    draft.mkdir()
"""
    assert subprocess.run([sys.executable, "-c", script, out]).returncode == 9
    result = nq.load_result(out)
    assert contents(out) == before
    assert is_result(result.save(out, overwrite=True))
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("flip", [1, -1])
def test_the_report_shows_the_patients_right_on_the_left(flip, nifti, out):
    labels = np.ones((20, 20, 20), np.uint8)
    labels[10:] = 2  # on the right
    path = nifti("a.nii", labels[::flip], np.diag([flip, 1, 1, 1]))
    result = nq.combine([path], align=False)
    assert [plane.sides for plane in cut_planes(result, None)] == ["RL", "RL", "AP"]
    with Image.open(result.save(out) / "report.png") as report:
        for x, label in ((100, 2), (280, 1), (480, 2), (660, 1)):
            fill = 0.45 * 0.5 / 1.15 + 0.55 * palette.rgba(palette.CLASS_COLORS[label - 1])[:3]
            np.testing.assert_allclose(report.getpixel((x, 200))[:3], 255 * fill, atol=1)


@pytest.mark.parametrize("shape", [(40, 30), (40, 1, 30), (300, 2, 2)])
def test_slices_and_slivers_are_saved(shape, out, assert_same):
    result = nq.segment(np.random.default_rng(0).random(shape), members=["fcm", "sfcm"])
    assert_same(nq.load_result(result.save(out)), result)


@pytest.mark.parametrize("name", ["stack", "block"])
def test_version_1_of_a_tiff_and_a_zarr_opens_whole_and_saves_again(name, out, assert_same):
    result = nq.load_result(STUDY_1 / name)
    assert result.grid.spacing == (2, 0.75, 0.5)
    assert not result.notes
    # The scan's first and last axis have one length, and only the last starts with background.
    scan = nq.load(STUDY_1.with_name("scans_v1") / "stack.tif")
    np.testing.assert_array_equal(result.labels > 0, scan.data > 0)
    assert_same(nq.load_result(result.save(out)), result)


def paint(folder, value, key="labels", dtype=np.uint8):
    """Edit a map in place, inside and outside the mask, as another program would."""
    box = np.s_[:7, 4:9, :8]
    if (path := folder / f"{key}.ome.zarr").exists():
        (array := zarr.open_array(path / "0"))[box] = value
        return array[:]
    image = nib.load(path := folder / f"{key}.nii.gz")
    (data := np.array(image.dataobj, dtype))[box] = value
    nib.save(nib.Nifti1Image(data, image.affine, image.header, dtype=dtype), path)
    return data


@pytest.fixture(params=["nifti", "zarr", "nifti 1", "tiff 1", "zarr 1"])
def saved(request, result, phantom, out):
    """A saved run of each storage and format."""
    old = {"nifti 1": VERSION_1, "tiff 1": STUDY_1 / "stack", "zarr 1": STUDY_1 / "block"}
    if request.param in old:
        return shutil.copytree(old[request.param], out)
    if request.param == "zarr":
        result = nq.segment(da.from_array(phantom.image.data), members=["fcm", "sfcm"])
    return result.save(out)


@pytest.mark.parametrize(("value", "dtype"), [(2, np.uint8), (0, np.int16), (3, np.float32)])
def test_edited_labels_are_counted_and_kept(saved, result, value, dtype):
    before = nq.load_result(saved).volumes
    edited = paint(saved, value, dtype=dtype)
    for state in ("as edited", "as saved with the edit"):
        loaded = nq.load_result(saved)
        np.testing.assert_array_equal(loaded.labels, edited)
        counted = [volume.voxels for volume in loaded.volumes.values()]
        assert counted == np.bincount(edited.astype(int).ravel(), minlength=4)[1:].tolist()
        assert counted != [volume.voxels for volume in before.values()]
        assert sum("edited" in note for note in loaded.notes) == 1
        if state == "as edited":
            files = contents(saved)
            with pytest.raises(FileExistsError, match=r"labels.* was edited"):
                result.save(saved, overwrite=True)
            assert contents(saved) == files
            loaded.save(saved, overwrite=True)
    corrections = np.asarray(loaded.corrections)
    kept = np.asarray(loaded.subset(["fcm"]).labels)[corrections > 0]
    assert set(kept) == {value}
    (aside,) = result.save(saved, overwrite=True).glob("earlier_corrections.*")
    np.testing.assert_array_equal(on_grid(aside, loaded.grid, "corrections"), corrections)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_corrections_are_set_aside_just_when_they_would_be_lost(wrap, phantom, out):
    result = nq.segment(wrap(phantom.image.data), members="fcm")
    one, other = np.zeros((2, *result.grid.shape), np.uint8)
    one[10:13, 18, 14], other[20, 18, 14] = 1, 2
    result.with_corrections(one).save(out)
    assert not any(result.with_corrections(one + other).save(out, overwrite=True).glob("earlier*"))
    (aside,) = result.with_corrections(other).save(out, overwrite=True).glob("earlier*")
    np.testing.assert_array_equal(result.with_corrections(aside).corrections, one + other)


def test_the_report_is_drawn_again_from_the_run_as_it_loads(saved):
    paint(saved, 2)
    expected = nq.load_result(saved).save(saved.with_name("copy")) / "report.png"
    before = contents(saved)
    assert before.get("report.png") != expected.read_bytes()
    pictures.redraw_report(saved)
    drawn = {name: expected.with_name(name).read_bytes() for name in ("report.png", "slices.jpg")}
    assert contents(saved) == before | drawn


def test_an_edited_mask_is_kept_and_not_said_to_count(result, out):
    paint(result.save(out), 0, "mask")
    loaded = nq.load_result(out)
    assert loaded.volumes == result.volumes
    assert "mask.nii.gz was edited, but counts for nothing" in loaded.notes[-1]
    with pytest.raises(FileExistsError, match=r"mask.* was edited"):
        loaded.save(out, overwrite=True)


def test_a_damaged_record_is_named_and_nothing_is_replaced(result, out):
    (result.save(out) / "run.json").write_bytes(b"")
    with pytest.raises(FileExistsError, match=r"run\.json is missing or damaged"):
        result.save(out, overwrite=True)


def test_a_map_on_another_grid_is_named(result, out, nifti):
    nifti(result.save(out) / "labels.nii.gz", result.labels, np.eye(4))
    with pytest.raises(ValueError, match=r"^The map labels\.nii\.gz lies on another grid"):
        nq.load_result(out)


def test_an_edited_member_is_counted_and_kept(saved, result):
    edited = paint(saved, 1, "members/fcm")
    loaded = nq.load_result(saved)
    assert loaded.tally.class_sizes(loaded.tally.votes[:, 0])[0] == np.sum(edited == 1)
    assert loaded.metrics["DA"] == np.count_nonzero(loaded.diversity)
    with pytest.raises(FileExistsError, match=r"fcm.* was edited"):
        result.save(saved, overwrite=True)


def test_an_edit_with_a_foreign_label_is_refused_but_kept(saved, result):
    paint(saved, 7)
    with pytest.raises((OSError, ValueError), match="from 0 to 3"):
        nq.load_result(saved)
    with pytest.raises(FileExistsError, match="was edited"):
        result.save(saved, overwrite=True)
    (path,) = saved.glob("labels.*")
    path.rename(kept := saved / f"my_{path.name}")
    result.save(saved, overwrite=True)
    assert int(nq.load(kept).data.max()) == 7


@pytest.mark.parametrize("key", ["labels", "regions", "diversity", "members/sfcm"])
@pytest.mark.parametrize("is_gone", [True, False])
def test_lost_voxels_are_refused_and_can_be_replaced(saved, result, key, is_gone):
    file = saved / f"{key}.nii.gz"
    if (store := saved / f"{key}.ome.zarr").exists():
        file = next(filter(Path.is_file, (store / "0" / "c").rglob("*")))
    file.unlink() if is_gone else file.write_bytes(b"")
    with pytest.raises(OSError, match=rf"{Path(key).name}\..*run again"):
        nq.load_result(saved)
    assert nq.load_result(result.save(saved, overwrite=True)).volumes == result.volumes


def test_two_processes_leave_one_whole_result(out):
    script = """
import pathlib, sys, time
from napari_quorum.io.atomic import staged
for _ in range(40):
    with staged(out := pathlib.Path(sys.argv[1])) as draft:
        count = int((out / "count").read_text()) if out.exists() else 0
        draft.mkdir()
        time.sleep(0.002)
        (draft / "count").write_text(str(count + 1))
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, out]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert contents(out.parent) == {"out/count": b"120"}


def test_savers_and_readers_at_once(result, out, assert_same):
    results = {len(r.members): r for r in (result, result.subset(["fcm", "clic"]))}
    with ThreadPoolExecutor(2) as pool:
        first = [pool.submit(r.save, out) for r in results.values()]
        assert {type(save.exception()) for save in first} == {type(None), FileExistsError}
        saves = [pool.submit(r.save, out, overwrite=True) for r in [*results.values()] * 3]
        while not all(save.done() for save in saves):
            loaded = nq.load_result(out)
            assert_same(loaded, results[len(loaded.members)])
            assert loaded.notes == result.notes
    assert [save.result() for save in saves] == [out] * 6


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize(("folder", "file"), [(0o700, 0o600), (0o2770, 0o660), (0o755, 0o640)])
def test_permissions_stay(folder, file, result, out):
    out.mkdir()
    out.chmod(folder)
    assert mode(result.subset(["fcm"]).save(out)) == folder
    assert mode(out / "members") & stat.S_ISGID == folder & stat.S_ISGID
    for path in out.rglob("*"):
        path.chmod(folder if path.is_dir() else file)
    result.save(out, overwrite=True)
    assert mode(out) == mode(out / "members") == folder
    assert mode(out / "run.json") == mode(out / "members" / "fcm.nii.gz") == file
    assert not mode(out / "members" / "clic.nii.gz") & ~file
    write_image(out / "labels.nii.gz", result.labels, result.grid, overwrite=True)
    assert mode(out / "labels.nii.gz") == file


def test_a_save_asks_for_mount_points_as_windows_allows(result, out, monkeypatch):
    monkeypatch.setattr(Path, "is_mount", pytest.fail)
    result.save(out)
    monkeypatch.setattr(os.path, "ismount", lambda _: True)
    with pytest.raises(OSError, match="mount point"):
        result.save(out, overwrite=True)


def test_the_link_is_to_the_scan_as_it_was_read(result, nifti, phantom, out):
    nifti("t1.nii.gz", phantom.image.data[::-1])
    assert find_scan(result.save(out)) is None
    nifti("t1.nii.gz", phantom.image.data)
    np.testing.assert_array_equal(find_scan(out).data, phantom.image.data)


def test_saving_again_keeps_the_scan_and_scores_that_are_true(result, nifti, phantom, out):
    def saved_again(run):
        folder = run.save(out.with_name("again"), overwrite=True)
        assert find_scan(folder) is not None
        return json.loads((folder / "run.json").read_text())

    truth = nifti("truth.nii", phantom.truth.data)
    loaded = nq.load_result(result.save(out, truth=truth, job="abc"))
    assert saved_again(loaded) == json.loads((out / "run.json").read_text())
    assert contents(out.with_name("again")) == contents(out)
    other = loaded.subset(["fcm"])
    assert saved_again(other)["evaluation"]["figures"]["SA"] == other.evaluate(truth)["SA"]
    truth.unlink()
    assert (
        saved_again(loaded)["evaluation"]["figures"]["SA"]
        == result.evaluate(phantom.truth.data)["SA"]
    )
    assert saved_again(other)["evaluation"] is saved_again(other)["job"] is None


@pytest.mark.parametrize(
    ("channels", "names"),
    [
        (("sub-01_T1w", "sub-01_T2w", "sub-01_FLAIR"), ["scan", "T2w", "FLAIR"]),
        (("JoSmithT1", "JoSmithT2"), ["scan", "T2"]),
        (("Müller 7 t1", "MÜLLER-7.pd", "müllert2"), ["scan", "pd", "channel_3"]),
        (("series", "series"), ["scan", "channel_2"]),
    ],
)
def test_channels_are_named_without_the_scan(channels, names):
    assert name_channels(channels, channels[0]) == names
    assert name_channels(tuple(names), "T2w") == names


@pytest.mark.parametrize("role", ["mask", "strokes", "truth"])
def test_no_input_is_replaced(role, result, scan, out):
    own = result.save(out) / "labels.nii.gz"
    given = {role: own}
    truth = given.pop("truth", None)
    with pytest.raises(FileExistsError, match="input"):
        nq.segment(scan, members="fcm", **given).save(out, overwrite=True, truth=truth)


def test_a_file_of_marks_is_an_input_too(result, out):
    marks = result.save(out) / "members" / "clic.nii.gz"
    with pytest.raises(FileExistsError, match="input"):
        result.correct(marks, 0).save(out, overwrite=True)


def test_the_file_of_a_nibabel_image_is_an_input_too(result, out):
    image = nib.load(result.save(out) / "corrected.nii.gz")
    with pytest.raises(FileExistsError, match="input"):
        nq.segment(image, members="fcm").save(out, overwrite=True)


def test_a_record_makes_nothing_be_imported(out, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    record = json.loads((shutil.copytree(VERSION_1, out) / "run.json").read_text())
    for naming in ({"id": "planted"}, {"class": "planted.Own"}, {"id": "planted:Own"}):
        record["settings"]["members"][0] |= naming
        (out / "run.json").write_text(json.dumps(record))
        assert nq.load_result(out).volumes == nq.load_result(VERSION_1).volumes


def test_a_lean_run_stays_lean_and_claims_no_fractions(result, out, assert_same):
    loaded = nq.load_result(result.save(out, lean=True))
    assert_same(loaded, result)
    loaded.save(out, overwrite=True)
    assert not {"fractions", "gain.nii.gz", "corrected.nii.gz"} & {p.name for p in out.iterdir()}
    assert json.loads((out / "run.json").read_text())["fraction_volumes"] == {}


@pytest.mark.parametrize("spacing", [None, (0.002, 0.0005, 0.0004)])
def test_a_run_without_an_affine_can_be_saved_as_tiff(spacing, scan, out):
    result = nq.segment(nq.load(scan).data, 3, spacing=spacing, members=["fcm", "sfcm"])
    first = contents(result.save(out, tiff=True))
    assert "labels.ome.tif" in first
    assert not [name for name in first if ".nii" in name]
    np.testing.assert_array_equal((loaded := nq.load_result(out)).fractions, result.fractions)
    assert contents(loaded.save(out, overwrite=True))["labels.ome.tif"] == first["labels.ome.tif"]


def test_a_scan_with_an_affine_is_not_saved_as_tiff(result, out):
    with pytest.raises(ValueError, match="save as NIfTI"):
        result.save(out, tiff=True)
    assert not out.exists()


def test_the_colour_tables_name_each_label_in_its_colour(result, out):
    result.save(out)
    snap = list(map(shlex.split, (out / "colors/labels.label").read_text().splitlines()))
    slicer = list(map(str.split, (out / "colors/labels.ctbl").read_text().splitlines()))
    assert [row[0] for row in snap] == [row[0] for row in slicer] == ["0", "1", "2", "3"]
    color = [str(part) for part in bytes.fromhex(palette.CLASS_COLORS[1][1:])]
    assert snap[2] == ["2", *color, "1", "1", "1", "class 2"]
    assert slicer[2] == ["2", "class_2", *color, "255"]
