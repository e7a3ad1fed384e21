"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, float], object]
"""Takes the stage and the share done, from any thread. It cancels the work by raising."""
