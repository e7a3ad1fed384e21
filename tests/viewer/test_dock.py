"""The metrics dock, worked by its controls."""

import csv
import dataclasses
import io
import threading

import dask
import dask.array as da
import numpy as np
import pytest
from napari.settings import get_settings
from qtpy.QtCore import QEvent, QPoint, Qt
from qtpy.QtWidgets import QApplication, QFileDialog

import napari_quorum as nq
from napari_quorum.ensemble.metrics import METRIC_NAMES
from napari_quorum.results.volumes import RANGE_NOTE
from napari_quorum.store.save import save_result

PLUGIN = "napari-quorum"


@pytest.fixture(scope="module")
def result(result):
    """Few members, as each layer in a window takes a while."""
    return result.subset(["mfcm", "sfcm", "fcm"])


@pytest.fixture
def view(user, result):
    return nq.show(result, user.viewer)


def turn_to(user, page):
    user.dock.tabs.setCurrentWidget(page)
    user.wait()
    return page


def tick(user, row, state):
    page = turn_to(user, user.dock.page("Members"))
    page.members.cells.item(row, 0).setCheckState(Qt.CheckState(2 * state))
    user.wait()


def answer_dialog(monkeypatch, path):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(path), ""))


def values(table):
    return [row["value"] for row in table.rows]


def test_the_summary_fits_a_small_screen_and_exports(user, view, result, tmp_path, monkeypatch):
    user.open("Run")
    view.workspace.open_dock()
    dock, table = user.dock, turn_to(user, user.dock.page("Summary")).metrics
    height, width = user.pixels().shape[:2]
    assert (dock.window().width(), dock.window().height()) == (1366, 768)
    assert height > 440
    assert width > 600
    assert dock.tabs.tabBar().sizeHint().width() <= dock.tabs.width()
    assert values(table) == [result.metrics[key] for key in METRIC_NAMES]
    assert table.tips["Fraction of strong disagreement (UDR)"] == "Unhealthy diverse ratio"
    assert not any("healthy" in row["metric"] for row in table.rows)

    assert dock.page("Summary").range.text() == RANGE_NOTE
    user.click(dock.page("Summary").volumes.buttons["Copy"])
    copied = list(csv.DictReader(io.StringIO(QApplication.clipboard().text())))
    assert [float(row["mL"]) for row in copied] == [each.ml for each in result.volumes.values()]
    answer_dialog(monkeypatch, tmp_path / "metrics.csv")
    user.click(table.buttons["CSV"])
    assert f"(UDR),{result.metrics['UDR']}" in (tmp_path / "metrics.csv").read_text()
    answer_dialog(monkeypatch, tmp_path / "figure.pdf")
    user.click(dock.figure)
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert dock.acting.message.text() == "Saved as figure.pdf."
    turn_to(user, dock.page("Members"))
    for name, start in {"bar.png": b"\x89PNG", "bar.svg": b"<?xml"}.items():
        answer_dialog(monkeypatch, tmp_path / name)
        user.click(dock.page("Members").regions.buttons["PNG/SVG"])
        assert (tmp_path / name).read_bytes().startswith(start)

    for theme, is_light in {"light": True, "dark": False}.items():
        user.viewer.theme = theme
        assert (
            np.asarray(dock.page("Members").regions.canvas.buffer_rgba())[0, 0, 0] > 128
        ) == is_light

    turn_to(user, dock.page("Summary"))
    dock.controls.measure.value = "agreement"
    dock.controls.threshold.value = 0.99
    assert view.result.settings.agreement == pytest.approx(0.99)
    row = list(METRIC_NAMES).index("HDD")
    assert table.cells.item(row, 1).text() == "undefined"


