"""Images with a known truth. Each is made on the spot from a seed, and none needs a download."""

from napari_quorum.samples.artifacts import add_gain, add_rician_noise, smooth_gain
from napari_quorum.samples.mni import brain
from napari_quorum.samples.phantoms import phantom_2d, phantom_3d
from napari_quorum.samples.sample import Sample

__all__ = [
    "Sample",
    "add_gain",
    "add_rician_noise",
    "brain",
    "phantom_2d",
    "phantom_3d",
    "smooth_gain",
]
