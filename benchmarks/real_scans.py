"""Real scans with a truth, from the folder that QUORUM_REAL names. None is part of the project.

ibsr/IBSR_NN/IBSR_NN{,_seg}.nii.gz     stripped T1s with manual tissue labels
freesurfer/sub-NN/mri/{T1,aseg}.mgz    whole heads with FreeSurfer's automatic labels
ixi/nifti/*.nii.gz, ixi/dlmuse/        raw heads at 2 mm with DLMUSE's automatic labels
synthseg/training_seg_NN.nii.gz        the atlas's source
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import BRAINWEB_HEAD, BRAINWEB_TRUTH

import napari_quorum as nq

REAL = Path(os.environ.get("QUORUM_REAL", Path(__file__).parents[2] / "real"))

IBSR_SUBJECTS = [f"IBSR_0{number}" for number in (1, 3, 4, 5, 6, 7)]
FREESURFER_SUBJECTS = [f"sub-0{number}" for number in (1, 2, 4, 6)]
"""The others of both sets are left unread, so that they stay a fair test."""

NUCLEI = (10, 11, 12, 13, 49, 50, 51, 52)
ASEG_TISSUES = {
    1: (4, 43, 5, 44, 14, 15, 24),
    2: (3, 42, 8, 47, 17, 53, 18, 54, 26, 58, 28, 60, *NUCLEI),
    3: (2, 41, 7, 46, 16, 77, *range(251, 256)),
}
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
    71: 8,
    72: 8,
    73: 8,
    75: 28,
    76: 60,
    **dict.fromkeys(range(81, 96), 2),
    **{code: 3 if code % 2 else 42 for code in range(100, 208)},
}
"""The vermis and all cerebral white matter go to the left, as MUSE does not split them alike."""


class Subject(NamedTuple):
    """A scan, and its truth in the scan's own axes."""

    name: str
    scan: nq.Volume
    tissues: np.ndarray
    """1 CSF, 2 GM, 3 WM, and 0 where nothing is scored."""
    structures: np.ndarray | None = None
    """FreeSurfer's codes."""


def load(path):
    """A file's first volume, in memory."""
    scan = nq.load(path).volume(0)
    return replace(scan, data=np.asarray(scan.data))


def tissues_of(structures):
    """The tissue of each of FreeSurfer's codes."""
    tissues = np.zeros(structures.shape, np.uint8)
    for tissue, codes in ASEG_TISSUES.items():
        tissues[np.isin(structures, codes)] = tissue
    return tissues


def brainweb():
    """The simulated whole head."""
    yield Subject("BrainWeb", load(BRAINWEB_HEAD), load(BRAINWEB_TRUTH).data)


def ibsr():
    """Stripped T1s. Their labels call the CSF of the sulci GM."""
    for name in IBSR_SUBJECTS:
        scan, truth = (load(REAL / "ibsr" / name / f"{name}{end}.nii.gz") for end in ("", "_seg"))
        yield Subject(name, scan, truth.data.astype(np.uint8))


def freesurfer():
    """Whole heads. Their labels hold no outer CSF."""
    for name in FREESURFER_SUBJECTS:
        scan, aseg = (load(REAL / "freesurfer" / name / f"mri/{n}.mgz") for n in ("T1", "aseg"))
        yield Subject(name, scan, tissues_of(aseg.data), aseg.data.astype(np.uint8))


def ixi():
    """Raw heads with their necks."""
    lookup = np.zeros(256, np.uint8)
    lookup[list(MUSE_TO_ASEG)] = list(MUSE_TO_ASEG.values())
    for path in sorted(REAL.glob("ixi/nifti/*.nii.gz")):
        scan = load(path)
        muse = load(REAL / "ixi/dlmuse" / path.name.replace(".nii", "_DLMUSE.nii"))
        codes = scan.grid.from_canonical(muse.grid.to_canonical(lookup[muse.data.astype(int)]))
        yield Subject(path.name[:6], scan, tissues_of(codes), codes)


def dice(a, b):
    """The overlap of two masks."""
    return 2 * np.count_nonzero(a & b) / max(np.count_nonzero(a) + np.count_nonzero(b), 1)
