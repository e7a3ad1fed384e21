"""Whole processes on BrainWeb 1 mm, beside a script that runs scikit-fuzzy once; then the parts.

``python benchmarks/command_line.py [SCANS]``; by default the cohort has 11.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import BRAINWEB, print_table, seconds

import napari_quorum as nq
from napari_quorum.store.pictures import draw_pictures

PEER = """
import sys, nibabel as nib, numpy as np, skfuzzy
scan = nib.load(sys.argv[1])
image = scan.get_fdata()
inside = image > 0
memberships = skfuzzy.cmeans(image[inside][None], 3, 2, error=0.005, maxiter=1000, seed=0)[1]
labels = np.zeros(image.shape, np.uint8)
labels[inside] = memberships.argmax(axis=0) + 1
nib.save(nib.Nifti1Image(labels, scan.affine), sys.argv[2])
"""


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True)


def main(folder, cohort=11):
    scans = [shutil.copyfile(BRAINWEB, folder / f"s{i}.nii.gz") for i in range(cohort)]

    def segment(scans, out=None):
        out = out or tempfile.mkdtemp(dir=folder)
        python("-m", "napari_quorum", "segment", *scans, "-o", out, "--quiet")

    peer = seconds(partial(python, "-c", PEER, BRAINWEB, folder / "peer.nii.gz"), 3, warm=False)
    one = seconds(partial(segment, scans[:1]), 5)
    many = seconds(partial(segment, scans), 3, warm=False)
    result = nq.segment(BRAINWEB)
    times = {
        "scikit-fuzzy script": peer,
        "`segment`, one scan": one,
        f"`segment`, each further scan of {cohort}": (many - one) / (cohort - 1),
        f"`segment`, rerun of {cohort} finished scans": seconds(
            partial(segment, scans, folder / "done"), 3
        ),
        "`nq.load`": seconds(partial(nq.load, BRAINWEB)),
        "`result.save`": seconds(partial(result.save, folder / "run", overwrite=True)),
        "its pictures": seconds(partial(draw_pictures, result, result.source.data, folder)),
        "`nq.load_result`": seconds(partial(nq.load_result, folder / "run")),
    }
    rows = [(name, f"{time:.2f}", f"{peer / time:.1f}") for name, time in times.items()]
    print_table(("Step", "Seconds", "Times faster than the script"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_QUORUM_CACHE"] = scratch
        # Both sides run from bytecode, as after an ordinary installation.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        python("-c", "import nibabel, skfuzzy")
        main(Path(scratch), *map(int, sys.argv[1:]))
