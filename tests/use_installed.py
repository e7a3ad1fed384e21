"""Use an installed copy as a new user would. `run.py` runs this in a new environment."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import nibabel as nib
import npe2

import napari_quorum as nq
from napari_quorum import samples

assert Path(nq.__file__).is_relative_to(sys.prefix), f"{nq.__file__} is not the installed copy"

image, truth, _ = samples.phantom_3d()
nib.save(nib.Nifti1Image(image.data, image.affine), "scan.nii.gz")
command = Path(sysconfig.get_path("scripts")) / "napari-quorum"
subprocess.run([command, "segment", "scan.nii.gz", "-o", "out"], check=True)
accuracy = nq.load_result("out/scan").evaluate(truth)["SA"]
assert accuracy > 0.95, f"the consensus is only {accuracy:.1%} right"
assert Path("out/scan/report.png").is_file()

# This is how napari finds its plugins and opens a file with one.
plugins = npe2.PluginManager.instance()
plugins.discover()
assert plugins.get_manifest("napari-quorum").contributions.widgets
((data, *_),) = npe2.read(["scan.nii.gz"], stack=False, plugin_name="napari-quorum")
assert data.size == image.data.size

print(f"The installed copy segments a phantom ({accuracy:.1%} right), and napari finds it.")
