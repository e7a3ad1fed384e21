"""Work that must not freeze the window."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLabel, QProgressBar, QVBoxLayout, QWidget

from napari_quorum.core.progress import Progress
from napari_quorum.viewer.state.steps import PLAYER, Steps
from napari_quorum.viewer.widgets.layout import before_quitting

_POLL_MS = 4
_REPORT_SECONDS = 0.3
"""Each change of a label has Qt compose the canvas anew, which takes a core from the job."""


def plain_label(text: str = "") -> QLabel:
    """A label that wraps, and that takes no name of a file or a layer for HTML."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    return label


@dataclass
class _Job:
    """What a worker and the window share. The worker never touches Qt, which may be gone."""

    stage: str
    done: Callable[[Any], object] | None
    failed: Callable[[], None] | None
    closed: Event
    fraction: float = 0
    reported: float = field(default_factory=time.monotonic)
    cancelled: bool = False

    def progress(self, stage: str, fraction: float) -> None:
        if self.cancelled or self.closed.is_set():
            raise CancelledError
        self.stage, self.fraction = stage, fraction


class Background(QWidget):
    """Runs one job at a time in a thread, and shows its progress or its error.

    A new job cancels the one before it, so only the last of a burst of changes is worked out.
    """

    ERROR_STYLE = "color: #e8743b;"
    """Legible on the dark and the light theme."""

    def __init__(self, *, show_bar: bool = False) -> None:
        super().__init__()
        self.message, self.bar = plain_label(), QProgressBar()
        self._show_bar = show_bar
        self._pool = ThreadPoolExecutor(1, "quorum")
        self._running: tuple[_Job, Future[Any]] | None = None
        self._actions: deque[tuple[Steps, Future[Any] | None]] = deque()
        """Those under way, each with the work that it awaits."""
        self._closed = Event()
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)
        self.destroyed.connect(self._closed.set)
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(6)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.message)
        layout.addWidget(self.bar)
        self.bar.hide()
        self.say("")

    @property
    def busy(self) -> bool:
        """Whether a job is waiting, running, or being shown."""
        return self._running is not None or bool(self._actions)

    def start(
        self,
        stage: str,
        work: Callable[[Progress], Any],
        done: Callable[[Any], object] | None = None,
        failed: Callable[[], None] | None = None,
    ) -> None:
        """Run ``work(progress)`` in the thread, then ``done(its value)`` in the window's.

        ``done`` may return steps, which are then played.
        """
        self.cancel()
        job = _Job(stage, done, failed, self._closed)
        self._running = job, self._pool.submit(work, job.progress)
        self.bar.reset()
        self.bar.setVisible(self._show_bar)
        self.say(stage)
        self._timer.start()

    def play(self, steps: Steps) -> None:
        """Take an action's first step now, and the rest in turn with redraws between them."""
        self._advance(steps, None, self._actions.append)

    def _advance(
        self, steps: Steps, awaited: "Future[Any] | None", queue: Callable[[Any], None]
    ) -> None:
        with self.reporting(), suppress(StopIteration):
            error = awaited and awaited.exception()
            work = steps.throw(error) if error else steps.send(awaited and awaited.result())
            queue((steps, work and self._pool.submit(work)))
            self._timer.start()

    def cancel(self, message: str = "") -> None:
        """Drop the job. Its thread stops when it next reports progress."""
        if self._running is not None:
            job, future = self._running
            job.cancelled = True
            future.cancel()
            self._running = None
            self.bar.hide()
            self.say(message)

    def say(self, text: str, *, is_error: bool = False) -> None:
        """Show a message; an empty one takes no room."""
        if (style := self.ERROR_STYLE if is_error else "") != self.message.styleSheet():
            self.message.setStyleSheet(style)
        self.message.setText(text)
        self.message.setVisible(bool(text))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Act for the user: long actions are played, and an error is shown as a message."""
        token = PLAYER.set(self.play)
        try:
            yield
        except (ValueError, OSError, ImportError) as error:
            self.say(str(error), is_error=True)
        except Exception as error:
            logging.getLogger(__name__).exception("A job failed")
            self.say(f"{type(error).__name__}: {error}", is_error=True)
        finally:
            PLAYER.reset(token)

    def _poll(self) -> None:
        if self._actions:
            if (awaited := self._actions[0][1]) is None or awaited.done():
                self._advance(*self._actions.popleft(), self._actions.appendleft)
        elif self._running is None:
            self._timer.stop()
        elif self._running[1].done():
            (job, future), self._running = self._running, None
            self.bar.hide()
            self.say("")
            with self.reporting():
                if job.failed and future.exception():
                    job.failed()
                value = future.result()
                outcome = job.done(value) if job.done else None
                if isinstance(outcome, Generator):
                    self.play(outcome)
        elif time.monotonic() > (job := self._running[0]).reported + _REPORT_SECONDS:
            job.reported = time.monotonic()
            self.say(job.stage)
            self.bar.setValue(round(100 * job.fraction))


class Saving(Background):
    """Writes files one after another. Neither a further save nor a closed window stops one."""

    def __init__(self) -> None:
        super().__init__(show_bar=True)
        self._writer = ThreadPoolExecutor(1, "quorum-save")
        self._saves: list[tuple[str, Future[Any]]] = []
        self._job = _Job("Saving", None, None, Event())
        before_quitting(self._writer.shutdown)

    def add(self, name: str, work: Callable[[Progress], Any]) -> None:
        """Save ``name`` by ``work(progress)``, after what is being saved already."""
        save = self._writer.submit(work, self._job.progress)
        save.add_done_callback(partial(_log_failure, name))
        self._saves.append((name, save))
        self.start("Saving", partial(_wait_for, save, self._job), self._report)

    def _report(self, _: None) -> None:
        saves, self._saves = self._saves, []
        errors = [save.exception() for _, save in saves]
        lines = [
            f"{name} was not saved: {error}" if error else f"Saved as {name}."
            for (name, _), error in zip(saves, errors, strict=True)
        ]
        self.say("\n".join(lines), is_error=any(errors))


def _wait_for(save: "Future[Any]", job: _Job, progress: Progress) -> None:
    while not wait([save], _POLL_MS / 100).done:
        progress(job.stage, job.fraction)


def _log_failure(name: str, save: "Future[Any]") -> None:
    """The dock may be gone by now."""
    if error := save.exception():
        logging.getLogger(__name__).error("%s was not saved: %s", name, error)
