"""El Harchaoui et al. 2013: FCM, PCM, PFCM and HPFCM on points, a simulated brain and IBSR."""

import numpy as np
from common import BRAINWEB, DATA
from matplotlib.colors import ListedColormap
from papers_output import show
from scans import brainweb, is_present
from sklearn import datasets

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.charts import palette

METHODS = ("FCM", "PCM", "PFCM", "HPFCM")
TISSUES = ("CSF", "GM", "WM")
NOISE_PERCENT = (0, 1, 3, 5, 7, 9)
_MEASURED = ("Se", "Sp", "CA", "SA", "flagged")

_DIAMOND = [(5, 0), (3.34, 1.67), (3.34, 0), (3.34, -1.67), (1.67, 0)]
X12 = np.array([*((-x, y) for x, y in _DIAMOND), *_DIAMOND, (0, 0), (0, 10)])

# The printed figures, in the order of METHODS.
TABLE_2 = ((2.98, 0.54, 0.414), (2.15, 0.02, 1.416), (2.84, 0.36, 0.3796), (3.12, 0.02, 0.0488))
"""The right-hand centre, and its squared distance from (3.34, 0)."""
TABLE_4 = {
    "Iris": (0.893, 0.667, 0.900, 0.929),
    "Wine": (0.685, 0.415, 0.700, 0.789),
    "Breast-w": (0.843, 0.618, 0.863, 0.891),
    "Glass": (0.721, 0.554, 0.823, 0.876),
}
TABLES_7_TO_9 = {
    "GM": [
        (85.19, 89.15, 85.93, 87.71, 96.33, 96.61, 96.69, 97.73),
        (83.73, 88.28, 84.75, 86.63, 96.18, 95.42, 96.11, 96.45),
        (78.92, 85.17, 83.28, 85.32, 94.81, 95.05, 95.82, 96.13),
        (73.45, 83.09, 82.09, 84.14, 92.77, 94.58, 95.13, 95.62),
        (70.2, 81.72, 80.69, 83.31, 91.39, 93.98, 94.05, 94.81),
        (65.73, 80.75, 78.63, 82.19, 90.26, 92.28, 92.97, 93.72),
    ],
    "WM": [
        (83.3, 89.81, 83.5, 86.72, 95.12, 97.82, 96.95, 98.14),
        (82.92, 87.14, 82.17, 86.11, 94.06, 96.85, 96.38, 97.45),
        (79.61, 85.92, 81.06, 84.44, 92.37, 95.41, 95.71, 96.97),
        (76.96, 80.57, 80.2, 82.39, 91.25, 93.52, 94.94, 96.38),
        (74.18, 78.93, 78.79, 81.76, 90.55, 92.79, 94.05, 95.81),
        (71.99, 77.41, 77.15, 80.22, 90.06, 91.6, 93.26, 94.7),
    ],
    "CSF": [
        (85.77, 89.39, 84.32, 86.28, 94.98, 95.19, 95.27, 96.28),
        (82.98, 87.22, 83.76, 85.79, 94.54, 95.0, 95.21, 96.1),
        (80.55, 85.02, 83.02, 84.86, 93.63, 94.26, 94.77, 95.93),
        (74.1, 81.66, 82.19, 82.79, 92.81, 92.56, 94.24, 95.31),
        (71.66, 80.32, 81.63, 81.99, 91.42, 91.61, 93.72, 94.35),
        (66.87, 78.69, 78.94, 80.28, 90.7, 90.13, 92.91, 93.89),
    ],
}
"""A row for each noise level: Se and Sp of each method."""
TABLE_10_MEANS = {
    "GM": (85.15, 87.84, 84.99, 85.56, 92.89, 95.08, 94.23, 96.22),
    "WM": (82.58, 83.76, 83.12, 82.07, 92.45, 92.20, 93.66, 93.31),
    "CSF": (81.18, 83.21, 85.02, 84.16, 92.11, 93.26, 93.80, 94.82),
}
TABLE_11_MEANS = (86.25, 84.97, 93.51, 95.09)


def x12(output):
    """Table 2 and Figure 1."""
    fits, rows = {method: nq.cluster(X12, 2, method) for method in METHODS}, []
    for (method, fit), printed in zip(fits.items(), TABLE_2, strict=True):
        x, y = fit.centers[1].tolist()
        rows.append(
            {"method": method}
            | dict(zip(("printed x", "printed y", "printed error"), printed, strict=True))
            | {"x": x, "y": y, "error": (x - 3.34) ** 2 + y**2}
        )
    output.table("el_harchaoui_x12", rows, digits=4)
    with output.figure("el_harchaoui_x12", 11, 3.2) as figure:
        for axes, (method, fit) in zip(figure.subplots(1, 4), fits.items(), strict=True):
            axes.scatter(*X12.T, c=np.take(palette.CLASS_COLORS, fit.labels - 1))
            axes.plot(*fit.centers.T, "k+", markersize=12)
            axes.set(title=method, aspect="equal")


