import csv
import gzip
import io

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support.released import RELEASED

import napari_quorum as nq
from napari_quorum.io.inputs import on_grid
from napari_quorum.io.medical import RepeatableGzip
from napari_quorum.io.names import safe_names
from napari_quorum.io.tables import to_csv
from napari_quorum.io.write import write_image


def assert_same_place_for_simpleitk(source, written):
    theirs, ours = sitk.ReadImage(str(source)), sitk.ReadImage(str(written))
    for getter in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(ours, getter)() == pytest.approx(getattr(theirs, getter)(), abs=1e-4), source


@pytest.mark.parametrize("shape", [(7, 8, 9), (7, 8, 1), (7, 8)])
@pytest.mark.parametrize("unit", ["mm", "micron", "unknown"])
@pytest.mark.parametrize(("qform", "sform"), [(1, 0), (0, 4), (1, 2), (0, 0)])
def test_geometry_is_restated_and_text_is_not(shape, unit, qform, sform, tmp_path, oblique):
    image = nib.Nifti1Image(np.ones(shape, np.int16), None)
    header = image.header
    header.set_qform(oblique, qform)
    header.set_sform(nib.affines.from_matvec(np.eye(3), (4, 0, 0)) @ oblique, sform)
    header.set_xyzt_units(unit)
    header.set_slope_inter(3, 1)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        header[field] = b"PATIENT"
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"PATIENT"))
    image.to_filename(source := tmp_path / "a.nii")

    path = write_image(tmp_path / "b.nii", np.full(shape, 2), nq.load(source).grid)
    written = nib.load(path)
    np.testing.assert_array_equal(written.affine, nib.load(source).affine)
    for field in ("qform_code", "sform_code", "xyzt_units"):
        assert written.header[field] == header[field]
    np.testing.assert_array_equal(written.dataobj, np.full(shape, 2, np.uint8), strict=True)
    assert b"PATIENT" not in path.read_bytes()
    assert_same_place_for_simpleitk(source, path)


def test_a_compressed_file_does_not_depend_on_where_its_compressor_lies_in_memory():
    data = gzip.decompress((RELEASED / "result_v2_brain/labels.nii.gz").read_bytes())[:3000]
    compressors, files = [], set()
    for _ in range(15_000):  # ISA-L by itself fails this in about three runs of four
        with RepeatableGzip(file := io.BytesIO()) as stream:
            compressors.append(stream.compress)  # so that the next one gets another address
            assert stream.write(data) == len(data)
        files.add(file.getvalue())
    assert list(map(gzip.decompress, files)) == [data]


def test_simpleitk_finds_real_files_geometry(data, tmp_path):
    sources = [*(data / "formats").rglob("*.nii.gz"), data / "formats" / "ras.hdr"]
    for source in sources:
        scan = nq.load(source).volume(0)
        path = write_image(tmp_path / "a.nii.gz", scan.data > 0, scan.grid, overwrite=True)
        assert_same_place_for_simpleitk(source, path)


@pytest.mark.parametrize("shear", [0, 0.4])
@pytest.mark.parametrize("name", ["a.nii.gz", "a.ome.zarr"])
def test_an_affine_from_another_format_survives(name, shear, tmp_path, voxels, oblique):
    oblique[:3, 0] += shear * oblique[:3, 1]
    grid = nq.Grid(voxels.shape, tuple(nib.affines.voxel_sizes(oblique)), oblique)
    scan = nq.load(write_image(tmp_path / name, voxels, grid))
    np.testing.assert_allclose(scan.affine, oblique, atol=1e-5)
    np.testing.assert_array_equal(scan.data, voxels)


