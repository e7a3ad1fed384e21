import numpy as np
import pytest

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.classifiers import CLASSIFIERS


@pytest.fixture(scope="module")
def brain():
    made = samples.brain(2)
    return made.image, made.truth.data, nq.segment(made.image).labels


def paint(truth, classes=(1, 2, 3), where=True, n=200):
    rng, strokes = np.random.default_rng(0), np.zeros(truth.shape, np.uint8)
    for label in classes:
        strokes.flat[rng.choice(np.flatnonzero((truth == label) & where), n)] = label
    return strokes


def accuracy(labels, truth):
    return (labels == truth)[truth > 0].mean()


def test_class_numbers_are_the_users_for_every_member(brain):
    image, truth, _ = brain
    theirs = np.array([0, 3, 1, 2])[truth]
    strokes = paint(theirs)
    result = nq.segment(image, strokes=strokes, members=list(CLASSIFIERS))
    for member in result.members.values():
        assert accuracy(member.labels, theirs) > 0.9
        assert member.centers.argsort().tolist() == [2, 0, 1]
        np.testing.assert_array_equal(member.labels[strokes > 0], strokes[strokes > 0])


def test_strokes_move_a_boundary(brain):
    image, truth, unguided = brain
    # A lab for which only the darkest third of the CSF is CSF.
    darkest = np.quantile(image.data[truth == 1], 1 / 3)
    theirs = np.where((truth == 1) & (image.data > darkest), 2, truth)
    guided = nq.segment(image, strokes=paint(theirs), denoise=False).labels
    assert accuracy(guided, theirs) > accuracy(unguided, theirs) + 0.03


@pytest.mark.parametrize("classes", [(1,), (2,), (3,), (1, 3)])
def test_unpainted_classes_are_still_found(brain, classes):
    image, truth, unguided = brain
    guided = nq.segment(image, strokes=paint(truth, classes)).labels
    assert accuracy(guided, truth) > accuracy(unguided, truth) - 0.005


def test_painting_only_the_errors_does_not_drag_the_classes(brain):
    image, truth, unguided = brain
    guided = nq.segment(image, strokes=paint(truth, where=unguided != truth)).labels
    assert accuracy(guided, truth) > accuracy(unguided, truth) - 0.005


def test_a_rare_bright_class_gets_its_own_centre(brain):
    image, truth, _ = brain
    data, theirs = image.data.copy(), truth.copy()
    for spot in (np.s_[40:45, 50:55, 50:55], np.s_[55:60, 60:65, 50:55]):
        data[spot] = 1.6 * data[truth == 3].mean()
        theirs[spot] = 4
    strokes = np.zeros_like(theirs)
    strokes[42, 51:54, 51:54] = 4
    guided = nq.segment(nq.Volume(data, image.grid), 4, strokes=strokes).labels
    assert accuracy(guided, theirs) > 0.96
    assert (guided[55:60, 60:65, 50:55] == 4).mean() > 0.8
    assert (guided == 4).sum() < 300


def test_no_strokes_is_no_guidance(brain):
    image, truth, unguided = brain
    np.testing.assert_array_equal(nq.segment(image, strokes=truth == 0).labels, unguided)


def test_tissue_names_follow_the_users_numbers(brain):
    image, truth, _ = brain
    result = nq.segment(image, strokes=paint(np.array([0, 3, 1, 2])[truth]), contrast="T1")
    assert result.class_names == ("GM", "WM", "CSF")


def test_painting_on_does_not_change_a_result(brain):
    image, truth, _ = brain
    mask, strokes = truth > 0, paint(truth)
    result = nq.segment(image, mask=mask, strokes=strokes)
    before = result.memberships("sfcm")
    mask[:40], strokes[50] = False, 1
    np.testing.assert_array_equal(result.memberships("sfcm"), before)
