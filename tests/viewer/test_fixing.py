"""The loop of look, find, fix and save, for one scan and for a study."""

import csv
import re
from pathlib import Path

import napari
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt

import napari_quorum as nq
from napari_quorum.ensemble.diversity import CORRECTED
from napari_quorum.viewer.api import review
from napari_quorum.viewer.scene import slices


@pytest.fixture
def view(model, result):
    return nq.show(result, model)


def marks_on(result, label, where=np.s_[12:15, 15:18, 10:13]):
    marks = np.zeros_like(result.labels)
    marks[where] = label
    return marks


def test_the_tour_outlines_each_place_and_takes_a_members_answer(view, result):
    view.next_place(-1)
    assert view.place is view.tour[-1]
    view.next_place()
    place, member = view.place, result.members[view.member].labels
    assert (view.crosshair, place.voxel) == (result.places()[0].voxel,) * 2
    assert view.canvas.caption.startswith(f"Place 1 of {len(view.tour)}: {place.name}")
    inside = np.zeros(result.grid.shape, bool)
    inside[place.box] = place.mask
    assert view.layers["place"].data.T[inside].all()
    view.take()
    assert (member != result.labels)[inside].any()
    np.testing.assert_array_equal(view.result.labels, np.where(inside, member, result.labels))
    np.testing.assert_array_equal(view.layers["regions"].data.T == CORRECTED, inside)
    view.show_slices()
    assert "corrected" in dict(view.canvas.legend)
    taken = view.member
    view.next_place()
    view.keep()
    assert (view.place_index, view.verdicts) == (2, {0: taken, 1: "consensus"})
    view.set_members(["fcm", "mfcm"])
    assert view.place is None


def test_corrections_survive_other_ensembles_and_undo_in_any(view, result):
    first, second = marks_on(result, 1), marks_on(result, nq.ERASE, np.s_[16:18, 15:18, 10:13])
    view.correct(first, reach=0)
    view.correct(second)
    both = result.correct(first, 0).correct(second)
    np.testing.assert_array_equal(view.layers["consensus"].data.T, both.labels)
    assert not view.layers["mask edge"].data.T[second > 0].any()
    view.set_members(["fcm", "sfcm"])
    view.set_rule("sum")
    view.set_threshold(theta=0.8)
    plain = result.subset(["sfcm", "fcm"]).with_rule("sum").with_threshold(theta=0.8)
    states = [plain, plain.with_corrections(first), plain.with_corrections(both.corrections)]
    for action, expected in [(None, 2), ("undo", 1), ("undo", 0), ("undo", 0), ("redo", 1)]:
        if action:
            getattr(view, action)()
        np.testing.assert_array_equal(view.layers["consensus"].data.T, states[expected].labels)
        np.testing.assert_array_equal(view.layers["regions"].data.T, states[expected].regions)
    view.correct(first)
    assert not view.can_redo


def test_the_brush_paints_a_disc_in_any_plane(view, model):
    view.set_brush("class 1")
    brush = view.layers["brush"]
    brush.brush_size, center = 5, view.layers.placement.position_of((14, 17, 12))
    slices.paint(brush, slices.Window(center, (0, 1), np.ones(2), (9, 9)), center, center)
    model.dims.order = (2, 0, 1)
    painted, brush.data = brush.data, np.zeros_like(brush.data)
    brush.paint((12, 17, 14), 1)
    np.testing.assert_array_equal(painted, brush.data)
    view.correct(reach=0)
    assert not brush.data.any()
    np.testing.assert_array_equal(view.result.corrections.T, painted)
    with pytest.raises(ValueError, match="no class 'bone'"):
        view.set_brush("bone")


def test_the_layer_of_a_derived_map_follows_a_correction(view, result):
    view.show_fraction("class 1")
    view.show("overview")
    view.correct(marks := marks_on(result, 1), reach=0)
    np.testing.assert_array_equal(view.layers["fractions"].data.T, view.result.fractions[0])
    assert (view.result.fractions[0][marks > 0] == 1).all()


def test_the_figure_has_the_chosen_slices(model, tilted, tmp_path):
    view = nq.show(nq.segment(tilted[0], members="fcm"), model)
    view.move_crosshair((9, 11, 19))
    view.save_figure(tmp_path / "three.svg")
    text = (tmp_path / "three.svg").read_text()
    assert all(f">{title}<" in text for title in ("Axial 11", "Coronal 9", "Sagittal 19"))
    view.show_plane("coronal")
    for voxel in [(9, 11, 19), (13, 11, 19)]:
        view.move_crosshair(voxel)
        view.add_to_figure()
    view.save_figure(tmp_path / "two.svg")
    text = (tmp_path / "two.svg").read_text()
    assert [title in text for title in ("Coronal 9", "Coronal 13", "Axial")] == [True, True, False]


