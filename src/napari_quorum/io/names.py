"""The names of image files: their suffixes, the files that belong together, and safe names."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeAlias

AnyPath: TypeAlias = str | os.PathLike[str]

PAIRS = ((".hdr", ".img"), (".head", ".brik"), (".par", ".rec"))
"""Formats that keep the header in one file and the voxels in another."""
MEDICAL_SUFFIXES = (".nii", ".mgh", ".mgz", ".mnc", *(half for pair in PAIRS for half in pair))
COMPANION_SUFFIX = ".companion.ome"
"""Of the file that holds the metadata of an OME-TIFF in several files."""
TIFF_SUFFIXES = (".tif", ".tiff")

_KINDS = "|".join((*MEDICAL_SUFFIXES, *TIFF_SUFFIXES, COMPANION_SUFFIX, ".zarr")).replace(
    ".", r"\."
)
_NAME = re.compile(rf"(.*?)(?:\.ome(?=\.tif|\.zarr))?({_KINDS})(?:\.gz|\.bz2)?", re.I | re.S)
_FOLDERS_SEARCHED = 50
_DICOM_ELEMENT = re.compile(rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}.\0|[^\0]\0\0\0)", re.S)
"""How DICOM with no preamble begins: an early tag of group 2 or 8, and a short length."""
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)


def absolute(path: AnyPath) -> Path:
    """An absolute path that keeps links, whose names say more than those of their targets."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def split_name(path: AnyPath) -> tuple[str, str]:
    """The scan's name and its format's suffix, in lower case: ``a.1.NII.gz`` is a.1 and .nii."""
    name = Path(path).name
    match = _NAME.fullmatch(name)
    return (match[1], match[2].lower()) if match else (name, "")


def sibling(path: Path, suffix: str) -> Path | None:
    """The file of the same name with another suffix, in any letter case, compressed or not."""
    name, own = split_name(path)
    if own == suffix:
        return path
    namesakes = path.parent.glob(f"{glob.escape(name)}.*")
    endings = (suffix, f"{suffix}.gz", f"{suffix}.bz2")
    return min((one for one in namesakes if one.name[len(name) :].lower() in endings), default=None)


def files_of(path: Path) -> list[Path]:
    """The file itself, or the header and then the voxels of a pair."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}; check its name.")
    name, suffix = split_name(path)
    files = []
    for half in next((pair for pair in PAIRS if suffix in pair), (suffix,)):
        if (file := sibling(path, half)) is None:
            raise FileNotFoundError(
                f"{path.name} is one half of a pair, and {name}{half} is missing; "
                "put both in one folder."
            )
        files.append(file)
    return files


def walk(folder: Path) -> Iterator[list[Path]]:
    """The files of a folder, then those of each folder below it. Nothing hidden, and no Zarr."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(n for n in folders if n[0] != "." and not n.endswith(".zarr"))
        yield [Path(parent, name) for name in sorted(files) if name[0] != "."]


def is_dicom_file(path: Path) -> bool:
    """Whether a file is named as DICOM, or begins as one: many have no suffix."""
    if not path.is_file():
        return False
    if path.suffix.lower() in (".dcm", ".ima"):
        return True
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(_DICOM_ELEMENT.match(start) and not split_name(path)[1])


def is_dicom(path: Path) -> bool:
    """Whether ``path`` is a DICOM file, or a folder in which DICOM comes before any other image."""
    with suppress(OSError):
        if not path.is_dir():
            return is_dicom_file(path)
        for files in islice(walk(path), _FOLDERS_SEARCHED):
            if any(map(is_dicom_file, files)):
                return True
            if any(split_name(f)[1] or f.name == "dataset_description.json" for f in files):
                break
    return False


def safe_names(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """Distinct names for files of one folder, on any system. None is hidden or leads out of it."""
    taken, chosen = {name.casefold() for name in reserved}, []
    for name in names:
        # A name has room for 255 bytes, and a file is written under a longer name first.
        name = name.encode(errors="replace")[:180].decode(errors="ignore")
        name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", name) or "_"
        candidate = name = f"_{name}" if _DEVICE.fullmatch(name) else name
        copy = 1
        while candidate.casefold() in taken:
            copy += 1
            candidate = f"{name}_{copy}"
        taken.add(candidate.casefold())
        chosen.append(candidate)
    return chosen
