"""Classifiers of a user's own, in plain NumPy, and what they are handed."""

import subprocess
import sys
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_quorum as nq
from napari_quorum.core import chunks

IMAGE, TRUTH = (each.data for each in nq.samples.phantom_3d(60, noise=0.08)[:2])
INSIDE = TRUTH > 0


@dataclass(frozen=True, kw_only=True)
class KMeans(nq.Classifier):
    """Hard k-means on the local mean."""

    radius: int = nq.radius_parameter(1)

    def observe(self, patch, model):
        return nq.Features(patch.neighbour_mean(patch.x.astype(float), self.radius))

    def memberships(self, patch, seen, model, previous, depth):
        d = np.square(seen.z - model.centers[:, :, None]).sum(axis=1)
        return d == d.min(axis=0)

    def update(self, sample, seen, model, u):
        weights = u * sample.weight
        return replace(model, centers=weights @ seen.z.T / weights.sum(axis=1)[:, None])


def run(member, image=IMAGE, **options):
    members = {"before": "sfcm", "own": member, "after": "fcm"}
    return nq.segment(image, members=members, bias_correction=False, **options)


def test_its_labels_follow_its_own_equations():
    own = run(KMeans()).members["own"]
    faces = ndimage.generate_binary_structure(3, 1) * 1.0
    faces[1, 1, 1] = 0
    total, count = (ndimage.convolve(a * 1.0, faces, mode="constant") for a in (IMAGE, INSIDE))
    mean = (total / np.maximum(count, 1))[INSIDE]
    nearest = np.abs(mean - own.centers[:, None]).argmin(axis=0)
    assert (own.labels[INSIDE] == nearest + 1).mean() > 0.9999
    np.testing.assert_allclose(own.centers, np.bincount(nearest, mean) / np.bincount(nearest), 0.02)


