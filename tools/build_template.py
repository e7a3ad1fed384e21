"""Build the file of the MNI template, with its cortical parcels.

    python tools/build_template.py CerebrA.nii.gz [--output FILE]

The template and its tissue maps are those that nilearn includes. CerebrA is published by the
McConnell Brain Imaging Centre on the grid of version 2009c, which has the same coordinates.
"""

import argparse
from pathlib import Path

import numpy as np
from nilearn import datasets
from scipy import ndimage

import napari_quorum as nq
from napari_quorum.anatomy.structures import CSF, GM, KINDS, TISSUES, WM
from napari_quorum.core.axes import Axis, node_positions
from napari_quorum.mni.template import AXES, FILE, FINE_AXES, GRID
from napari_quorum.mni.tissues import Tissues
from napari_quorum.registration.raster import Raster

RIGHT_CODES = [30, 42, 43, 36, 24, 10, 3, 33, 34, 7, 12, 15, 28, 18, 16, 32, 44, 22, 6, 13, 47]
RIGHT_CODES += [35, 31, 8, 1, 38, 9, 45, 51, 14, 23]
"""CerebrA's code for each of `parcels.NUMBERS`."""
TO_LEFT = 51
VOXELS = tuple(Axis(GRID.affine[i, 3], 1, GRID.shape[i]) for i in (2, 1, 0))


def template_tissues():
    """The template's own tissue maps, with the structures that this package finds in its T1."""
    t1 = np.asarray(datasets.load_mni152_template(resolution=1).dataobj, np.float32)
    result = nq.segment(nq.Volume(t1, GRID), contrast="T1")
    labels, lookup = GRID.to_canonical(result.labels), result.anatomy.structure_lookup
    codes = np.stack([lookup.structures(np.full_like(labels, tissue)) for tissue in TISSUES])
    shares = np.stack([labels == CSF, labels == GM, labels >= WM]).astype(np.float32)
    # The tissue maps show how the folds vary between people, but take the pallidum for WM.
    is_folded = np.isin(codes[GM - 1], KINDS["cortex"].codes + KINDS["cerebellum"].codes)
    is_folded &= ndimage.distance_transform_edt(is_folded | (labels == 0)) > 2
    maps = datasets.load_mni152_gm_template, datasets.load_mni152_wm_template
    for share, load in zip(shares[1:], maps, strict=True):
        share[is_folded] = GRID.to_canonical(load(resolution=1).get_fdata())[is_folded]
    return Tissues(shares, codes, VOXELS, np.True_)


def right_parcels(path):
    """The index of the nearest parcel at each node of the right half, by a vote of both sides."""
    cerebra = nq.Transform(np.eye(4)).resample(nq.load(path), GRID, labels=True).data
    cerebra = Raster(GRID.to_canonical(cerebra), VOXELS).nearest(node_positions(FINE_AXES))
    middle = FINE_AXES[2].size // 2
    right, left = cerebra[..., middle:], cerebra[..., middle::-1]
    distances = [
        ndimage.distance_transform_edt(right != code)
        + ndimage.distance_transform_edt(left != code + TO_LEFT)
        for code in RIGHT_CODES
    ]
    return np.argmin(distances, axis=0).astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cerebra", type=Path)
    parser.add_argument("--output", type=Path, default=FILE)
    arguments = parser.parse_args()
    tissues = template_tissues()
    images = tissues.paint().averaged(AXES).values
    images = (images + images[..., ::-1])[..., AXES[2].size // 2 :] / 2
    np.savez_compressed(
        arguments.output,
        images=np.rint(127 * images).astype(np.int8),
        landmarks=tissues.landmarks(),
        parcels=right_parcels(arguments.cerebra),
    )


if __name__ == "__main__":
    main()
