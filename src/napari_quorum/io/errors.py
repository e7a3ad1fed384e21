"""What readers raise."""

from collections.abc import Iterator
from contextlib import contextmanager


class Unusable(ValueError):
    """A sound image that cannot be used. Unlike a parser's errors, its message is for the user."""


class NotEnoughMemory(Unusable, MemoryError):
    """A job that needs more memory than this process may use."""


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """Each parser has its own ways to fail on a damaged file. Make them one line of OSError."""
    try:
        yield
    except (Unusable, PermissionError, MemoryError):
        raise
    except Exception as error:
        cause = "it is truncated" if isinstance(error, EOFError) else " ".join(str(error).split())
        raise OSError(
            f"{name} cannot be read: {cause.rstrip('.')}; copy or export the scan again."
        ) from error
