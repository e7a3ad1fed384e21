"""Joining a table of participants, and the short table of volumes."""

import csv

import pytest
from support.studies import QUICK, quick_pictures, tiny_scan

import napari_quorum as nq
from napari_quorum.cohort.flags import FACTS
from napari_quorum.cohort.participants import Participant, match_scans, read_participants
from napari_quorum.cohort.volumes import volume_rows

PLAIN = "participant_id,age,site,z\nsub-01,71.5,Zürich,-1\nsub-02,n/a,007,2\n"
SEMICOLONS = PLAIN.replace(",", ";").replace("71.5", "71,5")
FACTS_OF_PLAIN = [{"age": 71.5, "site": "Zürich", "z": -1}, {"age": None, "site": "007", "z": 2}]


@pytest.fixture(autouse=True)
def _quick_pictures():
    with quick_pictures():
        yield


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "people.csv").write_bytes(text.encode(encoding))
        return read_participants(path)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + SEMICOLONS, "cp1252"),
        ("My study, 2026\n".replace(",", "") + "\n" + PLAIN.replace(",", " , ") + ",,,\n", "utf-8"),
        (PLAIN.replace("z\n", "z\n,years,,SD\n").replace("n/a", "#DIV/0!"), "utf-8"),
        (",At the scan,,Tests\n" + PLAIN, "utf-8"),
        (PLAIN.replace("71.5", '"71,5"').replace("\n", ",\r"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    rows = read(text, encoding)
    assert [row.id for row in rows] == ["sub-01", "sub-02"]
    assert [row.facts for row in rows] == FACTS_OF_PLAIN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "01,30,x,1\n", "two different rows for 01"),
        ("id,age,age\n1,2,3\n", "two columns 'age'"),
        ("id,age\n1,71,5\n", "row of 1 has more cells"),
        ("", "needs a header"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_a_group_called_patient_is_not_taken_for_the_header(read):
    assert read("code,group\n1,patient\n2,control\n")[0] == ("1", "", {"group": "patient"})


def test_a_comma_that_may_part_thousands_is_not_guessed(read):
    assert read('id,weight\n1,"1,234"\n')[0].facts == {"weight": "1,234"}


@pytest.mark.parametrize(
    ("ids", "scans", "expected"),
    [
        (["1", "2"], ["sub-01_T1w", "sub-010_T1w", "sub-01a_T1w"], ["1", None, None]),
        (["sub-1", "sub-01"], ["sub-01_T1w", "sub-1_T1w"], ["sub-01", "sub-1"]),
        (["1"], ["sub-01_T1w", "sub-1_T1w"], [None, "1"]),
        (["IXI013-HH-T1", "ixi14"], ["IXI013-HH_T1", "IXI014-Guys_T1"], ["IXI013-HH-T1", "ixi14"]),
        (["01", "01 2"], ["sub-01_ses-01_T1w", "sub-01_ses-02_T1w"], ["01", "01 2"]),
    ],
)
def test_a_scan_gets_the_row_that_its_name_starts_with(ids, scans, expected):
    found = match_scans([Participant(*id.partition(" ")[::2], {}) for id in ids], scans)
    assert [scan in found and str(found[scan]) for scan in scans] == [e or False for e in expected]


def test_an_id_that_fits_two_people_is_refused():
    with pytest.raises(ValueError, match="fits both 001 and 01"):
        match_scans([Participant("1", "", {})], ["sub-01_T1w", "sub-001_T1w"])


def short_table(out):
    with (out / "volumes.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["scan"]: row for row in csv.DictReader(file)}


def test_a_bids_app_joins_its_participants_and_a_verdict_keeps_them(command, out, table, tmp_path):
    for i in (1, 2):
        tiny_scan(tmp_path / f"bids/sub-0{i}/anat/sub-0{i}_T1w.nii", i)
    people = "participant_id\tage\tcomment\nsub-01\t70\t=1+1\nsub-02\t60\tok\nsub-03\t50\tSECRET\n"
    (tmp_path / "bids/participants.tsv").write_text(people)
    start = tmp_path / "bids", out, "participant"
    assert "match no scan" not in command(*start, "--participant_label", "01", *QUICK)
    assert "participants.tsv match no scan: sub-03." in command(*start, *QUICK)
    study = nq.Study(out)
    study.judge("sub-01_T1w", "pass", "looks fine")
    for row in (table()["sub-01_T1w"], short := short_table(out)["sub-01_T1w"]):
        assert (row["age"], row["participant comment"], row["verdict"]) == ("70", "'=1+1", "pass")
    assert (short["subject"], table()["sub-01_T1w"]["comment"]) == ("sub-01", "looks fine")
    assert not [file for file in out.glob("*.*") if b"SECRET" in file.read_bytes()]


def test_a_bad_table_stops_the_command_before_it_writes(command, out, tmp_path):
    (people := tmp_path / "people.csv").write_text("id,age\na,1\na,2\n")
    scan = tiny_scan(tmp_path / "a.nii", 0)
    assert "two different rows" in command("segment", scan, "-o", out, "--table", people, status=1)
    assert not out.exists()


def test_a_bad_table_of_a_bids_root_is_named_and_the_scans_go_on(command, out, tmp_path):
    tiny_scan(tmp_path / "bids/sub-01/anat/sub-01_T1w.nii", 0)
    (tmp_path / "bids/participants.tsv").write_text("participant_id\tage\nsub-01\t1\nsub-01\t2\n")
    assert "two different rows" in command("segment", tmp_path / "bids", "-o", out, *QUICK)
    assert "age" not in short_table(out)["sub-01_T1w"]


def test_a_users_file_with_the_short_tables_name_stays(command, out, tmp_path):
    out.mkdir()
    (out / "volumes.csv").write_text("mine")
    command("segment", tiny_scan(tmp_path / "a.nii", 0), "-o", out, *QUICK)
    assert (out / "volumes.csv").read_text() == "mine"


def scan_row(name, left, right, **others):
    volumes = {"Left-Hippocampus mL": left, "Right-Hippocampus mL": right, "intracranial mL": 1400}
    return (
        {"scan": name, "status": "done", "N": 1, "flags": [], "contrast": "T1"} | volumes | others
    )


def test_the_short_table_sums_the_sides_and_follows_each_subject():
    rows = [
        scan_row("sub-1_ses-10_T1w", 3, 3.3),
        scan_row("sub-1_ses-2_run-1_T1w", 3, 3.9),
        scan_row("sub-1_ses-2_run-2_T1w", 3, 4.1),
        scan_row("sub-1_ses-1_T1w", 1, 1, verdict="fail"),
        scan_row("sub-1_ses-11_FLAIR", 4, 4, contrast="FLAIR"),
        scan_row("sub-2_ses-pre_T1w", 4, 4, stripped=True, **{FACTS: {"Age": 60}}),
        scan_row("sub-2_ses-post_T1w", None, None, **{"Hippocampus mL": 6, FACTS: {"Age": 62}}),
    ]
    table = {row["scan"]: row for row in volume_rows(rows)}
    later, _, _, failed, flair, before, after = (table[row["scan"]] for row in rows)
    figures = [later[f"hippocampus {end}"] for end in ("mL", "% of ICV", "asymmetry %", "change %")]
    assert figures == pytest.approx([6.3, 0.45, -9.524, -10], abs=1e-3)
    assert (later["subject"], later["session"], later["change since"]) == (
        "sub-1",
        "ses-10",
        "ses-2",
    )
    assert not any("change since" in row for row in (failed, flair, before))
    assert before["hippocampus % of ICV"] is None
    assert (after["hippocampus change %"], "hippocampus asymmetry %" in after) == (-25, False)
