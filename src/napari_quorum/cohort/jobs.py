"""Which files belong to each scan."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_quorum.cohort.bids import CONTRASTS, find_channel
from napari_quorum.engine.settings import Settings
from napari_quorum.io.names import AnyPath, absolute, files_of, split_name
from napari_quorum.io.read import fingerprint

TABLE, CHART, PAGE = "metrics.csv", "ranking.png", "index.html"


@dataclass(frozen=True, kw_only=True)
class Job:
    """One scan's files and options. It holds paths only, so it is cheap to send to a worker."""

    name: str
    """That of its folder, once `naming.claim_folders` has given it one."""
    scan: Path
    mask: Path | str | None = None
    """A file, or "brain"."""
    truth: Path | None = None
    strokes: Path | None = None
    channels: tuple[Path, ...] = ()
    """Further contrasts."""
    maps: Mapping[str, Path] = field(default_factory=dict)
    """Other tools' label maps that vote, by member name."""
    volume: int | None = None
    spacing: tuple[float, ...] | None = None
    channel_axis: int | None = None

    @property
    def files(self) -> list[Path]:
        """Every input."""
        named = (self.scan, self.mask, self.truth, self.strokes)
        return [p for p in (*named, *self.channels, *self.maps.values()) if isinstance(p, Path)]

    def fingerprint(self, settings: Settings) -> str:
        """A hash of all that the result depends on: the inputs' contents, not their names."""
        parts = [asdict(self) | {"name": None}, settings.to_dict(), version("napari-quorum")]
        return hashlib.sha256(json.dumps(parts, default=fingerprint).encode()).hexdigest()


def plan_jobs(
    scans: Sequence[AnyPath],
    *,
    mask: Sequence[AnyPath] = (),
    truth: Sequence[AnyPath] = (),
    strokes: Sequence[AnyPath] = (),
    channels: Sequence[Sequence[AnyPath]] = (),
    maps: Mapping[str, AnyPath] | None = None,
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
    contrasts = [_pair_channel(paths, given) for given in channels]
    voters = {name: _pair(paths, [given], name) for name, given in (maps or {}).items()}
    fields: dict[tuple[Any, ...], dict[str, Any]] = {}
    for i, path in enumerate(paths):
        with suppress(OSError):  # a missing file fails its own job, and no other
            path = files_of(path)[0]
        # A glob names both halves of a pair, and they are one job.
        key = (path, masks[i], truths[i], brushes[i], *(files[i] for files in contrasts))
        fields[key] = {
            "scan": path,
            "mask": masks[i],
            "truth": truths[i],
            "strokes": brushes[i],
            "channels": tuple(files[i] for files in contrasts),
            "maps": {name: files[i] for name, files in voters.items()},
        }
    return [Job(name=split_name(own["scan"])[0], **own, **options) for own in fields.values()]


def _pair_channel(scans: Sequence[Path], given: Sequence[AnyPath]) -> list[Any]:
    if len(given) == 1 and given[0] in CONTRASTS and not Path(given[0]).exists():
        return [find_channel(scan, str(given[0])) for scan in scans]
    return _pair(scans, given, "channel")


def _pair(scans: Sequence[Path], given: Sequence[AnyPath], role: str) -> list[Any]:
    if not given:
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
    return absolute(re.sub(r"\{dir}|\{name}", lambda match: values[match[0]], pattern))


def _subject_numbers(paths: Sequence[Path]) -> list[list[int]]:
    """The numbers that set each path apart. A shell sorts s1 before s10, but s1_mask after it."""
    numbers = [[int(digits) for digits in re.findall(r"[0-9]+", str(path))] for path in paths]
    for place in reversed(range(min(map(len, numbers)))):
        if len({found[place] for found in numbers}) == 1:
            numbers = [found[:place] + found[place + 1 :] for found in numbers]
    return [list(dict.fromkeys(found)) for found in numbers]
