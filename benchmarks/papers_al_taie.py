"""Al-Taie, Hahn and Linsen 2015: five ensembles on a phantom, and five on BrainWeb."""

import math

import numpy as np
import scans
from common import BRAINWEB
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from papers_output import show

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.charts import palette
from napari_quorum.charts.comparison import draw_comparison
from napari_quorum.engine.settings import MEMBERSHIP_RULES, VOTE_RULES

THETA = 0.35

TABLE_1 = {
    "bcfcm": 85.33,
    "clic": 88.8062,
    "skfcm": 94.0079,
    "bcfcm_wa": 94.30,
    "fcm_s1": 98.5565,
    "frbs": 98.5657,
    "mfcm": 98.7747,
    "sfcm": 99.388,
}

_FIRST = ["bcfcm", "bcfcm_wa", "skfcm", "fcm_s1"]
PHANTOM_ENSEMBLES = {
    "Ens 1": _FIRST,
    "Ens 2": [*_FIRST, "frbs"],
    "Ens 3": [*_FIRST, "frbs", "sfcm"],
    "Ens 4": [*_FIRST, "frbs", "sfcm", "mfcm"],
    "Ens 5": [*_FIRST, "frbs", "clic", "mfcm"],
}

_FIRST_T1 = ["clic", "bcfcm_wa", "fcm_s1", "frbs"]
T1_ENSEMBLES = {
    "T1 Ens 1": _FIRST_T1,
    "T1 Ens 2": [*_FIRST_T1, "mfcm"],
    "T1 Ens 3": [*_FIRST_T1, "mfcm", "sfcm"],
    "T1 Ens 4": [*_FIRST_T1, "mfcm", "sfcm", "skfcm"],
    "T1 Ens 5": [*_FIRST_T1, "mfcm", "skfcm"],
}


def phantom(output):
    """Table 1, Figures 2 and 3, and the remark on combining rules."""
    image, truth, _ = samples.phantom_2d()
    _experiment(output, "phantom", image.data, truth.data, PHANTOM_ENSEMBLES, TABLE_1)


def brainweb(output):
    """Figure 4, on an axial slice of the stripped T1 at the paper's 5% noise."""
    if scans.is_present(BRAINWEB):
        image, truth = (volume.data[:, :, 95].T for volume in scans.brainweb(5))
        _experiment(output, "brainweb", image, truth + 1, T1_ENSEMBLES, {})


def _experiment(output, name, image, truth, ensembles, printed):
    """The paper's set-up: four classes with the background, and no shared correction."""
    everything = np.ones(image.shape, bool)
    result = nq.segment(
        image, 4, mask=everything, members=list(TABLE_1), bias_correction=False, theta=THETA
    )
    rows = [
        {"member": member, "printed SA": printed.get(member, math.nan), "SA": 100 * score["SA"]}
        for member, score in result.evaluate(truth).members.items()
    ]
    output.table(f"al_taie_{name}_members", rows, digits=2)

    results = {title: result.subset(members) for title, members in ensembles.items()}
    comparison = nq.compare(results, truth)
    output.table(f"al_taie_{name}_ensembles", comparison.table(), digits=4)
    with output.figure(f"al_taie_{name}_charts", 7, 8) as figure:
        draw_comparison(figure, comparison)
    with output.figure(f"al_taie_{name}_maps", 15, 6.2) as figure:
        _draw_maps(figure, image, results)

    rules = VOTE_RULES + MEMBERSHIP_RULES
    rows = [
        {"ensemble": title} | {r: 100 * each.with_rule(r).evaluate(truth)["SA"] for r in rules}
        for title, each in results.items()
    ]
    output.table(f"al_taie_{name}_rules", rows, digits=2)


def _draw_maps(figure, image, results):
    """Figure 3: ensembles 2 to 5 on black, then the fourth over the image, in both colour maps."""
    titles = list(results)
    panels = [(title, False) for title in titles[1:]] + [(titles[3], True)]
    categories = [palette.rgba(color) for color in palette.REGION_COLORS.values()]
    categories[0] = np.zeros(4)
    grid = figure.subplots(2, len(panels))
    for column, (title, overlaid) in zip(grid.T, panels, strict=True):
        result = results[title]
        categorical = np.array(categories)[result.regions - 1]
        continuous = palette.diversity_colors(result.diversity, THETA)
        for axes, colors in zip(column, (categorical, continuous), strict=True):
            axes.imshow(image * overlaid, cmap="gray", origin="lower")
            show(axes, colors, f"{title} over the image" if overlaid else title)

    d = np.linspace(0.001, 1, 1000)
    steps = np.where((d < THETA)[:, None], categories[1], categories[2])
    for row, colors in zip(grid, (steps, palette.diversity_colors(d, THETA)), strict=True):
        legend = ScalarMappable(cmap=ListedColormap(colors))
        figure.colorbar(legend, ax=row, ticks=[0, THETA, 1], label="D", shrink=0.8, pad=0.01)
