"""Accuracy with one set of defaults, beside the peers. Every method gets the mask truth > 0."""

import argparse
import dataclasses
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import BRAINWEB, BRAINWEB_HEAD, BRAINWEB_TRUTH, DATA, cmeans, kmeans, print_table
from skimage.filters import threshold_multiotsu
from sklearn.mixture import GaussianMixture

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.classifiers import DEFAULT_MEMBERS

IBSR_SUBJECTS = ("01", "03", "04", "05", "06", "07")

ANTS = """
import sys, ants, numpy as np
given = np.load(sys.argv[1])
image, mask = (
    ants.from_numpy(given[key].astype("float32"), spacing=given["spacing"].tolist())
    for key in ("image", "mask")
)
if given["levels"]:
    convergence = {"iters": [50] * int(given["levels"]), "tol": 1e-7}
    image = ants.n4_bias_field_correction(image, mask, convergence=convergence)
found = ants.atropos(a=image, x=mask, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")
np.save(sys.argv[2], found["segmentation"].numpy())
"""


def atropos(python, n4_levels, scan, mask):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npy")
        np.savez(given, image=scan.data, mask=mask, spacing=scan.spacing, levels=n4_levels)
        subprocess.run([python, "-c", ANTS, given, found], check=True)
        return np.load(found)[mask].astype(int)


def peers(ants):
    """Functions from a scan and a mask to the in-mask labels, numbered in any way."""
    on_voxels = {
        "multi-Otsu": lambda x: np.digitize(x, threshold_multiotsu(x.astype(float))),
        "KMeans": kmeans,
        "GaussianMixture": lambda x: GaussianMixture(3, random_state=0).fit_predict(
            x[:, None] * 1.0
        ),
        "scikit-fuzzy": cmeans,
    }
    found = {name: lambda s, mask, f=f: f(s.data[mask]) for name, f in on_voxels.items()}
    if ants:
        for name, levels in {"Atropos": 0, "N4, Atropos": 4, "Two-level N4, Atropos": 2}.items():
            found[name] = lambda s, mask, levels=levels: atropos(ants, levels, s, mask)
    return found


def by_brightness(labels, voxels):
    values, labels = np.unique(labels, return_inverse=True)
    means = [voxels[labels == i].mean() for i in range(len(values))]
    return np.argsort(np.argsort(means))[labels] + 1


def scores(labels, truth):
    """Accuracy in percent, and the white matter's Dice."""
    both = np.count_nonzero((labels == 3) & (truth == 3))
    return 100 * np.mean(labels == truth), 2 * both / ((labels == 3).sum() + (truth == 3).sum())


def spoil(scan, truth, noise=0.03, gain=0.0):
    """BrainWeb with its noise raised from 3% of white matter, under a further gain."""
    inside, data = scan.data > 0, scan.data
    if gain:
        data = samples.add_gain(data, gain, mask=inside, seed=11)
    if noise > 0.03:
        sigma = scan.data[truth == 3].mean() * np.sqrt(noise**2 - 0.03**2)
        data = samples.add_rician_noise(data, sigma, mask=inside, seed=12)
    return dataclasses.replace(scan, data=data), truth