@pytest.mark.parametrize("spacing", [None, (0.002, 0.001, 0.001)])
def test_a_stacks_output_can_be_its_mask(spacing, tmp_path, voxels):
    grid = nq.Grid(voxels.shape, spacing)
    path = write_image(tmp_path / "a.nii.gz", voxels, grid)
    np.testing.assert_array_equal(on_grid(path, grid, "mask"), voxels)


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("name", ["a.nii.gz", "a.ome.zarr"])
def test_a_label_map_says_so(name, labels, tmp_path, voxels):
    path = write_image(tmp_path / name, voxels, nq.Grid(voxels.shape), labels=labels)
    assert nq.load(path).is_labels is labels


def test_each_level_of_the_pyramid_takes_every_other_voxel(tmp_path):
    image = np.random.default_rng(0).integers(0, 9, (1101, 131), np.uint8)
    path = write_image(tmp_path / "a.ome.zarr", image, nq.Grid(image.shape, (2, 3)))
    scan = nq.load(path)
    assert len(scan.coarser) == 3
    for level, array in enumerate((scan.data, *scan.coarser)):
        np.testing.assert_array_equal(array, image[:: 2**level, :: 2**level])
    datasets = zarr.open(path).attrs["ome"]["multiscales"][0]["datasets"]
    assert datasets[2]["coordinateTransformations"][0]["scale"] == [8, 12]


def test_nothing_is_replaced_unasked_and_an_input_never(nifti, voxels, tmp_path):
    scan = nq.load(nifti("a.nii", voxels))
    (link := tmp_path / "link.nii").symlink_to(scan.path)
    with pytest.raises(FileExistsError, match="exists"):
        write_image(scan.path, voxels * 0, scan.grid)
    with pytest.raises(FileExistsError, match="input"):
        write_image(link, voxels * 0, scan.grid, overwrite=True, inputs=[scan.path])
    np.testing.assert_array_equal(nq.load(scan.path).data, voxels)


def test_csv_keeps_text_as_text_and_numbers_as_numbers():
    rows = [{"name": "=1+1", "-x": -0.5}, {"name": 'a,"b"\n', "-x": np.nan, "n": np.int64(3)}]
    assert list(csv.reader(io.StringIO(to_csv(rows)))) == [
        ["name", "'-x", "n"],
        ["'=1+1", "-0.5", ""],
        ['a,"b"\n', "", "3"],
    ]


@given(st.lists(st.text("aA./\\: é\0", max_size=4) | st.just("é" * 300), max_size=8))
def test_safe_names_are_distinct_and_stay_in_their_folder(names):
    safe = safe_names(names)
    assert len({name.casefold() for name in safe}) == len(names)
    for name in safe:
        assert not name.startswith(".")
        assert not set(name) & set("/\\:\0")
        assert 0 < len(name.encode()) < 200


@pytest.mark.parametrize("name", ["b.nii.gz", "b.ome.zarr"])
@pytest.mark.parametrize(
    ("change", "is_known"),
    [((-1, 1, 1), False), ((1, 1, -1), False), ((-1, -1, 1), True), ((2, 1, 1), True)],
)
def test_a_qform_that_mirrors_the_sform_leaves_the_sides_unknown(
    change, is_known, name, tmp_path, voxels, oblique
):
    def save(file, data, sform):
        image = nib.Nifti1Image(data, sform)
        image.set_qform(np.diag([*change, 1]) @ sform, "scanner", update_affine=False)
        image.header.set_sform(sform, "aligned")
        image.to_filename(tmp_path / file)
        return nq.load(tmp_path / file)

    scan = save("a.nii", voxels, oblique)
    written = nq.load(write_image(tmp_path / name, scan.data, scan.grid))
    assert scan.grid.sides_known == written.grid.sides_known == is_known
    np.testing.assert_allclose(written.affine, oblique, atol=1e-5)
    backwards = oblique @ nib.affines.from_matvec(np.diag([-1, 1, 1]), (len(voxels) - 1, 0, 0))
    mask = save("mask.nii", voxels[::-1], backwards)
    np.testing.assert_array_equal(on_grid(mask, scan.grid, "mask"), voxels)
