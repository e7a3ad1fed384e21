"""Keep a run's pictures, ``report.png`` and ``slices.jpg``, up to date with its result."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from napari_quorum.charts.sheet_layout import SheetLayout
from napari_quorum.cohort.identity import Identity
from napari_quorum.cohort.older_formats import picture_may_show_face
from napari_quorum.io.atomic import staged
from napari_quorum.store.record import REPORT, SLICES, Record

_RESULT_TAG = "napari-quorum result"
"""The PNG tag that holds the result's id, in an image that was drawn again after the save."""


def has_current_picture(folder: Path, record: Record, identity: Identity) -> bool:
    """Whether both pictures show this result, and were drawn by a version that hides the face.

    They are always drawn together, so the tag of the QC image counts for both.
    """
    if SheetLayout.read(folder / SLICES) is None:
        return False
    try:
        with Image.open(folder / REPORT, formats=["PNG"]) as picture:
            tag = picture.info.get(_RESULT_TAG)
    except OSError:
        return False
    if tag:
        return bool(tag == identity.id)
    return not (identity.is_edited or picture_may_show_face(record))


def redraw_picture(folder: Path, result: str) -> None:
    """Draw the folder's pictures again, and tag the QC image with ``result``, its result's id."""
    # Imported late, so that a rerun with nothing to do starts quickly.
    from napari_quorum.store.pictures import redraw_report

    redraw_report(folder)
    tags = PngImagePlugin.PngInfo()
    tags.add_text(_RESULT_TAG, result)
    with staged(folder / REPORT) as draft, Image.open(folder / REPORT) as picture:
        picture.save(draft, pnginfo=tags, compress_level=1)
