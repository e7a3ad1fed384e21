import re
import weakref
from html.parser import HTMLParser
from importlib.metadata import version
from urllib.parse import unquote

import numpy as np
import pytest
from support.studies import quick_pictures, tiny_scan

import napari_quorum as nq
from napari_quorum.cohort.flags import FACTS
from napari_quorum.cohort.folders import PROGRAM
from napari_quorum.cohort.jobs import plan_jobs
from napari_quorum.cohort.page import render_page
from napari_quorum.cohort.rows import PICTURE, rank_rows
from napari_quorum.cohort.run import run_cohort
from napari_quorum.results.volumes import RANGE_NOTE
from napari_quorum.store import save as store

NAMES = list("abcd")


@pytest.fixture
def jobs(tmp_path):
    with quick_pictures():
        yield plan_jobs([tiny_scan(tmp_path / f"{name}.nii", i) for i, name in enumerate(NAMES)])


def test_an_interrupted_study_resumes(jobs, out, table):
    def interrupt(outcome):
        if outcome.name == NAMES[1]:
            raise KeyboardInterrupt

    study = jobs, out, nq.Settings(members=["fcm"])
    with pytest.raises(KeyboardInterrupt):
        run_cohort(*study, on_outcome=interrupt)
    assert list(table()) == NAMES[:2]
    assert not list(out.glob(".*"))  # no scan stays locked
    assert [outcome.status for outcome in run_cohort(*study)] == ["skipped"] * 2 + ["done"] * 2


def test_a_failed_save_stops_no_other_and_results_do_not_pile_up(jobs, out, monkeypatch):
    held, alive, save = [], [], store.save_result

    def watched(result, folder, **options):
        held.append(weakref.ref(result))
        alive.append(sum(one() is not None for one in held))
        if folder.name == NAMES[1]:
            raise OSError("The disk is full.")
        return save(result, folder, **options)

    monkeypatch.setattr(store, "save_result", watched)
    outcomes = run_cohort(jobs, out, nq.Settings(members=["fcm"]))
    assert [outcome.status for outcome in outcomes] == ["done", "failed", "done", "done"]
    assert max(alive) <= 2


def ranked(tmp_path, **ratios):
    usual = {f"s{i}": 0.02 + i / 10_000 for i in range(99)}
    results = {
        name: {"N": 9, "UDR": ratio, PICTURE: tmp_path / name / "report.png"}
        for name, ratio in (usual | ratios).items()
    }
    return rank_rows(tmp_path, results)


@pytest.mark.parametrize("value", [0, 1e-300, 0.3, 1e17])
def test_figures_that_differ_by_rounding_alone_have_a_page(value, tmp_path):
    results = {"a": {"N": 9, "SNR": value}, "b": {"N": 9, "SNR": np.nextafter(value, np.inf)}}
    bars = re.findall(
        r": (\d), with 0 flagged", render_page(rank_rows(tmp_path, results), tmp_path)
    )
    assert sum(map(int, bars)) == 2


def test_the_page_explains_the_range_of_a_volume(tmp_path):
    assert RANGE_NOTE in "".join(Page(render_page(ranked(tmp_path), tmp_path)).words)


def test_scans_are_compared_with_their_own_kind(tmp_path):
    def rows(start, count, **figures):
        usual = {"N": 9, "mode": "brain", "contrast": "T1", "voxel mm": 1, "noise": 0.1}
        return {f"{start}{i}": usual | figures for i in range(count)}

    results = rows("usual", 9) | rows("coarse", 4, **{"voxel mm": 2, "noise": 0.2})
    results |= rows("noisy", 3, noise=0.2) | rows("t2", 1, contrast="T2", noise=0.2)
    results |= rows("plain", 1, mode="plain", contrast=None)
    results |= {f"sub-1_{s}": results["t20"] for s in ("T1w", "T2w")}
    flags = {row["scan"]: " ".join(row["flags"]) for row in rank_rows(tmp_path, results)}
    assert set(filter(flags.get, flags)) == {
        "noisy0",
        "noisy1",
        "noisy2",
        "t20",
        "plain0",
        "sub-1_T1w",
    }
    assert flags["noisy0"] == "The scan is noisy: noise is 20.0%, and the study's median is 10.0%."
    quiet = rows("quiet", 9, noise=0.03) | rows("harmless", 1, noise=0.12)
    assert not any(row["flags"] for row in rank_rows(tmp_path, quiet))


