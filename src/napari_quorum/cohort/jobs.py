"""Plan a study's jobs: pair each scan with its mask, its further channels and its other files."""

import glob
import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_quorum.cohort.bids import CONTRASTS, find_channel
from napari_quorum.cohort.ledger import Fingerprints
from napari_quorum.cohort.patterns import expand_one
from napari_quorum.engine.settings import Settings
from napari_quorum.io.names import AnyPath, absolute, files_of, is_dicom, split_name
from napari_quorum.io.read import fingerprint

if TYPE_CHECKING:
    from napari_quorum.io.dicom import Series

_PLACEHOLDER = re.compile(r"\{dir}|\{name}")


@dataclass(frozen=True, kw_only=True)
class Job:
    """One scan's files and options. It holds no images, so it is cheap to send to a worker."""

    name: str = ""
    """The scan's name in the study. It is empty until `naming.claim_folders` sets it."""
    scan: Path
    mask: Path | str | None = None
    """A file, or "brain"."""
    truth: Path | None = None
    strokes: Path | None = None
    lesions: Path | None = None
    channels: tuple[Path, ...] = ()
    """The images of further contrasts."""
    maps: Mapping[str, Path] = field(default_factory=dict)
    """Label maps from other tools that vote as members, by the member's name."""
    series: str | None = None
    """The DICOM series that the user asked for, if `plan_jobs` could not find its file."""
    alias: Path | None = None
    """For DICOM, the path to name the scan after, as the file's name may identify the patient."""
    volume: int | None = None
    spacing: tuple[float, ...] | None = None
    channel_axis: int | None = None
    align_channels: bool = True
    lean: bool = False
    tiff: bool = False

    @property
    def known_path(self) -> Path:
        """The path that the scan is named after, and recognised by in a later command."""
        return self.alias or self.scan

    @property
    def inputs(self) -> dict[str, Path]:
        """Every input file, by its role."""
        roles = {"scan": self.scan, "mask": self.mask, "truth": self.truth}
        roles |= {"strokes": self.strokes, "lesions": self.lesions}
        roles |= {f"channel {i}": path for i, path in enumerate(self.channels, 2)}
        roles |= {f"label map {name}": path for name, path in self.maps.items()}
        return {role: path for role, path in roles.items() if isinstance(path, Path)}

    def read_fingerprints(self) -> Fingerprints:
        """Compute the present fingerprint of each input file."""
        return {role: fingerprint_if_readable(path) for role, path in self.inputs.items()}

    def fingerprint(self, settings: Settings, inputs: Fingerprints) -> str:
        """Hash all that the result depends on. Input files count by contents, not by name."""
        # An input that could not be read is tried again, so that its error is raised.
        contents = {path: inputs[role] or fingerprint(path) for role, path in self.inputs.items()}
        fields = asdict(self) | {"name": None, "alias": None}
        parts = [fields, settings.to_dict(), version("napari-quorum")]
        return hashlib.sha256(json.dumps(parts, default=contents.get).encode()).hexdigest()


def fingerprint_if_readable(path: Path) -> str | None:
    """The fingerprint of an image, or None if the file is missing or cannot be read."""
    with suppress(OSError, ValueError):
        return fingerprint(path)
    return None


def plan_jobs(
    scans: Sequence[AnyPath],
    *,
    mask: Sequence[AnyPath] = (),
    truth: Sequence[AnyPath] = (),
    strokes: Sequence[AnyPath] = (),
    lesions: Sequence[AnyPath] = (),
    channels: Sequence[Sequence[AnyPath]] = (),
    maps: Mapping[str, AnyPath] | None = None,
    series: str | None = None,
    **options: Any,
) -> list[Job]:
    """Make a job for each scan. ``options`` are the remaining fields of `Job`.

    Each kind of file is given once for each scan, or once for all. In its path, ``{dir}`` and
    ``{name}`` stand for the scan's folder and name. A channel may be a BIDS suffix, such as T2w.
    With a ``series``, it may be the number or the description of another one.
    """
    paths = [absolute(scan) for scan in scans]
    given = {"mask": mask, "truth": truth, "strokes": strokes, "lesions": lesions}
    paired = {role: _pair(paths, files, role) for role, files in given.items()}
    if list(mask) == ["brain"]:
        paired["mask"] = ["brain"] * len(paths)
    jobs, list_series = {}, lru_cache(1)(_list_series)
    contrasts = [_pair_channel(paths, files, series is not None) for files in channels]
    label_maps = {name: _pair(paths, [file], name) for name, file in (maps or {}).items()}
    for i, path in enumerate(paths):
        job = Job(
            **_find_scan(path, series, list_series),
            **{role: files[i] for role, files in paired.items()},
            channels=tuple(_find_channel(path, files[i], list_series) for files in contrasts),
            maps={name: files[i] for name, files in label_maps.items()},
            **options,
        )
        # A wildcard matches both files of an .hdr/.img pair, or all of a series. They are one job.
        jobs[job.scan, job.mask, job.truth, job.strokes, job.lesions, job.channels] = job
    return list(jobs.values())


