"""Open a scan."""

import os
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from napari_quorum.volume import Grid, Volume


def load(path: str | os.PathLike[str]) -> Volume:
    """Read a scan, in the file's own voxel order."""
    image: Any = nib.load(path)
    data = np.asanyarray(image.dataobj)
    data = data.reshape(data.shape[:3])
    spacing = tuple(map(float, nib.affines.voxel_sizes(image.affine)))
    return Volume(data, Grid(data.shape, spacing, image.affine), Path(path).name.split(".")[0])
