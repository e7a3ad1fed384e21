"""Long actions, written once for scripts and for the window.

An action is a generator. It yields None where a window may redraw, or a function to be called in a
worker, whose value it gets back. For a script it runs to its end at once.
"""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

Steps = Generator[Callable[[], Any] | None, Any, None]

_TURN_SECONDS = 0.125


def in_turns(calls: Iterable[Callable[[], object]]) -> Steps:
    """Calls of like length, as many between two redraws as the window can wait for."""
    spent = last = 0.0
    for call in calls:
        if spent + last > _TURN_SECONDS:
            yield None
            spent = 0
        start = time.monotonic()
        call()
        spent += (last := time.monotonic() - start)


def finish(steps: Steps) -> None:
    """Run an action to its end."""
    with suppress(StopIteration):
        work = next(steps)
        while True:
            try:
                value = work and work()
            except Exception as error:  # the action sees it, as it does that of a worker
                work = steps.throw(error)
            else:
                work = steps.send(value)


PLAYER: ContextVar[Callable[[Steps], None]] = ContextVar("player", default=finish)
"""A widget puts its own here while it acts for the user."""


def play(steps: Steps) -> None:
    """Start an action. Its first step has been taken when this returns."""
    PLAYER.get()(steps)


def is_played() -> bool:
    """Whether a widget plays the actions, and not a script."""
    return PLAYER.get() is not finish
