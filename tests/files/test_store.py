import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import napari_quorum as nq
from napari_quorum.charts import palette
from napari_quorum.charts.planes import cut_planes
from napari_quorum.store import save
from napari_quorum.store.record import is_result, load_settings
from napari_quorum.store.scans import find_scan

VERSION_1 = Path(__file__).parent / "result_v1"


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
    maps = ["labels", "diversity", "regions", "uncertainty"]
    maps += ["members/fcm", "members/sfcm", "members/clic"]
    others = {"run.json", "report.png", "patterns.npz"}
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
        ("run.json", b'{"format": "napari-quorum result", "format_version": 2}', "newer"),
        ("run.json", b'{"format": "napari-quorum result", "format_version": 1}', "is missing"),
        ("run.json", b"[", "not a sound record"),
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
        with pytest.raises(OSError, match=r"No space.*nothing was changed"):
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
