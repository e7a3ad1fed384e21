"""The table of maps that a run computes on first use, with the fields that each depends on."""

from typing import TYPE_CHECKING

import numpy as np

from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.chunks import compute
from napari_quorum.results.corrections import tissues_of
from napari_quorum.results.data import Derived, RunData
from napari_quorum.results.member import imported_maps
from napari_quorum.results.volumes import sums_by_code, totals

if TYPE_CHECKING:  # The viewer imports this module at its start, and these would load Numba.
    from napari_quorum.ensemble.patterns import Patterns


def class_numbers(run: RunData) -> Array:
    """The numbers 1..c as (classes, 1, 1, 1), to compare with a label map."""
    return np.arange(1, len(run.class_names) + 1, dtype=np.uint8).reshape(
        -1, *[1] * run.labels.ndim
    )


def vote_shares(run: RunData) -> Array:
    """For each class, its share of the members' votes at each voxel: float32 (classes, *axes)."""
    classes = class_numbers(run)
    votes = sum((member.labels == classes).astype(np.float32) for member in run.members.values())
    shares: Array = votes / np.maximum(np.sum(votes, axis=0), 1)
    return shares


def bias_corrected(run: RunData) -> Array | None:
    """The scan after bias correction, or None if the run has neither the scan nor a saved copy."""
    if run.fitted is None or (bias_field := run.derived(BIAS_FIELD)) is None:
        return run.saved_maps.corrected_image
    return run.fitted.corrected_image(bias_field)


def _pattern_counts(run: RunData) -> "Patterns":
    patterns: Patterns = compute(run.patterns)[0]
    return patterns


def _outliers(run: RunData) -> Array | None:
    if run.uncorrected_outliers is None or run.corrections is None:
        return run.uncorrected_outliers
    outliers: Array = run.uncorrected_outliers * (run.corrections == 0)
    return outliers


def _structures(run: RunData) -> Array | None:
    if run.anatomy is None:
        return None
    grid, given = run.grid, run.structure_corrections
    lookup = run.anatomy.structure_lookup
    codes = grid.from_canonical(lookup.structures(grid.to_canonical(run.labels)))
    if given is None:
        return codes
    return np.where((given != 0) & (tissues_of(given) == run.labels), given, codes)


def _sums_by_code(run: RunData) -> Floats | None:
    structures = run.derived(STRUCTURES)
    return None if structures is None else sums_by_code(structures, run.diversity)


def _uncorrected_fractions(run: RunData) -> Array | None:
    if not run.settings.classifiers:
        return None
    if run.fitted is None:
        return run.saved_maps.fractions
    return run.fitted.fractions(list(run.members), imported_maps(run.members))


def _fractions(run: RunData) -> Array:
    if (fractions := run.derived(UNCORRECTED_FRACTIONS)) is None:
        fractions = vote_shares(run) * (run.labels > 0)
    if run.corrections is None:
        return fractions
    return np.where(run.corrections != 0, run.corrections == class_numbers(run), fractions)


def _fraction_sums(run: RunData) -> Floats:
    return np.array(totals(list(run.derived(FRACTIONS))))


def _bias_field(run: RunData) -> Array | None:
    return run.saved_maps.bias_field if run.fitted is None else run.fitted.bias_field()


PATTERN_COUNTS = Derived(_pattern_counts, ("patterns",))
OUTLIERS = Derived(_outliers, ("uncorrected_outliers", "corrections"))
STRUCTURES = Derived(_structures, ("labels", "anatomy", "structure_corrections"))
SUMS_BY_CODE = Derived(_sums_by_code, (*STRUCTURES.depends_on, "diversity"))
UNCORRECTED_FRACTIONS = Derived(_uncorrected_fractions, ("members", "fitted", "saved_maps"))
FRACTIONS = Derived(_fractions, (*UNCORRECTED_FRACTIONS.depends_on, "labels", "corrections"))
FRACTION_SUMS = Derived(_fraction_sums, FRACTIONS.depends_on)
BIAS_FIELD = Derived(_bias_field, ("fitted", "saved_maps"))
