"""The edge-preserving filter that runs before the members, as strongly as the noise asks."""

import itertools
from dataclasses import dataclass

import numpy as np

from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.kernels.packed import PackedSample, PackedVoxels

# Each setting runs between two values as the noise σ, in scaled intensity, runs between these.
_NOISE = 0.035, 0.06
_EDGES = (4.0, 7.0), (12.0, 25.0)
"""In σ, the difference that counts as an edge at one step, and at two."""
_SHARPEN = (0.0, 0.2), (-0.48, -0.55)
"""The share of a near weight that is added to itself, and to the far one.

The least-squares filter keeps the blur of partial volume, and most members smooth again. Sharpening
in step with the smoothing gives that back, and leaves a clean image alone.
"""
_DESIGN_VOXELS = 8_000


@dataclass(frozen=True, eq=False)
class Filter:
    """x + Σ weight δ / (1 + (δ / edge)²), over the differences δ to in-mask neighbours."""

    offsets: Integers
    """(pairs, 3): one of each opposite pair."""
    weights: Floats
    """(channels, pairs)"""
    edges: Floats
    """(channels, pairs)"""

    def apply(self, patch: PackedVoxels, depth: int, out: Floats) -> None:
        """Filter the patch's intensities into ``out``."""
        taps = patch.layout.steps(self.offsets), self.weights, self.edges
        patch.features.add_differences(patch.groups(depth), patch.inside, *taps, patch.x, out)


def measure_noise(sample: PackedSample) -> Floats:
    """Each channel's noise σ, from the finest diagonal Haar detail in the flatter cubes of voxels.

    Flatness is judged by the other details, which white noise leaves independent of that one.
    """
    corners = np.array(list(itertools.product(*[range(1 + used) for used in sample.layout.axes])))
    cubes = _some(sample.counted) + (corners @ sample.layout.strides)[:, None]
    cubes = cubes[:, sample.inside.take(cubes).all(axis=0)]
    if cubes.shape[1] < 16 or len(corners) == 1:
        return np.zeros(len(sample.x))
    haar = (-1.0) ** (corners @ corners.T) / np.sqrt(len(corners))
    noise = []
    for x in sample.x:
        details = np.einsum("ab,bn->an", haar[1:].astype(np.float32), x.take(cubes))
        roughness = np.square(details[:-1]).sum(axis=0)
        flat = roughness <= np.median(roughness)
        noise.append(np.median(np.abs(details[-1, flat])) / 0.6745)
    return np.array(noise)


def _some(voxels: Integers) -> Integers:
    return voxels[:: max(len(voxels) // _DESIGN_VOXELS, 1)]


def design_filter(sample: PackedSample, noise: Floats) -> Filter:
    """The weights, at one and two steps along each axis, with the least squared error.

    Stein's unbiased risk estimate gives that error without the clean image. The filter is linear
    in its weights, so they solve one small system (SURE-LET; Blu and Luisier 2007).
    """
    near = np.eye(3, dtype=int)[list(sample.layout.axes)]
    offsets, n = np.vstack([near, 2 * near]), len(near)
    steps = sample.layout.steps(offsets)
    at = _some(sample.counted)
    around = at + np.stack([steps, -steps])[..., None]
    present = sample.inside.take(around)
    weights, edges = np.empty((2, len(noise), 2 * n), np.float32)
    for x, sigma, edge, w in zip(sample.x, noise, edges, weights, strict=True):
        edge[:] = max(sigma, 1e-5) * np.repeat([np.interp(sigma, _NOISE, e) for e in _EDGES], n)
        delta = x.take(around) - x.take(at)
        ratio = np.square(delta / edge[:, None])
        mute = present / (1 + ratio)
        terms = (delta * mute).sum(axis=0)
        slopes = ((1 - ratio) * mute * mute).sum(axis=0).mean(axis=1)
        gram = np.einsum("an,bn->ab", terms, terms) / len(at)
        # The ridge keeps an image of a few voxels from giving wild weights.
        ridge = (20 * sigma**2 / len(at) + 1e-12) * np.eye(len(gram))
        w[:] = np.linalg.solve(gram + ridge, sigma**2 * slopes)
        w += np.outer([np.interp(sigma, _NOISE, share) for share in _SHARPEN], w[:n]).ravel()
    return Filter(offsets, weights, edges)
