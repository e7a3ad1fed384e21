"""The transform to MNI space."""

from dataclasses import replace

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nilearn import datasets
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support.heads import dice

import napari_quorum as nq
from napari_quorum.io.write import write_image
from napari_quorum.mni.ants import write_ants_field
from napari_quorum.mni.template import GRID
from napari_quorum.results.mni import MNI_FIT

MEMBERS = ["mfcm", "sfcm"]


def brain_voxels(result):
    return np.argwhere(result.labels > 1)[::50]


def errors(result, voxels, expected):
    found = result.transform.apply(apply_affine(result.grid.affine, voxels))
    return np.linalg.norm(found - expected, axis=1)


@pytest.fixture(scope="module")
def moved(sample):
    """The sample as a smaller, bent head that lies obliquely, with its axes in another order."""
    scan, _ = sample
    voxels = np.indices(scan.data.shape).astype(float)
    source = voxels + 2 * np.sin(voxels[[1, 2, 0]] / 14)
    turn = Rotation.from_rotvec((12, -9, 15), degrees=True).as_matrix() * (0.85, 0.9, 0.95)
    affine = from_matvec(turn, (40, -30, 25)) @ scan.affine[:, [2, 0, 1, 3]]
    data = ndimage.map_coordinates(scan.data, source, order=1).transpose(2, 0, 1)
    volume = nq.Volume(data, nq.Grid(data.shape, tuple(voxel_sizes(affine)), affine))
    result = nq.segment(volume, members=MEMBERS)
    return result, apply_affine(scan.affine, source.transpose(3, 1, 2, 0))


def test_the_grid_is_that_of_the_template():
    template = datasets.load_mni152_template(resolution=1)
    assert template.shape == GRID.shape
    np.testing.assert_array_equal(template.affine, GRID.affine)


def test_a_brain_in_mni_space_stays_where_it_is(sample):
    scan, result = sample
    voxels = brain_voxels(result)
    assert errors(result, voxels, apply_affine(scan.affine, voxels)).mean() < 1.2


def test_a_known_warp_is_undone(moved):
    result, true = moved
    voxels = brain_voxels(result)
    assert errors(result, voxels, true[*voxels.T]).mean() < 1.5
    assert np.linalg.norm(result.mni_at(voxels[900]) - true[*voxels[900]]) < 4


def test_it_has_no_fold_and_modulation_keeps_the_volume(moved):
    result, _ = moved
    points = apply_affine(result.grid.affine, brain_voxels(result))
    back = result.transform.inverse().apply(result.transform.apply(points))
    np.testing.assert_allclose(back, points, atol=0.01)
    grey = result.to_mni(result.fractions[1], modulate=True).data
    assert grey.sum(dtype=float) / 1000 == pytest.approx(result.fraction_volumes["GM"], rel=0.01)
    nodes = apply_affine(GRID.affine, np.moveaxis(2 * np.indices((99, 117, 95)), 0, -1))
    slopes = np.gradient(result.transform.inverse().apply(nodes), 2, axis=(0, 1, 2))
    assert np.linalg.det(np.stack(slopes, -1)).min() > 0


def test_itk_applies_the_exported_transform_to_the_same_result(moved, tmp_path):
    result, _ = moved
    # ITK has no sheared grids.
    affine = from_matvec(np.diag([-2, 2.5, 3]), (140, -170, -90))
    data = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(100, 100, 80)), 2)
    write_image(scan := tmp_path / "scan.nii", data, nq.Grid(data.shape, (2, 2.5, 3), affine))
    ours = result.to_mni(scan)
    write_image(reference := tmp_path / "mni.nii", ours.data, ours.grid)
    assert nib.load(reference).header.get_sform(coded=True)[1] == 4
    write_ants_field(file := tmp_path / "xfm.nii.gz", result.transform)
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(file, sitk.sitkVectorFloat64))
    theirs = sitk.GetArrayFromImage(sitk.Resample(*map(sitk.ReadImage, (scan, reference)), field))
    assert np.isclose(theirs.T, ours.data, atol=0.01 * data.std()).mean() > 0.9999


