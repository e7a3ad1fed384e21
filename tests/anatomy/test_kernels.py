"""The atlas, the penalties and the kernels of anatomy/, against plain references."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import softmax

from napari_quorum.anatomy import networks
from napari_quorum.anatomy.atlas import AXES, CLASSES, FILE, VENTRICLES_ML, Atlas, table
from napari_quorum.anatomy.contrast import choose_contrast, is_in_hounsfield_units
from napari_quorum.anatomy.penalties import Levels, penalties_of
from napari_quorum.anatomy.stripping import peel_mixed_voxels
from napari_quorum.anatomy.structure_lookup import Lookups, StructureLookup, likeliest_structures
from napari_quorum.anatomy.structures import KINDS, STRUCTURES
from napari_quorum.core.axes import node_positions

SEEDS = st.integers(0, 10_000)


def indices(points, axes):
    return [(along - axis.first) / axis.step for along, axis in zip(points, axes, strict=True)]


def test_points_that_are_no_numbers_stay_inside_the_arrays():
    points = np.array([[np.nan, np.inf, -np.inf]] * 3, np.float32)
    np.testing.assert_allclose(Atlas.load().at(points).sum(axis=0), 1, atol=0.03)


@given(SEEDS)
def test_the_atlas_is_read_linearly_and_mirrored(seed):
    atlas, points = Atlas.load(), np.random.default_rng(seed).uniform(-70, 70, (3, 50))
    z, y, _ = indices(points, AXES)
    where = z, y, np.abs(points[2]) / 2
    plain = [
        ndimage.map_coordinates(atlas.fine[..., k], where, float, 1) for k in range(len(CLASSES))
    ]
    np.testing.assert_allclose(atlas.at(points), np.divide(plain, 255), atol=1e-4)


def test_painting_agrees_with_reading():
    atlas, values = Atlas.load(), np.linspace(0, 1, len(CLASSES), dtype=np.float32)
    fine = atlas.paint(values, atlas.smoothed(("thalamus",), 4))
    for painted, coarse in ((fine, False), (atlas.paint_coarse(values), True)):
        expected = values @ atlas.at(node_positions(painted.axes).reshape(3, -1), coarse)
        np.testing.assert_allclose(painted.values.ravel(), expected, atol=3e-3)


def test_the_atlases_are_small_whole_and_of_human_size():
    assert FILE.stat().st_size < 5e6
    assert "Apache License" in FILE.with_name("LICENSE.txt").read_text()
    ventricles = []
    for size in VENTRICLES_ML:
        atlas = Atlas.load(size)
        assert np.abs(atlas.coarse.sum(axis=-1, dtype=int) - 255).max() <= 6
        groups = table(["ventricle"], ["thalamus"], ["cortex", "white"])
        ventricle, thalamus, cerebrum = (
            atlas.paint_coarse(groups).values.sum(axis=(1, 2, 3)) * 0.064
        )
        assert 11 < thalamus < 19
        assert 800 < cerebrum < 1100
        ventricles.append(ventricle)
    assert ventricles[0] * 1.5 < ventricles[1] < ventricles[2] / 1.5


@given(SEEDS)
def test_a_voxel_gets_the_code_that_the_cells_around_it_favour(seed):
    rng = np.random.default_rng(seed)
    codes, leads = (rng.integers(1, top, (3, 4, 3, 5), np.uint8) for top in (4, 256))
    corner, cell = rng.integers(0, 3, 3) - 0.5, rng.integers(1, 4, 3).astype(float)
    labels, origin = rng.integers(0, 4, (9, 8, 11)), tuple(rng.integers(0, 3, 3))
    found = StructureLookup(codes, leads, corner, cell).structures(labels, origin)
    where = ((np.indices(labels.shape).T + origin - corner) / cell - 0.5).T
    assert np.array_equal(found == 0, labels == 0)
    for tissue, (code, lead) in enumerate(zip(codes, leads, strict=True), 1):
        votes = np.array(
            [
                ndimage.map_coordinates(lead * (code == each), where, float, 1, "nearest")
                for each in range(4)
            ]
        )
        won = np.take_along_axis(votes, found[None].astype(int), 0)[0]
        assert (won > votes.max(axis=0) - 1.5)[labels == tissue].all()


@given(SEEDS)
def test_several_maps_are_looked_up_as_each_would_be_alone(seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice(np.uint8([0, 2, 3]), (2, 5, 4, 3, 5), p=[0.02, 0.96, 0.02])
    leads, grid = rng.integers(1, 256, codes.shape, np.uint8), (np.zeros(3), np.full(3, 2.0))
    first, second = (StructureLookup(*own, *grid) for own in zip(codes, leads, strict=True))
    tables, labels = [first, second, first.within_mask(), first], rng.integers(0, 5, (4, 8, 6, 10))
    found = Lookups(tables)(labels, (0, 0, 0))
    for lookup, own, codes in zip(tables, labels, found, strict=True):
        np.testing.assert_array_equal(codes, lookup.structures(own))
    assert found[0][labels[0] == 0].any()
    assert not found[2][labels[2] == 0].any()


def random_probabilities(rng, n):
    return rng.dirichlet([0.1] * len(networks.CLASSES), n).T.astype(np.float32, order="C")


@given(SEEDS)
def test_the_lookup_holds_the_likeliest_structure_of_each_tissue_on_its_side(seed):
    rng, shape = np.random.default_rng(seed), (4, 3, 5)
    p, right = random_probabilities(rng, 60).reshape(-1, *shape), rng.normal(size=shape)
    p[0] = 0
    codes = likeliest_structures(p.reshape(len(p), -1), right.ravel(), True)[0].reshape(-1, *shape)
    for tissue, *cell in np.ndindex(3, *shape):
        own = [name for name, kind in KINDS.items() if kind.structure.tissue == tissue + 1]
        name = max(own, key=lambda name: p[networks.CLASSES.index(name), *cell])
        assert codes[tissue, *cell] == KINDS[name].codes[-1 if right[*cell] > 0 else 0]


def plain_pass(view):
    """The segmenter's outputs for every voxel, (z, y, x, classes and side), before the softmax."""
    hidden, voxels, weights, *biases, _, _ = networks._run("segmenter", image=view, size=np.ones(1))
    outputs = (hidden @ weights.T + np.concatenate(biases)).reshape(*hidden.shape[:3], 10, -1)
    logits = outputs[..., :8, :] + voxels[..., :8, None] * outputs[..., 8:9, :]
    logits += voxels[..., 8:, None] * outputs[..., 9:, :]
    cubes = logits.reshape(*hidden.shape[:3], 2, 2, 2, -1)
    return cubes.transpose(0, 3, 1, 4, 2, 5, 6).reshape(*view.shape, -1)


