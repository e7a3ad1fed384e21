"""The sheet of slices shows any wrong 20 mL of a mask, and never a face."""

import json
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support.heads import LEVELS, upright

import napari_quorum as nq
from napari_quorum.anatomy.head import Head
from napari_quorum.charts import palette
from napari_quorum.charts.planes import maps_to_draw
from napari_quorum.charts.sheet_layout import VIEWS, SheetLayout
from napari_quorum.charts.slice_sheet import cut_series, save_slice_sheet

MM = 3
BRAIN = np.pad(nq.samples.brain(MM).truth.data.T, ((0, 4), (2, 12), (6, 6)))
"""With axes that run to superior, anterior and right."""
OUTSIDE = MM * ndimage.distance_transform_edt(BRAIN == 0)
POSITIONS = MM * np.moveaxis(np.indices(BRAIN.shape), 0, -1)
VOXELS_IN_20_ML = 20_000 // MM**3
PLAIN = {"members": "fcm", "bias_correction": False}


@pytest.fixture(scope="module")
def image():
    """A head with a neck and a face."""
    tissues = np.select([BRAIN > 0, OUTSIDE < 7, OUTSIDE < 14], [BRAIN.astype(int), 4, 5])
    for part in (tissues[:20, 25:55, 25:52], tissues[18:30, 60:84, 24:54]):
        part[part == 0] = 5
    return nq.samples.add_rician_noise(np.take(LEVELS["T1"], tissues), 0.02, seed=1)


@pytest.fixture(scope="module")
def result(image):
    return nq.segment(upright(image, (MM,) * 3), members="fcm")


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """Draws a sheet, and gives its pixels as (view, y, x, colour)."""
    path = tmp_path_factory.mktemp("sheet") / "slices.jpg"

    def draw(result, image):
        save_slice_sheet(result, cut_series(result, maps_to_draw(result, image)), path)
        return read(path)

    return draw


def read(path):
    with Image.open(path) as picture:
        return np.asarray(picture, np.int16).reshape(len(VIEWS), -1, picture.width, 3)


def with_labels(result, labels):
    return replace(result, labels=labels.astype(np.uint8), regions=np.uint8(labels > 0))


def nearest_20_ml(distance, allowed):
    chosen = np.zeros(BRAIN.shape, bool)
    order = np.argsort(np.where(allowed, distance, np.inf), axis=None, kind="stable")
    chosen.flat[order[:VOXELS_IN_20_ML]] = True
    return chosen


def green_pixels(pixels):
    """How many pixels have the colour of GM, in the view of the labels."""
    red, green, blue = np.moveaxis(pixels[VIEWS.index("labels")], -1, 0)
    return np.count_nonzero((green - red > 40) & (green > blue))


def shows(sheet, result, image, part):
    """Whether the bare view depends on the intensities in a part of the scan."""
    faint = np.where(part, np.where(image > 0.6, image * 0.75, image * 1.5), image)
    first, second = (sheet(result, one)[0] for one in (image, faint))
    assert first.shape == second.shape
    return np.count_nonzero(abs(first - second).max(axis=-1) > 25) > 20  # about two voxels


@given(
    center=st.tuples(*(st.integers(0, MM * n) for n in BRAIN.shape)),
    flat_axis=st.sampled_from([None, 0, 1, 2]),
    is_extra=st.booleans(),
)
def test_any_missing_or_extra_20_ml_changes_the_picture(
    result, image, sheet, center, flat_axis, is_extra
):
    """The part is a ball, or a slab that is parallel to one plane's slices. It alone is GM."""
    weights = [6 if axis == flat_axis else 1 for axis in range(3)]
    distance = np.linalg.norm((POSITIONS - center) * weights, axis=-1)
    inside = result.labels > 0
    # The centre moves to the nearest voxel that may be part of the fault.
    allowed = ~inside & (OUTSIDE < 30) if is_extra else inside
    center = POSITIONS[allowed][distance[allowed].argmin()]
    part = nearest_20_ml(np.linalg.norm((POSITIONS - center) * weights, axis=-1), allowed)
    with_part = with_labels(result, np.where(part, 2, 3 * inside))
    assert green_pixels(sheet(with_part, image)) > 1000  # about 8 cm²
    if not is_extra:
        without = with_labels(result, 3 * (inside & ~part))
        assert green_pixels(sheet(without, image)) < 100
        assert shows(sheet, without, image, part)


def test_a_missing_cerebellum_is_shown_and_marked(image, result, sheet):
    cerebellum = np.isin(result.structures, (46, 47))
    mask = (result.labels > 0) & ~ndimage.binary_dilation(cerebellum)
    wrong = nq.segment(upright(image, (MM,) * 3), mask=mask, members="fcm")
    assert shows(sheet, wrong, image, cerebellum & (ndimage.distance_transform_edt(~mask) > 3))

    def magenta_pixels(pixels):
        red, green, blue = np.moveaxis(pixels[VIEWS.index("outlines")], -1, 0)
        return np.count_nonzero(np.minimum(red, blue) - green > 70)

    assert magenta_pixels(sheet(result, image)) < 100
    for scan in (image, None):
        assert magenta_pixels(sheet(wrong, scan)) > 1000


