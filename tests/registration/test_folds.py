"""Finding and removing folds, against NumPy's determinants."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import napari_quorum as nq
from napari_quorum.core.axes import Axis, node_positions
from napari_quorum.registration.folds import LEAST_JACOBIAN, least_jacobians, unfolded
from napari_quorum.registration.raster import Raster

SEEDS = st.integers(0, 10_000)
AXES = Axis(0, 4, 7), Axis(0, 4, 8), Axis(0, 4, 6)


def random_warp(seed, mm):
    rng = np.random.default_rng(seed)
    shift = rng.normal(0, mm, (3, 7, 8, 6)).astype(np.float32)
    return Raster(shift, AXES), np.eye(3) + rng.normal(0, 0.1, (3, 3))


@given(SEEDS)
def test_each_node_gets_the_least_determinant_of_its_eight_corners(seed):
    shift, linear = random_warp(seed, 2)
    padded = tuple(Axis(-4, 4, axis.size + 2) for axis in AXES)
    points = node_positions(padded, np.c_[linear, np.zeros(3)])
    points = np.moveaxis(points + np.pad(shift.values, [(0, 0)] + [(1, 1)] * 3, "edge"), 0, -1)
    corners = []
    for signs in itertools.product((-1, 1), repeat=3):
        edges = [s * (np.roll(points, -s, axis) - points) / 4 for axis, s in enumerate(signs)]
        corners.append(np.linalg.det(np.stack(edges, -1))[1:-1, 1:-1, 1:-1])
    expected = np.min(corners, axis=0) / np.linalg.det(linear)
    np.testing.assert_allclose(least_jacobians(shift, linear), expected, atol=1e-3)


@given(SEEDS, st.sampled_from([2, 5, 50]))
def test_any_warp_becomes_invertible(seed, mm):
    shift, linear = random_warp(seed, mm)
    assert least_jacobians(shift, linear).min() < 0
    shift, affine = unfolded(shift, linear), np.eye(4)
    assert least_jacobians(shift, linear).min() >= LEAST_JACOBIAN
    affine[:3, :3] = linear
    warp = nq.Transform(affine, (shift.values, np.diag([4, 4, 4, 1])))
    points = np.random.default_rng(seed).uniform(-5, 30, (500, 3))
    np.testing.assert_allclose(warp.inverse().apply(warp.apply(points)), points, atol=0.05)


def test_a_warp_changes_only_near_its_fold():
    axes = (Axis(0, 4, 24),) * 3
    shift = np.sin(node_positions(axes) / 8)
    shift[0, 4, 4, 4] += 6
    repaired = unfolded(Raster(shift, axes), np.eye(3)).values
    assert abs(repaired - shift)[0, 4, 4, 4] > 2
    np.testing.assert_array_equal(repaired[:, 12:], shift[:, 12:])
