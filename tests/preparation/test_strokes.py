import numpy as np
import pytest

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.classifiers import CLASSIFIERS


@pytest.fixture(scope="module")
def brain():
    made = samples.brain(2)
    image = nq.Volume(made.image.data, nq.Grid(made.image.data.shape))  # for plain clustering
    return image, made.truth.data, nq.segment(image).labels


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


def test_named_tissues_keep_their_numbers_outside_brain_mode_too(brain):
    image, truth, _ = brain
    slab, strokes = image.data[..., 40:46], paint(np.array([0, 3, 1, 2])[truth[..., 40:46]])
    with pytest.raises(ValueError, match="paint 1 for CSF"):
        nq.segment(slab, spacing=(2, 2, 2), mask=slab > 0, strokes=strokes, contrast="T1")


def test_numbers_of_ones_own_rule_out_brain_mode():
    image, truth, _ = samples.brain(3)
    theirs = np.array([0, 3, 1, 2])[truth.data]
    result = nq.segment(image, strokes=paint(theirs))
    assert result.contrast is None
    assert accuracy(result.labels, theirs) > 0.9
    with pytest.raises(ValueError, match="paint 1 for CSF"):
        nq.segment(image, strokes=paint(theirs), contrast="T1")


@pytest.mark.parametrize("contrast", [None, "T1"])
@pytest.mark.parametrize(("n", "level"), [(60, 0.9), (10, 0.97), (400, 0.88)])
def test_strokes_on_deep_grey_matter_change_nothing_else(contrast, n, level):
    image, truth, _ = samples.brain(2)
    deep = np.zeros(truth.data.shape, bool)
    deep[38:60, 50:68, 34:44] = truth.data[38:60, 50:68, 34:44] == 2
    image = nq.Volume(np.where(deep, image.data * level / 0.7, image.data), image.grid)
    strokes = paint(truth.data, [2], deep, n)
    before, after = (
        nq.segment(image, contrast=contrast, strokes=s).labels for s in (None, strokes)
    )
    np.testing.assert_array_equal(after, np.where(strokes, 2, before))


def test_the_brightest_lesion_voxels_give_a_class_of_the_lesions_size(data):
    flair = nq.load(data / "scans/ms_patient07/flair.nii.gz")
    lesions = nq.load(data / "scans/ms_patient07/lesions.nii.gz").data > 0
    for n in (40, 130, 500):
        strokes = np.zeros(lesions.shape, np.uint8)
        strokes.flat[np.argsort(-(flair.data * lesions).ravel())[:n]] = 4
        found = nq.segment(flair, 4, strokes=strokes).volumes["class 4"].voxels
        assert 0.5 < found / lesions.sum() < 2


def test_painting_on_does_not_change_a_result(brain):
    image, truth, _ = brain
    mask, strokes = truth > 0, paint(truth)
    result = nq.segment(image, mask=mask, strokes=strokes)
    before = result.memberships("sfcm")
    mask[:40], strokes[50] = False, 1
    np.testing.assert_array_equal(result.memberships("sfcm"), before)
