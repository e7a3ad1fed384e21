"""The Numba loops that treat rows alike, whether of intensities or of members. See `kernels`."""

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.lanes import (
    WIDTH,
    Lanes,
    first_load,
    first_store,
    if_above,
    load,
    log2,
    maximum,
    minimum,
    spread,
    store,
)


@kernel
def rescale(
    groups: Integers, inside: Floats, x: Floats, table: Floats, ungain: Floats, out: Floats
) -> None:
    """x less an offset, times a factor, clipped, times any ``ungain``; 0 outside the mask.

    ``table`` has a channel's offset, factor and two limits in each row.
    """
    for c in range(len(x)):
        for k in groups:
            scaled = (load(x, c, k) - table[c, 0]) * table[c, 1]
            scaled = minimum(maximum(scaled, table[c, 2]), table[c, 3])
            if len(ungain):
                scaled *= load(ungain, c, k)
            store(out, c, k, if_above(load(inside, 0, k), 0, scaled, 0))


@kernel
def mix_penalties(groups: Integers, rows: Floats, weights: Floats, out: Floats) -> None:
    """The weighted sum of sets of rows, less its least. A set has no row for class 1."""
    for k in groups:
        least = spread(0)
        for i in range(1, len(out)):
            total = spread(0)
            for r in range(len(weights)):
                total += weights[r] * load(rows, r * (len(out) - 1) + i - 1, k)
            store(out, i, k, total)
            least = minimum(least, total)
        store(out, 0, k, 0 - least)
        for i in range(1, len(out)):
            store(out, i, k, load(out, i, k) - least)


@kernel
def add_differences(
    groups: Integers,
    inside: Floats,
    steps: Integers,
    weights: Floats,
    edges: Floats,
    x: Floats,
    out: Floats,
) -> None:
    """x + Σ weight δ / (1 + (δ / edge)²), for the differences δ to in-mask neighbours.

    ``weights`` and ``edges`` are (channels, steps).
    """
    for c in range(len(x)):
        for k in groups:
            own, change = load(x, c, k), spread(0)
            for n, step in enumerate(steps):
                square = edges[c, n] * edges[c, n]
                for at in (k - step, k + step):
                    delta = (load(x, c, at) - own) * load(inside, 0, at)
                    change += weights[c, n] * square * delta / (square + delta * delta)
            store(out, c, k, (own + change) * load(inside, 0, k))


@inline
def _median(rows: Floats) -> Lanes:
    """Of one group's rows, which it reorders: the largest half bubble away."""
    n = len(rows)
    upper = largest = spread(0)
    for done in range(n // 2 + 1):
        upper, largest = largest, load(rows, 0, 0)
        for r in range(1, n - done):
            other = load(rows, r, 0)
            store(rows, r - 1, 0, minimum(largest, other))
            largest = maximum(largest, other)
    return largest if n % 2 else 0.5 * (largest + upper)


@kernel
def copy(groups: Integers, rows: Floats, out: Floats) -> None:
    """Only the groups, which are a part of each row."""
    for r in range(len(rows)):
        for k in groups:
            store(out, r, k, load(rows, r, k))


FOLDS = ("product", "max", "min", "median")


@kernel
def combine(groups: Integers, stack: Floats, fold: int, out: Floats) -> None:
    """One of `FOLDS` over (members × classes, voxels). A product, which underflows, as its log."""
    n = len(stack) // len(out)
    members = np.empty((n, WIDTH), np.float32)
    for k in groups:
        for i in range(len(out)):
            product, most, least = spread(0), spread(0), spread(1)
            for j in range(n):
                value = load(stack, j * len(out) + i, k)
                store(members, j, 0, value)
                most, least = maximum(most, value), minimum(least, value)
                if fold == 0:
                    product += log2(value)
            store(out, i, k, _median(members) if fold == 3 else (product, most, least)[fold])


@kernel
def blend_neighbours(
    groups: Integers,
    inside: Floats,
    steps: Integers,
    x: Floats,
    bias: Floats,
    alpha: float,
    of_mean: bool,
    h: float,
    around: Floats,
    blend: Floats,
    floor: Floats,
) -> None:
    """Complete the square in (z − v)² + α ⟨(z − v)²⟩ = (1 + α) ((blend − v)² + floor).

    z is x less any ``bias``. With ``of_mean`` the second term is α (⟨z⟩⁺ − v)². With an ``h`` above
    0, a neighbour's weight in the mean is 1 / (1 + ((x − median) / h)²), for the median of the
    voxel and its neighbours; the voxel stands in there for those outside the mask. ``around`` is
    room for one group of each.
    """
    share = alpha / (1 + alpha)
    for k in groups:
        rest = spread(0)
        for c in range(len(x)):
            own = median = load(x, c, k)
            if h:
                store(around, 2 * len(steps), 0, own)
                for n, step in enumerate(steps):
                    for row, at in ((2 * n, k - step), (2 * n + 1, k + step)):
                        store(around, row, 0, if_above(load(inside, 0, at), 0, load(x, c, at), own))
                median = _median(around)
            if len(bias):
                own -= first_load(bias, c, k)
            mass, first, second = spread(1 if of_mean else 1e-30), spread(0), spread(0)
            for step in steps:
                for at in (k - step, k + step):
                    weight, value = load(inside, 0, at), load(x, c, at)
                    if h:
                        weight *= h * h / (h * h + (value - median) * (value - median))
                    delta = (value - load(bias, c, at) if len(bias) else value) - own
                    mass += weight
                    first += weight * delta
                    second += weight * delta * delta
            mean = first / mass
            first_store(blend, c, k, own + share * mean)
            rest += share * (1 - share) * mean * mean
            if not of_mean:
                rest += share * maximum(second / mass - mean * mean, 0)
        first_store(floor, 0, k, rest)


@kernel
def apply_gain(
    groups: Integers, x: Floats, ratio: Floats, rest: Floats, z: Floats, floor: Floats
) -> None:
    """CLIC's z = x ratio, and floor = Σ_channels x² rest."""
    for k in groups:
        total = spread(0)
        for c in range(len(x)):
            value = load(x, c, k)
            store(z, c, k, value * load(ratio, c, k))
            total += value * value * load(rest, c, k)
        first_store(floor, 0, k, total)
