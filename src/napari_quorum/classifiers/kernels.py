"""The Numba loops from which every classifier is built.

Arrays are float32, (rows, voxels) or (voxels,), over the flat voxels of a `Patch`. A kernel visits
only ``tiles``, (start, stop) pairs short enough to stay in the L1 cache, with the voxel loop
innermost so that it is vectorised. Indices are unsigned, which spares the check for negative ones.
An optional array that is absent has no rows. Kernels that call each other must stay in this file.
"""

import numpy as np

from napari_quorum.arrays import Floats, Integers, Labels
from napari_quorum.jit import inline, kernel, reduction

TILE = 1024
_0, _1, _2 = np.float32(0), np.float32(1), np.float32(2)
_NEAR = np.float32(1e-12)
"""Distances below this count as equal, so that classes at distance 0 share a voxel."""
_TINY = np.float32(1e-30)
_HUGE = np.float32(1e30)
_LOG2_E = np.float32(np.log2(np.e))

# LLVM does not vectorise calls to log, exp or pow, so they are series here, good to float32.
_LOG_SERIES = tuple(np.float32(2 * np.log2(np.e) / n) for n in (7, 5, 3, 1))
_EXP_SERIES = tuple(np.float32(np.log(2) ** n / np.prod(range(1, n + 1))) for n in range(6, -1, -1))
_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)


@inline
def _log2(x: np.float32) -> np.float32:
    bits = np.float32(max(x, _TINY)).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    t = (mantissa - _1) / (mantissa + _1)
    a, b, c, d = _LOG_SERIES
    return np.float32(exponent) + t * (((a * (t * t) + b) * (t * t) + c) * (t * t) + d)


@inline
def _exp2(x: np.float32) -> np.float32:
    x = min(max(x, np.float32(-50)), np.float32(50))  # products stay clear of slow denormals
    whole = np.floor(x + np.float32(0.5))
    t = x - whole
    a, b, c, d, e, f, g = _EXP_SERIES
    series = (((((a * t + b) * t + c) * t + d) * t + e) * t + f) * t + g
    return np.float32(series * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@kernel
def _power(values: Floats, start: int, stop: int, exponent: np.float32, out: Floats) -> None:
    """One tile of ``values`` to a power, written from the start of ``out``."""
    if exponent == _2:
        for k in range(start, stop):
            out[k - start] = values[k] * values[k]
    elif exponent == _1:
        for k in range(start, stop):
            out[k - start] = values[k]
    else:
        for k in range(start, stop):
            out[k - start] = _exp2(exponent * _log2(values[k]))


@kernel
def _normalise(u: Floats, start: int, stop: int, inside: Floats, total: Floats) -> None:
    """Scale one tile of ``u`` so that its classes sum to 1 inside the mask, and to 0 outside."""
    for k in range(start, stop):
        total[k - start] = _TINY + u[0, k]
    for i in range(1, len(u)):
        for k in range(start, stop):
            total[k - start] += u[i, k]
    for k in range(start, stop):
        total[k - start] = inside[k] / total[k - start]
    for i in range(len(u)):
        for k in range(start, stop):
            u[i, k] *= total[k - start]


@kernel
def _least(d: Floats, start: int, stop: int, out: Floats) -> None:
    for k in range(start, stop):
        out[k - start] = d[0, k]
    for i in range(1, len(d)):
        for k in range(start, stop):
            out[k - start] = min(out[k - start], d[i, k])


@kernel
def rescale(
    tiles: Integers, inside: Floats, factors: Floats, limits: Floats, ungain: Floats, x: Floats
) -> None:
    """In place, x times its channel's factor, clipped, times any ``ungain``; 0 outside the mask."""
    for c in range(len(x)):
        factor, low, high = factors[c], limits[c, 0], limits[c, 1]
        for t in range(len(tiles)):
            for k in range(tiles[t, 0], tiles[t, 1]):
                scaled = min(max(x[c, k] * factor, low), high) * inside[k]
                x[c, k] = scaled * (ungain[c, k] if len(ungain) else _1)


@kernel
def distances(
    tiles: Integers, z: Floats, w: Floats, floor: Floats, v: Floats, offsets: Floats, d: Floats
) -> None:
    """d_i = Σ_channels w (z − v_i)² + floor + offset_i, with ``w`` and ``floor`` optional."""
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(v)):
            offset = offsets[i]
            for channel in range(len(z)):
                centre = v[i, channel]
                for k in range(start, stop):
                    gap = z[channel, k] - centre
                    base = d[i, k] if channel else offset + (floor[0, k] if len(floor) else _0)
                    d[i, k] = base + gap * gap * (w[channel, k] if len(w) else _1)


