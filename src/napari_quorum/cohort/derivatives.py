"""A study's results under the names of BIDS derivatives, beside the folders that reopen as runs."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.charts.palette import CLASS_COLORS
from napari_quorum.cohort.bids import DESCRIPTION, BidsName, is_bids
from napari_quorum.cohort.jobs import CHART, PAGE, TABLE
from napari_quorum.cohort.ledger import LEDGER
from napari_quorum.io.atomic import staged
from napari_quorum.io.tables import to_csv
from napari_quorum.store.record import Record, map_files, open_record

_PROGRAM = "napari-quorum"
_IGNORED = ("/sub-*_*", TABLE, CHART, PAGE, LEDGER)
_TITLES = {
    "labels": "The ensemble's consensus, with any corrections",
    "fractions": "The tissue's share of each voxel",
    "mask": "The voxels that were segmented or set apart",
    "structures": "Structures, under FreeSurfer's codes",
    "outliers": "Voxels that fit no tissue, or were given as lesions",
    "corrected": "The scan without its gain, inside the mask",
}
_STANDARD = {"GM": (1, "Gray Matter"), "WM": (2, "White Matter"), "CSF": (3, "Cerebrospinal Fluid")}
"""BIDS's own index and name of each tissue."""


def is_derivative(out: Path) -> bool:
    """Whether ``out`` is a BIDS data set of our making."""
    with suppress(OSError, LookupError, TypeError):
        content = (out / DESCRIPTION).read_bytes()
        try:
            return bool(json.loads(content)["GeneratedBy"][0]["Name"] == _PROGRAM)
        except ValueError as error:
            if _PROGRAM.encode() in content:  # BIDS asks users to add to it, as its authors
                raise ValueError(
                    f"{out / DESCRIPTION} is not JSON ({error}); correct it."
                ) from None
    return False


def begin_derivative(out: Path) -> None:
    """Make ``out`` a data set of derivatives. What a user has added to its description stays."""
    with staged(out / DESCRIPTION) as draft:
        description: dict[str, Any] = {"Name": "Tissues and structures", "BIDSVersion": "1.10.0"}
        if is_derivative(out):
            description = json.loads((out / DESCRIPTION).read_bytes())
        elif is_bids(out):
            raise FileExistsError(
                f"{out} is another BIDS data set; choose a folder of its own, such as "
                f"derivatives/{_PROGRAM}."
            )
        ours = {"Name": _PROGRAM, "Version": version(_PROGRAM)}
        made_by = [ours, *description.get("GeneratedBy", ())[1:]]
        draft.write_bytes(
            _json(description | {"DatasetType": "derivative", "GeneratedBy": made_by})
        )
    with staged(ignore := out / ".bidsignore") as draft:
        lines = ignore.read_text("utf-8").splitlines() if ignore.exists() else []
        draft.write_text("\n".join(dict.fromkeys([*lines, *_IGNORED])) + "\n", "utf-8")


def export(run: Path) -> None:
    """Bring the derivatives of a run up to date, if it is one of a BIDS study."""
    if not (is_derivative(run.parent) and (name := BidsName.parse(run.name))):
        return
    entities = {key: value for key, value in name.entities.items() if key != "desc"}
    levels = [f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities]
    start = run.parent.joinpath(*levels, "anat", "_".join(map("-".join, entities.items())))
    with open_record(run) as record:
        files = map_files(record) if record["storage"] == "nifti" else {}
        current = set()
        for key, ending, sidecar, table in _derivatives(record, name):
            if key in files:
                current.add(Path(f"{start}_{ending}.json"))
                about = {"Description": _TITLES[key.partition("/")[0]], "SpatialReference": "orig"}
                about["SavedRun"] = run.name
                _copy(run / files[key], f"{start}_{ending}", about | sidecar, table)
    for sidecar_file in set(start.parent.glob("*.json")) - current:
        _withdraw(sidecar_file, run.name)


def _derivatives(record: Record, name: BidsName) -> Iterator[tuple[str, str, dict[str, Any], Any]]:
    """Each map's key, the end of its name, its sidecar and any table of its labels."""
    # Two contrasts of one session would else share their derivatives' names.
    source = name.entities.get("desc", "") + ("" if name.suffix == "T1w" else name.suffix)

    def desc(what: str = "") -> str:
        return f"desc-{what}{source}_" if what or source else ""

    tissues = []
    for index, tissue in enumerate(record["class_names"], 1):
        label = "".join(filter(str.isalnum, tissue))
        mapping, title = _STANDARD.get(tissue, ("n/a", tissue))
        row = {"index": index, "name": title, "abbreviation": label}
        tissues.append(row | {"color": CLASS_COLORS[index - 1], "mapping": mapping})
        yield f"fractions/{tissue}", f"label-{label}_{desc()}probseg", {}, None
    yield "labels", f"{desc()}dseg", {}, tissues
    yield "mask", f"{desc('brain')}mask", {"Type": "Brain"}, None
    structures = [
        {"index": code, "name": structure.name, "color": f"#{bytes(structure.colour).hex()}"}
        for code, structure in STRUCTURES.items()
    ]
    yield "structures", f"{desc('aseg')}dseg", {}, structures
    yield "outliers", f"{desc('outliers')}mask", {"Type": "Lesion"}, None
    for key in ("corrected", "corrected/scan"):
        ending = f"desc-{name.entities.get('desc', '')}preproc_{name.suffix}"
        yield key, ending, {"SkullStripped": bool(record.get("anatomy"))}, None


def _copy(source: Path, stem: str, sidecar: Mapping[str, Any], table: Any) -> None:
    """The sidecar's digest tells a copy of ours from one that was edited."""
    image, about, content = Path(f"{stem}.nii.gz"), Path(f"{stem}.json"), source.read_bytes()
    digest, recorded = hashlib.sha256(content).hexdigest(), {}
    with suppress(OSError, ValueError):
        recorded = json.loads(about.read_bytes())
    ours = recorded.get("Digest", {}).get("SHA256")
    held = image.read_bytes() if image.exists() else b""
    if held and held != content:
        if digest == ours:
            return  # the edit is newer than the run
        if hashlib.sha256(held).hexdigest() != ours:
            raise FileExistsError(f"{image} was edited, and its run has changed; move it away.")
    sidecar = {**recorded, **sidecar, "Digest": {"SHA256": digest}}
    files = {image: content, about: _json(sidecar)}
    if table:
        files[Path(f"{stem}.tsv")] = to_csv(table, "\t").replace("\r\n", "\n").encode()
    for path, data in files.items():
        if not (path.exists() and path.read_bytes() == data):
            with staged(path) as draft:
                draft.write_bytes(data)


def _withdraw(about: Path, run: str) -> None:
    """Remove an unedited copy of a map that the run no longer has."""
    image = about.with_suffix(".nii.gz")
    with suppress(OSError, ValueError, LookupError, TypeError):
        recorded = json.loads(about.read_bytes())
        if recorded["SavedRun"] != run:
            return
        if recorded["Digest"]["SHA256"] == hashlib.sha256(image.read_bytes()).hexdigest():
            for file in (image, about.with_suffix(".tsv"), about):
                file.unlink(missing_ok=True)


def _json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
