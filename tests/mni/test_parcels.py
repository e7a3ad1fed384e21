"""The parcels and the lobes of the cortex."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine

import napari_quorum as nq
from napari_quorum.anatomy.parcels import CODES, parcel_table
from napari_quorum.mni import parcellation

CORTEX = (3, 42)


def test_the_parcels_divide_the_cortex_of_their_side(sample):
    _, result = sample
    assert result.parcels.dtype == np.uint16
    numbers = [2, 3, *range(5, 32), 34, 35]
    assert np.unique(result.parcels).tolist() == [
        0,
        *(s + n for s in (1000, 2000) for n in numbers),
    ]
    for side, code in enumerate(CORTEX, 1):
        np.testing.assert_array_equal(result.parcels // 1000 == side, result.structures == code)


@pytest.mark.parametrize(
    ("name", "mni"),
    [
        ("ctx-lh-precuneus", (-9, -59, 42)),
        ("ctx-rh-precentral", (43, -7, 44)),
        ("ctx-rh-postcentral", (45, -24, 46)),
        ("ctx-lh-insula", (-37, 3, 0)),
        ("ctx-lh-pericalcarine", (-12, -81, 7)),
        ("ctx-rh-entorhinal", (23, -5, -34)),
        ("ctx-lh-parsopercularis", (-49, 16, 14)),
    ],
)
def test_a_parcel_lies_where_freesurfer_has_it(name, mni, sample):
    """The coordinates are the mean centroids of FreeSurfer's parcels in three real heads."""
    scan, result = sample
    [code] = (code for code, parcel in parcel_table().items() if parcel.name == name)
    middle = apply_affine(scan.affine, np.argwhere(result.parcels == code).mean(axis=0))
    assert np.linalg.norm(middle - mni) < 6


def test_the_volumes_are_those_of_the_maps(sample):
    _, result = sample
    everywhere = result.with_structure_corrections(np.full_like(result.labels, 3)).parcels % 1000
    votes = [result.member_structures(name) for name in result.members]
    for code in CODES[::9]:
        volume, own = result.parcel_volumes[parcel_table()[code].name], result.parcels == code
        assert (volume.voxels, volume.ml) == (own.sum(), pytest.approx(own.sum() * 0.008))
        assert volume.diversity == pytest.approx(result.diversity[own].mean())
        region, cortex = everywhere == code % 1000, CORTEX[code // 2000]
        counts = [own.sum(), *((each[region] == cortex).sum() for each in votes)]
        assert volume[3:] == pytest.approx((min(counts) * 0.008, max(counts) * 0.008))
    occipital = ("cuneus", "lateraloccipital", "lingual", "pericalcarine")
    parts = sum(result.parcel_volumes[f"ctx-rh-{name}"].voxels for name in occipital)
    assert result.lobe_volumes["Right-Occipital"].voxels == parts
    total = sum(volume.voxels for volume in result.lobe_volumes.values())
    assert (len(result.lobe_volumes), total) == (12, np.isin(result.structures, CORTEX).sum())


def test_the_parcels_follow_corrections(sample):
    _, result = sample
    erased = result.with_corrections(np.where(result.parcels == 1025, 3, 0))
    assert erased.parcel_volumes["ctx-lh-precuneus"][:2] == (0, 0)
    np.testing.assert_array_equal(erased.parcels, result.parcels * (result.parcels != 1025))
    beside = np.roll(result.parcels == 2028, -1, axis=2) & (result.labels == 3)
    grown = result.with_corrections(beside * 2)
    assert (grown.parcels[beside] == 2028).mean() > 0.9
    assert grown.lobe_volumes["Right-Frontal"].ml > result.lobe_volumes["Right-Frontal"].ml + 1


def test_a_run_without_any_voxel_left_is_saved(sample, out):
    erased = sample[1].with_corrections(np.full_like(sample[1].labels, nq.ERASE))
    assert not nq.load_result(erased.save(out)).parcels.any()
    assert "erased the whole mask" in " ".join(erased.flags)


def test_chunks_change_nothing(sample):
    scan, result = sample
    lazy = nq.segment(
        nq.Volume(da.from_array(scan.data, 60), scan.grid), members=result.settings.members
    )
    np.testing.assert_array_equal(lazy.parcels.compute(), result.parcels)
    np.testing.assert_allclose(*(list(each.lobe_volumes.values()) for each in (lazy, result)))


@given(st.integers(0, 10_000))
def test_diffusion_takes_weighted_means_of_the_neighbours(seed):
    rng = np.random.default_rng(seed)
    conductance = (rng.random((5, 6, 4)) * (rng.random((5, 6, 4)) < 0.7)).astype(np.float32)
    parcels, cells = rng.integers(0, 31, conductance.shape), np.flatnonzero(conductance)
    weight = np.pad(conductance, 1)[..., None]
    expected = np.eye(32)[np.pad(parcels, 1)]

    def around(values):
        return sum(np.roll(values, step, axis) for step in (-1, 1) for axis in range(3))

    for _ in range(parcellation._SWEEPS):
        inertia = parcellation._INERTIA
        expected = (inertia * expected + around(weight * expected)) / (inertia + around(weight))
    found = parcellation._diffused(parcels.take(cells), cells, conductance)
    np.testing.assert_allclose(found, expected[1:-1, 1:-1, 1:-1].reshape(-1, 32)[cells], atol=1e-5)
