"""Verdicts, comments and corrections in a study, by one reviewer and by two."""

import errno
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from support.released import RELEASED
from support.studies import QUICK, as_corrections, quick_pictures, study_of_version_2, tiny_scan

import napari_quorum as nq
from napari_quorum.cohort.review import Study, is_study
from napari_quorum.cohort.rows import read_result
from napari_quorum.io.write import write_image


@pytest.fixture
def segment(command, tmp_path, out):
    """Has made a study of the scans a and b, and runs that command again with more options."""
    scans = [tiny_scan(tmp_path / f"{name}.nii", i) for i, name in enumerate("ab")]

    def run(*options, **how):
        return command("segment", *scans, "-o", out, *QUICK, "--members", "sfcm", *options, **how)

    with quick_pictures():
        run()
        yield run


def opened(out, name="a"):
    study = Study(out)
    return study, study.load(name)[0]


def assert_corrected(source, classes):
    data = nq.load(source).data if source.is_file() else nq.load_result(source).corrections
    np.testing.assert_array_equal(data, as_corrections(classes))


def test_a_review_reaches_the_table_and_the_page_and_outlasts_a_rerun(segment, out, table):
    study, result = opened(out)
    assert (result.name, is_study(out), is_study(out.parent)) == ("a", True, False)
    changed = study.save("a", result.subset(["sfcm"]).with_threshold(theta=0.3))
    assert changed.volumes != result.volumes
    study.judge("a", "fail", "=motion <b>")
    study.judge("a", "pass")
    Study(out).judge("b", "fail")
    with pytest.raises(ValueError, match="another scan"):
        study.save("b", changed)
    for _ in range(2):
        row = table()["a"]
        assert (row["verdict"], row["comment"], row["theta"]) == ("pass", "'=motion <b>", "0.3")
        assert int(row["class 2 voxels"]) == np.sum(changed.labels == 2)
        assert table()["b"]["verdict"] == "fail"
        assert "=motion &lt;b&gt;" in (out / "index.html").read_text("utf-8")
        assert "2 skipped" in segment()


@pytest.mark.parametrize("change", ["settings", "scan", "correction", "edit"])
def test_a_verdict_belongs_to_the_result_that_was_seen(change, segment, tmp_path, out, table):
    Study(out).judge("a", "pass", "Fine.")
    (late, result), unloaded = opened(out), Study(out)
    if change == "correction":
        Study(out).save("a", result.with_corrections(as_corrections({0: 3})))
    elif change == "edit":
        write_image(out / "a/labels.nii.gz", result.labels.clip(0, 2), result.grid, overwrite=True)
    else:
        tiny_scan(tmp_path / "a.nii", 9 if change == "scan" else 0)
        segment("--overwrite", *(("--theta", 0.2) if change == "settings" else ()))
    assert Study(out)["a"].verdict == ""
    for study in (late, unloaded):
        study.judge("a", "pass", "Fine.")
        assert table()["a"]["verdict"] == ""
    earlier = f"Of an earlier {'scan' if change == 'scan' else 'result'}: pass; Fine."
    (fresh := Study(out)).judge("a", "fail", f"Motion. | {fresh['a'].comment}")
    assert (table()["a"]["verdict"], table()["a"]["comment"]) == ("fail", f"Motion. | {earlier}")


def test_a_note_follows_its_writers_own_corrections(segment, out):
    study, result = opened(out)
    study.judge("a", comment="Dura is left.")
    study.save("a", result.with_corrections(as_corrections({0: 3})))
    study.judge("a", "pass")
    assert study["a"][-2:] == ("pass", "Dura is left.")


def test_reviewers_who_disagree_are_both_kept(segment, out, table, monkeypatch):
    first, second = Study(out), Study(out)
    first.judge("a", "pass", "Fine.")
    second.judge("a", "fail", "Motion.")
    Study(out).judge("a", comment="Ask the radiologist.")
    row = table()["a"]
    assert (row["verdict"], row["rank"]) == ("", "1")
    assert "reviewers disagree" in row["flags"]
    assert "One reviewer: fail; Motion. | One reviewer: pass; Fine." in row["comment"]
    Study(out).judge("a", "fail", "Agreed.")  # by someone who has seen both
    assert (table()["a"]["verdict"], table()["a"]["flags"]) == ("fail", "")
    assert "Replaced: pass; Fine." in table()["a"]["comment"]
    monkeypatch.setenv("LOGNAME", "someone else")
    Study(out).judge("a", "pass")
    assert "reviewers disagree" in table()["a"]["flags"]


