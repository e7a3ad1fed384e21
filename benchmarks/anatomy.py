"""Brain mode against the truths: tissues, structures and the mask, on clean and on hard scans.

python benchmarks/anatomy.py [clean] [hard]
"""

import sys

import hard_scans
import numpy as np
import real_scans
from common import print_table
from real_scans import NUCLEI, dice

import napari_quorum as nq
from napari_quorum.anatomy.structures import KINDS

SCORED = ("ventricle", "hippocampus", "thalamus", "caudate", "putamen", "pallidum", "brainstem")
DEEP = (*NUCLEI, 26, 58, 28, 60, 16)
TISSUES = ("GM", "WM", "GM ratio", "WM ratio")
STRUCTURES = (*map(str.title, SCORED), "Structures")
MASK = ("Held", "Mask", "Accuracy")


def structure_dice(ours, true, name):
    """The overlap of one of `KINDS` in two maps of codes, with both sides together."""
    return dice(np.isin(ours, KINDS[name].codes), np.isin(true, KINDS[name].codes))


def score(subject):
    """A default run's figures, over the whole image. Plain clustering scores nothing."""
    result = nq.segment(subject.scan)
    if result.contrast is None:
        return dict.fromkeys((*TISSUES, *STRUCTURES, *MASK), 0.0), result
    labels, structures = np.asarray(result.labels), np.asarray(result.structures)
    inside = subject.tissues > 0
    ours, true = labels[inside], subject.tissues[inside]
    figures = {"Held": np.mean(ours > 0)}
    departures = []
    for label, name in enumerate(("GM", "WM"), 2):
        figures[name] = dice(labels == label, subject.tissues == label)
        volume = result.volumes[name]
        figures[f"{name} ratio"] = volume.voxels / np.count_nonzero(true == label)
        figures[f"{name} mL"] = volume.ml, volume.ml / figures[f"{name} ratio"]
        departures += [1 - volume.low_ml / volume.ml, volume.high_ml / volume.ml - 1]
    figures["Departure"] = max(departures)
    figures["Mask"] = dice((labels > 0) | np.asarray(result.outliers), inside)
    figures["Accuracy"] = np.mean((ours == true)[(ours > 0) & ~np.isin(structures[inside], DEEP)])
    if subject.structures is not None:
        either = (structures > 0) | (subject.structures > 0)
        ours, true = structures[either], subject.structures[either]
        for name in SCORED:
            figures[name.title()] = structure_dice(ours, true, name)
            counts = [np.isin(codes, KINDS[name].codes).sum() for codes in (ours, true)]
            figures[f"{name.title()} mL"] = np.multiply(counts, result.grid.voxel_ml)
        figures["Structures"] = np.mean([figures[name.title()] for name in SCORED])
    return figures, result


def cells(scores, names):
    """The mean of each figure, as text."""
    return [
        f"{np.mean([each[name] for each in scores]):.3f}"
        if all(name in each for each in scores)
        else ""
        for name in names
    ]


def agreement(scores, name):
    """One volume's Dice, its bias against the reference, and its correlation with it."""
    ours, true = np.transpose([each[f"{name} mL"] for each in scores])
    bias, r = ours.mean() / true.mean() - 1, np.corrcoef(ours, true)[0, 1]
    return f"{cells(scores, [name])[0]}, {bias:+.0%}, {r:.2f}"


def clean():
    sets = {
        "MICCAI": real_scans.miccai,
        "IXI": real_scans.ixi,
        "Elderly": real_scans.elderly,
        "FreeSurfer": real_scans.freesurfer,
        "IBSR": real_scans.ibsr,
        "BrainWeb": real_scans.brainweb,
    }
    groups = real_scans.by_group(sets, lambda subject: score(subject)[0])
    for names in (TISSUES, STRUCTURES, MASK):
        rows = [[title, *cells(scores, names)] for title, scores in groups.items()]
        print_table(["Scans", *names], [row for row in rows if any(row[1:])])
    labelled = {t: s for t, s in groups.items() if len(s) > 3 and "Structures" in s[0]}
    names = "GM", "WM", *STRUCTURES[:-1]
    rows = [[name, *(agreement(each, name) for each in labelled.values())] for name in names]
    print_table(["Dice, bias, r", *labelled], rows)
    rows = [
        [title, f"{max(each.get('Departure', 0) for each in scores):.1%}"]
        for title, scores in groups.items()
    ]
    print_table(["Scans", "Largest departure of a member's GM or WM"], rows)


def hard():
    heads = [next(real_scans.brainweb()), next(real_scans.freesurfer())]
    heads, rows = [hard_scans.upright(head) for head in heads], []
    for title, spoil in hard_scans.CASES.items():
        rows.append([title])
        for head in heads:
            figures, result = score(spoil(head))
            ml = result.contrast and result.outliers_ml + result.volumes["Lesion"].ml
            rows[-1] += [*cells([figures], ["GM", "WM"]), f"{ml or 0:.0f}"]
    columns = [f"{head.name} {name}" for head in heads for name in ("GM", "WM", "neither, mL")]
    print_table(["Case", *columns], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["clean", "hard"]:
        {"clean": clean, "hard": hard}[part]()
