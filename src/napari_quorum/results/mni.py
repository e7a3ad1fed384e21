"""A run's transform to MNI space, and its cortical parcels. Both are computed on first use.

The registration reads the members' votes. A correction changes which voxels are cortex, and so the
parcels' volumes, but it moves neither the transform nor a border between parcels.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_quorum.anatomy.parcels import CODES, NUMBERS
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.core.arrays import Array, Floats, Integers
from napari_quorum.core.axes import axes_to_scanner
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute
from napari_quorum.results.data import Derived, RunData
from napari_quorum.results.derived import STRUCTURES
from napari_quorum.results.structure_votes import BLOCK, LOOKUPS, canonical_inputs, corrections_of

if TYPE_CHECKING:  # The viewer imports this module at its start, and these would load Numba.
    from napari_quorum.anatomy.structure_lookup import Lookups, StructureLookup
    from napari_quorum.registration.transform import Transform

_LEFT, _RIGHT = KINDS["cortex"].codes
_CODES = np.array([0, *CODES], np.uint16)


class MniFit(NamedTuple):
    """What the registration to the template gives."""

    transform: "Transform"
    """From the scan to MNI space."""
    parcel_lookup: "StructureLookup"


def _fit(run: RunData) -> MniFit | None:
    if run.anatomy is None:
        return None
    from napari_quorum.core.blas import serial_blas
    from napari_quorum.mni.parcellation import parcellate
    from napari_quorum.mni.register import register
    from napari_quorum.mni.tissues import Tissues

    lookup, to_scanner = run.anatomy.structure_lookup, axes_to_scanner(run.grid)
    with serial_blas():
        tissues = Tissues.of([member.labels for member in run.members.values()], lookup, run.grid)
        if run.anatomy.expected is not None:  # Version 0.2 had no learned prior.
            tissues = tissues.completed(lookup)
        transform = register(tissues, to_scanner)
        return MniFit(transform, parcellate(tissues, lookup, transform, to_scanner))


def _parcel_lookups(run: RunData) -> "Lookups":
    from napari_quorum.anatomy.structure_lookup import Lookups

    fit = run.derived(MNI_FIT)
    assert fit is not None
    return Lookups([fit.parcel_lookup])


def _parcels(run: RunData) -> Array | None:
    if (structures := run.derived(STRUCTURES)) is None:
        return None
    fill, codes = partial(_fill, run.derived(PARCEL_LOOKUPS)), run.grid.to_canonical(structures)
    (parcels,), _ = map_blocks(fill, [codes], [np.uint16], shape=BLOCK, halo=(0, 0, 0))
    return run.grid.from_canonical(parcels)


def _is_cortex(codes: Integers) -> Array:
    return np.asarray((codes == _LEFT) | (codes == _RIGHT))


def _index(codes: Integers, numbers: Integers) -> Integers:
    """Combine structures with the values of the parcels' table, to an index into `_CODES`."""
    return np.asarray((numbers + (codes == _RIGHT) * np.uint8(len(NUMBERS))) * _is_cortex(codes))


def _fill(parcels: "Lookups", block: Block) -> None:
    [codes] = block.inputs
    if (is_cortex := _is_cortex(codes)).any():
        block.outputs[0][...] = _CODES.take(_index(codes, parcels([is_cortex], block.origin)[0]))


def _measure(run: RunData) -> Floats | None:
    """Get rows with a column for each of `CODES`: its voxels, their summed diversity, and then how
    many more voxels each member gives it."""
    if (structures := run.derived(STRUCTURES)) is None:
        return None
    maps = canonical_inputs(run, structures, run.diversity, *corrections_of(run))
    count = partial(_count, run.derived(LOOKUPS), run.derived(PARCEL_LOOKUPS), len(run.members))
    _, sums = map_blocks(count, maps, [], shape=BLOCK, halo=(0, 0, 0), merge=sum)
    return np.asarray(compute(sums)[0])


def _count(members: "Lookups", parcels: "Lookups", n_members: int, block: Block) -> Floats:
    consensus, diversity, *corrections = block.inputs[n_members:]
    part, votes = members.near_head(block)
    differ = np.zeros(consensus.shape, bool)
    differ[part] = (votes != consensus[part]).any(axis=0)
    for each in corrections:
        differ &= each == 0
    is_cortex = _is_cortex(consensus)
    [numbers] = parcels([(is_cortex | differ).view(np.uint8)], block.origin)
    count = partial(np.bincount, minlength=len(_CODES))
    own, disputed = _index(consensus, numbers), numbers[differ]
    votes = votes.reshape(n_members, -1).compress(differ[part].ravel(), axis=1)
    changes = np.array([count(_index(each, disputed)) for each in votes]) - count(own[differ])
    inside = own[is_cortex]
    return np.vstack([count(inside), count(inside, diversity[is_cortex]), changes])[:, 1:]


MNI_FIT = Derived(_fit, LOOKUPS.depends_on)
PARCEL_LOOKUPS = Derived(_parcel_lookups, MNI_FIT.depends_on)
PARCELS = Derived(_parcels, (*STRUCTURES.depends_on, "members"))
PARCEL_SUMS = Derived(_measure, (*PARCELS.depends_on, "diversity", "corrections"))
