"""What the atlas adds to a classifier's squared distance from each tissue's centre.

A penalty of 2 g s on one of two tissues whose centres are g apart moves the threshold between them
by s. All are bounded, so that a cavity or a swollen ventricle is still CSF.
"""

from typing import Any

import numpy as np

from napari_quorum.anatomy.atlas import CLASSES, OUTER, Atlas, of_tissue, table
from napari_quorum.anatomy.structures import CSF, GM, WM
from napari_quorum.core.arrays import Floats

T: dict[str, Any] = {
    "kw": 0.08,
    "kc": 0.03,
    "ew": 0.03,
    "ec": 0.03,
    "bw": 0.0,
    "bc": 0.0,
    "kn": 0.15,
    "bn": 0.0,
    "local": 1.0,
    "en": 0.02,
    "tau": 0.15,
    "wall": 1.3,
    "rimw": 1.0,
    "rimg": 0.3,
    "kb": 0.05,
    "bb": 0.0,
    "stem": 2.0,
    "pall": 1.0,
    "thal": 1.0,
    "kcn": 0.0,
    "kh": 0.05,
    "bh": 0.0,
}

NUCLEI = ("accumbens", "caudate", "putamen", "pallidum", "thalamus", "diencephalon")


def _log_odds(a: Floats, b: Floats, floor: float) -> Floats:
    return np.log((a + floor) / (b + floor))


def penalties_at(atlas: Atlas, points: Floats, brightness: Floats, centres: Floats) -> Floats:
    """(6, n): the firm penalties of CSF, GM and WM at points of the atlas, then the cortical."""
    csf_level, grey_level, white_level = (float(centre) for centre in centres)
    # Where each class lies on a scale from GM, 0, to WM, 1.
    gap = white_level - grey_level
    whiteness = ((brightness - grey_level) / (gap or 1e-6)).clip(-0.5, 1.2)
    groups = table(
        of_tissue(CSF),
        of_tissue(GM),
        of_tissue(WM),
        NUCLEI,
        ["brainstem"],
        OUTER,
        ["cerebellum"],
        ["hippocampus", "amygdala"],
    )
    groups[3, CLASSES.index("pallidum")] *= T["pall"]
    groups[3, CLASSES.index("thalamus")] *= T["thal"]
    rows = np.vstack([groups, groups[3] * whiteness])
    csf, grey, white, nuclei, stem, outer, cerebellum, limbic, tint = atlas.at(points, rows)
    to_white, to_fluid = 2 * gap**2, 2 * (grey_level - csf_level) ** 2
    out = np.zeros((6, len(csf)), np.float32)

    deep = np.minimum(nuclei / (grey + 0.02), 1)
    shift = (
        T["local"] * tint / (2 * nuclei + 1e-4)
        + T["kn"] * _log_odds(nuclei, white, T["en"])
        + T["bn"]
    )
    out[2] = to_white * deep * shift
    odds = _log_odds(grey, white, T["ew"])
    out[2] += (
        to_white
        * (cerebellum * (T["kb"] * odds + T["bb"]) + limbic * (T["kh"] * odds + T["bh"]))
        / (grey + 0.02)
    )
    out[5] = to_white * (1 - deep) * (T["kw"] * odds + T["bw"])
    out[3] = to_fluid * (T["kc"] * _log_odds(grey + white, csf + outer, T["ec"]) + T["bc"])

    # Where the darkest and the brightest tissue meet, their mixture looks like the third.
    low, middle, high = np.argsort(centres, kind="stable")
    shares = csf + outer, grey, white
    between = float((centres[middle] - centres[low]) * (centres[high] - centres[middle]))
    absent = (1 - shares[middle] / T["tau"]).clip(0, 1)
    out[middle] += T["wall"] * between * absent * np.minimum(20 * shares[0], 1)
    out[1] += T["stem"] * gap**2 * stem / (stem + grey + 0.05) * np.minimum(2 * stem, 1)
    rim = np.minimum(3 * outer, 1)
    out[2] += T["rimw"] * 2 * to_white * rim * (1 - 5 * white).clip(0, 1)
    beyond = T["rimg"] * to_fluid * outer
    out[1] += beyond
    out[2] += beyond
    return out