def test_what_is_usual_depends_on_the_age(tmp_path):
    def flags(with_ages):
        shares = {f"s{age}": (age, 0.92 - (age - 20) / 400) for age in range(20, 80, 2)}
        shares |= {"old": (95, 0.73), "young": (22, 0.78), "code": (999, 0.7), "none": (None, 0.85)}
        results = {
            name: {"N": 9, "brain share": share, FACTS: {"Age": age} if with_ages else {}}
            for name, (age, share) in shares.items()
        }
        return {row["scan"]: row["flags"] for row in rank_rows(tmp_path, results) if row["flags"]}

    assert "young" not in flags(with_ages=False)
    (name, (sentence,)), *others = flags(with_ages=True).items()
    assert (name, others) == ("young", [])
    assert sentence.endswith("is 78%, and the study's median at this age is 91%.")


def test_a_participants_column_with_a_volumes_unit_is_not_plotted_as_a_volume(tmp_path):
    results = {"a": {"N": 9, "GM mL": 700.0, FACTS: {"dose mL": "<5"}}}
    page = render_page(rank_rows(tmp_path, results), tmp_path)
    assert re.findall('<option value="(.*?)"', page) == ["GM mL", "dose mL"]


def test_the_methods_paragraph_says_what_was_run_on_how_many_scans(jobs, out):
    run_cohort(jobs[:3], out, nq.Settings(members=["fcm", nq.SFCM(q=2)], rule="staple"))
    run_cohort(jobs[3:], out, nq.Settings(members=["fcm"], bias_correction=False))
    nq.Study(out).judge("a", "fail")
    words = Page((out / "index.html").read_text("utf-8")).words
    most, other = (text for text in words if text.startswith("We segmented"))
    assert most.startswith(f"We segmented 3 scans with napari-quorum {version(PROGRAM)}.")
    assert all(part in most for part in ("q = 2", "STAPLE", "was on", "0 passed and 1 failed"))
    assert all(part in other for part in ("1 scan ", "majority rule", "was off"))
    references = [text.split()[0] for text in words if re.search(r"\(\d{4}\)\. ", text)]
    assert references == ["Al-Taie", "Warfield"]


def test_the_outlier_is_flagged_and_ranked_first(tmp_path):
    rows = ranked(tmp_path, odd=0.09, good=0.001)
    assert [row["scan"] for row in rows if row["flags"]] == ["odd"]
    assert [row["scan"] for row in rows[:2]] == ["odd", "s98"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.words = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)


@pytest.mark.parametrize(
    "name", ['"><script>alert(1)<é', "javascript:a#b?c%41", "{{ 7 * 7 }}&amp;"]
)
def test_names_stay_text_and_nothing_is_fetched(name, tmp_path):
    page = Page(render_page(ranked(tmp_path, **{name: 0.09}), tmp_path))
    assert name in page.words
    assert page.tags == Page(render_page(ranked(tmp_path, plain=0.09), tmp_path)).tags
    assert all(
        re.fullmatch(r"#.*|(metrics|volumes).csv|\./[^/#?]+/report.png", link)
        for link in page.links
    )
    assert unquote(next(link for link in page.links if "png" in link)) == f"./{name}/report.png"


def test_links_go_by_name_whatever_the_rank(tmp_path):
    for ratio in (0.09, 0.001):
        page = render_page(ranked(tmp_path, **{"a b": ratio}), tmp_path)
        assert '<a href="#name-a%20b">a b</a>' in page
        assert re.search(r'<section id="name-a%20b"><h3>.*?</span> a b\n', page)
