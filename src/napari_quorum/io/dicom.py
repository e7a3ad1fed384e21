"""DICOM series. pydicom tells them apart, and dcm2niix works out the voxels and their places.

No text, id or date of a header goes into a Volume or a message. Nor does the name of a file, which
scanners make from these.
"""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import fsencode
from os.path import commonpath
from pathlib import Path

import dcm2niix
import numpy as np
import pydicom
from pydicom import Dataset

from napari_quorum.core.volume import Volume
from napari_quorum.io import medical
from napari_quorum.io.errors import Unusable
from napari_quorum.io.limits import check_memory
from napari_quorum.io.names import AnyPath, absolute, is_dicom_file, walk

_TIMES = {"TR": "RepetitionTime", "TE": "EchoTime", "TI": "InversionTime"}
_TAGS = [
    *("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID", "SeriesNumber", "SeriesDescription"),
    *("Rows", "Columns", "NumberOfFrames", "InstanceNumber", *_TIMES.values()),
    *("ImagePositionPatient", "PerFrameFunctionalGroupsSequence", "SpacingBetweenSlices"),
]
_GAPS = re.compile(rb"missing images|images may be missing|interslice distance varies", re.I)
"""How dcm2niix warns of a series that it converts all the same."""


@dataclass(frozen=True, eq=False)
class Series:
    """One series of a folder. As a string it is a summary that identifies nobody."""

    number: int
    """The scanner's, or a count from 1 where that does not tell the series apart."""
    path: Path
    """What `load` takes for this series: its folder, or one of its files if it has company."""
    headers: dict[Path, Dataset] = field(repr=False)

    @property
    def description(self) -> str:
        """What was typed at the scanner. It is for the screen, as it may hold a name."""
        return str(next(iter(self.headers.values())).get("SeriesDescription", ""))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of images, and their rows and columns."""
        images = [header for header in self.headers.values() if "Rows" in header]
        count = sum(int(header.get("NumberOfFrames") or 1) for header in images)
        return count, images[0].Rows, images[0].Columns

    def __str__(self) -> str:
        first = next(iter(self.headers.values()))
        times = [
            f", {name} {first.get(tag):g} ms" for name, tag in _TIMES.items() if first.get(tag)
        ]
        return "{} ({} images of {} x {}{})".format(self.number, *self.shape, "".join(times))


def list_series(folder: AnyPath) -> list[Series]:
    """The series of images in a folder and those below it, by number."""
    return _group([file for files in walk(absolute(folder)) for file in files])


def _group(files: list[Path]) -> list[Series]:
    instances: dict[tuple[str, ...], dict[str, tuple[Path, Dataset]]] = defaultdict(dict)
    for file in filter(is_dicom_file, files):
        header = _header(file)
        key = (str(header.get("SeriesInstanceUID")), str(header.get("SOPClassUID")))
        instances[key].setdefault(header.get("SOPInstanceUID") or str(file), (file, header))
    groups = [dict(found.values()) for found in instances.values()]
    groups = [group for group in groups if any("Rows" in header for header in group.values())]
    numbers = [int(next(iter(group.values())).get("SeriesNumber") or 0) for group in groups]
    if len(set(numbers)) < len(numbers):
        numbers = list(range(1, len(groups) + 1))
    found = [Series(n, _path(g, groups), g) for n, g in zip(numbers, groups, strict=True)]
    return sorted(found, key=lambda series: series.number)


def _header(file: Path) -> Dataset:
    try:
        with pydicom.config.disable_value_validation():  # its warnings quote the values
            header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=_TAGS, force=True)
            list(header)  # each value is parsed on first use
    except PermissionError:
        raise PermissionError(f"A file in {file.parent.name} may not be read.") from None
    except Exception:  # and so do its errors
        raise Unusable(
            f"A DICOM file in {file.parent.name} is damaged; copy or export the scan again."
        ) from None
    return header


def _path(group: dict[Path, Dataset], groups: list[dict[Path, Dataset]]) -> Path:
    folders = {file.parent for file in group}
    folder = Path(commonpath(folders))
    others = (file for other in groups if other is not group for file in other)
    has_company = len(folders) == 1 and any(file.is_relative_to(folder) for file in others)
    return min(group) if has_company else folder


def _matching(path: Path, series: int | str | None) -> tuple[list[Series], list[Series]]:
    """The series that are meant, and all that there are. A file means the one that it is of."""
    if path.is_dir():
        found = list_series(path)
    else:  # the file first, so that it stands for any copy of it
        found = _group([path, *next(walk(path.parent))])
        if series is None:
            return [one for one in found if path in one.headers], found
    if series is None:
        return found, found
    return [one for one in found if str(series) in (str(one.number), one.description)], found


def files(path: Path, series: int | str | None = None) -> list[Path]:
    """Those of the series, or of all series in a folder where none is chosen."""
    return sorted(file for one in _matching(path, series)[0] for file in one.headers)


def read(path: Path, series: int | str | None = None) -> Volume:
    """One series, named after its folder. Echoes and phase images become further volumes."""
    name = (path if path.is_dir() else path.parent).name
    meant, found = _matching(path, series)
    if not found or (not meant and series is None):
        raise Unusable(f"The DICOM in {name} is damaged or no image; export the scan again.")
    if len(meant) != 1:
        raise Unusable(
            f"{name} holds {len(found)} DICOM series: {', '.join(map(str, found))}; choose one by "
            "its number (--series, or nq.load(folder, series=...) in Python)."
        )
    (chosen,) = meant
    name += f"_series-{chosen.number}" if found[1:] else ""
    check_memory(name, chosen.shape, 4)
    first, *others = volumes = _convert(chosen, name)
    if any(one.data.shape != first.data.shape or not _same_place(one, first) for one in others):
        raise Unusable(
            f"{name} holds images on several grids, as a localizer does, or some are missing; "
            "choose another series, or export it again."
        )
    data = np.stack([one.data for one in volumes], axis=-1) if others else first.data
    return replace(first, data=data, name=name, path=chosen.path)


def _same_place(one: Volume, other: Volume) -> bool:
    return np.allclose(np.asarray(one.affine), np.asarray(other.affine), atol=0.01)


def _convert(series: Series, name: str) -> list[Volume]:
    with tempfile.TemporaryDirectory() as temporary:  # which only this user can open
        listing = Path(temporary, "files.txt")
        listing.write_bytes(b"".join(fsencode(file) + b"\n" for file in sorted(series.headers)))
        # No defaults of the user's, sidecar, comment or compression; the files of a list.
        options = ["-g", "i", "-b", "n", "-c", "", "-z", "n", "-f", "scan", "-s", "y"]
        command = [dcm2niix.bin, *options, "-o", temporary, listing]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        # By length first, so that echo 10 comes after echo 2.
        outputs = sorted(Path(temporary).glob("*.nii"), key=lambda file: (len(file.name), file))
        outputs = [file for file in outputs if "_Tilt" in file.name] or outputs
        outputs = [file for file in outputs if not re.search("_ADC|_ROI", file.name)]
        if _GAPS.search(done.stdout) or (len(outputs) == 1 and _has_gaps(series)):
            raise Unusable(
                f"{name} has a missing slice, or its slices are unevenly spaced; copy or export "
                "the whole series again."
            )
        if done.returncode or not outputs:
            raise Unusable(
                f"The DICOM in {name} is damaged, or of a kind that dcm2niix cannot convert; "
                "copy or export the scan again."
            )
        return [medical.read(file) for file in outputs]


def _has_gaps(series: Series) -> bool:
    """What dcm2niix lets pass: a lost frame, a lost first slice, or every other one lost."""
    headers = list(series.headers.values())
    numbers = sorted({int(header.get("InstanceNumber") or 0) for header in headers})
    if not all("Rows" in header for header in headers) or numbers[:2] == [2, 3]:
        return True
    places = np.unique(np.round(list(_positions(headers)), 2), axis=0)
    if len(places) < 2:
        return False
    end = places[np.linalg.norm(places - places[0], axis=1).argmax()]
    steps = np.diff(np.sort(np.linalg.norm(places - end, axis=1)))
    steps = steps[steps > 0.02]  # the volumes of a series round their places differently
    skips = numbers[-1] - numbers[0] >= len(numbers)
    stated = abs(headers[0].get("SpacingBetweenSlices") or np.inf) if skips else np.inf
    return bool(steps.size and steps.max() > 1.5 * min(steps.min(), stated))


def _positions(headers: list[Dataset]) -> Iterator[list[float]]:
    for header in headers:
        frames = header.get("PerFrameFunctionalGroupsSequence", ())
        planes = [plane for frame in frames for plane in frame.get("PlanePositionSequence", ())]
        for plane in planes or [header]:
            if position := plane.get("ImagePositionPatient"):
                yield [float(value) for value in position]
