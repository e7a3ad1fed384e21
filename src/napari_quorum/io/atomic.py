"""Write a file or a folder all or nothing, one writer at a time."""

import glob
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from napari_quorum.io.names import AnyPath
from napari_quorum.io.read import files_of_image, is_zarr

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the place and the permissions of ``target`` on success.

    Other writers of the target wait, so the block may read it and build on it. The path lies in
    a hidden folder beside the target; one that a killed process left goes with the next writer.
    """
    target = target.resolve()
    prefix, aside = f".{target.name}.partial-", _aside(target)
    workplace = target.with_name(prefix + uuid.uuid4().hex[:8])
    try:
        with _locked(target):
            try:
                _put_back(target)
                for leftover in (aside, *target.parent.glob(glob.escape(prefix) + "*")):
                    shutil.rmtree(leftover, ignore_errors=True)
                workplace.mkdir(0o700 if target.exists() else 0o777)
                yield (draft := workplace / target.name)
                if target.exists():
                    _keep_permissions(target, draft)
                if target.is_dir():
                    target.rename(aside)  # a folder cannot be replaced in one step
                draft.replace(target)
                shutil.rmtree(aside, ignore_errors=True)
            finally:
                _put_back(target)
                shutil.rmtree(workplace, ignore_errors=True)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"{target} could not be written ({error.strerror}), and nothing was changed; "
            "free some space or choose another place."
        ) from error


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file := target.with_name(f".{target.name}.lock")):
        try:
            yield
        finally:
            # Whoever waits on the removed file starts anew. Windows removes it on release.
            with suppress(OSError):
                file.unlink()


def _aside(target: Path) -> Path:
    return target.parent / f".{target.name}.replaced"


def _put_back(target: Path) -> None:
    if _aside(target).is_dir() and not target.exists():
        _aside(target).rename(target)


def restore(target: Path) -> None:
    """Put back a folder whose replacement was cut short between its two renames."""
    target = target.resolve()
    if not target.exists() and _aside(target).is_dir():
        with _locked(target):  # or wait, where the writer is alive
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
