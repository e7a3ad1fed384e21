"""Expand wildcards in the names of files, which the shells of Windows leave to the program."""

import glob
import os
from collections.abc import Iterable


def expand(word: str) -> list[str]:
    """The files that match a pattern, in order; the word itself if it is a file or matches none."""
    pattern = os.path.expanduser(word)  # noqa: PTH111, as a Path would lose a trailing slash
    if os.path.lexists(pattern):
        return [word]
    # Brackets are a set of characters to a shell, but are also common in the names of folders.
    found = glob.glob(pattern) or glob.glob(pattern.replace("[", "[[]"))  # noqa: PTH207
    return sorted(found) or [word]


def expand_all(words: Iterable[str]) -> list[str]:
    """`expand` for an argument that takes a list of files."""
    return [file for word in words for file in expand(word)]


def expand_one(word: str) -> str:
    """`expand` for an argument that takes one file."""
    first, *others = expand(word)
    if others:
        raise ValueError(f"{word} matches {len(others) + 1} files; name one, such as {first}.")
    return first
