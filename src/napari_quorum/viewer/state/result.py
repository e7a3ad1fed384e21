"""The state of one result in the viewer: which ensemble is chosen, and what is shown of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from psygnal import Signal

from napari_quorum.analysis.comparison import Comparison, Summary, compare, summarize
from napari_quorum.analysis.evaluation import Evaluation
from napari_quorum.analysis.whole import check_whole, is_large
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.api.result import Result
from napari_quorum.classifiers import unused_name
from napari_quorum.core.arrays import Array
from napari_quorum.results.corrections import Corrections
from napari_quorum.results.maps import MAPS
from napari_quorum.results.member import FullEnsemble

_CUTS = ("axial", "coronal", "sagittal", None)
_WHOLE_CANVAS = ("answers", "grid", "3-D")
"""What takes the place of the slices."""


class Glow(NamedTuple):
    """Which part of the strong disagreement glows in 3-D. A field that is None sets no limit."""

    structure: str | None = None
    """One of the `KINDS`, on both sides."""
    member: str | None = None


class Pinned(NamedTuple):
    """An ensemble that is kept for comparison."""

    summary: Summary
    labels: Array


class ResultState:
    """Each method changes the state and emits a signal. The layers and the docks then follow."""

    changed = Signal()
    """The ensemble, its corrections or its scores have changed."""
    displayed = Signal()
    """Another map, member or style is to be shown."""

    def __init__(self, result: Result) -> None:
        self.full = result.with_all_members()
        """The run with all its members."""
        self.result = result
        """The ensemble on screen: the chosen members, rule and θ, and the corrections."""
        self.wanted: tuple[list[str], str] | None = None
        """The members and the rule that the user has chosen, while a worker combines them."""
        self.showing = "diversity" if is_large(result.labels) else "overview"
        """What is on the canvas. It is one of `choices`."""
        self.in_slices = self.showing
        """What the slices show. It differs from `showing` only for `_WHOLE_CANVAS`."""
        self._over_scan = self.showing
        """What `toggle_labels` brings back."""
        self.member = next(iter(result.members))
        """The name of the current member."""
        self.against: str | None = None
        """The member that "differences" compares with, or None for the consensus."""
        self.tissue = min(1, result.n_classes - 1)
        """The index of the class whose fraction is shown."""
        self.contours, self.anatomy = False, True
        self.cut: str | None = None
        self.glow = Glow() if result.anatomy else None
        """What glows in 3-D. With None, the structures or the objects are solid instead."""
        self.truth: Any = None
        """The reference segmentation, if one is chosen."""
        self.evaluation: Evaluation | None = None
        """The scores against the reference. It is None once either side has changed."""
        self.pinned: dict[str, Pinned] = {}
        self.compared: str | None = None
        """The pinned ensemble that "comparison" shows the differences from."""

    # What is shown

    @property
    def choices(self) -> list[str]:
        """The names that `show` accepts for this result."""
        # To read these maps would compute them.
        is_brain = self.result.anatomy is not None
        has = {"fractions": True}
        has |= dict.fromkeys(("structures", "parcels", "structure_diversity"), is_brain)
        maps = [
            kind.title
            for name, kind in MAPS.items()
            if (has[name] if name in has else getattr(self.result, name) is not None)
        ]
        others = ["member", "differences", "errors", *["comparison"] * bool(self.pinned)]
        return ["overview", "scan", *maps, *others, *_WHOLE_CANVAS]

    @property
    def has_3d_view(self) -> bool:
        """Whether the result is a volume that fits in memory."""
        return min((*self.result.grid.shape, 1)[:3]) > 1 and not is_large(self.result.labels)

    def show(self, what: str) -> None:
        """Choose what the canvas shows.

        Parameters
        ----------
        what
            One of `choices`. "overview" is the consensus with the strong disagreement over it, and
            "scan" is the scan alone. The maps are "consensus", "structures", "parcels",
            "fractions", "diversity", "structure diversity", "regions", "uncertainty", "outliers"
            and "corrections", where the result has them. "member" and "differences" show the
            current member, "errors" needs a reference, and "comparison" a pinned ensemble.
            "answers" shows the choices at a place, "grid" all members side by side, and "3-D" the
            volume.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show("diversity")
        >>> view.layers["diversity"].visible
        True
        """
        if what not in self.choices:
            raise ValueError(f"There is no {what!r} to show; use {', '.join(self.choices)}.")
        if what == "errors" and self.truth is None:
            raise ValueError("To show errors, first choose a reference under Truth.")
        if what == "3-D":
            check_whole("A 3-D view", self.result.labels)
            if not self.has_3d_view:
                raise ValueError("A 2-D image has no 3-D view.")
        self.showing = what
        if what not in _WHOLE_CANVAS:
            self.in_slices = what
        self.displayed.emit()

    def toggle_labels(self) -> None:
        """Show the scan alone, or bring back what was shown over it. This is the key H.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.toggle_labels()
        >>> view.showing
        'scan'
        """
        if self.showing != "scan":
            self._over_scan = self.showing if self.showing == "answers" else self.in_slices
            self.show("scan")
        else:
            self.show("overview" if self._over_scan == "scan" else self._over_scan)

    def show_member(self, name: str | None = None) -> None:
        """Show one member's labels over the scan.

        Parameters
        ----------
        name
            The member, which becomes the current one. The default is the current member.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show_member("sfcm")
        >>> view.showing, view.member
        ('member', 'sfcm')
        """
        self.member = self._checked_member(self.member if name is None else name)
        self.show("member")

    def step(self, by: int = 1) -> None:
        """Show the next member. If no member is on screen, show the current one first.

        While fractions are shown, this goes through the classes instead.

        Parameters
        ----------
        by
            How many members to go on. A negative number goes back.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show_member("fcm")
        >>> view.step()
        >>> view.member
        'sfcm'
        """
        if self.showing == "fractions":
            self.tissue = (self.tissue + by) % self.result.n_classes
        elif self.showing in ("member", "differences"):
            names = list(self.full.members)
            self.member = names[(names.index(self.member) + by) % len(names)]
        self.show(self.showing if self.showing in ("fractions", "differences") else "member")

    def show_differences(self, name: str | None = None, against: str | None = None) -> None:
        """Show a member's labels only where they differ from other labels.

        Parameters
        ----------
        name
            The member, which becomes the current one. The default is the current member.
        against
            Another member. The default is the consensus.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show_differences("sfcm", against="fcm")
        >>> view.layers["differences"].visible
        True
        """
        self.member = self._checked_member(self.member if name is None else name)
        self.against = None if against is None else self._checked_member(against)
        self.show("differences")

    def show_fraction(self, name: str) -> None:
        """Show the fraction of each voxel that belongs to one class, from 0 to 1.

        Parameters
        ----------
        name
            One of the result's ``class_names``, such as "GM".

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show_fraction("class 2")
        >>> view.showing
        'fractions'
        """
        names = self.result.class_names
        if name not in names:
            raise ValueError(f"There is no class {name!r}; use {', '.join(names)}.")
        self.tissue = names.index(name)
        self.show("fractions")

    def show_slices(self) -> None:
        """Return from the answers, the grid or 3-D to what was shown before.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show("grid")
        >>> view.show_slices()
        >>> view.showing
        'overview'
        """
        if self.showing != self.in_slices:
            self.show(self.in_slices)

    def set_contours(self, contours: bool) -> None:
        """Choose how the consensus, the members and the structures are drawn.

        Parameters
        ----------
        contours
            True draws outlines, and False fills the labels.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_contours(True)
        >>> view.layers["consensus"].contour
        1
        """
        self.contours = contours
        self.displayed.emit()

    def set_anatomy(self, anatomy: bool) -> None:
        """Choose what the maps "diversity" and "regions" show where all members agree.

        Parameters
        ----------
        anatomy
            True shows the scan there, and False shows black.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.show("regions")
        >>> view.set_anatomy(False)
        """
        self.anatomy = anatomy
        self.displayed.emit()

    def set_cut(self, plane: str | None) -> None:
        """Choose where the 3-D view is cut open. The cut goes through the crosshair.

        Parameters
        ----------
        plane
            "axial", "coronal" or "sagittal". None leaves it whole.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_cut("sagittal")
        >>> view.show("3-D")
        """
        if plane not in _CUTS:
            raise ValueError(f"There is no plane {plane!r}; use one of {_CUTS}.")
        self.cut = plane
        self.displayed.emit()

    def set_glow(
        self, is_on: bool = True, *, structure: str | None = None, member: str | None = None
    ) -> None:
        """Choose which strong disagreement glows in the 3-D view. It follows θ and the cut.

        Parameters
        ----------
        is_on
            With False, nothing glows, and the structures or the objects are solid.
        structure
            Only in and around this structure, on both sides, such as "hippocampus".
        member
            Only where this member differs from the consensus.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_3d((30, 36, 28))
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_glow(member="sfcm")
        >>> view.show("3-D")
        >>> view.layers["glow"].visible
        True
        """
        kind = None if structure is None else self._checked_structure(structure)
        self.glow = Glow(kind, member and self._checked_member(member)) if is_on else None
        self.displayed.emit()

    def _checked_structure(self, title: str) -> str:
        """Find the key in `KINDS` of a structure's title."""
        keys = {kind.structure.title: key for key, kind in KINDS.items() if self.result.anatomy}
        if title not in keys:
            raise ValueError(
                f"There is no structure {title!r}; use {', '.join(keys) or 'brain mode'}."
            )
        return keys[title]

    def _checked_member(self, name: str) -> str:
        if name not in self.full.members:
            raise ValueError(f"There is no member {name!r}; use {', '.join(self.full.members)}.")
        return name

    # The ensemble

    def set_members(self, names: Iterable[str]) -> None:
        """Let only some members vote. Nothing is fitted again.

        Parameters
        ----------
        names
            Any members of `full`, including those that were left out before.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_members(["sfcm"])
        >>> list(view.result.members), list(view.full.members)
        (['sfcm'], ['fcm', 'sfcm'])
        """
        self.set_result(self.recombine(names, self.result.settings.rule))

    def set_rule(self, rule: str, weights: Mapping[str, float] | None = None) -> None:
        """Combine the members by another rule. Nothing is fitted again.

        Parameters
        ----------
        rule
            A rule on votes: "majority", "weighted" or "staple". Or a rule on memberships, which a
            loaded result does not have: "sum", "product", "max", "min" or "median".
        weights
            Each member's weight by its name, for the rule "weighted".

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_rule("weighted", {"fcm": 1, "sfcm": 2})
        >>> np.array_equal(view.result.labels, view.result.members["sfcm"].labels)
        True
        """
        self.set_result(self.recombine(self.result.members, rule, weights))

    def set_threshold(self, *, agreement: float | None = None, theta: float | None = None) -> None:
        """Move the threshold between mild and strong disagreement. The maps and metrics follow.

        Parameters
        ----------
        agreement
            Disagreement is mild where more than this fraction of the members agree, 0.5 to 0.99.
        theta
            The threshold as a diversity, above 0 and at most 1. It overrules ``agreement``.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> view.set_threshold(theta=0.6)
        >>> view.result.theta
        0.6
        """
        self._update(self.result.with_threshold(agreement=agreement, theta=theta))

    def recombine(
        self,
        names: Iterable[str],
        rule: str,
        weights: Mapping[str, float] | None = None,
        *,
        votes_only: bool = False,
    ) -> Result:
        """Combine some members by a rule, for `set_result`. A worker may call this.

        ``votes_only`` skips the slow pass over the memberships. The labels are then right, but the
        uncertainty is only that of the votes.
        """
        wanted, settings = set(map(self._checked_member, names)), self.full.settings
        members = {name: member for name, member in self.full.members.items() if name in wanted}
        if weights is None and rule == settings.rule and settings.weights:
            weights = {name: settings.weights[name] for name in members}
        result = self._with_corrections(self.full)
        if votes_only:
            result = replace(result, fitted=None)
        if (list(members), rule, weights) != (
            list(result.members),
            settings.rule,
            settings.weights,
        ):
            result = result.with_ensemble(members, rule, weights)
        result = self._with_threshold(result)
        _ = result.tally  # Count the votes here, and not later in the window's thread.
        return result

    def set_result(self, result: Result) -> None:
        """Show what `recombine` gave, with the threshold and the corrections as they are now."""
        self._update(self._with_threshold(self._with_corrections(result)))

    @property
    def with_left_out(self) -> Result:
        """The ensemble on screen, in a form that also saves the members that do not vote."""
        if self.result.members.keys() == self.full.members.keys():
            return self.result
        everyone = FullEnsemble(self.full.members, self.full.settings)
        return replace(self.result, full_ensemble=everyone)

    def _with_threshold(self, result: Result) -> Result:
        """Give a result the threshold on screen, unless it has that already."""
        own, shown = result.settings, self.result.settings
        if (own.agreement, own.theta) == (shown.agreement, shown.theta):
            return result
        return result.with_threshold(agreement=shown.agreement, theta=shown.theta)

    def _with_corrections(self, result: Result) -> Result:
        """Give a result the corrections on screen, unless it has those already."""
        own, shown = Corrections.of(result), Corrections.of(self.result)
        pairs = zip(own, shown, strict=True)
        if all(a is b or (a is not None and b is not None and np.all(a == b)) for a, b in pairs):
            return result
        return result.with_corrections_of(shown)

    def _update(self, result: Result) -> None:
        """Put a result on screen. If it lacks the map that was shown, return to the overview."""
        self.result = result
        self._follow_choices()
        self.set_evaluation(None)

    def _follow_choices(self) -> None:
        if self.compared not in self.pinned:
            self.compared = next(iter(self.pinned), None)
        if self._over_scan not in self.choices:
            self._over_scan = "overview"
        if self.in_slices not in self.choices:
            self.showing = "overview" if self.showing == self.in_slices else self.showing
            self.in_slices = "overview"

    # Scores

    def set_truth(self, truth: Any) -> None:
        """Choose the reference segmentation, and drop the scores against the earlier one."""
        self.truth = truth
        if truth is None and self.in_slices == "errors":
            self.show("overview")
        self.set_evaluation(None)

    def set_evaluation(self, evaluation: Evaluation | None) -> None:
        """Show the scores of `result` that a worker has computed."""
        self.evaluation = evaluation
        self.changed.emit()

    def unpin(self, *names: str) -> None:
        """Drop pinned ensembles from the comparison.

        Parameters
        ----------
        *names
            The ensembles to drop. With no names, all are dropped.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> _ = view.pin("both")
        >>> view.unpin("both")
        >>> list(view.comparison().ensembles)
        ['current']
        """
        self.pinned = {key: each for key, each in self.pinned.items() if names and key not in names}
        self._follow_choices()
        self.changed.emit()

    def show_comparison(self, name: str | None = None) -> None:
        """Show the labels of the ensemble on screen only where a pinned ensemble has other ones.

        Parameters
        ----------
        name
            The pinned ensemble. The default is the one that was pinned last.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> _ = view.pin("both")
        >>> view.set_members(["sfcm"])
        >>> view.show_comparison("both")
        >>> view.layers["comparison"].visible
        True
        """
        if (name := name or next(reversed(self.pinned), "")) not in self.pinned:
            raise ValueError(f"No ensemble is pinned as {name!r}; pin one first.")
        self.compared = name
        self.show("comparison")

    def comparison(self) -> Comparison:
        """Compare the pinned ensembles with the one on screen, which is named "current".

        Returns
        -------
        Comparison
            Its ``table()`` has a row of metrics for each ensemble, and its ``ranking`` has their
            names, the best first.

        Examples
        --------
        >>> from napari.components import ViewerModel
        >>> sample = nq.samples.phantom_2d(64)
        >>> view = nq.show(nq.segment(sample.image, members=["fcm", "sfcm"]), ViewerModel())
        >>> _ = view.pin("both")
        >>> view.set_members(["fcm"])
        >>> list(view.comparison().ensembles)
        ['both', 'current']
        """
        current = {unused_name("current", self.pinned): summarize(self.result, self.evaluation)}
        return compare(self._summaries | current)

    @property
    def _summaries(self) -> dict[str, Summary]:
        return {name: each.summary for name, each in self.pinned.items()}
