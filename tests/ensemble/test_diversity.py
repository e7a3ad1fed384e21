import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from napari_quorum.ensemble.diversity import HEALTHY, diversity_of, regions_of, theta_for


def d_of(counts, c):
    return diversity_of(np.array([counts]) / sum(counts), c)


def is_healthy(counts, c, theta):
    return regions_of(d_of(counts, c), np.array([True]), theta)[0] == HEALTHY


def splits(n, most):
    """Every way to split n votes, largest share first."""
    if n == 0:
        yield []
    for first in range(min(n, most), 0, -1):
        yield from ([first, *rest] for rest in splits(n - first, first))


@pytest.mark.parametrize(
    ("counts", "printed"), [([811, 189, 0, 0], 0.349687), ([8, 2, 0, 0], 0.360964)]
)
def test_the_examples_of_al_taie(counts, printed):
    assert d_of(counts, 4)[0] == pytest.approx(printed, abs=1e-6)


@pytest.mark.parametrize(
    ("c", "theta"), {2: 0.7015, 3: 0.4426, 4: 0.3507, 5: 0.3021, 8: 0.2338}.items()
)
def test_theta_follows_from_the_agreement(c, theta):
    assert theta_for(0.81, c) == pytest.approx(theta, abs=5e-5)


@pytest.mark.parametrize(
    ("n", "d"), {4: 0.4056, 5: 0.3610, 6: 0.3250, 7: 0.2958, 8: 0.2718}.items()
)
def test_one_dissenter_is_healthy_from_six_members_on(n, d):
    assert d_of([n - 1, 1], 4)[0] == pytest.approx(d, abs=5e-5)
    assert is_healthy([n - 1, 1], 4, 0.35) == (n >= 6)


@pytest.mark.parametrize(("c", "first"), [(2, 16), (3, 8), (5, 4), (8, 2)])
def test_a_fixed_theta_suits_only_four_classes(c, first):
    assert min(n for n in range(2, 20) if is_healthy([n - 1, 1], c, 0.35)) == first


@pytest.mark.parametrize("c", [3, 4, 8])
def test_healthy_means_over_81_per_cent_until_eleven_members(c):
    differing = [
        counts
        for n in range(2, 13)
        for counts in splits(n, n - 1)
        if is_healthy(counts, c, theta_for(0.81, c)) != (counts[0] / n > 0.81)
    ]
    assert differing == [[9, 1, 1], [10, 1, 1]]


@given(st.lists(st.integers(0, 9), min_size=2, max_size=16).filter(any))
def test_diversity_is_normalised_entropy(counts):
    d = d_of(counts, len(counts))
    assert d.dtype == np.float32
    assert d[0] == pytest.approx(entropy(counts, base=len(counts)), abs=1e-6)
    assert (d[0] == 0) == (np.count_nonzero(counts) == 1)
    assert not np.signbit(d[0])


@pytest.mark.parametrize("c", range(1, 17))
def test_an_even_split_is_exactly_one_even_with_background_votes(c):
    assert d_of([1] * max(c, 2), c) == d_of([1] * (c + 1), c) == 1


@given(st.integers(3, 40), st.integers(2, 16))
def test_exactly_the_stated_agreement_is_unhealthy(n, c):
    assert not is_healthy([n - 1, 1], c, theta_for((n - 1) / n, c))
    assert is_healthy([n, 1], c, theta_for((n - 1) / n, c))


def test_regions_on_each_side_of_theta():
    d = np.float32([0, 0, 1e-30, np.nextafter(np.float32(0.35), 0), 0.35, 1])
    assert regions_of(d, np.arange(6) > 0, 0.35).tolist() == [0, 1, 2, 2, 3, 3]
