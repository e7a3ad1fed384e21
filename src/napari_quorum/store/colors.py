"""Write the names and colours of a run's labels, as ITK-SNAP and 3D Slicer read them."""

from pathlib import Path

from napari_quorum.anatomy.parcels import parcel_table
from napari_quorum.anatomy.structures import structure_table
from napari_quorum.charts.palette import CLASS_COLORS
from napari_quorum.results.run import Run
from napari_quorum.store.record import color_files


def write_color_tables(folder: Path, result: Run) -> None:
    """Write both programs' tables for each label map of the result."""
    classes = enumerate(zip(result.class_names, CLASS_COLORS, strict=False), 1)
    tables = {"labels": {i: (name, bytes.fromhex(color[1:])) for i, (name, color) in classes}}
    for key, table in {
        "structures": structure_table(result.sides_known, result.n_classes),
        "parcels": parcel_table(result.sides_known),
    }.items():
        tables[key] = {code: (each.name, bytes(each.color)) for code, each in table.items()}
    for key, (for_snap, for_slicer) in color_files(result.anatomy is not None).items():
        snap, slicer = ['0 0 0 0 0 0 0 "Clear Label"'], ["0 Background 0 0 0 0"]
        for value, (name, rgb) in tables[key].items():
            color = " ".join(map(str, rgb))
            snap.append(f'{value} {color} 1 1 1 "{name}"')
            slicer.append(f"{value} {name.replace(' ', '_')} {color} 255")
        (folder / for_snap).parent.mkdir(exist_ok=True)
        (folder / for_snap).write_text("\n".join(snap) + "\n", encoding="utf-8")
        (folder / for_slicer).write_text("\n".join(slicer) + "\n", encoding="utf-8")