def test_ticks_and_the_rule_change_the_ensemble(user, view, result):
    page, names = user.dock.page("Members"), list(result.members)
    user.click(turn_to(user, user.dock.page("Compare")).pin)
    tick(user, 0, False)
    page.rule.value = "staple"
    user.wait()
    expected = result.subset(names[1:]).with_rule("staple")
    np.testing.assert_array_equal(user.viewer.layers["consensus"].data.T, expected.labels)
    np.testing.assert_array_equal(user.viewer.layers["uncertainty"].data.T, expected.uncertainty)
    assert [row["member"] for row in page.effects.rows] == names[1:]
    rows = turn_to(user, user.dock.page("Compare")).table.rows
    assert [row["UDR"] for row in rows] == [result.metrics["UDR"], expected.metrics["UDR"]]

    view.set_members(names[:1])
    tick(user, 0, False)
    assert "at least one member" in page.background.message.text()
    assert page.members.cells.item(0, 0).checkState() == Qt.CheckState.Checked


def test_a_click_goes_to_a_place_and_the_probe_reads_it(user, view, qtbot):
    page, dims = turn_to(user, user.dock.page("Review")), user.viewer.dims
    cells, spot = page.hotspots.cells, view.hotspots()[1]
    where = cells.visualItemRect(cells.item(1, 0)).center()
    qtbot.mouseClick(cells.viewport(), Qt.MouseButton.LeftButton, pos=where)
    user.wait()
    assert view.probe(dims.point).voxel == spot.voxel
    assert view.layers.placement.from_layer(view.layers["place"].data)[spot.voxel] == 1
    assert view.layers["answers"].visible
    text = user.dock.readout.text.text()
    assert "disagreement" in text
    assert all(name in text for name in view.result.members)

    page.by_slice.expand(animate=False)
    user.wait()
    page.slices.redraw()
    x, y = page.slices.figure.axes[0].transData.transform((5, 0))
    where = QPoint(round(x), page.slices.canvas.height() - round(y) - 5)
    qtbot.mouseClick(page.slices.canvas, Qt.MouseButton.LeftButton, pos=where)
    assert dims.current_step[0] == 5


def test_truth_and_region_layers_are_scored_and_kept_up_to_date(user, tilted):
    _, truth = user.viewer.open(list(tilted), plugin=PLUGIN)
    view = nq.show(nq.segment(tilted[0], members=["fcm", "sfcm", "mfcm"]), user.viewer)
    user.dock.page("Truth").truth.value = truth
    tick(user, 1, False)
    page, expected = turn_to(user, user.dock.page("Truth")), view.result.evaluate(tilted[1])
    assert values(page.scores)[0] == expected["SA"]
    assert not truth.visible
    assert page.truth.native.focusPolicy() == Qt.FocusPolicy.NoFocus  # or N would choose "none"
    user.click(page.errors)
    assert view.layers["errors"].visible
    assert view.layers["errors"].data.sum() == expected.error_map().sum() > 0

    page.truth.native.setCurrentIndex(0)
    assert (view.truth, view.showing, page.scores.rows) == (None, "overview", [])

    page = turn_to(user, user.dock.page("Region"))
    user.click(page.paint)
    page.region.value.paint((12, 17, 14), 1)
    user.wait()
    painted = (page.region.value.data > 0) & (view.layers["regions"].data > 0)
    assert values(page.metrics)[0] == painted.sum() > 0


@pytest.mark.parametrize("lazy", [False, True])
def test_a_saved_folder_restores_layers_and_dock(user, tilted, tmp_path, monkeypatch, lazy):
    scan = nq.load(tilted[0])
    if lazy:
        scan = dataclasses.replace(scan, data=da.from_array(scan.data, 16))
    view = nq.show(nq.segment(scan, members=["fcm", "sfcm", "mfcm"]), user.viewer)
    view.show("diversity")
    turn_to(user, user.dock.page("Summary"))
    user.dock.controls.threshold.value = 0.6
    answer_dialog(monkeypatch, tmp_path / "run")
    user.click(user.dock.save_button)
    diversity = view.layers["diversity"]
    points = [diversity.data_to_world((12, y, x)) for y in range(6, 28) for x in range(6, 22)]
    user.viewer.dims.point, view.source.contrast_limits = points[0], (0, 2)
    metrics, before = values(user.dock.page("Summary").metrics), user.color_at(*points)
    assert np.ptp(before, axis=1).any()
    without_fcm = view.result.subset(["sfcm", "mfcm"]).metrics["UDA"]
    user.viewer.layers.clear()
    user.viewer.window.remove_dock_widget("all")

    user.viewer.open(tmp_path / "run", plugin=PLUGIN)
    user.wait()
    view = turn_to(user, user.dock.page("Summary")).view
    view.show("diversity")
    assert (view.result.is_lazy, view.result.theta, len(user.viewer.layers)) == (lazy, 0.6, 10)
    assert view.source is user.viewer.layers[0]
    np.testing.assert_array_equal(values(user.dock.page("Summary").metrics), metrics)
    user.viewer.fit_to_view()
    user.viewer.dims.point, view.source.contrast_limits = points[0], (0, 2)
    np.testing.assert_allclose(user.color_at(*points), before, atol=3)
    user.click(user.dock.controls.next)
    assert user.viewer.layers["fcm" if lazy else "member"].visible
    tick(user, 0, False)
    assert view.result.metrics["UDA"] == without_fcm
    user.dock.page("Members").rule.value = "sum"
    user.wait()
    assert "memberships" in user.dock.page("Members").background.message.text()


