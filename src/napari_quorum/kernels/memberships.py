"""The Numba loops from which every classifier is built.

Arrays are float32, (rows, voxels) or (voxels,), over `PackedVoxels`; an optional one
that is absent has no rows. A kernel visits ``groups``, the starts of runs of `lanes.WIDTH` voxels,
and finishes its equation for one group before the next. Memberships are 0 outside the mask.
"""

import numpy as np

from napari_quorum.core.arrays import Floats, Integers, Labels
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.lanes import (
    WIDTH,
    Exponent,
    Lanes,
    Unrolled,
    exp2,
    first_load,
    first_store,
    if_above,
    load,
    log2,
    maximum,
    minimum,
    power,
    spread,
    store,
)

_NEAR = 1e-12
"""Distances below this count as equal, so that classes at distance 0 share a voxel."""
_TINY, _HUGE = 1e-30, 1e30
_LOG2_E = float(np.log2(np.e))

Space = tuple[Floats, Floats, Floats, Floats, Unrolled]
"""For distances: z, the optional w, floor and penalty, and centres with their offsets last."""
Neighbourhood = tuple[Unrolled, Floats]
"""The flat steps to one of each opposite pair of neighbours, and their weights."""


@inline
def _classes(space: Space) -> int:
    return len(space[4])


@inline
def _distance(space: Space, i: int, k: int) -> Lanes:
    """D_i = Σ_channels w (z − v_i)² + floor + penalty_i + offset_i."""
    z, w, floor, penalty, v = space
    d = spread(v[i][-1])
    if len(floor):
        d += first_load(floor, 0, k)
    if len(penalty):
        d += load(penalty, i, k)
    for c in range(len(v[i]) - 1):
        gap = first_load(z, c, k) - v[i][c]
        d += gap * gap * load(w, c, k) if len(w) else gap * gap
    return d


@inline
def _normalise(u: Floats, c: int, k: int, total: Lanes, inside: Floats) -> None:
    share = first_load(inside, 0, k) / (total + _TINY)
    for i in range(c):
        store(u, i, k, load(u, i, k) * share)


# U[D] takes three steps, so that each kernel can work out its own D in between. For m = 2 the
# running value is Σ 1 / D. Otherwise it is the least D, as ratios to that cannot overflow.


@inline
def _start(m: Exponent) -> Lanes:
    return spread(0 if m is None else _HUGE)


@inline
def _enter(u: Floats, i: int, k: int, d: Lanes, m: Exponent, running: Lanes) -> Lanes:
    d = maximum(d, _NEAR)
    if m is None:
        first_store(u, i, k, 1 / d)
        return running + 1 / d
    first_store(u, i, k, d)
    return minimum(running, d)


@inline
def _finish(u: Floats, c: int, k: int, m: Exponent, running: Lanes, inside: Floats) -> None:
    total = running
    if m is not None:
        total = spread(0)
        for i in range(c):
            affinity = power(running / load(u, i, k), 1 / (m - 1))
            store(u, i, k, affinity)
            total += affinity
    _normalise(u, c, k, total, inside)


@inline
def _neighbour_sum(around: Neighbourhood, f: Floats, i: int, k: int) -> Lanes:
    steps, weights = around
    total = spread(0)
    for n in range(len(steps)):
        total += weights[n] * (load(f, i, k - steps[n]) + load(f, i, k + steps[n]))
    return total


@inline
def _shares(around: Neighbourhood, inside: Floats, k: int, own: float) -> tuple[Lanes, Lanes]:
    """The weights of the neighbours' sum and of the voxel in a mean. A lone voxel is its own."""
    count = _neighbour_sum(around, inside, 0, k)
    own_count = if_above(count, 0, own, 1)
    share = 1 / (count + own_count)
    return share, share * own_count


@inline
def _mean(around: Neighbourhood, shares: tuple[Lanes, Lanes], f: Floats, i: int, k: int) -> Lanes:
    """⟨f⟩, for an f that is 0 outside the mask."""
    return shares[0] * _neighbour_sum(around, f, i, k) + shares[1] * load(f, i, k)


# Memberships.


@kernel
def fcm(groups: Integers, inside: Floats, space: Space, m: Exponent, u: Floats) -> None:
    """u = U[D]."""
    for k in groups:
        running = _start(m)
        for i in range(_classes(space)):
            d = _distance(space, i, k)
            running = _enter(u, i, k, d, m, running)
        _finish(u, _classes(space), k, m, running, inside)


@kernel
def mfcm(
    groups: Integers,
    inside: Floats,
    space: Space,
    around: Neighbourhood,
    previous: Floats,
    m: Exponent,
    alpha: float,
    u: Floats,
) -> None:
    """u = U[D (1 − α ⟨previous⟩)²]."""
    for k in groups:
        running, shares = _start(m), _shares(around, inside, k, 0.0)
        for i in range(_classes(space)):
            factor = 1 - alpha * _mean(around, shares, previous, i, k)
            d = _distance(space, i, k) * factor * factor
            running = _enter(u, i, k, d, m, running)
        _finish(u, _classes(space), k, m, running, inside)


