"""The result that users hold: a run's data, with what can be done to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from napari_quorum.analysis.places import Place, find_places
from napari_quorum.analysis.quality import flags_of, quality_of
from napari_quorum.analysis.spreading import REACH, spread_marks, usual_reach
from napari_quorum.core.volume import Volume
from napari_quorum.io.inputs import files_among, on_grid
from napari_quorum.io.names import AnyPath
from napari_quorum.results.run import Run
from napari_quorum.store.load import load_run
from napari_quorum.store.scans import recall

if TYPE_CHECKING:
    from napari_quorum.analysis.evaluation import Evaluation


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Run):
    """What an ensemble made of one image. Maps have the image's axes, and are lazy if it was."""

    @property
    def quality(self) -> Mapping[str, float]:
        """Figures of the scan and its fit, such as "SNR" and "CJV". NaN is undefined."""
        return quality_of(self)

    @property
    def flags(self) -> tuple[str, ...]:
        """What looks wrong with this scan by itself, a sentence each; empty if nothing does."""
        return flags_of(self)

    def evaluate(self, truth: Any, **options: Any) -> "Evaluation":
        """Score the consensus and each member.

        Parameters
        ----------
        truth
            An array, a Volume or a path, with any whole numbers as its labels. FreeSurfer's codes
            are scored by tissue and by structure.
        **options
            ``align=False`` takes the truth's values in rising order, and does not match them to
            the classes. ``score_background=False`` scores no voxel where it is 0.
        """
        from napari_quorum.analysis.evaluation import evaluate

        return evaluate(self, truth, **options)

    def correct(self, marks: Any, reach: float | None = None, *, image: Any = None) -> Self:
        """Another result, with corrections in the places of the marks alone.

        Parameters
        ----------
        marks
            An array, a Volume or a path with class numbers, and 0 elsewhere. A class outside the
            mask adds to the mask, and `ERASE` takes a voxel out of it.
        reach
            How far, up to 15 mm, each mark spreads to like voxels; 0 is exact painting. By
            default it is three voxels.
        image
            The scan, for a loaded result that cannot find its own.
        """
        reach = usual_reach(self.grid) if reach is None else REACH.check("reach", reach)
        files = dict.fromkeys(files_among([marks, image]))
        marks = on_grid(marks, self.grid, "marks")
        if image is not None:
            image = on_grid(image, self.grid, "image")
        elif reach and (scan := self.source or self.keep("scan", self._find_scan)):
            image = scan.data
        elif (corrected := self.kept.get("corrected")) is not None:
            image = corrected if corrected.shape == self.grid.shape else corrected[0]
        result = self.with_corrections(spread_marks(self, marks, reach, image))
        return replace(result, inputs={**files, **self.inputs})

    def _find_scan(self) -> Volume | None:
        scan = recall(self.provenance.get("scan"))
        return scan if scan and scan.data.shape == self.grid.shape else None

    def places(self, count: int = 20) -> list[Place]:
        """The places with the most volume likely to be wrong, the worst first.

        Parameters
        ----------
        count
            The most to list.
        """
        return find_places(self, count)

    def save(self, folder: AnyPath, **options: Any) -> Path:
        """Write the maps, ``run.json`` and ``report.png``, all or nothing.

        Parameters
        ----------
        folder
            A new or empty folder.
        **options
            ``overwrite=True`` replaces an earlier result, and ``lean=True`` leaves out the
            fractions, the gain and the corrected image. ``truth`` adds its scores to the record,
            and ``progress`` is as for `segment`.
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
