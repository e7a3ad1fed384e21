"""Transforms, against SciPy's interpolation."""

import io

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage
from scipy.spatial.transform import Rotation

import napari_quorum as nq
from napari_quorum.core.orientation import Reorientation
from napari_quorum.registration.transform import Transform

SEEDS = st.integers(0, 10_000)
ORDERS = st.builds(
    Reorientation, st.permutations(range(3)).map(tuple), st.sets(st.integers(0, 2)).map(tuple)
)


def oblique_affine(rng, shape, mm):
    """The affine of a tilted grid around the origin, with voxels of about this size."""
    linear = Rotation.from_rotvec(rng.normal(0, 0.3, 3)).as_matrix() * mm * rng.uniform(0.8, 1.2, 3)
    return from_matvec(linear, -linear @ np.divide(shape, 2))


def random_transform(rng, has_field=1):
    field = rng.normal(0, 1.3, (3, 6, 7, 5)), oblique_affine(rng, (6, 7, 5), 20)
    return Transform(oblique_affine(rng, rng.normal(0, 5, 3), 1), field if has_field else None)


def random_grid(rng, shape):
    affine = oblique_affine(rng, shape, 4)
    return nq.Grid(shape, tuple(voxel_sizes(affine)), affine)


def interpolate(values, affine, points, order=1):
    indices = np.moveaxis(apply_affine(np.linalg.inv(affine), points), -1, 0)
    return ndimage.map_coordinates(values, indices, order=order, mode="nearest")


def plain_apply(transform, points):
    moved = apply_affine(transform.affine, points)
    for vectors, affine in filter(None, [transform.field]):
        moved += np.stack([interpolate(each, affine, points) for each in vectors], axis=-1)
    return moved


@given(SEEDS, st.integers(0, 1))
def test_points_move_by_the_affine_and_the_field(seed, has_field):
    rng = np.random.default_rng(seed)
    transform, points = random_transform(rng, has_field), rng.uniform(-90, 90, (4, 50, 3))
    np.testing.assert_allclose(transform.apply(points), plain_apply(transform, points), atol=0.015)


@given(SEEDS, st.integers(0, 1))
def test_a_round_trip_returns_to_its_start(seed, has_field):
    rng = np.random.default_rng(seed)
    forward, points = random_transform(rng, has_field), rng.uniform(-90, 90, (300, 3))
    backward = forward.inverse()
    np.testing.assert_allclose(backward.apply(forward.apply(points)), points, atol=0.01)
    np.testing.assert_allclose(forward.apply(backward.apply(points)), points, atol=0.01)
    np.testing.assert_allclose(backward.inverse().apply(points), forward.apply(points), atol=1e-9)


@pytest.mark.parametrize("stretch", [0.2, 2, 3, 8])
def test_a_strong_stretch_or_compression_is_inverted(stretch):
    nodes = from_matvec(100 * np.eye(3), (-50, -50, -50))
    forward = Transform(np.eye(4), ((stretch - 1) * (100 * np.indices((2, 2, 2)) - 50), nodes))
    points = np.random.default_rng(0).uniform(-45, 45, (100, 3))
    np.testing.assert_allclose(forward.inverse().apply(forward.apply(points)), points, atol=0.02)


@given(SEEDS, st.integers(0, 1), st.booleans())
def test_saving_is_exact(seed, has_field, inverted):
    rng = np.random.default_rng(seed)
    transform, points = random_transform(rng, has_field), rng.uniform(-90, 90, (50, 3))
    transform = transform.inverse() if inverted else transform
    np.savez_compressed(file := io.BytesIO(), **transform.to_arrays())
    with np.load(io.BytesIO(file.getvalue()), allow_pickle=False) as arrays:
        loaded = Transform.from_arrays(arrays)
    np.testing.assert_array_equal(loaded.apply(points), transform.apply(points))


