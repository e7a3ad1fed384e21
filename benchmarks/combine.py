"""Time `nq.combine` on eight 1 mm label maps beside SimpleITK's filters.

The maps are the default members' labels on BrainWeb. Both sides use every core.
"""

import numpy as np
import SimpleITK as sitk
from common import BRAINWEB, print_table, seconds

import napari_quorum as nq
from napari_quorum.classifiers import DEFAULT_MEMBERS

UNDECIDED = 255


def main():
    members = nq.segment(BRAINWEB, members=DEFAULT_MEMBERS[:8]).members
    maps = [np.ascontiguousarray(member.labels) for member in members.values()]
    images = [sitk.GetImageFromArray(labels) for labels in maps]
    inside = maps[0] > 0

    def ours(**options):
        result = nq.combine(maps, **options)
        return result.labels, result.metrics

    def timed(function, repeats):
        outputs = []
        time = seconds(lambda: outputs.append(function()), repeats, warm=False)
        return time, sitk.GetArrayFromImage(outputs[-1])

    peers = {
        "LabelVoting": timed(lambda: sitk.LabelVoting(images, UNDECIDED), 7),
        "MultiLabelSTAPLE": timed(lambda: sitk.MultiLabelSTAPLE(images, UNDECIDED), 1),
    }
    rows = []
    for call, peer, target in (
        ({"align": False}, "LabelVoting", 3),
        ({"align": True}, "LabelVoting", ""),
        ({"align": False, "rule": "weighted"}, "LabelVoting", ""),
        ({"align": False, "rule": "staple"}, "MultiLabelSTAPLE", 10),
    ):
        time, (peer_time, theirs) = seconds(lambda call=call: ours(**call)), peers[peer]
        same = (ours(**call)[0] == theirs)[inside & (theirs != UNDECIDED)].mean()
        words = ", ".join(f"{key}={value!r}" for key, value in call.items())
        times = f"{time:.3f}", peer, f"{peer_time:.3f}", f"{peer_time / time:.1f}"
        rows.append([f"`{words}`", *times, target, f"{same:.3%}"])
    header = "nq.combine", "Seconds", "Peer", "Seconds", "Times faster", "Target", "Same labels"
    print_table(header, rows)


if __name__ == "__main__":
    main()
