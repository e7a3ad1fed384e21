"""The manual agrees with the code, and its examples run.

`mkdocs build --strict` checks the links inside docs/. The links that lead there are checked here.
"""

import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_quorum as nq
from napari_quorum.anatomy.parcels import lobe_names, parcel_table
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.cli import main
from napari_quorum.engine.members import BRAIN_DEFAULTS, BRAIN_MEMBERS
from napari_quorum.io.write import write_image
from napari_quorum.parameters import values_of

ROOT = Path(__file__).parents[2]
PAGES_OUTSIDE_THE_SITE = [*ROOT.glob("*.md"), *ROOT.glob("tools/*/*.md")]
# Other tests run scripting.md and own-classifier.md.
PAGES_WITH_EXAMPLES = [
    "classifiers.md",
    "correcting.md",
    "ensembles.md",
    "evaluation.md",
    "large-volumes.md",
    "mni.md",
    "other-images.md",
    "samples.md",
    "saved-runs.md",
    "segmenting.md",
    "studies.md",
]


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", PAGES_OUTSIDE_THE_SITE, ids=lambda page: page.relative_to(ROOT).as_posix()
)
def test_every_link_leads_to_its_page_and_heading(page):
    for link in re.findall(r"\]\((?!https:)(.*?)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("name", nq.__all__)
def test_a_public_name_is_in_the_api_reference_and_gives_its_parameters(name):
    assert f"::: napari_quorum.{name}\n" in read("api.md")
    if inspect.isfunction(value := getattr(nq, name)):
        for parameter in inspect.signature(value).parameters:
            assert re.search(rf"\b{parameter}\b", value.__doc__), parameter


def test_every_member_that_the_api_reference_lists_exists():
    # The site's build leaves out an unknown member without a warning.
    lists = re.findall(r"^::: (\S+)\n(?:    .*\n)*? +members: \[([^]]*)\]", read("api.md"), re.M)
    assert "napari_quorum.Result" in dict(lists)
    for path, members in lists:
        owner = pkgutil.resolve_name(path)
        known = {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}
        assert set(re.findall(r"\w+", members)) <= known, path


def test_the_table_of_assumptions_has_the_members_defaults():
    page = read("classifiers.md")
    columns = "gain", "smoothing", "anatomy", "warp", "prior_weight", "deep_weight"
    rows = {f"`{name}`": each for name, each in BRAIN_MEMBERS.items()} | {"Others": BRAIN_DEFAULTS}
    for name, assumptions in rows.items():
        shared = values_of(assumptions)
        own = [shared.pop(column) for column in columns]
        cells = [value if isinstance(value, str) else f"{value:g}" for value in own]
        assert f"| {' | '.join([name, *cells])} |" in page
        assert ", ".join(f"{key}={value!r}" for key, value in shared.items()) in page


def test_the_table_of_structures_has_the_codes_of_the_atlas():
    for codes, structure in KINDS.values():
        assert f"`{structure.name}` {', '.join(map(str, codes))}" in read("segmenting.md")


def test_the_table_of_parcels_has_their_codes_and_lobes():
    for code, parcel in parcel_table(sides_known=False).items():
        lobe, entry = lobe_names(sides_known=False)[code], f"`{parcel.name[4:]}` {code % 1000}"
        assert re.search(rf"^\| `{lobe}` .*{entry}\b", read("mni.md"), re.M)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """A folder with the files that the examples name, made from the built-in brain."""
    folder = tmp_path_factory.mktemp("examples")
    image, truth, _ = nq.samples.brain(3)
    tissues = truth.data
    lesions = np.zeros_like(tissues)
    lesions[24:26, 40:42, 36:38] = 1
    t2 = np.float32([0, 1, 0.55, 0.4])[tissues]
    arrays = {
        "head.nii.gz": image.data,
        "bids/sub-01/anat/sub-01_T1w.nii.gz": image.data,
        "block.ome.zarr": image.data,
        "t2.nii.gz": nq.samples.add_rician_noise(t2, 0.02, mask=tissues > 0),
        "lesions.nii.gz": lesions,
        "fast.nii.gz": tissues,
        "atropos.nii.gz": np.uint8([0, 3, 1, 2])[tissues],
        **{f"c{label}.nii.gz": np.float32(tissues == label) for label in (1, 2, 3)},
    }
    (folder / "bids/sub-01/anat").mkdir(parents=True)
    (folder / "bids/dataset_description.json").write_text('{"Name": "Example"}')
    for name, array in arrays.items():
        write_image(folder / name, array, image.grid)
    for name, array in {"T1.mgz": image.data, "aseg.mgz": nq.segment(image).structures}.items():
        nib.save(nib.MGHImage(array, image.affine), folder / name)
    return folder


@pytest.mark.parametrize("name", PAGES_WITH_EXAMPLES)
def test_the_python_examples_of_a_page_run(name, example_files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "work"))
    if name == "studies.md":
        assert main(["segment", "bids", "-o", "out", "--quiet"]) == 0
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", read(name), re.S):
        exec(example, names)
    assert capsys.readouterr().out or any(Path("out").glob("*/run.json"))