@given(SEEDS, st.integers(0, 1), st.booleans(), ORDERS, ORDERS)
def test_images_move_as_points_do_in_any_axis_order(seed, has_field, labels, first, second):
    rng = np.random.default_rng(seed)
    backward = random_transform(rng, has_field)
    source, target = random_grid(rng, (12, 9, 14)), random_grid(rng, (11, 13, 8))
    image = rng.integers(1, 2000, source.shape, np.uint16) if labels else rng.random(source.shape)

    def stored(grid, order):
        affine = grid.affine @ order.matrix(grid.shape)
        return nq.Grid(order.apply(np.empty(grid.shape)).shape, tuple(voxel_sizes(affine)), affine)

    volume, grid = nq.Volume(first.apply(image), stored(source, first)), stored(target, second)
    moved = backward.inverse().resample(volume, grid, labels)
    assert (moved.grid, moved.is_labels) == (grid, labels)
    assert moved.data.dtype == (np.uint16 if labels else np.float32)

    voxels = np.moveaxis(np.indices(target.shape), 0, -1)
    points = plain_apply(backward, apply_affine(target.affine, voxels))
    indices = apply_affine(np.linalg.inv(source.affine), points)
    in_view = ((indices > -0.5) & (indices < np.subtract(source.shape, 0.5))).all(axis=-1)
    expected = interpolate(image, source.affine, points, order=0 if labels else 1) * in_view
    assert in_view.mean() > 0.2
    # A point on the border between two voxels may be rounded to either.
    assert np.isclose(second.undo(moved.data), expected, atol=0.005).mean() > 0.997


@given(SEEDS, st.integers(0, 1), st.booleans())
def test_modulation_keeps_the_sum(seed, has_field, inverted):
    rng = np.random.default_rng(seed)
    transform = random_transform(rng, has_field)
    source, target = random_grid(rng, (14, 14, 14)), random_grid(rng, (40, 40, 40))
    blob = ndimage.gaussian_filter(np.pad(rng.random((4, 4, 4)), 5), 1)
    transform = transform.inverse() if inverted else transform
    moved = transform.resample(nq.Volume(blob, source), target, modulate=True)
    assert moved.data.sum() * target.voxel_ml == pytest.approx(blob.sum() * source.voxel_ml, 0.01)


def test_an_image_without_an_affine_lies_at_its_indices_times_its_spacing():
    image = np.random.default_rng(0).integers(1, 9, (5, 6, 7))
    volume = nq.Volume(da.from_array(image, 3), nq.Grid(image.shape, (3, 1, 2)))
    moved = Transform(from_matvec(np.eye(3), (3, 0, 4))).resample(volume, volume.grid, True, fill=9)
    expected = np.pad(image[:-1, :, :-2], [(1, 0), (0, 0), (2, 0)], constant_values=9)
    np.testing.assert_array_equal(moved.data, expected)


def test_points_may_be_missing_or_none():
    backward = random_transform(np.random.default_rng(0)).inverse()
    assert backward.apply(np.empty((0, 3))).shape == (0, 3)
    assert np.isnan(backward.apply([[np.nan, 0, 0], [1, 2, 3]])).sum(axis=1).tolist() == [3, 0]


IDENTITY, CUBE = Transform(np.eye(4)), nq.Grid((4, 4, 4))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Transform(np.eye(3)), "4 x 4"),
        (lambda: Transform(np.diag([1, 0, 1, 1])), "invertible"),
        (lambda: Transform(np.eye(4), (np.zeros((3, 1, 4, 4)), np.eye(4))), "two nodes"),
        (lambda: Transform(np.eye(4), (np.zeros((4, 4, 4, 3)), np.eye(4))), r"\(3, i, j, k\)"),
        (lambda: IDENTITY.apply(np.zeros((3, 2))), r"\(\.\.\., 3\)"),
        (lambda: IDENTITY.resample(nq.Volume(np.ones((4, 4, 4, 2)), CUBE), CUBE), "3-D image"),
        (lambda: IDENTITY.resample(nq.Volume(np.ones((4, 4, 4)), CUBE), nq.Grid((4, 4))), "grid"),
        (
            lambda: IDENTITY.resample(nq.Volume(np.ones((4, 1, 4)), nq.Grid((4, 1, 4))), CUBE),
            "several slices",
        ),
    ],
)
def test_unusable_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
