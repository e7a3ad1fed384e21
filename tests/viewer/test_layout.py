"""The viewer's imports point one way."""

import grimp

VIEWER = "napari_quorum.viewer"
LAYERS = [
    "api",
    "dock",
    "widgets",
    "opening",
    "review | reader",
    "workspace",
    "view",
    "scene",
    "state",
]


def test_no_import_points_up_or_round_even_for_typing():
    graph = grimp.build_graph("napari_quorum", include_external_packages=True, cache_dir=None)
    assert not graph.find_illegal_dependencies_for_layers(LAYERS, containers={VIEWER})
    for module in graph.find_descendants(VIEWER):
        imported = graph.find_modules_directly_imported_by(module)
        assert not imported & graph.find_downstream_modules(module), module
        part = module.split(".")[2]
        if part not in ("dock", "widgets"):
            assert not imported & {"qtpy", "magicgui", "superqt"}, module
        assert part != "state" or "napari" not in imported, module
