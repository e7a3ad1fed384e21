"""The official BIDS validator checks the derivatives that a study writes."""

import os
import subprocess

import napari_quorum as nq
from napari_quorum.io.write import write_image


def test_the_validator_accepts_the_derivatives(find_program, command, tmp_path, out):
    validator = find_program("bids-validator-deno")

    def validate():
        offline = os.environ | {"DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
        return subprocess.run([validator, out], capture_output=True, text=True, env=offline)

    scan, raw = nq.samples.brain(3).image, tmp_path / "raw"
    for name in (
        "sub-01/anat/sub-01_T1w.nii.gz",
        "sub-02/ses-a/anat/sub-02_ses-a_acq-fast_run-1_T2w.nii",
    ):
        write_image(raw / name, scan.data, scan.grid)
    command("segment", raw, "-o", out, "--members", "mfcm", "sfcm", "--mni")
    assert all(any(out.glob(f"sub-{label}/**/*_dseg.nii.gz")) for label in ("01", "02"))
    assert len(list(out.glob("sub-*/**/*MNI*.nii.gz"))) == 4
    done = validate()
    assert done.returncode == 0, done.stdout + done.stderr

    (out / "sub-01/anat/sub-01_misnamed.nii.gz").write_bytes(b"")
    done = validate()
    assert done.returncode != 0
    assert "sub-01_misnamed" in done.stdout
