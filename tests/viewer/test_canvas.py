"""Rendered pixels."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QOpenGLWidget
from scipy import ndimage

import napari_quorum as nq
from napari_quorum.charts import palette
from napari_quorum.viewer.scene import colormaps

PLUGIN = "napari-quorum"


def is_red(colors):
    return (colors[..., 0] > 240) & (colors[..., 2] < 15)


def is_blue(colors):
    return colors[..., 2] > colors[..., 0] + 80


def test_the_patients_left_is_drawn_under_the_l(user, tmp_path):
    head = np.random.default_rng(0).uniform(90, 110, (20, 20, 20)).astype(np.float32)
    head[:5, 12:, 12:] = 300  # left, anterior and superior in RAS
    stage = user.open("Run").workspace.canvas
    for codes in ("RAS", "LPS", "PIR"):
        order = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes))
        nib.save(nib.Nifti1Image(head, np.eye(4)).as_reoriented(order), tmp_path / "head.nii.gz")
        user.viewer.layers.clear()
        user.viewer.open(tmp_path / "head.nii.gz", plugin=PLUGIN)
        user.viewer.dims.point = (-15, -15, -2)
        for plane, sides in {"axial": "RL", "coronal": "RL", "sagittal": "AP"}.items():
            stage.show_plane(plane)
            grey = user.pixels()[..., 0]
            row, column = np.median(np.argwhere(grey > 150), axis=0) / grey.shape
            marks = [
                user.viewer.canvas.overlays[f"quorum_{side}"].text for side in ("left", "right")
            ]
            assert "".join(marks) == sides
            assert row < 0.4
            assert column < 0.4 if plane == "sagittal" else column > 0.7


def test_the_colours_change_exactly_at_theta(user):
    layer = user.viewer.add_image(np.zeros((1, 6), np.float32), **colormaps.continuous(0.5, True))
    for theta in (0.05, 0.3507, 0.4426, 0.7015, 0.999):
        layer.data = np.array([[0, 1e-3, theta - 1e-4, theta, theta + 1e-4, 1]], np.float32)
        colormaps.recolor(layer, theta, anatomy=True)
        none, least, below, at, above, most = user.color_at(*((0, i) for i in range(6)))
        assert not none.any()
        assert is_blue(np.array([least, below])).all()
        assert least.sum() < below.sum()
        assert is_red(np.array([at, above, most])).all()
        assert at[1] < 10 or theta > 0.99
        assert most[1] > 245 or theta > 0.99


@pytest.fixture
def stripes(user):
    """Columns with 0, 1 and 3 dissenters of 8, over a grey anatomy."""
    votes = np.ones((8, 6, 6, 4), np.uint8)
    votes[:1, :, :, 1], votes[:3, :, :, 2], votes[..., 3] = 2, 2, 3
    user.viewer.add_image(np.ones(votes.shape[1:]), contrast_limits=(0, 2))
    return nq.show(nq.combine(list(votes), align=False), user.viewer)


def test_the_controls_recolour_the_maps(user, stripes):
    controls, columns = user.dock.controls, [(2, 3, i) for i in range(3)]
    for shown in ("regions", "diversity"):
        controls.shown.value, controls.threshold.value = shown, 0.5
        same, one, three = user.color_at(*columns)
        assert (same.tolist(), is_blue(one), is_red(three)) == ([128] * 3, True, True)
        controls.threshold.value = 0.7
        assert is_blue(user.color_at(*columns)[1:]).all()
        assert "0.0% unhealthy" in user.dock.headline.text()
        controls.threshold.value = 0.3
        controls.anatomy.native.click()
        same, one, three = user.color_at(*columns)
        assert (same.any(), is_red(one), is_red(three)) == (False, True, True)
        controls.anatomy.native.click()
    stripes.layers["diversity"].contrast_limits, stripes.layers["diversity"].gamma = (0, 9), 2
    assert is_red(user.color_at(*columns)[1])


def test_a_class_has_one_colour_in_every_layer(user, stripes, qtbot):
    def classes_on_screen():
        colors = user.color_at(*((2, 3, i) for i in range(4))) / 255
        expected = [0.7 * palette.rgba(c)[:3] + 0.3 * 0.5 for c in palette.CLASS_COLORS[:3]]
        distances = np.abs(colors[:, None] - expected).max(axis=-1)
        assert distances.min(axis=1).max() < 0.02
        return (distances.argmin(axis=1) + 1).tolist()

    user.dock.controls.shown.value = "consensus"
    assert classes_on_screen() == [1, 1, 1, 3]
    user.click(user.dock.controls.next)
    assert classes_on_screen() == [1, 2, 2, 3]
    qtbot.keyClick(user.dock.window(), ".")
    assert classes_on_screen() == [1, 1, 2, 3]


def test_the_grid_draws_a_cell_for_each_member(user, stripes):
    user.click(user.dock.controls.grid)
    pixels = user.pixels()[:-40]  # without the legend
    is_cream = (np.abs(pixels - 255 * palette.rgba(palette.CLASS_COLORS[2])[:3]) < 80).all(axis=-1)
    assert ndimage.label(ndimage.binary_erosion(is_cream, iterations=6))[1] == 9


def test_3d_shows_red_inside_grey_and_no_false_blue(user):
    votes = np.zeros((8, 24, 24, 24), np.uint8)
    votes[:, 2:22, 2:22, 2:22] = 1
    votes[0, 6:18, 6:18, 6:18], votes[:4, 9:15, 9:15, 9:15], votes[:, 2] = 2, 2, 3
    view = nq.show(nq.combine(list(votes), align=False), user.viewer)
    user.click(user.dock.controls.volume)
    pixels = user.pixels()[200:-100, 100:-100]
    is_grey = (np.ptp(pixels, axis=-1) < 3) & (pixels[..., 0] > 20)
    assert is_grey.sum() > is_red(pixels).sum() > 1000
    assert not is_blue(pixels).any()
    true_color = 255 * palette.diversity_colors(
        view.result.diversity[12, 12, 12:13], view.result.theta
    )
    np.testing.assert_allclose(np.median(pixels[is_red(pixels)], axis=0), true_color[0, :3], atol=3)
    user.click(user.dock.controls.planes["coronal"])
    assert (user.viewer.dims.ndisplay, view.showing) == (2, "diversity")


def test_the_mouse_probes_and_paints_where_it_points(user, qtbot, tilted):
    user.viewer.open(tilted[0], plugin=PLUGIN)
    widget = user.run(["fcm"])
    canvas = user.dock.window().findChild(QOpenGLWidget)
    view, camera, voxel = widget.workspace.current, user.viewer.scene.camera, (9, 11, 19)
    user.viewer.dims.point = position = view.layers.placement.position_of(voxel)
    down, right = camera.zoom * (position[1:] - camera.center[1:])
    spot = canvas.rect().center() + QPoint(round(right), round(down))
    widget.inputs.add_strokes()
    strokes = widget.inputs.strokes.value
    strokes.brush_size = 1
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=spot)
    assert np.argwhere(widget.inputs.read().strokes.data).tolist() == [list(voxel)]
    assert user.dock.readout.text.text().startswith("Voxel {}, {}, {}".format(*voxel))
