"""Write the trained networks as the ONNX files that the product runs.

    python tools/prior/export.py WORK [--to FOLDER]

The weights are stored with 16 bits, which halves the files. They are computed with 32.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from examples import WIDE_VOXELS
from grid import SHAPE
from materials import CLASSES, KINDS
from network import Locator, Segmenter
from onnx import helper, numpy_helper
from train import load_weights

FOLDER = Path(__file__).parents[2] / "src" / "napari_quorum" / "anatomy" / "data"
_SMALLEST_HALVED = 1000
"""Smaller arrays keep their precision, as some of them are constants and not weights."""


class ExportedLocator(Locator):
    """Takes one image, and gives probabilities in place of logits."""

    def forward(self, image):
        inside, directions, is_brain = super().forward(image[None])
        return inside[0].sigmoid(), directions[0], is_brain.sigmoid()


class ExportedSegmenter(Segmenter):
    """Takes one image, and stops before the output layer, whose weights it gives too.

    The product applies that layer a few cells at a time and only around the head. Its large arrays
    would otherwise take as long as the rest of the network.
    """

    def forward(self, image, size):
        features, whole = self.features(image[None], size)
        layers = self.level_output, self.slope_output
        weights = torch.cat([layer.weight for layer in layers])
        cells = (each.squeeze(0) for each in (self.last_hidden(features), features[..., -16:]))
        biases = (layer.bias.clone() for layer in layers)
        return *cells, weights, *biases, whole[0, :-1].softmax(dim=0), whole[0, -1:].sigmoid()


def export(network, inputs, outputs, weights, file):
    """Write one network. `inputs` holds an example of each input, by its name."""
    steps = load_weights(network.eval(), weights)
    names = {"input_names": list(inputs), "output_names": outputs}
    model = torch.onnx.export(network, tuple(inputs.values()), **names, verbose=False).model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]  # they hold the paths of the source files
    del graph.value_info[:]
    for tensor in graph.initializer:
        array, name = numpy_helper.to_array(tensor), tensor.name
        if array.dtype == np.float32 and array.size >= _SMALLEST_HALVED:
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float16), f"{name}.half"))
            cast = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
    about = {"steps": str(steps), "classes": ",".join(CLASSES), "kinds": ",".join(KINDS)}
    helper.set_model_props(model, about)
    onnx.save(model, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="the folder of locator.npz and segmenter.npz")
    parser.add_argument("--to", type=Path, default=FOLDER)
    options = parser.parse_args()
    export(
        ExportedLocator(),
        {"image": torch.rand([WIDE_VOXELS] * 3)},
        ["inside", "directions", "is_brain"],
        options.work / "locator.npz",
        options.to / "locator.onnx",
    )
    export(
        ExportedSegmenter(),
        {"image": torch.rand(SHAPE), "size": torch.ones(1)},
        ["hidden", "voxels", "weights", "level_bias", "slope_bias", "kinds", "is_stripped"],
        options.work / "segmenter.npz",
        options.to / "segmenter.onnx",
    )


if __name__ == "__main__":
    main()