@pytest.mark.parametrize("box", [np.s_[0:79, 0:95, 1:80], np.s_[21:40, 30:51, 10:33]])
def test_both_passes_of_the_network_are_put_back_in_place(box):
    view = np.random.default_rng(0).random(networks.CLOSE_SHAPE, np.float32)
    mirrored = plain_pass(np.roll(view[..., ::-1], 1, (0, 1, 2)))
    expected = plain_pass(view)[box], np.roll(mirrored, -1, (0, 1, 2))[:, :, ::-1][box]
    found = networks.read(view, 1.0, box)
    for own, logits in zip(found.passes.values(), expected, strict=True):
        np.testing.assert_allclose(
            np.moveaxis(own, 0, -1), softmax(logits[..., :-1], -1), atol=1e-5
        )
    np.testing.assert_allclose(found.right, np.subtract(*expected)[..., -1] / 2, atol=1e-4)


CENTERS = [(30, 80, 110), (250, 110, 80), (15, 100, 80)]


def label_under_penalties(value, probabilities, centers, voxel_mm=1):
    centers = np.array(centers, float)
    means = [0, *(centers[kind.structure.tissue - 1] for kind in KINDS.values()), 0, 0]
    is_flair = centers[0] < centers[2] < centers[1]
    firm, cortical = penalties_of(
        probabilities, Levels(centers, 5, np.array(means), voxel_mm, is_flair)
    )
    return 1 + ((value - centers[:, None]) ** 2 + firm + 0.3 * cortical).argmin(axis=0)