@kernel
def fuzzy_memberships(tiles: Integers, inside: Floats, m: np.float32, d: Floats) -> None:
    """In place, u_i = d_i^(−1/(m−1)) / Σ_j d_j^(−1/(m−1))."""
    row, exponent = np.empty(TILE, np.float32), _1 / (m - _1)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        if m == _2:
            for i in range(len(d)):
                for k in range(start, stop):
                    d[i, k] = _1 / max(d[i, k], _NEAR)
        else:  # as ratios to the least distance, which no exponent can overflow
            _least(d, start, stop, row)
            for i in range(len(d)):
                for k in range(start, stop):
                    ratio = max(row[k - start], _NEAR) / max(d[i, k], _NEAR)
                    d[i, k] = _exp2(exponent * _log2(ratio))
        _normalise(d, start, stop, inside, row)


@kernel
def typicalities(
    tiles: Integers, inside: Floats, gamma: Floats, eta: np.float32, d: Floats
) -> None:
    """In place, t_i = 1 / (1 + (d_i / γ_i)^(1/(η−1)))."""
    row = np.empty(TILE, np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(d)):
            scale = _1 / max(gamma[i], _NEAR)
            for k in range(start, stop):
                d[i, k] *= scale
            _power(d[i], start, stop, _1 / (eta - _1), row)
            for k in range(start, stop):
                d[i, k] = inside[k] / (_1 + row[k - start])


@kernel
def normalise(tiles: Integers, inside: Floats, u: Floats) -> None:
    """In place, u_i / Σ_j u_j."""
    row = np.empty(TILE, np.float32)
    for t in range(len(tiles)):
        _normalise(u, tiles[t, 0], tiles[t, 1], inside, row)


@reduction
def weighted_sums(
    tiles: Integers, weight: Floats, u: Floats, m: np.float32, factor: Floats, z: Floats, w: Floats
) -> Floats:
    """(2, classes, channels): Σ p z and Σ p, for p = weight u^m factor w. The last two are optional.

    Tiles are summed in float32 and added up in float64.
    """
    sums, pull = np.zeros((2, len(u), len(z))), np.empty(TILE, np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(u)):
            _power(u[i], start, stop, m, pull)
            for channel in range(len(z)):
                moment, mass = _0, _0
                for k in range(start, stop):
                    p = pull[k - start] * weight[k] * (factor[i, k] if len(factor) else _1)
                    p *= w[channel, k] if len(w) else _1
                    moment += p * z[channel, k]
                    mass += p
                sums[0, i, channel] += moment
                sums[1, i, channel] += mass
    return sums


@kernel
def class_sums(tiles: Integers, u: Floats, m: np.float32, values: Floats, out: Floats) -> None:
    """out_r = Σ_i values_ri u_i^m."""
    pull = np.empty(TILE, np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(u)):
            _power(u[i], start, stop, m, pull)
            for r in range(len(values)):
                value = values[r, i]
                for k in range(start, stop):
                    out[r, k] = (out[r, k] if i else _0) + value * pull[k - start]


# Neighbourhoods. ``steps`` are the flat offsets to one of each opposite pair of neighbours.


@kernel
def neighbour_mean(
    tiles: Integers,
    steps: Integers,
    weights: Floats,
    count: Floats,
    own: np.float32,
    f: Floats,
    out: Floats,
) -> None:
    """(Σ weight f_neighbour + own f) / (count + own), for an ``f`` that is 0 outside the mask.

    A voxel with no neighbour keeps its value; with no ``count`` the sum is left undivided. Pairs
    are taken three at a time, so the number of ``steps`` is a multiple of three.
    """
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(f)):
            for s in range(0, len(steps), 3):
                a, b, c = steps[s], steps[s + 1], steps[s + 2]
                wa, wb, wc = weights[s], weights[s + 1], weights[s + 2]
                for k in range(start, stop):
                    out[i, k] = (out[i, k] if s else _0) + (
                        wa * (f[i, k - a] + f[i, k + a])
                        + wb * (f[i, k - b] + f[i, k + b])
                        + wc * (f[i, k - c] + f[i, k + c])
                    )
            if len(count):
                for k in range(start, stop):
                    share = own if count[0, k] > _0 else _1
                    out[i, k] = (out[i, k] + share * f[i, k]) / (count[0, k] + share)


@kernel
def _sort(start: int, stop: int, n_sorted: int, rows: Floats) -> None:
    """Bubble each column's ``n_sorted`` largest values to the last rows, in order."""
    for done in range(n_sorted):
        for r in range(len(rows) - 1 - done):
            for k in range(start, stop):
                a, b = rows[r, k], rows[r + 1, k]
                rows[r, k], rows[r + 1, k] = min(a, b), max(a, b)


