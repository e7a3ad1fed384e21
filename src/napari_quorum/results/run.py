"""A run as an immutable value, with its metrics and the ways to make another run from it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_quorum.anatomy.parcels import CODES, lobe_names, parcel_table
from napari_quorum.anatomy.structures import CLASS_NAMES, TISSUES, structure_table
from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.core.chunks import compute
from napari_quorum.engine.members import LabelMap
from napari_quorum.engine.settings import MEMBERSHIP_RULES, Settings
from napari_quorum.ensemble.fuse import count_patterns, count_patterns_where, fuse, redraw_regions
from napari_quorum.ensemble.metrics import ClassVolume, class_volumes, diversity_metrics
from napari_quorum.ensemble.patterns import Patterns
from napari_quorum.ensemble.rules import Rule, vote_rule
from napari_quorum.ensemble.tally import Tally
from napari_quorum.io.inputs import as_mask
from napari_quorum.registration.transform import Transform
from napari_quorum.results import derived
from napari_quorum.results.corrections import (
    Corrections,
    read_corrections,
    read_structure_codes,
    tissues_of,
)
from napari_quorum.results.data import Derived, RunData
from napari_quorum.results.maps import MAPS
from napari_quorum.results.member import Member, imported_maps
from napari_quorum.results.mni import MNI_FIT, PARCEL_SUMS, PARCELS
from napari_quorum.results.structure_votes import STRUCTURE_DIVERSITY, structures_of, volume_changes
from napari_quorum.results.volumes import StructureVolume, named_volumes, totals


def _count_outliers(run: RunData) -> float:
    outliers = run.derived(derived.OUTLIERS)
    return 0 if outliers is None else totals([outliers != 0])[0]


OUTLIER_VOXELS = Derived(_count_outliers, derived.OUTLIERS.depends_on)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(RunData):
    """A run's measurements, and the changes that need nothing but its own data.

    A run never changes. Each ``with_...`` method returns a new run, which shares the maps that are
    the same.
    """

    @classmethod
    def from_members(
        cls,
        members: Mapping[str, Member],
        settings: Settings,
        *,
        uncertainty: Array | None = None,
        consensus: Array | None = None,
        **other_fields: Any,
    ) -> Self:
        """Combine members whose classes are already matched to each other.

        ``uncertainty`` and, for a rule on memberships, ``consensus`` come from the labelling pass.
        """
        c = len(other_fields["class_names"])
        return cls(**_vote(members, settings, c, uncertainty, consensus, None), **other_fields)

    def __repr__(self) -> str:
        return f"<Result of {self.name!r}: {self.n_classes} classes, by {', '.join(self.members)}>"

    @property
    def n_classes(self) -> int:
        """The number of classes, c."""
        return len(self.class_names)

    @property
    def has_lesion_class(self) -> bool:
        """Whether the last class is Lesion, as it is in brain mode since version 0.3."""
        return self.class_names == CLASS_NAMES

    def keeps_classes(self, names: Sequence[str]) -> bool:
        """Tell whether corrections that were made in these classes mean the same in this run."""
        is_before_lesions = self.has_lesion_class and tuple(names) == tuple(TISSUES.values())
        return is_before_lesions or tuple(names) == self.class_names

    @property
    def class_levels(self) -> Floats | None:
        """The first classifier's centres in the first channel, or None if there is none."""
        centers = next((m.centers for m in self.members.values() if m.centers is not None), None)
        return None if centers is None else centers.reshape(len(centers), -1)[:, 0]

    @property
    def theta(self) -> float:
        """The threshold θ: from this diversity on, disagreement is strong."""
        return self.settings.threshold(self.n_classes)

    @property
    def contrast(self) -> str | None:
        """The MR contrast, as stated or recognised. It is None in plain clustering."""
        return self.settings.contrast

    @property
    def is_lazy(self) -> bool:
        """Whether the maps are Dask arrays."""
        return is_lazy(self.labels)

    @property
    def sides_known(self) -> bool:
        """Whether left and right are known: the file states them, and the anatomy agrees."""
        return self.grid.sides_known if self.anatomy is None else self.anatomy.sides_known

    @property
    def transform(self) -> Transform | None:
        """The `Transform` from the scan's scanner coordinates to MNI coordinates, both in mm.

        It is computed on first use, and is None in plain clustering.
        """
        return None if (fit := self.derived(MNI_FIT)) is None else fit.transform

    @property
    def left_out(self) -> dict[str, Member]:
        """The members that a reviewer has left out of the vote, by name."""
        members = self.full_ensemble.members if self.full_ensemble else {}
        return {name: member for name, member in members.items() if name not in self.members}

    @property
    def maps(self) -> dict[str, Array]:
        """All maps of the result, by the name of their attribute."""
        found = {name: array for name in MAPS if (array := getattr(self, name)) is not None}
        return {name: array.astype(MAPS[name].dtype, copy=False) for name, array in found.items()}

    @property
    def outliers(self) -> Array | None:
        """Not 0 where a voxel of the mask fits no class, and so has the label 0.

        In plain clustering, and in runs of version 0.2, it holds the given lesions.
        """
        return self.derived(derived.OUTLIERS)

    @property
    def structures(self) -> Array | None:
        """FreeSurfer's code of each voxel's structure, uint8. It is None in plain clustering."""
        return self.derived(derived.STRUCTURES)

    @property
    def parcels(self) -> Array | None:
        """The DKT parcel of each voxel of the cortex, uint16. It is None in plain clustering.

        The codes are FreeSurfer's: 1002 to 1035 on the left, and 2002 to 2035 on the right.
        """
        return self.derived(PARCELS)

    @property
    def structure_diversity(self) -> Array | None:
        """As `diversity`, but of the votes on the structure, or on being brain at all.

        Each member names the structures by its own anatomy. It is None in plain clustering.
        """
        return self.derived(STRUCTURE_DIVERSITY)

    @property
    def fractions(self) -> Array:
        """Partial volumes: float32 (classes, *axes), which sum to 1 at each voxel of the mask."""
        return self.derived(derived.FRACTIONS)

    @cached_property
    def tally(self) -> Tally:
        """The number of voxels with each pattern of votes. A lazy result counts on first use."""
        votes = [*(member.labels for member in self.members.values()), self.labels]
        corrected = (
            None if self.corrections is None else count_patterns_where(votes, self.corrections)
        )
        return Tally.of(self.derived(derived.PATTERN_COUNTS), corrected, self.n_classes)

    @property
    def is_counted(self) -> bool:
        """Whether `tally` and the metrics are available without a pass over a lazy image."""
        return isinstance(self.patterns, Patterns) or self.has(derived.PATTERN_COUNTS)

    def compute_with(self, *lazy: Any) -> tuple[Any, ...]:
        """Compute Dask values that read the maps, and count the votes in the same pass."""
        if self.is_counted:
            return compute(*lazy)
        patterns, *computed = compute(self.patterns, *lazy)
        self.store(derived.PATTERN_COUNTS, patterns)
        return tuple(computed)

    @cached_property
    def metrics(self) -> Mapping[str, float]:
        """The diversity metrics, by their abbreviations. The density of an empty region is NaN."""
        return diversity_metrics(self.tally, self.theta)

    @cached_property
    def volumes(self) -> Mapping[str, ClassVolume]:
        """By class name: ``voxels``, ``ml``, and the members' range ``low_ml`` to ``high_ml``."""
        volumes = class_volumes(self.tally, self.grid.voxel_ml)
        return dict(zip(self.class_names, volumes, strict=True))

    @cached_property
    def fraction_volumes(self) -> Mapping[str, float]:
        """By class name, the sum of the class's `fractions` in mL."""
        pairs = zip(self.class_names, self.derived(derived.FRACTION_SUMS).tolist(), strict=True)
        return {name: voxels * self._voxel_ml for name, voxels in pairs}

    @cached_property
    def structure_volumes(self) -> Mapping[str, StructureVolume]:
        """By FreeSurfer's name: ``voxels``, ``ml``, and the mean ``diversity`` in the structure.

        The members' own volumes range from ``low_ml`` to ``high_ml``. If the sides are unknown,
        left and right are summed under one name, such as "Thalamus".
        """
        structures, sums = self.structures, self.derived(derived.SUMS_BY_CODE)
        if structures is None or sums is None:
            return {}
        table = structure_table(self.sides_known, self.n_classes)
        columns = np.vstack(
            [each[:, list(table)] for each in (sums, volume_changes(self, structures))]
        )
        names = (each.name for each in table.values())
        return named_volumes(columns.astype(float), names, self._voxel_ml)

    @cached_property
    def parcel_volumes(self) -> Mapping[str, StructureVolume]:
        """As `structure_volumes`, for each parcel, such as "ctx-lh-precuneus".

        The members' range shows the doubt about what is cortex. All members share the borders
        between the parcels. If the sides are unknown, a name is like "ctx-precuneus".
        """
        return self._cortex_volumes(each.name for each in parcel_table(self.sides_known).values())

    @cached_property
    def lobe_volumes(self) -> Mapping[str, StructureVolume]:
        """As `parcel_volumes`, for the cortex of each lobe, such as "Left-Frontal"."""
        names = lobe_names(self.sides_known)
        volumes = self._cortex_volumes(names[code] for code in CODES)
        return {name: volumes[name] for name in names.values() if volumes}

    def _cortex_volumes(self, names: Iterable[str]) -> dict[str, StructureVolume]:
        sums = self.derived(PARCEL_SUMS)
        return {} if sums is None else named_volumes(sums, names, self._voxel_ml)

    @cached_property
    def outliers_ml(self) -> float:
        """The volume of the `outliers` in mL."""
        return self.derived(OUTLIER_VOXELS) * self._voxel_ml

    @property
    def icv_ml(self) -> float:
        """The intracranial volume in mL. It is NaN in plain clustering.

        For a skull-stripped scan, it is the volume that the stripping left.
        """
        tissues = sum(volume.ml for volume in self.volumes.values())
        return tissues + self.outliers_ml if self.anatomy else math.nan

    @property
    def _voxel_ml(self) -> float:
        return self.grid.voxel_ml or math.nan

    def member_structures(self, name: str) -> Array:
        """Compute the structures that one member sees, by its own labels and its own anatomy.

        Parameters
        ----------
        name
            The member's name.

        Returns
        -------
        array
            FreeSurfer's codes, as in `structures`.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image)
        >>> differs = result.member_structures("frbs") != result.structures
        >>> bool(0 < differs.mean() < 0.1)
        True
        """
        self._require_anatomy()
        return structures_of(self, self._member(name))

    def mni_at(self, voxel: Sequence[float]) -> tuple[float, ...] | None:
        """Get the MNI coordinates of a voxel.

        Parameters
        ----------
        voxel
            Its index in the maps of this result.

        Returns
        -------
        tuple or None
            x, y and z in mm. It is None in plain clustering, and if the sides are unknown.

        Examples
        --------
        >>> result = nq.segment(nq.samples.brain(3).image)  # It lies in MNI space already.
        >>> np.allclose(result.mni_at((36, 39, 27)), (10, -17, 9), atol=3)
        True
        """
        if not self.sides_known or self.transform is None or self.grid.affine is None:
            return None
        return tuple(self.transform.apply((self.grid.affine @ [*voxel, 1])[:3]).tolist())

    def _require_anatomy(self) -> None:
        if self.anatomy is None:
            raise ValueError("This result has no structures; segment the scan in brain mode.")

    def _member(self, name: str) -> Member:
        if name not in self.members:
            raise ValueError(f"There is no member {name!r}; use {', '.join(self.members)}.")
        return self.members[name]

    def tally_in(self, region: Any) -> Tally:
        """The `tally` of the voxels where ``region`` is not 0."""
        chosen = as_mask(region, self.grid, "region").view(np.uint8)
        votes = [member.labels for member in self.members.values()]
        table, counts = count_patterns([*votes, self.labels, chosen])
        rows, corrected = table[:, -1] > 0, None
        if self.corrections is not None:
            corrected = count_patterns_where([*votes, self.labels], self.corrections * chosen)
        return Tally.of(Patterns(table[rows, :-1], counts[rows]), corrected, self.n_classes)

    def metrics_in(self, region: Any) -> Mapping[str, float]:
        """Compute the diversity metrics inside a region.

        Parameters
        ----------
        region
            An array, a Volume or a path on the image's grid. It is not 0 inside the region.

        Returns
        -------
        Mapping
            The same keys as `metrics`.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> result.metrics_in(result.labels == 2)["N"] == result.volumes["class 2"].voxels
        True
        """
        return diversity_metrics(self.tally_in(region), self.theta)

    def with_threshold(self, *, agreement: float | None = None, theta: float | None = None) -> Self:
        """Move the threshold between mild and strong disagreement.

        Parameters
        ----------
        agreement
            Disagreement is mild where more than this share of the members agree, from 0.5 to 0.99.
        theta
            The threshold as a diversity, above 0 and at most 1. It overrules ``agreement``.

        Returns
        -------
        Result
            A result with new `regions` and `metrics`. It shares all other maps with this one.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> result.with_threshold(theta=0.7).theta
        0.7
        """
        agreement = self.settings.agreement if agreement is None else agreement
        settings = replace(self.settings, agreement=agreement, theta=theta)
        regions = redraw_regions(self.diversity, self.regions, settings.threshold(self.n_classes))
        return replace(self, settings=settings, regions=regions)

    def with_rule(
        self, rule: str, weights: Mapping[str, float] | Sequence[float] | None = None
    ) -> Self:
        """Combine the same members by another rule. Nothing is fitted again.

        Parameters
        ----------
        rule
            A rule on votes: "majority", "weighted" or "staple". Or a rule on memberships: "sum",
            "product", "max", "min" or "median". A combined or loaded result has only votes.
        weights
            For the weighted rule, one for each member. By default they are estimated.

        Returns
        -------
        Result
            The result that `segment` gives with that rule.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> trusting = result.with_rule("weighted", {"fcm": 1, "sfcm": 3})
        >>> np.array_equal(trusting.labels, result.members["sfcm"].labels)
        True
        """
        return self.with_ensemble(self.members, rule, weights)

    def subset(self, names: Iterable[str]) -> Self:
        """Let only some of the members vote. Nothing is fitted again.

        Parameters
        ----------
        names
            The names of the members, in voting order.

        Returns
        -------
        Result
            The result that `segment` gives with these members.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm", "mfcm"])
        >>> list(result.subset(["mfcm", "fcm"]).members)
        ['mfcm', 'fcm']
        """
        names = [names] if isinstance(names, str) else list(names)
        return self.with_members({name: self._member(name) for name in names})

    def with_members(self, members: Mapping[str, Member]) -> Self:
        """Let these members vote: any of this result's, and others with the same classes."""
        weights = self.settings.weights
        weights = weights and {name: weights[name] for name in members if name in weights}
        return self.with_ensemble(members, self.settings.rule, weights)

    def with_ensemble(self, members: Mapping[str, Member], rule: str, weights: Any = None) -> Self:
        """Do `with_members` and `with_rule` in one step."""
        voters = {name: member.classifier or LabelMap() for name, member in members.items()}
        settings = replace(self.settings, members=voters, rule=rule, weights=weights)
        return self._vote_again(members, settings)._with_implied_tissues()

    def with_all_members(self) -> Self:
        """Let the members that a reviewer has left out vote again.

        Returns
        -------
        Result
            A result with the full ensemble, and with this one's threshold and corrections.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm", "sfcm"])
        >>> result.left_out, list(result.with_all_members().members)
        ({}, ['fcm', 'sfcm'])
        """
        if self.full_ensemble is None:
            return self
        members, settings = self.full_ensemble
        # A saved run has no memberships to combine.
        rule = "majority" if settings.rule in MEMBERSHIP_RULES else settings.rule
        stated = replace(settings, agreement=self.settings.agreement, theta=self.settings.theta)
        result = replace(self, settings=stated, full_ensemble=None)
        return result.with_ensemble(members, rule, settings.weights)

    def with_corrections(self, corrections: Any) -> Self:
        """Replace all corrections of the labels by a given map.

        Parameters
        ----------
        corrections
            An array, a Volume or a path on the image's grid. It holds class numbers, `ERASE` to
            take a voxel out of the mask, and 0 for no correction. None takes all corrections back.

        Returns
        -------
        Result
            The corrected result. Where a correction is taken back, every map is as it was before.

        Examples
        --------
        >>> result = nq.segment(nq.samples.phantom_2d().image, members=["fcm"])
        >>> fixed = result.with_corrections(np.where(result.labels == 1, 2, 0))
        >>> fixed.volumes["class 1"].voxels
        0
        >>> np.array_equal(fixed.with_corrections(None).labels, result.labels)
        True
        """
        is_untouched = True
        if corrections is not None:
            corrections = read_corrections(corrections, self.grid, self.n_classes)
            is_untouched = corrections == 0
        result = replace(self, corrections=corrections)._vote_again(self.members, self.settings)
        if (codes := self.structure_corrections) is not None:
            # A structure is taken back together with the correction that gave it its tissue.
            tissues = tissues_of(codes)
            gave_tissue = self.corrections is not None and self.corrections == tissues
            codes = codes * ~(is_untouched & (gave_tissue | (tissues != result.labels)))
        return replace(result, diversity=self.diversity, structure_corrections=codes)

    def with_structure_corrections(self, codes: Any) -> Self:
        """Replace all corrections of the structures by a given map. This needs brain mode.

        Parameters
        ----------
        codes
            An array, a Volume or a path on the image's grid. It holds FreeSurfer's codes, and 0 for
            no correction.

        Returns
        -------
        Result
            The corrected result. A voxel also gets the tissue of its new structure, unless its
            label has a correction already.

        Examples
        --------
        Merge the left amygdala (18) into the left hippocampus (17):

        >>> result = nq.segment(nq.samples.brain(3).image, members=["fcm"])
        >>> fixed = result.with_structure_corrections(np.where(result.structures == 18, 17, 0))
        >>> fixed.structure_volumes["Left-Amygdala"].voxels
        0
        """
        self._require_anatomy()
        codes = read_structure_codes(codes, self.grid, "map of structures")
        return replace(self, structure_corrections=codes)._with_implied_tissues()

    def with_corrections_of(self, other: "Run | Corrections") -> Self:
        """Take over the corrections of another result.

        Parameters
        ----------
        other
            A result of the same scan, with the same classes.

        Returns
        -------
        Result
            This result with the other's corrections of labels and structures, in place of its own.

        Examples
        --------
        >>> image = nq.samples.phantom_2d().image
        >>> old = nq.segment(image, members=["fcm"])
        >>> old = old.with_corrections(np.where(old.labels == 1, 2, 0))
        >>> new = nq.segment(image, members=["sfcm"]).with_corrections_of(old)
        >>> np.array_equal(new.corrections, old.corrections)
        True
        """
        result = replace(self, structure_corrections=None).with_corrections(other.corrections)
        if other.structure_corrections is None or self.anatomy is None:
            return result
        return result.with_structure_corrections(other.structure_corrections)

    def _with_implied_tissues(self) -> Self:
        """Correct the voxels whose label is not the tissue of the structure that a user gave."""
        if self.structure_corrections is None:
            return self
        tissues = tissues_of(self.structure_corrections)
        earlier = np.uint8(0) if self.corrections is None else self.corrections
        is_wrong = (tissues != 0) & (tissues != self.labels) & (earlier == 0)
        if not compute(is_wrong.any())[0]:
            return self
        return self.with_corrections(np.where(is_wrong, tissues, earlier))

    def _vote_again(self, members: Mapping[str, Member], settings: Settings) -> Self:
        """Combine ``members``. The image is read again only if their memberships are needed."""
        uncertainty: Array | None = self.uncertainty
        consensus, full = None, self.full_ensemble
        if same_members := list(members.items()) == list(self.members.items()):
            members = self.members  # the same object, so that the fractions are inherited
            consensus = self.membership_consensus if settings.rule == self.settings.rule else None
        elif not settings.classifiers:
            uncertainty = None
        lacks_consensus = settings.rule in MEMBERSHIP_RULES and consensus is None
        # A loaded run cannot label again, so it keeps the uncertainty that it was saved with.
        if self.fitted is not None and (lacks_consensus or not same_members):
            _, uncertainty, consensus = self.fitted.label(
                list(members), imported_maps(members), settings.rule, with_labels=False
            )
        if full and not members.keys() <= full.members.keys():
            full = None
        fields = _vote(members, settings, self.n_classes, uncertainty, consensus, self.corrections)
        return replace(self, **fields, full_ensemble=full)


def _vote(
    members: Mapping[str, Member],
    settings: Settings,
    c: int,
    uncertainty: Array | None,
    consensus: Array | None,
    corrections: Array | None,
) -> dict[str, Any]:
    """The fields of a run that follow from the members' vote."""
    votes = [member.labels for member in members.values()]
    decision: Rule | Array | None = consensus
    if settings.rule not in MEMBERSHIP_RULES:
        weights = None if settings.weights is None else list(settings.weights.values())
        decision = vote_rule(settings.rule, c, weights, lambda: count_patterns(votes))
    if decision is None:
        raise ValueError(
            f"The {settings.rule} rule combines memberships, and a combined or saved result has "
            "none; use majority, weighted or staple."
        )
    fused = fuse(votes, decision, c, settings.threshold(c), corrections)
    return fused._asdict() | {
        "members": members,
        "settings": settings,
        "uncertainty": fused.diversity if uncertainty is None else uncertainty,
        "membership_consensus": None if callable(decision) else decision,
    }
