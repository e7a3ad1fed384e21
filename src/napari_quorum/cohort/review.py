"""Go through a study's results, worst first, and record what was found."""

from concurrent.futures import Future, ThreadPoolExecutor
from threading import RLock
from typing import Any, Literal, NamedTuple, TypeAlias

from napari_quorum.api.result import Result, load_result
from napari_quorum.cohort.derivatives import export
from napari_quorum.cohort.flags import Row
from napari_quorum.cohort.jobs import TABLE
from napari_quorum.cohort.ledger import FINGERPRINT, LEDGER, editing, review_of
from napari_quorum.cohort.rows import rank_rows, read_result
from napari_quorum.cohort.summary import check_summary, has_table, write_summary
from napari_quorum.core.volume import Volume
from napari_quorum.io.names import AnyPath, absolute
from napari_quorum.results.run import Run
from napari_quorum.store.maps import saved_anatomy
from napari_quorum.store.record import RECORD, open_record
from napari_quorum.store.save import save_result
from napari_quorum.store.scans import find_scan

Verdict: TypeAlias = Literal["pass", "fail", ""]
Loaded: TypeAlias = tuple[Result, Volume | None]


class Subject(NamedTuple):
    """One scan of a study."""

    name: str
    has_result: bool
    flags: tuple[str, ...]
    """What looks wrong, for the scan alone and beside the others."""
    error: str
    verdict: Verdict
    comment: str


def is_study(path: AnyPath) -> bool:
    """Whether ``path`` is the output folder of ``napari-quorum segment``."""
    return (absolute(path) / LEDGER).is_file() or has_table(absolute(path))


class Study:
    """The output folder of ``napari-quorum segment``. Its methods may be called from any thread.

    Parameters
    ----------
    folder
        The folder that holds ``metrics.csv``.
    """

    def __init__(self, folder: AnyPath) -> None:
        self.folder = absolute(folder)
        if not is_study(self.folder):
            raise FileNotFoundError(
                f"{self.folder} holds no study; give the folder that has its {TABLE}."
            )
        self._lock, self._reader = RLock(), ThreadPoolExecutor(1)
        self._read: dict[str, tuple[object, Row | None]] = {}
        self._seen: dict[str, object] = {}
        """The version of each result that was last loaded or saved here."""
        self._next: dict[tuple[str, object], Future[Loaded]] = {}
        self._rows = {row["scan"]: row for row in rank_rows(self.folder, self._results())}

    @property
    def subjects(self) -> list[Subject]:
        """Every scan, worst first. The order stays as it was when the study was opened."""
        return [self[name] for name in self._rows]

    def __getitem__(self, name: str) -> Subject:
        row = self._row(name)
        texts: list[Any] = [row.get(key) or "" for key in ("error", "verdict", "comment")]
        return Subject(name, "N" in row, tuple(row["flags"]), *texts)

    def load(self, name: str) -> Loaded:
        """A subject's result and scan. The next subject is read ahead.

        Where the scan is not found, as on another machine, the run's corrected image stands in.
        """
        if not (subject := self[name]).has_result:
            raise ValueError(f"{name} has no result. {subject.error}")
        self._seen[name] = self._version(name)
        ahead, self._next = self._next.get((name, self._seen[name])), {}
        loaded = ahead.result() if ahead else self._load(name)
        names = [subject.name for subject in self.subjects if subject.has_result]
        for following in names[names.index(name) + 1 :][:1]:
            key = following, self._version(following)
            self._next = {key: self._reader.submit(self._load, following)}
        return loaded

    def judge(self, name: str, verdict: Verdict | None = None, comment: str | None = None) -> None:
        """Record a verdict, a comment or both. None leaves one as it is, and "" clears it."""
        self._row(name)
        if verdict not in ("pass", "fail", "", None):
            raise ValueError(f"The verdict is {verdict!r}; use 'pass', 'fail', or '' for none.")
        given = {"verdict": verdict, "comment": comment}
        scan = (read_result(self.folder / name) or {}).get(FINGERPRINT)
        with editing(self.folder) as ledger:
            entry = ledger.setdefault(name, {})
            entry |= review_of(entry, scan) | {FINGERPRINT: scan}
            entry |= {key: value for key, value in given.items() if value is not None}
        self._publish()

    def save(self, name: str, result: Run) -> None:
        """Put a corrected result in the subject's place. A rerun of the study keeps it."""
        self._row(name)
        with open_record(folder := self.folder / name) as record:
            job, scan = record["job"], record["scan"]
        if scan != (result.source.fingerprint if result.source else result.provenance.get("scan")):
            raise ValueError(f"This result is of another scan than {name}; save it elsewhere.")
        revises = self._seen.get(name) == self._version(name)  # or another reviewer has saved
        save_result(result, folder, overwrite=True, job=job, revises=revises)
        self._seen[name] = self._version(name)
        try:
            export(folder)
        finally:
            self._publish()

    def _row(self, name: str) -> Row:
        if name not in self._rows:
            raise ValueError(f"The study has no scan {name!r}; see its subjects.")
        return self._rows[name]

    def _load(self, name: str) -> Loaded:
        result = load_result(self.folder / name)
        if scan := find_scan(self.folder / name):
            if scan.data.shape == result.grid.shape:
                result.kept["scan"] = scan  # so that correcting and saving need not read it again
            return result, scan
        image = saved_anatomy(result)
        return result, None if image is None else Volume(image, result.grid, name)

    def _version(self, name: str) -> object:
        """Changes when a result is saved again or its labels are edited."""
        files = (self.folder / name / file for file in (RECORD, "labels.nii.gz"))
        return tuple(file.stat().st_mtime_ns for file in files if file.exists())

    def _results(self) -> dict[str, Row]:
        """Only what has changed is read again."""
        results = {}
        for folder in self.folder.glob("[!.]*/"):
            version = self._version(name := folder.name)
            if name not in self._read or self._read[name][0] != version:
                self._read[name] = version, read_result(folder)
            if row := self._read[name][1]:
                results[name] = row
        return results

    def _publish(self) -> None:
        with self._lock:
            check_summary(self.folder)
            rows = write_summary(self.folder, self._results())
            self._rows = self._rows | {row["scan"]: row for row in rows}