@inline
def _kappa(space: Space, i: int, k: int, sigma: float) -> Lanes:
    return exp2(-_LOG2_E / (sigma * sigma) * _distance(space, i, k))


@inline
def _mean_trust(
    around: Neighbourhood, shares: tuple[Lanes, Lanes], u: Floats, i: int, k: int, m: Exponent
) -> Lanes:
    """⟨1 − (1 − u)^m⟩, whose terms are 0 outside the mask as u is."""
    total, own = spread(0), load(u, i, k)
    if m is None:
        for step in around[0]:
            a, b = load(u, i, k - step), load(u, i, k + step)
            total += a * (2 - a) + b * (2 - b)
        return shares[0] * total + shares[1] * own * (2 - own)
    for step in around[0]:
        total += 2 - power(1 - load(u, i, k - step), m) - power(1 - load(u, i, k + step), m)
    return shares[0] * total + shares[1] * (1 - power(1 - own, m))


@kernel
def skfcm(
    groups: Integers,
    inside: Floats,
    space: Space,
    around: Neighbourhood,
    previous: Floats,
    m: Exponent,
    alpha: float,
    sigma: float,
    u: Floats,
) -> None:
    """u = U[1 − κ + α ⟨(1 − previous)^m⟩], for κ = exp(−D / σ²)."""
    for k in groups:
        running, shares = _start(m), _shares(around, inside, k, 0.0)
        for i in range(_classes(space)):
            doubt = 1 - _mean_trust(around, shares, previous, i, k, m)
            d = 1 - _kappa(space, i, k, sigma) + alpha * doubt
            running = _enter(u, i, k, d, m, running)
        _finish(u, _classes(space), k, m, running, inside)


@kernel
def sfcm(
    groups: Integers,
    inside: Floats,
    around: Neighbourhood,
    classes: Unrolled,
    u: Floats,
    p: float,
    q: float,
    out: Floats,
) -> None:
    """u^p (⟨u⟩⁺)^q, normalised."""
    for k in groups:
        total, shares = spread(0), _shares(around, inside, k, 1.0)
        for i in range(len(classes)):
            weight = power(load(u, i, k), p) * power(_mean(around, shares, u, i, k), q)
            first_store(out, i, k, weight)
            total += weight
        _normalise(out, len(classes), k, total, inside)


@kernel
def frbs(
    groups: Integers,
    inside: Floats,
    around: Neighbourhood,
    classes: Unrolled,
    u: Floats,
    out: Floats,
) -> None:
    """H ⟨u⟩ + (1 − H) u, normalised, for H = 1 − 4 (⟨u²⟩ − ⟨u⟩²) in 0..1."""
    steps = around[0]
    for k in groups:
        total, shares = spread(0), _shares(around, inside, k, 0.0)
        for i in range(len(classes)):
            own, mean, squares = load(u, i, k), _mean(around, shares, u, i, k), spread(0)
            for step in steps:
                a, b = load(u, i, k - step), load(u, i, k + step)
                squares += a * a + b * b
            variance = shares[0] * squares + shares[1] * own * own - mean * mean
            weight = own + minimum(maximum(1 - 4 * variance, 0), 1) * (mean - own)
            first_store(out, i, k, weight)
            total += weight
        _normalise(out, len(classes), k, total, inside)


@kernel
def hmrf(
    groups: Integers,
    inside: Floats,
    space: Space,
    around: Neighbourhood,
    previous: Floats,
    variance: float,
    beta: float,
    u: Floats,
) -> None:
    """u = exp(−D / 2σ² + β ⟨previous⟩), normalised; ``previous`` is optional."""
    precision = 0.5 / max(variance, _NEAR)
    for k in groups:
        least, total, shares = spread(_HUGE), spread(0), _shares(around, inside, k, 0.0)
        for i in range(_classes(space)):
            energy = precision * _distance(space, i, k)
            if len(previous):
                energy -= beta * _mean(around, shares, previous, i, k)
            store(u, i, k, energy)
            least = minimum(least, energy)
        for i in range(_classes(space)):
            weight = exp2(_LOG2_E * (least - load(u, i, k)))
            store(u, i, k, weight)
            total += weight
        _normalise(u, _classes(space), k, total, inside)


@kernel
def typicalities(
    groups: Integers,
    inside: Floats,
    space: Space,
    gamma: Floats,
    eta: float,
    normalised: bool,
    t: Floats,
) -> None:
    """t = 1 / (1 + (D / γ)^(1/(η−1)))."""
    for k in groups:
        total = spread(0)
        for i in range(len(t)):
            ratio = _distance(space, i, k) / max(gamma[i], _NEAR)
            typical = load(inside, 0, k) / (1 + power(ratio, 1 / (eta - 1)))
            store(t, i, k, typical)
            total += typical
        if normalised:
            _normalise(t, len(t), k, total, inside)


# Sums over voxels, and over classes.


