"""The ``napari-quorum`` command."""

import sys
from collections.abc import Sequence

from napari_quorum.cli.parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 for success, 1 for bad input and 2 for bad usage."""
    options = build_parser().parse_args(arguments)
    from napari_quorum.cli import commands

    try:
        status: int = getattr(commands, options.command)(options)
    except (ValueError, OSError) as error:
        print(f"napari-quorum: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("napari-quorum: Interrupted; what was finished is saved.", file=sys.stderr)
        return 130
    return status
