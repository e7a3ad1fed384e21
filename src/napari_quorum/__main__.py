"""``python -m napari_quorum`` is the ``napari-quorum`` command."""

import sys

from napari_quorum.cli import main

if __name__ == "__main__":
    sys.exit(main())
