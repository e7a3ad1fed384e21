"""Keep a run's QC image, ``report.png``, up to date with its result."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from napari_quorum.cohort.identity import Identity
from napari_quorum.cohort.older_formats import picture_may_show_face
from napari_quorum.io.atomic import staged
from napari_quorum.store.record import REPORT, Record

_RESULT_TAG = "napari-quorum result"
"""The PNG tag that holds the result's id, in an image that was drawn again after the save."""


def has_current_picture(folder: Path, record: Record, identity: Identity) -> bool:
    """Whether the QC image shows this result, and was drawn by a version that hides the face."""
    try:
        with Image.open(folder / REPORT, formats=["PNG"]) as picture:
            tag = picture.info.get(_RESULT_TAG)
    except OSError:
        return False
    if tag:
        return bool(tag == identity.id)
    return not (identity.is_edited or picture_may_show_face(record))


def redraw_picture(folder: Path, result: str) -> None:
    """Draw the folder's QC image again, and tag it with ``result``, the id of its result."""
    # Imported late, so that a rerun with nothing to do starts quickly.
    from napari_quorum.store.pictures import redraw_report

    redraw_report(folder)
    tags = PngImagePlugin.PngInfo()
    tags.add_text(_RESULT_TAG, result)
    with staged(folder / REPORT) as draft, Image.open(folder / REPORT) as picture:
        picture.save(draft, pnginfo=tags, compress_level=1)