def test_plain_clustering_shows_the_core_of_a_head_beyond_its_mask(image, sheet):
    low = np.arange(len(BRAIN))[:, None, None] < 30
    run = nq.segment(upright(image, (MM,) * 3), mask=(BRAIN > 0) & low, **PLAIN)
    assert shows(sheet, run, image, (BRAIN > 0) & ~np.roll(low, 6) & ~low)


@pytest.mark.parametrize(
    "kind", ["brain mode", "misplaced atlas", "mask of the head", "plain", "plain with a mask"]
)
def test_the_face_is_never_shown(kind, image, result, sheet, monkeypatch):
    run, head = result, (OUTSIDE < 14) | (image > 0.5)
    if "plain" not in kind:  # The skull is too faint to be found in many real scans.
        monkeypatch.setattr(Head, "has_skull", lambda self: False)
    if kind == "mask of the head":
        run = with_labels(result, head)
    elif kind == "misplaced atlas":
        # By 60 mm, so that the atlas's frontal lobe lies on the nose.
        expected = ndimage.shift(result.anatomy.expected, (0, 10, 0), order=0)
        run = replace(result, anatomy=replace(result.anatomy, expected=expected))
    elif kind != "brain mode":
        mask = BRAIN > 0 if kind == "plain with a mask" else None
        run = nq.segment(upright(image, (MM,) * 3), mask=mask, **PLAIN)
    skin = head & ~ndimage.binary_erosion(head, border_value=1) & (OUTSIDE > 12)
    skin[:, :60] = False
    assert not shows(sheet, run, image, skin)
    assert shows(sheet, run, image, BRAIN == 3)


@pytest.mark.parametrize("flip", [1, -1])
def test_the_patients_right_is_on_the_left(flip, nifti, out):
    labels = np.ones((20, 20, 20), np.uint8)
    labels[10:] = 2  # on the right
    path = nifti("a.nii", labels[::flip], np.diag([flip, 1, 1, 1]))
    file = nq.combine([path], align=False).save(out) / "slices.jpg"
    layout, pixels = SheetLayout.read(file), read(file)[VIEWS.index("labels")]
    assert [row.sides for row in layout.rows] == ["RL", "RL", "AP"]
    right, left = (
        255 * (0.45 * 0.5 / 1.15 + 0.55 * palette.rgba(palette.CLASS_COLORS[i])[:3]) for i in (1, 0)
    )
    for row, top in zip(layout.rows, layout.tops, strict=False):
        # In the sagittal row, the first tile is on the right and the last one on the left.
        line = pixels[top + row.height // 2, : row.number * row.width]
        np.testing.assert_allclose(line[[row.width // 4, -row.width // 4]], [right, left], atol=4)
    meanings = [entry.meaning for entry in layout.legend if entry.view == "labels"]
    assert meanings == ["class 1", "class 2"]


@pytest.mark.parametrize(
    ("shape", "spacing", "steps"),
    [
        ((24, 200, 200), (6.5, 1, 1), [19.5, 20, 20]),
        ((6, 90, 90), (25, 2, 2), [25, 20, 20]),
        ((16, 40, 40), (0.5, 0.25, 0.25), [1, 1.25, 1.25]),
    ],
)
def test_slices_are_at_most_20_mm_apart_if_the_voxels_allow(shape, spacing, steps, out):
    labels = np.ones(shape, np.uint8)
    labels[0, 0, 0] = 2
    run = nq.combine([upright(labels, spacing)], align=False)
    rows = SheetLayout.read(run.save(out) / "slices.jpg").rows
    assert [row.step_mm for row in rows] == steps
    for row, length in zip(rows, np.multiply(shape, spacing), strict=True):
        assert row.number * row.step_mm >= length


def test_a_flat_image_has_one_large_tile(out):
    run = nq.segment(nq.samples.phantom_2d().image, **PLAIN)
    [row] = SheetLayout.read(run.save(out) / "slices.jpg").rows
    assert (row.number, row.sides) == (1, "")
    assert row.width > 700


def test_a_lazy_result_has_the_same_sheet(image, result, sheet, out):
    lazy = nq.segment(upright(da.from_array(image, 40), (MM,) * 3), members="fcm")
    np.testing.assert_array_equal(
        read(lazy.save(out, lean=True) / "slices.jpg"), sheet(result, image)
    )


def test_the_slices_of_a_huge_volume_are_small():
    labels = da.ones((3000,) * 3, dtype=np.uint8, chunks=1500)
    small = nq.combine([np.ones((2, 2, 2), np.uint8)], align=False)
    run = replace(small, grid=nq.Grid(labels.shape, (1, 1, 1)))
    series = cut_series(run, {"labels": labels})
    assert sum(plane.maps["labels"].size for one in series.values() for plane in one) < 12e6


@pytest.mark.parametrize(
    "change",
    [{"rows": [["", "", 2, 8, 8, 0]]}, {"rows": []}, {"legend": [["scan", "", "url(a.png)"]]}],
)
def test_a_layout_that_does_not_fit_its_file_is_refused(change, tmp_path):
    stored = {"rows": [["", "", 1, 8, 8, 0]], "legend": [], "hides_surface": False}
    for layout in (stored, stored | change):
        Image.new("RGB", (8, 8 * len(VIEWS))).save(tmp_path / "a.jpg", comment=json.dumps(layout))
        assert (SheetLayout.read(tmp_path / "a.jpg") is None) == (layout is not stored)
