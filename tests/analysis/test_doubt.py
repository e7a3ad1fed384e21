"""The members' doubt about the anatomy: its map, its places and the range of each volume."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage, stats

import napari_quorum as nq
from napari_quorum.analysis.dissent import GrossDissent

SCAN, TRUTH, _ = nq.samples.brain(2)


@pytest.fixture(scope="module")
def result():
    return nq.segment(SCAN)


@pytest.fixture(scope="module")
def votes(result):
    return np.array([result.member_structures(name) for name in result.members])


def in_brain(codes):
    return np.where(codes == 24, 0, codes)


def test_structure_diversity_is_the_entropy_of_the_members_structures(result, votes):
    differ = np.ptp(in_brain(votes), axis=0) > 0
    counts = (np.unique(column, return_counts=True)[1] for column in in_brain(votes)[:, differ].T)
    expected = np.minimum([stats.entropy(own, base=4) for own in counts], 1)
    np.testing.assert_allclose(result.structure_diversity[differ], expected, atol=1e-6)
    assert not result.structure_diversity[~differ].any()
    assert (differ & (result.diversity == 0)).sum() > 500  # They agree on the tissue only.
    assert not result.subset("sfcm").structure_diversity.any()
    assert nq.segment(SCAN, 3, members="fcm").structure_diversity is None


def test_a_structure_ranges_over_the_members_volumes(result, votes):
    for name, code in {"Left-Hippocampus": 17, "Right-Putamen": 51, "CSF": 24}.items():
        size = result.structure_volumes[name]
        own = [size.voxels, *(votes == code).sum(axis=(1, 2, 3))]
        assert (size.low_ml, size.high_ml) == pytest.approx((min(own) * 0.008, max(own) * 0.008))
    anywhere = (votes == 17).any(axis=0)
    size = result.correct_structures(17 * anywhere, 0).structure_volumes["Left-Hippocampus"]
    assert size.low_ml == size.ml == size.high_ml == pytest.approx(anywhere.sum() * 0.008)


@pytest.fixture(scope="module")
def spreads_and_errors(result):
    """Here the truth of a structure is its volume in the clean scan."""
    spreads, errors = [], []
    for noise, blur in ((0.03, 0), (0.08, 0.7), (0.12, (2, 0, 0))):
        blurred = ndimage.gaussian_filter(SCAN.data, blur)
        voxels = nq.samples.add_rician_noise(blurred, noise * blurred.max(), mask=SCAN.data > 0)
        sizes = nq.segment(replace(SCAN, data=voxels * (SCAN.data > 0))).structure_volumes
        for name, clean in result.structure_volumes.items():
            if clean.ml > 0.3:
                spreads.append((sizes[name].high_ml - sizes[name].low_ml) / clean.ml)
                errors.append(abs(sizes[name].ml / clean.ml - 1))
    return spreads, errors


def test_the_ranges_rank_the_errors(spreads_and_errors):
    assert stats.spearmanr(*spreads_and_errors).statistic > 0.4


def test_a_wide_range_goes_with_a_large_error(spreads_and_errors):
    spreads, errors = spreads_and_errors
    narrow, wide = np.array_split(np.take(errors, np.argsort(spreads)), 2)
    assert wide.mean() > 2 * narrow.mean()


def test_gross_dissent_is_where_a_member_lacks_the_structure_in_all_neighbours(result, votes):
    consensus, expected = in_brain(result.structures), np.zeros(votes.shape, bool)
    for code in np.unique(consensus):
        is_near = ndimage.maximum_filter(in_brain(votes) == code, (1, 3, 3, 3))
        expected |= (consensus == code) & ~is_near
    found = GrossDissent.of(result).in_box(tuple(slice(0, n) for n in consensus.shape))
    assert expected.sum() > 100
    np.testing.assert_array_equal(found > 0, expected)


def with_votes(result, where, label, names):
    members = dict(result.members)
    for name in names:
        labels = np.where(where, np.uint8(label), members[name].labels)
        members[name] = replace(members[name], labels=labels)
    return replace(result, fitted=None).with_members(members)


def test_doubt_on_one_side_outranks_more_doubt_that_both_sides_share(result):
    putamina = ndimage.binary_erosion(np.isin(result.structures, (12, 51)))
    hippocampus = ndimage.binary_erosion(result.structures == 17)
    assert putamina.sum() > 2 * hippocampus.sum() > 100
    grown = ndimage.binary_dilation(putamina | hippocampus, np.ones((3, 3, 3)))
    first = with_votes(result, grown, 3, ["mfcm", "clic"]).places()[0]
    assert first.name == first.answers[0] == "left hippocampus"
    assert first.rival in ("mfcm", "clic")


def test_taking_an_answer_changes_only_the_place_and_can_be_taken_back(result):
    for place in result.places(4):
        taken, where = result.take(place), np.zeros(SCAN.data.shape, bool)
        where[place.box] = place.mask
        expected = np.where(where, result.member_structures(place.rival), result.structures)
        np.testing.assert_array_equal(taken.structures, expected)
        assert not any(where[each.voxel] for each in taken.places())
        np.testing.assert_array_equal(taken.with_corrections(None).structures, result.structures)


def test_a_mark_of_a_structure_spreads_only_in_the_structure_that_it_replaces(result):
    marks, depth = (
        np.zeros_like(result.labels),
        ndimage.distance_transform_edt(result.structures == 10),
    )
    z, y, x = np.unravel_index(depth.argmax(), depth.shape)
    marks[z, y - 1 : y + 2, x - 1 : x + 2] = 17
    changed = result.correct_structures(marks).structures != result.structures
    assert changed.sum() > 2 * 9
    assert (result.structures[changed] == 10).all()
    with pytest.raises(ValueError, match=r"hold the value 1\. Use these codes"):
        result.correct_structures(marks > 0)


def test_the_doubt_is_the_same_when_saved_chunked_or_stored_in_another_order(result, out):
    places = [(place.mm, place.voxels, place.answers) for place in result.places(5)]
    lazy = nq.segment(replace(SCAN, data=da.from_array(SCAN.data, 50)))
    for other in (nq.load_result(result.save(out)), nq.load_result(lazy.save(out.with_name("z")))):
        np.testing.assert_array_equal(other.structure_diversity, result.structure_diversity)
        fewer = [each.subset(["sfcm", "frbs"]).structure_diversity for each in (other, result)]
        np.testing.assert_array_equal(*fewer)
        assert [(p.mm, p.voxels, p.answers) for p in other.places(5)] == places
        sizes = (each.structure_volumes["Left-Amygdala"] for each in (other, result))
        assert next(sizes) == pytest.approx(next(sizes))
    affine = SCAN.affine[:, [2, 0, 1, 3]] @ [[-1, 0, 0, 0], *np.eye(4)[1:]]
    voxels = SCAN.data.transpose(2, 0, 1)[::-1]
    turned = nq.segment(nq.Volume(voxels, nq.Grid(voxels.shape, (2, 2, 2), affine)))
    expected = result.structure_diversity.transpose(2, 0, 1)[::-1]
    np.testing.assert_array_equal(turned.structure_diversity, expected)
    place = turned.places()[0]
    np.testing.assert_array_equal(
        turned.take(place).structures[place.box][place.mask],
        turned.member_structures(place.rival)[place.box][place.mask],
    )