def uci(output):
    """Table 4, on raw features. Breast-w's missing values are set to the median."""
    tables = {
        "Iris": datasets.load_iris(return_X_y=True),
        "Wine": datasets.load_wine(return_X_y=True),
    }
    for name in ("Breast-w", "Glass"):
        path = DATA / "uci" / f"{name.lower()}.csv"
        if not is_present(path):
            continue
        table = np.genfromtxt(path, delimiter=",", skip_header=1)
        table = np.where(np.isnan(table), np.nanmedian(table, axis=0), table)
        tables[name] = table[:, 1:-1], table[:, -1]
    rows = [
        {"data": name, "method": method, "printed accuracy": printed}
        | {"accuracy": nq.cluster(points, len(set(truth)), method).accuracy(truth)}
        for name, (points, truth) in tables.items()
        for method, printed in zip(METHODS, TABLE_4[name], strict=True)
    ]
    output.table("el_harchaoui_uci", rows)


def noise_sweeps(output, voxel_size):
    """Tables 7 to 9 and Figures 6 and 7: on the built-in brain, and on BrainWeb from its 3% up."""

    def simulated(percent):
        return samples.brain(voxel_size, noise=percent / 100, gain=0)[:2]

    _sweep(output, "simulated", NOISE_PERCENT, simulated)
    if is_present(BRAINWEB):
        _sweep(output, "brainweb", NOISE_PERCENT[2:], brainweb)


def _sweep(output, name, levels, scan_at):
    rows = []
    for percent in levels:
        image, truth = scan_at(percent)
        result = _segment(image, truth)
        printed = {key: table[NOISE_PERCENT.index(percent)] for key, table in TABLES_7_TO_9.items()}
        rows += [{"noise %": percent} | row for row in _scores(result, truth, printed)]
        if percent == 5:
            with output.figure(f"el_harchaoui_{name}_slices", 13, 3) as figure:
                _draw_slices(figure, image, truth, result)
    output.table(f"el_harchaoui_{name}", rows, digits=2)
    with output.figure(f"el_harchaoui_{name}_curves", 11, 6) as figure:
        _draw_curves(figure, levels, rows)


def ibsr(output, truths):
    """Tables 10 and 11. IBSR's terms forbid publishing its images, so no slice is drawn."""
    subjects = {}
    for path in truths:
        scan, truth = nq.load(path.with_name(path.name.replace("_seg", ""))), nq.load(path)
        subjects[scan.name] = _scores(_segment(scan, truth), truth, TABLE_10_MEANS)
    rows = [
        {"subject": name} | {key: row[key] for key in ("method", "tissue", *_MEASURED)}
        for name, scores in subjects.items()
        for row in scores
    ]
    output.table("el_harchaoui_ibsr_subjects", rows, digits=2)

    means = [
        same[0] | {key: float(np.mean([row[key] for row in same])) for key in _MEASURED}
        for same in zip(*subjects.values(), strict=True)
    ]
    output.table("el_harchaoui_ibsr_tissues", means, digits=2)
    accuracy = [
        {"method": method, "printed CA": printed}
        | {key: float(np.mean(_column(means, key, method))) for key in ("CA", "SA")}
        for method, printed in zip(METHODS, TABLE_11_MEANS, strict=True)
    ]
    output.table("el_harchaoui_ibsr_accuracy", accuracy, digits=2)


def _segment(image, truth):
    members = dict(zip(METHODS, (nq.FCM(), nq.PCM(), nq.PFCM(k=1), nq.HPFCM()), strict=True))
    return nq.segment(image, 3, mask=truth, members=members, bias_correction=False)


def _scores(result, truth, printed):
    """A row for each method and tissue, in %. Classes stand for tissues by rising centre."""
    scores = result.evaluate(truth, align=False).members
    return [
        {"method": method, "tissue": tissue}
        | {"printed Se": printed[tissue][2 * i], "Se": 100 * figures["sensitivity"]}
        | {"printed Sp": printed[tissue][2 * i + 1], "Sp": 100 * figures["specificity"]}
        | {"CA": 100 * figures["accuracy"], "SA": 100 * scores[method]["SA"]}
        | {"flagged": int(bool(result.members[method].flags))}
        for i, method in enumerate(METHODS)
        for tissue, figures in zip(TISSUES, scores[method].classes.values(), strict=True)
    ]


def _column(rows, key, method, tissue=None):
    return [r[key] for r in rows if r["method"] == method and tissue in (None, r["tissue"])]


def _draw_curves(figure, levels, rows):
    for line, index in zip(figure.subplots(2, 3, sharex=True), ("Se", "Sp"), strict=True):
        for axes, tissue in zip(line, TISSUES, strict=True):
            for method, marker in zip(METHODS, "os^x", strict=True):
                measured = _column(rows, index, method, tissue)
                (curve,) = axes.plot(levels, measured, marker=marker, label=method)
                printed = _column(rows, f"printed {index}", method, tissue)
                axes.plot(levels, printed, ":", color=curve.get_color())
            axes.set(title=f"{tissue}: {index} (%)", xticks=levels)
    figure.supxlabel("Noise (%). Solid: measured. Dotted: printed.", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def _draw_slices(figure, image, truth, result):
    labels = {"Truth": truth.data} | {name: each.labels for name, each in result.members.items()}
    middle = np.s_[:, :, image.data.shape[2] // 2]
    first, *others = figure.subplots(1, 1 + len(labels))
    show(first, image.data[middle].T, "5% noise", cmap="gray")
    colors = ListedColormap(["black", *palette.CLASS_COLORS[:3]])
    for axes, (title, volume) in zip(others, labels.items(), strict=True):
        show(axes, volume[middle].T, title, cmap=colors, vmin=0, vmax=3)
