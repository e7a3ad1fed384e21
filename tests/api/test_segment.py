"""What a run gives: accuracy, the gain, the filter, rules on memberships, reports and progress."""

import json
from dataclasses import astuple

import numpy as np
import pytest
from scipy import ndimage, special

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.classifiers import CLASSIFIERS


@pytest.fixture(scope="module")
def phantom():
    return samples.phantom_3d(40, noise=0.07)


@pytest.fixture(scope="module")
def result(phantom):
    return nq.segment(phantom.image, members=["fcm", "pfcm", "pcm", "sfcm", "clic", "hmrf"])


def accuracy(made, **options):
    return nq.segment(made.image, made.n_classes, **options).evaluate(made.truth)["SA"]


@pytest.mark.parametrize(("noise", "least"), [(0.03, 0.968), (0.07, 0.948)])
def test_brainweb(data, noise, least):
    image = nq.load(data / "brainweb/bw_pn3_rf20_t1_brain.nii.gz").data
    truth = nq.load(data / "brainweb/bw_truth.nii.gz").data
    added = image[truth == 3].mean() * np.sqrt(noise**2 - 0.03**2)
    image = samples.add_rician_noise(image, added, mask=image > 0, seed=5)
    scores = nq.segment(image, spacing=(1, 1, 1)).evaluate(truth, score_background=False)
    assert scores["SA"] >= least
    assert scores["SA"] >= max(member["SA"] for member in scores.members.values()) - 0.003


def test_three_contrasts_are_as_good_as_the_best(data):
    *scans, truth = (data / f"brainweb/bw_slice95_{k}.nii.gz" for k in ("t1", "t2", "pd", "truth"))
    alone = [nq.segment(scan, mask=truth).evaluate(truth)["SA"] for scan in scans]
    assert nq.segment(scans, mask=truth).evaluate(truth)["SA"] >= max(alone)


def test_each_channel_has_its_own_scale_and_gain():
    truth = samples.phantom_3d(48).truth.data
    inside, rng = truth > 0, np.random.default_rng(0)
    gains = [samples.smooth_gain(truth.shape, 0.3, mask=inside, seed=seed) for seed in (1, 2)]
    # Each channel alone confuses two of the classes.
    levels = np.array([[0, 0.4, 0.9, 0.9], [0, 900, 900, 400]])
    noisy = levels[:, truth] * gains * (1 + 0.03 * rng.standard_normal((2, *truth.shape)))
    result = nq.segment(noisy, channel_axis=0, spacing=(4, 4, 4), members=list(CLASSIFIERS))
    assert result.evaluate(truth)["SA"] > 0.99
    assert result.members["fcm"].centers.shape == (3, 2)
    for found, gain in zip(result.gain_field(), gains, strict=True):
        assert np.corrcoef(found[inside], gain[inside])[0, 1] > 0.95


def test_the_gain_is_found_and_removed():
    made = samples.phantom_3d(gain=0)
    inside = made.truth.data > 0
    gain = samples.smooth_gain(inside.shape, 0.4, mask=inside, seed=3)
    image = nq.Volume(made.image.data * gain, made.image.grid)
    result = nq.segment(image)
    assert np.corrcoef(result.gain_field()[inside], gain[inside])[0, 1] > 0.9
    np.testing.assert_allclose(
        result.corrected_image() * result.gain_field(), image.data, rtol=1e-5
    )
    uncorrected = nq.segment(image, bias_correction=False, denoise=True)
    assert result.evaluate(made.truth)["SA"] > uncorrected.evaluate(made.truth)["SA"] + 0.005


@pytest.mark.parametrize(
    "make",
    [
        lambda: samples.phantom_2d(gain=0),
        lambda: samples.phantom_2d(700, gain=0),
        lambda: samples.phantom_3d(32, gain=0),
        lambda: samples.phantom_3d(gain=0, noise=0.12),
        lambda: samples.brain(3, gain=0),
    ],
)
def test_the_gain_correction_is_harmless_without_a_gain(make):
    made = make()
    assert accuracy(made) >= accuracy(made, bias_correction=False, denoise=True) - 0.003