def test_chunks_do_not_change_it(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VOXELS", 30_000)
    lazy, whole = run(KMeans(radius=2), da.from_array(IMAGE, 25)), run(KMeans(radius=2))
    np.testing.assert_array_equal(lazy.members["own"].labels, whole.members["own"].labels)
    np.testing.assert_array_equal(lazy.uncertainty, whole.uncertainty)


def test_it_is_saved_and_opens_even_without_its_class(tmp_path):
    result = run(KMeans(radius=2))
    loaded = nq.load_result(result.save(tmp_path / "run"))
    assert loaded.members["own"].classifier == KMeans(radius=2)
    elsewhere = """
import sys, napari_quorum as nq
result = nq.load_result(sys.argv[1])
print(result.subset(["own"]).save(sys.argv[2]) and result.members["own"].labels.sum())
try:
    nq.segment(result.diversity, settings=result.settings)
except ValueError as error:
    print(error)
"""
    line = [sys.executable, "-c", elsewhere, tmp_path / "run", tmp_path / "again"]
    total, refusal = subprocess.check_output(line, text=True).splitlines()
    assert int(total) == result.members["own"].labels.sum()
    assert "KMeans is not part of napari-quorum" in refusal
    assert nq.load_result(tmp_path / "again").members["own"].classifier == KMeans(radius=2)


@pytest.mark.parametrize("base", [nq.FCM, nq.SFCM, nq.MFCM, nq.FRBS])
def test_label_votes_with_what_it_returns(base):
    class Reversed(base):
        def label(self, patch, model):
            return super().label(patch, model)[::-1]

    own, plain = (
        run(kind()).members["own"].labels for kind in (Reversed, type("Same", (base,), {}))
    )
    np.testing.assert_array_equal(own, (4 - plain) * INSIDE)


def test_begin_and_update_set_the_centres():
    class Fixed(nq.FCM):
        def begin(self, sample, fcm):
            return nq.Model.at(fcm.centers / 2)

        def update(self, sample, seen, model, u):
            return model

    members = run(Fixed()).members
    np.testing.assert_allclose(members["own"].centers, members["after"].centers / 2)


def test_feedback_hands_on_the_last_memberships(monkeypatch):
    class Diffusing(KMeans):
        feedback = 2

        def observe(self, patch, model):
            return nq.Features(patch.x)

        def memberships(self, patch, seen, model, previous, depth):
            if previous is None:
                return super().memberships(patch, seen, model, None, depth)
            return (previous + patch.neighbour_mean(previous)) / 2

        def update(self, sample, seen, model, u):
            return model

    monkeypatch.setattr(chunks, "CHUNK_VOXELS", 30_000)
    result = run(Diffusing(), da.from_array(IMAGE, 25))
    u = (np.arange(1, 4).reshape(3, 1, 1, 1) == result.members["after"].labels.compute()) * 1.0
    faces = ndimage.generate_binary_structure(3, 1) * 1.0
    faces[1, 1, 1] = 0
    count = np.maximum(ndimage.convolve(INSIDE * 1.0, faces, mode="constant"), 1)
    for _ in range(2):
        u = (u + ndimage.convolve(u, faces[None], mode="constant") / count) / 2 * INSIDE
    assert np.abs(result.memberships("own") - u).mean() < 1e-5


def test_memberships_of_the_wrong_shape_are_refused():
    class Sideways(nq.FCM):
        def label(self, patch, model):
            return super().label(patch, model).T

    with pytest.raises(ValueError, match=r"must be \(classes, voxels\)"):
        run(Sideways())


@pytest.mark.parametrize("lazy", [False, True])
def test_a_covariate_reaches_the_fit_and_the_labelling(lazy):
    class Divided(nq.Classifier):
        def observe(self, patch, model):
            return nq.Features(patch.x / np.maximum(patch.covariates["coil"], 0.1))

    coil = nq.samples.smooth_gain(IMAGE.shape, 0.8, mask=INSIDE)
    given = da.from_array(coil, 31) if lazy else coil
    own = run(Divided(), IMAGE * coil, covariates={"coil": given}).members["own"]
    plain = run("fcm").members["own"]
    np.testing.assert_allclose(own.centers, plain.centers, rtol=0.02)
    assert (np.asarray(own.labels) == plain.labels).mean() > 0.99


@pytest.mark.parametrize("member", ["fcm", "mfcm", "bcfcm", "skfcm", "clic", "hmrf"])
def test_a_prior_guides_the_built_in_classifiers(member):
    image = nq.samples.add_rician_noise(IMAGE, 0.15, mask=INSIDE)
    prior = np.where(np.arange(1, 4).reshape(3, 1, 1, 1) == TRUTH, 0.9, 0.05)
    ignoring = {"after": nq.Assumptions(prior_weight=0)}
    plain, guided = (
        run(member, image),
        run(member, image, covariates={"prior": prior}, assumptions=ignoring),
    )
    before, after = ((r.members["own"].labels != TRUTH).sum() for r in (plain, guided))
    assert after < 0.6 * before
    np.testing.assert_array_equal(guided.members["after"].labels, plain.members["after"].labels)


def test_each_member_has_its_own_preparation():
    members = dict.fromkeys(["raw", "both", "filtered", "strict"], "sfcm")
    assumptions = {
        "raw": {"gain": "none", "smoothing": 0},
        "filtered": nq.Assumptions(gain="none"),
        "strict": nq.Assumptions(boundary=0.7),
    }
    mixed = nq.segment(IMAGE, members=members, assumptions=assumptions).members
    for name, options in {
        "raw": {"bias_correction": False},
        "both": {},
        "filtered": {"bias_correction": False, "denoise": True},
    }.items():
        alone = nq.segment(IMAGE, members="sfcm", **options)
        np.testing.assert_array_equal(mixed[name].labels, alone.labels)
    assert (mixed["strict"].labels <= mixed["both"].labels).mean() > 0.999
    assert (mixed["strict"].labels < mixed["both"].labels).sum() > 500
    with pytest.raises(ValueError, match="no member 'typo'"):
        nq.segment(IMAGE, assumptions={"typo": {}})
