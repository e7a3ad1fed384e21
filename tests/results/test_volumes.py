"""The volumes of structures."""

import numpy as np
import pytest

from napari_quorum.anatomy.structures import structure_table
from napari_quorum.results.volumes import named_volumes, sums_by_code


def structure_volumes(sums, changes, voxel_ml, table):
    columns = np.vstack([each[:, list(table)] for each in (sums, changes)])
    return named_volumes(columns, [each.name for each in table.values()], voxel_ml)


def test_a_pair_of_structures_has_one_name_where_the_sides_are_unknown():
    structures = np.array([[10, 10, 10, 49, 16, 0]], np.uint8)
    diversity = np.array([[0, 0, 0.2, 0.6, 0.5, 1]], np.float32)
    sums, changes = sums_by_code(structures, diversity), np.zeros((2, 256), int)
    changes[:, 10], changes[:, 49] = (-2, 1), (1, 1)
    sided = structure_volumes(sums, changes, 2.0, structure_table(True))
    assert sided["Left-Thalamus"][3:] == (2, 8)
    assert sided["Right-Thalamus"][3:] == (2, 4)  # The consensus lies in the range too.
    assert (sided["Left-Thalamus"].ml, sided["Right-Thalamus"].ml) == (6, 2)
    pooled = structure_volumes(sums, changes, 2.0, structure_table(False))
    assert pooled["Thalamus"] == pytest.approx((4, 8, 0.2, 6, 12))
    assert pooled["Brain-Stem"] == sided["Brain-Stem"] == (1, 2, 0.5, 2, 2)
    assert not [name for name in pooled if name.startswith(("Left", "Right"))]
