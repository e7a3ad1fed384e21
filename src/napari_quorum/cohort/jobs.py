"""Which files belong to each scan."""

import glob
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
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
    """One scan's files and options. It holds paths only, so it is cheap to send to a worker."""

    name: str = ""
    """That of its folder, once `naming.claim_folders` has given it one."""
    scan: Path
    mask: Path | str | None = None
    """A file, or "brain"."""
    truth: Path | None = None
    strokes: Path | None = None
    lesions: Path | None = None
    channels: tuple[Path, ...] = ()
    """Further contrasts."""
    maps: Mapping[str, Path] = field(default_factory=dict)
    """Other tools' label maps that vote, by member name."""
    series: str | None = None
    """The choice among a DICOM folder's series, where `plan_jobs` could not settle it."""
    alias: Path | None = None
    """What to name it after, in place of a DICOM file, whose name may identify the patient."""
    volume: int | None = None
    spacing: tuple[float, ...] | None = None
    channel_axis: int | None = None
    align_channels: bool = True
    lean: bool = False

    @property
    def place(self) -> Path:
        """The path that it is named after and known by."""
        return self.alias or self.scan

    @property
    def inputs(self) -> dict[str, Path]:
        """Every input, by its role."""
        roles = {
            role: getattr(self, role) for role in ("scan", "mask", "truth", "strokes", "lesions")
        }
        roles |= {f"channel {i}": path for i, path in enumerate(self.channels, 2)}
        roles |= {f"label map {name}": path for name, path in self.maps.items()}
        return {role: path for role, path in roles.items() if isinstance(path, Path)}

    def read_fingerprints(self) -> Fingerprints:
        """The fingerprint of each input, as it is now."""
        return {role: fingerprint_if_readable(path) for role, path in self.inputs.items()}

    def fingerprint(self, settings: Settings, inputs: Fingerprints) -> str:
        """A hash of all that the result depends on: the inputs' contents, not their names."""
        # An input that could not be read is tried again, so that its error is raised.
        contents = {path: inputs[role] or fingerprint(path) for role, path in self.inputs.items()}
        parts = [
            asdict(self) | {"name": None, "alias": None},
            settings.to_dict(),
            version("napari-quorum"),
        ]
        return hashlib.sha256(json.dumps(parts, default=contents.get).encode()).hexdigest()


def fingerprint_if_readable(path: Path) -> str | None:
    """The fingerprint of an image; None if it is gone or cannot be read."""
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
    """A job for each scan; ``options`` are the remaining fields of `Job`.

    Each kind of file is given once for each scan, or once for all. In its path, ``{dir}`` and
    ``{name}`` stand for the scan's folder and name. A channel may be a BIDS suffix, such as T2w.
    """
    paths = [absolute(scan) for scan in scans]
    masks: list[Any] = (
        ["brain"] * len(paths) if list(mask) == ["brain"] else _pair(paths, mask, "mask")
    )
    truths, brushes = _pair(paths, truth, "truth"), _pair(paths, strokes, "strokes")
    apart = _pair(paths, lesions, "lesions")
    contrasts = [_pair_channel(paths, given) for given in channels]
    voters = {name: _pair(paths, [given], name) for name, given in (maps or {}).items()}
    fields: dict[tuple[Any, ...], dict[str, Any]] = {}
    listed = lru_cache(1)(_list_series)
    for i, path in enumerate(paths):
        source: dict[str, Any] = {"scan": path, "series": series}
        with suppress(OSError, ValueError):  # a bad file fails its own job, and no other
            source |= {"scan": files_of(path)[0]}
            if not split_name(path)[1] and is_dicom(path) and (series or path.is_file()):
                folder = path if path.is_dir() else path.parent
                source |= {"alias": folder}
                source |= _choose_series(path, folder, listed(folder), series)
        # A glob names both halves of a pair, or every file of a series, and they are one job.
        key = (
            source["scan"],
            masks[i],
            truths[i],
            brushes[i],
            apart[i],
            *(files[i] for files in contrasts),
        )
        fields[key] = {
            **source,
            "mask": masks[i],
            "truth": truths[i],
            "strokes": brushes[i],
            "lesions": apart[i],
            "channels": tuple(files[i] for files in contrasts),
            "maps": {name: files[i] for name, files in voters.items()},
        }
    return [Job(**own, **options) for own in fields.values()]


def _list_series(folder: Path) -> Sequence["Series"]:
    from napari_quorum.io.dicom import list_series

    return list_series(folder)


def _choose_series(
    path: Path, folder: Path, found: Sequence["Series"], series: str | None
) -> dict[str, Any]:
    """The fields of the job of a DICOM series: that of a file, or the one that is asked for."""
    [one] = (
        one
        for one in found
        if (series in (str(one.number), one.description) if series else path in one.headers)
    )
    alias = folder.with_name(f"{folder.name}_series-{one.number}") if found[1:] else folder
    return {"scan": one.path, "series": None, "alias": alias}


def _pair_channel(scans: Sequence[Path], given: Sequence[AnyPath]) -> list[Any]:
    if len(given) == 1 and given[0] in CONTRASTS and not Path(given[0]).exists():
        return [find_channel(scan, str(given[0])) for scan in scans]
    return _pair(scans, given, "channel")


def _pair(scans: Sequence[Path], given: Sequence[AnyPath], role: str) -> list[Any]:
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
    values = {"{dir}": str(scan.parent), "{name}": split_name(scan)[0]}
    path = absolute(_PLACEHOLDER.sub(lambda match: values[match[0]], pattern))
    if path.exists():
        return path
    # No shell can expand a wildcard that stands beside {dir}.
    wildcards = _PLACEHOLDER.sub(lambda match: glob.escape(values[match[0]]), pattern)
    return path if (found := expand_one(wildcards)) == wildcards else absolute(found)


def _subject_numbers(paths: Sequence[Path]) -> list[list[int]]:
    """The numbers that set each path apart. A shell sorts s1 before s10, but s1_mask after it."""
    numbers = [[int(digits) for digits in re.findall(r"[0-9]+", str(path))] for path in paths]
    for place in reversed(range(min(map(len, numbers)))):
        if len({found[place] for found in numbers}) == 1:
            numbers = [found[:place] + found[place + 1 :] for found in numbers]
    return [list(dict.fromkeys(found)) for found in numbers]
