"""The painted heads that the learned prior is trained on, made here from a toy label map."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from napari_quorum.anatomy import networks


@pytest.fixture(scope="module")
def prior():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "tools" / "prior")
        names = ("examples", "grid", "label_maps", "loops", "materials", "patients")
        return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


@pytest.fixture(scope="module")
def head(prior):
    x, y, z = np.ogrid[-56:56, -56:56, -56:56]
    codes = np.zeros((112,) * 3, np.int16)

    def ball(centre, radius, left, right):
        inside = (abs(x) - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2 < radius**2
        codes[inside & (x < 0)], codes[inside & (x >= 0)] = left, right

    for radius, *pair in ((54, 511, 511), (51, 515, 515), (46, 24, 24), (42, 3, 42), (38, 2, 41)):
        ball((0, 0, 0), radius, *pair)
    ball((11, 5, 5), 9, 4, 43)
    ball((24, 0, -14), 7, 17, 53)
    ball((0, -15, -28), 12, 8, 47)
    ball((0, 5, -25), 8, 16, 16)
    return prior.label_maps.prepare(codes)._replace(ventricles_ml=100)


def volumes(prior, head, *conditions, seed=0):
    """Each class's number of sample points. One seed gives one skull, whatever the conditions."""
    rng, pose = np.random.default_rng(seed), np.eye(3, dtype=np.float32)
    patient = prior.patients.make_patient(rng, head, pose, (0, 0, 0), set(conditions))
    counts = np.bincount(prior.materials.CLASS_OF[patient.samples].ravel(), minlength=21)
    return dict(zip(prior.materials.CLASSES, counts, strict=True))


@pytest.mark.parametrize(
    ("condition", "grows", "shrinks"),
    [
        ("shrunken brain", "csf", "white"),
        ("swollen ventricles", "ventricle", "cortex"),
        ("wide sulci", "csf", "cortex"),
        ("shrunken hippocampus", "horn", "hippocampus"),
        ("confluent lesions", "lesion", "white"),
        ("mass", "lesion", "white"),
        ("cavity", "csf", "white"),
        ("hemispherectomy", "csf", "cortex"),
    ],
)
def test_a_disease_changes_the_brain_inside_an_unchanged_skull(
    prior, head, condition, grows, shrinks
):
    healthy, ill = volumes(prior, head), volumes(prior, head, condition)
    assert ill["background"] == healthy["background"]
    assert ill[grows] > 1.02 * healthy[grows]
    assert ill[shrinks] < healthy[shrinks]


@pytest.mark.parametrize("mirror", [1, -1])
def test_the_side_follows_the_grid_and_not_the_label_map(prior, head, mirror):
    pose = np.diag([mirror, 1, 1]).astype(np.float32)
    patient = prior.patients.make_patient(np.random.default_rng(1), head, pose, (0, 0, 0), set())
    inside = patient.depth > 5
    x = np.broadcast_to(prior.grid.AXES[0], inside.shape)
    assert np.corrcoef(x[inside], patient.to_midline[inside])[0, 1] > 0.9


def test_the_product_makes_the_views_that_the_networks_are_trained_on(prior):
    examples = prior.examples
    assert (networks.CLASSES, networks.IMAGE_KINDS) == (prior.materials.CLASSES, examples.KINDS)
    assert (networks.CLOSE_SHAPE, networks.CLOSE_MM) == (examples.SHAPE, examples.VOXEL_MM)
    assert networks.WIDE_SHAPE == (examples.WIDE_VOXELS,) * 3
    assert (networks.WIDE_MM, networks.USUAL_ML) == (examples.WIDE_VOXEL_MM, examples.USUAL_ML)
    assert examples.CENTRE_MM[::-1] == networks.CENTER_MM


@pytest.mark.parametrize("view", ["close_view", "wide_view"])
def test_an_example_follows_from_its_seed(prior, head, view):
    paint = getattr(prior.examples, view)
    one, again, other = (paint(np.random.default_rng(seed), [head]) for seed in (2, 2, 3))
    np.testing.assert_equal(one, again)
    assert not np.array_equal(one.image, other.image)
    assert one.image.dtype == np.float32
    assert np.isfinite(one.image).all()


def test_fields_are_interpolated_as_scipy_does(prior):
    rng = np.random.default_rng(0)
    fields = rng.normal(size=(5, 6, 7, 4)).astype(np.float32)
    points = rng.uniform(-2, 14, (3, 200)).astype(np.float32)
    expected = [
        ndimage.map_coordinates(fields[..., c], points / 2, order=1, mode="nearest") for c in (1, 2)
    ]
    np.testing.assert_allclose(prior.loops.interpolate(fields, points, 1, 2), expected, atol=0.01)


def test_a_voxel_is_the_mean_of_its_sample_points(prior):
    rng = np.random.default_rng(0)
    samples = rng.integers(5, size=(100, 4), dtype=np.uint8)
    brightness, roughness = rng.random(5, np.float32), rng.random((5, 3), np.float32)
    textures = rng.standard_normal((3, 100), np.float32)
    points = brightness[samples] + np.einsum("vnt,tv->vn", roughness[samples], textures)
    for bleeding, mean in enumerate([points.mean(axis=1), np.sqrt((points**2).mean(axis=1))]):
        image = prior.loops.mix(samples, brightness, roughness, tuple(textures), float(bleeding))
        np.testing.assert_allclose(image, mean.clip(0), atol=1e-5)
