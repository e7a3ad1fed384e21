"""The Run and Combine widgets in a real window."""

import dataclasses
import gc
import threading
import weakref

import dask.array as da
import napari
import nibabel as nib
import numpy as np
import pint
import pytest
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QApplication

import napari_quorum as nq
from napari_quorum import samples
from napari_quorum.analysis import whole
from napari_quorum.viewer.scene.scans import scan_layer
from napari_quorum.viewer.widgets.choices import LayerTicks
from napari_quorum.viewer.widgets.forms import SettingsForm
from napari_quorum.viewer.widgets.run import RunWidget

PLUGIN = "napari-quorum"
FEW = ["mfcm", "bcfcm", "sfcm", "clic"]


@pytest.fixture
def widget(qtbot):
    """The Run widget on a viewer with no canvas, which is quicker where no pixel is looked at."""
    widget = RunWidget(ViewerModel())
    qtbot.addWidget(widget)
    widget.form.fill(nq.Settings(members=["fcm", "sfcm"]))
    widget.show()
    qtbot.waitUntil(lambda: not widget.compiling.busy, timeout=180_000)
    return widget


@pytest.fixture
def press(widget, qtbot):
    """Press a button, by default Run; return the current view, and the message."""

    def press(button=widget.run_button):
        button.native.click()
        qtbot.waitUntil(lambda: not widget.background.busy, timeout=60_000)
        return widget.workspace.current, widget.background.message.text()

    return press


@pytest.fixture
def held(monkeypatch):
    """Holds runs at their start until it is set."""
    release, segment = threading.Event(), nq.segment

    def held_segment(*args, **options):
        assert release.wait(60)
        return segment(*args, **options)

    monkeypatch.setattr(nq, "segment", held_segment)
    yield release
    release.set()


def same_labels(view, expected):
    np.testing.assert_array_equal(view.result.labels, expected.labels)
    np.testing.assert_array_equal(view.result.diversity, expected.diversity)


def test_run_gives_what_segment_gives_for_the_file(user, tilted):
    user.viewer.open(tilted[0], plugin=PLUGIN)
    widget = user.run()
    view = widget.workspace.current
    same_labels(view, nq.segment(tilted[0], members=FEW))
    assert len(user.viewer.layers) == 1 + 6 + len(FEW)
    assert user.dock.isVisible()
    assert widget.inputs.image.choices == (user.viewer.layers[0],)

    first, layers = weakref.ref(view.full), list(user.viewer.layers)
    garbage = [view.full]  # as an import in the worker leaves
    garbage.append(garbage)
    del garbage
    widget.form.basic["n_classes"].value = 4
    widget.run_button.native.click()
    user.click(widget.run_button)
    assert list(user.viewer.layers) == layers
    assert user.viewer.layers["consensus"].data.max() == 4
    gc.collect()
    assert first() is None

    last = weakref.ref(view.full)
    del view, layers
    user.viewer.layers.clear()
    user.wait()
    gc.collect()
    assert last() is None


def test_an_error_is_a_message_and_run_still_works(widget, press, sample):
    assert "There is no image" in press()[1]
    layer = widget.workspace.viewer.add_image(np.ones((8, 8, 8)))
    view, message = press()
    assert view is None
    assert "constant" in message or "distinct" in message
    layer.data = sample.image.data
    view, message = press()
    assert (view.result.grid.shape, message) == (layer.data.shape, "")


def test_an_unexpected_error_is_a_message_too(widget, press, sample, monkeypatch):
    def fail(**_):
        raise RuntimeError("<b>out of luck</b>")

    monkeypatch.setattr(nq, "segment", fail)
    widget.workspace.viewer.add_image(sample.image.data)
    assert press() == (None, "RuntimeError: <b>out of luck</b>")


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_a_run_can_be_ended(widget, press, sample, held, how):
    viewer = widget.workspace.viewer
    viewer.add_image(sample.image.data)
    widget.run_button.native.click()
    assert widget.background.busy
    widget.cancel_button.native.click() if how == "cancel" else viewer.layers.clear()
    assert widget.background.message.text().startswith("Cancelled")
    held.set()
    assert press(widget.cancel_button)[0] is None


def test_docks_and_the_window_can_be_closed_during_a_run(user, qtbot, sample, held):
    viewer = napari.Viewer()
    viewer.add_image(sample.image.data)
    docks = [viewer.window.add_plugin_dock_widget(PLUGIN, name) for name in ("Metrics", "Run")]
    widget = docks[1][1]
    widget.run_button.native.click()
    for dock, _ in docks:
        dock.destroyOnClose()
    viewer.close()
    held.set()
    user.wait()
    assert not viewer.layers
    assert not widget.workspace.views