def test_a_brains_dock_has_its_flags_assumptions_and_structures(user):
    pytest.importorskip("nilearn")
    scan = nq.samples.brain(3, noise=0.25).image
    result = nq.segment(scan, contrast="T1", members=["mfcm", "sfcm"])
    nq.show(result, user.viewer)
    page = turn_to(user, user.dock.page("Summary"))
    assert user.dock.checking.message.isVisible()
    assert user.dock.checking.message.text().startswith(result.flags[0])
    assert page.range.text() == RANGE_NOTE
    size = result.structure_volumes["Left-Thalamus"]
    row = {"structure": "left thalamus", "mL": size.ml, "mean D": size.diversity}
    row |= {"min": size.low_ml, "max": size.high_ml}
    assert row in page.structures.rows
    lines = turn_to(user, user.dock.page("Members")).assumed.text().splitlines()
    assert lines == [f"• {name} assumes {one.assumes}." for name, one in result.members.items()]


def test_the_window_goes_on_while_a_lazy_slice_is_read(user, result, monkeypatch):
    threads, hints = set(), []
    monkeypatch.setattr("napari_quorum.viewer.workspace.show_info", hints.append)

    def note(block):
        threads.add(threading.current_thread())
        return block

    labels = da.from_array(result.labels, (-1, -1, 2)).map_blocks(note, meta=result.labels[:0])
    view = nq.show(nq.combine([labels], align=False), user.viewer)
    user.wait()
    preferences = get_settings().experimental
    [hint] = hints
    assert type(preferences).model_fields["async_"].title in hint
    assert not preferences.async_
    threads.clear()
    preferences.events.async_(value=True)  # As if the user had ticked it, but nothing is stored.
    with dask.config.set(scheduler="synchronous"):
        user.viewer.dims.set_current_step(0, 3)
        user.wait()
    preferences.events.async_(value=False)
    assert threads
    assert threading.main_thread() not in threads
    view.close()


def test_saves_take_turns_and_removed_docks_hear_nothing(user, view, tmp_path, monkeypatch):
    release, dock = threading.Event(), user.dock

    def held(*args, **options):
        assert release.wait(60)
        return save_result(*args, **options)

    monkeypatch.setattr("napari_quorum.store.save.save_result", held)
    (tmp_path / "taken").write_text("")
    for name, theta in {"first": 0.3, "taken": 0.4, "second": 0.6}.items():
        view.set_threshold(theta=theta)
        dock.save(tmp_path / name)
    release.set()
    user.wait()
    assert [nq.load_result(tmp_path / name).theta for name in ("first", "second")] == [0.3, 0.6]
    assert "taken was not saved" in dock.saving.message.text()

    widgets = [user.open("Run"), user.open("Combine"), user.open("Planes"), dock]
    user.wait()
    user.viewer.window.remove_dock_widget("all")
    for widget in widgets:
        getattr(widget, "native", widget).deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    user.viewer.add_labels(np.ones((2, 2, 2), np.uint8)).name = "renamed"
    user.viewer.theme, user.viewer.cursor.position = "light", (1, 1, 1)
    view.show_plane("coronal")
    view.set_threshold(theta=0.5)
    user.viewer.layers.clear()
    assert not view.workspace.views