@kernel
def sort_columns(n_sorted: int, rows: Floats) -> None:
    """`_sort` for whole rows."""
    for start in range(0, rows.shape[1], TILE):
        _sort(np.uint64(start), np.uint64(min(start + TILE, rows.shape[1])), n_sorted, rows)


@kernel
def local_median(tiles: Integers, steps: Integers, inside: Floats, x: Floats, out: Floats) -> None:
    """The median of a voxel and its neighbours. It stands in for those outside the mask."""
    pairs = len(steps)
    rows = np.empty((2 * pairs + 1, TILE), np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for channel in range(len(x)):
            for r in range(len(rows)):
                step = (
                    steps[r] if r < pairs else -steps[r - pairs] if r < 2 * pairs else start - start
                )
                for k in range(start, stop):
                    own, other = x[channel, k], x[channel, k + step]
                    rows[r, k - start] = other if inside[k + step] > _0 else own
            _sort(start - start, stop - start, pairs + 1, rows)
            for k in range(start, stop):
                out[channel, k] = rows[pairs, k - start]


@kernel
def blend_neighbours(
    tiles: Integers,
    steps: Integers,
    inside: Floats,
    z: Floats,
    alpha: np.float32,
    of_mean: bool,
    x: Floats,
    median: Floats,
    h: np.float32,
    blend: Floats,
    floor: Floats,
) -> None:
    """Complete the square in (z − v)² + α ⟨(z − v)²⟩ = (1 + α) ((blend − v)² + floor).

    With ``of_mean`` the second term is α (⟨z⟩⁺ − v)². With a ``median``, a neighbour's weight in
    the mean is 1 / (1 + ((x − median) / h)²).
    """
    mass, first, second = np.empty((3, TILE), np.float32)
    share, per_h = alpha / (_1 + alpha), _1 / h
    spread = _0 if of_mean else share
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for c in range(len(z)):
            for j in range(stop - start):
                mass[j], first[j], second[j] = _1 if of_mean else _TINY, _0, _0
            for s in steps:
                for k in range(start, stop):
                    wa, wb = inside[k - s], inside[k + s]
                    if len(median):
                        a = (x[c, k - s] - median[c, k]) * per_h
                        b = (x[c, k + s] - median[c, k]) * per_h
                        wa, wb = wa / (_1 + a * a), wb / (_1 + b * b)
                    a, b = z[c, k - s] - z[c, k], z[c, k + s] - z[c, k]
                    mass[k - start] += wa + wb
                    first[k - start] += wa * a + wb * b
                    second[k - start] += wa * a * a + wb * b * b
            for k in range(start, stop):
                per_mass = _1 / mass[k - start]
                mean = first[k - start] * per_mass
                variance = max(second[k - start] * per_mass - mean * mean, _0)
                blend[c, k] = z[c, k] + share * mean
                rest = share * (_1 - share) * mean * mean + spread * variance
                floor[0, k] = (floor[0, k] if c else _0) + rest


@kernel
def add_differences(
    tiles: Integers,
    steps: Integers,
    weights: Floats,
    edges: Floats,
    inside: Floats,
    x: Floats,
    out: Floats,
) -> None:
    """x + Σ weight δ / (1 + (δ / edge)²), for the differences δ to in-mask neighbours.

    ``weights`` and ``edges`` are (channels, steps).
    """
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for c in range(len(x)):
            for k in range(start, stop):
                out[c, k] = x[c, k]
            for n in range(len(steps)):
                s, weight, per_edge = steps[n], weights[c, n], _1 / (edges[c, n] * edges[c, n])
                for k in range(start, stop):
                    a, b = x[c, k - s] - x[c, k], x[c, k + s] - x[c, k]
                    mute_a, mute_b = _1 + a * a * per_edge, _1 + b * b * per_edge
                    both = inside[k - s] * a * mute_b + inside[k + s] * b * mute_a
                    out[c, k] += inside[k] * weight * both / (mute_a * mute_b)


# What is particular to one classifier. ``around`` is a neighbour mean.


@kernel
def shorten(tiles: Integers, alpha: np.float32, around: Floats, d: Floats) -> None:
    """mFCM, in place: d (1 − α ⟨u⟩)²."""
    for t in range(len(tiles)):
        for i in range(len(d)):
            for k in range(tiles[t, 0], tiles[t, 1]):
                factor = _1 - alpha * around[i, k]
                d[i, k] *= factor * factor


@kernel
def reweight(
    tiles: Integers, inside: Floats, u: Floats, p: np.float32, q: np.float32, around: Floats
) -> None:
    """sFCM, into ``around``: u^p ⟨u⟩^q, normalised."""
    own, near = np.empty((2, TILE), np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(u)):
            _power(u[i], start, stop, p, own)
            _power(around[i], start, stop, q, near)
            for k in range(start, stop):
                around[i, k] = own[k - start] * near[k - start]
        _normalise(around, start, stop, inside, own)


@kernel
def complement(tiles: Integers, inside: Floats, u: Floats, m: np.float32, out: Floats) -> None:
    """SKFCM: (1 − u)^m, and 0 outside the mask."""
    row = np.empty(TILE, np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(u)):
            for k in range(start, stop):
                out[i, k] = _1 - u[i, k]
            _power(out[i], start, stop, m, row)
            for k in range(start, stop):
                out[i, k] = inside[k] * row[k - start]


@kernel
def kernelise(
    tiles: Integers, sigma: np.float32, alpha: np.float32, around: Floats, d: Floats
) -> None:
    """SKFCM, in place: d ← 1 − κ + α ⟨(1 − u)^m⟩, and ``around`` ← κ = exp(−d / σ²)."""
    rate = -_LOG2_E / (sigma * sigma)
    for t in range(len(tiles)):
        for i in range(len(d)):
            for k in range(tiles[t, 0], tiles[t, 1]):
                similarity = _exp2(rate * d[i, k])
                d[i, k] = _1 - similarity + alpha * around[i, k]
                around[i, k] = similarity


@kernel
def square(tiles: Integers, u: Floats, out: Floats) -> None:
    """FRBS: u²."""
    for t in range(len(tiles)):
        for i in range(len(u)):
            for k in range(tiles[t, 0], tiles[t, 1]):
                out[i, k] = u[i, k] * u[i, k]


@kernel
def impose_mean(
    tiles: Integers, inside: Floats, u: Floats, squares: Floats, around: Floats
) -> None:
    """FRBS, into ``around``: H ⟨u⟩ + (1 − H) u, normalised, with H = 1 − 4 var(u) in 0..1."""
    row = np.empty(TILE, np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(u)):
            for k in range(start, stop):
                mean = around[i, k]
                uniform = min(max(_1 - _2 * _2 * (squares[i, k] - mean * mean), _0), _1)
                around[i, k] = u[i, k] + uniform * (mean - u[i, k])
        _normalise(around, start, stop, inside, row)


@kernel
def posteriors(
    tiles: Integers,
    inside: Floats,
    variance: np.float32,
    beta: np.float32,
    around: Floats,
    d: Floats,
) -> None:
    """HMRF, in place: exp(−d / 2σ² + β ⟨u⟩), normalised."""
    row, precision = np.empty(TILE, np.float32), _1 / (_2 * max(variance, _NEAR))
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(d)):
            for k in range(start, stop):
                d[i, k] = precision * d[i, k] - (beta * around[i, k] if len(around) else _0)
        _least(d, start, stop, row)
        for i in range(len(d)):
            for k in range(start, stop):
                d[i, k] = _exp2(_LOG2_E * (row[k - start] - d[i, k]))
        _normalise(d, start, stop, inside, row)


