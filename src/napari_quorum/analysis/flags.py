"""Turn a scan's quality measures into flags: sentences that say what looks wrong, and what to do.

The limits are for an MR scan of a brain. Any other image gets only its members' flags. A measure
that is NaN fails every comparison, and so raises no flag.
"""

from collections.abc import Iterator, Mapping

from napari_quorum.analysis.faults import said_once
from napari_quorum.analysis.lesions import Lesion, lesions_of
from napari_quorum.analysis.whole import is_large
from napari_quorum.anatomy.structures import CSF, KINDS, TISSUES
from napari_quorum.results.derived import SUMS_BY_CODE
from napari_quorum.results.run import Run

_LEAST_HEAD_ML, _MOST_HEAD_ML = 550, 2200
"""The intracranial volumes of a baby a few weeks old, and of a very large adult."""
_MOST_DISTORTION = 1.45
_MOST_SLICE_STEP = 0.1
_MOST_OUTSIDE_FOV = 0.015
_MOST_CUT_EDGE = 0.03
_LEAST_SHARPNESS = 0.15
_MOST_GHOSTING = 0.05
_MOST_NOISE = 0.3
_LEAST_T1_FIT, _LEAST_OTHER_FIT = 0.65, 0.25
_MOST_OUTLIERS_ML = 10
_LARGE_ML = 10
_LEAST_BRAIN_FRACTION = 0.65
_LEAST_HEMISPHERE_RATIO = 0.9
_LEAST_STRUCTURAL = 0.8

_NO_BRAIN = "Brain mode could not be used, so the labels go by brightness alone. See the notes."
_NOT_STRUCTURAL = (
    "This may be no structural MR scan, but a diffusion image or CT. Check it before you use it."
)


def find_flags(run: Run, quality: Mapping[str, float]) -> list[str]:
    """List the problems with one scan, given its quality measures. Each is said once."""
    return [*said_once(list(_flags_of_image(run, quality))), *_flags_of_members(run)]


def _flags_of_members(run: Run) -> list[str]:
    """Members that have the same problem share one flag."""
    names: dict[str, list[str]] = {}
    for name, member in run.members.items():
        for flag in member.flags:
            names.setdefault(flag, []).append(name)
    return [f"{', '.join(own)}: {flag}" for flag, own in names.items()]


def _flags_of_image(run: Run, quality: Mapping[str, float]) -> Iterator[str]:
    # These two problems can stop a brain from being found, so they are checked in both modes.
    yield from _flags_of_voxel_size(run, quality)
    if (step := quality["slice_step"]) > _MOST_SLICE_STEP:
        yield f"Some slices are darker or brighter than their neighbours, by {step:.0%} or more."
    if quality["structural"] < _LEAST_STRUCTURAL:
        yield _NOT_STRUCTURAL if run.anatomy else _NO_BRAIN
    if run.anatomy:
        if not run.anatomy.sides_known:
            yield _flag_of_unknown_sides(run.anatomy.turn)
        largest = _large_lesion(run)
        if largest:
            yield (
                f"There is a large lesion of {largest.ml:.0f} mL at the {largest.place}. Check its "
                "outline and the tissues around it. This is no diagnosis."
            )
        yield from _flags_of_scan(quality, run.contrast)
        if not is_large(run.labels):
            yield from _flags_of_volumes(run)


def _flags_of_voxel_size(run: Run, quality: Mapping[str, float]) -> Iterator[str]:
    stated = " × ".join(f"{mm:.3g}" for mm in run.grid.spacing or ())
    advice = f"Check the voxel size, which is given as {stated} mm."
    if (ml := quality["head_ml"]) < _LEAST_HEAD_ML:
        yield f"The skull holds {ml:.0f} mL, which is too little except in a newborn. {advice}"
    elif ml > _MOST_HEAD_ML:
        yield f"The skull holds {ml:,.0f} mL, which is too much for an adult. {advice}"
    elif (distortion := quality["head_distortion"]) > _MOST_DISTORTION:
        yield f"The head is stretched {distortion:.1f} times along one direction. {advice}"


def _flag_of_unknown_sides(turn: float | None) -> str:
    reason = "the header does not tell them"
    if turn is not None:
        reason = f"the head is turned {turn:.0f}° from where the header puts it"
    return f"Left and right are unknown, because {reason}. Check the file's orientation."


def _large_lesion(run: Run) -> Lesion | None:
    if is_large(run.labels) or not run.has_lesion_class or run.volumes["Lesion"].ml < _LARGE_ML:
        return None
    largest = lesions_of(run)[0]
    return largest if largest.ml >= _LARGE_ML else None


def _flags_of_scan(quality: Mapping[str, float], contrast: str | None) -> Iterator[str]:
    if (outside := quality["outside_fov"]) > _MOST_OUTSIDE_FOV:
        yield f"About {outside:.0%} of the brain is missing from the scan. Volumes are too low."
    if (cut := quality["cut_edge"]) > _MOST_CUT_EDGE:
        yield f"The mask may be wrong, or the brain cut off: {cut:.0%} of its edge is white matter."
    if (sharpness := quality["sharpness"]) < _LEAST_SHARPNESS:
        yield f"The scan is blurred to about {1 / sharpness:.0f} mm. Check it for smoothing."
    if (ghost := quality["ghosting"]) > _MOST_GHOSTING:
        yield f"The scan has a ghost at about {ghost:.0%} of its intensity. Check it for motion."
    if (noise := quality["noise"]) > _MOST_NOISE:
        yield f"The scan is noisy: the noise is {noise:.0%} of the contrast between GM and WM."
    least_fit = _LEAST_T1_FIT if contrast == "T1" else _LEAST_OTHER_FIT
    if (fit := quality["atlas_fit"]) < least_fit:
        yield f"The atlas fits poorly, and explains {fit:.0%} of the variance. Check the labels."
    if (ml := quality["outliers_ml"]) > _MOST_OUTLIERS_ML:
        yield f"{ml:.0f} mL was excluded, and is in no tissue's volume. Check the outlier map."


def _flags_of_volumes(run: Run) -> Iterator[str]:
    if not run.icv_ml:
        yield "The corrections have erased the whole mask."
        return
    brain = sum(size.ml for name, size in run.volumes.items() if name != TISSUES[CSF]) / run.icv_ml
    if brain < _LEAST_BRAIN_FRACTION:
        yield f"The brain fills only {brain:.0%} of the mask. Check whether the mask is too large."
    if (sums := run.derived(SUMS_BY_CODE)) is None:
        return
    pairs = [kind.codes for kind in KINDS.values() if len(kind.codes) > 1]
    smaller, larger = sorted(sums[0][pairs].sum(axis=0))
    if smaller < _LEAST_HEMISPHERE_RATIO * larger:
        yield f"One hemisphere is {1 - smaller / larger:.0%} smaller. Check the scan and the mask."
