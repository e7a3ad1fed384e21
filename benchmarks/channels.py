"""Whether a further channel is known for the same person's, or for another's.

Besides the scans of `real_scans.py`, this reads the patients' folders that `PEOPLE` names.
"""

import itertools
from contextlib import suppress
from dataclasses import replace

import numpy as np
from common import print_table
from real_scans import REAL, load
from set_aside import is_set_aside

from napari_quorum.anatomy.brain import find_brain
from napari_quorum.anatomy.identity import LEAST_MATCH, edge_match
from napari_quorum.anatomy.scaled_scan import NoBrainError
from napari_quorum.registration.rigid import align_rigidly

PEOPLE = [
    *(f"elderly/Subj{number}_[TF][1L].nii.gz" for number in range(1, 24, 2)),
    *(f"ms_visits/patient{number}/*.nii.gz" for number in ("01", "19")),
    *(f"tumours/*pat000{number}*/*subtr*" for number in (1, 3)),
    *("kirby/*", "brainix/[FT]*.nii.gz", "ms_1mm/*/[FT]*", "ms_thick/*FLAIR.nii.gz"),
    *("miccai/10[02]3_SS*", "stroke_dwi/*_[adf]*"),
]
"""Each pattern gives the scans of one person."""


def files(pattern):
    return [path for path in sorted(REAL.glob(pattern)) if not is_set_aside(path.relative_to(REAL))]


def match(first, second, stretch):
    """The match after a rigid alignment. With ``stretch``, the second first takes the proportions
    of the first, as two people do in a standard space. None if no brain is found."""
    scan, other = load(first), load(second)
    with suppress(NoBrainError):
        brain = find_brain(scan)
        if stretch:
            lengths = [np.linalg.norm(b.stretch, axis=1) for b in (brain, find_brain(other))]
            factors = (lengths[0] / lengths[1])[np.argsort(other.grid.canonical.order)]
            other = replace(other, grid=other.grid.with_spacing(other.spacing * factors))
        try:
            aligned = align_rigidly(other, scan)
        except ValueError:
            return 0.0
        return edge_match(scan, replace(scan, data=aligned), brain.mask)
    return None


def main():
    people = [found for pattern in PEOPLE if (found := files(pattern))]
    # Each scan with the next one of its person, and the last with the first.
    same = [pair for own in people for pair in itertools.pairwise([*own, own[0]])]
    others = list(itertools.pairwise(own[-1] for own in people))
    healthy = list(itertools.pairwise([*files("miccai/10[01]*_SS*"), *files("ixi/*_T1.*")[:15]]))
    rows = []
    for title, pairs, stretch in (
        ("One person's other contrast or visit", same, False),
        ("Two people, aligned", others, False),
        ("Two healthy people's T1s, aligned and stretched alike", healthy, True),
    ):
        found = [value for pair in pairs if (value := match(*pair, stretch)) is not None]
        figures = (f"{value:.3f}" for value in np.quantile(found, (0, 0.5, 1)))
        rows.append((title, len(found), *figures, sum(value < LEAST_MATCH for value in found)))
    print_table(("Pairs", "Number", "Least match", "Median", "Most", "Refused"), rows)


if __name__ == "__main__":
    main()
