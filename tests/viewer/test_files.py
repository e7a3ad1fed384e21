"""The reader, the writers and the samples, as napari loads them."""

import subprocess
import sys

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import tifffile
from napari.layers import Image, Labels
from npe2 import PluginManager
from qtpy.QtWidgets import QFileDialog
from support.synthetic_dicom import write_series

import napari_quorum as nq
from napari_quorum.io.names import MEDICAL_SUFFIXES, TIFF_SUFFIXES
from napari_quorum.io.write import write_image
from napari_quorum.viewer.reader import read
from napari_quorum.viewer.scene.scans import channels_of
from napari_quorum.viewer.widgets.series import SeriesDialog

PLUGIN = "napari-quorum"


def save(path, data, affine=None):
    nib.save(nib.Nifti1Image(data, np.eye(4) if affine is None else affine), path)
    return path


def test_the_manifest_claims_every_format_that_load_takes():
    manager = PluginManager.instance()
    manager.discover()
    for suffix in (*MEDICAL_SUFFIXES, *TIFF_SUFFIXES, ".NII.GZ", ".brik.gz"):
        readers = manager.iter_compatible_readers([f"my scan.v2{suffix}"])
        assert PLUGIN in {reader.plugin_name for reader in readers}, suffix


def test_opening_the_widget_or_the_reader_waits_for_no_compiler():
    code = (
        "import sys, napari_quorum.viewer.reader, napari_quorum.viewer.widgets.run;"
        "sys.exit('napari_quorum.kernels.jit' in sys.modules or 'matplotlib.figure' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_layer_gives_back_the_voxels_and_grid_of_its_file(model, tilted):
    [layer], scan = model.open(tilted[0], plugin=PLUGIN), nq.load(tilted[0])
    [channel] = channels_of(layer)
    assert isinstance(layer, Image)
    np.testing.assert_array_equal(layer.data, scan.grid.to_canonical(scan.data))
    np.testing.assert_array_equal(channel.data, scan.data)
    np.testing.assert_array_equal(channel.affine, scan.affine)
    np.testing.assert_allclose(layer.scale, [-2, -2, -3], rtol=1e-6)


def test_two_grids_of_one_head_overlay(model, tilted, tmp_path):
    nib.save(nib.load(tilted[0]).slicer[3::2, 5:, 2:-4], tmp_path / "crop.nii")
    whole, crop = model.open([tilted[0], tmp_path / "crop.nii"], plugin=PLUGIN)
    for index in [(6, 7, 9), (10, 8, 12)]:
        there = np.round(whole.world_to_data(crop.data_to_world(index))).astype(int)
        assert whole.data[tuple(there)] == crop.data[index] != 0


def test_every_storage_order_gives_one_picture(model, data):
    layers = model.open(sorted((data / "formats" / "orientation").glob("*.gz")), plugin=PLUGIN)
    assert len(layers) == 8
    for layer in layers[1:]:
        np.testing.assert_array_equal(layer.data, layers[0].data)
        np.testing.assert_allclose(layer.translate, layers[0].translate, atol=0.01)


def test_real_files_open_as_the_right_kind_of_layer(model, data):
    labels = {"bw_truth", "bw_slice95_truth", "lesions"}
    formats = [p for p in (data / "formats").glob("*.*") if p.suffix != ".img"]
    scans = [*data.glob("brainweb/*"), *data.glob("scans/ms*/*"), *data.glob("scans/*.tif")]
    for path in (*formats, *scans):
        [layer] = model.open(path, plugin=PLUGIN)
        assert isinstance(layer, Labels if layer.name in labels else Image), path.name
        model.layers.clear()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_label_file_opens_as_labels(model, sample, tmp_path, dtype):
    [layer] = model.open(save(tmp_path / "a.nii", sample.truth.data.astype(dtype)), plugin=PLUGIN)
    assert isinstance(layer, Labels)
    np.testing.assert_array_equal(layer.data, sample.truth.data.T)


def test_a_series_opens_and_saves_with_its_axes_in_place(model, tmp_path):
    series = np.random.default_rng(0).random((5, 6, 7, 3), np.float32)
    path = save(tmp_path / "series.nii", series, np.diag([-2, 2, 3, 1]))
    [layer] = model.open(path, plugin=PLUGIN)
    assert layer.data.shape == (3, 7, 6, 5)
    [second] = channels_of(layer, (1, 0, 0, 0))
    np.testing.assert_array_equal(second.data, series[..., 1])
    assert len(channels_of(layer)) == 3
    layer.save(str(tmp_path / "copy.nii"), plugin=PLUGIN)
    np.testing.assert_array_equal(nib.load(tmp_path / "copy.nii").dataobj, series)


def test_a_zarr_scan_opens_lazily(model, sample, tmp_path):
    path = write_image(tmp_path / "a.ome.zarr", sample.image.data, sample.image.grid)
    [channel] = channels_of(*model.open(path, plugin=PLUGIN))
    assert isinstance(channel.data, da.Array)
    np.testing.assert_array_equal(channel.data, sample.image.data)


def test_a_damaged_file_is_refused_with_its_cause(model, tilted, tmp_path):
    (tmp_path / "cut.nii.gz").write_bytes(tilted[0].read_bytes()[:2000])
    with pytest.raises(OSError, match=r"cut\.nii\.gz"):
        model.open(tmp_path / "cut.nii.gz", plugin=PLUGIN)


@pytest.mark.parametrize("key", ["consensus", "diversity"])
def test_a_result_layer_saves_on_the_grid_of_its_scan(model, tilted, tmp_path, key):
    result = nq.segment(tilted[0], members=["fcm", "sfcm"])
    nq.show(result, model).layers[key].save(str(tmp_path / "out.v1.nii.gz"), plugin=PLUGIN)
    saved = nib.load(tmp_path / "out.v1.nii.gz")
    expected = result.labels if key == "consensus" else result.diversity
    np.testing.assert_array_equal(saved.dataobj, expected)
    np.testing.assert_allclose(saved.affine, nib.load(tilted[0]).affine, atol=1e-5)


def test_a_painted_layer_saves_on_the_scan_beneath_it(user, tilted, tmp_path):
    [scan] = user.viewer.open(tilted[0], plugin=PLUGIN)
    geometry = {"scale": scan.scale, "translate": scan.translate, "units": scan.units}
    drawn = user.viewer.add_labels(np.zeros(scan.data.shape, np.uint8), **geometry)
    upright = Labels(np.zeros_like(drawn.data), scale=-scan.scale)
    for layer in (drawn, upright):
        layer.paint((10, 12, 9), 5)
    assert drawn.data.any()
    np.testing.assert_array_equal(drawn.data, upright.data)
    drawn.save(str(tmp_path / "drawn.nii"), plugin=PLUGIN)
    saved, source = nib.load(tmp_path / "drawn.nii"), nib.load(tilted[0])
    np.testing.assert_allclose(saved.affine, source.affine, atol=1e-5)
    under_the_brush = source.get_fdata()[saved.get_fdata() == 5]
    np.testing.assert_array_equal(np.sort(under_the_brush), np.sort(scan.data[drawn.data == 5]))


def test_a_run_on_a_layers_own_array_saves_on_the_scan(user, tilted, tmp_path):
    [scan] = user.viewer.open(tilted[0], plugin=PLUGIN)
    view = nq.show(nq.segment(scan.data, members="fcm"), user.viewer)
    view.layers["consensus"].save(str(tmp_path / "out.nii"), plugin=PLUGIN)
    saved, source = nq.load(tmp_path / "out.nii"), nq.load(tilted[0])
    np.testing.assert_allclose(saved.affine, source.affine, atol=1e-5)
    np.testing.assert_array_equal(saved.data > 0, source.data != 0)


@pytest.mark.parametrize(("scale", "units"), [((-1, -1.5, -4), "mm"), ((1e3, 1500, 4e3), "um")])
def test_a_rescaled_layer_keeps_the_axes_of_its_file(model, tilted, tmp_path, scale, units):
    [layer], source = model.open(tilted[0], plugin=PLUGIN), nib.load(tilted[0])
    layer.scale, layer.units = scale, (units,) * 3
    result = nq.segment(channels_of(layer), members="fcm", contrast=None)
    layer.save(str(tmp_path / "scan.nii"), plugin=PLUGIN)
    for path in (result.save(tmp_path / "run") / "labels.nii.gz", tmp_path / "scan.nii"):
        saved = nib.load(path)
        np.testing.assert_array_equal(saved.get_fdata() != 0, source.get_fdata() != 0)
        np.testing.assert_allclose(saved.affine, source.affine * [0.75, 0.5, 4 / 3, 1], atol=1e-4)


def test_naparis_own_saving_is_as_without_the_plugin(model, tilted, tmp_path):
    model.open(list(tilted), plugin=PLUGIN)
    model.add_image(np.zeros((4, 5, 3), np.uint8), name="photo")
    model.layers.save(str(tmp_path / "all"))
    assert {p.name for p in (tmp_path / "all").iterdir()} == {"scan.tif", "truth.tif", "photo.tif"}
    assert model.layers[0].save(str(tmp_path / "one")) == [str(tmp_path / "one.tif")]
    assert nq.load(*model.layers[1].save(str(tmp_path / "ours.nii"))).is_labels


def test_files_opened_as_a_stack_are_one_layer(model, sample, tmp_path):
    data = sample.image.data
    series = [save(tmp_path / f"{i}.nii", data * (i + 1)) for i in range(3)]
    [layer] = model.open(series, plugin=PLUGIN, stack=True)
    np.testing.assert_array_equal(channels_of(layer)[2].data, data * 3)
    slices = [tmp_path / f"{i}.tif" for i in range(4)]
    for path, one in zip(slices, data[10:], strict=False):
        tifffile.imwrite(path, one)
    [layer] = model.open(slices, plugin=PLUGIN, stack=True)
    np.testing.assert_array_equal(layer.data, data[10:14])
    with pytest.raises(ValueError, match="another grid"):
        model.open([series[0], save(tmp_path / "x.nii", data[1:])], plugin=PLUGIN, stack=True)


def test_a_stack_of_label_maps_is_labels(model, sample, tmp_path):
    maps = [save(tmp_path / f"{i}.nii", sample.truth.data) for i in range(2)]
    assert isinstance(*model.open(maps, plugin=PLUGIN, stack=True), Labels)


@pytest.mark.parametrize("every", [1, 2])
def test_slices_are_stacked_by_where_they_lie(model, tilted, tmp_path, every):
    whole = nib.load(tilted[0]).slicer[:, :, 8:20]
    paths = [tmp_path / f"{k}.nii" for k in range(0, 12, every)]
    for path in paths:
        whole.slicer[:, :, int(path.stem) : int(path.stem) + 1].to_filename(path)
    [layer] = model.open(sorted(paths, reverse=True), plugin=PLUGIN, stack=True)
    [scan], expected = channels_of(layer), whole.slicer[:, :, ::every]
    np.testing.assert_array_equal(scan.data, expected.dataobj)
    np.testing.assert_allclose(scan.affine, expected.affine, atol=1e-4)
    with pytest.raises(ValueError, match="unevenly spaced"):
        model.open([paths[0], *paths[2:]], plugin=PLUGIN, stack=True)


def test_the_files_of_one_image_are_no_stack(sample, tmp_path):
    nib.Nifti1Pair(sample.image.data, np.eye(4)).to_filename(tmp_path / "a.img")
    [(data, _, _)] = read([str(path) for path in tmp_path.iterdir()])
    np.testing.assert_array_equal(data, sample.image.data.T)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.ome.zarr"])
def test_a_file_that_says_it_holds_labels_opens_as_labels(model, tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 900, (6, 7, 8)).astype(np.int16)
    grid = nq.Grid(noise.shape, (1, 1, 1), np.eye(4))
    [layer] = model.open(write_image(tmp_path / name, noise, grid, labels=True), plugin=PLUGIN)
    assert isinstance(layer, Labels)
    np.testing.assert_array_equal(layer.data, noise.T)


def test_a_fingerprint_goes_with_the_voxels_that_were_read(model, tilted):
    [layer] = model.open(tilted[0], plugin=PLUGIN)
    assert channels_of(layer)[0].fingerprint == nq.load(tilted[0]).fingerprint is not None
    layer.data = layer.data[::-1]
    assert channels_of(layer)[0].fingerprint is None


@pytest.mark.parametrize(("key", "ndim"), [("phantom_2d", 2), ("phantom_3d", 3)])
def test_a_sample_comes_with_its_truth(model, key, ndim):
    image, truth = model.open_sample(PLUGIN, key)
    assert (type(image), type(truth), image.ndim) == (Image, Labels, ndim)
    np.testing.assert_array_equal(image.extent.world, truth.extent.world)
    assert image.data[truth.data == 3].mean() > image.data[truth.data == 1].mean()


def test_the_widget_opens_dicom_whose_files_have_no_suffix(user, tmp_path, monkeypatch):
    voxels = np.random.default_rng(0).integers(1, 4000, (14, 12, 9), np.uint16)
    for offset, name in enumerate("ab"):
        folder = write_series(
            tmp_path / name, voxels + offset, np.eye(4), SeriesInstanceUID=f"1.{offset}"
        )
        for index, file in enumerate(sorted(folder.iterdir())):
            file.rename(folder / f"IM{index + 1:04}")
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([tmp_path / "a/IM0001"], ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    monkeypatch.setattr(SeriesDialog, "ask", lambda _: [1])
    opener = user.open("Run").opener
    for button in (opener.files, opener.folder):
        user.click(button)
    assert [layer.name for layer in user.viewer.layers] == ["a", f"{tmp_path.name}_series-1-2"]
    for offset, layer in enumerate(user.viewer.layers):
        np.testing.assert_array_equal(layer.data, voxels.T + offset)