@pytest.mark.parametrize("voxel_mm", [1, 2, 6])
@pytest.mark.parametrize("centers", CENTERS)
def test_plain_fluid_is_csf_whatever_the_prior_says(centers, voxel_mm):
    p = random_probabilities(np.random.default_rng(0), 20_000)
    assert (label_under_penalties(centers[0], p, centers, voxel_mm) == 1).all()


@pytest.mark.parametrize("centers", CENTERS)
def test_intensity_decides_where_the_prior_is_even_and_the_prior_where_it_is_sure(centers):
    def prior(**shares):
        return np.float32([[shares.get(name, 0)] for name in networks.CLASSES])

    _, grey, white = centers
    assert label_under_penalties(grey, prior(cortex=0.4, white=0.6), centers) == 2
    assert label_under_penalties(white, prior(cortex=0.6, white=0.4), centers) == 3
    assert label_under_penalties(white, prior(pallidum=1), centers) == 2
    assert label_under_penalties(grey, prior(brainstem=1), centers) == 3
    assert label_under_penalties(grey, prior(csf=1), centers) == 1  # as in the dura


@given(SEEDS)
def test_peeling_clears_the_edge_voxels_that_have_under_half_of_a_neighbours_signal(seed):
    rng = np.random.default_rng(seed)
    is_signal = rng.random((6, 7, 8)) < 0.85
    values = np.float32(5 + rng.random(is_signal.shape) * is_signal)
    peeled = is_signal.copy()
    peel_mixed_voxels(values, np.float32(5), is_signal, peeled)
    is_inner = ndimage.binary_erosion(is_signal, border_value=1)
    is_faint = ndimage.maximum_filter(values, 3) - 5 > 2 * (values - 5)
    assert np.array_equal(peeled, is_signal & (is_inner | ~is_faint))


def test_a_stated_contrast_holds_unless_the_network_is_sure_of_an_unlike_one():
    def kinds(**given):
        return dict.fromkeys(networks.IMAGE_KINDS, 0.0) | given

    assert choose_contrast("a", "auto", kinds(diffusion=0.7, FLAIR=0.2, T1=0.1)) == "FLAIR"
    assert choose_contrast("a", "T1", kinds(FLAIR=0.8, T1=0.2)) == "T1"
    assert choose_contrast("a", "PD", kinds(T2=1)) == "PD"
    with pytest.raises(ValueError, match="'a' was given as T1, but its tissues look like FLAIR"):
        choose_contrast("a", "T1", kinds(FLAIR=0.95, T1=0.05))


def test_only_the_values_of_ct_are_hounsfield_units():
    assert is_in_hounsfield_units((6, 38, 29))
    assert not is_in_hounsfield_units((10, 30, 36))
    assert not is_in_hounsfield_units((60, 380, 290))


def test_the_networks_are_small_and_have_a_notice():
    files = sorted(FILE.parent.glob("*.onnx"))
    assert len(files) == 2
    assert sum(file.stat().st_size for file in files) < 10e6
    assert all(file.name in FILE.with_name("NOTICE.txt").read_text() for file in files)


def test_the_structures_have_freesurfers_names_and_need_no_numba():
    assert (STRUCTURES[10].name, STRUCTURES[49].name) == ("Left-Thalamus", "Right-Thalamus")
    assert STRUCTURES[16][:3] == ("Brain-Stem", "brainstem", 3)
    code = "import sys, napari_quorum.anatomy.structures; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
