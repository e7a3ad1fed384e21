"""The study's page in headless Chromium. QUORUM_BROWSER may name another program, like Chrome."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest
from support.studies import QUICK, quick_pictures, tiny_scan

import napari_quorum as nq
from napari_quorum.charts.sheet_layout import VIEWS, SheetLayout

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


# The first visit taps a slice and reloads the page. The second one reports which pixels of the
# sheet each tile shows, and what a tablet would cut off.
TAPPER = """<script>
window.addEventListener("load", () => {
  if (!location.search) {
    document.querySelector(".tiles img").click();
    location.reload();
    return;
  }
  const all = selector => [...document.querySelectorAll(selector)];
  const tiles = all(".tiles span").map(tile => {
    const [own, sheet] = [tile, tile.firstChild].map(one => one.getBoundingClientRect());
    const scale = tile.firstChild.naturalWidth / sheet.width;
    return [own.x - sheet.x, own.y - sheet.y, own.width, own.height].map(px => px * scale);
  });
  const right = query => Math.max(...all(query).map(one => one.getBoundingClientRect().right));
  document.title = JSON.stringify({
    tiles,
    chosen: document.querySelector("#views :checked").value,
    legend: all(".legend span").filter(one => getComputedStyle(one).visibility === "visible")
      .map(one => one.textContent),
    cutOff: right(".tiles span, td.flag") - right(".scroll"),
  });
});
</script>"""


def title_in_browser(browser, page, profile, *more_options):
    options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={profile}"]
    options += ["--disable-background-networking", "--disable-component-update"]
    options += ["--disable-quic", "--disable-sync", "--dump-dom", "--virtual-time-budget=2000"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root without this
    line = [browser, *options, *more_options, page.as_uri()]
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


def test_a_tap_switches_the_slices_and_a_tablet_cuts_nothing(find_program, command, tmp_path, out):
    browser = find_program(os.environ.get("QUORUM_BROWSER") or "chromium")
    scan, broken = tiny_scan(tmp_path / "a.nii", 0), tmp_path / f"{'long' * 30}.nii"
    broken.write_bytes(b"no scan")
    command("segment", scan, broken, "-o", out, *QUICK, status=1)
    page = out / "index.html"
    page.write_text(page.read_text("utf-8") + TAPPER, "utf-8")

    seen = json.loads(
        title_in_browser(browser, page, tmp_path / "profile", "--window-size=768,1024")
    )
    assert seen["chosen"] == "labels"
    assert seen["legend"] == ["class 1", "class 2", "class 3", "Edge of the mask"]
    assert seen["cutOff"] <= 1
    layout = SheetLayout.read(out / "a/slices.jpg")
    band = VIEWS.index("labels") * layout.tops[-1]
    expected = [
        (i * row.width, band + top, row.width, row.height)
        for row, top in zip(layout.rows, layout.tops, strict=False)
        for i in range(row.number)
    ]
    np.testing.assert_allclose(seen["tiles"], expected, atol=0.5)


def test_a_large_study_prints_every_scan(find_program, command, tmp_path, out):
    browser = find_program(os.environ.get("QUORUM_BROWSER") or "chromium")
    with quick_pictures():
        command("segment", tiny_scan(tmp_path / "a.nii", 0), "-o", out, *QUICK)
    for i in range(60):
        # A PDF holds equal images only once, so each copy gets an ending of its own.
        with (shutil.copytree(out / "a", out / f"copy{i}") / "slices.jpg").open("ab") as file:
            file.write(bytes(i + 1))
    nq.Study(out).judge("a", "pass")
    pdf = tmp_path / "study.pdf"
    title_in_browser(browser, out / "index.html", tmp_path / "profile", f"--print-to-pdf={pdf}")
    assert pdf.read_bytes().count(b"/Subtype /Image") == 61
