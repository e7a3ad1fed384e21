"""The files of a scan in MNI space, which a study exports on request."""

from pathlib import Path

from napari_quorum.mni.template import SPACE
from napari_quorum.results.run import Run

SPACE_FOLDER = f"space-{SPACE}"
"""The entity that names the template. In a study that is not BIDS, it is these files' folder."""
ABOUT_TEMPLATE = "https://www.bic.mni.mcgill.ca/ServicesAtlases/ICBM152NLin2009"
MODULATED, FIELD = "modulated", "field"
"""The keys of the modulated map of GM, and of the transform."""


def write_normalized(key: str, path: Path, result: Run) -> None:
    """Write the file of one of the two keys."""
    # Imported late, so that a rerun with nothing to do starts quickly.
    from napari_quorum.analysis.spaces import to_mni
    from napari_quorum.io.medical import write_nifti
    from napari_quorum.mni.ants import write_ants_field

    assert result.transform is not None
    if key == FIELD:
        write_ants_field(path, result.transform)
    else:
        grey = to_mni(result, result.fractions[result.class_names.index("GM")], modulate=True)
        write_nifti(path, grey.data, grey.grid)
