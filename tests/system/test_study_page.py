"""The study's page in headless Chromium. QUORUM_BROWSER may name another program, like Chrome."""

import json
import os
import re
import subprocess
from urllib.parse import unquote

import pytest
from support.studies import QUICK, tiny_scan

import napari_quorum as nq

# The first visit sorts and filters the table, and then reloads the page as the Back button would.
# The second visit reports what it shows, in the page's title.
USER = """<script>
window.addEventListener("load", () => {
  const [search, unjudged] = ["search", "open"].map(id => document.getElementById(id));
  if (!location.search) {
    document.querySelector("th").click();
    unjudged.click();
    search.value = "o";
    search.dispatchEvent(new Event("input"));
    location.reload();
    return;
  }
  const visible = selector => [...document.querySelectorAll(selector)].filter(one => !one.hidden);
  document.title = JSON.stringify({
    filters: [search.value, unjudged.checked],
    scans: visible("tbody tr").map(row => row.cells[1].textContent),
    imagesLoaded: visible("section").map(one => one.querySelector("img").naturalWidth !== 0),
  });
});
</script>"""


PLOTTER = """<script>
window.addEventListener("load", () => {
  const points = () => [...plot.querySelectorAll("a")].map(link => [
    document.getElementById(link.getAttribute("href").slice(1)).id,
    ...["cx", "cy"].map(key => +link.lastChild.getAttribute(key)),
  ]);
  const byAge = points();
  against.selectedIndex = 1;
  against.dispatchEvent(new Event("change"));
  const texts = [...plot.querySelectorAll("text")].map(one => encodeURIComponent(one.textContent));
  document.title = JSON.stringify({byAge, byGroup: points(), texts, measure: measure.value});
});
</script>"""


def title_in_browser(browser, page, profile):
    options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={profile}"]
    options += ["--disable-background-networking", "--disable-component-update"]
    options += ["--disable-quic", "--disable-sync", "--dump-dom", "--virtual-time-budget=2000"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root without this
    line = [browser, *options, page.as_uri()]
    done = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    return re.search("<title>(.*?)</title>", done.stdout)[1]


def test_the_table_sorts_and_filters_and_keeps_that_view(find_program, command, tmp_path, out):
    browser = find_program(os.environ.get("QUORUM_BROWSER") or "chromium")
    names = ["one", "two", "four", "six"]
    scans = [tiny_scan(tmp_path / f"{name}.nii", seed) for seed, name in enumerate(names)]
    command("segment", *scans, "-o", out, *QUICK)
    nq.Study(out).judge("four", "pass")
    page = out / "index.html"
    text = page.read_text("utf-8")
    page.write_text(text + USER, "utf-8")

    ranked = sorted(["one", "two"], key=lambda name: text.index(f">{name}</a>"))
    assert json.loads(title_in_browser(browser, page, tmp_path / "profile")) == {
        "filters": ["o", True],
        "scans": ranked[::-1],
        "imagesLoaded": [True, True],
    }


def test_the_plot_puts_each_scan_at_its_age_or_group(find_program, command, tmp_path, out, table):
    browser = find_program(os.environ.get("QUORUM_BROWSER") or "chromium")
    group = "</script><b>"
    people = tmp_path / "people.csv"
    people.write_text(f"id,group,age\na,{group},20\nb,x,30\nc,x,60\nd,x,n/a\n")
    scans = [tiny_scan(tmp_path / f"{name}.nii", seed) for seed, name in enumerate("abcd")]
    command("segment", *scans, "-o", out, "--table", people, *QUICK)
    page = out / "index.html"
    page.write_text(page.read_text("utf-8") + PLOTTER, "utf-8")

    seen = json.loads(title_in_browser(browser, page, tmp_path / "profile"))
    names, x, y = zip(*sorted(seen["byAge"]), strict=True)
    assert names == ("name-a", "name-b", "name-c")
    assert (x[2] - x[0]) / (x[1] - x[0]) == pytest.approx(4)
    assert seen["measure"] == "Class 1, mL"
    ml = [float(table()[name]["class 1 mL"]) for name in "abc"]
    assert sorted(range(3), key=y.__getitem__) == sorted(range(3), key=lambda i: -ml[i])
    assert len(seen["byGroup"]) == 4
    assert group in map(unquote, seen["texts"])
