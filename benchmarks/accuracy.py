"""Plain clustering beside the peers and brain mode. Every method gets the mask truth > 0."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import DATA, cmeans, kmeans, print_table
from real_scans import dice, ibsr
from scans import brainweb
from skimage.filters import threshold_multiotsu
from sklearn.mixture import GaussianMixture

import napari_quorum as nq
from napari_quorum import samples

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
    return 100 * np.mean(labels == truth), dice(labels == 3, truth == 3)


def thick_slices(scan, truth, n):
    """Each n axial slices averaged, with the truth of the middle one."""
    stop = truth.data.shape[2] // n * n
    data = scan.data[..., :stop].reshape(*truth.data.shape[:2], -1, n)
    mean = data.sum(axis=-1) / np.maximum((data > 0).sum(axis=-1), 1)
    grid = nq.Grid(mean.shape, (1.0, 1.0, float(n)))
    return nq.Volume(mean, grid), nq.Volume(truth.data[..., n // 2 : stop : n], grid)


def strokes_from(truth, n=200):
    rng, strokes = np.random.default_rng(7), np.zeros(truth.shape, np.uint8)
    for label in (1, 2, 3):
        strokes.flat[rng.choice(np.flatnonzero(truth == label), n, replace=False)] = label
    return strokes


def score_all(scan, truth, others):
    mask = truth > 0

    def ours(contrast=None, **options):
        return nq.segment(scan, mask=mask, contrast=contrast, **options)

    default = ours()
    labels = {
        "**Brain mode**": ours("T1").labels,
        "**Plain clustering**": default.labels,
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


def against_peers(ants):
    scans = {f"BrainWeb {noise}%": brainweb(noise) for noise in (3, 7)}
    columns = {k: score_all(scan, truth.data, peers(ants)) for k, (scan, truth) in scans.items()}
    rows = {
        name: [f"{c[name][0]:.2f}" for c in columns.values()] for name in columns["BrainWeb 3%"]
    }
    subjects = [score_all(subject.scan, subject.tissues, peers(ants)) for subject in ibsr()]
    for name, row in rows.items():
        accuracy, overlap = np.mean([subject[name] for subject in subjects], axis=0)
        row[:0] = f"{accuracy:.1f}", f"{overlap:.3f}"
    header = ["Method", "IBSR", "IBSR WM Dice", *columns]
    print_table(header, [(name, *row) for name, row in rows.items()])


def harder_scans():
    cases = {
        **{f"{noise}% noise": brainweb(noise) for noise in (3, 5, 7, 9)},
        **{f"A further {gain}% gain": brainweb(gain=gain) for gain in (20, 40)},
        "9% noise and a further 40% gain": brainweb(9, 40),
        **{f"{n} mm slices": thick_slices(*brainweb(), n) for n in (3, 5)},
    }
    rows = []
    for name, (image, truth) in cases.items():
        labels = truth.data
        mask = labels > 0
        ours = nq.segment(image, 3, mask=mask).evaluate(labels)
        best = max(member["SA"] for member in ours.members.values())
        peer = np.mean(by_brightness(kmeans(image.data[mask]), image.data[mask]) == labels[mask])
        shares = (f"{100 * share:.2f}" for share in (ours["SA"], best, peer))
        rows.append((name, *shares, f"{ours['AUROC_uncertainty']:.3f}"))
    print_table(["BrainWeb", "Consensus", "Best member", "KMeans", "AUROC of uncertainty"], rows)


def other_claims():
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ants", help="the Python of an environment that has antspyx")
    arguments = parser.parse_args()
    harder_scans()
    other_claims()
    against_peers(arguments.ants)
