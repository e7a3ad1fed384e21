import pytest
from matplotlib.colors import to_hex

import napari_quorum as nq
from napari_quorum.cohort.jobs import plan_jobs
from napari_quorum.cohort.ranking import draw_ranking


def test_folders_tell_scans_of_one_name_apart():
    scans = ["d/s1/anat/t1.nii", "d/s2/anat/T1.nii", "x.nii", "x.mgz", "metrics.csv.nii", "x.nii"]
    names = ["s1_t1", "s2_T1", "x", "x_2", "metrics.csv_2"]
    assert [job.name for job in plan_jobs(scans)] == names


def test_both_halves_of_a_pair_are_one_job(nifti, voxels):
    path = nifti("a.img", voxels)
    assert len(plan_jobs([path, path.with_suffix(".hdr")])) == 1


def test_files_pair_with_scans_by_pattern_or_order():
    scans = ["d/s1.nii", "d/s10.nii"]
    jobs = plan_jobs(scans, mask=["{dir}/{name}_m.nii"], truth=["a.nii", "b.nii"])
    assert (jobs[1].mask, jobs[1].truth.name) == (jobs[1].scan.with_name("s10_m.nii"), "b.nii")
    with pytest.raises(ValueError, match="3 mask files for 2 scans"):
        plan_jobs(scans, mask=["a.nii"] * 3)
    with pytest.raises(ValueError, match="another scan"):
        plan_jobs(scans, mask=["v2/s10_m.nii", "v2/s1_m.nii"])


def test_a_bad_scan_stops_no_other(command, nifti, phantom, out, table):
    good = [nifti(name, phantom.image.data) for name in ("=1+1.nii", "$é^$.nii")]
    bad = nifti("bad.nii", phantom.image.data)
    bad.write_bytes(bad.read_bytes()[:999])
    nifti("half.img", phantom.image.data).with_suffix(".hdr").unlink()
    out.mkdir()
    others = ("gone.nii", bad.with_name("half.img"), out)
    assert "4 failed, 2 done" in command("segment", bad, *good, *others, "-o", out, status=1)
    rows = table()
    assert set(rows) == {"'=1+1", "$é^$", "bad", "gone", "half", "out"}
    assert "truncated" in rows["bad"]["error"]
    assert float(rows["$é^$"]["UDR"]) == nq.load_result(out / "$é^$").metrics["UDR"]
    assert {path.name for path in out.iterdir()} == {"=1+1", "$é^$", "metrics.csv", "ranking.png"}


def test_a_rerun_skips_only_the_same_work(command, nifti, phantom, scan, out, table):
    mask = nifti("mask.nii", phantom.truth.data)
    run = ("segment", scan, "-o", out, "--mask", mask, "--truth", mask, "--members", "fcm")
    command(*run)
    first = table()
    assert float(first["t1"]["SA"]) > 0.8
    assert "1 skipped" in command(*run)
    assert table() == first

    assert "--overwrite" in command(*run, "-c", 2, status=1)
    assert table()["t1"]["SA"] == first["t1"]["SA"]
    (out / "t1" / "regions.nii.gz").unlink()
    assert "1 done" in command(*run, "--overwrite")
    nifti("mask.nii", phantom.truth.data // 2)
    assert "1 done" in command(*run, "--overwrite")

    command("segment", nifti("later.nii", phantom.image.data), "-o", out, "--members", "fcm")
    assert set(table()) == {"t1", "later"}


def test_the_users_files_are_safe(command, scan, out):
    command("segment", scan, "-o", out)
    labels = out / "t1" / "labels.nii.gz"
    assert "input" in command("segment", scan, "-o", out, "--mask", labels, "--overwrite", status=1)
    (out / "metrics.csv").write_text("subject,status\n")
    assert "not from an earlier run" in command("segment", scan, "-o", out, status=1)
    assert (out / "metrics.csv").read_text() == "subject,status\n"


def test_the_outlier_is_on_top_and_red():
    ratios = {f"s{i}": 0.02 + i / 10_000 for i in range(99)} | {"odd": 0.09}
    (axes,) = draw_ranking(ratios).axes
    assert [label.get_text() for label in axes.get_yticklabels()[:2]] == ["odd", "s98"]
    assert axes.yaxis_inverted()
    assert [i for i, bar in enumerate(axes.patches) if to_hex(bar.get_fc()) == "#ff0000"] == [0]
