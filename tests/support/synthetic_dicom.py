"""Write small DICOM series whose voxels and geometry are known."""

import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
from pydicom import Dataset, uid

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
        name = f"SECRET{number}{common['EchoTime']}{k * 7 % 31 + k // 31 * 31:02}"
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
