"""The brain mask's Dice: by the atlas on heads, and by intensities on single slices."""

import numpy as np
from common import BRAINWEB_HEAD, BRAINWEB_TRUTH, DATA, print_table

import napari_quorum as nq
from napari_quorum import samples


def heads(scan, truth):
    """(title, image, spacing, contrast, reference)"""
    brain, mm = truth > 0, (1, 1, 1)
    yield "BrainWeb T1", scan, mm, "T1", brain

    sigma = 0.085 * np.median(scan[truth == 3])
    worse = samples.add_rician_noise(samples.add_gain(scan, 0.4, mask=brain), sigma)
    yield "BrainWeb, 9% noise, 40% more gain", worse, mm, "T1", brain
    thick, thick_brain = (a[..., :180].reshape(181, 217, 30, 6).mean(-1) for a in (scan, brain))
    yield "BrainWeb, 6 mm slices", thick, (1, 1, 6), "T1", thick_brain >= 0.5
    for contrast in ("T1", "T2", "PD"):
        image, reference = (
            nq.load(DATA / f"brainweb/bw_slice95_{name}.nii.gz").data
            for name in (contrast.lower(), "truth")
        )
        yield f"One BrainWeb slice, {contrast}", image, mm, contrast, reference > 0


def main():
    head, truth = nq.load(BRAINWEB_HEAD), nq.load(BRAINWEB_TRUTH).data
    rows = []
    for title, image, spacing, contrast, reference in heads(head.data, truth):
        mask = nq.brain_mask(image, spacing=spacing, contrast=contrast)
        rows.append([title, f"{2 * (mask & reference).sum() / (mask.sum() + reference.sum()):.4f}"])
    print_table(["Scan", "Dice"], rows)


if __name__ == "__main__":
    main()
