"""Export a study's results as BIDS derivatives: choose the files, their names and metadata."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_quorum.anatomy.structures import structure_table
from napari_quorum.charts.palette import CLASS_COLORS
from napari_quorum.cohort.bids import DESCRIPTION, BidsName, is_bids
from napari_quorum.cohort.copies import Export, exported_result, replace_exports
from napari_quorum.cohort.folders import (
    LEDGER,
    PAGE,
    PROGRAM,
    TABLE,
    VOLUMES,
    is_derivative,
    run_folder,
)
from napari_quorum.cohort.identity import identify
from napari_quorum.cohort.older_formats import move_runs_to_sourcedata
from napari_quorum.io.atomic import staged
from napari_quorum.io.medical import write_nifti
from napari_quorum.io.tables import to_csv
from napari_quorum.results.run import Run
from napari_quorum.store.load import load_run
from napari_quorum.store.maps import flatten
from napari_quorum.store.record import Record, map_files, open_record

_MAX_BRAIN_ML = 2500
"""A larger mask cannot fit inside a skull, so it may include the face."""
_BIDS_TISSUES = {
    "GM": (1, "Gray Matter"),
    "WM": (2, "White Matter"),
    "CSF": (3, "Cerebrospinal Fluid"),
    "Lesion": (7, "Lesion"),
}
"""The index and the name that the BIDS standard gives each tissue."""


def begin_derivative(out: Path) -> None:
    """Make ``out`` a BIDS derivative. What a user has added to its description is kept."""
    with staged(file := out / DESCRIPTION) as draft:
        description: dict[str, Any] = {"Name": "Tissues and structures", "BIDSVersion": "1.10.0"}
        if is_derivative(out):
            try:
                description = json.loads(file.read_bytes())
            except ValueError as error:
                raise ValueError(f"{file} is not JSON ({error}); correct it.") from None
        elif is_bids(out):
            raise FileExistsError(
                f"{out} is another BIDS data set; choose a folder of its own, such as "
                f"derivatives/{PROGRAM}."
            )
        ours = {"Name": PROGRAM, "Version": version(PROGRAM)}
        made_by = [ours, *description.get("GeneratedBy", ())[1:]]
        description |= {"DatasetType": "derivative", "GeneratedBy": made_by}
        draft.write_bytes(_json(description).encode())
    with staged(ignore := out / ".bidsignore") as draft:
        lines = ignore.read_text("utf-8").splitlines() if ignore.exists() else []
        lines += TABLE, VOLUMES, PAGE, LEDGER
        draft.write_text("\n".join(dict.fromkeys(lines)) + "\n", "utf-8")
    move_runs_to_sourcedata(out)


def may_show_face(record: Record) -> bool:
    """Whether a run was not limited to the brain, so that its maps may have the face's shape."""
    if record["anatomy"]:
        return False
    total_ml = sum(volume["ml"] or 0 for volume in record["volumes"].values())
    return not record["is_masked"] or total_ml > _MAX_BRAIN_ML


def export(out: Path, name: str) -> None:
    """Bring a scan's derivatives up to date. Outside a BIDS study this does nothing."""
    if not (anat := _anat_folder(out, name)):
        return
    with open_record(folder := run_folder(out, name)) as record:
        identity, files = identify(folder, record), map_files(record)
        wanted = {key: one for key, one in _derivatives(record, name).items() if key in files}
    with TemporaryDirectory() as scratch:
        sources = {key: folder / file for key, file in files.items()}
        # After an edit of one map, the other files are out of date. Loading the run updates them.
        if identity.is_edited and wanted:
            maps = flatten(result := load_run(folder, Run))
            for key, (stem, _) in wanted.items():
                sources[key] = Path(scratch, f"{stem}.nii.gz")
                write_nifti(sources[key], maps[key], result.grid, maps[key].dtype.kind != "f")
        exports = {stem: Export(sources[key], texts) for key, (stem, texts) in wanted.items()}
        replace_exports(anat, name, identity.id, exports)


def is_exported(out: Path, name: str, result: str) -> bool:
    """Whether `export` has nothing to do for the result with that id."""
    anat = _anat_folder(out, name)
    return anat is None or exported_result(anat, name) == result


def withdraw(out: Path, name: str) -> None:
    """Delete a scan's derivatives, except those that a user has edited."""
    if anat := _anat_folder(out, name):
        replace_exports(anat, name, None, {})


def _anat_folder(out: Path, name: str) -> Path | None:
    """The folder of a scan's derivatives, or None if the study or the name is not BIDS."""
    if not (is_derivative(out) and (parsed := BidsName.parse(name))):
        return None
    levels = [f"{key}-{parsed.entities[key]}" for key in ("sub", "ses") if key in parsed.entities]
    return out.joinpath(*levels, "anat")


def _derivatives(record: Record, name: str) -> dict[str, tuple[str, dict[str, str]]]:
    """For the key of each map that may be exported: the stem of its file, and its metadata."""
    scan = BidsName.parse(name)
    is_exportable = record["storage"] == "nifti" and not may_show_face(record)
    if not (is_exportable and scan and str(scan) == name and not scan.is_resampled):
        return {}
    start = "_".join(f"{key}-{value}" for key, value in scan.entities.items() if key != "desc")
    own_desc = scan.entities.get("desc", "")
    # The suffix goes into desc, or else two contrasts of one session would get the same names.
    source = own_desc + ("" if scan.suffix == "T1w" else scan.suffix)

    def desc(what: str = "") -> str:
        return f"desc-{what}{source}_" if what or source else ""

    files, tissues = {}, []
    for index, tissue in enumerate(record["class_names"], 1):
        label = "".join(filter(str.isalnum, tissue))
        mapping, title = _BIDS_TISSUES.get(tissue, ("n/a", tissue))
        row = {"index": index, "name": title, "abbreviation": label}
        tissues.append(row | {"color": CLASS_COLORS[index - 1], "mapping": mapping})
        about = _sidecar("The fraction of each voxel that is this tissue")
        files[f"fractions/{tissue}"] = f"label-{label}_{desc()}probseg", about
    # The labels get no sidecar, because by the inheritance rule it would apply to every dseg.
    files["labels"] = f"{desc()}dseg", _table(tissues)
    about = _sidecar("The voxels that were segmented, or excluded as outliers", Type="Brain")
    files["mask"] = f"{desc('brain')}mask", about
    if anatomy := record["anatomy"]:
        structures = [
            {"index": code, "name": structure.name, "color": f"#{bytes(structure.color).hex()}"}
            for code, structure in structure_table(anatomy["sides_known"], len(tissues)).items()
        ]
        about = _sidecar("Structures, with FreeSurfer's codes") | _table(structures)
        files["structures"] = f"{desc('aseg')}dseg", about
    about = _sidecar("Voxels that were excluded, because they fit no class", Type="ROI")
    files["outliers"] = f"{desc('outliers')}mask", about
    about = _sidecar("The scan after bias correction, inside the mask", SkullStripped=True)
    files["corrected"] = files["corrected/scan"] = f"desc-{own_desc}preproc_{scan.suffix}", about
    return {key: (f"{start}_{ending}", metadata) for key, (ending, metadata) in files.items()}


def _sidecar(description: str, **others: object) -> dict[str, str]:
    return {".json": _json({"Description": description, "SpatialReference": "orig", **others})}


def _table(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return {".tsv": to_csv(rows, "\t").replace("\r\n", "\n")}


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"
