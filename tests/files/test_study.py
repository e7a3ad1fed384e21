import csv
import json
import os
import re
import shutil
import subprocess
import weakref
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from matplotlib.colors import to_hex

import napari_quorum as nq
from napari_quorum.cohort.bids import find_channel, find_scans
from napari_quorum.cohort.jobs import plan_jobs
from napari_quorum.cohort.page import render_page
from napari_quorum.cohort.ranking import draw_ranking
from napari_quorum.cohort.review import Study, is_study
from napari_quorum.cohort.rows import rank_rows
from napari_quorum.cohort.run import run_cohort
from napari_quorum.results.volumes import range_note
from napari_quorum.store import save as store

QUICK = ("--members", "fcm", "sfcm", "--no-bias-correction")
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
)
NAMES = [re.search(r"anat/(.*?)\.", image)[1] for image in IMAGES]


@pytest.fixture
def root(nifti, phantom, tmp_path):
    for i, name in enumerate(IMAGES + OTHERS, 1):
        nifti(f"raw/{name}", phantom.image.data * i)
    (tmp_path / "raw" / "dataset_description.json").write_text('{"Name": "raw"}')
    return tmp_path / "raw"


def test_each_sessions_best_contrast_is_found(root):
    assert find_scans(root) == [root / image for image in IMAGES]
    assert find_scans(root, ["01"], ["T1w", "T2w"]) == [root / IMAGES[0], root / OTHERS[0]]
    assert find_scans(root, ["sub-02"]) == [root / image for image in IMAGES[1:]]
    assert find_channel(root / IMAGES[2], "FLAIR") == root / OTHERS[5]
    with pytest.raises(ValueError, match="no participant sub-3"):
        find_scans(root, ["01", "3"])
    with pytest.raises(ValueError, match="no PDw image"):
        find_scans(root, suffixes=["PDw"])


