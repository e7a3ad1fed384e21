"""Kernels are compiled once: not for each kind of input, and not in each process."""

import subprocess
import sys

from napari_quorum.api.segmentation import warm_up

VARIED_RUNS = """
import numpy as np
from numba.core import event
import napari_quorum as nq
from napari_quorum.classifiers import CLASSIFIERS

image, truth, _ = nq.samples.phantom_3d(64)
frozen = (image.data * 99).astype("i2")
frozen.flags.writeable = False
with event.install_recorder("numba:compile") as compiled:
    nq.segment(image, 5, members=[kind(m=1.7) for kind in CLASSIFIERS.values()], rule="median")
    nq.segment(frozen[30], strokes=truth.data[30]).memberships("clic")
    nq.segment([frozen, image.data], mask=truth.data, members=list(CLASSIFIERS)).gain_field()
    nq.combine([truth, truth], rule="staple").evaluate(truth)["SA"]
    nq.cluster(np.arange(20).reshape(10, 2), method="pfcm")
names = {each.data["dispatcher"].__name__ for _, each in compiled.buffer}
print(sorted(names))
"""


def test_a_later_process_compiles_nothing():
    warm_up()
    assert subprocess.check_output([sys.executable, "-c", VARIED_RUNS], text=True).strip() == "[]"
