"""The manual and the docstrings against the code."""

import inspect
import re
from pathlib import Path

import pytest

import napari_quorum as nq
from napari_quorum.parameters import parameters_of

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize("name", nq.__all__)
def test_a_public_name_is_in_the_reference_and_gives_its_parameters(name):
    assert f"`{name}`" in PAGES[ROOT / "docs" / "reference.md"]
    value, parameters = getattr(nq, name), []
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters
    elif hasattr(value, "__dataclass_fields__") and value is not nq.Classifier:
        parameters = parameters_of(value)
    assert [each for each in parameters if not re.search(rf"\b{each}\b", value.__doc__)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"
