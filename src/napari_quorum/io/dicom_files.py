"""Single DICOM files, through pydicom: their headers, and copies that dcm2niix can read."""

import shutil
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom import Dataset, uid

from napari_quorum.io.errors import Unusable

TIMES = {"TR": "RepetitionTime", "TE": "EchoTime", "TI": "InversionTime"}
_IDENTITY = ("InstanceNumber", "ImagePositionPatient", "EchoTime", "ImageType")
"""What tells the images of a series apart. Anonymisers repeat or renew SOPInstanceUID."""
_TAGS = [
    *("SeriesInstanceUID", "SOPClassUID", "SeriesNumber", "SeriesDescription", *TIMES.values()),
    *("Rows", "Columns", "NumberOfFrames", "PerFrameFunctionalGroupsSequence", *_IDENTITY),
    *("SpacingBetweenSlices", "SliceThickness"),
]


@contextmanager
def _parsing(file: Path) -> Iterator[None]:
    """pydicom's warnings and errors quote the header's values, so they are not passed on."""
    try:
        with pydicom.config.disable_value_validation():
            yield
    except PermissionError:
        raise PermissionError(f"A file in {file.parent.name} may not be read.") from None
    except MemoryError:
        raise
    except Exception:
        raise Unusable(
            f"A DICOM file in {file.parent.name} is damaged; copy or export the scan again."
        ) from None


def read_header(file: Path) -> Dataset:
    """The few tags that tell series and slices apart."""
    with _parsing(file):
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=_TAGS, force=True)
        list(header)  # each value is parsed on first use
    return header


def _read_whole(file: Path) -> pydicom.FileDataset:
    with _parsing(file), warnings.catch_warnings(action="ignore"):  # they name a truncated file
        return pydicom.dcmread(file, force=True)


def without_copies(headers: dict[Path, Dataset]) -> dict[Path, Dataset]:
    """The first file of each image. Pixels are compared only where the headers are alike."""
    identities = {file: str([one.get(tag) for tag in _IDENTITY]) for file, one in headers.items()}
    counts, first = Counter(identities.values()), dict[tuple[str, int], Path]()
    for file, identity in identities.items():
        pixels = _read_whole(file).get("PixelData") if counts[identity] > 1 else None
        first.setdefault((identity, hash(pixels)), file)
    return {file: headers[file] for file in first.values()}


def positions(headers: Iterable[Dataset]) -> Iterator[list[float]]:
    """Where each image or frame lies, in mm, if it says so."""
    for header in headers:
        frames = header.get("PerFrameFunctionalGroupsSequence", ())
        planes = [plane for frame in frames for plane in frame.get("PlanePositionSequence", ())]
        for plane in planes or [header]:
            if position := plane.get("ImagePositionPatient"):
                yield [float(value) for value in position]


def copy_for_dcm2niix(headers: dict[Path, Dataset], folder: Path) -> None:
    """Copy files under plain numbers, each with a preamble, a UID of its own, and not deflated."""
    uids = {header.file_meta.get("MediaStorageSOPInstanceUID") for header in headers.values()}
    for index, (file, header) in enumerate(sorted(headers.items())):
        copy, syntax = folder / f"{index:06}.dcm", header.file_meta.get("TransferSyntaxUID")
        is_deflated = syntax == uid.DeflatedExplicitVRLittleEndian
        if header.preamble and not is_deflated and len(uids) == len(headers):
            shutil.copyfile(file, copy)
            continue
        image = _read_whole(file)
        image.preamble, image.file_meta.MediaStorageSOPInstanceUID = (
            bytes(128),
            uid.UID(f"1.{index}"),
        )
        if is_deflated or syntax is None:
            is_implicit, _ = image.original_encoding
            plain = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
            image.file_meta.TransferSyntaxUID = plain
        image.save_as(copy)
