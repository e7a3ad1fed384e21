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
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.blocks import in_threads
from napari_quorum.core.boxes import Box, bounding_box, grow, shift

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

    box: Box
    passes: dict[str, Floats]
    """The probabilities in that box, (classes, z, y, x), from each of the `PASSES`."""
    right: Floats
    """The log odds that a voxel lies in the right half of the brain."""
    kinds: dict[str, float]
    """The probability of each of `IMAGE_KINDS`."""
    is_stripped: bool


def locate(view: Floats) -> Location:
    """Find a head of any size and direction in the wide view."""
    inside, directions, is_brain = _run("locator", image=view)
    return Location(inside, directions, is_brain.item())


def read(view: Floats, size: float, box: Box | None = None) -> Prediction | None:
    """Classify the close view, in which the head has 1 / ``size`` of its true length.

    Only a ``box`` is classified, by default that around the head. Return None if there is no head.
    """
    views = view, np.roll(view[..., ::-1], 1, axis=(0, 1, 2))
    runs = [partial(_run, "segmenter", image=each, size=np.array([size])) for each in views]
    first, second = (_Pass(*outputs) for outputs in in_threads(runs))
    if (box := box or first.box_of_head()) is None:
        return None
    z, y, x = box
    turned = (
        *shift((z, y), (-1, -1)),
        slice(view.shape[2] + 1 - x.stop, view.shape[2] + 1 - x.start),
    )
    own, other = np.empty((2, len(CLASSES) + 1, *view[box].shape), np.float32)
    in_threads([partial(first.fill, box, own), partial(second.fill, turned, other[..., ::-1])])
    kinds = dict(zip(IMAGE_KINDS, ((first.kinds + second.kinds) / 2).tolist(), strict=True))
    passes, right = (
        dict(zip(PASSES, (own[:-1], other[:-1]), strict=True)),
        (own[-1] - other[-1]) / 2,
    )
    return Prediction(
        box, passes, right, kinds, (first.is_stripped + second.is_stripped).item() > 1
    )


class _Pass(NamedTuple):
    """The segmenter's outputs. It stops before its last layer, and works on cells of 2³ voxels."""

    hidden: Floats
    """(*cells, features)."""
    voxels: Floats
    """(*cells, 16): the brightness of each voxel of a cell, and then its local contrast."""
    weights: Floats
    level_bias: Floats
    slope_bias: Floats
    """The last layer gives each voxel's logits a level, and each cell's two slopes."""
    kinds: Floats
    is_stripped: Floats

    def box_of_head(self) -> Box | None:
        """Find the voxels around the cells whose mean logit is not highest for the background."""
        weights, bias = self.weights[: len(self.level_bias)], self.level_bias
        logits = self.hidden @ weights.reshape(8, -1, weights.shape[1]).mean(axis=0).T
        logits += bias.reshape(8, -1).mean(axis=0)
        if (cells := bounding_box(logits[..., :-1].argmax(axis=-1) > 0)) is None:
            return None
        # The mirrored pass has no answer for the voxels that its shift has moved out of the view.
        sides = zip(
            grow(cells, (1, 1, 1)), (0, 0, 1), np.subtract(CLOSE_SHAPE, (1, 1, 0)), strict=True
        )
        return tuple(
            slice(max(2 * s.start, low), min(2 * s.stop, int(high))) for s, low, high in sides
        )

    def fill(self, box: Box, out: Floats) -> None:
        """Write the classes' probabilities in a box, and as a last row the log odds of the right.

        One plane of cells is done at a time, which fits a processor's cache.
        """
        planes, *cells = (slice(side.start // 2, (side.stop + 1) // 2) for side in box)
        bias = np.r_[self.level_bias, self.slope_bias][:, None]
        for z in range(planes.start, planes.stop):
            hidden, voxels = (each[z][tuple(cells)] for each in (self.hidden, self.voxels))
            rows, columns, _ = hidden.shape
            outputs = self.weights @ hidden.reshape(rows * columns, -1).T + bias
            logits, slopes = np.split(outputs.reshape(-1, len(out), rows * columns), [8])
            for values, slope in zip(
                voxels.reshape(-1, 2, 8).transpose(1, 2, 0).copy(), slopes, strict=True
            ):
                logits += values[:, None] * slope
            classes = logits[:, :-1]
            classes -= classes.max(axis=1, keepdims=True)
            np.exp(classes, out=classes)
            classes /= classes.sum(axis=1, keepdims=True)
            cubes = logits.reshape(2, 2, 2, len(out), rows, columns)
            for corner in np.ndindex(2, 2, 2):
                first = np.add(corner, [2 * z, *(2 * side.start for side in cells)])
                _put_every_second(cubes[corner][:, None], first - [s.start for s in box], out)


def _put_every_second(values: Floats, first: Integers, out: Floats) -> None:
    """Write (rows, z, y, x) to every second voxel from ``first`` on, as far as ``out`` reaches."""
    skipped = (first < 0).astype(int)
    source = values[:, *(slice(n, None) for n in skipped)]
    target = out[:, *(slice(n, None, 2) for n in first + 2 * skipped)]
    both = tuple(map(slice, np.minimum(source.shape, target.shape)))
    target[both] = source[both]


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
    # With a pattern, each pass would keep one large block besides the memory that it reuses.
    options.enable_mem_pattern = False
    # Idle threads must sleep, because the classifiers need the processor next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = Path(__file__).with_name("data") / f"{name}.onnx"
    return onnxruntime.InferenceSession(model.read_bytes(), options, ["CPUExecutionProvider"])
