"""A field at the voxels, against SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_quorum.core.axes import Axis
from napari_quorum.core.orientation import Reorientation
from napari_quorum.kernels.fields import Field, FieldGrid
from napari_quorum.kernels.layout import UPRIGHT

triples = st.tuples(*[st.integers(1, 7)] * 3)
cells = st.tuples(*[st.integers(1, 7) | st.floats(0.4, 7)] * 3)


@given(triples, cells, st.permutations(range(3)), st.sets(st.integers(0, 2)))
def test_interpolation_is_linear_and_the_same_in_any_axes(nodes, cell, order, backwards):
    values = np.random.default_rng(0).normal(size=(2, *nodes)).astype(np.float32)
    corner, shape = (1.5, -0.5, 3.5), (9, 14, 23)
    grid = FieldGrid(tuple(map(Axis, np.add(corner, np.divide(cell, 2)), cell, nodes)))

    def drawn(frame):
        stored = frame.undo(np.empty(shape)).shape
        first = [stored[i] - 1 if i in frame.backwards else 0 for i in frame.order]
        out, limits = np.empty((2, *stored), np.float32), np.array([(0, n) for n in stored])
        Field(grid, values.reshape(2, -1)).interpolate(frame, first, limits, out)
        return np.array([frame.apply(row) for row in out])

    at = ((np.indices(shape).T - corner) / cell - 0.5).T
    expected = [ndimage.map_coordinates(row, at, order=1, mode="nearest") for row in values]
    np.testing.assert_allclose(drawn(UPRIGHT), expected, atol=3 * np.ptp(values) / 64 + 1e-4)
    turned = drawn(Reorientation(tuple(order), tuple(backwards)))
    np.testing.assert_array_equal(turned, drawn(UPRIGHT))