def test_a_layer_from_elsewhere_keeps_its_geometry(widget, press, sample):
    turn = np.array([[1, 0, 0, 5], [0, 0.8, -0.6, 0], [0, 0.6, 0.8, 2], [0, 0, 0, 1]])
    geometry = {"scale": (400, 200, 200), "translate": (3, 2, 1), "affine": turn, "units": "um"}
    image = widget.workspace.viewer.add_image(da.from_array(sample.image.data, 16), **geometry)
    view, _ = press()
    same_labels(
        view, nq.segment(sample.image.data, spacing=(0.4, 0.2, 0.2), members=["fcm", "sfcm"])
    )
    assert view.result.grid.voxel_ml == pytest.approx(1.6e-5)
    for layer in view.layers.values():
        assert isinstance(layer.data, np.ndarray)
        assert layer.units == image.units
        np.testing.assert_allclose(layer.data_to_world((1, 2, 3)), image.data_to_world((1, 2, 3)))


def test_a_multiscale_layer_runs_at_full_resolution(widget, press, sample):
    data = sample.image.data
    widget.workspace.viewer.add_image([data, data[::2, ::2, ::2]], multiscale=True)
    same_labels(press()[0], nq.segment(data, members=["fcm", "sfcm"]))


def test_the_colours_of_an_rgb_layer_are_channels(widget, press):
    grey = samples.phantom_2d(64).image.data
    rgb = np.stack([grey, grey**2, 1 - grey / 2], axis=-1)
    widget.workspace.viewer.add_image(rgb, rgb=True)
    same_labels(press()[0], nq.segment(rgb, channel_axis=-1, members=["fcm", "sfcm"]))


def test_a_series_asks_for_a_volume_or_channels(widget, press, sample):
    viewer, data = widget.workspace.viewer, sample.image.data
    series = np.stack([data, data[::-1] ** 2])
    assert not widget.inputs.series.visible
    viewer.add_image(series)
    assert widget.inputs.series.visible
    viewer.dims.set_current_step(0, 1)
    same_labels(press()[0], nq.segment(series[1], members=["fcm", "sfcm"]))
    widget.inputs.series.value = True
    same_labels(press()[0], nq.segment(series, channel_axis=0, members=["fcm", "sfcm"]))


def test_channels_mask_and_strokes_reach_the_run(widget, press, tilted):
    viewer, inputs = widget.workspace.viewer, widget.inputs
    scan, truth = map(nq.load, tilted)
    _, inputs.mask.value = viewer.open(list(tilted), plugin=PLUGIN)
    second = dataclasses.replace(scan, data=np.sqrt(np.abs(scan.data)), name="second")
    data, state, _ = scan_layer(second)
    other = viewer.add_image(data, **state)
    inputs.several.value, inputs.channels.value = True, [other]
    press(inputs.paint)
    strokes = inputs.strokes.value
    assert (viewer.layers.selection.active, strokes.mode) == (strokes, "paint")
    strokes.data[12] = np.array([0, 3, 2, 1])[inputs.mask.value.data[12]]
    painted = scan.grid.from_canonical(strokes.data)
    expected = nq.segment([scan, second], mask=truth, strokes=painted, members=["fcm", "sfcm"])
    view, _ = press()
    same_labels(view, expected)
    inputs.mask.value.data[:] = 0  # painting later must not reach into the result
    view.set_members(["sfcm"])
    np.testing.assert_allclose(view.result.uncertainty, expected.subset("sfcm").uncertainty)


def test_the_brain_mask_is_an_editable_layer_and_contrast_names_the_tissues(widget, press):
    pytest.importorskip("nilearn")
    widget.workspace.viewer.open_sample(PLUGIN, "brain", voxel_size=3)
    assert widget.form.settings().n_classes == nq.Settings().n_classes  # for brain mode
    press(widget.inputs.brain)
    mask = widget.inputs.mask.value
    assert mask.editable
    mask.data[:, :, :20] = 0
    widget.form.basic["contrast"].value = "T1"
    view, _ = press()
    assert view.result.class_names == ("CSF", "GM", "WM", "Lesion")
    assert view.layers["consensus"].data.any()
    assert not view.layers["consensus"].data[mask.data == 0].any()


