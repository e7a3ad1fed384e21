"""A large run is written in slabs, and gives the same files as if it were written whole."""

import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec

import napari_quorum as nq
from napari_quorum.results import slabs
from napari_quorum.results.derived import BIAS_FIELD, FRACTIONS

SCAN, TRUTH, _ = nq.samples.brain(3)


def corrected_brain():
    """It is stored with its axes in another order, and two of them backwards."""
    affine = SCAN.affine @ from_matvec([[0, 0, -1], [-1, 0, 0], [0, 1, 0]], (65, 77, 0))
    data = SCAN.data[::-1, ::-1].transpose(1, 2, 0).copy()
    result = nq.segment(nq.Volume(data, nq.Grid(data.shape, (3, 3, 3), affine)))
    result = result.with_corrections(np.where(result.parcels == 1025, 3, 0))
    return result.with_structure_corrections(np.where(result.structures == 18, 17, 0))


def plain_channels():
    members = {"sfcm": "sfcm", "other": [TRUTH.data == label for label in (1, 2, 3)]}
    return nq.segment([SCAN.data, SCAN.data**2], 3, members=members, rule="sum")


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("make", [corrected_brain, plain_channels])
def test_slabs_change_no_file(make, is_loaded, tmp_path, monkeypatch):
    result = nq.load_result(make().save(tmp_path / "first")) if is_loaded else make()
    whole = replace(result).save(tmp_path / "whole")
    monkeypatch.setattr(slabs, "WHOLE_VOXELS", 0)
    monkeypatch.setattr(slabs, "SLAB_VOXELS", 70_000)
    cut = result.save(tmp_path / "cut")
    assert not result.has(FRACTIONS)
    assert not result.has(BIAS_FIELD)
    files = [[path.relative_to(run) for path in run.rglob("*.nii.gz")] for run in (whole, cut)]
    assert sorted(files[0]) == sorted(files[1])
    for file in files[0]:
        ours, theirs = nib.load(cut / file), nib.load(whole / file)
        assert ours.header == theirs.header
        np.testing.assert_array_equal(ours.dataobj, theirs.dataobj, str(file))
    ours, theirs = (json.loads((run / "run.json").read_bytes()) for run in (cut, whole))
    assert ours["fraction_volumes"] == pytest.approx(theirs["fraction_volumes"])
    assert ours["quality"] == theirs["quality"]
