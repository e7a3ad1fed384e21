"""DICOM series. pydicom tells them apart, and dcm2niix works out the voxels and their places.

No text, id or date of a header goes into a Volume or a message. Nor does the name of a file, which
scanners make from these.
"""

import re
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from os.path import commonpath
from pathlib import Path

import dcm2niix
import numpy as np
from pydicom import Dataset

from napari_quorum.core.volume import Volume
from napari_quorum.io import medical
from napari_quorum.io.dicom_files import (
    TIMES,
    copy_for_dcm2niix,
    positions,
    read_header,
    without_copies,
)
from napari_quorum.io.errors import Unusable
from napari_quorum.io.limits import check_memory
from napari_quorum.io.names import AnyPath, absolute, is_dicom_file, walk

_MAX_MESSAGES = 3
_SAME_POSITION_MM = 0.02
_GAP_RATIO = 1.5
"""A step between slices that is this many times the usual one is a lost slice."""


@dataclass(frozen=True, eq=False)
class Series:
    """One series of a folder. As a string it is a summary that identifies nobody."""

    number: int | str
    """The scanner's. Series that share a number, such as 7, are "7-1", "7-2" and so on."""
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
        times = [f", {name} {first.get(tag):g} ms" for name, tag in TIMES.items() if first.get(tag)]
        return "{} ({} images of {} x {}{})".format(self.number, *self.shape, "".join(times))


def list_series(folder: AnyPath) -> list[Series]:
    """The series of images in a folder and those below it, by number."""
    return _group([file for files in walk(absolute(folder)) for file in files])


def _group(files: list[Path]) -> list[Series]:
    groups: dict[tuple[int, str, str], dict[Path, Dataset]] = defaultdict(dict)
    for file in filter(is_dicom_file, files):
        header = read_header(file)
        uids = str(header.get("SeriesInstanceUID")), str(header.get("SOPClassUID"))
        groups[int(header.get("SeriesNumber") or 0), *uids][file] = header
    keys = [key for key in sorted(groups) if any("Rows" in one for one in groups[key].values())]
    images, numbers = [without_copies(groups[key]) for key in keys], [key[0] for key in keys]
    names = [
        number if numbers.count(number) == 1 else f"{number}-{i - numbers.index(number) + 1}"
        for i, number in enumerate(numbers)
    ]
    return [Series(n, _path(g, images), g) for n, g in zip(names, images, strict=True)]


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
    by_number = [one for one in found if str(one.number) == str(series)]
    return by_number or [one for one in found if one.description == series], found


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
    steps = _steps(chosen)
    volumes = [] if _has_gaps(chosen, steps) else _convert(chosen, name)
    if not volumes or not _is_one_stack(volumes, len(steps) + 1):
        raise Unusable(
            f"{name} has a missing slice, uneven spacing, or images on several grids as a "
            "localizer has; export the whole series again, or choose another."
        )
    data = np.stack([one.data for one in volumes], axis=-1) if volumes[1:] else volumes[0].data
    return replace(volumes[0], data=data, name=name, path=chosen.path)


def _convert(series: Series, name: str) -> list[Volume]:
    """What dcm2niix makes of a series; nothing if it had to resample uneven slices."""
    # It gets copies, by relative names that are plain numbers. On Windows it can open only ASCII
    # paths, and a file's own name must not get into its messages.
    with tempfile.TemporaryDirectory() as folder:  # which only this user can open
        copy_for_dcm2niix(series.headers, Path(folder))
        # No defaults of the user's, sidecar, comment or compression.
        options = ["-g", "i", "-b", "n", "-c", "", "-z", "n", "-f", "scan", "-o", ".", "."]
        done = subprocess.run([dcm2niix.bin, *options], cwd=folder, capture_output=True)
        log = (done.stdout + done.stderr).decode(errors="replace")
        n_read = sum(map(int, re.findall(r"Convert (\d+) DICOM", log)))
        if done.returncode or n_read < len(series.headers):
            # Its other lines can quote a header.
            messages = [*dict.fromkeys(re.findall(r"(?m)^(?:Error|Warning).*\S", log))]
            raise Unusable(
                f"{name} is damaged, or dcm2niix cannot convert all of its {len(series.headers)} "
                f"files. dcm2niix says: {' '.join(messages[-_MAX_MESSAGES:]) or 'nothing'}"
            )
        # By length first, so that echo 10 comes after echo 2.
        outputs = sorted(Path(folder).glob("*.nii"), key=lambda file: (len(file.name), file))
        if any("_Eq" in file.name for file in outputs):
            return []
        outputs = [file for file in outputs if "_Tilt" in file.name] or outputs
        volumes = [medical.read(file) for file in outputs if not re.search("_ADC|_ROI", file.name)]
    if "0020,0037 missing" in log or not any(positions(series.headers.values())):
        return [replace(one, grid=replace(one.grid, header={"guessed": True})) for one in volumes]
    return volumes


def _steps(series: Series) -> list[float]:
    """The distances in mm between neighbouring slices. Each mosaic holds a whole stack."""
    slices = [one for one in series.headers.values() if "MOSAIC" not in str(one.get("ImageType"))]
    places = np.array(list(positions(slices)) or [[0, 0, 0]])
    end = places[np.linalg.norm(places - places[0], axis=1).argmax()]
    steps = np.diff(np.sort(np.linalg.norm(places - end, axis=1)))
    return [step for step in steps if step > _SAME_POSITION_MM]


def _has_gaps(series: Series, steps: list[float]) -> bool:
    """What dcm2niix lets pass: a lost frame, a slice lost from all volumes, or every other one."""
    headers, usual = list(series.headers.values()), min(steps, default=0)
    numbers = {int(header.get("InstanceNumber") or 0) for header in headers}
    if max(numbers) - min(numbers) >= len(numbers):  # with numbers left out, all steps may be gaps
        stated = headers[0].get("SpacingBetweenSlices") or headers[0].get("SliceThickness")
        usual = min(usual, abs(stated or usual))
    return any(step > _GAP_RATIO * usual for step in steps)


def _is_one_stack(volumes: list[Volume], n_places: int) -> bool:
    """Whether all lie on one grid, which has a slice for each of several stated places."""
    first = volumes[0]
    return (n_places == 1 or n_places in first.grid.shape) and all(
        one.data.shape == first.data.shape
        and np.allclose(np.asarray(one.affine), np.asarray(first.affine), atol=0.01)
        for one in volumes
    )