def test_a_stroke_in_a_plane_raises_dice_in_the_dock_and_the_saved_run(
    user, qtbot, tilted, tmp_path
):
    _, truth = user.viewer.open(list(tilted), plugin="napari-quorum")
    widget = user.run(["fcm", "mfcm"])
    view, dock, right = widget.workspace.current, user.dock, nq.load(tilted[1]).data
    dock.page("Truth").truth.value = truth
    user.press("n")
    assert all(name in dock.page("Review").tour.votes.text() for name in ("fcm", "mfcm"))
    first, headline = view.evaluation.classes["class 2"]["Dice"], dock.headline.text()
    view.go_to(voxel := np.argwhere((right == 2) & (view.result.labels == 3))[5])
    dock.page("Review").brush.reach.setValue(0)
    user.click(dock.page("Review").brush.classes[2])
    view.layers["brush"].brush_size = 1
    pane = user.open("Planes").panes["sagittal"]
    row, column = pane.window_.pixel_at(user.viewer.dims.point).round().astype(int).tolist()
    qtbot.mouseClick(pane, Qt.MouseButton.LeftButton, pos=QPoint(column, row))
    user.wait()
    assert np.argwhere(view.result.corrections).tolist() == [voxel.tolist()]
    dice = view.evaluation.classes["class 2"]["Dice"]
    assert dice > first
    assert f"class 2 {dice:.4f}" in dock.headline.text()
    user.press("z", Qt.KeyboardModifier.ControlModifier)
    assert dock.headline.text() == headline
    user.click(dock.page("Review").brush.redo)
    user.click(widget.run_button)
    assert view.evaluation.classes["class 2"]["Dice"] == dice

    dock.save(tmp_path / "run")
    user.wait()
    user.viewer.layers.clear()
    widget.opener.open([tmp_path / "run"])
    user.wait()
    assert f"class 2 {dice:.4f}" in dock.headline.text()
    assert widget.workspace.current.layers["corrections"].visible


def rows_of(study):
    with (study / "metrics.csv").open(encoding="utf-8-sig") as file:
        return {row["scan"]: row for row in csv.DictReader(file)}


def test_each_subject_brings_its_own_scan_and_keeps_its_corrections(model, study, segmented):
    opened = review(study, model)
    assert (opened.name, opened.view, len(model.layers)) == ("bad", None, 0)
    for name in opened.names[1:]:
        opened.step()
        view, scan = opened.view, nq.load(segmented / f"{name}.nii")
        assert (opened.name, view.result.corrections, view.can_undo) == (name, None, False)
        np.testing.assert_array_equal(view.source.data, scan.grid.to_canonical(scan.data))
        for layer in view.layers.values():
            np.testing.assert_allclose(layer.extent.world, view.source.extent.world)
        np.testing.assert_allclose(np.array(model.dims.range)[:, :2].T, view.source.extent.world)
        view.set_members(["fcm"])
        view.correct(marks_on(view.result, 1), reach=0)
    opened.go_to(opened.names[1])
    assert opened.view.result.corrections.sum() == 27
    model.layers.clear()
    opened.wait()
    for name in "abc":
        saved = nq.load_result(study / name)
        assert (saved.corrections.sum(), list(saved.members)) == (27, ["fcm", "mfcm"])


def test_the_scripts_of_the_docs_run(model, study, monkeypatch):
    monkeypatch.chdir(study.parent)
    monkeypatch.setattr(napari, "current_viewer", lambda: model)
    page = (Path(__file__).parents[2] / "docs" / "scripting.md").read_text(encoding="utf-8")
    one_scan, a_study = re.findall(r"```python(.*?)```", page, re.DOTALL)
    exec(one_scan, names := {})
    assert list(nq.load_result("phantom_result").members) == list(names["view"].result.members)
    exec(a_study, names)
    name = names["study"].names[1]
    assert rows_of(study)[name]["verdict"] == "pass"
    assert nq.load_result(study / name).corrections.any()


def test_keys_and_a_comment_reach_the_table(user, qtbot, study):
    user.viewer.open(study, plugin="napari-quorum")
    user.wait()
    dock = user.open("Study")
    names = dock.workspace.review.names
    assert "bad.nii" in dock.flags.text()
    user.click(dock.buttons["▶"])
    qtbot.keyClicks(dock.comment, "a <b>ghost")
    user.press("F", Qt.KeyboardModifier.ShiftModifier)
    user.press("P", Qt.KeyboardModifier.ShiftModifier)
    user.press(Qt.Key.Key_PageUp)
    rows = [rows_of(study)[name] for name in names[1:]]
    assert [(row["verdict"], row["comment"]) for row in rows] == [
        ("fail", "a <b>ghost"),
        ("pass", ""),
        ("", ""),
    ]
    assert dock.subjects.currentText().startswith(f"✓ {names[2]}")
    dock.workspace.review.judge(comment="from a script")
    assert dock.comment.text() == "from a script"
    assert (dock.window().width(), dock.window().height()) == (1366, 768)
