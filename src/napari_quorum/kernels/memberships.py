"""The kernels that compute the classifiers' memberships, and the maps that follow from them.

The docstring of `napari_quorum.kernels` explains ``groups`` and lanes.
`napari_quorum.classifiers.base.Classifier` defines the symbols of the equations, and the functions
fuzzy, mean and local_mean. The kernels here share these arguments:

- ``inside`` is (voxels,), with 1 in the mask and 0 outside.
- ``u`` and ``previous`` are memberships, (classes, voxels). They are 0 outside the mask.
- ``space`` gives the distance D of each voxel to each class. See `Space`.
- ``around`` tells where a voxel's neighbours are. See `Neighbourhood`.
- ``classes`` holds the numbers 1..c. It lets the loop over the classes be unrolled.
- ``m`` is the fuzzifier, as a `lanes.Exponent`.

Arrays are float32, and the last argument is usually the output. An optional array that is absent
has no rows.
"""

import numpy as np

from napari_quorum.core.arrays import Floats, Integers, Labels
from napari_quorum.kernels.jit import inline, kernel
from napari_quorum.kernels.lanes import (
    WIDTH,
    Exponent,
    Lanes,
    Unrolled,
    broadcast,
    exp2,
    first_load,
    first_store,
    if_above,
    load,
    log2,
    maximum,
    minimum,
    power,
    store,
)

_NEAR = 1e-12
"""Smaller distances are raised to this, so that classes at distance 0 share a voxel equally."""
_TINY, _HUGE = 1e-30, 1e30
_LOG2_E = float(np.log2(np.e))
_FLOAT32_GROUPS = 128
"""The number of groups that are summed in float32 before the sum moves to float64."""
_OWN_WEIGHT, _LOCAL_WEIGHT = 0.7, 0.3
"""The weights of a voxel's own fraction and of the local mean in `denoise_fractions`."""

Space = tuple[Floats, Floats, Floats, Floats, Unrolled]
"""The inputs of `_distance`: z, the optional w, floor and penalty, and the `Model.table`."""
Neighbourhood = tuple[Unrolled, Floats]
"""The flat step to one neighbour of each opposite pair, and the weight of that pair."""


@inline
def _n_classes(space: Space) -> int:
    return len(space[4])


@inline
def _distance(space: Space, i: int, k: int) -> Lanes:
    """Compute D_i = Σ_channels w (z − v_i)² + floor + penalty_i + offset_i for the group at k."""
    z, w, floor, penalty, v = space
    d = broadcast(v[i][-1])
    if len(floor):
        d += first_load(floor, 0, k)
    if len(penalty):
        d += load(penalty, i, k)
    for c in range(len(v[i]) - 1):
        gap = first_load(z, c, k) - v[i][c]
        d += gap * gap * load(w, c, k) if len(w) else gap * gap
    return d


@inline
def _normalize(u: Floats, c: int, k: int, total: Lanes, inside: Floats) -> None:
    """Divide the ``c`` rows of the group at k by their ``total``. Outside the mask, write 0."""
    scale = first_load(inside, 0, k) / (total + _TINY)
    for i in range(c):
        store(u, i, k, load(u, i, k) * scale)


# The next three functions compute u = fuzzy(D) for one group. A kernel calls `_start_fuzzy`,
# then `_add_class` with its own distance D for each class, and then `_finish_fuzzy`. They
# pass on a running value. For m = 2 this is Σ 1 / D. For another m it is the smallest D, because
# powers of the ratios to the smallest D cannot overflow.


@inline
def _start_fuzzy(m: Exponent) -> Lanes:
    return broadcast(0 if m is None else _HUGE)


@inline
def _add_class(u: Floats, i: int, k: int, d: Lanes, m: Exponent, running: Lanes) -> Lanes:
    d = maximum(d, _NEAR)
    if m is None:
        first_store(u, i, k, 1 / d)
        return running + 1 / d
    first_store(u, i, k, d)
    return minimum(running, d)


@inline
def _finish_fuzzy(u: Floats, c: int, k: int, m: Exponent, running: Lanes, inside: Floats) -> None:
    total = running
    if m is not None:
        total = broadcast(0)
        for i in range(c):
            affinity = power(running / load(u, i, k), 1 / (m - 1))
            store(u, i, k, affinity)
            total += affinity
    _normalize(u, c, k, total, inside)


@inline
def _neighbour_sum(around: Neighbourhood, f: Floats, i: int, k: int) -> Lanes:
    """Compute the weighted sum of row i of ``f`` over the neighbours of the group at k."""
    steps, weights = around
    total = broadcast(0)
    for n in range(len(steps)):
        total += weights[n] * (load(f, i, k - steps[n]) + load(f, i, k + steps[n]))
    return total


