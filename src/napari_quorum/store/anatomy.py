"""Write and read the small tables of a run in brain mode: its structures, parcels and transform."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_quorum.anatomy.parcels import NUMBERS
from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.core.blocks import in_threads
from napari_quorum.registration.transform import Transform
from napari_quorum.results.anatomy import Anatomy
from napari_quorum.results.mni import MniFit
from napari_quorum.results.run import Run
from napari_quorum.results.structure_votes import table_of
from napari_quorum.store.maps import PARCELS, read_arrays, write_arrays
from napari_quorum.store.record import (
    MEMBER_LOOKUPS,
    PARCEL_LOOKUP,
    TRANSFORM,
    Record,
    structure_lookup_file,
)

_EXPECTED = "expected_brain"


def write_anatomy(folder: Path, result: Run) -> dict[str, int]:
    """Write the tables. Return, for each member that has its own, the index of that in its file."""
    if result.anatomy is None:
        return {}
    shared, members = result.anatomy.structure_lookup, {**result.members, **result.left_out}
    own = {name: t for name, one in members.items() if (t := table_of(result, one)) is not shared}
    files = {structure_lookup_file(): shared.to_arrays()}
    if (expected := result.anatomy.expected) is not None:
        files[structure_lookup_file()][_EXPECTED] = expected
    if distinct := list(dict.fromkeys(own.values())):
        codes, leads = np.array([t.codes for t in distinct]), np.array([t.leads for t in distinct])
        files[MEMBER_LOOKUPS] = {"codes": codes, "leads": leads}
    in_threads([partial(write_arrays, folder / file, arrays) for file, arrays in files.items()])
    return {name: distinct.index(table) for name, table in own.items()}


def read_anatomy(folder: Path, record: Record) -> tuple[Anatomy | None, dict[str, StructureLookup]]:
    """Read the anatomy, and the table of each member that has its own."""
    if not record["anatomy"]:
        return None, {}
    file, tables = folder / structure_lookup_file(record["format_version"]), []
    arrays = read_arrays(file)
    expected, shared = arrays.pop(_EXPECTED, None), StructureLookup(**arrays)
    if indices := record["member_lookups"]:
        arrays = read_arrays(folder / MEMBER_LOOKUPS)
        pairs = zip(arrays["codes"], arrays["leads"], strict=True)
        tables = [replace(shared, codes=codes, leads=leads) for codes, leads in pairs]
    anatomy = Anatomy(**record["anatomy"], structure_lookup=shared, expected=expected)
    return anatomy, {name: tables[index] for name, index in indices.items()}


def write_mni_fit(folder: Path, fit: MniFit) -> None:
    """Write the transform and the table of the parcels."""
    write_arrays(folder / TRANSFORM, fit.transform.to_arrays())
    write_arrays(folder / PARCEL_LOOKUP, fit.parcel_lookup.to_arrays())


def read_mni_fit(folder: Path, record: Record) -> MniFit | None:
    """Read what `write_mni_fit` wrote. A run of version 0.2 computes it on first use."""
    if PARCELS not in record["maps"]:
        return None
    lookup = StructureLookup(**read_arrays(folder / PARCEL_LOOKUP))
    if lookup.codes.max() > len(NUMBERS):
        raise ValueError("its table of parcels is damaged")
    return MniFit(Transform.from_arrays(read_arrays(folder / TRANSFORM)), lookup)
