"""Find a saved run's scan again, though the run holds no path and no copy of it.

The run holds a fingerprint of the scan. Where that scan lies is noted in the user's own cache
folder, so a result can be shared without it.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from napari_quorum.core.volume import Volume
from napari_quorum.io.names import AnyPath, files_of
from napari_quorum.io.read import check_image, load
from napari_quorum.store.record import open_record


def fingerprint(path: Path) -> str:
    """A hash of a scan's bytes. For Zarr, which can be huge, of its files' sizes and times."""
    digest = hashlib.sha256()
    if check_image(path).is_dir():
        for file in sorted(filter(Path.is_file, path.rglob("*"))):
            status = file.stat()
            digest.update(f"{file.relative_to(path)!a} {status.st_size} {status.st_mtime}".encode())
    else:
        for file in files_of(path):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _note(mark: str) -> Path:
    from platformdirs import user_cache_dir

    cache = os.environ.get("NAPARI_QUORUM_CACHE") or user_cache_dir("napari-quorum")
    return Path(cache, "scans", f"{int(mark, 16):064x}")


def remember(path: Path) -> str | None:
    """Note where a scan lies, and return its fingerprint. A save does not depend on either."""
    mark = None
    with suppress(OSError):
        note = _note(mark := fingerprint(path))
        note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.write_bytes(os.fsencode(path))
    return mark


def find_scan(run: AnyPath) -> Volume | None:
    """The scan of a saved run, if this user saved the run and the scan is still as it was."""
    with suppress(OSError, ValueError), open_record(run) as record:
        path = Path(os.fsdecode(_note(record["scan"]).read_bytes()))
        if fingerprint(path) == record["scan"]:
            scan = load(path)
            return scan if list(scan.grid.shape) == record["grid"]["shape"] else None
    return None
