"""The parcels and the MNI coordinates in the viewer."""

import numpy as np
import pytest

import napari_quorum as nq
from napari_quorum.results.mni import MNI_FIT


@pytest.fixture
def brain():
    return nq.segment(nq.samples.brain(3).image, members=["mfcm", "frbs", "sfcm"])


def test_the_layer_is_made_on_request_and_follows_corrections(model, brain):
    view = nq.show(brain, model)
    assert not view.result.has(MNI_FIT)
    view.show("parcels")
    assert "precuneus" in dict(view.canvas.legend)
    voxel = tuple(np.argwhere(view.result.parcels == 1025)[100])
    view.move_crosshair(voxel)
    probe = view.probe(model.dims.point)
    assert (probe.parcel, probe.mni) == ("left precuneus", view.result.mni_at(voxel))
    view.correct(np.where(view.result.parcels == 1025, 3, 0))
    shown = view.layers.placement.from_layer(view.layers["parcels"].data)
    assert shown[voxel] == 0
    np.testing.assert_array_equal(shown, view.result.parcels)


def test_the_dock_gives_coordinates_and_volumes(user, brain):
    view = nq.show(brain, user.viewer)
    user.wait()
    x, y, z = map(round, view.tour[0].mni)
    assert user.dock.page("Review").hotspots.rows[0]["MNI"] == f"{x}, {y}, {z}"
    view.next_place()
    user.wait()
    assert f"MNI {x}, {y}, {z}" in user.dock.readout.text.text()
    user.dock.tabs.setCurrentWidget(page := user.dock.page("Summary"))
    page.cortex.expand(animate=False)
    user.wait()
    assert page.lobes.rows[0]["lobe"] == "left frontal"
    assert page.lobes.rows[0]["mL"] == view.result.lobe_volumes["Left-Frontal"].ml
    assert len(page.parcels.rows) == 62
