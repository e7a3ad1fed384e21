"""Real scans with a truth, from the folder that QUORUM_REAL names. None is part of the project.

miccai/NNNN_{SS,glm}.nii.gz             stripped T1s with experts' labels, in MUSE's codes
freesurfer/NN_{T1,aseg}.mgz             whole heads with FreeSurfer's automatic labels
ixi/*_T1{,_DLMUSE}.nii.gz               raw heads at 2 mm with DLMUSE's automatic labels
elderly/*_{T1,T1_DLMUSE,FL}.nii.gz      the same of old people, who also have a FLAIR
ibsr/IBSR_NN/IBSR_NN{,_seg}.nii.gz      stripped T1s with manual tissue labels
decubitus/*.nii.gz                      one head's T1 in four positions
and the patients' folders that `clinical.py` names

Whatever the folder holds is read. `set_aside.py` says which scans nothing may be tuned on.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import BRAINWEB_HEAD, BRAINWEB_TRUTH
from set_aside import is_set_aside

import napari_quorum as nq
from napari_quorum.analysis.freesurfer import tissue_of

REAL = Path(os.environ.get("QUORUM_REAL", Path(__file__).parents[2] / "real"))

NUCLEI = (10, 11, 12, 13, 49, 50, 51, 52)
MUSE_TO_ASEG = {
    52: 4,
    51: 43,
    50: 5,
    49: 44,
    4: 14,
    11: 15,
    35: 16,
    48: 17,
    47: 53,
    32: 18,
    31: 54,
    60: 10,
    59: 49,
    37: 11,
    36: 50,
    58: 12,
    57: 51,
    56: 13,
    55: 52,
    30: 26,
    23: 58,
    46: 24,
    62: 28,
    61: 60,
    39: 8,
    38: 47,
    41: 7,
    40: 46,
    45: 2,
    44: 41,
    71: 8,
    72: 8,
    73: 8,
    75: 28,
    76: 60,
    **dict.fromkeys(range(81, 96), 2),
    **{code: 3 if code % 2 else 42 for code in range(100, 208)},
}
"""The vermis and DLMUSE's lobes of white matter go to the left, so score both sides together."""


class Subject(NamedTuple):
    """A scan, and its truth in the scan's own axes."""

    name: str
    scan: nq.Volume
    tissues: np.ndarray
    """1 CSF, 2 GM, 3 WM, and 0 for anything else."""
    structures: np.ndarray | None = None
    """FreeSurfer's codes."""
    set_aside: bool = False


def load(path):
    """A file's first volume, in memory."""
    scan = nq.load(path).volume(0)
    return replace(scan, data=np.asarray(scan.data))


def tissues_of(structures):
    """The tissue of each of FreeSurfer's codes."""
    codes = range(int(structures.max()) + 1)
    return np.array([tissue_of(code) for code in codes], np.uint8)[structures]


def brainweb():
    """The simulated whole head."""
    yield Subject("BrainWeb", load(BRAINWEB_HEAD), load(BRAINWEB_TRUTH).data)


def labelled(pattern, ending, truth_ending):
    """Each scan that matches: its name, itself, its truth in its axes, and if it is set aside."""
    for path in sorted(REAL.glob(pattern + ending)):
        name = path.name.removesuffix(ending)
        scan, truth = load(path), load(path.with_name(name + truth_ending))
        labels = scan.grid.from_canonical(truth.grid.to_canonical(truth.data.astype(np.uint8)))
        yield name, scan, labels, is_set_aside(path.relative_to(REAL))


def _with_muse_labels(*names):
    lookup = np.zeros(256, np.uint8)
    lookup[list(MUSE_TO_ASEG)] = list(MUSE_TO_ASEG.values())
    for name, scan, muse, set_aside in labelled(*names):
        yield Subject(name, scan, tissues_of(lookup[muse]), lookup[muse], set_aside)


def ibsr():
    """Stripped T1s. Their labels call the CSF of the sulci GM."""
    for name, scan, tissues, _ in labelled("ibsr/*/IBSR_0[134567]", ".nii.gz", "_seg.nii.gz"):
        yield Subject(name, scan, tissues)


def freesurfer():
    """Whole heads. Their labels hold no outer CSF. All four were in view for early tuning."""
    for name, scan, aseg, _ in labelled("freesurfer/*", "_T1.mgz", "_aseg.mgz"):
        yield Subject(name, scan, tissues_of(aseg), aseg)


def miccai():
    """Stripped T1s of young and old people."""
    return _with_muse_labels("miccai/*", "_SS.nii.gz", "_glm.nii.gz")


def ixi():
    """Raw heads with their necks."""
    return _with_muse_labels("ixi/*", "_T1.nii.gz", "_T1_DLMUSE.nii.gz")


def elderly():
    """Raw heads of old people."""
    return _with_muse_labels("elderly/*", "_T1.nii.gz", "_T1_DLMUSE.nii.gz")


def by_group(sets, measure):
    """``measure`` of each subject, by the title of its set. Those set aside are a group apart."""
    groups = {}
    for title, read in sets.items():
        for subject in read():
            name = f"{title}, set aside" if subject.set_aside else title
            groups.setdefault(name, []).append(measure(subject))
    return {f"{name} ({len(found)})": found for name, found in groups.items()}


def dice(a, b):
    """The overlap of two masks."""
    return 2 * np.count_nonzero(a & b) / max(np.count_nonzero(a) + np.count_nonzero(b), 1)
