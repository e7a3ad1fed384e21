"""From an exam's folder to its list of lesions, and the click that adds or removes one."""

import numpy as np
from qtpy.QtCore import QPoint, Qt, QTimer
from qtpy.QtWidgets import QApplication
from support.exams import write_exam

from napari_quorum.viewer.dock.lesions import Lesions


def tick_t1_and_flair(dialog):
    for item in dialog.items:
        if item.text().startswith(("t1", "flair")):
            item.setCheckState(Qt.CheckState.Checked)
    dialog.open_button.click()


def test_an_exam_is_ticked_and_its_lesions_are_listed_and_edited(user, tmp_path, qtbot):
    widget, timer = user.open("Run"), QTimer(interval=20)
    timer.timeout.connect(lambda: (d := QApplication.activeModalWidget()) and tick_t1_and_flair(d))
    timer.start()
    widget.opener.open([write_exam(tmp_path / "exam")])
    user.wait()
    timer.stop()
    user.run(["fcm"])
    view, page = user.dock.workspace.current, user.dock.findChild(Lesions)
    lesions = view.result.lesions()
    assert (view.result.contrast, len(view.result.channels)) == ("T1", 2)
    assert [row["mL"] for row in page.table.rows] == [each.ml for each in lesions]

    page.table.cells.cellClicked.emit(1, 0)
    user.wait()
    assert view.crosshair == lesions[1].voxel
    canvas = user.viewer.window._qt_viewer.canvas.native
    centre = QPoint(canvas.width() // 2, canvas.height() // 2)
    user.click(page.picking)
    for count in (len(lesions) - 1, len(lesions)):
        qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=centre)
        user.wait()
        assert len(page.table.rows) == count
    view.undo(), view.undo()
    user.wait()
    assert not np.any(view.result.corrections)
