"""A table that the user can copy and export as CSV."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, cast

from qtpy.QtCore import Qt
from qtpy.QtGui import QGuiApplication
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_quorum.io.atomic import staged
from napari_quorum.io.tables import to_csv
from napari_quorum.io.units import format_number
from napari_quorum.viewer.dock.section import Section
from napari_quorum.viewer.widgets.layout import SMALL, ask_for_file, tooltip

Rows = Sequence[Mapping[str, Any]]

_ROW_HEIGHT = 20
_LONG_TEXT = 20
"""A cell with more characters than this may be cut short, so its tooltip repeats the text."""


def _text_of(value: Any) -> str:
    """Format a value for a cell. The CSV export has every digit."""
    if isinstance(value, Real):
        return format_number(cast("float", value))
    return "" if value is None else str(value)


class Table(Section):
    """Rows under a heading. The table is as tall as its rows, because the page scrolls.

    A ``wide`` table scrolls sideways. In any other, the first column shrinks to fit. One with more
    than ``most_rows`` scrolls by itself.
    """

    def __init__(self, title: str, *, wide: bool = False, most_rows: int = sys.maxsize) -> None:
        self.cells = cast("Any", QTableWidget())  # Qt's stubs make every header optional.
        self._wide, self._most_rows = wide, most_rows
        self.rows: Rows = []
        self.tips: Mapping[str, str] = {}
        """The tooltips of some cells and columns, by their text."""
        super().__init__(title, self.cells, {"Copy": self.copy, "CSV": self._export})
        self.cells.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.cells.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.cells.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.cells.setHorizontalScrollMode(QTableWidget.ScrollMode.ScrollPerPixel)
        self.cells.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # It would take the keys of the tour.
        self.cells.setWordWrap(False)
        self.cells.verticalHeader().hide()
        self.cells.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT)
        self.cells.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.cells.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.cells.setStyleSheet(f"QTableView, QHeaderView {{ {SMALL} }}")
        self.cells.horizontalHeader().setStretchLastSection(wide)
        self.cells.horizontalHeader().setHighlightSections(False)
        self.cells.horizontalScrollBar().rangeChanged.connect(self._fit_height)

    def fill(self, rows: Rows) -> None:
        """Show ``rows``. A table without rows is hidden."""
        if rows == self.rows:
            return
        self.rows = rows
        columns = list(dict.fromkeys(column for each in rows for column in each))
        self.cells.setRowCount(len(rows))
        self.cells.setColumnCount(len(columns))
        self.cells.setHorizontalHeaderLabels(columns)
        for j, column in enumerate(columns):
            self.cells.horizontalHeaderItem(j).setToolTip(self.tips.get(column, ""))
        for i, each in enumerate(rows):
            for j, column in enumerate(columns):
                self._set_cell(i, j, each.get(column))
        self.cells.resizeColumnsToContents()
        if rows and not self._wide:
            self.cells.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._fit_height()
        self.setVisible(bool(rows))

    def copy(self) -> None:
        """Put the table on the clipboard as CSV."""
        if (clipboard := QGuiApplication.clipboard()) is not None:
            clipboard.setText(to_csv(self.rows))

    def _export(self) -> None:
        """Ask for a file and write CSV, with the byte order mark that spreadsheets need."""
        if path := ask_for_file(self, self.title, [".csv"]):
            with staged(path) as draft:
                draft.write_text(to_csv(self.rows), encoding="utf-8-sig", newline="")

    def _set_cell(self, row: int, column: int, value: Any) -> None:
        if (item := self.cells.item(row, column)) is None:
            self.cells.setItem(row, column, item := QTableWidgetItem())
        text, align = _text_of(value), Qt.AlignmentFlag
        side = align.AlignRight if isinstance(value, Real) else align.AlignLeft
        item.setText(text)
        item.setTextAlignment(side | align.AlignVCenter)
        tip = self.tips.get(text) or (text if len(text) > _LONG_TEXT else "")
        item.setToolTip(tip and tooltip(tip))

    def _fit_height(self) -> None:
        bar = self.cells.horizontalScrollBar()
        height = self.cells.horizontalHeader().sizeHint().height() + 2 * self.cells.frameWidth()
        height += _ROW_HEIGHT * min(len(self.rows), self._most_rows)
        self.cells.setFixedHeight(height + (bar.sizeHint().height() if bar.maximum() else 0))
