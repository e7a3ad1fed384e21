"""The result that users hold: a run's data, with its analysis and saving."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from napari_quorum.analysis.lesions import Lesion, lesions_of
from napari_quorum.analysis.marks import Marks, answer_marks, with_marks
from napari_quorum.analysis.places import Place, find_places
from napari_quorum.analysis.quality import flags_of, quality_of
from napari_quorum.analysis.spaces import from_mni, to_mni
from napari_quorum.analysis.spreading import REACH, Stroke, default_reach, spread
from napari_quorum.analysis.whole import check_whole
from napari_quorum.core.arrays import Array
from napari_quorum.core.boxes import has_voxel
from napari_quorum.core.volume import Volume
from napari_quorum.io.inputs import files_among, on_grid
from napari_quorum.io.names import AnyPath
from napari_quorum.results.derived import BIAS_FIELD, bias_corrected
from napari_quorum.results.run import Run
from napari_quorum.results.structure_votes import votes_in
from napari_quorum.store.load import load_run
from napari_quorum.store.scans import image_of

if TYPE_CHECKING:
    from napari_quorum.analysis.evaluation import Evaluation
    from napari_quorum.engine.label import FittedEnsemble


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Run):
    """The segmentation of one image by an ensemble. `segment`, `combine` and `load_result` give it.

    Maps have the axes of the image. They are Dask arrays if the image was one. Volumes are in mL,
    and are NaN if the voxel size is unknown. A result never changes: its methods return new ones.

    Examples
    --------
    >>> result = nq.segment(nq.samples.brain(3).image)
    >>> result.contrast, result.class_names
    ('T1', ('CSF', 'GM', 'WM', 'Lesion'))
    >>> result.labels.shape == result.diversity.shape == result.fractions.shape[1:]
    True
    >>> result.volumes["GM"].ml > result.structure_volumes["Left-Thalamus"].ml > 0
    True
    """

    @property
    def quality(self) -> Mapping[str, float]:
        """Measures of the scan's quality, such as "SNR" and "CJV". An undefined one is NaN."""
        return quality_of(self)

    @property
    def flags(self) -> tuple[str, ...]:
        """A sentence for each problem that was found with the scan, if there is any."""
        return flags_of(self)

    def memberships(self, name: str) -> Array:
        """Compute one member's fuzzy memberships. They are not kept, and a loaded result has none.

        Parameters
        ----------
        name
            The member's name.

        Returns
        -------
        array
            float32 (classes, *axes), from 0 to 1. They are 0 outside the mask.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm"])
        >>> u = result.memberships("fcm")
        >>> np.allclose(u.sum(axis=0), result.labels > 0)
        True
        """
        return self._require_fit("memberships").memberships(name)

    def typicalities(self, name: str) -> Array:
        """Compute the typicalities of a possibilistic member: PCM, HPFCM or PFCM.

        Parameters
        ----------
        name
            The member's name.

        Returns
        -------
        array
            float32 (classes, *axes), from 0 to 1. Unlike memberships, they need not sum to 1. A
            voxel that fits no class has low values in all classes.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["pfcm"])
        >>> result.typicalities("pfcm").shape == result.fractions.shape
        True
        """
        return self._require_fit("typicalities").typicalities(name)

    def gain_field(self) -> Array:
        """Get the bias field: the smooth factor by which the scanner has multiplied the image.

        Returns
        -------
        array
            float32 (*axes), or (channels, *axes) for several channels. It has no unit. It is 1
            outside the mask, and 1 everywhere if bias correction was off.

        Examples
        --------
        >>> image = nq.samples.phantom_2d().image
        >>> result = nq.segment(image, members=["fcm"], bias_correction=False)
        >>> np.unique(result.gain_field())
        array([1.], dtype=float32)
        """
        if (bias_field := self.derived(BIAS_FIELD)) is None:
            raise _needs_scan("bias field")
        return bias_field

    def corrected_image(self) -> Array:
        """Compute the image after bias correction.

        Returns
        -------
        array
            float32 in the image's intensity units, with the shape of `gain_field`. Outside the mask
            it equals the image, or is 0 for a loaded result.

        Examples
        --------
        >>> image = nq.samples.phantom_2d().image
        >>> result = nq.segment(image, members=["fcm"])
        >>> np.allclose(result.corrected_image() * result.gain_field(), image.data)
        True
        """
        if (image := bias_corrected(self)) is None:
            raise _needs_scan("corrected image")
        return image

    def _require_fit(self, what: str) -> "FittedEnsemble":
        if self.fitted is None:
            raise _needs_scan(what)
        return self.fitted

    def to_mni(self, image: Any, labels: bool = False, *, modulate: bool = False) -> Volume:
        """Move an image of this scan into MNI space. This needs brain mode.

        Parameters
        ----------
        image
            A map of this result, or a Volume or a path. A file with an affine may have any grid in
            the scan's scanner coordinates. A stack like `fractions` is moved map by map.
        labels
            Whether it is a label map or a mask. Each voxel then takes the value of the nearest
            voxel. Otherwise, values are interpolated linearly.
        modulate
            Whether to multiply by the Jacobian determinant, as in voxel-based morphometry. A map
            of fractions then keeps its volume in mL.

        Returns
        -------
        Volume
            On the 1 mm grid of the template MNI152NLin2009aSym, (197, 233, 189). It is float32, but
            a label map keeps its type. It is 0 beyond the image. The maps of a stack, and time
            points, are on the last axis.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image)
        >>> grey = result.to_mni(result.fractions[1], modulate=True)
        >>> bool(abs(grey.data.sum() / 1000 / result.fraction_volumes["GM"] - 1) < 0.01)
        True
        """
        return to_mni(self, image, labels, modulate)

    def from_mni(self, image: Any, labels: bool = False) -> Volume:
        """Move an image from MNI space onto the grid of this scan. This needs brain mode.

        Parameters
        ----------
        image
            A Volume or a path in MNI coordinates, on any grid. Or an array on the grid of `to_mni`.
        labels
            As for `to_mni`.

        Returns
        -------
        Volume
            On this result's `grid`, and otherwise as from `to_mni`.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image)
        >>> there = result.to_mni(result.labels, labels=True)
        >>> bool((result.from_mni(there, labels=True).data == result.labels).mean() > 0.999)
        True
        """
        return from_mni(self, image, labels)

    def evaluate(self, truth: Any, **options: Any) -> "Evaluation":
        """Score the consensus and each member against a reference segmentation.

        Parameters
        ----------
        truth
            An array, a Volume or a path, with any integers as its labels. A map of FreeSurfer's
            codes is scored by tissue and by structure.
        **options
            ``align=False`` takes the reference's values in rising order, in place of matching them
            to the classes by overlap. ``score_background=False`` ignores the voxels where it is 0.

        Returns
        -------
        Evaluation
            A mapping of the overall scores, such as the accuracy "SA". Its ``classes`` holds each
            class's scores, such as "Dice", and its ``members`` holds each member's evaluation.

        Examples
        --------
        >>> sample = nq.samples.phantom_2d()
        >>> scores = nq.segment(sample.image, sample.n_classes).evaluate(sample.truth)
        >>> scores["SA"] > 0.9, scores.classes["class 3"]["Dice"] > 0.9
        (True, True)
        """
        from napari_quorum.analysis.evaluation import evaluate

        return evaluate(self, truth, **options)

    def correct(self, marks: Any, reach: float | None = None, *, image: Any = None) -> Self:
        """Correct the labels around some painted voxels, as the viewer's brush does.

        Each mark spreads in 3-D to touching voxels that have the same label and a similar
        intensity. The rest of the result stays as it is.

        Parameters
        ----------
        marks
            An array, a Volume or a path on the image's grid, with class numbers where the user has
            painted and 0 elsewhere. A class outside the mask adds to the mask, and `ERASE` takes a
            voxel out of it.
        reach
            How far a mark may spread, from 0 to 15 mm. With 0, only the painted voxels change. The
            default is three voxels.
        image
            The scan. Give it only if a loaded result cannot find its own scan.

        Returns
        -------
        Result
            A result whose `corrections` hold the earlier corrections and the new ones.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> marks = np.zeros_like(result.labels)
        >>> voxel = result.places()[0].voxel
        >>> marks[voxel] = 1
        >>> int(result.correct(marks, reach=0).labels[voxel])
        1
        """
        return self._with_stroke(marks, reach, image, are_structures=False)

    def correct_structures(
        self, marks: Any, reach: float | None = None, *, image: Any = None
    ) -> Self:
        """Correct the structures around some painted voxels, as `correct` does for the labels.

        Parameters
        ----------
        marks
            An array, a Volume or a path on the image's grid, with FreeSurfer's codes where the user
            has painted and 0 elsewhere. A voxel also gets the tissue of its new structure.
        reach, image
            As for `correct`.

        Returns
        -------
        Result
            A result with the earlier corrections and the new ones.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image, members=["fcm"])
        >>> marks = np.where(result.structures == 18, 17, 0)  # the amygdala is hippocampus
        >>> result.correct_structures(marks).structure_volumes["Left-Amygdala"].voxels
        0
        """
        self._require_anatomy()
        return self._with_stroke(marks, reach, image, are_structures=True)

    def _with_stroke(
        self, marks: Any, reach: float | None, image: Any, are_structures: bool
    ) -> Self:
        reach = default_reach(self.grid) if reach is None else REACH.check("reach", reach)
        files = dict.fromkeys(files_among([marks, image]))
        stroke = Stroke.of(on_grid(marks, self.grid, "marks"), are_structures)
        if image is not None:
            image = on_grid(image, self.grid, "image")
        elif reach:
            image = image_of(self)
        if not stroke.values.size:
            return self
        result = with_marks(self, spread(self, stroke, reach, image))
        return replace(result, inputs={**files, **self.inputs})

    def take(self, place: Place, member: str | None = None) -> Self:
        """Correct the voxels of a place to one member's answer: in a brain, to its structures.

        Parameters
        ----------
        place
            One of `places`.
        member
            The member's name. The default is the place's ``rival``.

        Returns
        -------
        Result
            A result with the earlier corrections and the new ones.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> place = result.places()[0]
        >>> result.take(place).metrics["corrected"] == place.voxels
        True
        """
        self._member(member := member or place.rival)
        answers = votes_in(self, place.box)[list(self.members).index(member)]
        return with_marks(self, answer_marks(self, place.box, place.mask, answers))

    def lesions(self) -> list[Lesion]:
        """List the connected parts of the class Lesion. This is no diagnosis.

        Returns
        -------
        list of Lesion
            The largest first. Each has its volume ``ml``, its ``place`` in words, the index of a
            ``voxel`` in it, and that voxel's scanner coordinates ``mm``. The list is empty in plain
            clustering.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image)
        >>> sum(lesion.voxels for lesion in result.lesions()) == result.volumes["Lesion"].voxels
        True
        """
        return list(lesions_of(self))

    def add_lesion(self, voxel: Sequence[int], *, image: Any = None) -> Self:
        """Add a missed lesion, which grows in 3-D from one voxel through those that look like it.

        Parameters
        ----------
        voxel
            The index of a voxel near the lesion's middle.
        image
            The scan. Give it only if a loaded result cannot find its own scan.

        Returns
        -------
        Result
            A result whose `corrections` hold the earlier corrections and the new lesion.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image).add_lesion((22, 40, 38))
        >>> int(result.labels[22, 40, 38])
        4
        """
        from napari_quorum.analysis.lesion_edits import marks_to_add

        voxel, channels = self._lesion_voxel(voxel), self._channels(image)
        if not channels:
            raise ValueError("The result's scan was not found; give it as image.")
        return with_marks(self, Marks(*marks_to_add(self, voxel, channels)))

    def remove_lesion(self, voxel: Sequence[int], *, image: Any = None) -> Self:
        """Remove a false lesion as a whole. Its voxels get the tissues that surround them.

        Parameters
        ----------
        voxel
            The index of any voxel of the lesion.
        image
            The scan. Give it only if a loaded result cannot find its own scan.

        Returns
        -------
        Result
            A result whose `corrections` hold the earlier corrections and those tissues.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image).add_lesion((22, 40, 38))
        >>> int(result.remove_lesion((22, 40, 38)).labels[22, 40, 38])
        3
        """
        from napari_quorum.analysis.lesion_edits import marks_to_remove

        voxel, first = self._lesion_voxel(voxel), next(iter(self._channels(image)), None)
        return with_marks(self, Marks(*marks_to_remove(self, voxel, first)))

    def _lesion_voxel(self, voxel: Sequence[int]) -> tuple[int, ...]:
        if not self.has_lesion_class:
            raise ValueError("This result has no class Lesion; segment the scan in brain mode.")
        check_whole("A correction", self.labels)
        if not has_voxel(self.grid.shape, index := tuple(map(operator.index, voxel))):
            raise ValueError(f"An image of shape {self.grid.shape} has no voxel {index}.")
        return index

    def _channels(self, image: Any) -> list[Array]:
        """Get all channels after bias correction, or else the scan as it is, or else nothing."""
        if (corrected := bias_corrected(self)) is not None:
            return list(corrected) if corrected.ndim > len(self.grid.shape) else [corrected]
        scan = image_of(self) if image is None else on_grid(image, self.grid, "image")
        return [] if scan is None else [scan]

    def places(self, count: int = 20) -> list[Place]:
        """List the places to review first: those with the most volume that is likely to be wrong.

        In a brain, these are where members depart from the consensus by more than a voxel, and more
        than is usual for that member and that structure.

        Parameters
        ----------
        count
            The largest number of places to list.

        Returns
        -------
        list of Place
            The worst first. Each has a ``name``, the index of its ``voxel``, its scanner
            coordinates ``mm``, its MNI coordinates ``mni``, and its size as ``voxels`` and ``ml``.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> bool(result.diversity[result.places(3)[0].voxel] > 0)
        True
        """
        return find_places(self, count)

    def save(self, folder: AnyPath, **options: Any) -> Path:
        """Write the maps, ``run.json`` and ``report.png``. A save that fails leaves nothing behind.

        Parameters
        ----------
        folder
            A new or empty folder.
        **options
            ``overwrite=True`` replaces an earlier result. ``lean=True`` leaves out the fractions,
            the bias field and the corrected image. ``tiff=True`` writes OME-TIFF in place of NIfTI,
            for an image without an affine. ``truth`` adds the scores against a reference to the
            record. ``progress`` is as for `segment`.

        Returns
        -------
        Path
            The folder, as an absolute path.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm"])
        >>> (result.save("phantom") / "labels.nii.gz").is_file()
        True
        """
        from napari_quorum.store.save import save_result

        return save_result(self, folder, **options)


def _needs_scan(what: str) -> ValueError:
    return ValueError(
        f"A combined or saved result holds labels but not the scan, so it has no {what}; "
        "segment the scan to get that."
    )


def load_result(path: AnyPath) -> Result:
    """Open a saved result, of this version or any earlier one. Nothing is fitted again.

    Parameters
    ----------
    path
        The result's folder, or its ``run.json``.

    Returns
    -------
    Result
        The result, named after its folder. Maps that were saved as OME-Zarr are Dask arrays.

    Examples
    --------
    >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm"])
    >>> loaded = nq.load_result(result.save("saved"))
    >>> loaded.name, np.array_equal(loaded.labels, result.labels)
    ('saved', True)
    """
    return load_run(path, Result)
