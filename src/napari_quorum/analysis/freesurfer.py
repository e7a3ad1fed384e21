"""Read a truth that has FreeSurfer's codes, as aseg and aparc+aseg do."""

from collections.abc import Sequence

import numpy as np

from napari_quorum.anatomy.structures import KINDS, STRUCTURES, WM, structure_table
from napari_quorum.core.arrays import Array
from napari_quorum.engine.settings import MAX_CLASSES
from napari_quorum.ensemble.alignment import overlap_table
from napari_quorum.ensemble.fuse import count_patterns
from napari_quorum.ensemble.scoring import class_figures

[OUTER_CSF] = KINDS["csf"].codes
_WHITE, _CORTEX = KINDS["white"].codes, KINDS["cortex"].codes
_MIDLINE_WHITE = 255
"""Stands for cerebral WM that has no side: the corpus callosum, and hypointensities."""

_STRUCTURE_OF = (
    {code: code for code in STRUCTURES}
    | {9: 10, 48: 49, 78: _WHITE[0], 79: _WHITE[1], 5001: _WHITE[0], 5002: _WHITE[1]}
    | dict.fromkeys((77, *range(251, 256)), _MIDLINE_WHITE)
    | dict.fromkeys((*range(1000, 1036), *range(11100, 11176)), _CORTEX[0])
    | dict.fromkeys((*range(2000, 2036), *range(12100, 12176)), _CORTEX[1])
    | dict.fromkeys(range(3000, 3036), _WHITE[0])
    | dict.fromkeys(range(4000, 4036), _WHITE[1])
)
"""Our structure for each code. Vessels, the choroid plexus and the optic chiasm have none."""
_LEAST_KNOWN = 0.75
"""The share of a truth's values that must be such codes."""


def has_freesurfer_codes(values: Sequence[int]) -> bool:
    """Whether a truth with these values is in FreeSurfer's codes, and not just numbered."""
    known = [_STRUCTURE_OF[value] for value in values if value in _STRUCTURE_OF]
    has_cerebrum = not (set(known).isdisjoint(_WHITE) or set(known).isdisjoint(_CORTEX))
    is_numbered = values[-1] <= MAX_CLASSES or values[-1] - values[0] + 1 == len(values)
    is_known = len(known) >= max(_LEAST_KNOWN * len(values), len(_WHITE + _CORTEX))
    return has_cerebrum and is_known and not is_numbered


def tissue_of(value: int) -> int:
    """1 for CSF, 2 for GM and 3 for WM; 0 for a code that is none of these."""
    code = _STRUCTURE_OF.get(value)
    return 0 if code is None else WM if code == _MIDLINE_WHITE else STRUCTURES[code].tissue


def score_structures(
    structures: Array, ranks: Array, values: Sequence[int], sides_known: bool, scores_zero: bool
) -> dict[str, dict[str, float]]:
    """The figures of each structure that the truth has, by name, but for the outer CSF.

    ``ranks`` is the truth, with each of its ``values`` replaced by its place among them, from 1.
    """
    table, counts = count_patterns([ranks, structures])
    truth = np.array([0, *(_STRUCTURE_OF[value] for value in values)])[table[:, 0]]
    said = np.where(table[:, 1] == OUTER_CSF, 0, table[:, 1])
    is_scored = (truth > 0) | ((said > 0) & scores_zero)
    confusion = overlap_table(truth, said, (256, 256), counts * is_scored)
    # WM with no side is right on either side. What we miss of it is shared between the two.
    sideless = confusion[_MIDLINE_WHITE].copy()
    confusion[_MIDLINE_WHITE] = 0
    for side, half in zip(_WHITE, (sideless // 2, sideless - sideless // 2), strict=True):
        half[list(_WHITE)] = 0
        half[side] = sideless[side]
        confusion[side] += half

    named = structure_table(sides_known)
    names = {code: one.name for code, one in named.items() if code != OUTER_CSF}
    present = list(dict.fromkeys(names[code] for code in names if confusion[code].any()))
    number = np.zeros(256, np.uint8)
    for code, name in names.items():
        number[code] = present.index(name) + 1 if name in present else 0
    by_name = confusion @ np.eye(len(present) + 1, dtype=int)[number]
    return dict(zip(present, class_figures(by_name, number), strict=True))
