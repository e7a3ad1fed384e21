"""Write a file or a folder all or nothing."""

import glob
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_quorum.io.names import AnyPath, files_of
from napari_quorum.io.read import check_image


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``target`` if the block succeeds.

    It lies in a hidden folder beside the target. One that a killed process left is cleared away
    by the next success.
    """
    target = target.resolve()
    prefix = f".{target.name}.partial-"
    aside = target.with_name(f".{target.name}.replaced")
    workplace = target.with_name(prefix + uuid.uuid4().hex[:8])
    try:
        workplace.mkdir(parents=True)
        yield (draft := workplace / target.name)
        if target.is_dir():
            shutil.rmtree(aside, ignore_errors=True)
            target.rename(aside)  # a folder cannot be replaced in one step
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"{target} could not be written ({error.strerror}), and nothing was changed; "
            "free some space or choose another place."
        ) from error
    finally:
        restore(target)
        shutil.rmtree(workplace, ignore_errors=True)
    for leftover in (aside, *target.parent.glob(glob.escape(prefix) + "*")):
        shutil.rmtree(leftover, ignore_errors=True)


def restore(target: Path) -> None:
    """Put back a folder whose replacement was cut short between its two renames."""
    aside = target.parent / f".{target.name}.replaced"
    if aside.is_dir() and not target.exists():
        aside.rename(target)


def protect(inputs: Iterable[AnyPath | None], targets: Iterable[Path]) -> None:
    """Refuse to write where that would change one of ``inputs``."""
    files = []
    for path in filter(None, inputs):
        with suppress(OSError):  # what is no image is refused where it is read
            files += [file.resolve() for file in files_of(check_image(path))]
    for target in (target.resolve() for target in targets):
        for file in files:
            is_same = target.exists() and target.samefile(file)
            if is_same or target in file.parents or file in target.parents:
                raise FileExistsError(
                    f"Writing there would change the input {file}; choose another place."
                )
