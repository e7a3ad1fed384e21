import pytest

import napari_quorum as nq


@pytest.fixture(scope="package")
def sample():
    """A scan that lies in MNI space already, and its result."""
    scan = nq.samples.brain(2).image
    return scan, nq.segment(scan, members=["mfcm", "frbs", "sfcm"])
