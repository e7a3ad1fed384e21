"""Time `nq.combine` on eight 1 mm label maps beside SimpleITK's filters. Both use every core.

The maps are the default members' labels on BrainWeb, and then the same with more disputes.
"""

from functools import partial

import numpy as np
import SimpleITK as sitk
from common import BRAINWEB, paired_seconds, print_table, seconds

import napari_quorum as nq

UNDECIDED = 255


def compare(words, maps, peer, **options):
    images, outputs = [sitk.GetImageFromArray(labels) for labels in maps], {}

    def ours():
        outputs["ours"] = nq.combine(maps, **options)
        return outputs["ours"].metrics

    def theirs():
        outputs["theirs"] = getattr(sitk, peer)(images, UNDECIDED)

    if peer == "LabelVoting":
        time, peer_time = paired_seconds(ours, theirs, rounds=9)
    else:
        time, peer_time = seconds(ours, 3), seconds(theirs, 1, warm=False)
    labels = sitk.GetArrayFromImage(outputs["theirs"])
    same = (outputs["ours"].labels == labels)[(maps[0] > 0) & (labels != UNDECIDED)].mean()
    return words, f"{time:.3f}", peer, f"{peer_time:.3f}", f"{peer_time / time:.1f}", f"{same:.3%}"


def main():
    members = nq.segment(BRAINWEB, 3).members.values()
    maps, rng = [np.ascontiguousarray(m.labels) for m in members], np.random.default_rng(0)
    shape, staple = maps[0].shape, partial(compare, peer="MultiLabelSTAPLE", rule="staple")
    noisy = [np.where(rng.random(shape) < 0.7, rng.integers(0, 4, shape, "u1"), m) for m in maps]
    # One map changes its vote at each of a tenth of all voxels, and at some of those a second map.
    tenth, changed = [m.copy() for m in maps], np.flatnonzero(rng.random(shape) < 0.1)
    voters = rng.integers(0, len(maps), (2, len(changed)))
    for j, labels in enumerate(tenth):
        at = changed[(voters == j).any(axis=0)]
        labels.flat[at] = (labels.flat[at] + rng.integers(1, 4, len(at))) % 4
    print_table(
        ("nq.combine", "Seconds", "Peer", "Seconds", "Times as fast", "Same labels"),
        [
            compare("Default", maps, "LabelVoting"),
            compare("`align=False`", maps, "LabelVoting", align=False),
            compare("With a tenth of the voxels disputed", tenth, "LabelVoting"),
            staple("STAPLE", maps),
            staple("STAPLE, with 70% of the votes at random", noisy),
        ],
    )


if __name__ == "__main__":
    main()