def _list_series(folder: Path) -> Sequence["Series"]:
    from napari_quorum.io.dicom import list_series

    return list_series(folder)


def _find_scan(
    path: Path, series: str | None, list_series: Callable[[Path], Sequence["Series"]]
) -> dict[str, Any]:
    """A job's ``scan``, ``series`` and ``alias``, for any file of an image or a DICOM folder."""
    fields: dict[str, Any] = {"scan": path, "series": series}
    with suppress(OSError, ValueError):  # a bad file must fail only its own job, when that runs
        fields["scan"] = files_of(path)[0]
        if not split_name(path)[1] and is_dicom(path) and (series or path.is_file()):
            fields["alias"] = folder = path if path.is_dir() else path.parent
            found = list_series(folder)
            if series:
                [chosen] = (one for one in found if series in (str(one.number), one.description))
            else:
                [chosen] = (one for one in found if path in one.headers)
            fields |= {"scan": chosen.path, "series": None}
            if len(found) > 1:
                fields["alias"] = folder.with_name(f"{folder.name}_series-{chosen.number}")
    return fields


def _find_channel(
    scan: Path, channel: Path | str, list_series: Callable[[Path], Sequence["Series"]]
) -> Path:
    """The path of a channel. A string names a series of the scan's DICOM folder."""
    if isinstance(channel, Path):
        return channel
    found = _find_scan(scan, channel, list_series)
    # A series that is missing gets a path that is missing too, so that only this job fails.
    return scan / f"series {channel}" if found["series"] else Path(found["scan"])


def _pair_channel(scans: Sequence[Path], given: Sequence[AnyPath], is_exam: bool) -> list[Any]:
    """Like `_pair`, but ``given`` may also be one BIDS suffix, or one series of an exam."""
    if len(given) == 1 and not Path(name := str(given[0])).exists():
        if is_exam and not (_PLACEHOLDER.search(name) or split_name(Path(name))[1]):
            return [name] * len(scans)
        if name in CONTRASTS:
            return [find_channel(scan, name) for scan in scans]
    return _pair(scans, given, "channel")


def _pair(scans: Sequence[Path], given: Sequence[AnyPath], role: str) -> list[Any]:
    """For each scan, its file among ``given``, or None if no files are given."""
    if not (given and scans):
        return [None] * len(scans)
    if len(given) not in (1, len(scans)):
        raise ValueError(
            f"There are {len(given)} {role} files for {len(scans)} scans; give one for each scan, "
            "one for all, or a pattern such as '{dir}/{name}_mask.nii.gz'."
        )
    patterns = list(given) * (len(scans) // len(given))
    files = [_fill(str(pattern), scan) for pattern, scan in zip(patterns, scans, strict=True)]
    ours, theirs = _subject_numbers(scans), _subject_numbers(files)
    if ours != theirs and sorted(ours) == sorted(theirs):
        i = next(i for i in range(len(scans)) if ours[i] != theirs[i])
        raise ValueError(
            f"{scans[i]} would get the {role} {files[i]}, whose number is that of another scan; "
            "list both in one order, or give a pattern such as '{dir}/{name}_mask.nii.gz'."
        )
    return files


def _fill(pattern: str, scan: Path) -> Path:
    """The file that a pattern names for a scan, with placeholders and wildcards filled in."""
    values = {"{dir}": str(scan.parent), "{name}": split_name(scan)[0]}
    path = absolute(_PLACEHOLDER.sub(lambda match: values[match[0]], pattern))
    if path.exists():
        return path
    # The shell cannot expand a wildcard in a path that has a placeholder, so it is done here.
    wildcards = _PLACEHOLDER.sub(lambda match: glob.escape(values[match[0]]), pattern)
    return path if (found := expand_one(wildcards)) == wildcards else absolute(found)


def _subject_numbers(paths: Sequence[Path]) -> list[list[int]]:
    """For each path, the numbers in it that are not the same in all paths.

    They show if two lists are in different orders. A shell sorts s1 before s10, but s1_mask after
    s10_mask.
    """
    numbers = [[int(digits) for digits in re.findall(r"[0-9]+", str(path))] for path in paths]
    for i in reversed(range(min(map(len, numbers)))):
        if len({found[i] for found in numbers}) == 1:
            numbers = [found[:i] + found[i + 1 :] for found in numbers]
    return [list(dict.fromkeys(found)) for found in numbers]
