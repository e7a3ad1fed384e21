"""Our registration beside SimpleITK's, on the heads with FreeSurfer's labels.

Both get the scan at 2 mm after bias correction, the same atlas painted in the scan's contrast, and
a start from the brain's centre. Both fit an affine map, 11 demons steps at 4 mm and 8 at 2 mm
around the deep structures. The overlap is the warped atlas's alone, without any classifier.
"""

import time

import numpy as np
import real_scans
import SimpleITK as sitk
from anatomy import SCORED
from common import print_table

from napari_quorum.anatomy.atlas import INSIDE, table
from napari_quorum.anatomy.intensities import fit_intensities
from napari_quorum.anatomy.learned_prior import LearnedPrior, centroid
from napari_quorum.anatomy.scaled_scan import ScaledScan
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.anatomy.warping import fit_atlas, in_one_scale
from napari_quorum.core.axes import node_positions
from napari_quorum.registration.raster import Raster


def to_itk(raster):
    image = sitk.GetImageFromArray(raster.values)
    image.SetOrigin([axis.first for axis in raster.axes[::-1]])
    image.SetSpacing([axis.step for axis in raster.axes[::-1]])
    return image


def with_itk(fixed, moving, mask, deep, offset):
    """Where each node of ``fixed`` lies in the atlas, (3, z, y, x)."""
    method, affine = sitk.ImageRegistrationMethod(), sitk.AffineTransform(3)
    affine.SetCenter(fixed.TransformIndexToPhysicalPoint([n // 2 for n in fixed.GetSize()]))
    affine.SetTranslation(offset[::-1].tolist())
    method.SetInitialTransform(affine)
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(mask)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2, 0.05, 100, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2])
    method.SetSmoothingSigmasPerLevel([4, 2])
    method.Execute(fixed, moving)
    whole = sitk.CompositeTransform(affine)
    for level, steps, sigma in (
        (sitk.BinShrink(fixed, [2] * 3), 11, 1.2),
        (fixed[deep[::-1]], 8, 1.2),
    ):
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(steps)
        demons.SetStandardDeviations(sigma)
        field = demons.Execute(level, sitk.Resample(moving, level, whole))
        whole.AddTransform(sitk.DisplacementFieldTransform(field))
    frame = fixed.GetSize(), fixed.GetOrigin(), fixed.GetSpacing()
    shift = sitk.TransformToDisplacementField(whole, sitk.sitkVectorFloat32, *frame)
    return np.moveaxis(sitk.GetArrayFromImage(shift), -1, 0)[::-1]


def overlap(atlas, points, truth):
    shares = table(*([name] for name in SCORED)) @ atlas.at(points.reshape(3, -1))
    pairs = zip(SCORED, shares > 0.5, strict=True)
    return np.mean(
        [real_scans.dice(ours, np.isin(truth, KINDS[name].codes)) for name, ours in pairs]
    )


def timed(function, *arguments):
    """What a second call gives, and its CPU seconds."""
    function(*arguments)
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    rows = []
    for subject in real_scans.freesurfer():
        scan = ScaledScan.of(subject.scan, None, None)
        prior = LearnedPrior.of(scan)
        axes, usable = prior.image.axes, prior.image.values > 0
        intensities = fit_intensities(prior, scan, usable)
        (atlas, warp, _), ours = timed(fit_atlas, prior, intensities, usable)
        points = warp.points(axes)
        warp.refine(points, axes)
        voxels = np.rint(node_positions(prior.grid(axes).axes)).astype(int)
        truth = subject.scan.grid.to_canonical(subject.structures)[tuple(voxels)].ravel()

        image, brightness = in_one_scale(prior, intensities)
        inside = Raster(1 - prior.of_classes(["background"]), axes)
        shift, theirs = timed(
            with_itk,
            to_itk(image),
            to_itk(atlas.paint(brightness, atlas.smoothed(INSIDE, 12))),
            to_itk(Raster((inside.blurred(3).values > 0.05).astype(np.uint8), axes)),
            warp.fine_box(axes),
            centroid(atlas.smoothed(INSIDE, 0)) - centroid(inside),
        )
        rows.append(
            [
                ours,
                theirs,
                overlap(atlas, points, truth),
                overlap(atlas, node_positions(axes) + shift, truth),
            ]
        )
    ours, theirs, our_dice, their_dice = np.mean(rows, axis=0)
    print_table(
        ["Registration", "CPU seconds", "× ours", "Dice of the structures"],
        [
            ["Ours", f"{ours:.2f}", "1.0", f"{our_dice:.3f}"],
            ["SimpleITK", f"{theirs:.2f}", f"{theirs / ours:.1f}", f"{their_dice:.3f}"],
        ],
    )


if __name__ == "__main__":
    main()