@pytest.mark.parametrize("plane", ["axial", "sagittal"])
def test_the_preview_is_the_slice_that_a_run_gives(widget, press, qtbot, tilted, plane):
    viewer = widget.workspace.viewer
    viewer.open(tilted[0], plugin=PLUGIN)
    widget.workspace.canvas.show_plane(plane)
    widget.preview.value = True
    viewer.dims.set_current_step(axis := viewer.dims.order[0], 9)
    widget.form.basic["n_classes"].value = 4
    qtbot.waitUntil(lambda: not widget.previewing.busy, timeout=60_000)
    preview = viewer.layers["preview of consensus"]
    assert preview.world_to_data(viewer.dims.point)[axis] == pytest.approx(0, abs=1e-3)
    consensus = press()[0].layers["consensus"]
    corner = np.round(consensus.world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
    np.testing.assert_array_equal(preview.data, consensus.data.take([corner[axis]], axis))
    assert np.count_nonzero(corner) == 1
    assert preview not in viewer.layers


def test_the_form_starts_from_the_defaults_and_returns_any_settings(qtbot):
    form = SettingsForm()
    assert form.settings().to_dict() == nq.Settings().to_dict()
    members = ["clic", nq.SFCM(m=1.23456), "fcm", nq.SFCM(q=2)]
    odd = nq.Settings(
        members=members,
        rule="weighted",
        weights=[1, 2, 3, 4],
        theta=0.349687,
        assumptions={"fcm": {"gain": "none"}},
    )
    form.fill(odd)
    assert form.settings().to_dict() == odd.to_dict()
    form.members.which.value = "fcm"
    for control in form.members.parameters:  # no default is rounded away
        assert control.value == getattr(nq.FCM(), control.name)
    form.members.parameters["m"].value = 3
    form.members.copy.native.click()
    form.members.parameters["m"].value = 1.5
    form.advanced["theta"].value = form.advanced["theta"].min
    for box, value in ((form.basic["contrast"], "T2"), (form.advanced["denoise"], False)):
        box.value = value
        box.native.setCurrentIndex(0)
    edited = form.settings()
    assert (edited.contrast, edited.denoise) == (None, None)
    assert (edited.members["fcm"].m, edited.members["fcm_2"].m, edited.theta) == (3, 1.5, None)


def test_no_scan_is_shown_under_another_scans_labels(user, sample, qtbot):
    viewer = user.viewer
    first, second = (
        viewer.add_layer(Layer.create(*scan_layer(dataclasses.replace(sample.image, data=data))))
        for data in (sample.image.data, sample.image.data[::-1])
    )
    user.open("Metrics")  # which may ask for a second drawing before the first has ended
    widget = user.run()
    layers = widget.workspace.current.layers
    with_labels = [first, *map(layers.get, layers.shown())]
    assert [layer for layer in viewer.layers if layer.visible] == with_labels
    for key, shown in {Qt.Key.Key_Down: [first, second], Qt.Key.Key_Up: with_labels}.items():
        qtbot.keyClick(widget.inputs.image.native, key)
        user.wait()
        assert [layer for layer in viewer.layers if layer.visible] == shown
    for is_on in (True, False):
        widget.preview.value = is_on
        user.wait()
    assert [layer for layer in viewer.layers if layer.visible] == with_labels


def test_the_files_of_one_image_open_once(widget, qtbot, sample, tmp_path):
    nib.Nifti1Pair(sample.image.data, np.eye(4)).to_filename(tmp_path / "a.img")
    widget.opener.open(list(tmp_path.iterdir()))
    qtbot.waitUntil(lambda: not widget.opener.background.busy, timeout=60_000)
    assert [layer.name for layer in widget.workspace.viewer.layers] == ["a"]


def test_a_control_that_leaves_as_soon_as_it_came_is_no_window_of_its_own(widget, qtbot):
    viewer, members = widget.workspace.viewer, widget.form.members
    maps = LayerTicks(widget.workspace, lambda: list(viewer.layers))
    qtbot.addWidget(maps.native)
    maps.show()
    members.which.value = "sfcm"
    viewer.add_labels(np.ones((4, 4), int))
    brief = [members.parameters.native, *(tick.native for tick in maps.ticks.values())]
    members.which.value = "fcm"
    viewer.layers.clear()
    QApplication.sendPostedEvents(None, QEvent.Type.MetaCall)  # in which Qt shows newcomers
    assert [one.isVisible() for one in brief] == [False, False]
    assert members.parameters.native.isVisible()


def test_a_saved_runs_settings_apply_to_another_scan(widget, press, sample, tilted, tmp_path):
    saved = nq.segment(sample.image, 4, members=[nq.SFCM(q=2), "fcm"], agreement=0.6)
    widget.apply_settings(saved.save(tmp_path / "run"))
    widget.workspace.viewer.open(tilted[0], plugin=PLUGIN)
    same_labels(view := press()[0], nq.segment(tilted[0], settings=saved.settings))
    assert view.result.theta == saved.theta


def test_a_large_image_is_streamed_to_a_folder(widget, press, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(whole, "MAX_WHOLE_VOXELS", 1000)
    widget.workspace.viewer.add_image(da.from_array(sample.image.data, 16))
    assert "too large for memory" in press()[1]
    assert "whole volume" in press(widget.inputs.paint)[1]
    assert widget.inputs.folder.visible
    widget.inputs.folder.value = tmp_path / "large"
    view, _ = press()
    assert view.result.is_lazy
    assert (tmp_path / "large" / "run.json").exists()
    same_labels(view, nq.segment(sample.image.data, members=["fcm", "sfcm"]))


def test_any_labels_layers_combine_or_join(user, result):
    maps = {name: member.labels for name, member in list(result.members.items())[:3]}
    maps["sfcm"] = np.array([0, 30, 10, 20], np.uint8)[maps["sfcm"]]
    layers = [user.viewer.add_labels(m, name=name, scale=(2, 1, 1)) for name, m in maps.items()]
    widget = user.open("Combine")
    user.click(widget.combine_button)
    assert "No layer is chosen" in widget.background.message.text()
    for chosen in (layers, layers[:2]):
        widget.maps.value = chosen
        user.click(widget.combine_button)
    [view] = widget.workspace.views
    widget.maps.value = layers[2:]
    user.click(widget.join_button)
    same_labels(view, nq.combine(maps))
    np.testing.assert_array_equal(view.layers["diversity"].scale, (2, 1, 1))


def test_chosen_layers_stay_chosen_when_they_are_renamed(widget, sample):
    viewer, inputs = widget.workspace.viewer, widget.inputs
    _, scan, channel = (viewer.add_image(sample.image.data) for _ in range(3))
    mask = viewer.add_labels(sample.truth.data)
    inputs.image.value, inputs.mask.value, inputs.channels.value = scan, mask, [channel]
    scan.name, channel.name, mask.name = "a", "b", "c"
    assert (inputs.image.value, inputs.mask.value, inputs.channels.value) == (scan, mask, [channel])
    assert inputs.mask.native.currentText() == "c"
    viewer.layers.remove(mask)
    assert inputs.mask.native.currentText() == "automatic"


def test_mask_strokes_and_channels_belong_to_their_scan(widget, press, sample):
    viewer, inputs, data = widget.workspace.viewer, widget.inputs, sample.image.data
    first, second, channel = (viewer.add_image(each) for each in (data, data[::-1], data**2))
    inputs.mask.value = mask = viewer.add_labels(sample.truth.data * (data > data.mean()))
    inputs.several.value = True
    assert "No contrast is ticked" in press()[1]
    inputs.channels.ticks[channel.unique_id].native.click()
    press(inputs.paint)
    strokes = inputs.strokes.value
    strokes.data[14, 15:19, 10:14] = 2
    inputs.image.value = second
    same_labels(press()[0], nq.segment(second.data, members=["fcm", "sfcm"]))
    inputs.image.value = first
    assert (inputs.mask.value, inputs.strokes.value) == (mask, strokes)
    assert [one.name for one in inputs.read().channels] == [first.name, channel.name]
    viewer.layers.remove(first)
    assert inputs.read()[3:] == (None, None, None)


def test_a_samples_number_of_classes_stays_with_it(widget, sample):
    viewer = widget.workspace.viewer
    viewer.open_sample(PLUGIN, "phantom_2d")
    assert widget.form.settings().n_classes == 4
    widget.inputs.image.value = viewer.add_image(sample.image.data)
    assert widget.form.settings().n_classes == nq.Settings().n_classes


def test_no_worker_touches_naparis_units(qtbot, monkeypatch):
    """pint fills its registry at the first use, and another thread would see half of it."""
    threads, get = set(), pint.get_application_registry
    monkeypatch.setattr(
        pint, "get_application_registry", lambda: threads.add(threading.current_thread()) or get()
    )
    widget = RunWidget(viewer := ViewerModel())
    viewer.add_image(np.random.default_rng(0).random((8, 8, 8)))
    widget.run()
    qtbot.waitUntil(lambda: not (widget.compiling.busy or widget.background.busy), timeout=180_000)
    assert threads == {threading.main_thread()}


def test_a_dropped_file_opens_and_its_mode_is_shown_before_run(widget, qtbot, tilted, tmp_path):
    files = QMimeData()
    files.setUrls([QUrl.fromLocalFile(str(path)) for path in (tilted[0], tmp_path / "gone.nii")])
    rest = (
        Qt.DropAction.CopyAction,
        files,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )
    for event in (QDragEnterEvent(QPoint(5, 5), *rest), QDropEvent(QPointF(5, 5), *rest)):
        QApplication.sendEvent(widget, event)
    reason = nq.choose_mode(tilted[0]).reason
    qtbot.waitUntil(lambda: widget.mode.message.text() == reason, timeout=60_000)
    assert widget.inputs.image.value.name == "scan"
    assert "gone.nii" in widget.opener.background.message.text()