@inline
def _mean_factors(around: Neighbourhood, inside: Floats, k: int, own: float) -> tuple[Lanes, Lanes]:
    """Compute the factors on the neighbours' sum and on the voxel itself that give their mean.

    ``own`` is 0 for the mean of the neighbours alone, and 1 to include the voxel. The mean at a
    voxel with no neighbour in the mask is its own value.
    """
    count = _neighbour_sum(around, inside, 0, k)
    own_count = if_above(count, 0, own, 1)
    scale = 1 / (count + own_count)
    return scale, scale * own_count


@inline
def _mean(around: Neighbourhood, factors: tuple[Lanes, Lanes], f: Floats, i: int, k: int) -> Lanes:
    """Compute the mean of row i of ``f`` with `_mean_factors`. ``f`` must be 0 outside the mask."""
    return factors[0] * _neighbour_sum(around, f, i, k) + factors[1] * load(f, i, k)


# The memberships of the classifiers.


@kernel
def fcm(groups: Integers, inside: Floats, space: Space, m: Exponent, u: Floats) -> None:
    """Compute the memberships of FCM (Bezdek 1981): u = fuzzy(D)."""
    for k in groups:
        running = _start_fuzzy(m)
        for i in range(_n_classes(space)):
            running = _add_class(u, i, k, _distance(space, i, k), m, running)
        _finish_fuzzy(u, _n_classes(space), k, m, running, inside)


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
    """Compute the memberships of mFCM (Mohamed, Ahmed and Farag 1999)::

    u = fuzzy(D (1 − α mean(previous))²)
    """
    for k in groups:
        running, factors = _start_fuzzy(m), _mean_factors(around, inside, k, 0.0)
        for i in range(_n_classes(space)):
            factor = 1 - alpha * _mean(around, factors, previous, i, k)
            d = _distance(space, i, k) * factor * factor
            running = _add_class(u, i, k, d, m, running)
        _finish_fuzzy(u, _n_classes(space), k, m, running, inside)


@inline
def _kappa(space: Space, i: int, k: int, sigma: float) -> Lanes:
    """Compute the Gaussian similarity κ_i = exp(−D_i / σ²)."""
    return exp2(-_LOG2_E / (sigma * sigma) * _distance(space, i, k))


@inline
def _mean_support(
    around: Neighbourhood, factors: tuple[Lanes, Lanes], u: Floats, i: int, k: int, m: Exponent
) -> Lanes:
    """Compute mean(1 − (1 − u_i)^m), which is 1 minus SKFCM's penalty.

    In this form a neighbour outside the mask, where u is 0, adds nothing to the sum.
    """
    total, own = broadcast(0), load(u, i, k)
    if m is None:
        for step in around[0]:
            a, b = load(u, i, k - step), load(u, i, k + step)
            total += a * (2 - a) + b * (2 - b)
        return factors[0] * total + factors[1] * own * (2 - own)
    for step in around[0]:
        total += 2 - power(1 - load(u, i, k - step), m) - power(1 - load(u, i, k + step), m)
    return factors[0] * total + factors[1] * (1 - power(1 - own, m))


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
    """Compute the memberships of SKFCM (Zhang and Chen 2004)::

    u = fuzzy(1 − κ + α mean((1 − previous)^m)),  where κ = exp(−D / σ²)
    """
    for k in groups:
        running, factors = _start_fuzzy(m), _mean_factors(around, inside, k, 0.0)
        for i in range(_n_classes(space)):
            penalty = 1 - _mean_support(around, factors, previous, i, k, m)
            d = 1 - _kappa(space, i, k, sigma) + alpha * penalty
            running = _add_class(u, i, k, d, m, running)
        _finish_fuzzy(u, _n_classes(space), k, m, running, inside)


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
    """Apply sFCM's spatial step (Chuang et al. 2006): out = u^p local_mean(u)^q, normalised."""
    for k in groups:
        total, factors = broadcast(0), _mean_factors(around, inside, k, 1.0)
        for i in range(len(classes)):
            weight = power(load(u, i, k), p) * power(_mean(around, factors, u, i, k), q)
            first_store(out, i, k, weight)
            total += weight
        _normalize(out, len(classes), k, total, inside)


