"""Turn a user's brush strokes into the centres and boundaries that all members honour.

Strokes are no fair sample: a class may be painted in its purest part, or only where it was in
doubt, and a rare class as much as a common one. So each class claims just the intensities that its
strokes show, in the amount that the image has of them, and clustering settles the rest.
"""

from collections.abc import Callable

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.kernels.model import Model
from napari_quorum.preparation.sample import spread_evenly

_IMAGE_POINTS, _STROKE_POINTS = 1500, 400
_APART = 0.75
"""How far from the nearest cluster, in gaps between clusters, strokes lie beyond all of them."""

Clusterer = Callable[[int], Floats]
"""From a number of classes to the unguided centres."""


def stroke_classes(painted: Floats, n_classes: int) -> Integers:
    """The strokes' values as classes from 0."""
    wrong = painted[(painted != np.round(painted)) | (painted < 1) | (painted > n_classes)]
    if len(wrong):
        raise ValueError(
            f"The strokes hold the value {wrong[0]:g}; paint class numbers from 1 to {n_classes}, "
            "or ask for more classes."
        )
    return painted.astype(np.intp) - 1


def guide(
    image: Floats, strokes: Floats, classes: Integers, n_classes: int, cluster: Clusterer
) -> Model:
    """The model in the user's class numbers, from scaled intensities (channels, n) of each."""
    by_brightness = image[:, np.argsort(image[0])]
    points = by_brightness[:, spread_evenly(image.shape[1], _IMAGE_POINTS)].astype(float)
    painted = {i: strokes[:, classes == i] for i in np.unique(classes).tolist()}
    centers = _numbered_clusters(painted, n_classes, cluster)
    # The strokes count as voxels too, or a class too rare for the sample would get nothing.
    weight = np.ones(points.shape[1])
    for own in painted.values():
        some = own[:, spread_evenly(own.shape[1], 30)]
        points, weight = np.hstack([points, some]), np.r_[weight, np.full(some.shape[1], 0.03)]
    weight /= weight.sum()

    image_density, densities = _densities(points, weight, painted, n_classes)
    claims = _claims(densities / image_density, weight)
    unclaimed = 1 - claims.sum(axis=0)
    nearest = distances(centers, points).argmin(axis=0) == np.arange(n_classes)[:, None]
    # Strokes that speak for little of the image are corrections. Clustering then holds its ground,
    # except where one class was painted most and its rival was not.
    painted_most = densities / np.maximum(densities.max(axis=1, keepdims=True), 1e-30)
    caution = unclaimed @ weight + 1e-6
    shares = claims + unclaimed * nearest + caution * (2 * nearest + painted_most)
    shares *= weight / shares.sum(axis=0)
    sums = np.array([shares @ points.T, shares @ np.ones_like(points.T)])
    centers = Model.at(centers).moved(sums).centers
    offsets = _offsets(distances(centers, points), shares)
    return Model(centers, offsets, np.ones(n_classes), stop_reason="strokes")


def distances(a: Floats, b: Floats) -> Floats:
    """Squared, between the rows of ``a`` and the columns of ``b``."""
    return np.asarray(sum(np.square(np.subtract.outer(p, q)) for p, q in zip(a.T, b, strict=True)))


def _numbered_clusters(painted: dict[int, Floats], n_classes: int, cluster: Clusterer) -> Floats:
    """Unguided centres, under the numbers of the strokes nearest them; the others fill in, rising.

    Strokes that lie beyond every cluster, as on a small lesion, are a cluster of their own.
    """
    from scipy.optimize import linear_sum_assignment

    means, centers = np.array([own.mean(axis=1) for own in painted.values()]), cluster(n_classes)
    widest_gap = np.sort(distances(centers, centers.T), axis=1)[:, 1].max()
    apart = distances(means, centers.T).min(axis=1) > _APART**2 * widest_gap
    if apart.any():
        rest = [] if apart.sum() == n_classes else [cluster(n_classes - int(apart.sum()))]
        centers = np.vstack([*rest, means[apart]])
    order = np.full(n_classes, -1)
    order[list(painted)] = linear_sum_assignment(distances(means, centers.T))[1]
    order[order < 0] = [i for i in np.argsort(centers[:, 0]) if i not in order]
    return centers.take(order, axis=0)


def _densities(
    points: Floats, weight: Floats, painted: dict[int, Floats], n_classes: int
) -> tuple[Floats, Floats]:
    """Kernel estimates at the points: of the image, and of each class's strokes."""
    width = 0.15 * np.sqrt(points.var(axis=1).sum())

    def kernel(of: Floats) -> Floats:
        gaps = distances((of.T / width).astype(np.float32), (points / width).astype(np.float32))
        return np.exp(-np.minimum(gaps / 2, 60))

    densities = np.zeros((n_classes, points.shape[1]))
    for i, own in painted.items():
        densities[i] = kernel(own[:, spread_evenly(own.shape[1], _STROKE_POINTS)]).mean(axis=0)
    return np.einsum("a,ab->b", weight, kernel(points)), densities


def _claims(ratios: Floats, weight: Floats) -> Floats:
    """The share of the image at each point that each class explains: π f / p, from f / p.

    The amounts π come from EM, as for a mixture with known components whose sum need not be 1.
    """
    amounts = np.full(len(ratios), 1 / len(ratios))
    for _ in range(100):
        explained = amounts @ ratios + 0.02
        amounts *= ratios @ (weight / explained) / np.maximum(ratios @ weight, 1e-30)
    claims: Floats = amounts[:, None] * ratios / np.maximum(amounts @ ratios, 1)
    return claims


def _offsets(d: Floats, shares: Floats) -> Floats:
    """What to add to each class's distance so that the nearest class is right most often."""
    offsets, columns = np.zeros(len(d)), np.arange(d.shape[1])
    for i in list(range(len(d))) * 4:
        others = d + offsets[:, None]
        others[i] = np.inf
        rival = others.argmin(axis=0)
        # Class i wins the points whose lead is above its offset.
        lead = others[rival, columns] - d[i]
        order = np.argsort(-lead)
        gained = np.cumsum((shares[i] - shares[rival, columns])[order])
        last = min(int(gained.argmax()), len(order) - 2)
        offsets[i] = lead[order[last : last + 2]].mean()
    return offsets - float(offsets.min())