@pytest.mark.parametrize("nothing", [float("nan"), np.float32("nan"), None])
def test_nan_is_no_comment(nothing, segment, out, table):
    Study(out).judge("a", "pass", nothing)
    json.loads((out / "study.json").read_text(), parse_constant=pytest.fail)
    assert (table()["a"]["verdict"], table()["a"]["comment"]) == ("pass", "")


def test_two_reviewers_corrections_are_merged(segment, out):
    (first, ours), (second, theirs) = opened(out), opened(out)
    first.save("a", ours.with_corrections(as_corrections({0: 3, 1: 3})))
    first.save("a", ours.with_corrections(as_corrections({0: 3, 2: 1})))  # takes one back
    merged = second.save("a", theirs.with_corrections(as_corrections({2: 1, 3: 1})))
    np.testing.assert_array_equal(merged.corrections, as_corrections({0: 3, 2: 1, 3: 1}))
    # Going on from the result that lacks the other's corrections does not take them back.
    second.save("a", theirs.with_corrections(as_corrections({2: 1, 4: 1})))
    assert_corrected(out / "a", {0: 3, 2: 1, 4: 1})
    merged = first.save("a", ours.subset(["fcm"]).with_corrections(as_corrections({0: 3, 2: 1})))
    assert_corrected(out / "a", {0: 3, 2: 1, 4: 1})
    first.save("a", merged.with_corrections(as_corrections({0: 3})))
    assert_corrected(out / "a", {0: 3})
    assert list(nq.load_result(out / "a").members) == ["fcm"]
    assert not list(out.glob("a/*_corrections*.gz"))


def test_saves_at_the_same_moment_are_all_kept(segment, out):
    reviewers = [opened(out) for _ in range(3)]

    def save(i):
        study, result = reviewers[i]
        study.save("a", result.with_corrections(as_corrections({i: 3})))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save, range(3)))
    assert_corrected(out / "a", {0: 3, 1: 3, 2: 3})


def test_corrections_of_a_lazy_result_are_merged(command, tmp_path, out):
    scan = nq.load(tiny_scan(tmp_path / "a.nii", 0))
    with quick_pictures():
        command(
            "segment", write_image(tmp_path / "a.zarr", scan.data, scan.grid), "-o", out, *QUICK
        )
        study, result = opened(out)
        study.save("a", result.with_corrections(as_corrections({0: 3, 1: 3})))
        (first, ours), (second, theirs) = opened(out), opened(out)
        first.save("a", ours.with_corrections(as_corrections({0: 3})))
        saved = second.save("a", theirs.with_corrections(as_corrections({0: 3, 1: 3, 5: 1})))
    np.testing.assert_array_equal(saved.corrections, as_corrections({0: 3, 5: 1}))


@pytest.mark.parametrize("cause", ["same voxels", "other members", "segmented again", "replaced"])
def test_a_second_writer_is_told_and_loses_nothing(cause, segment, tmp_path, out):
    (first, ours), (second, theirs) = opened(out), opened(out)
    if cause == "same voxels":
        first.save("a", ours.with_corrections(as_corrections({0: 2})))
    elif cause == "other members":
        first.save("a", ours.subset(["fcm"]))
    else:
        tiny_scan(tmp_path / "a.nii", 9 if cause == "replaced" else 0)
        segment("--overwrite", "--theta", 0.2)
    record = (out / "a/run.json").read_bytes()
    for _ in range(2):
        with pytest.raises(FileExistsError, match=cause) as refusal:
            second.save("a", theirs.with_corrections(as_corrections({0: 3, 1: 3})))
    assert (out / "a/run.json").read_bytes() == record
    segment("--overwrite", "--theta", 0.3)
    [file] = out.glob("a/unsaved*")
    assert str(file) in str(refusal.value)
    assert_corrected(file, {0: 3, 1: 3})


