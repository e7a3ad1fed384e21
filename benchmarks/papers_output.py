"""Where the papers' tables and figures go."""

import math
from contextlib import contextmanager

from common import print_table
from matplotlib.figure import Figure

from napari_quorum.io.tables import to_csv


class Output:
    """A folder of CSV and PNG files. Tables are printed too, as Markdown."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def table(self, name, rows, digits=3):
        def shown(value):
            if isinstance(value, float):
                return "–" if math.isnan(value) else f"{value:.{digits}f}"
            return value

        (self.folder / f"{name}.csv").write_text(to_csv(rows), encoding="utf-8", newline="")
        print(f"## {name}\n")
        print_table(list(rows[0]), [map(shown, row.values()) for row in rows])

    @contextmanager
    def figure(self, name, width, height):
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(self.folder / f"{name}.png", dpi=100)


def show(axes, image, title, **style):
    """One picture of a figure, with its first row at the bottom."""
    axes.imshow(image, origin="lower", interpolation="nearest", **style)
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