@kernel
def frbs(
    groups: Integers,
    inside: Floats,
    around: Neighbourhood,
    classes: Unrolled,
    u: Floats,
    out: Floats,
) -> None:
    """Apply the fuzzy rules of FRBS (after Tolias and Panas 1998)::

    H = clip(1 − 4 (mean(u²) − mean(u)²), 0, 1)
    out = H mean(u) + (1 − H) u, normalised
    """
    for k in groups:
        total, factors = broadcast(0), _mean_factors(around, inside, k, 0.0)
        for i in range(len(classes)):
            own, mean, squares = load(u, i, k), _mean(around, factors, u, i, k), broadcast(0)
            for step in around[0]:
                a, b = load(u, i, k - step), load(u, i, k + step)
                squares += a * a + b * b
            variance = factors[0] * squares + factors[1] * own * own - mean * mean
            weight = own + minimum(maximum(1 - 4 * variance, 0), 1) * (mean - own)
            first_store(out, i, k, weight)
            total += weight
        _normalize(out, len(classes), k, total, inside)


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
    """Compute HMRF's posteriors: u = exp(−D / (2 variance) + β mean(previous)), normalised.

    ``previous`` is optional. The lowest energy is subtracted first, so that the sum cannot be 0.
    """
    precision = 0.5 / max(variance, _NEAR)
    for k in groups:
        least, total, factors = (
            broadcast(_HUGE),
            broadcast(0),
            _mean_factors(around, inside, k, 0.0),
        )
        for i in range(_n_classes(space)):
            energy = precision * _distance(space, i, k)
            if len(previous):
                energy -= beta * _mean(around, factors, previous, i, k)
            store(u, i, k, energy)
            least = minimum(least, energy)
        for i in range(_n_classes(space)):
            weight = exp2(_LOG2_E * (least - load(u, i, k)))
            store(u, i, k, weight)
            total += weight
        _normalize(u, _n_classes(space), k, total, inside)


@kernel
def typicalities(
    groups: Integers,
    inside: Floats,
    space: Space,
    gamma: Floats,
    eta: float,
    normalized: bool,
    t: Floats,
) -> None:
    """Compute the typicalities of PCM (Krishnapuram and Keller 1993)::

        t_i = 1 / (1 + (D_i / γ_i)^(1 / (η − 1)))

    ``gamma`` is (classes,), and ``t`` is (classes, voxels). With ``normalized``, t sums to 1.
    """
    for k in groups:
        total = broadcast(0)
        for i in range(len(t)):
            ratio = _distance(space, i, k) / max(gamma[i], _NEAR)
            typical = load(inside, 0, k) / (1 + power(ratio, 1 / (eta - 1)))
            store(t, i, k, typical)
            total += typical
        if normalized:
            _normalize(t, len(t), k, total, inside)


@kernel
def split_off_lesion(
    groups: Integers,
    inside: Floats,
    prior: Floats,
    z: Floats,
    channels: Floats,
    constants: Floats,
    u: Floats,
    weight: np.float32,
    out: Floats,
) -> None:
    """Add a last class, whose share λ is taken from all others: out = ((1 − λ) u, λ), where::

        e = clip(Σ_channels max(up (z − white), down (z − white)) − even, low, high)
        λ = clip(½ + (w ln((p + 0.0001) / (1 − p + 0.01)) + e − f u_1) / (2 sure), 0, 1)

    ``prior`` is p, (1, voxels). ``channels`` has a row of white, up and down for each channel.
    ``constants`` holds w, even, low, high, f and sure. If ``weight`` is not 0, the result is
    multiplied by it and added to ``out``.
    """
    prior_weight, even, low, high, against_first, sure = constants
    for k in groups:
        evidence, p = broadcast(-even), load(prior, 0, k)
        for c in range(len(z)):
            change = load(z, c, k) - channels[c, 0]
            evidence += maximum(channels[c, 1] * change, channels[c, 2] * change)
        odds = (prior_weight / _LOG2_E) * log2((p + 1e-4) / (1.01 - p))
        odds += minimum(maximum(evidence, low), high) - against_first * load(u, 0, k)
        share = minimum(maximum(0.5 + odds * (0.5 / sure), 0), 1)
        share = if_above(load(inside, 0, k), 0, share, 0)
        for i in range(len(out)):
            own = load(u, i, k) * (1 - share) if i < len(u) else share
            store(out, i, k, load(out, i, k) + weight * own if weight else own)


# The distances and sums from which a fit updates its model.


@kernel
def distances(groups: Integers, space: Space, sigma: float, out: Floats) -> None:
    """Fill ``out`` (classes, voxels) with D, or with κ = exp(−D / σ²) if σ is above 0."""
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
    room: Floats,
    sums: Floats,
) -> None:
    """Add up the numerator and the denominator of each class's new centre::

        sums[0] += Σ_voxels p z,  sums[1] += Σ_voxels p,  where p = weight · u^m · factor · w

    ``weight`` is (voxels,), the optional ``factor`` is (classes, voxels), ``z`` and the optional
    ``w`` are (channels, voxels), and ``sums`` is float64 (2, classes, channels).

    A float32 sum over millions of voxels can be wrong by 1%. So only short runs are summed in
    float32, and pass through ``room`` (2, WIDTH) into the float64 sums.
    """
    for start in range(0, len(groups), _FLOAT32_GROUPS):
        for i in range(len(u)):
            for c in range(len(z)):
                moment, mass = broadcast(0), broadcast(0)
                for n in range(start, min(start + _FLOAT32_GROUPS, len(groups))):
                    k = groups[n]
                    p = load(weight, 0, k) * power(load(u, i, k), m)
                    if len(factor):
                        p *= load(factor, i, k)
                    if len(w):
                        p *= load(w, c, k)
                    moment += p * load(z, c, k)
                    mass += p
                store(room, 0, 0, moment)
                store(room, 1, 0, mass)
                for lane in range(WIDTH):
                    sums[0, i, c] += room[0, lane]
                    sums[1, i, c] += room[1, lane]


