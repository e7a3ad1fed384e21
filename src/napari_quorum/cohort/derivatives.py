"""Export a study's results as BIDS derivatives: choose the files, their names and metadata."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_quorum.anatomy.parcels import parcel_table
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
from napari_quorum.cohort.ledger import wants_mni
from napari_quorum.cohort.normalized import (
    ABOUT_TEMPLATE,
    FIELD,
    MODULATED,
    SPACE_FOLDER,
    write_normalized,
)
from napari_quorum.cohort.older_formats import move_runs_to_sourcedata
from napari_quorum.io.atomic import staged
from napari_quorum.io.medical import write_nifti
from napari_quorum.io.tables import to_csv
from napari_quorum.results.run import Run
from napari_quorum.store.load import load_run
from napari_quorum.store.maps import PARCELS, flatten, is_labels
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
_Files = dict[str, tuple[str, dict[str, str]]]
"""By the key of a map, the stem of its file and its metadata."""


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
        lines += TABLE, VOLUMES, PAGE, LEDGER, "*_xfm.nii.gz", f"/{SPACE_FOLDER}"
        draft.write_text("\n".join(dict.fromkeys(lines)) + "\n", "utf-8")
    move_runs_to_sourcedata(out)


def may_show_face(record: Record) -> bool:
    """Whether a run was not limited to the brain, so that its maps may have the face's shape."""
    if record["anatomy"]:
        return False
    total_ml = sum(volume["ml"] or 0 for volume in record["volumes"].values())
    return not record["is_masked"] or total_ml > _MAX_BRAIN_ML


def export(out: Path, name: str, saved: Run | None = None) -> None:
    """Bring a scan's derivatives up to date. ``saved`` is its run, if that was just saved.

    Outside a BIDS study, the only derivatives are the maps in MNI space.
    """
    if not (target := _export_folder(out, name)):
        return
    with open_record(folder := run_folder(out, name)) as record:
        identity, files = identify(folder, record), map_files(record)
        in_bids = _derivatives(record, name) if target.name != SPACE_FOLDER else {}
        wanted = {key: one for key, one in in_bids.items() if key in files}
        in_mni = _in_mni(record, name, target) if (has_mni := wants_mni(out)) else {}
    state, run = _state(identity.id, has_mni), cache(lambda: saved or load_run(folder, Run))
    with TemporaryDirectory() as scratch:
        sources: dict[str, Path] = {key: folder / file for key, file in files.items()}
        # After an edit of one map, the other files are out of date. Loading the run updates them.
        if identity.is_edited and wanted:
            maps: dict[str, Any] = flatten(run()) | {PARCELS: run().parcels}
            for key, (stem, _) in wanted.items():
                sources[key] = Path(scratch, f"{stem}.nii.gz")
                write_nifti(sources[key], maps[key], run().grid, is_labels(maps[key]))
        for key, (stem, _) in in_mni.items():
            if exported_result(target, name) != state or not (target / f"{stem}.nii.gz").exists():
                sources[key] = Path(scratch, f"{key}.nii.gz")
                write_normalized(key, sources[key], run())
        wanted |= in_mni
        exports = {stem: Export(sources.get(key), texts) for key, (stem, texts) in wanted.items()}
        replace_exports(target, name, state, exports)


def is_exported(out: Path, name: str, result: str) -> bool:
    """Whether `export` has nothing to do for the result with that id."""
    target = _export_folder(out, name)
    return target is None or exported_result(target, name) == _state(result, wants_mni(out))


def _state(result: str, has_mni: bool) -> str:
    return f"{result} with MNI" if has_mni else result


def withdraw(out: Path, name: str) -> None:
    """Delete a scan's derivatives, except those that a user has edited."""
    if target := _export_folder(out, name):
        replace_exports(target, name, None, {})


def _export_folder(out: Path, name: str) -> Path | None:
    """The folder of a scan's derivatives, or None if it has none and gets none."""
    if not (is_derivative(out) and (parsed := BidsName.parse(name))):
        return out / SPACE_FOLDER if (out / SPACE_FOLDER).exists() or wants_mni(out) else None
    levels = [f"{key}-{parsed.entities[key]}" for key in ("sub", "ses") if key in parsed.entities]
    return out.joinpath(*levels, "anat")


def _in_mni(record: Record, name: str, folder: Path) -> _Files:
    """The files in MNI space. Without sides, a brain might be mirrored there, so it gets none."""
    if not (record["anatomy"] and record["anatomy"]["sides_known"]):
        return {}
    start, source, origin, about = name, "", "scan", {}
    if folder.name != SPACE_FOLDER:
        if not (scan := _own_name(name)):
            return {}
        start, source = _start_and_source(scan)
        origin = scan.entities.get("desc", "") + scan.suffix
        text = "The fraction of GM times the Jacobian determinant, so that the volume is kept"
        about = _sidecar(text, SpatialReference=ABOUT_TEMPLATE)
    to_space = SPACE_FOLDER.replace("space-", "to-")
    return {
        MODULATED: (f"{start}_{SPACE_FOLDER}_label-GM_desc-modulated{source}_probseg", about),
        FIELD: (f"{start}_from-{origin}_{to_space}_mode-image_xfm", {}),
    }


def _own_name(name: str) -> BidsName | None:
    """Parse the name of a scan that may have BIDS derivatives."""
    scan = BidsName.parse(name)
    return scan if scan and str(scan) == name and not scan.is_resampled else None


def _start_and_source(scan: BidsName) -> tuple[str, str]:
    """The start of the names of a scan's derivatives, and the end of their entity desc."""
    start = "_".join(f"{key}-{value}" for key, value in scan.entities.items() if key != "desc")
    # The suffix goes into desc, or else two contrasts of one session would get the same names.
    return start, scan.entities.get("desc", "") + ("" if scan.suffix == "T1w" else scan.suffix)


def _derivatives(record: Record, name: str) -> _Files:
    """The files on the scan's grid that may be exported."""
    is_exportable = record["storage"] == "nifti" and not may_show_face(record)
    if not (is_exportable and (scan := _own_name(name))):
        return {}
    (start, source), own_desc = _start_and_source(scan), scan.entities.get("desc", "")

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
        sides = anatomy["sides_known"]
        for key, label, what, table in (
            ("structures", "aseg", "Structures", structure_table(sides, len(tissues))),
            (PARCELS, "aparc", "DKT parcels of the cortex", parcel_table(sides)),
        ):
            rows = [
                {"index": code, "name": one.name, "color": one.hex_color}
                for code, one in table.items()
            ]
            about = _sidecar(f"{what}, with FreeSurfer's codes") | _table(rows)
            files[key] = f"{desc(label)}dseg", about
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
