"""Write a file or a folder all or nothing, one writer at a time."""

import errno
import glob
import logging
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

from napari_quorum.io.names import AnyPath
from napari_quorum.io.read import files_of_image, is_zarr

ANNOUNCE_AFTER_SECONDS = 2.0
MAX_WAIT_SECONDS = 3600.0
"""Long enough for another command to segment a large scan."""
ABANDONED_AFTER_SECONDS = 60.0
"""A lock file that is not touched for this long was left by a killed job, and is taken over."""

_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_ADVICE = {
    errno.EBUSY: "It is open in another program; close it there and try again.",
    errno.ENOSPC: "The disk is full; free some space or choose another place.",
    errno.EDQUOT: "Your disk quota is used up; free some space or choose another place.",
    errno.EROFS: "The disk is read-only; choose another place.",
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM),
        "You have no permission to write there; ask for it, or choose another place.",
    ),
}


@contextmanager
def locked(path: Path) -> Iterator[SoftFileLease]:
    """Hold the lock of ``path``, which need not exist, for as long as the block takes.

    The thread that holds it may take it again, and so may write to ``path`` with `staged`. Any
    other waits, and logs a warning that it does. After `MAX_WAIT_SECONDS` it gets a TimeoutError.

    The lock is a hidden file beside the path, which its holder touches at intervals. It does not
    use ``flock``, which network file systems often lack, or apply to one node only.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.with_name(f".{path.name}.writing")
    lock = SoftFileLease(file, lease_duration=ABANDONED_AFTER_SECONDS, is_singleton=True)
    try:
        held = lock.acquire(ANNOUNCE_AFTER_SECONDS)
    except Timeout:
        logging.getLogger(__name__).warning(
            "Waiting for another program that is writing %s. Its lock file is %s.", path, file
        )
        try:
            held = lock.acquire(MAX_WAIT_SECONDS)
        except Timeout:
            raise TimeoutError(
                f"{path} is still locked after {MAX_WAIT_SECONDS / 60:.0f} minutes; try again when "
                f"the program that writes it has finished, or delete {file} if none is running."
            ) from None
    with held:
        yield lock


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the place and the permissions of ``target`` on success.

    Other writers of the target wait, so the block may read it and build on it. The path lies in
    a hidden folder beside the target; one that a killed process left goes with the next writer.
    """
    target = target.resolve()
    prefix, aside = f".{target.name}.partial-", _aside(target)
    workplace = target.with_name(prefix + uuid.uuid4().hex[:8])
    with _explaining_failure(target), locked(target) as lock:
        try:
            _put_back(target)
            for leftover in (aside, *target.parent.glob(glob.escape(prefix) + "*")):
                shutil.rmtree(leftover, ignore_errors=True)
            workplace.mkdir(0o700 if target.exists() else 0o777)
            yield (draft := workplace / target.name)
            if lock.compromise:
                raise OSError(
                    f"{target} was not written, as another program took its lock while this one "
                    "was suspended; try again."
                )
            if target.exists():
                _keep_permissions(target, draft)
            _replace(target, draft)
        finally:
            _put_back(target)
            shutil.rmtree(workplace, ignore_errors=True)


def _replace(target: Path, draft: Path) -> None:
    try:
        if target.is_dir():
            target.rename(_aside(target))  # a folder cannot be replaced in one step
        draft.replace(target)
    except OSError as error:
        # Windows says "access is denied" for a file that is open elsewhere. It is no matter of
        # permissions if the target may be written, because the draft was just made beside it.
        if error.errno == errno.EACCES and os.access(target, os.W_OK):
            raise OSError(errno.EBUSY, error.strerror) from error
        raise
    shutil.rmtree(_aside(target), ignore_errors=True)


@contextmanager
def _explaining_failure(target: Path) -> Iterator[None]:
    """Say why ``target`` was not written. An error about some other file is passed on as it is."""
    try:
        yield
    except OSError as error:
        if error.errno is None or not _is_about(target, error):
            raise
        advice = _ADVICE.get(error.errno, "Try again, or choose another place.")
        raise OSError(f"{target} could not be written ({error.strerror}). {advice}") from error


def _is_about(target: Path, error: OSError) -> bool:
    """Whether the error names no file, the target, a folder above it, or its draft or lock."""
    if not isinstance(error.filename, str | Path):
        return True
    file = Path(error.filename)
    return target.is_relative_to(file) or str(file).startswith(
        str(target.with_name(f".{target.name}."))
    )


def _aside(target: Path) -> Path:
    return target.parent / f".{target.name}.replaced"


def _put_back(target: Path) -> None:
    if _aside(target).is_dir() and not target.exists():
        _aside(target).rename(target)


def restore(target: Path) -> None:
    """Put back a folder whose replacement was cut short between its two renames."""
    target = target.resolve()
    if not target.exists() and _aside(target).is_dir():
        with locked(target):  # or wait, where the writer is alive
            _put_back(target)


def _keep_permissions(old: Path, new: Path) -> None:
    """Each entry is as open as the one it replaces, and a new one no more so than its kind were."""
    shared = {False: 0, True: 0}  # by whether it is a folder
    kinds = set()
    for entry in (old, *old.rglob("*")):
        if not entry.is_symlink():
            shared[is_folder := entry.is_dir()] |= entry.stat().st_mode
            kinds.add(is_folder)
    group = old.stat().st_gid
    for entry in (*new.rglob("*"), new):
        if entry.is_symlink():
            continue
        before, now = old / entry.relative_to(new), entry.stat()
        mode, wanted = now.st_mode, group
        with suppress(OSError):  # some file systems have no permissions
            if before.exists():
                mode, wanted = before.stat().st_mode, before.stat().st_gid
                shutil.copystat(before, entry)  # for its access control list
                os.utime(entry, ns=(now.st_atime_ns, now.st_mtime_ns))
            elif entry.is_dir() in kinds:
                mode &= shared[entry.is_dir()] | ~_OTHERS
                mode |= shared[True] & stat.S_ISGID * entry.is_dir()  # as if it had been made there
            if now.st_gid != wanted:
                entry.chmod(mode & ~stat.S_IRWXG)  # and so it stays, if the group cannot be set
                shutil.chown(entry, group=wanted)
            entry.chmod(stat.S_IMODE(mode))


def protect(inputs: Iterable[AnyPath | None], targets: Iterable[Path]) -> None:
    """Refuse to write where that would change one of ``inputs``."""
    files = []
    for path in filter(None, inputs):
        with suppress(OSError):  # what is no image is refused where it is read
            own = [path] if is_zarr(Path(path)) else files_of_image(path)
            files += [Path(file).resolve() for file in own]
    for target in (target.resolve() for target in targets):
        for file in files:
            is_same = target.exists() and target.samefile(file)
            if is_same or target in file.parents or file in target.parents:
                raise FileExistsError(
                    f"Writing there would change the input {file}; choose another place."
                )
