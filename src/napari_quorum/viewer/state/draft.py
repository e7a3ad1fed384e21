"""One subject under review: the result that the study holds, and the changes not yet saved."""

from dataclasses import replace

from napari_quorum.api.result import Result
from napari_quorum.cohort.review import Study
from napari_quorum.results.corrections import Corrections
from napari_quorum.store.load import with_current_files
from napari_quorum.viewer.state.history import Change, Histories, History


class Draft:
    """Saves a subject's corrections. Only the review's writing thread calls the saving methods.

    A save may merge in another reviewer's corrections, and these reach the screen only later. So a
    save applies the changes made on screen to the stored corrections. It does not replace them.
    """

    def __init__(self, study: Study, name: str, stored: Result, histories: Histories) -> None:
        self.study, self.name, self.histories = study, name, histories
        self.stored = stored
        """The result as it was last loaded or saved."""
        self.base = Corrections.of(stored)
        """The corrections that were on screen at that time."""
        self.run: Result | None = None
        """The `ResultState.full` that stands for `stored` on screen. Any other is a new run."""
        self.was_merged = False
        """Whether `stored` has another reviewer's changes that are not yet on screen."""
        self.was_rewritten = False
        """Whether the maps on screen are lazy, and their files have since been replaced."""

    @property
    def history(self) -> History:
        """The history of the corrections that were made in the stored result's classes."""
        return self.histories.of(self.stored)

    @property
    def has_changes(self) -> bool:
        """Whether corrections were made or undone since the last save."""
        return self.history.n_edits != self.history.n_saved

    def save_corrections(self) -> None:
        """Save the stored result with the latest corrections, whichever ensemble is on screen."""
        history = self.history
        n_edits, latest = history.n_edits, history.latest
        if (result := self._changed(self.stored, latest)) is not self.stored:
            self._save(result)
        self.base, history.n_saved = latest, n_edits

    def save_shown(self, run: Result, shown: Result, n_edits: int) -> None:
        """Save ``shown``, the ensemble of ``run`` that was on screen after ``n_edits`` edits."""
        result, stored = shown, self.stored
        if self.histories.of(shown) is not self.history:
            self.save_corrections()  # They are in other classes, so the study keeps them apart.
        else:
            if run is self.run:  # The origin tells the study which save the changes start from.
                result = replace(with_current_files(shown), origin=stored.origin)
            result = result.with_corrections_of(self._changed(stored, Corrections.of(shown)))
        self._save(result)
        self.run, self.was_rewritten = run, result.is_lazy
        self.base, self.history.n_saved = Corrections.of(shown), n_edits

    def bring_to_screen(self) -> Result:
        """Return the stored result with the unsaved changes, which the caller must then show."""
        result = self.stored
        if self.has_changes:
            result = self._changed(result, self.history.latest)
        self.base, self.was_merged, self.was_rewritten = Corrections.of(self.stored), False, False
        return result

    def _changed(self, stored: Result, corrections: Corrections) -> Result:
        """Apply to ``stored`` the change that leads from `base` to ``corrections``."""
        change = Change.between(self.base, corrections, stored.grid.shape)
        if change.is_empty:
            return stored
        return stored.with_corrections_of(change.apply(Corrections.of(stored)))

    def _save(self, result: Result) -> None:
        """Write a result into the study, and note whether another reviewer's work was merged in."""
        self.stored = saved = self.study.save(self.name, result)
        change = Change.between(Corrections.of(result), Corrections.of(saved), result.grid.shape)
        self.was_merged |= not (saved.settings == result.settings and change.is_empty)
