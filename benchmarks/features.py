"""Every feature, through every interface, on four inputs, in warm milliseconds.

A cell is Python / widget / command line. The widget's time runs from the click to the redrawn
canvas. The command's includes reading and all files written, but not starting Python. A dash is a
feature that the interface or the input does not have. It needs a display, as `viewer.py` does.
Arguments choose inputs by a word of their title.
"""

import dataclasses
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from common import DATA, kmeans, print_table, seconds
from viewer import PLUGIN, Window

import napari_quorum as nq
from napari_quorum import cli
from napari_quorum.classifiers import CLASSIFIERS, DEFAULT_MEMBERS
from napari_quorum.io.write import write_image
from napari_quorum.store.pictures import draw_pictures
from napari_quorum.viewer.scene.layers import add_editable
from napari_quorum.viewer.scene.placement import Placement

SOFTER = [CLASSIFIERS[name](m=1.7) for name in DEFAULT_MEMBERS]
RUNS = {
    "Default": ({}, []),
    "Plain clustering": ({"contrast": None}, ["--contrast", "none"]),
    "8 classes, m = 1.7": ({"n_classes": 8, "members": SOFTER}, ["--classes=8", "--set=m=1.7"]),
    "`fcm` alone": ({"members": ["fcm"]}, ["--members", "fcm"]),
    **{f"Rule `{rule}`": ({"rule": rule}, ["--rule", rule]) for rule in ("staple", "median")},
}
INPUTS = {
    "2-D slice": DATA / "brainweb" / "bw_slice95_t1.nii.gz",
    "1 mm head": DATA / "scans" / "t1_head_colin27.nii.gz",
    "0.5 mm brain": DATA / "scans" / "t1_brain_colin27_0.5mm.nii.gz",
    "Nuclei": DATA / "scans" / "nuclei_3d.tif",
}


class Case:
    """One input, with the files and layers that the features need."""

    def __init__(self, path, folder):
        self.path, self.folder, self.scan = path, folder, nq.load(path)
        self.result = nq.segment(self.scan)
        labels = self.result.labels
        self.others = {
            "truth": labels,
            "strokes": labels
            * (np.random.default_rng(0).random(labels.shape) < 2000 / labels.size),
            "channel": np.sqrt(np.abs(self.scan.data), dtype=np.float32),
        }
        is_tiff = path.suffix == ".tif"
        self.files = {
            name: folder / f"{name}{'.tif' if is_tiff else '.nii.gz'}" for name in self.others
        }
        for name, data in self.others.items():
            if is_tiff:
                tifffile.imwrite(self.files[name], data)
            else:
                write_image(self.files[name], data, self.scan.grid, overwrite=True)
        self.window = Window(path)
        self.repeats = 1 if labels.size > 2e7 else 3

    def python(self, function):
        return seconds(function, self.repeats)

    def command(self, *options):
        def run():
            with tempfile.TemporaryDirectory(dir=self.folder) as out:
                line = ["segment", self.path, "-o", out, "--quiet", *options]
                assert cli.main([str(word) for word in line]) == 0

        return seconds(run, 1, warm=False)

    def click(self, action, is_done=lambda: True):
        self.window.rest()
        return self.window.time(action, is_done)[0]

    def run_widget(self, **options):
        run = self.window.run
        run.form.fill(nq.Settings(**options))
        before = run.workspace.current and run.workspace.current.full

        def is_shown():
            return run.workspace.current and run.workspace.current.full is not before

        return self.click(run.run_button.native.click, is_shown)

    def segment(self, image=None, **options):
        return self.python(lambda: nq.segment(image or self.scan, **options).metrics)

    def rows(self):
        window, result, inputs = self.window, self.result, self.window.run.inputs
        self.run_widget()
        for name, (options, words) in RUNS.items():
            yield name, self.segment(**options), self.run_widget(**options), self.command(*words)

        def open_layer(name):
            return window.viewer.open(self.files[name], plugin=PLUGIN)[0]

        place = Placement.of_layer(window.scan)
        inputs.strokes.value = add_editable(window.viewer, self.others["strokes"], place)
        guided = self.segment(strokes=self.others["strokes"])
        yield "Strokes", guided, self.run_widget(), self.command("--strokes", self.files["strokes"])
        inputs.strokes.value = None

        second = open_layer("channel")
        inputs.image.value, inputs.several.value = window.scan, True
        inputs.channels.value = [second]
        both = self.segment(
            [self.scan, dataclasses.replace(self.scan, data=self.others["channel"])]
        )
        words = "--channel", self.files["channel"]
        yield "Two channels", both, self.run_widget(), self.command(*words)
        inputs.several.value = False

        self.run_widget()
        view, truth = window.run.workspace.current, self.others["truth"]
        score = partial(view.evaluate, open_layer("truth"))
        words = "--truth", self.files["truth"]
        scores = self.python(lambda: dict(result.evaluate(truth)))
        yield "Evaluation", scores, self.click(score), self.command(*words)
        marks = np.zeros_like(result.labels)
        marks.flat[np.flatnonzero(result.labels == 3)[:60]] = 2
        corrected = self.python(lambda: result.correct(marks).volumes)
        yield "A correction", corrected, self.click(partial(view.correct, marks)), None

        def afresh(name):
            return getattr(dataclasses.replace(result, _computed={}), name)

        yield "Fractions", self.python(partial(afresh, "fractions")), None, None
        yield "Quality", self.python(partial(afresh, "quality")), None, None
        yield "Places", self.python(result.places), None, None
        if result.anatomy:
            parcels = self.python(partial(afresh, "parcel_volumes"))
            yield "Parcels", parcels, self.click(partial(view.show, "parcels")), None
            view.show("overview")
            there = self.python(partial(result.to_mni, result.diversity))
            yield "To MNI space", there, None, self.command("--mni")
            back = partial(result.from_mni, result.to_mni(result.diversity))
            yield "From MNI space", self.python(back), None, None
        five = DEFAULT_MEMBERS[:5]
        subset = self.python(lambda: result.subset(five).metrics)
        yield "Subset of five", subset, self.click(partial(view.set_members, five)), None

        if "head" in self.path.name:
            found = self.click(inputs.brain.native.click, lambda: inputs.mask.value is not None)
            mask = self.python(partial(nq.brain_mask, self.scan))
            yield "Brain mask", mask, found, self.command("--mask", "brain")

        opening = partial(window.viewer.open, self.path, plugin=PLUGIN)
        yield "Read", self.python(partial(nq.load, self.path)), self.click(opening), None
        save = partial(result.save, self.folder / "run", overwrite=True)
        from_view = seconds(partial(view.save, self.folder / "run", overwrite=True), 1, warm=False)
        yield "Save", self.python(save), from_view, None
        draw = partial(draw_pictures, result, result.source.data, self.folder)
        yield "Both pictures", self.python(draw), None, None
        voxels = self.scan.data[result.labels > 0]
        yield "KMeans, for scale", self.python(partial(kmeans, voxels)), None, None
        window.viewer.close()


def main(folder, chosen):
    columns = {}
    for title, path in INPUTS.items():
        if not chosen or any(word in title for word in chosen):
            print(f"Timing: {title}", file=sys.stderr)
            columns[title] = {
                name: " / ".join("–" if time is None else f"{1e3 * time:.0f}" for time in times)
                for name, *times in Case(path, folder).rows()
            }
    names = max(columns.values(), key=len)
    rows = [(name, *(column.get(name, "–") for column in columns.values())) for name in names]
    print_table(("Feature", *columns), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
