"""A brain simulated from the ICBM 152 (2009a) tissue maps that nilearn's wheel holds."""

from functools import cache

import numpy as np

from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.core.volume import Grid, Volume
from napari_quorum.parameters import Parameter
from napari_quorum.samples.sample import Sample, acquire

_VOXEL = Parameter(1, "The voxel size in mm.", int, low=1, high=8)


def brain(voxel_size: int = 1, *, noise: float = 0.05, gain: float = 0.2, seed: int = 0) -> Sample:
    """A stripped T1 with CSF, GM and WM at 0.3, 0.7 and 1, Rician noise and a gain.

    ``voxel_size`` is a whole number of mm, ``noise`` the σ of the noise, and the gain spans
    1 ± ``gain``/2. It needs the ``brain`` extra.
    """
    step = _VOXEL.check("voxel_size", voxel_size)
    tissues, affine = _template()
    truth = tissues[::step, ::step, ::step].copy()
    grid = Grid(truth.shape, (float(step),) * 3, affine @ np.diag([step, step, step, 1]))
    image = acquire(truth, [0.3, 0.7, 1.0], noise, gain, seed)
    return Sample(Volume(image, grid, "brain"), Volume(truth, grid, "brain_truth"), 3)


@cache
def _template() -> tuple[Labels, Floats]:
    """The likeliest of CSF, GM and WM at each voxel of the 1 mm template, and its affine."""
    try:
        from nilearn import datasets
    except ImportError as error:
        raise ValueError(
            "The brain sample is built from the MNI152 template in nilearn, which is not "
            "installed; run: pip install nilearn"
        ) from error
    mask = datasets.load_mni152_brain_mask(resolution=1)
    gm = np.asarray(datasets.load_mni152_gm_template(resolution=1).dataobj, np.float32)
    wm = np.asarray(datasets.load_mni152_wm_template(resolution=1).dataobj, np.float32)
    tissues = np.where(wm > gm, np.uint8(3), np.uint8(2))
    tissues[1 - gm - wm > np.maximum(gm, wm)] = 1
    tissues[np.asarray(mask.dataobj) == 0] = 0
    return tissues, mask.affine
