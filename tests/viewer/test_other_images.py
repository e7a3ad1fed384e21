"""An image that is no brain: its words, its voxel size, its units, its objects and its files."""

import re

import numpy as np
import pytest
import tifffile
from qtpy.QtWidgets import QAbstractButton, QComboBox, QLabel
from scipy import ndimage
from skimage import measure

import napari_quorum as nq

BRAIN_WORDS = re.compile(r"brain|lesion|anatom|axial|coronal|sagittal|structure|\bmL\b", re.I)
CENTERS = (10, 14, 14), (10, 14, 40), (12, 38, 28)


@pytest.fixture(scope="module")
def cells():
    seeds = np.ones((22, 52, 54), bool)
    seeds[*np.transpose(CENTERS)] = False
    return ndimage.distance_transform_edt(seeds) < 7


@pytest.fixture(scope="module")
def stack(cells, tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "cells.tif"
    noise = np.random.default_rng(0).normal(0, 6, cells.shape)
    tifffile.imwrite(path, (100 + 200 * cells + noise).astype(np.uint16))
    return path


def words_in(widget):
    texts = [w.text() for w in widget.findChildren(QLabel) if w.isVisibleTo(widget)]
    texts += [w.text() for w in widget.findChildren(QAbstractButton) if w.isVisibleTo(widget)]
    boxes = [box for box in widget.findChildren(QComboBox) if box.isVisibleTo(widget)]
    return " ".join([*texts, *(box.itemText(i) for box in boxes for i in range(box.count()))])


def test_a_stack_gets_its_own_words_units_and_files(user, stack, cells, out):
    user.viewer.open(stack, plugin="napari-quorum")
    widget = user.open("Run")
    widget.form.basic["n_classes"].value = 2
    field = widget.inputs.voxel_size
    for wrong in ("1 2", "0", "wide"):
        field.sizes.value = wrong
        user.click(widget.run_button)
        assert "as one or 3 numbers above 0" in widget.background.message.text()
    field.sizes.value = "0,5 0.2, 0.2"
    user.run(["fcm", "sfcm"])
    view, dock = widget.workspace.current, user.dock
    assert view.result.grid.spacing == pytest.approx((5e-4, 2e-4, 2e-4))
    assert f"class 2: {cells.sum() * 0.02:.1f} µm³" in dock.headline.text()
    for title in ("Review", "Summary", "Members", "Compare"):
        dock.tabs.setCurrentWidget(dock.page(title))
        user.wait()
        assert not BRAIN_WORDS.findall(words_in(dock) + words_in(widget))

    # This is what napari's measuring plugins do with a layer.
    layer = view.layers["consensus"]
    objects = measure.regionprops(measure.label(layer.data, background=1), spacing=layer.scale)
    assert [each.area for each in objects] == pytest.approx([cells.sum() * 0.02 / 3] * 3)

    view.show("3-D")
    voxels = view.layers["3-D"].data[0] / layer.scale
    distances = np.linalg.norm(voxels[:, None] - CENTERS, axis=2)
    assert set(distances.argmin(axis=1)) == {0, 1, 2}
    assert distances.min(axis=1) == pytest.approx(7, abs=1)

    view.save(out, tiff=True)
    np.testing.assert_array_equal(tifffile.imread(out / "labels.ome.tif"), 1 + cells)
    assert nq.load(out / "labels.ome.tif").spacing == pytest.approx(view.result.grid.spacing)