def test_bids_in_and_derivatives_out(command, root, out, table):
    command("segment", root, "-o", out, *QUICK, "--participant-label", "01", "--suffix", "T2w")
    assert "4 done" in command("segment", root, "-o", out, *QUICK)
    assert set(table()) == {*NAMES, "sub-01_T2w"}
    description = json.loads((out / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    for name, stem in (
        ("sub-01_T1w", "sub-01/anat/sub-01"),
        ("sub-01_T2w", "sub-01/anat/sub-01_desc-T2w"),
        (NAMES[2], "sub-02/ses-a/anat/sub-02_ses-a_run-2"),
    ):
        result = nq.load_result(out / name)
        np.testing.assert_array_equal(nq.load(out / f"{stem}_dseg.nii.gz").data, result.labels)
        with (out / f"{stem}_dseg.tsv").open() as file:
            names = [row["name"] for row in csv.DictReader(file, delimiter="\t")]
        assert tuple(names) == result.class_names


def test_a_missing_channel_fails_its_own_scan(command, root, out, table):
    command("segment", root, "-o", out, *QUICK, "--channel", "FLAIR", status=1)
    assert [table()[name]["status"] for name in NAMES] == ["failed", "done", "done", "failed"]
    assert "sub-01_FLAIR" in table()[NAMES[0]]["error"]
    assert nq.load_result(out / NAMES[1]).members["fcm"].centers.shape == (3, 2)


def test_no_data_set_and_no_edit_is_written_over(command, root, nifti, phantom, out):
    for other in (root, root / "derivatives" / "other"):
        assert "another BIDS data set" in command("segment", root, "-o", other, status=1)
    run = ("segment", root, "-o", out, *QUICK, "--participant-label", "01", "--overwrite")
    command(*run)
    (dseg := out / "sub-01/anat/sub-01_dseg.nii.gz").unlink()
    assert "1 skipped" in command(*run)
    command(*run, "-c", 4)
    assert nq.load(dseg).data.max() == 4
    assert len(list(dseg.parent.glob("*probseg.nii.gz"))) == 4
    command(*run, "-c", 4, "--lean")
    assert not [*dseg.parent.glob("*probseg*"), *out.glob("*/fractions")]
    nifti(dseg, phantom.truth.data)
    assert "1 skipped" in command(*run, "-c", 4, "--lean")
    assert "was edited" in command(*run, status=1)
    np.testing.assert_array_equal(nq.load(dseg).data, phantom.truth.data)
    (out / "index.html").write_text("mine")
    assert "not from an earlier run" in command(*run, status=1)


def test_an_interrupted_study_resumes(root, out, table):
    def interrupt(outcome):
        if outcome.name == NAMES[1]:
            raise KeyboardInterrupt

    study = plan_jobs(find_scans(root)), out, nq.Settings(members=["fcm"])
    with pytest.raises(KeyboardInterrupt):
        run_cohort(*study, on_outcome=interrupt)
    assert list(table()) == NAMES[:2]
    assert [outcome.status for outcome in run_cohort(*study)] == ["skipped"] * 2 + ["done"] * 2


def test_a_failed_save_stops_no_other_and_results_do_not_pile_up(root, out, monkeypatch):
    held, alive, save = [], [], store.save_result

    def watched(result, folder, **options):
        held.append(weakref.ref(result))
        alive.append(sum(one() is not None for one in held))
        if folder.name == NAMES[1]:
            raise OSError("The disk is full.")
        return save(result, folder, **options)

    monkeypatch.setattr(store, "save_result", watched)
    outcomes = run_cohort(plan_jobs(find_scans(root)), out, nq.Settings(members=["fcm"]))
    assert [outcome.status for outcome in outcomes] == ["done", "failed", "done", "done"]
    assert max(alive) <= 2


def test_a_review_reaches_the_table_and_the_page_and_outlasts_a_rerun(command, root, out, table):
    (root / IMAGES[3]).write_bytes(b"")
    command(*(run := ("segment", root, "-o", out, *QUICK)), status=1)
    study = Study(out)
    failed, first, second, _ = study.subjects
    assert (failed.name, failed.has_result, is_study(root)) == (NAMES[3], False, False)
    result, scan = study.load(first.name)
    assert (result.name, scan.name) == (first.name, first.name)
    study.judge(first.name, "fail", "=motion <b>")
    study.judge(first.name, "pass")
    Study(out).judge(second.name, "fail")
    study.save(first.name, changed := result.subset(["sfcm"]))
    with pytest.raises(ValueError, match="another scan"):
        study.save(second.name, changed)
    for _ in range(2):
        row = table()[first.name]
        assert (row["verdict"], row["comment"]) == ("pass", "'=motion <b>")
        assert int(row["class 2 voxels"]) == np.sum(changed.labels == 2)
        assert table()[second.name]["verdict"] == study[second.name].verdict == "fail"
        assert "=motion &lt;b&gt;" in (out / "index.html").read_text("utf-8")
        assert "3 skipped" in command(*run, status=1)


def test_a_reviewer_takes_back_corrections_but_loses_none_of_anothers(command, scan, out):
    command("segment", scan, "-o", out, "--members", "fcm")
    first, second = Study(out), Study(out)
    (result, _), (same, _) = first.load("t1"), second.load("t1")
    marks = np.zeros((3, *result.grid.shape), np.uint8)
    marks[range(3), [10, 15, 20], 18, 14] = 1
    for own in marks[:2]:
        first.save("t1", result.with_corrections(own))
    assert not any(out.glob("t1/earlier*"))
    second.save("t1", same.with_corrections(marks[2]))
    np.testing.assert_array_equal(nq.load(out / "t1/earlier_corrections.nii.gz").data, marks[1])


def test_a_verdict_does_not_pass_to_a_new_scan(command, nifti, phantom, scan, out, table):
    command(*(run := ("segment", scan, "-o", out, "--overwrite", *QUICK)))
    Study(out).judge("t1", "fail", "Motion.")
    nifti(scan.name, 2 * phantom.image.data)
    command(*run)
    comment = "Of an earlier scan: fail; Motion."
    assert [table()["t1"][key] for key in ("verdict", "comment")] == ["", comment]
    Study(out).judge("t1", "pass")
    assert [table()["t1"][key] for key in ("verdict", "comment")] == ["pass", comment]


def test_a_slip_in_the_description_is_named(command, root, out):
    command(*(run := ("segment", root, "-o", out, "--participant-label", "01", *QUICK)))
    description = out / "dataset_description.json"
    description.write_text(description.read_text().rstrip("}\n") + ', "Authors": ["Ann"],}')
    assert "is not JSON" in command(*run, status=1)


def test_a_study_can_be_reviewed_away_from_its_scans(command, root, out):
    command("segment", root, "-o", out, *QUICK, "--participant-label", "01")
    image = nq.load(root / IMAGES[0]).data
    shutil.rmtree(root)
    result, scan = Study(out).load(NAMES[0])
    np.testing.assert_array_equal(scan.data, image * (result.labels > 0))


def test_a_study_of_version_1_can_be_reviewed(out, table):
    study = Study(shutil.copytree(Path(__file__).with_name("study_v1"), out))
    before = table()["stack"]
    study.judge("stack", "pass")
    assert before.items() <= table()["stack"].items()
    study.save("block", study.load("block")[0].subset(["fcm"]))
    assert (table()["stack"]["verdict"], table()["block"]["DA"]) == ("pass", "0")


def test_reading_ahead_never_gives_an_outdated_result(command, root, out):
    command("segment", root, "-o", out, *QUICK)
    study = Study(out)
    first, second = (subject.name for subject in study.subjects[:2])
    study.load(first)
    study.save(second, nq.load_result(out / second).subset(["fcm"]))
    assert list(study.load(second)[0].members) == ["fcm"]


def ranked(tmp_path, **ratios):
    usual = {f"s{i}": 0.02 + i / 10_000 for i in range(99)}
    results = {name: {"N": 9, "UDR": ratio} for name, ratio in (usual | ratios).items()}
    return rank_rows(tmp_path, results)


@pytest.mark.parametrize("value", [0, 1e-300, 0.3, 1e17])
def test_figures_that_differ_by_rounding_alone_have_a_page(value, tmp_path):
    results = {"a": {"N": 9, "SNR": value}, "b": {"N": 9, "SNR": np.nextafter(value, np.inf)}}
    bars = re.findall(r": (\d), with 0 flagged", render_page(rank_rows(tmp_path, results)))
    assert sum(map(int, bars)) == 2


def test_the_page_says_what_each_modes_ranges_are_worth(tmp_path):
    words = Page(
        render_page(rank_rows(tmp_path, {"a": {"N": 9, "mode": "brain", "contrast": "T1"}}))
    ).words
    assert range_note(True) in words
    assert range_note(False) not in words


def test_scans_are_compared_with_their_own_kind(tmp_path):
    def rows(start, count, **figures):
        usual = {"N": 9, "mode": "brain", "contrast": "T1", "voxel mm": 1, "noise": 0.1}
        return {f"{start}{i}": usual | figures for i in range(count)}

    results = rows("usual", 9) | rows("coarse", 4, **{"voxel mm": 2, "noise": 0.2})
    results |= rows("noisy", 3, noise=0.2) | rows("t2", 1, contrast="T2", noise=0.2)
    results |= rows("plain", 1, mode="plain", contrast=None)
    results |= {f"sub-1_{s}": results["t20"] for s in ("T1w", "T2w")}
    flags = {row["scan"]: " ".join(row["flags"]) for row in rank_rows(tmp_path, results)}
    assert set(filter(flags.get, flags)) == {
        "noisy0",
        "noisy1",
        "noisy2",
        "t20",
        "plain0",
        "sub-1_T1w",
    }
    assert flags["noisy0"] == "It is noisy: noise 20.0%, against the study's 10.0%."
    quiet = rows("quiet", 9, noise=0.03) | rows("harmless", 1, noise=0.12)
    assert not any(row["flags"] for row in rank_rows(tmp_path, quiet))


def test_the_outlier_is_flagged_first_and_red(tmp_path):
    rows = ranked(tmp_path, odd=0.09, good=0.001)
    assert [row["scan"] for row in rows if row["flags"]] == ["odd"]
    (axes,) = draw_ranking(rows).axes
    assert [label.get_text() for label in axes.get_yticklabels()[:2]] == ["odd", "s98"]
    assert axes.yaxis_inverted()
    assert [i for i, bar in enumerate(axes.patches) if to_hex(bar.get_fc()) == "#ff0000"] == [0]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.words = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)


@pytest.mark.parametrize(
    "name", ['"><script>alert(1)<é', "javascript:a#b?c%41", "{{ 7 * 7 }}&amp;"]
)
def test_names_stay_text_and_nothing_is_fetched(name, tmp_path):
    page = Page(render_page(ranked(tmp_path, **{name: 0.09})))
    assert name in page.words
    assert page.tags == Page(render_page(ranked(tmp_path, plain=0.09))).tags
    assert all(re.fullmatch(r"#.*|metrics.csv|\./[^/#?]+/report.png", link) for link in page.links)
    assert unquote(next(link for link in page.links if "png" in link)) == f"./{name}/report.png"


def test_the_table_sorts_and_filters_in_a_browser(tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    use = """<script>
    heads.at(-1).click(); document.title = body.rows[0].cells[1].textContent;
    byId("flagged").click(); document.title += " " + rows.filter(row => !row.hidden).length;
    </script>"""
    page = tmp_path / "index.html"
    page.write_text(render_page(ranked(tmp_path, odd=0.1, good=0.001)) + use, "utf-8")
    options = ["--headless", "--disable-background-networking", "--disable-component-update"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # as root must
    line = [
        browser,
        *options,
        "--dump-dom",
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    assert "<title>good 1</title>" in subprocess.run(line, capture_output=True, text=True).stdout
