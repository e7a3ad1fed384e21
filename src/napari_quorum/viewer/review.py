"""A study in a viewer, one subject at a time. Every action of the study dock is a call on it."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from napari.layers import Layer
from psygnal import Signal

from napari_quorum.cohort.review import Study, Subject, Verdict
from napari_quorum.core.arrays import Array
from napari_quorum.core.volume import Volume
from napari_quorum.viewer.scene.placement import Placement
from napari_quorum.viewer.scene.scans import moving, scan_layer, set_data
from napari_quorum.viewer.state.steps import Steps, is_played, play
from napari_quorum.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_quorum.api.result import Result
    from napari_quorum.viewer.view import ResultView


class Review:
    """Goes through a study, worst first. A subject's corrections are saved on leaving it."""

    changed = Signal()

    def __init__(self, workspace: Workspace, study: Study) -> None:
        self.workspace, self.study = workspace, study
        self.names = [subject.name for subject in study.subjects]
        self.name: str | None = None
        """The subject on screen."""
        self.view: ResultView | None = None
        """Its result; None for a scan that has none."""
        self._wanted: str | None = None
        self._saved: Array | None = None
        """The corrections of the subject on screen, as they were last saved."""
        self._unsaved: dict[str, tuple[Result, Array | None]] = {}
        self._writer = ThreadPoolExecutor(1, "quorum-study")
        workspace.changed.connect(self._on_views)

    @property
    def subject(self) -> Subject | None:
        """What is known of the subject on screen."""
        return None if self.name is None else self.study[self.name]

    def go_to(self, name: str) -> None:
        """Show a subject."""
        play(self._go_to(self.study[name]))

    def step(self, by: int = 1) -> None:
        """Show the next subject, or with -1 the one before."""
        index = self.names.index(self._wanted) + by if self._wanted else 0
        if 0 <= index < len(self.names):
            self.go_to(self.names[index])

    def judge(
        self, verdict: Verdict | None = None, comment: str | None = None, name: str | None = None
    ) -> None:
        """Record "pass", "fail" or "", a comment, or both; by default for the subject on screen."""
        if name := name or self.name:
            play(self._await(self._writer.submit(self.study.judge, name, verdict, comment)))

    def decide(self, verdict: Verdict) -> None:
        """Judge the subject on screen, and go on."""
        if self._wanted == self.name:  # and not one that has yet to be seen
            name = self.name
            self.step()
            self.judge(verdict, name=name)

    @property
    def has_changes(self) -> bool:
        """Whether the subject on screen has corrections that are not saved."""
        return self.view is not None and self.view.result.corrections is not self._saved

    def save(self) -> None:
        """Write the corrections of the subject on screen into the study."""
        play(self._await(self._start_saving()))

    def close(self) -> None:
        """Save, wait until all is written, and take the subject's layers away."""
        self.wait()
        self._show(None, None)

    def wait(self) -> None:
        """Save, and wait until all is written."""
        self._start_saving().result()

    def _start_saving(self) -> "Future[None]":
        if self.has_changes and self.view is not None and self.name is not None:
            self._saved = self.view.result.corrections
            self._unsaved[self.name] = self.view.full, self._saved
        return self._writer.submit(self._write)

    def _write(self) -> None:
        """What cannot be written stays in memory, and is tried again."""
        for name, entry in list(self._unsaved.items()):
            self.study.save(name, _corrected(*entry))
            if self._unsaved[name] is entry:
                del self._unsaved[name]

    def _await(self, writing: "Future[None]") -> Steps:
        if not writing.done():
            # A short wait, and then to the back of the queue, so that the next key need not wait.
            yield partial(wait, [writing], 0.05 if is_played() else None)
            play(self._await(writing))
            return
        writing.result()
        self.changed.emit()

    def _on_views(self) -> None:
        if self.view is not None and self.view not in self.workspace.views:  # as the window closes
            self._start_saving()
            self.view = None

    def _load(self, name: str) -> "tuple[Result, Volume | None]":
        if name not in self._unsaved:
            return self.study.load(name)
        entry = self._unsaved.get(name)
        result, scan = self._writer.submit(self.study.load, name).result()  # after its save
        return (_corrected(*entry) if entry and name in self._unsaved else result), scan

    def _go_to(self, subject: Subject) -> Steps:
        self._wanted = subject.name
        yield None
        if self._wanted != subject.name or self.name == subject.name:  # the key is held down
            return
        result = scan = None
        try:
            if subject.has_result:
                result, scan = yield partial(self._load, subject.name)
        except (OSError, ValueError):
            self._leave(subject.name, None, None)
            raise
        saving = self._leave(subject.name, result, scan)
        if self.view is not None:
            yield from self.workspace.complete(self.view)
        play(self._await(saving))

    def _leave(self, name: str, result: "Result | None", scan: Volume | None) -> "Future[None]":
        """Start saving the subject on screen, and show another."""
        saving = self._start_saving()
        self.name, self._saved = name, None if result is None else result.corrections
        self._show(result, scan)
        self.changed.emit()
        return saving

    def _show(self, result: "Result | None", scan: Volume | None) -> None:
        """The layers are kept where they can be, as making each takes a tenth of a second."""
        workspace = self.workspace
        view, self.view = self.view, None
        source = view and view.source
        if view is not None and not (result and _is_like(view.result, result)):
            view.close()
            view = None
        if source is not None and (view is None or scan is None or not _refill(source, scan)):
            workspace.viewer.layers.remove(source)
            source = None
        if scan is not None and source is None:
            source = workspace.viewer.add_layer(Layer.create(*scan_layer(scan)))
            workspace.viewer.layers.move(len(workspace.viewer.layers) - 1, 0)
        if result is not None and view is None:
            self.view = workspace.place(result, source=source)
        elif result is not None and view is not None:
            self.view, view.layers.scan = view, source
            placement = Placement.of_layer(source) if source else Placement.of_grid(result.grid)
            view.set_scan(result, replace(placement, grid=result.grid))


def _corrected(run: "Result", corrections: Array | None) -> "Result":
    """The whole run, whichever members are on screen."""
    return run if corrections is run.corrections else run.with_corrections(corrections)


def _is_like(one: "Result", other: "Result") -> bool:
    return len(one.grid.shape) == len(other.grid.shape) and not (one.is_lazy or other.is_lazy)


def _refill(layer: Layer, scan: Volume) -> bool:
    """Put another scan into a layer, if both are single volumes."""
    data, state, _ = scan_layer(scan)
    if (
        layer.multiscale
        or layer.rgb
        or scan.coarser
        or scan.n_volumes > 1
        or layer.ndim != data.ndim
    ):
        return False
    with moving(layer):
        set_data(layer, data)
        Placement.of_grid(scan.grid).apply(layer)
    layer.metadata, layer.name = state["metadata"], state["name"]
    limits = state["contrast_limits"] or (0, 1)
    layer.contrast_limits_range, layer.contrast_limits = limits, limits
    return True
