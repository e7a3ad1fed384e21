"""The papers' data that is not built in."""

import dataclasses
import math

import numpy as np
from common import BRAINWEB, BRAINWEB_TRUTH

import napari_quorum as nq
from napari_quorum import samples


def is_present(path):
    """Whether a file is there. If not, say that its experiment is left out."""
    if not path.exists():
        print(f"Left out: the experiment on {path}, which is missing.\n")
    return path.exists()


def noisy_brainweb(percent):
    """The stripped T1 with its noise raised from 3% of white matter, and its truth."""
    scan, truth = nq.load(BRAINWEB), nq.load(BRAINWEB_TRUTH)
    sigma = math.sqrt(percent**2 - 3**2) / 100 * np.median(scan.data[truth.data == 3])
    return dataclasses.replace(scan, data=samples.add_rician_noise(scan.data, sigma)), truth