@kernel
def apply_gain(tiles: Integers, x: Floats, ratio: Floats, rest: Floats, floor: Floats) -> None:
    """CLIC: ``ratio`` ← x ratio, and floor = Σ_channels x² rest."""
    for t in range(len(tiles)):
        for c in range(len(x)):
            for k in range(tiles[t, 0], tiles[t, 1]):
                ratio[c, k] *= x[c, k]
                floor[0, k] = (floor[0, k] if c else _0) + x[c, k] * x[c, k] * rest[c, k]


# From memberships to maps.


@kernel
def vote(tiles: Integers, inside: Floats, u: Floats, labels: Labels, total: Floats) -> None:
    """The class 1..c of the largest membership, or 0 outside; ``u`` is added to any ``total``."""
    best, choice = np.empty((2, TILE), np.float32)
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(u)):
            number = np.float32(i + 1)
            for k in range(start, stop):
                value, so_far = u[i, k], best[k - start] if i else -_HUGE
                earlier = choice[k - start]
                choice[k - start] = number if value > so_far else earlier
                best[k - start] = max(value, so_far)
            if len(total):
                for k in range(start, stop):
                    total[i, k] += u[i, k]
        for k in range(start, stop):
            labels[k] = np.int32(choice[k - start] * inside[k])


@kernel
def entropy(
    tiles: Integers, total: Floats, n_members: np.float32, bits: np.float32, out: Floats
) -> None:
    """−Σ p log₂ p / ``bits``, in 0..1, for p = total / n_members."""
    per_member, per_bit = _1 / n_members, _1 / bits
    for t in range(len(tiles)):
        start, stop = tiles[t, 0], tiles[t, 1]
        for i in range(len(total)):
            for k in range(start, stop):
                p = total[i, k] * per_member
                out[k] = (out[k] if i else _0) - p * _log2(p)
        for k in range(start, stop):
            out[k] = min(max(out[k] * per_bit, _0), _1)
