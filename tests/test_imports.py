"""The architecture, as far as import statements show it."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import napari_quorum

PACKAGE = Path(napari_quorum.__file__).parent

# A part may import from the rows above its own.
LAYERS = [
    {"arrays", "jit", "parameters", "progress"},
    {"classifiers", "ensemble", "volume"},
    {"palette", "samples", "settings"},
    {"engine"},
    {"io", "points"},
    {"brain", "result"},
    {"analysis"},
    {"charts", "combining"},
    {"segmentation", "store"},
    {"cohort"},
    {"viewer"},
    {"cli"},
    {"__main__"},
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
CONVENIENCES = {("result", "analysis"), ("result", "store")}  # result.evaluate and result.save
GUI = {"magicgui", "napari", "PyQt6", "PySide6", "qtpy", "superqt", "vispy"}


def imports():
    """(the importing part, the imported name in pieces), also from inside functions."""
    for path in PACKAGE.rglob("*.py"):
        where = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = []
                if isinstance(node, ast.ImportFrom):
                    module = "." * node.level + (node.module or "")
                    prefix = resolve_name(module, ".".join(where[:-1])).split(".")
                yield from ((where[1], [*prefix, *alias.name.split(".")]) for alias in node.names)


def loaded_by(code, before=""):
    """The top-level packages that ``code`` adds to a new interpreter which has run ``before``."""
    script = (
        f"import sys\n{before}\nknown = set(sys.modules)\n{code}\nprint(*set(sys.modules) - known)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stdout.splitlines()[-1].split()}


def test_imports_point_one_way():
    own = [(part, name) for part, name in imports() if name[0] == "napari_quorum"]
    pairs = {(part, name[1]) for part, name in own if name[1:] and name[1] != "__version__"}
    assert {part for pair in pairs for part in pair} == set(RANK)
    upwards = {(a, b) for a, b in pairs if a != b and RANK[b] >= RANK[a]}
    assert upwards == CONVENIENCES


def test_only_the_viewer_knows_napari_and_qt():
    assert {part for part, name in imports() if name[0] in GUI} == {"viewer"}


def test_the_core_loads_no_napari_or_qt_through_other_libraries():
    loaded = loaded_by(
        "import importlib, pkgutil, napari_quorum as nq\n"
        "for module in pkgutil.walk_packages(nq.__path__, 'napari_quorum.'):\n"
        "    if module.name.split('.')[1] not in ('viewer', '__main__'):\n"
        "        importlib.import_module(module.name)"
    )
    assert "numba" in loaded
    assert not loaded & GUI


HELP = """
from napari_quorum.cli import main
sys.argv = ["napari-quorum", *{}, "--help"]
try:
    main()
except SystemExit as end:
    assert not end.code
"""


@pytest.mark.parametrize(
    "code",
    ["import napari_quorum", HELP.format([]), HELP.format(["segment"])],
    ids=["import", "help", "segment help"],
)
def test_starting_loads_nothing_heavy(code):
    loaded = loaded_by(code)
    assert "napari_quorum" in loaded
    assert not loaded & {"dask", "numba", *GUI}


def test_naparis_start_up_loads_neither_numba_nor_dask_on_our_account():
    loaded = loaded_by(
        "plugins.discover(); assert plugins.get_manifest('napari-quorum').contributions.widgets",
        before="import npe2; plugins = npe2.PluginManager.instance()",
    )
    assert not loaded & {"dask", "numba"}
