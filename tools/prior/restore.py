"""Turn the product's ONNX files back into weights, so that training can go on from them.

python tools/prior/restore.py WORK
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from export import FOLDER
from train import TASKS


def restored(network, file):
    """The arrays that `train.load_weights` reads, from a file that `export.export` wrote."""
    model = onnx.load(file)
    stored = {
        tensor.name.removesuffix(".half"): onnx.numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
    }
    weights = {}
    for name, tensor in network.state_dict().items():
        if name not in stored:  # the exporter transposes some matrices, and renames them
            (stored[name],) = (a.T for a in stored.values() if a.T.shape == tensor.shape)
        weights[name] = stored[name].astype(np.float32)
    about = {entry.key: entry.value for entry in model.metadata_props}
    return {"step": int(about["steps"]), **weights}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="the folder for locator.npz and segmenter.npz")
    work = parser.parse_args().work
    work.mkdir(parents=True, exist_ok=True)
    for name, task in TASKS.items():
        with (work / f"{name}.npz").open("xb") as file:  # never replace weights of a later step
            np.savez(file, **restored(task.network(), FOLDER / f"{name}.onnx"))


if __name__ == "__main__":
    main()
