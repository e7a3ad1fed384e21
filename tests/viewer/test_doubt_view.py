"""Judging a place, correcting a structure, the glow in 3-D, and the map of a comparison."""

import numpy as np
import pytest
from scipy import ndimage

import napari_quorum as nq
from napari_quorum.charts import palette
from napari_quorum.io.write import write_image
from napari_quorum.viewer.api import review


@pytest.fixture(scope="module")
def brain():
    return nq.segment(nq.samples.brain(2).image)


@pytest.fixture
def view(model, brain):
    return nq.show(brain, model)


def columns(view):
    """The three columns of the picture of the answers, without their titles."""
    picture = view.layers["answers"].data[0, 44:]
    width = picture.shape[1] // 3
    return [picture[:, i * width : (i + 1) * width] for i in range(3)]


def test_the_answers_are_thin_outlines_and_take_gives_the_one_that_was_shown(view, brain):
    view.next_place()
    scan, kept, offered = columns(view)
    is_colored = np.ptp(kept.astype(int), axis=-1) > 30
    assert 0 < is_colored.mean() < 0.15
    assert np.ptp(scan.astype(int), axis=-1).max() <= 10
    colors = {tuple(np.rint(255 * palette.rgba(c)[:3])) for _, c in view.canvas.legend}
    assert set(map(tuple, kept[is_colored])) <= colors
    assert (kept != offered).any()
    view.take()
    np.testing.assert_array_equal(view.result.structures, brain.take(view.place).structures)
    assert view.member not in view.rivals
    view.undo()
    np.testing.assert_array_equal(view.result.structures, brain.structures)
    np.testing.assert_array_equal(columns(view)[2], offered)


@pytest.mark.parametrize("decide", ["keep", "take"])
@pytest.mark.parametrize("leave", ["structures", "3-D", "another slice"])
def test_a_decision_on_what_is_not_on_screen_only_shows_it(view, decide, leave):
    view.next_place()
    view.go_to_slice(3) if leave == "another slice" else view.show(leave)
    getattr(view, decide)()
    assert (view.verdicts, view.result.corrections, view.place_index) == ({}, None, 0)
    assert (view.showing, view.crosshair) == ("answers", view.place.voxel)
    getattr(view, decide)()
    assert list(view.verdicts) == [0]


def test_stepping_at_a_place_goes_through_the_members_that_differ(view):
    view.next_place()
    rivals, seen = view.rivals, set()
    for _ in rivals:
        view.step()
        seen.add(view.member)
    assert (seen, view.showing) == (set(rivals), "answers")


def deepest(view, code):
    depth = ndimage.distance_transform_edt(view.result.structures == code)
    return np.unravel_index(depth.argmax(), depth.shape)


@pytest.mark.parametrize(("thalamus", "hippocampus"), [(10, 17), (49, 53)])
def test_the_brush_paints_a_structure_of_its_side_as_it_previewed(
    view, brain, thalamus, hippocampus
):
    view.move_crosshair(voxel := deepest(view, thalamus))
    view.set_brush("hippocampus")
    view.preview_brush()
    preview = view.layers.placement.from_layer(view.layers["spread"].data).astype(bool)
    brush = view.layers["brush"]
    brush.paint(brush.world_to_data(view.viewer.dims.point), brush.selected_label)
    painted = np.count_nonzero(brush.data)
    view.correct()
    assert preview.sum() > painted
    np.testing.assert_array_equal(view.result.structures != brain.structures, preview)
    assert view.result.structures[voxel] == hippocampus
    assert not view.layers["spread"].data.any()
    view.set_members(["sfcm", "clic"])
    assert view.result.structures[voxel] == hippocampus
    view.undo()
    assert view.result.structure_corrections is view.result.corrections is None


def test_a_study_keeps_a_corrected_structure(model, command, out, tmp_path):
    scan = nq.samples.brain(3).image
    command("segment", write_image(tmp_path / "a.nii", scan.data, scan.grid), "-o", out)
    opened = review(out, model)
    view = opened.view
    view.set_brush("putamen")
    view.layers.placement.from_layer(view.layers["brush"].data)[voxel := deepest(view, 10)] = 12
    view.correct(reach=0)
    for expected in (12, 10):
        opened.save()
        opened.wait()
        assert nq.load_result(out / "a").structures[voxel] == expected
        view.undo()


def glowing(view):
    """The world coordinates of the cells that have some glow."""
    layer = view.layers["glow"]
    return np.array([layer.data_to_world(cell) for cell in np.argwhere(layer.data > 0.3)])


def test_the_glow_follows_theta_the_cut_a_structure_and_a_member(view, model, brain):
    model.dims.ndisplay = 3  # napari's own button
    assert (view.showing, view.layers["consensus"].visible) == ("3-D", False)
    assert view.layers["3-D"].vertex_colors[:, 3].max() < 0.5
    everywhere = view.layers["glow"].data.sum()
    assert everywhere == pytest.approx((brain.structure_diversity >= brain.theta).sum(), rel=0.01)
    view.set_glow(member="sfcm")
    assert 0 < view.layers["glow"].data.sum() < everywhere
    view.set_glow(structure="putamen")
    voxels = np.transpose([view.layers.placement.voxel_at(point) for point in glowing(view)])
    assert ndimage.distance_transform_edt(~np.isin(brain.structures, (12, 51)))[*voxels].max() <= 2
    view.set_glow()
    view.set_threshold(theta=0.6)
    assert 0 < view.layers["glow"].data.sum() < everywhere / 2
    view.set_threshold(theta=0.3)
    assert glowing(view)[:, 2].min() < model.dims.point[2]
    view.set_cut("sagittal")
    assert glowing(view)[:, 2].min() >= model.dims.point[2]
    view.show_slices()
    assert "glow" not in view.layers


def test_the_comparison_is_a_map_of_where_two_ensembles_differ(model, result):
    view = nq.show(result, model)
    with pytest.raises(ValueError, match="pin one first"):
        view.show_comparison()
    view.pin("all")
    view.set_members(["fcm"])
    view.show_comparison()
    differ = view.result.labels != result.labels
    assert differ.any()
    np.testing.assert_array_equal(view.layers["comparison"].data.T, differ * view.result.labels)
    view.unpin()
    assert (view.showing, "comparison" in view.layers) == ("overview", False)


def test_nothing_in_the_dock_moves_when_a_message_or_a_place_appears(user, result):
    view = nq.show(result, user.viewer)
    user.wait()
    dock, page = user.dock, user.dock.page("Review")
    parts = dock.controls, dock.tabs, page.brush, page.hotspots, dock.readout

    def layout():
        user.wait()
        return [(part.mapTo(dock, part.rect().topLeft()), part.size()) for part in parts]

    before = layout()
    for change in (
        lambda: dock.acting.say("A long message. " * 30, is_error=True),
        view.next_place,
        lambda: view.show("3-D"),
        lambda: view.set_truth(result.labels),
    ):
        change()
        assert layout() == before
    size = page.hotspots.cells.item(0, 1).text()
    view.go_to(view.tour[0])
    assert view.canvas.caption.endswith(f", {size} mL")
    assert "class" in dock.legend.text.text()
