"""The transform from a scan to the atlas."""

import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation
from support.heads import dice, head, upright

import napari_quorum as nq
from napari_quorum.anatomy.atlas import AXES, table
from napari_quorum.anatomy.brain import find_brain
from napari_quorum.anatomy.warping import fit_atlas
from napari_quorum.core.axes import node_positions


@pytest.fixture(scope="module")
def image(tissues):
    return head(tissues.T).astype(np.float32)


@pytest.fixture
def fits(monkeypatch):
    """Collects the learned prior and the atlas's fit of each scan."""
    found = []

    def fit_and_keep(prior, *others):
        found.append((prior, fit_atlas(prior, *others)))
        return found[-1][1]

    monkeypatch.setattr("napari_quorum.anatomy.brain.fit_atlas", fit_and_keep)
    return found


def stored_obliquely(image):
    tilt = np.eye(4)
    tilt[:3] = np.c_[Rotation.from_rotvec((9, -12, 6), degrees=True).as_matrix(), (30, -20, 5)]
    affine = tilt @ np.diag([-1.9, 2, 2.1, 1])
    return nq.Volume(image.T[::-1], nq.Grid(image.T.shape, (1.9, 2, 2.1), affine))


def without_affine(image):
    return nq.Volume(image, nq.Grid(image.shape, (2.1, 2, 1.9)))


@pytest.mark.parametrize("store", [upright, stored_obliquely, without_affine])
def test_the_transform_is_the_warp_of_the_fit(image, store, fits):
    scan = store(image)
    brain = find_brain(scan)
    [(prior, fit)] = fits
    expected = fit.warp.points(prior.image.axes)
    fit.warp.refine(expected, prior.image.axes)
    voxels = node_positions(prior.grid(prior.image.axes).axes).T
    if scan.affine is None:
        points = voxels * scan.spacing
    else:
        points = apply_affine(scan.affine @ scan.grid.canonical.matrix(scan.grid.shape), voxels)
    np.testing.assert_allclose(brain.transform.apply(points), expected[::-1].T, atol=0.01)

    inside = points[prior.probabilities[0].T < 0.5][::7]
    errors = brain.transform.inverse().apply(brain.transform.apply(inside)) - inside
    # The fit's warp folds at a few points, and those cannot return.
    assert (np.linalg.norm(errors, axis=1) < 0.02).mean() > 0.998


def test_the_atlas_thalamus_lands_on_that_of_a_real_head(data, fits):
    scan = nq.load(data / "scans/t1_head_colin27.nii.gz")
    brain, structures = find_brain(scan), nq.segment(scan).structures
    points = node_positions(AXES)
    probability = table(["thalamus"]) @ fits[0][1].atlas.at(points.reshape(3, -1))
    codes = np.where(points[2] < 0, 10, 49) * (probability.reshape(points.shape[1:]) > 0.5)
    atlas = upright(codes)
    atlas.affine[:3, 3] = points[::-1, 0, 0, 0]
    moved = brain.transform.inverse().resample(atlas, scan.grid, labels=True).data
    assert min(dice(moved == code, structures == code) for code in (10, 49)) > 0.8
