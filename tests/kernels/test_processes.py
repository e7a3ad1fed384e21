"""How kernels are compiled and kept, and the processes in which they must run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dask.array as da
import nibabel
import numpy as np
import psutil
import pytest
from dask.callbacks import Callback
from numba import TypingError, njit

import napari_quorum as nq
from napari_quorum.api.compile_ahead import compile_ahead
from napari_quorum.api.segmentation import warm_up
from napari_quorum.engine import task
from napari_quorum.kernels.jit import inline, is_cached
from napari_quorum.kernels.memberships import add_fractions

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
    nq.combine([np.eye(2, dtype="u1")] * 2, rule="staple")
    assert subprocess.check_output([sys.executable, "-c", VARIED_RUNS], text=True).strip() == "[]"


def python(code, **environment):
    line, env = [sys.executable, "-c", code], os.environ | environment
    done = subprocess.run(line, env=env, text=True, capture_output=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return done.stdout


AWKWARD_RUNS = """
import zlib
import numpy as np
import napari_quorum as nq
from napari_quorum.classifiers import CLASSIFIERS
from napari_quorum.engine import task

task.BLOCK_VOXELS = 9000
rng = np.random.default_rng(0)
for shape in (2, 30, 33), (9, 12, 300), (70, 1), (1, 5, 17), (45, 50, 47):
    members = [kind(max_sweeps=2) for kind in CLASSIFIERS.values()]
    members += [kind(max_sweeps=2, radius=2) for kind in (nq.MFCM, nq.BCFCM_WA)]
    options = {"mask": rng.random(shape) > 0.3, "covariates": {"prior": rng.random((3, *shape))}}
    result = nq.segment(rng.gamma(9, size=shape), members=members, rule="median", **options)
    print(zlib.crc32(result.regions.copy()), result.fractions.sum().round())
result = nq.segment("brain.nii")
print(result.contrast, result.structures.max())
"""
STRAYING = """
import numpy as np
from napari_quorum.kernels.features import copy
from napari_quorum.kernels.memberships import clear
for start in 33, -1:
    try:
        clear(np.array([start]), np.zeros((2, 64), np.float32))
    except IndexError:
        print("caught")
try:
    copy(np.array([0]), np.zeros((2, 64), np.float32), np.zeros((1, 64), np.float32))
except IndexError:
    print("caught")
"""


def test_no_kernel_leaves_its_arrays(tmp_path, monkeypatch, capsys):
    # Only the checked run needs a new process, and a file spares it the slow import of nilearn.
    monkeypatch.chdir(tmp_path)
    brain = nq.samples.brain(4).image
    nibabel.Nifti1Image(brain.data, brain.affine).to_filename("brain.nii")
    checked = python(AWKWARD_RUNS + STRAYING, NUMBA_BOUNDSCHECK="1")
    monkeypatch.setattr(task, "BLOCK_VOXELS", task.BLOCK_VOXELS)  # to be restored afterwards
    exec(AWKWARD_RUNS, {})
    assert checked == capsys.readouterr().out + "caught\n" * 3
    assert "T1" in checked  # brain mode's kernels ran too


SPREAD = """
import numpy as np
from napari_quorum.kernels.memberships import clear
clear(np.array([0]), rows := np.ones((1, 64), np.float32))
print(int(rows.sum()))
"""


@pytest.fixture
def copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "viewer", "data")
    return Path(
        shutil.copytree(Path(nq.__file__).parent, tmp_path / "napari_quorum", ignore=ignored)
    )


def test_an_edit_to_the_lanes_reaches_cached_kernels(copy):
    assert python(SPREAD, PYTHONPATH=str(copy.parent)) == "32\n"
    lanes = copy / "kernels" / "lanes.py"
    lanes.write_text(lanes.read_text("utf-8").replace("WIDTH = 32", "WIDTH = 8"), "utf-8")
    assert python(SPREAD, PYTHONPATH=str(copy.parent)) == "56\n"


def test_kernels_run_where_no_cache_can_be_written(copy):
    (blocked := copy / "kernels" / "__pycache__").write_text("not even root can write into a file")
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "home"))
    assert python(SPREAD, PYTHONPATH=str(copy.parent), **nowhere) == "32\n"


def test_numba_still_honours_its_private_option_for_no_reference_counts():
    make = inline(lambda n: np.zeros(n).sum())
    with pytest.raises((TypingError, RuntimeError), match="NRT"):
        njit(lambda n: make(n))(3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_pool_works_after_a_run_in_the_parent():
    forking = """
import multiprocessing, dask.array as da, napari_quorum as nq
image = nq.samples.phantom_3d(64).image.data
def count(lazy):
    result = nq.segment(da.from_array(image, 40) if lazy else image, members="fcm")
    return result.metrics["N"], int(result.labels.sum())  # the second in Dask's own threads
expected = [count(False), count(True)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(count, [False, True]).get(200) == expected)
"""
    assert python(forking) == "True\n"


def test_a_users_dask_callbacks_see_our_passes():
    result, seen = nq.segment(da.from_array(nq.samples.phantom_3d(20).image.data, 10)), []
    with Callback(pretask=lambda key, *_: seen.append(key)):
        assert result.metrics["N"] > 0
    assert seen


FIRST_RUN = """
import psutil, napari_quorum as nq
result = nq.segment(nq.samples.phantom_3d(20).image, members="fcm")
print(result.metrics["N"], *(child.pid for child in psutil.Process().children()))
"""


def test_only_a_first_run_starts_a_helper_and_it_ends_with_the_run(tmp_path):
    n, helper = python(FIRST_RUN, NUMBA_CACHE_DIR=str(tmp_path)).split()
    assert not psutil.pid_exists(int(helper))
    assert any(tmp_path.rglob("*_look_up*.nbc"))  # which plain clustering does not call
    assert python(FIRST_RUN, NUMBA_CACHE_DIR=str(tmp_path)).split() == [n]


def test_the_helpers_runs_work():
    compile_ahead()
    assert is_cached(add_fractions)
