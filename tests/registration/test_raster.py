"""Interpolation, blurring and demons, against plain references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_quorum.core.axes import Axis, node_positions
from napari_quorum.registration.demons import Schedule, demons
from napari_quorum.registration.raster import Raster, smooth_fit

SEEDS = st.integers(0, 10_000)


def indices(points, axes):
    return [(along - axis.first) / axis.step for along, axis in zip(points, axes, strict=True)]


@given(SEEDS)
def test_values_and_slopes_between_nodes(seed):
    rng = np.random.default_rng(seed)
    axes = tuple(Axis(rng.uniform(-5, 5), rng.uniform(0.5, 3), n) for n in (4, 7, 5))
    values, points = rng.random((4, 7, 5), np.float32), rng.uniform(-6, 12, (3, 200))

    def plain(points):
        return ndimage.map_coordinates(
            values.astype(float), indices(points, axes), order=1, mode="nearest"
        )

    found = Raster(values, axes).at(points)
    np.testing.assert_allclose(found[0], plain(points), atol=4e-3)
    for slope, move in zip(found[1:], 1e-6 * np.eye(3)[:, :, None], strict=True):
        close = np.isclose(slope, (plain(points + move) - plain(points)) / 1e-6, atol=0.02)
        assert close.mean() > 0.98  # not at a node


def test_points_that_are_no_numbers_stay_inside_the_array():
    points = np.array([[np.nan, np.inf, -np.inf]] * 3, np.float32)
    assert (Raster(np.ones((2, 2, 2), np.float32), (Axis(0, 1, 2),) * 3).at(points)[0] == 1).all()


@given(SEEDS, st.floats(1.2, 4))
def test_blurring_is_a_gaussian_that_takes_nothing_from_beyond_the_edge(seed, sigma):
    values, mm = np.random.default_rng(seed).random((9, 12, 7), np.float32), np.array([1, 2, 1.5])
    axes = tuple(Axis(3, step, n) for step, n in zip(mm, values.shape, strict=True))
    total, weight = (
        ndimage.gaussian_filter(a, sigma / mm, mode="constant") for a in (values, values**0)
    )
    np.testing.assert_allclose(
        Raster(values, axes).blurred(sigma).values, total / weight, atol=2e-3
    )


@given(SEEDS)
def test_averaging_gives_the_mean_of_each_larger_cell_and_zero_beyond_the_edge(seed):
    values = np.random.default_rng(seed).random((6, 8, 9), np.float32)
    raster = Raster(values, tuple(Axis(0, 1, n) for n in values.shape))
    found = raster.averaged([Axis(0.5, 2, 3), Axis(1.5, 4, 2), Axis(1, 3, 4)]).values
    np.testing.assert_allclose(
        found[..., :3], values.reshape(3, 2, 2, 4, 3, 3).mean((1, 3, 5)), 1e-5
    )
    assert not found[..., 3].any()


@given(SEEDS)
def test_the_nearest_node(seed):
    rng = np.random.default_rng(seed)
    axes = tuple(Axis(rng.uniform(-5, 5), rng.uniform(0.5, 3), n) for n in (4, 7, 5))
    values, points = rng.random((4, 7, 5), np.float32), rng.uniform(-6, 12, (3, 200))
    expected = ndimage.map_coordinates(values, indices(points, axes), order=0, mode="nearest")
    np.testing.assert_array_equal(Raster(values, axes).nearest(points), expected)


def test_a_smooth_fit_follows_a_peak_that_a_blur_flattens():
    axes = (Axis(-80, 8, 21),) * 3
    radius = np.linalg.norm(node_positions(axes), axis=0)
    peak, weight = np.exp(-0.5 * (radius / 40) ** 2), (radius < 75).astype(np.float32)
    sums = Raster(np.stack([peak * weight, weight]), axes)
    once, often = (np.abs(smooth_fit(sums, 24, n) - peak)[radius < 75].max() for n in (1, 16))
    assert often < 0.03 < 0.3 < once


def test_demons_recover_a_smooth_warp():
    axes, rng = (Axis(0, 2, 32),) * 3, np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.normal(size=(32,) * 3), 2).astype(np.float32)
    moving, start = Raster(0.3 * texture / texture.std(), axes), node_positions(axes)
    shift = 2 * np.sin(start[[1, 2, 0]] / 15)
    fixed = Raster(moving.at(start + shift)[:1], axes)
    moving = Raster(moving.values[None], axes)
    found = demons(fixed, np.ones_like(texture), moving, start, Schedule(20, 4, 4, 1.5, 0.01, 1))
    assert np.abs(found.on(axes).values - shift)[:, 4:-4, 4:-4, 4:-4].mean() < 0.15
