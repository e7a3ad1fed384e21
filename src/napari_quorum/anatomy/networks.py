"""Run the two trained networks. The model card in the manual describes them.

Both take float32 images whose axes run to superior, anterior and right, and in which 0 is no
signal. The constants here must be those that `tools/prior` trained them with.
"""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import KINDS
from napari_quorum.core.arrays import Floats
from napari_quorum.core.blocks import in_threads

WIDE_SHAPE, WIDE_MM = (40, 40, 40), 6.6
"""The locator's view."""
CLOSE_SHAPE, CLOSE_MM = (80, 96, 80), 2.0
"""The segmenter's view. It is zoomed so that the skull holds `USUAL_ML`."""
USUAL_ML = 1500
CENTER_MM = (4, 0, 0)
"""Where the centre of the skull's cavity lies in the close view, from the view's own centre."""

CLASSES = ("background", *KINDS, "lesion", "missing")
"""The classes of a voxel. "missing" is where brain would be if the image had not been cut."""
IMAGE_KINDS = ("T1", "T2", "PD", "FLAIR", "diffusion", "no MR", "no brain")
"""The classes of a whole image. "no MR" is CT, PET or a perfusion map."""

PASSES = ("network", "mirrored")
"""The segmenter reads its view twice: as it is, and mirrored and shifted by one voxel. The shift
changes which voxels share a cell of the network. So the two passes make different errors."""

_THREADS = 4
"""It is the same on every machine, because the rounding of small convolutions depends on it."""


class Location(NamedTuple):
    """What the locator finds in the wide view."""

    inside: Floats
    """The fraction of each cube of 2³ voxels that lies inside the skull."""
    directions: Floats
    """(2, 3): vectors to the top and to the front of the head."""
    is_brain: float
    """A probability."""


class Prediction(NamedTuple):
    """What the segmenter finds in the close view."""

    passes: dict[str, Floats]
    """The probabilities, (classes, z, y, x), from each of the `PASSES`."""
    right: Floats
    """The log odds that a voxel lies in the right half of the brain."""
    kinds: dict[str, float]
    """The probability of each of `IMAGE_KINDS`."""
    is_stripped: bool


def locate(view: Floats) -> Location:
    """Find a head of any size and direction in the wide view."""
    inside, directions, is_brain = _run("locator", image=view)
    return Location(inside, directions, is_brain.item())


def read(view: Floats, size: float) -> Prediction:
    """Classify the close view, in which the head has 1 / ``size`` of its true length."""
    views = view, _mirrored(view)
    first, second = in_threads(
        [partial(_run, "segmenter", image=each, size=np.array([size])) for each in views]
    )
    passes = dict(zip(PASSES, (first[0], _mirrored(second[0], back=True)), strict=True))
    right = (first[1] - _mirrored(second[1], back=True)) / 2
    kinds, is_stripped = ((a + b) / 2 for a, b in zip(first[2:], second[2:], strict=True))
    named = dict(zip(IMAGE_KINDS, kinds.tolist(), strict=True))
    return Prediction(passes, right, named, is_stripped.item() > 0.5)


def _mirrored(voxels: Floats, back: bool = False) -> Floats:
    """Swap left and right, and shift by one voxel along each axis. Or else undo that."""
    return np.roll(voxels[..., ::-1], (-1, -1, 1) if back else (1, 1, 1), axis=(-3, -2, -1))


def _run(name: str, **inputs: Floats) -> list[Floats]:
    arrays = {key: np.ascontiguousarray(array, np.float32) for key, array in inputs.items()}
    return list(_session(name, os.getpid()).run(None, arrays))


@cache
def _session(name: str, process: int) -> Any:
    """Load a network once. A forked process needs its own, as it does not inherit the threads."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _THREADS
    options.enable_cpu_mem_arena = False  # it would hold 300 MB for as long as the process lives
    # Idle threads must sleep, because the classifiers need the processor next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = Path(__file__).with_name("data") / f"{name}.onnx"
    return onnxruntime.InferenceSession(model.read_bytes(), options, ["CPUExecutionProvider"])