def test_denoising_follows_the_noise():
    made = samples.phantom_3d(noise=0.1, gain=0)
    assert accuracy(made, members="fcm") > accuracy(made, members="fcm", denoise=False) + 0.05
    clean = np.array([0, 10, 20, 200])[made.truth.data]
    np.testing.assert_array_equal(nq.segment(clean, members="fcm").labels, made.truth.data)


@pytest.mark.parametrize("shape", [(200, 200), (60, 60, 60)])
def test_the_filter_follows_its_equation(shape):
    rng = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(rng.standard_normal(shape), 3) > 0
    image, mask = 50 + 50 * truth + rng.normal(0, 6, shape), rng.random(shape) > 0.1
    result = nq.segment(image, 2, mask=mask, members="fcm", bias_correction=False, denoise=True)
    preparation = result.fitted.members["fcm"].preparation
    scale, (offsets, (weights,), (edges,)) = (
        preparation.correction.scale,
        astuple(preparation.filter),
    )
    x, offsets = image / scale, offsets[:, np.argsort(result.fitted.image.frame.order)]
    z = x.copy()
    for offset, weight, edge in zip(offsets[:, -len(shape) :], weights, edges, strict=True):
        for step in (offset, -offset):
            delta = (ndimage.shift(x, step, order=0) - x) * ndimage.shift(mask, step, order=0)
            z += weight * delta / (1 + (delta / edge) ** 2)
    d = np.square(z * scale - result.members["fcm"].centers.reshape(2, *[1] * len(shape)))
    np.testing.assert_allclose(
        result.memberships("fcm")[0][mask], (d[1] / d.sum(0))[mask], atol=1e-4
    )
    within = mask & ndimage.binary_erosion(truth, iterations=2)
    assert np.std((z * scale)[within]) < 0.9 * np.std(image[within])


def test_uncertainty_is_the_entropy_of_mean_memberships(result):
    mean = np.mean([result.memberships(name) for name in result.members], axis=0)
    np.testing.assert_allclose(result.uncertainty, special.entr(mean).sum(0) / np.log(3), atol=1e-5)


@pytest.mark.parametrize("rule", ["sum", "product", "max", "min", "median"])
def test_rules_on_memberships(result, rule):
    memberships = np.array([result.memberships(name) for name in result.members], float)
    support = getattr(np, rule.replace("product", "prod"))(memberships, axis=0)
    combined = result.with_rule(rule)
    expected = (support.argmax(axis=0) + 1) * (result.labels > 0)
    assert np.count_nonzero(combined.labels != expected) <= 1  # a tie within rounding
    np.testing.assert_array_equal(combined.diversity, result.diversity)
    assert [v.voxels for v in combined.volumes.values()] == np.bincount(combined.labels.ravel())[
        1:
    ].tolist()


def test_typicalities(result):
    t = result.typicalities("pcm")[:, result.labels > 0]
    np.testing.assert_allclose(
        t / t.sum(0), result.memberships("pcm")[:, result.labels > 0], atol=1e-5
    )
    with pytest.raises(ValueError, match="no typicalities"):
        result.typicalities("fcm")


def test_a_label_map_votes_with_the_classifiers(phantom):
    truth = phantom.truth.data
    members = {"rater": np.array([0, 30, 10, 20])[truth], "a": "fcm", "b": nq.FCM(m=3)}
    result = nq.segment(phantom.image, members=members, rule="weighted", weights=[3, 1, 1])
    assert list(result.members) == ["rater", "a", "b"]
    np.testing.assert_array_equal(result.labels, truth)
    crisp = np.arange(1, 4).reshape(3, 1, 1, 1) == truth
    mean = (crisp + result.memberships("a") + result.memberships("b")) / 3
    np.testing.assert_allclose(result.uncertainty, special.entr(mean).sum(0) / np.log(3), atol=1e-5)
    np.testing.assert_array_equal(
        result.with_rule("sum").labels, (mean.argmax(0) + 1) * (truth > 0)
    )


