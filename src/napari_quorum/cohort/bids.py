"""Find the anatomical scans of a BIDS data set."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

DESCRIPTION = "dataset_description.json"
CONTRASTS = {"T1w": "T1", "UNIT1": "T1", "T2w": "T2", "FLAIR": "FLAIR", "PDw": "PD"}
"""By BIDS suffix, from the one that suits segmentation best."""

_NAME = re.compile(r"sub-[A-Za-z0-9+]+(?:_[a-z]+-[A-Za-z0-9+]+)*_[A-Za-z0-9]+")


class BidsName(NamedTuple):
    """A file's name without its extension, such as ``sub-01_run-2_T1w``."""

    entities: dict[str, str]
    suffix: str

    @classmethod
    def parse(cls, name: str) -> "BidsName | None":
        """None for a name of another kind."""
        if not _NAME.fullmatch(name):
            return None
        *pairs, suffix = name.split("_")
        return cls(dict(pair.split("-") for pair in pairs), suffix)


def is_bids(path: Path) -> bool:
    """Whether ``path`` is the root of a data set."""
    return any(any(path.glob(sign)) for sign in (DESCRIPTION, "sub-*/anat/", "sub-*/ses-*/anat/"))


def find_scans(
    root: Path, participants: Iterable[str] = (), suffixes: Sequence[str] = ()
) -> list[Path]:
    """Every run with one of ``suffixes``; without any, those of each session's best contrast."""
    subjects = sorted(root.glob("sub-*/"))
    if wanted := {f"sub-{label.removeprefix('sub-')}" for label in participants}:
        if unknown := wanted - {subject.name for subject in subjects}:
            raise ValueError(f"{root} has no participant {min(unknown)}; check the label.")
        subjects = [subject for subject in subjects if subject.name in wanted]
    scans = []
    for subject in subjects:
        for folder in (subject / "anat", *sorted(subject.glob("ses-*/anat"))):
            images = _images(folder)
            held = {name.suffix for name in images.values()}
            chosen = suffixes or [suffix for suffix in CONTRASTS if suffix in held][:1]
            scans += [path for path, name in images.items() if name.suffix in chosen]
    if not scans:
        raise ValueError(
            f"{root} has no {', '.join(suffixes or CONTRASTS)} image in sub-*/anat or "
            "sub-*/ses-*/anat; give the root of the raw data."
        )
    return scans


def find_channel(scan: Path, suffix: str) -> Path:
    """The session's image of another contrast whose name is most like the scan's.

    Where there is none, it is the name that one would have, so that only this scan fails.
    """
    images = _images(scan.parent)
    own = images[scan].entities.items() if scan in images else {}.items()
    likeness = {p: -len(own ^ n.entities.items()) for p, n in images.items() if n.suffix == suffix}
    expected = scan.with_name(f"{scan.name.rpartition('_')[0]}_{suffix}.nii.gz")
    return max(likeness, key=likeness.__getitem__, default=expected)


def _images(folder: Path) -> dict[Path, BidsName]:
    """Magnitude images only. A link whose file is not fetched counts, and fails when it is read."""
    images = {}
    for path in sorted(folder.glob("sub-*")):
        stem, _, extension = path.name.partition(".")
        name = BidsName.parse(stem) if extension in ("nii", "nii.gz") else None
        if name and name.entities.get("part", "mag") == "mag":
            images[path] = name
    return images
