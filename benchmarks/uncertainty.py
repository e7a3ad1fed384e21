"""Whether the ensemble disagrees where it is wrong, for the question "white matter or not".

Every voxel that the truth or the result labels is scored.
"""

import numpy as np
from common import BRAINWEB, BRAINWEB_TRUTH, DATA, print_table
from real_scans import by_group, dice, freesurfer, ibsr, miccai
from sklearn.metrics import roc_auc_score

import napari_quorum as nq

WM = 3


def errors_in_ball(errors, scored, voxel, radii):
    ends = zip(voxel, radii, errors.shape, strict=True)
    box = tuple(slice(max(int(at - r), 0), min(int(at + r) + 1, n)) for at, r, n in ends)
    away = sum(
        np.square((g - at) / r) for g, at, r in zip(np.ogrid[box], voxel, radii, strict=True)
    )
    return np.count_nonzero(errors[box] & scored[box] & (away <= 1))


def places_against_chance(result, errors, scored):
    """The errors in the ten top places, over those in random balls as large.

    Then the same for balls around the places, which take in their undisputed voxels too.
    """
    rng, voxels, held, around, usual = np.random.default_rng(0), np.argwhere(scored), 0, 0, 0
    for place in result.places(10):
        radii = np.cbrt(750 / np.pi * place.ml) / np.array(result.grid.spacing)
        held += np.count_nonzero((errors & scored)[place.box][place.mask])
        around += errors_in_ball(errors, scored, place.voxel, radii)
        usual += np.mean(
            [errors_in_ball(errors, scored, at, radii) for at in rng.choice(voxels, 50)]
        )
    return held / usual, around / usual


def corrected(result, truth):
    """Sixty right marks in the largest error: the voxels that they put right, and wrong."""
    from scipy import ndimage

    wrong = (result.labels == WM) & (truth == 2)
    # The largest thick one, with its thin rim.
    parts = ndimage.label(ndimage.uniform_filter(wrong * 1.0, 3) > 0.4)[0] * wrong
    largest = np.flatnonzero(parts == np.bincount(parts[parts > 0]).argmax())
    marks = np.zeros(truth.shape, np.uint8)
    marks.flat[np.random.default_rng(0).choice(largest, 60, replace=False)] = 2
    labels = result.correct(marks).labels
    changed = (labels != result.labels) & (truth > 0)
    return (labels == truth)[changed].sum(), (labels != truth)[changed].sum()


def figures(subject, **options):
    result = nq.segment(subject.scan, **options)
    scored = (subject.tissues > 0) | (result.labels > 0)
    everywhere = (result.labels == WM) != (subject.tissues == WM)
    truth, errors = subject.tissues[scored] == WM, everywhere[scored]
    votes = np.array([member.labels[scored] == WM for member in result.members.values()])
    split, share = votes.any(axis=0) & ~votes.all(axis=0), result.fractions[WM - 1][scored]
    members, vote = [dice(own, truth) for own in votes], dice(result.labels[scored] == WM, truth)
    volume, true_ml = list(result.volumes.values())[WM - 1], truth.sum() * result.grid.voxel_ml
    return (
        split[errors].mean(),
        split.mean(),
        roc_auc_score(errors[::5], np.minimum(share, 1 - share)[::5]),
        vote,
        max(members),
        min(members),
        volume.low_ml <= true_ml <= volume.high_ml,
        (volume.high_ml - volume.low_ml) / true_ml,
        *places_against_chance(result, everywhere, scored),
        *corrected(result, subject.tissues),
    )


ROWS = {
    "Errors that lie where the members split": "{:.0%}",
    "Share of the voxels where they split": "{:.1%}",
    "AUROC of min(f, 1 − f), f being WM's fraction": "{:.3f}",
    "The vote's Dice": "{:.3f}",
    "Each scan's best member's": "{:.3f}",
    "Each scan's worst member's": "{:.3f}",
    "Scans whose true volume lies in the range": "{:.0%}",
    "Width of that range": "{:.0%}",
    "Errors in the ten top places, over those in random ones as large": "{:.1f}",
    "The same for balls around them": "{:.1f}",
    "Voxels that sixty marks put right": "{:.0f}",
    "Voxels that they put wrong": "{:.0f}",
}


def fraction_error(**options):
    truth = nq.load(DATA / "brainweb" / "bw_fractions_every_2nd.nii.gz").data[..., 1] / 255
    errors = nq.segment(BRAINWEB, **options).fractions[1, ::2, ::2, ::2] - truth
    return np.sqrt(np.mean(errors[nq.load(BRAINWEB_TRUTH).data[::2, ::2, ::2] > 0] ** 2))


def main():
    columns = {
        **by_group({"MICCAI": miccai, "FreeSurfer": freesurfer, "IBSR": ibsr}, figures),
        **by_group({"IBSR, plain clustering": ibsr}, lambda one: figures(one, contrast=None)),
    }
    means = np.transpose([np.mean(column, axis=0) for column in columns.values()])
    rows = [
        (words, *map(form.format, row))
        for (words, form), row in zip(ROWS.items(), means, strict=True)
    ]
    print_table(["", *columns], rows)
    print(
        f"RMSE of GM's fraction on BrainWeb, plain clustering: {fraction_error(contrast=None):.3f}"
    )


if __name__ == "__main__":
    main()
