"""A table that copies and exports as CSV."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

from qtpy.QtCore import Qt
from qtpy.QtGui import QGuiApplication
from qtpy.QtWidgets import (
    QAbstractItemView,
    QFileDialog,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
)

from napari_quorum.io.atomic import staged
from napari_quorum.io.tables import to_csv
from napari_quorum.viewer.dock.section import Section
from napari_quorum.viewer.widgets.forms import tooltip
from napari_quorum.viewer.widgets.layout import SMALL_TEXT

Rows = Sequence[Mapping[str, Any]]

_ROW_HEIGHT = 20


def text_of(value: Any) -> str:
    """A value as a cell shows it. The CSV has every digit."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        number = float(value)
        return (
            "undefined"
            if math.isnan(number)
            else f"{number:,.{1 if abs(number) >= 10 else 2 if abs(number) > 1 else 4}f}"
        )
    return "" if value is None else str(value)


class Table(Section):
    """Rows under a heading, as tall as they need to be.

    A ``wide`` table scrolls sideways. In the others, the first column gives way.
    """

    def __init__(self, title: str, *, wide: bool = False) -> None:
        self.cells = cast("Any", QTableWidget())  # whose stubs make every header and item optional
        self._wide = wide
        self.rows: Rows = []
        self.tips: Mapping[str, str] = {}
        """The tooltips of some cells, by their text."""
        super().__init__(title, self.cells, {"Copy": self.copy, "CSV": self._ask_to_export})
        self.cells.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.cells.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.cells.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.cells.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.cells.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # it would take the keys of the tour
        self.cells.setWordWrap(False)
        self.cells.verticalHeader().hide()
        self.cells.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT)
        self.cells.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.cells.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.cells.setStyleSheet(f"QTableView, QHeaderView {{ {SMALL_TEXT} }}")
        self.cells.horizontalHeader().setStretchLastSection(wide)
        self.cells.horizontalHeader().setHighlightSections(False)
        self.cells.horizontalScrollBar().rangeChanged.connect(self._fit_height)
        self.hide()

    def fill(self, rows: Rows) -> None:
        """Show ``rows``; with none, the table is hidden."""
        if rows == self.rows:
            return
        self.rows = rows
        columns = list(dict.fromkeys(column for each in rows for column in each))
        self.cells.setRowCount(len(rows))
        self.cells.setColumnCount(len(columns))
        self.cells.setHorizontalHeaderLabels(columns)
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

    def export(self, path: str | Path) -> None:
        """Write the table as CSV, with the mark by which spreadsheets know UTF-8."""
        with staged(Path(path)) as draft:
            draft.write_text(to_csv(self.rows), encoding="utf-8-sig", newline="")

    def _ask_to_export(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Export", f"{self.title}.csv", "*.csv")[0]:
            self.export(path)

    def _set_cell(self, row: int, column: int, value: Any) -> None:
        if (item := self.cells.item(row, column)) is None:
            self.cells.setItem(row, column, item := QTableWidgetItem())
        side = (
            Qt.AlignmentFlag.AlignRight if isinstance(value, Real) else Qt.AlignmentFlag.AlignLeft
        )
        item.setText(text := text_of(value))
        item.setTextAlignment(side | Qt.AlignmentFlag.AlignVCenter)
        about = self.tips.get(text) or (text if len(text) > 20 else "")
        item.setToolTip(about and tooltip(about))

    def _fit_height(self) -> None:
        bar = self.cells.horizontalScrollBar()
        height = self.cells.horizontalHeader().sizeHint().height() + 2 * self.cells.frameWidth()
        height += _ROW_HEIGHT * len(self.rows)
        self.cells.setFixedHeight(height + (bar.sizeHint().height() if bar.maximum() else 0))
