"""The MNI template: its grid, and the images of it that `tools/build_template.py` makes."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.core.axes import Axis
from napari_quorum.core.volume import Grid

SPACE = "MNI152NLin2009aSym"
"""The name in BIDS of the ICBM 152 nonlinear symmetric template, version 2009a."""
GRID = Grid(
    (197, 233, 189),
    (1.0, 1.0, 1.0),
    np.array([[1.0, 0, 0, -98], [0, 1, 0, -134], [0, 0, 1, -72], [0, 0, 0, 1]]),
    {"space": "mni"},
)

AXES = (Axis(-72, 2, 81), Axis(-114, 2, 101), Axis(-82, 2, 83))
"""The nodes of the template's images, in MNI mm to superior, anterior and right."""
FINE_AXES = tuple(Axis(axis.first, 1, 2 * axis.size - 1) for axis in AXES)

FILE = Path(__file__).with_name("data") / "template.npz"


class Template(NamedTuple):
    """What the registration and the parcellation need of the template."""

    images: Floats
    """(channels, z, y, x) on `AXES`: its tissues, as `tissues.paint` shows them."""
    landmarks: Floats
    """The `tissues.landmarks` of its structures."""
    parcels: Labels
    """On `FINE_AXES`: the index in `parcels.NUMBERS` of the nearest parcel."""


@cache
def load_template() -> Template:
    """Read the template. It is symmetric, so its file holds the right half."""
    with np.load(FILE) as file:
        images, parcels = (
            np.concatenate([half[..., :0:-1], half], axis=-1)
            for half in (file["images"], file["parcels"])
        )
        return Template(images / np.float32(127), file["landmarks"], parcels)
