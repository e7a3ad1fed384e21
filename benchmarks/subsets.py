"""Can a subset chosen without the truth beat a random one? If it did, the package would offer it.

The criterion was chosen on the built-in samples, so this uses only other scans. The accuracy of a
random subset is the exact mean over all subsets of the size. IBSR is also scored by the Dice of
white matter, as its accuracy mostly reflects that it labels sulcal CSF as grey matter.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from common import print_table
from scans import brainweb, ibsr

import napari_quorum as nq
from napari_quorum.analysis.members import consensus_agreement
from napari_quorum.classifiers import CLASSIFIERS, DEFAULT_MEMBERS
from napari_quorum.ensemble.alignment import overlap_table
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.rules import majority
from napari_quorum.ensemble.scoring import class_figures
from napari_quorum.io.inputs import on_grid

SIZES = (3, 5)
NOISE_AND_GAIN = ((3, 0), (5, 0), (7, 0), (9, 0), (5, 20), (7, 20))
POOLS = {
    "default members": {"members": DEFAULT_MEMBERS},
    "all classifiers": {"members": list(CLASSIFIERS)},
    "default, and FCM three times": {
        "members": [*DEFAULT_MEMBERS, *(nq.FCM(m=m) for m in (1.9, 2, 2.1))]
    },
    "default, no gain correction": {"members": DEFAULT_MEMBERS, "bias_correction": False},
}


def suggest_subset(result, size):
    """The members that agree most with the consensus, in their voting order."""
    agreement = consensus_agreement(result)
    chosen = sorted(agreement, key=lambda name: -agreement[name])[:size]
    return [name for name in result.members if name in chosen]


def gains(scan, truth, options):
    """Points of accuracy and of Dice by which the suggestion beats a random subset, by size."""
    truth = on_grid(truth, scan.grid, "truth").astype(np.uint8)
    result = nq.segment(scan, mask=truth > 0, **options)
    table, counts = count_patterns([*(m.labels for m in result.members.values()), truth])
    right, names = table[:, -1], list(result.members)

    def scores(subset):
        labels = majority(table[:, [names.index(name) for name in subset]], 3)
        confusion = overlap_table(right, labels, (4, 4), counts * (right > 0))
        dice = class_figures(confusion, np.arange(4))[2]["Dice"]
        return 100 * np.array([confusion.trace() / confusion.sum(), dice])

    for size in SIZES:
        random = np.mean([scores(subset) for subset in itertools.combinations(names, size)], axis=0)
        yield scores(suggest_subset(result, size)) - random


def summary(points):
    return f"{points.mean():+.2f} (wins {(points > 0).sum()} of {len(points)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ibsr", type=Path, help="a folder with IBSR_01/IBSR_01.nii.gz and so on")
    folder = parser.parse_args().ibsr
    found = {}
    for data, cases in {
        "BrainWeb": (brainweb(*each) for each in NOISE_AND_GAIN),
        "IBSR": ibsr(folder) if folder else (),
    }.items():
        for scan, truth in cases:
            for pool, options in POOLS.items():
                found.setdefault((data, pool), []).extend(gains(scan, truth, options))
    rows = [[*key, *map(summary, np.transpose(points))] for key, points in found.items()]
    print_table(["Scans", "Chosen from", "Accuracy", "WM Dice"], rows)


if __name__ == "__main__":
    main()
