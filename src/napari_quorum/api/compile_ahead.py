"""The helper of `compiling`. It makes tiny runs, in roughly the opposite order of a real one."""

import numpy as np

from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.api.combining import combine
from napari_quorum.api.segmentation import segment
from napari_quorum.classifiers import DEFAULT_MEMBERS
from napari_quorum.registration.displacement import DisplacementField
from napari_quorum.registration.transform import Transform


def compile_ahead() -> None:
    """Call the kernels of a run with the default settings."""
    image, labels = np.random.default_rng(0).gamma(9, size=(8, 8, 8)), np.ones((2, 2, 2), np.uint8)
    combine([labels])
    StructureLookup(labels[None], labels[None], np.zeros(3), np.ones(3)).structures(labels)
    for member in reversed(DEFAULT_MEMBERS):
        result = segment(image, members=[member], bias_correction=False, denoise=False)
    _ = result.fractions  # This and the transform are needed only by a save.
    Transform(np.eye(4), DisplacementField(np.zeros((3, 2, 2, 2)), np.eye(4))).apply([0, 0, 0])


if __name__ == "__main__":
    compile_ahead()