def test_a_cut_brain_is_not_stretched_over_the_template(sample):
    scan, whole = sample
    cut = replace(scan, data=scan.data * (np.indices(scan.data.shape)[2] < 58))
    result = nq.segment(cut, members=MEMBERS)
    voxels = brain_voxels(result)
    assert np.count_nonzero(result.labels) < 0.9 * np.count_nonzero(whole.labels)
    assert errors(result, voxels, apply_affine(scan.affine, voxels)).mean() < 2


@pytest.mark.parametrize("codes", [(7, 8, 46, 47), (2, 3, 4)])
def test_a_mask_of_a_part_of_the_brain_does_not_mislead_it(codes, sample):
    scan, whole = sample
    result = nq.segment(scan, mask=np.isin(whole.structures, codes), members=MEMBERS)
    voxels = brain_voxels(result)
    assert errors(result, voxels, apply_affine(scan.affine, voxels)).mean() < 2


def test_images_move_both_ways_in_any_form(sample, nifti):
    scan, result = sample
    there = result.to_mni(result.structures, labels=True)
    assert (there.grid, there.is_labels, there.data.dtype) == (GRID, True, np.uint8)
    for image in (there, there.data):
        back = result.from_mni(image, labels=True)
        assert back.grid is result.grid
        assert (back.data == result.structures).mean() > 0.999
    flipped = scan.affine @ from_matvec(np.diag([-1, 1, 1]), (len(scan.data) - 1, 0, 0))
    path = nifti("flipped.nii", result.structures[::-1], flipped)
    np.testing.assert_array_equal(result.to_mni(path, labels=True).data, there.data)
    stack = result.to_mni(da.stack([result.structures, result.labels]), labels=True)
    np.testing.assert_array_equal(stack.data[..., 0], there.data)
    assert stack.n_volumes == 2


def test_unusable_input_is_refused(sample, phantom):
    _, result = sample
    with pytest.raises(ValueError, match="another grid"):
        result.to_mni(result.labels[1:])
    with pytest.raises(ValueError, match="another grid"):
        result.from_mni(result.labels)
    with pytest.raises(ValueError, match="cannot be modulated"):
        result.to_mni(result.labels, labels=True, modulate=True)
    plain = nq.segment(phantom.image, 3, members="fcm")
    assert (plain.transform, plain.parcels, plain.lobe_volumes) == (None, None, {})
    with pytest.raises(ValueError, match="brain mode"):
        plain.to_mni(plain.labels)


def test_nothing_is_registered_until_it_is_asked_for(sample):
    result = replace(sample[1], members=dict(sample[1].members))
    place, _ = result.places(1)[0], result.structure_volumes
    assert not result.has(MNI_FIT)
    assert np.linalg.norm(np.subtract(place.mni, place.mm)) < 6
    assert result.with_corrections(result.labels).transform is result.transform


def test_a_scan_without_sides_has_no_coordinates(sample):
    scan, known = sample
    result = nq.segment(scan.data.T, spacing=(2, 2, 2), contrast="T1", members=MEMBERS)
    assert result.mni_at((40, 50, 50)) is None
    assert list(result.lobe_volumes)[:2] == ["Frontal", "Parietal"]
    both = sum(known.parcel_volumes[f"ctx-{side}-precuneus"].ml for side in ("lh", "rh"))
    assert result.parcel_volumes["ctx-precuneus"].ml == pytest.approx(both, rel=0.05)
    white = [each.to_mni(each.labels == 3, labels=True).data for each in (result, known)]
    assert dice(*white) > 0.9


def test_a_real_head_gets_the_shape_of_the_template(data):
    result = nq.segment(data / "scans/t1_head_colin27.nii.gz")
    white = datasets.load_mni152_wm_template(resolution=1).get_fdata() > 0.5
    assert dice(result.to_mni(result.labels == 3, labels=True).data, white) > 0.82
