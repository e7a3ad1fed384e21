"""Whether the ensemble disagrees where it is wrong, for the question "white matter or not".

Every voxel that the truth or the result labels is scored.
"""

import numpy as np
from common import BRAINWEB, BRAINWEB_TRUTH, DATA, print_table
from real_scans import by_group, dice, freesurfer, ibsr, miccai
from sklearn.metrics import roc_auc_score

import napari_quorum as nq

WM = 3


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
