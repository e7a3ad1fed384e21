"""The kernel that gives Lesion its share, against its equation."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_quorum.kernels.lanes import WIDTH
from napari_quorum.kernels.memberships import split_off_lesion


@given(st.integers(1, 3), st.sampled_from([0, 0.25]), st.integers(0, 100))
def test_the_share_follows_its_equation(n_channels, weight, seed):
    rng, n = np.random.default_rng(seed), 4 * WIDTH
    prior, z, before = (rng.random((rows, n), np.float32) for rows in (1, n_channels, 4))
    prior[0, :2], inside = (0, 1), np.float32(rng.random(n) > 0.2)
    u = np.ascontiguousarray(rng.dirichlet([1, 1, 1], n).T * inside, np.float32)
    channels = rng.normal(0, 2, (n_channels, 3)).astype(np.float32)
    constants, out = np.float32([1.3, 0.7, -2, 3, 2, 2.5]), before.copy()
    groups = np.arange(0, n, WIDTH)
    split_off_lesion(groups, inside, prior, z, channels, constants, u, np.float32(weight), out)

    white, up, down = channels.T[..., None]
    evidence = (np.maximum(up * (z - white), down * (z - white)).sum(axis=0) - 0.7).clip(-2, 3)
    odds = 1.3 * np.log((prior[0] + 1e-4) / (1.01 - prior[0])) + evidence - 2 * u[0]
    share = (0.5 + odds / 5).clip(0, 1) * inside
    expected = np.vstack([u * (1 - share), share])
    np.testing.assert_allclose(out, before + weight * expected if weight else expected, atol=1e-3)
