"""The scans with a truth that the benchmarks score on."""

import dataclasses
from pathlib import Path

import numpy as np
from common import BRAINWEB, BRAINWEB_TRUTH

import napari_quorum as nq
from napari_quorum import samples

IBSR_SUBJECTS = [f"IBSR_0{number}" for number in (1, 3, 4, 5, 6, 7)]
"""The others are left unread, so that they stay a fair test."""


def is_present(path):
    """Whether a file is there. If not, say that its experiment is left out."""
    if not path.exists():
        print(f"Left out: the experiment on {path}, which is missing.\n")
    return path.exists()


def brainweb(noise=3, gain=0):
    """The stripped T1 and its truth, with a further gain, and noise raised from 3%. Both in %."""
    scan, truth = nq.load(BRAINWEB), nq.load(BRAINWEB_TRUTH)
    inside, data = scan.data > 0, scan.data
    if gain:
        data = samples.add_gain(data, gain / 100, mask=inside, seed=11)
    if noise > 3:
        sigma = scan.data[truth.data == 3].mean() * np.sqrt(noise**2 - 3**2) / 100
        data = samples.add_rician_noise(data, sigma, mask=inside, seed=12)
    return dataclasses.replace(scan, data=data), truth


def ibsr(folder):
    """Each subject's scan and manual labels."""
    for subject in IBSR_SUBJECTS:
        yield tuple(
            nq.load(Path(folder, subject, f"{subject}{end}.nii.gz")) for end in ("", "_seg")
        )
