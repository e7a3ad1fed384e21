"""The filter that runs before the members: denoising and partial-volume sharpening in one pass."""

from typing import NamedTuple

import numpy as np

from napari_quorum.arrays import Floats, Integers
from napari_quorum.classifiers.layout import neighbour_offsets
from napari_quorum.classifiers.patch import Patch, SamplePatch

TUNE = dict(near=0.0, far=0.0, edge=6.0, ring=0.0, purity=1.0)


class Filter(NamedTuple):
    """x + Σ weight δ / (1 + (δ / edge)²), over the differences δ to in-mask neighbours."""

    offsets: Integers
    """(pairs, 3): one of each opposite pair."""
    weights: Floats
    """(channels, pairs)"""
    edges: Floats
    """(channels, pairs)"""

    def apply(self, patch: Patch, depth: int, out: Floats) -> None:
        """Filter the patch's intensities into ``out``."""
        taps = patch.layout.steps(self.offsets), self.weights, self.edges
        patch.kernels.add_differences(patch.tiles(depth), *taps, patch.inside, patch.x, out)


def measure_noise(sample: SamplePatch) -> Floats:
    """Each channel's noise σ, from the median of the finest diagonal Haar details."""
    layout = sample.layout
    detail, whole = (
        layout.boxes(sample.x)[:, *layout.core],
        layout.boxes(sample.inside)[layout.core],
    )
    for axis in np.flatnonzero(layout.axes):
        before, after = ((slice(None),) * axis + (part,) for part in (np.s_[:-1], np.s_[1:]))
        detail = (detail[:, *after] - detail[:, *before]) * np.float32(0.5**0.5)
        whole = whole[after] * whole[before]
    details = np.abs(detail[:, whole > 0])
    if details.size == 0:
        return np.zeros(len(sample.x))
    noise: Floats = np.median(details, axis=1) / 0.6745
    return noise


def design_filter(
    sample: SamplePatch, noise: Floats, denoise: bool, sharpen: bool
) -> Filter | None:
    near = np.eye(3, dtype=int)[list(sample.layout.axes)]
    ring = np.array(
        [
            o
            for o in neighbour_offsets(sample.layout.axes, 2)
            if np.abs(o).max() == 1 and np.abs(o).sum() == 2
        ]
    ).reshape(-1, 3)
    offsets = np.vstack([near, 2 * near, ring])
    w = [TUNE["near"]] * len(near) + [TUNE["far"]] * len(near) + [TUNE["ring"]] * len(ring)
    e = np.array(
        [TUNE["edge"]] * len(near)
        + [TUNE.get("faredge", 1e4)] * len(near)
        + [TUNE["edge"]] * len(ring)
    )
    return Filter(
        offsets,
        np.tile(w, (len(noise), 1)).astype(np.float32),
        (noise[:, None] * e + 1e-4).astype(np.float32),
    )


def purity(sample: SamplePatch) -> Floats:
    """Weights near 1 for voxels that are like their neighbours, and less for mixtures of classes."""
    floor = sample.fork().blend_neighbours(sample.x, 1.0, 1).floor
    assert floor is not None
    counted = np.flatnonzero(sample.weight > 0)
    roughness = floor[0, counted]
    weights = np.zeros_like(sample.weight)
    weights[counted] = 1 / (1 + (roughness / max(np.median(roughness), 1e-8)) ** TUNE["purity"])
    return weights
