"""Whether the doubt in a brain lies where the gross errors are, and whether corrections help.

A gross error is a voxel whose structure the reference has nowhere in the 3 × 3 × 3 voxels around
it. Left and right count as one structure. The outer CSF and the background are both "not brain".
"""

import numpy as np
from common import print_table
from real_scans import by_group, freesurfer, miccai
from scipy import ndimage, stats

import napari_quorum as nq
from napari_quorum.anatomy.structures import KINDS, LESION_CODE

NAMES = ["csf", *(name for name in KINDS if name not in ("csf", "horn"))]
KIND = np.zeros(256, np.uint8)
for name, kind in KINDS.items():
    KIND[list(kind.codes)] = NAMES.index("ventricle" if name == "horn" else name)
KIND[[LESION_CODE, 77, 251, 252, 253, 254, 255]] = NAMES.index("white")
KIND[[31, 63]] = NAMES.index("ventricle")  # the choroid plexus

NEUTRAL = {"sfcm": nq.Assumptions(anatomy="combined", prior_weight=0.3, deep_weight=1)}
SAME_PLACE_MM = 10
STROKES, STROKE_RADII, THICK = 6, (1.5, 5), 0.45
"""For each kind of error, so many strokes of each radius, where this much around is wrong."""


def gross_errors(ours, true):
    """Find them in two maps of `KIND`."""
    near = np.uint32(1) << true
    for axis in range(3):
        near = near | np.roll(near, 1, axis) | np.roll(near, -1, axis)
    return (near >> ours) & 1 == 0


def marked_by_margin(scan, gross, count):
    """The share of the gross errors among the voxels where one classifier is least sure.

    It is the better of two margins: its largest fraction, and its largest membership.
    """
    alone = nq.segment(scan, members=list(NEUTRAL), assumptions=NEUTRAL)
    inside, margins = alone.labels > 0, (alone.fractions, alone.memberships("sfcm"))
    least_sure = (np.argpartition(each.max(axis=0)[inside], count)[:count] for each in margins)
    return max(gross[inside][chosen].sum() for chosen in least_sure) / gross.sum()


def strokes_in(wrong, rng):
    """Paint the wrong voxels of a disc, in one slice, at random thick parts of an error."""
    thick = np.argwhere(wrong & (ndimage.uniform_filter(wrong.astype(np.float32), 3) > THICK))
    marks, offsets = np.zeros(wrong.shape, bool), np.argwhere(np.ones((11, 11, 11))) - 5
    for radius in np.repeat(STROKE_RADII, STROKES) if len(thick) else ():
        disc = (offsets[:, rng.integers(3)] == 0) & (np.linalg.norm(offsets, axis=1) <= radius)
        marks[*(rng.choice(thick) + offsets[disc]).clip(0, np.subtract(wrong.shape, 1)).T] = True
    return marks & wrong


def brush(result, subject):
    """The voxels that correct strokes paint, fix and break: of tissues, then of structures."""
    rng, tissues = np.random.default_rng(0), np.maximum(subject.tissues, 1)
    marks = np.zeros_like(result.labels)
    for old, new in ((3, 2), (2, 3), (2, 1), (1, 2)):
        marks[strokes_in((result.labels == old) & (tissues == new), rng)] = new
    counts = [changes(result.labels, result.correct(marks).labels, tissues, marks)]
    ours, true = KIND[result.structures], KIND[subject.structures]
    marks = np.zeros_like(marks)
    for name in ("hippocampus", "amygdala", "thalamus", "putamen"):
        wrong = (ours != true) & ((ours == NAMES.index(name)) | (true == NAMES.index(name)))
        painted = strokes_in(wrong & np.isin(subject.structures, CODES), rng)
        marks[painted] = subject.structures[painted]
    fixed = KIND[result.correct_structures(marks).structures]
    return [*counts, changes(ours, fixed, true, marks)]


CODES = [code for kind in KINDS.values() for code in kind.codes]


def changes(before, after, true, marks):
    changed = before != after
    return (marks > 0).sum(), (after == true)[changed].sum(), (before == true)[changed].sum()


def spread_and_error(result, true):
    """For each kind of structure, the members' range and the signed error, over its volume."""
    spreads, errors = [], []
    ours = np.bincount(KIND[result.structures].ravel())
    reference = np.bincount(true.ravel(), minlength=len(ours))
    for index, name in enumerate(NAMES[1:], 1):
        kind = KINDS[name].structure.name
        sides = [size for own, size in result.structure_volumes.items() if own.endswith(kind)]
        spreads.append(sum(s.high_ml - s.low_ml for s in sides) / sum(s.ml for s in sides))
        errors.append(1 - reference[index] / ours[index])
    return spreads, errors


def figures(subject):
    result = nq.segment(subject.scan)
    ours, true = KIND[result.structures], KIND[subject.structures]
    gross, brain = gross_errors(ours, true), np.count_nonzero(ours | true)
    marked, places = result.structure_diversity > 0, result.places(10)
    in_places = np.concatenate([gross[place.box][place.mask] for place in places])
    return {
        "gross": gross.sum() / brain,
        "marked": marked[gross].mean(),
        "share": marked.sum() / brain,
        "margin": marked_by_margin(subject.scan, gross, marked.sum()),
        "places": in_places.mean(),
        "size": len(in_places) * result.grid.voxel_ml,
        "where": result.transform.apply(np.array([place.mm for place in places])),
        "spread": spread_and_error(result, true),
        "brush": brush(result, subject),
    }


def correlation(spreads, errors):
    return f"{stats.spearmanr(spreads.ravel(), abs(errors).ravel()).statistic:.2f}"


def column(heads):
    mean = {key: np.mean([head[key] for head in heads], axis=0) for key in heads[0]}
    tours = [head["where"] for head in heads]
    apart = [np.linalg.norm(a[:, None] - b, axis=2) for i, a in enumerate(tours) for b in tours[:i]]
    spreads, errors = np.swapaxes([head["spread"] for head in heads], 0, 1)
    beyond_protocol = errors - np.median(errors, axis=0)
    painted, fixed, broken = mean["brush"].T
    return {
        "Gross errors, as a share of the brain": f"{mean['gross']:.1%}",
        "Gross errors that `structure_diversity` marks": f"{mean['marked']:.0%}",
        "Share of the brain that it marks": f"{mean['share']:.1%}",
        "Against one classifier's margin at that share": f"{mean['marked'] / mean['margin']:.2f}",
        "Share of the top ten places that is gross error": f"{mean['places']:.0%}",
        "Their volume, mL": f"{mean['size']:.1f}",
        "Places that another head has among its own ten": (
            f"{np.mean([each.min(axis=1) < SAME_PLACE_MM for each in apart]):.0%}"
        ),
        "Pairs of heads whose tours start at one place": (
            f"{np.mean([each[0, 0] < SAME_PLACE_MM for each in apart]):.0%}"
        ),
        "Rank correlation of a structure's range and its error": correlation(spreads, errors),
        "The same without each structure's median error": correlation(spreads, beyond_protocol),
        **{
            f"Strokes on {what}: voxels painted, fixed, broken": (
                f"{painted[i]:.0f}, {fixed[i]:.0f}, {broken[i]:.0f}"
            )
            for i, what in enumerate(("tissues", "structures"))
        },
    }


def main():
    groups = by_group({"MICCAI": miccai, "FreeSurfer": freesurfer}, figures)
    columns = [column(heads) for heads in groups.values()]
    print_table(["", *groups], [[row, *(each[row] for each in columns)] for row in columns[0]])


if __name__ == "__main__":
    main()