def test_a_verdict_is_saved_while_a_spreadsheet_holds_the_table(segment, out, table, monkeypatch):
    replace = Path.replace

    def as_on_windows(draft, target):
        if target.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied", str(draft))
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.raises(OSError, match=r"The verdict was saved, but .*metrics.csv.*another program"):
        (study := Study(out)).judge("a", "pass", "In the page.")
    assert study["a"].verdict == Study(out)["a"].verdict == "pass"
    assert "In the page." in (out / "index.html").read_text("utf-8")
    assert "The results were saved, but" in segment(status=1)
    monkeypatch.undo()
    study.judge("b", "pass")
    assert table()["a"]["verdict"] == "pass"


def test_a_scan_can_be_dropped_and_brought_back(command, segment, tmp_path, out, table):
    study, result = opened(out)
    study.save("a", result.with_corrections(as_corrections({0: 3})))
    study.judge("a", "fail", "Motion.")
    (bad := tmp_path / "bad.nii").write_bytes(b"no scan")
    command("segment", bad, "-o", out, status=1)
    command("drop", out, "bad", "a")
    assert "1 dropped, 1 skipped" in segment()
    assert "1 dropped" in command("segment", bad, "-o", out)
    assert list(table()) == [subject.name for subject in Study(out).subjects] == ["b"]
    assert "no scan 'c'" in command("drop", out, "c", status=1)
    assert "No scan 'b' was dropped" in command("drop", out, "b", "--undo", status=1)
    command("drop", out, "a", "--undo")
    assert [table()["a"][key] for key in ("verdict", "comment", "corrected")] == [
        "fail",
        "Motion.",
        "1",
    ]
    command("segment", tiny_scan(bad, 5), "-o", out, *QUICK)
    assert table()["bad"]["status"] == "done"


def pictures_in_page(out):
    """The QC images that the page links to. It must show the slices of just these runs."""
    page = (out / "index.html").read_text("utf-8")
    folders = re.findall(r'href="\./([^"]*)/report.png"', page)
    assert set(re.findall(r'<img src="\./(.*?)"', page)) == {f"{f}/slices.jpg" for f in folders}
    return [f"{folder}/report.png" for folder in folders]


def test_the_row_and_the_picture_follow_an_edit_and_its_undoing(segment, out, table):
    study, result = opened(out)
    saved = (labels := out / "a/labels.nii.gz").read_bytes()
    write_image(labels, edited := result.labels.clip(0, 2), result.grid, overwrite=True)
    study.judge("b", "pass")
    assert (pictures_in_page(out), table()["a"]["class 3 voxels"]) == (["b/report.png"], "0")
    sheet = (out / "a/slices.jpg").read_bytes()
    for expected in (edited, result.labels):
        segment()
        assert ((out / "a/slices.jpg").read_bytes() == sheet) == (expected is result.labels)
        assert "a/report.png" in pictures_in_page(out)
        with Image.open(out / "a/report.png") as picture:
            np.testing.assert_array_equal(np.ravel(picture), expected.ravel())
        labels.write_bytes(saved)


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_bytes(b"\xff\xd8\xff")])
def test_missing_or_damaged_slices_are_drawn_again(spoil, segment, out):
    sheet = (file := out / "a/slices.jpg").read_bytes()
    spoil(file)
    Study(out).judge("b", "pass")
    assert pictures_in_page(out) == ["b/report.png"]
    segment()
    assert (len(pictures_in_page(out)), file.read_bytes()) == (2, sheet)


def test_a_study_can_be_reviewed_away_from_its_scans(segment, tmp_path, out):
    image = nq.load(tmp_path / "a.nii").data.copy()
    (tmp_path / "a.nii").unlink()
    result, scan = Study(out).load("a")
    np.testing.assert_array_equal(scan.data, image * (result.labels > 0))


def test_reading_ahead_never_gives_an_outdated_result(segment, out):
    study = Study(out)
    first, second = (subject.name for subject in study.subjects)
    study.load(first)
    study.save(second, nq.load_result(out / second).subset(["fcm"]))
    assert list(study.load(second)[0].members) == ["fcm"]


