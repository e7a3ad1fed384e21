import gzip
import os
import subprocess
import tempfile
from pathlib import Path

import dcm2niix
import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

import napari_quorum as nq
from napari_quorum.io.dicom import list_series
from napari_quorum.io.inputs import on_grid
from napari_quorum.io.read import can_load, files_of_image, fingerprint

SECRETS = {
    "PatientName": "SECRET^NAME",
    "PatientID": "SECRETID",
    "SeriesDescription": "SECRET t1",
    "ProtocolName": "SECRET protocol",
    "ImageComments": "SECRET comment",
    "StudyDate": "19310717",
}


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_series(folder, voxels, affine, number=1, form="plain", keep=slice(None), **tags):
    """Write the slices ``keep`` of voxels[column, row, slice], which ``affine`` places in RAS+."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, sizes = np.diag([-1, -1, 1, 1]) @ affine, nib.affines.voxel_sizes(affine).round(6)
    turn = {"ImageOrientationPatient": (lps[:3, :2] / sizes[:2]).T.ravel().round(6).tolist()}
    measures = {
        "PixelSpacing": [sizes[1], sizes[0]],
        "SliceThickness": sizes[2],
        "SpacingBetweenSlices": sizes[2],
    }
    common = SECRETS | {
        "Modality": "MR",
        "SeriesNumber": number,
        "SeriesInstanceUID": f"1.2.{number}",
    }
    common |= {
        "StudyInstanceUID": "1.2",
        "StudyTime": "120000",
        "RepetitionTime": 20,
        "EchoTime": 4,
    }
    common |= {"ImageType": ["ORIGINAL", "PRIMARY", "M"]} | tags
    slices = np.arange(voxels.shape[2])[keep].tolist()

    def place(k):
        return {"ImagePositionPatient": (lps @ (0, 0, k, 1))[:3].round(5).tolist()}

    def save(pixels, k, **own):
        image = item(**common, **own, InstanceNumber=k + 1, SOPInstanceUID=uid.generate_uid())
        image.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16)
        if form == "rle":
            image.compress(uid.RLELossless)
        elif form == "implicit":
            image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        elif form in CODECS:
            codec, syntax = CODECS[form]
            image.PixelData = pydicom.encaps.encapsulate([codec(np.ascontiguousarray(pixels))])
            image["PixelData"].VR, image.file_meta.TransferSyntaxUID = "OB", syntax
        # With no suffix, and in no order.
        name = f"SECRET{number}{common['EchoTime']}{k * 7 % 31:02}"
        image.save_as(folder / name, enforce_file_format=True)

    if form == "frames":
        shared = item(
            PlaneOrientationSequence=[item(**turn)], PixelMeasuresSequence=[item(**measures)]
        )
        frames = [item(PlanePositionSequence=[item(**place(k))]) for k in slices]
        groups = {
            "SharedFunctionalGroupsSequence": [shared],
            "PerFrameFunctionalGroupsSequence": frames,
        }
        save(voxels.T[slices], 0, SOPClassUID=uid.EnhancedMRImageStorage, **groups)
    else:
        for k in slices:
            save(voxels.T[k], k, SOPClassUID=uid.MRImageStorage, **turn, **measures, **place(k))
    return folder


CODECS = {
    "jpeg-ls": (imagecodecs.jpegls_encode, uid.JPEGLSLossless),
    "jpeg": (
        lambda a: imagecodecs.jpeg8_encode(a, lossless=True, predictor=1, bitspersample=16),
        uid.JPEGLosslessSV1,
    ),
    "jpeg 2000": (
        lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k", reversible=True),
        uid.JPEG2000Lossless,
    ),
}


@pytest.fixture
def voxels():
    return np.random.default_rng(0).integers(1, 4000, (14, 12, 9), np.uint16)


def assert_holds(scan, voxels, affine):
    expected = nq.Grid(voxels.shape, tuple(nib.affines.voxel_sizes(affine)), affine)
    np.testing.assert_array_equal(on_grid(scan, expected, "series"), voxels)
    assert scan.grid.sides_known


@pytest.mark.parametrize("form", ["plain", "implicit", "rle", "frames", *CODECS])
@pytest.mark.parametrize("angles", [(0, 0, 0), (11, -7, 19), (80, 5, 100)])
@pytest.mark.parametrize("step", [3, -3])
def test_each_voxel_lies_where_the_headers_put_it(form, angles, step, tmp_path, voxels):
    turn = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    affine = nib.affines.from_matvec(turn @ np.diag([1.5, 2, step]), (30, -20, 5))
    folder = write_series(tmp_path / "tête 1", voxels, affine, form=form)
    assert can_load(folder)
    assert_holds(scan := nq.load(folder), voxels, affine)
    assert scan.name == "tête 1"


def test_a_folder_of_several_series_lists_them(tmp_path, voxels, oblique):
    write_series(tmp_path, voxels, oblique, 3)
    write_series(tmp_path, voxels + 1, oblique, 12, SeriesDescription="flair")
    write_series(tmp_path / "more", voxels + 2, oblique, 5, "frames")
    (tmp_path / "notes.txt").write_text("no image")
    with pytest.raises(
        ValueError, match=r"3 DICOM series: 3 \(9 images of 12 x 14, TR 20.*5 .*12 "
    ):
        nq.load(tmp_path)
    with pytest.raises(ValueError, match="3 DICOM series"):
        nq.load(tmp_path, series=4)
    assert_holds(nq.load(tmp_path, series="flair"), voxels + 1, oblique)
    for series, offset in zip(list_series(tmp_path), (0, 2, 1), strict=True):
        assert_holds(scan := nq.load(tmp_path, series=series.number), voxels + offset, oblique)
        assert_holds(nq.load(series.path), voxels + offset, oblique)
        assert scan.fingerprint == fingerprint(scan.path)
    file = max(tmp_path.glob("SECRET3*"))
    assert_holds(nq.load(file), voxels, oblique)
    assert files_of_image(file) == sorted(tmp_path.glob("SECRET3*"))


def test_two_studies_may_number_their_series_alike(tmp_path, voxels, oblique):
    write_series(tmp_path / "a", voxels, oblique, 7)
    write_series(tmp_path / "b", voxels + 1, oblique, 7, SeriesInstanceUID="1.3")
    assert_holds(nq.load(tmp_path, series=2), voxels + 1, oblique)


def test_copies_count_once_and_echoes_are_volumes(tmp_path, voxels, oblique):
    write_series(tmp_path, voxels, oblique, EchoNumbers=1, RescaleSlope=2, RescaleIntercept=-5)
    (tmp_path / "copy").write_bytes(min(tmp_path.iterdir()).read_bytes())
    assert_holds(nq.load(tmp_path), 2.0 * voxels - 5, oblique)
    write_series(tmp_path, voxels + 1, oblique, EchoNumbers=2, EchoTime=80)
    assert_holds(nq.load(tmp_path).volume(1), voxels + 1, oblique)


@pytest.mark.parametrize("lost", [[0], [1], [4], [7], [3, 4], [1, 3, 5, 7]])
def test_a_missing_slice_is_refused(lost, tmp_path, voxels, oblique):
    write_series(tmp_path, voxels, oblique, keep=np.delete(range(9), lost))
    with pytest.raises(ValueError, match="missing slice"):
        nq.load(tmp_path)


@pytest.mark.parametrize("lost", [1, 4, 7])
def test_a_missing_frame_is_refused(lost, tmp_path, voxels, oblique):
    write_series(tmp_path, voxels, oblique, form="frames", keep=np.delete(range(9), lost))
    with pytest.raises(ValueError, match="missing slice"):
        nq.load(tmp_path)


@pytest.mark.parametrize("form", ["plain", "rle", "frames"])
@pytest.mark.parametrize("which", [0, 4, 8])
@pytest.mark.parametrize("share", [0.55, 0.9])
def test_a_truncated_file_is_refused_unnamed(form, which, share, tmp_path, voxels, oblique):
    files = sorted(write_series(tmp_path, voxels, oblique, form=form).iterdir())
    file = max(files, key=lambda file: pydicom.dcmread(file).InstanceNumber == which + 1)
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    for path in (tmp_path, file):
        with pytest.raises(ValueError, match=r"damaged|missing") as refusal:
            nq.load(path)
        assert "SECRET" not in str(refusal.value)


def test_nothing_of_a_header_gets_out(tmp_path, phantom, oblique, out, monkeypatch, capfd):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path / "temporary"))
    temporary.mkdir()
    image = (phantom.image.data / phantom.image.data.max() * 999).clip(0).astype(np.uint16)
    folder = write_series(tmp_path / "scans", image, oblique)
    write_series(folder, image[..., :3], oblique, 2)
    with pytest.raises(ValueError, match="2 DICOM series") as refusal:
        nq.load(folder)
    scan = nq.load(min(folder.iterdir()))
    assert scan.name == "scans_series-1"
    nq.segment(scan, n_classes=3).save(out)
    texts = [str(refusal.value).encode(), "".join(capfd.readouterr()).encode()]
    for file in filter(Path.is_file, out.rglob("*")):
        texts.append((gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()))
    assert not [text for text in texts if b"SECRET" in text or b"19310717" in text]
    assert not list(temporary.iterdir())


def test_a_study_of_converted_scans_is_not_its_dicom(tmp_path, voxels, oblique, nifti):
    write_series(tmp_path / "sourcedata" / "a", voxels, oblique)
    assert can_load(tmp_path)
    (tmp_path / "dataset_description.json").touch()
    assert not can_load(tmp_path)
    with pytest.raises(ValueError, match="not DICOM"):
        nq.load(nifti("a.nii", voxels), series=1)


def test_real_series_agree_with_dcm2niix(tmp_path):
    root = Path(os.environ.get("QUORUM_REAL", "."), "dicom", "In")
    if not root.is_dir():
        pytest.skip("needs dcm_qa_decubitus in $QUORUM_REAL/dicom")
    for study in root.iterdir():
        command = [dcm2niix.bin, "-w", "1", "-f", "%s", "-o", tmp_path, study]
        subprocess.run(command, check=True, capture_output=True)
        found = list_series(study)
        assert len(found) == 2
        for series in found:
            ours, theirs = nq.load(series.path), nib.load(tmp_path / f"{series.number}.nii")
            np.testing.assert_array_equal(ours.data, theirs.dataobj)
            np.testing.assert_array_equal(ours.affine, theirs.affine)


def test_the_command_line_takes_a_folder_and_its_series(command, phantom, oblique, out, table):
    image, folder = (phantom.image.data * 1000).astype(np.uint16), out.with_name("visit")
    write_series(folder, image, oblique, 3)
    write_series(folder, image[::-1], oblique, 12, SeriesDescription="flair")
    options = ("-o", out, "--members", "fcm")
    assert "2 DICOM series: 3 (" in command("segment", folder, *options, status=1)
    command("segment", folder, *options, "--series", "flair")
    assert "1 done, 1 skipped" in command("segment", *sorted(folder.iterdir())[::-1], *options)
    assert list(table()) == ["visit_series-12", "visit_series-3"]
    assert "2 DICOM series" in command("segment", folder, *options, "--series", 4, status=1)
    labels = nq.segment(nq.load(folder, series=3), members=["fcm"]).labels
    np.testing.assert_array_equal(nq.load_result(out / "visit_series-3").labels, labels)
    written = [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    assert not any(b"SECRET" in content for content in written)