@kernel
def distances(groups: Integers, space: Space, sigma: float, out: Floats) -> None:
    """D or, for a σ above 0, κ."""
    for k in groups:
        for i in range(len(out)):
            store(out, i, k, _kappa(space, i, k, sigma) if sigma else _distance(space, i, k))


@kernel
def weighted_sums(
    groups: Integers,
    weight: Floats,
    u: Floats,
    m: Exponent,
    factor: Floats,
    z: Floats,
    w: Floats,
    run: Floats,
    sums: Floats,
) -> None:
    """(2, classes, channels): Σ p z and Σ p, for p = weight u^m factor w; the last two optional.

    Short runs are summed in float32, in the two rows of ``run``, and added up in float64.
    """
    for start in range(0, len(groups), 128):
        for i in range(len(u)):
            for c in range(len(z)):
                moment, mass = spread(0), spread(0)
                for n in range(start, min(start + 128, len(groups))):
                    k = groups[n]
                    p = load(weight, 0, k) * power(load(u, i, k), m)
                    if len(factor):
                        p *= load(factor, i, k)
                    if len(w):
                        p *= load(w, c, k)
                    moment += p * load(z, c, k)
                    mass += p
                store(run, 0, 0, moment)
                store(run, 1, 0, mass)
                for lane in range(WIDTH):
                    sums[0, i, c] += run[0, lane]
                    sums[1, i, c] += run[1, lane]


@kernel
def class_sums(groups: Integers, u: Floats, m: Exponent, values: Floats, out: Floats) -> None:
    """out_r = Σ_i values_ri u_i^m."""
    for k in groups:
        for r in range(len(values)):
            total = spread(0)
            for i in range(len(u)):
                total += values[r, i] * power(load(u, i, k), m)
            store(out, r, k, total)


# From memberships to maps.


@kernel
def vote(
    groups: Integers, inside: Floats, classes: Unrolled, u: Floats, labels: Labels, total: Floats
) -> None:
    """The class 1..c of the largest membership. The memberships are added to any ``total``."""
    for k in groups:
        best, choice = spread(-_HUGE), spread(0)
        for i in range(len(classes)):
            value = first_load(u, i, k)
            choice, best = if_above(value, best, classes[i], choice), maximum(value, best)
            if len(total):
                store(total, i, k, first_load(total, i, k) + value)
        store(labels, 0, k, choice * first_load(inside, 0, k))


@kernel
def add_fractions(
    groups: Integers,
    inside: Floats,
    d: Floats,
    penalty: Floats,
    gaps: Floats,
    share: float,
    f: Floats,
    total: Floats,
) -> None:
    """Add ``share`` of f_i = min_j (½ + (D_j − D_i) / 2 (gap_ij + |p_j − p_i|)), normalised.

    With the centres' squared gaps, that is how far a voxel lies along the way from j to i. The
    optional penalties p, which D includes, move the halfway point but alone make no voxel pure.
    ``f`` is room for one group of each class.
    """
    for k in groups:
        norm = spread(_TINY)
        for i in range(len(d)):
            least = spread(1)
            for j in range(len(d)):
                if j != i:
                    way = spread(max(gaps[i, j], _NEAR))
                    if len(penalty):
                        a, b = load(penalty, i, k), load(penalty, j, k)
                        way += maximum(a - b, b - a)
                    least = minimum(least, 0.5 + 0.5 * (load(d, j, k) - load(d, i, k)) / way)
            store(f, i, 0, maximum(least, 0))
            norm += maximum(least, 0)
        weight = share * load(inside, 0, k) / norm
        for i in range(len(d)):
            store(total, i, k, load(total, i, k) + load(f, i, 0) * weight)


@kernel
def purify(groups: Integers, inside: Floats, around: Neighbourhood, f: Floats, out: Floats) -> None:
    """(0.7 f + 0.3 ⟨f⟩⁺) √⟨f⟩⁺, normalised: a share that no neighbour bears out is mostly noise."""
    for k in groups:
        total, shares = spread(0), _shares(around, inside, k, 1.0)
        for i in range(len(f)):
            mean = _mean(around, shares, f, i, k)
            weight = if_above(mean, 0, (0.7 * load(f, i, k) + 0.3 * mean) * power(mean, 0.5), 0)
            first_store(out, i, k, weight)
            total += weight
        _normalise(out, len(out), k, total, inside)


@kernel
def entropy(groups: Integers, total: Floats, n_members: int, bits: float, out: Floats) -> None:
    """−Σ p log₂ p / ``bits``, in 0..1, for p = total / n_members."""
    for k in groups:
        h = spread(0)
        for i in range(len(total)):
            p = load(total, i, k) * (1 / n_members)
            h -= p * log2(p)
        store(out, 0, k, minimum(maximum(h * (1 / bits), 0), 1))


@kernel
def clear(groups: Integers, rows: Floats) -> None:
    """Zeros."""
    for r in range(len(rows)):
        for k in groups:
            store(rows, r, k, 0)