@kernel
def class_sums(groups: Integers, u: Floats, m: Exponent, values: Floats, out: Floats) -> None:
    """Compute out[r] = Σ_i values[r, i] u_i^m at each voxel, from ``values`` (rows, classes)."""
    for k in groups:
        for r in range(len(values)):
            total = broadcast(0)
            for i in range(len(u)):
                total += values[r, i] * power(load(u, i, k), m)
            store(out, r, k, total)


# The maps of a result, which follow from the memberships.


@kernel
def vote(
    groups: Integers, inside: Floats, classes: Unrolled, u: Floats, labels: Labels, total: Floats
) -> None:
    """Label each voxel with the class 1..c of its largest membership, or with 0 outside the mask.

    The first of equal memberships wins. ``labels`` is uint8 (voxels,). The memberships are also
    added to the optional ``total`` (classes, voxels).
    """
    for k in groups:
        best, choice = broadcast(-_HUGE), broadcast(0)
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
    member_weight: float,
    f: Floats,
    total: Floats,
) -> None:
    """Add one member's tissue fractions, times ``member_weight``, to ``total`` (classes, voxels).

    In a voxel that mixes two tissues, the fraction of each is linear in the intensity: it is 1 at
    that tissue's centre, and 0 at the other's. From the squared distances D, this is::

        f_i = min over j ≠ i of ½ + (D_j − D_i) / (2 (gap_ij + |p_j − p_i|))

    The fractions are then clipped to 0..1 and normalised. gap_ij is the squared distance between
    two centres. p is the optional ``penalty`` of a prior, which D already includes. It moves the
    intensity at which f is ½. It is in the denominator so that a prior alone cannot make f reach 1.

    ``d`` and ``penalty`` are (classes, voxels), and ``f`` is (classes, WIDTH) of working memory.
    """
    for k in groups:
        norm = broadcast(_TINY)
        for i in range(len(d)):
            least = broadcast(1)
            for j in range(len(d)):
                if j != i:
                    span = broadcast(max(gaps[i, j], _NEAR))
                    if len(penalty):
                        a, b = load(penalty, i, k), load(penalty, j, k)
                        span += maximum(a - b, b - a)
                    least = minimum(least, 0.5 + 0.5 * (load(d, j, k) - load(d, i, k)) / span)
            store(f, i, 0, maximum(least, 0))
            norm += maximum(least, 0)
        weight = member_weight * load(inside, 0, k) / norm
        for i in range(len(d)):
            store(total, i, k, load(total, i, k) + load(f, i, 0) * weight)


@kernel
def denoise_fractions(
    groups: Integers, inside: Floats, around: Neighbourhood, f: Floats, out: Floats
) -> None:
    """Reduce the noise in the tissue fractions ``f`` (classes, voxels)::

        out = (0.7 f + 0.3 local_mean(f)) √local_mean(f), normalised

    A fraction of a tissue that none of the neighbours has is mostly noise, so it is made smaller.
    """
    for k in groups:
        total, factors = broadcast(0), _mean_factors(around, inside, k, 1.0)
        for i in range(len(f)):
            mean = _mean(around, factors, f, i, k)
            blend = _OWN_WEIGHT * load(f, i, k) + _LOCAL_WEIGHT * mean
            weight = if_above(mean, 0, blend * power(mean, 0.5), 0)
            first_store(out, i, k, weight)
            total += weight
        _normalize(out, len(out), k, total, inside)


@kernel
def entropy(groups: Integers, total: Floats, n_members: int, bits: float, out: Floats) -> None:
    """Compute the uncertainty −Σ_i p_i log₂ p_i / ``bits``, clipped to 0..1.

    p = total / n_members is the members' mean membership. ``total`` is (classes, voxels), and
    ``out`` is (voxels,).
    """
    for k in groups:
        h = broadcast(0)
        for i in range(len(total)):
            p = load(total, i, k) * (1 / n_members)
            h -= p * log2(p)
        store(out, 0, k, minimum(maximum(h * (1 / bits), 0), 1))


@kernel
def clear(groups: Integers, rows: Floats) -> None:
    """Set the ``groups`` of all ``rows`` to 0."""
    for r in range(len(rows)):
        for k in groups:
            store(rows, r, k, 0)