def test_a_study_of_version_1_can_be_reviewed(out, table):
    study = Study(shutil.copytree(RELEASED / "study_v1", out))
    before = table()["stack"]
    study.judge("stack", "pass")
    assert before.items() <= table()["stack"].items()
    assert table()["stack"]["verdict"] == "pass"
    study.save("block", study.load("block")[0].subset(["fcm"]))
    assert table()["block"]["DA"] == "0"


@pytest.mark.parametrize(
    ("kind", "name", "scan"), [("plain", "t1", "ann/t1.nii.gz"), ("bids", "sub-01_T1w", "raw")]
)
def test_a_study_of_version_2_opens_whole_and_runs_again(kind, name, scan, command, tmp_path):
    out = (folder := study_of_version_2(tmp_path / "old")) / kind
    study, result = opened(out, name)
    assert [one[-2:] for one in study.subjects] == [("pass", "Corrected one place.")]
    assert (result.corrections == 3).sum() == result.metrics["corrected"] == 2
    with quick_pictures():
        run = ("segment", folder / scan, "-o", out, "--members", "fcm", "sfcm", "--overwrite")
        command(*run, "--theta", 0.2)
    study, again = opened(out, name)
    np.testing.assert_array_equal(again.corrections, result.corrections)
    earlier = "Of an earlier result: pass; Corrected one place."
    assert [one[-2:] for one in study.subjects] == [("", earlier)]


def test_the_page_never_shows_a_picture_that_version_2_drew(command, tmp_path):
    out = study_of_version_2(tmp_path / "old") / "plain"
    old = shutil.copytree(out / "t1", out / "t2").joinpath("report.png").read_bytes()
    Study(out).judge("t1", comment="Seen again.")
    assert pictures_in_page(out) == ["t1/report.png"]
    with quick_pictures():
        command("segment", tiny_scan(tmp_path / "new.nii", 0), "-o", out, *QUICK)
    assert len(pictures_in_page(out)) == 3
    assert old not in [(out / picture).read_bytes() for picture in pictures_in_page(out)]
    assert Study(out)["t1"].verdict == "pass"
    # The slices that were added to the old run are its own, and do not stop a later save.
    study, result = opened(out, "t1")
    study.save("t1", result.subset(["fcm"]))
    assert len(pictures_in_page(out)) == 3


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("is_ours", [True, False])
def test_the_ranking_chart_of_an_older_study_is_removed(version, is_ours, tmp_path, out):
    if version == 1:
        shutil.copytree(RELEASED / "study_v1", out)
    else:
        out = study_of_version_2(tmp_path / "old") / "plain"
    chart = out / "ranking.png"
    Figure((9 if is_ours else 6, 1.78)).savefig(chart, dpi=100)
    name = (study := Study(out)).subjects[0].name
    assert chart.exists()
    with quick_pictures():
        study.judge(name, "pass")
        assert chart.exists() != is_ours
        # Once the study is migrated, any file of that name is the user's.
        Figure((9, 1.78)).savefig(chart, dpi=100)
        study.judge(name, "fail")
    assert chart.exists()


def test_a_new_study_keeps_a_picture_named_ranking(command, tmp_path, out):
    out.mkdir()
    Figure((9, 1.78)).savefig(out / "ranking.png", dpi=100)
    with quick_pictures():
        command("segment", tiny_scan(tmp_path / "a.nii", 0), "-o", out, *QUICK)
    assert (out / "ranking.png").exists()


def test_the_sides_that_version_2_guessed_are_summed(tmp_path):
    folder = study_of_version_2(tmp_path / "old") / "plain/t1"
    record = json.loads((folder / "run.json").read_text())
    record["anatomy"] = {"stripped": False, "sides_known": False}
    brain = json.loads((RELEASED / "result_v2_brain/run.json").read_text())
    record["structure_volumes"] = brain["structure_volumes"] | {
        "Left-Thalamus": {"voxels": 100, "ml": 0.8, "diversity": 0.1},
        "Right-Thalamus": {"voxels": 300, "ml": 2.4, "diversity": 0.5},
    }
    (folder / "run.json").write_text(json.dumps(record))
    row = {key: value for key, value in read_result(folder).items() if "Thalamus" in key}
    assert row == pytest.approx({"Thalamus mL": 3.2, "Thalamus D": 0.4})
