"""The migration of formats 1 and 2 to the present format. The files on disk do not change."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from napari_quorum.anatomy.structures import STRUCTURES, structure_table
from napari_quorum.engine.settings import MEMBERSHIP_RULES

if TYPE_CHECKING:
    from napari_quorum.results.run import Run

_R = TypeVar("_R", bound="Run")


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """The record with every key of the present format. ``format_version`` stays as it was."""
    if record["format_version"] < 2:
        members = record["members"]
        maps = ["labels", "diversity", "regions", "uncertainty"]
        maps += [f"members/{name}" for name in members]
        record = {
            **dict.fromkeys(("anatomy", "truth", "evaluation", "icv_ml")),
            "maps": dict.fromkeys(maps),  # without checksums
            "flags": [f"{name}: {flag}" for name, one in members.items() for flag in one["flags"]],
            "channels": [],
            "lean": True,
            "quality": {},
            "fraction_volumes": {},
            "structure_volumes": {},
            **record,
        }
        for member in members.values():
            member["assumptions"] = None
    if record["format_version"] < 3:
        record |= {"full_ensemble": None, "lesion_count": None}
        record |= {"member_lookups": {}, "lobe_volumes": {}, "parcel_volumes": {}}
        record["is_masked"] = "The scan was masked to the brain." in record["notes"]
        if record["anatomy"] and not record["anatomy"]["sides_known"]:
            record["structure_volumes"] = _sum_sides(record["structure_volumes"])
    return record


def _sum_sides(volumes: dict[str, Any]) -> dict[str, Any]:
    """Format 2 recorded left and right structures even where the sides were a guess."""
    pairs: dict[str, list[dict[str, Any]]] = {}
    for code, structure in structure_table(sides_known=False, n_classes=3).items():
        pairs.setdefault(structure.name, []).append(volumes[STRUCTURES[code].name])
    summed = {}
    for name, parts in pairs.items():
        ml, voxels = [part["ml"] for part in parts], sum(part["voxels"] for part in parts)
        shares = [part["voxels"] / voxels * part["diversity"] for part in parts if part["voxels"]]
        summed[name] = {
            "voxels": voxels,
            "ml": None if None in ml else sum(ml),
            "diversity": sum(shares) if shares else None,
        }
    return summed


def upgrade_maps(run: _R, format_version: int) -> _R:
    """Formats 1 and 2 did not save what lies under a correction. The members' votes replace it."""
    from napari_quorum.results.derived import vote_shares  # reading a record does not need it

    if format_version >= 3:
        return run
    saved, consensus = run.saved_maps, run.labels if run.settings.rule in MEMBERSHIP_RULES else None
    if run.corrections is not None:
        is_corrected = run.corrections != 0
        if saved.fractions is not None:
            fractions = np.where(is_corrected, vote_shares(run), saved.fractions)
            saved = saved._replace(fractions=fractions)
        if consensus is not None:
            majority = replace(run, corrections=None).with_rule("majority").labels
            consensus = np.where(is_corrected, majority, consensus)
    return replace(run, saved_maps=saved, membership_consensus=consensus)