def test_a_classifier_may_vote_twice(phantom):
    result = nq.segment(phantom.image, members=["sfcm", nq.SFCM(q=3)])
    assert list(result.members) == ["sfcm", "sfcm_2"]
    assert result.metrics["DA"] > 0
    restored = nq.Settings.from_dict(json.loads(json.dumps(result.settings.to_dict())))
    assert restored == result.settings


def test_merged_and_empty_classes_are_flagged():
    image = np.random.default_rng(0).normal(100, 20, (80, 80))
    result = nq.segment(image, members=["fcm", nq.PCM(k=30)], bias_correction=False)
    assert result.members["fcm"].flags == ()
    assert result.members["fcm"].stop_reason == "converged"
    assert "the centres of classes 1 and 2 merged" in result.members["pcm"].flags
    for member in nq.segment(image, members=[nq.HMRF(beta=20), nq.PCM(k=30)]).members.values():
        empty = [f"class {i} is empty" for i in (1, 2, 3) if not (member.labels == i).any()]
        assert [flag for flag in member.flags if "empty" in flag] == empty


@pytest.mark.parametrize(("contrast", "names"), [("T1", "CSF GM WM"), ("t2", "WM GM CSF")])
def test_outside_brain_mode_a_contrast_names_the_tissues_by_brightness(contrast, names):
    image = samples.brain(3).image.data[..., 30]
    result = nq.segment(image, spacing=(3, 3), mask=image > 0, contrast=contrast)
    assert result.class_names == ("CSF", "GM", "WM")
    dark_to_bright = np.argsort([image[result.labels == label].mean() for label in (1, 2, 3)])
    assert [result.class_names[i] for i in dark_to_bright] == names.split()
    assert result.structures is None
    assert "Brain mode was not used" in result.notes[0]


def test_a_slice_with_no_csf_is_noted():
    image, truth = (each.data[..., 30] for each in samples.brain(3)[:2])
    assert "bright for CSF" not in str(nq.segment(image, mask=truth > 0, contrast="T1").notes)
    assert "bright for CSF" in nq.segment(image, mask=truth > 1, contrast="T1").notes[-1]


def test_fractions_follow_their_equation(phantom):
    result = nq.segment(phantom.image, members="fcm", bias_correction=False)
    inside, centers = result.labels > 0, result.members["fcm"].centers
    f = np.array([np.interp(phantom.image.data, centers, row) for row in np.eye(3)]) * inside
    faces = ndimage.generate_binary_structure(3, 1) * 1.0
    count = np.maximum(ndimage.convolve(inside * 1.0, faces, mode="constant"), 1)
    mean = np.array([ndimage.convolve(row, faces, mode="constant") for row in f]) / count
    expected = ((0.7 * f + 0.3 * mean) * np.sqrt(mean))[:, inside]
    np.testing.assert_allclose(result.fractions[:, inside], expected / expected.sum(0), atol=1e-3)
    assert result.fractions.dtype == np.float32
    assert not result.fractions[:, ~inside].any()
    for name, ml in result.fraction_volumes.items():
        assert ml == pytest.approx(result.volumes[name].ml, rel=0.1)


def test_fractions_on_brainweb(data):
    result = nq.segment(data / "brainweb/bw_pn3_rf20_t1_brain.nii.gz", 3)
    truth = nq.load(data / "brainweb/bw_fractions_every_2nd.nii.gz").data[..., 1] / 255
    scored = nq.load(data / "brainweb/bw_truth.nii.gz").data > 0
    errors = (result.fractions[1, ::2, ::2, ::2] - truth)[scored[::2, ::2, ::2]]
    assert np.sqrt(np.mean(errors**2)) <= 0.09


def test_progress_rises_and_can_cancel(phantom):
    seen = []
    nq.segment(phantom.image, progress=lambda stage, share: seen.append(share))
    assert len(seen) > 8
    assert seen == sorted(seen)

    def cancel(stage, share):
        if stage == "Labelling":
            raise KeyError(stage)

    with pytest.raises(KeyError, match="Labelling"):
        nq.segment(samples.phantom_3d().image, progress=cancel)