def thick_slices(scan, truth, n):
    """Each n axial slices averaged, with the truth of the middle one."""
    stop = truth.shape[2] // n * n
    data = scan.data[..., :stop].reshape(*truth.shape[:2], -1, n)
    mean = data.sum(axis=-1) / np.maximum((data > 0).sum(axis=-1), 1)
    return nq.Volume(mean, nq.Grid(mean.shape, (1.0, 1.0, float(n)))), truth[..., n // 2 : stop : n]


def strokes_from(truth, n=200):
    rng, strokes = np.random.default_rng(7), np.zeros(truth.shape, np.uint8)
    for label in (1, 2, 3):
        strokes.flat[rng.choice(np.flatnonzero(truth == label), n, replace=False)] = label
    return strokes


def score_all(scan, truth, others):
    mask = truth > 0

    def ours(**options):
        return nq.segment(scan, mask=mask, **options)

    default = ours()
    labels = {
        "**Consensus**": default.labels,
        "With 200 stroke voxels a class": ours(strokes=strokes_from(truth)).labels,
        "No gain correction": ours(bias_correction=False, denoise=True).labels,
        "No denoising": ours(denoise=False).labels,
    }
    found = {name: scores(each[mask], truth[mask]) for name, each in labels.items()}
    members = [scores(member.labels[mask], truth[mask]) for member in default.members.values()]
    found["Best member"] = np.max(members, axis=0)
    for name, peer in others.items():
        found[name] = scores(by_brightness(peer(scan, mask), scan.data[mask]), truth[mask])
    return found


def against_peers(scan, truth, ibsr, ants):
    columns = {
        f"BrainWeb {noise:.0%}": score_all(*spoil(scan, truth, noise), peers(ants))
        for noise in (0.03, 0.07)
    }
    rows = {
        name: [f"{c[name][0]:.2f}" for c in columns.values()] for name in columns["BrainWeb 3%"]
    }
    header = ["Method", *columns]
    if ibsr:
        stems = [f"{ibsr}/IBSR_{n}/IBSR_{n}" for n in IBSR_SUBJECTS]
        subjects = [
            score_all(nq.load(f"{stem}.nii.gz"), nq.load(f"{stem}_seg.nii.gz").data, peers(ants))
            for stem in stems
        ]
        header += ["IBSR", "IBSR WM Dice"]
        for name, row in rows.items():
            accuracy, dice = np.mean([subject[name] for subject in subjects], axis=0)
            row += [f"{accuracy:.1f}", f"{dice:.3f}"]
    print_table(header, [(name, *row) for name, row in rows.items()])


def harder_scans(scan, truth):
    cases = {
        **{f"{noise:.0%} noise": spoil(scan, truth, noise) for noise in (0.03, 0.05, 0.07, 0.09)},
        "A further 20% gain": spoil(scan, truth, gain=0.2),
        "A further 40% gain": spoil(scan, truth, gain=0.4),
        "9% noise and a further 40% gain": spoil(scan, truth, 0.09, 0.4),
        **{f"{n} mm slices": thick_slices(scan, truth, n) for n in (3, 5)},
    }
    rows = []
    for name, (image, labels) in cases.items():
        mask = labels > 0
        nine = nq.segment(image, mask=mask, members=[*DEFAULT_MEMBERS, "hmrf"])
        eight, nine = nine.subset(DEFAULT_MEMBERS).evaluate(labels), nine.evaluate(labels)
        best = max(member["SA"] for member in eight.members.values())
        peer = np.mean(by_brightness(kmeans(image.data[mask]), image.data[mask]) == labels[mask])
        shares = (f"{100 * share:.2f}" for share in (eight["SA"], best, peer, nine["SA"]))
        aurocs = (eight["AUROC_uncertainty"], eight["AUROC_D"], nine["AUROC_D"])
        rows.append((name, *shares, *(f"{auroc:.3f}" for auroc in aurocs)))
    header = ["BrainWeb", "Consensus", "Best member", "KMeans", "With hmrf"]
    print_table([*header, "AUROC of uncertainty", "AUROC of D", "The same with hmrf"], rows)


def other_claims(scan, truth):
    def percent(image, labels, **options):
        return f"{100 * nq.segment(image, **options).evaluate(labels)['SA']:.2f}"

    *contrasts, labels = (
        DATA / "brainweb" / f"bw_slice95_{name}.nii.gz" for name in ("t1", "t2", "pd", "truth")
    )
    row = [percent(image, labels, mask=labels) for image in (*contrasts, contrasts)]
    print_table(["BrainWeb slice", "T1", "T2", "PD", "All three"], [("Consensus", *row)])

    unbiased = {
        "2-D phantom": samples.phantom_2d(gain=0, seed=3),
        "3-D phantom": samples.phantom_3d(gain=0, seed=3),
        "Template brain": samples.brain(gain=0, seed=3),
        "The same, 9% noise": samples.brain(gain=0, noise=0.09, seed=3),
    }
    rows = [
        (
            name,
            *(
                percent(image, labels, n_classes=c, denoise=True, bias_correction=on)
                for on in (1, 0)
            ),
        )
        for name, (image, labels, c) in unbiased.items()
    ]
    print_table(["Image with no gain", "Corrected", "Not corrected"], rows)

    volumes = nq.segment(BRAINWEB_HEAD, contrast="T1").volumes
    true_ml = np.bincount(truth.ravel())[1:] * scan.grid.voxel_ml
    rows = [
        (name, f"{volume.ml:.0f}", f"{ml:.0f}", f"{volume.ml / ml - 1:+.1%}")
        for (name, volume), ml in zip(volumes.items(), true_ml, strict=True)
    ]
    print_table(['Whole head, `contrast="T1"`', "mL", "Truth", "Error"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ibsr", help="a folder with IBSR_NN/IBSR_NN.nii.gz and ..._seg.nii.gz")
    parser.add_argument("--ants", help="the Python of an environment that has antspyx")
    arguments = parser.parse_args()
    brainweb = nq.load(BRAINWEB), nq.load(BRAINWEB_TRUTH).data
    harder_scans(*brainweb)
    other_claims(*brainweb)
    against_peers(*brainweb, arguments.ibsr, arguments.ants)
