"""BrainWeb, as it is and made harder."""

import dataclasses

import numpy as np
from common import BRAINWEB, BRAINWEB_TRUTH

import napari_quorum as nq
from napari_quorum import samples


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
