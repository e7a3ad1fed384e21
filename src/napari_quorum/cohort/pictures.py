"""Whether a run's ``report.png`` shows its present result, and drawing it again if not."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from napari_quorum.cohort.identity import Identity
from napari_quorum.io.atomic import staged
from napari_quorum.store.record import REPORT, Record

_FIRST_FORMAT_WITHOUT_FACE = 3
_RESULT_TAG = "napari-quorum result"
"""In a picture that was drawn after its run was saved, the id of the result that it shows."""


def has_current_picture(folder: Path, record: Record, identity: Identity) -> bool:
    """Whether the picture is of this result, and was drawn by a version that hides the face."""
    try:
        with Image.open(folder / REPORT, formats=["PNG"]) as picture:
            tag = picture.info.get(_RESULT_TAG)
    except OSError:
        return False
    if tag:
        return bool(tag == identity.id)
    return record["format_version"] >= _FIRST_FORMAT_WITHOUT_FACE and not identity.is_edited


def redraw_picture(folder: Path, result: str) -> None:
    """Draw the picture of the result with that id, which the folder holds."""
    # Imported late, so that a rerun with nothing to do does not wait for Matplotlib.
    from napari_quorum.store.save import redraw_report

    redraw_report(folder)
    tags = PngImagePlugin.PngInfo()
    tags.add_text(_RESULT_TAG, result)
    with staged(folder / REPORT) as draft, Image.open(folder / REPORT) as picture:
        picture.save(draft, pnginfo=tags, compress_level=1)
