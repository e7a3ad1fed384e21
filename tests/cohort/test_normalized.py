"""A study's parcels, and its maps in MNI space."""

import csv

import nibabel as nib
import numpy as np
import pytest

import napari_quorum as nq
from napari_quorum.io.write import write_image

SCAN = nq.samples.brain(3).image
SPACE = "space-MNI152NLin2009aSym"
MODULATED = f"{SPACE}_label-GM_desc-modulated_probseg.nii.gz"
QUICK = "--members", "mfcm", "sfcm"


def ml(path):
    return nib.load(path).get_fdata().sum() / 1000


def test_a_bids_study_exports_them_on_request_and_keeps_them_current(command, table, tmp_path, out):
    raw, anat, name = tmp_path / "raw", out / "sub-01/anat", "sub-01_T1w"
    write_image(raw / f"sub-01/anat/{name}.nii.gz", SCAN.data, SCAN.grid)
    command("segment", raw, "-o", out, *QUICK)
    assert not any(out.rglob("*MNI*"))
    row, parcels = table()[name], nib.load(anat / "sub-01_desc-aparc_dseg.nii.gz").get_fdata()
    assert float(row["ctx-lh-precuneus mL"]) == pytest.approx((parcels == 1025).sum() * 0.027, 1e-3)
    assert "1025\tctx-lh-precuneus" in (anat / "sub-01_desc-aparc_dseg.tsv").read_text()
    with (out / "volumes.csv").open(encoding="utf-8-sig") as file:
        [short] = csv.DictReader(file)
    both = float(row["Left-Frontal mL"]) + float(row["Right-Frontal mL"])
    assert float(short["frontal cortex mL"]) == pytest.approx(both, 1e-3)

    assert "skipped" in command("segment", raw, "-o", out, *QUICK, "--mni")
    grey = anat / f"sub-01_{MODULATED}"
    assert ml(grey) == pytest.approx(float(row["GM mL by fraction"]), rel=0.01)
    assert (anat / "sub-01_from-T1w_to-MNI152NLin2009aSym_mode-image_xfm.nii.gz").exists()
    assert all(word in (out / "index.html").read_text() for word in ("CerebrA", "modulated"))
    written = grey.stat().st_mtime_ns
    command("segment", raw, "-o", out, *QUICK)
    assert grey.stat().st_mtime_ns == written

    study = nq.Study(out)
    result, _ = study.load(name)
    study.save(name, result := result.with_corrections(np.where(result.parcels == 1028, 3, 0)))
    assert result.fraction_volumes["GM"] < 0.98 * float(row["GM mL by fraction"])
    assert ml(grey) == pytest.approx(result.fraction_volumes["GM"], rel=0.01)
    assert float(table()[name]["ctx-lh-superiorfrontal mL"]) == 0
    command("segment", raw, "-o", out, *QUICK, "--no-mni")
    assert not any(out.rglob("*MNI*"))


def test_another_study_gets_a_folder_of_them_without_mirrored_brains(command, table, tmp_path, out):
    write_image(known := tmp_path / "known.nii.gz", SCAN.data, SCAN.grid)
    write_image(guess := tmp_path / "guess.nii.gz", SCAN.data, nq.Grid(SCAN.data.shape, (3, 3, 3)))
    command("segment", known, guess, "-o", out, *QUICK, "--mni")
    assert [path.name for path in out.rglob("*probseg*")] == [f"known_{MODULATED}"]
    assert "no map in MNI space" in table()["guess"]["flags"]
    command("drop", out, "known")
    assert not any(out.rglob("*probseg*"))
