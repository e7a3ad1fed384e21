"""The result that users hold: a run's data, with what can be done to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_quorum.io.names import AnyPath
from napari_quorum.results.run import Run
from napari_quorum.store.load import load_run

if TYPE_CHECKING:
    from napari_quorum.analysis.evaluation import Evaluation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Run):
    """What an ensemble made of one image. Maps have the image's axes, and are lazy if it was."""

    def evaluate(self, truth: Any, **options: Any) -> "Evaluation":
        """Score the consensus and each member.

        Parameters
        ----------
        truth
            An array, a Volume or a path, with any whole numbers as its labels.
        **options
            ``align=False`` takes the truth's values in rising order, and does not match them to
            the classes. ``score_background`` says whether its 0 is scored inside the mask.
        """
        from napari_quorum.analysis.evaluation import evaluate

        return evaluate(self, truth, **options)

    def save(self, folder: AnyPath, **options: Any) -> Path:
        """Write the maps, ``run.json`` and ``report.png``, all or nothing.

        Parameters
        ----------
        folder
            A new or empty folder.
        **options
            ``overwrite=True`` replaces an earlier result. ``truth`` adds its scores to the
            record, and ``progress`` is as for `segment`.
        """
        from napari_quorum.store.save import save_result

        return save_result(self, folder, **options)


def load_result(path: AnyPath) -> Result:
    """Open a saved result, which is named after its folder. Nothing is refitted.

    Parameters
    ----------
    path
        The folder, or its ``run.json``. Maps that were saved as OME-Zarr stay lazy.
    """
    return load_run(path, Result)
