"""One result under review: the ensemble that is chosen, its score, and what is shown of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from psygnal import Signal

from napari_quorum.analysis.comparison import Comparison, Summary, compare, summarize
from napari_quorum.analysis.evaluation import Evaluation
from napari_quorum.analysis.hotspots import Hotspot, find_hotspots
from napari_quorum.analysis.whole import check_whole
from napari_quorum.api.result import Result
from napari_quorum.classifiers import unused_name
from napari_quorum.engine.members import LabelMap
from napari_quorum.results.maps import MAPS

SHOWN = (*(kind.title for kind in MAPS.values()), "member", "differences", "errors", "grid", "3-D")
"""What a result can show."""


class ResultState:
    """Each call changes the state, and a signal tells layers and docks to follow."""

    changed = Signal()
    """The ensemble or its figures have changed."""
    displayed = Signal()
    """Another map, member or style is to be shown."""

    def __init__(self, result: Result) -> None:
        self.full = result
        """The run with all its members."""
        self.result = result
        """The ensemble as it is shown: the chosen members, rule and θ."""
        self.showing = self._in_slices = "diversity"
        self.member = next(iter(result.members))
        self.against: str | None = None
        """The member that differences are taken from; None for the consensus."""
        self.contours, self.anatomy = False, True
        self.truth: Any = None
        self.evaluation: Evaluation | None = None
        """The score against `truth`; None once either has changed."""
        self.pinned: dict[str, Summary] = {}

    # What is shown

    def show(self, what: str) -> None:
        """Show a map over the anatomy, the current "member", its "differences", or all of them."""
        if what not in SHOWN:
            raise ValueError(f"There is no {what!r} to show; use {', '.join(SHOWN)}.")
        if what == "errors" and self.truth is None:
            raise ValueError("The errors need a truth; choose one first.")
        if what == "3-D":
            if len(self.result.grid.shape) < 3:
                raise ValueError("A 2-D image has no 3-D view.")
            check_whole("A 3-D view", self.result.labels)
        self.showing = what
        if what not in ("grid", "3-D"):
            self._in_slices = what
        self.displayed.emit()

    def show_member(self, name: str | None = None) -> None:
        """Show one member's labels over the anatomy; by default those of the current member."""
        self.member = self._known(self.member if name is None else name)
        self.show("member")

    def step(self, by: int = 1) -> None:
        """Go on to the next member, or back with -1. The first step shows the current one."""
        if self.showing in ("member", "differences"):
            names = list(self.full.members)
            self.member = names[(names.index(self.member) + by) % len(names)]
        self.show("differences" if self.showing == "differences" else "member")

    def show_differences(self, name: str | None = None, against: str | None = None) -> None:
        """Show a member only where it differs from the consensus, or from another member."""
        self.member = self._known(self.member if name is None else name)
        self.against = None if against is None else self._known(against)
        self.show("differences")

    def show_slices(self) -> None:
        """Return from the grid or from 3-D to what was shown before."""
        if self.showing != self._in_slices:
            self.show(self._in_slices)

    def set_contours(self, contours: bool) -> None:
        """Draw the consensus and the members as outlines, or filled."""
        self.contours = contours
        self.displayed.emit()

    def set_anatomy(self, anatomy: bool) -> None:
        """Show the anatomy in the non-diverse voxels of the two maps, or draw them black."""
        self.anatomy = anatomy
        self.displayed.emit()

    def _known(self, name: str) -> str:
        if name not in self.full.members:
            raise ValueError(f"There is no member {name!r}; use {', '.join(self.full.members)}.")
        return name

    # The ensemble

    def set_members(self, names: Iterable[str]) -> None:
        """Let only these members vote. Nothing is refitted."""
        self.set_result(self.recombine(names, self.result.settings.rule))

    def set_rule(self, rule: str, weights: Mapping[str, float] | None = None) -> None:
        """Combine the members by another rule. Nothing is refitted."""
        self.set_result(self.recombine(self.result.members, rule, weights))

    def set_threshold(self, *, agreement: float | None = None, theta: float | None = None) -> None:
        """Recolour and recount for another agreement level or θ."""
        self._update(self.result.with_threshold(agreement=agreement, theta=theta))

    def recombine(
        self,
        names: Iterable[str],
        rule: str,
        weights: Mapping[str, float] | None = None,
        *,
        votes_only: bool = False,
    ) -> Result:
        """The result of some members under a rule, for `set_result`. A worker may call this.

        With ``votes_only`` it is that of their labels alone, whose uncertainty is D.
        """
        full = replace(self.full, fitted=None) if votes_only else self.full
        members = {name: full.members[self._known(name)] for name in names}
        members = {name: members[name] for name in full.members if name in members}
        if weights is None and rule == full.settings.rule and full.settings.weights:
            weights = {name: full.settings.weights[name] for name in members}
        classifiers = {name: member.classifier or LabelMap() for name, member in members.items()}
        settings = replace(self.result.settings, members=classifiers, rule=rule, weights=weights)
        result = replace(full, settings=settings).with_members(members)
        _ = result.tally
        return result

    def set_result(self, result: Result) -> None:
        """Show what `recombine` gave, at the threshold that is in force by now."""
        now = self.result.settings
        if (result.settings.agreement, result.settings.theta) != (now.agreement, now.theta):
            result = result.with_threshold(agreement=now.agreement, theta=now.theta)
        self._update(result)

    def set_run(self, result: Result) -> None:
        """Show another run of the same scan."""
        self.full = result
        if self.member not in result.members:
            self.member = next(iter(result.members))
        if self.against not in result.members:
            self.against = None
        self._update(result)
        self.displayed.emit()

    def _update(self, result: Result) -> None:
        self.result = result
        self.set_evaluation(None)

    # Figures

    def hotspots(self, count: int = 20) -> list[Hotspot]:
        """The largest connected unhealthy regions, largest first."""
        return find_hotspots(self.result, count)

    def voxels(self, source: Any, role: str) -> Any:
        """A truth or a region as the result takes it."""
        return source

    def set_truth(self, truth: Any) -> None:
        """Choose the truth: a layer, an array, a Volume or a path, or None for none."""
        self.truth = truth
        if truth is None and self._in_slices == "errors":
            self.show("diversity")
        self.set_evaluation(None)

    def evaluate(self, truth: Any = None) -> Evaluation:
        """Score the ensemble against ``truth``, or the one chosen before, and fill "errors"."""
        truth = self.truth if truth is None else truth
        if truth is None:
            raise ValueError("There is no truth to score against; give one.")
        evaluation = self.result.evaluate(self.voxels(truth, "truth"))
        self.truth = truth
        self.set_evaluation(evaluation)
        return evaluation

    def set_evaluation(self, evaluation: Evaluation | None) -> None:
        """Show a score of `result` that a worker has computed."""
        self.evaluation = evaluation
        self.changed.emit()

    def metrics_in(self, region: Any) -> Mapping[str, float]:
        """The metrics where a layer or an array is not 0."""
        return self.result.metrics_in(self.voxels(region, "region"))

    def pin(self, name: str = "") -> Comparison:
        """Keep the figures of the ensemble as it is now, to compare it with others."""
        if self.truth is not None and (self.evaluation is None or not self.result.is_lazy):
            self.evaluate()  # again, as a truth can be edited unseen
        name = unused_name(name or f"E{len(self.pinned) + 1}", self.pinned)
        self.pinned[name] = summarize(self.result, self.evaluation)
        self.changed.emit()
        return compare(self.pinned)

    def unpin(self, *names: str) -> None:
        """Drop pinned ensembles from the comparison; with no names, all of them."""
        self.pinned = {key: each for key, each in self.pinned.items() if names and key not in names}
        self.changed.emit()

    def comparison(self) -> Comparison:
        """The pinned ensembles, and the current one."""
        current = {unused_name("current", self.pinned): summarize(self.result, self.evaluation)}
        return compare({**self.pinned, **current})

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Save the ensemble as it is shown; see `Result.save`."""
        return self.result.save(folder, overwrite=overwrite)
