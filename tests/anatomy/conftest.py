import numpy as np
import pytest
from scipy import ndimage

from napari_quorum import samples


@pytest.fixture(scope="session")
def stripped():
    return samples.brain(2)


@pytest.fixture(scope="session")
def tissues(stripped):
    """The sample brain at 2 mm in a skull and a scalp, which a few bridges join to it."""
    tissues = np.pad(stripped.truth.data, 4)
    distance = 2 * ndimage.distance_transform_edt(tissues == 0)
    tissues[(distance > 0) & (distance < 14)] = 5
    tissues[(distance > 0) & (distance < 7)] = 4
    bridges = tissues[::20, ::20]
    bridges[(bridges == 4) | (bridges == 1)] = 2
    return tissues
