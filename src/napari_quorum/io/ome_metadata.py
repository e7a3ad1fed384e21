"""The axes of an OME-Zarr image and where its voxels lie, in each version of the format."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.io.errors import Unusable

_NEWEST_VERSION = (0, 6)


def placement(
    attributes: Mapping[str, Any], name: str
) -> tuple[list[Mapping[str, Any]], Floats, Floats]:
    """The axes of the first image, and the scale and the translation of its finest level."""
    image = attributes["multiscales"][0]
    version = str(attributes.get("version") or image.get("version") or "0.1")
    refusal = Unusable(
        f"{name} is OME-Zarr {version}, and only versions up to 0.6 that place an image by a scale "
        "and a translation can be read; convert it to version 0.5."
    )
    if tuple(map(int, re.findall(r"\d+", version)[:2])) > _NEWEST_VERSION:
        raise refusal
    owners = image["datasets"][0], image
    chain = [step for owner in owners for step in owner.get("coordinateTransformations", ())]
    if (axes := _axes(image, chain)) is None:
        raise refusal
    scale, origin = np.ones(len(axes)), np.zeros(len(axes))
    for step in _flattened(chain):
        if not (step.keys() & {"scale", "translation"} or step["type"] == "identity"):
            raise refusal
        factor = step.get("scale", 1)
        scale, origin = scale * factor, origin * factor + step.get("translation", 0)
    return axes, scale, origin


def _axes(
    image: Mapping[str, Any], chain: Sequence[Mapping[str, Any]]
) -> list[Mapping[str, Any]] | None:
    """None where the transforms do not lead, one after another, to a single coordinate system."""
    if "coordinateSystems" not in image:
        # Before version 0.4 an axis was a letter, and before 0.3 there were always these five.
        return [{"name": a} if isinstance(a, str) else a for a in image.get("axes", "tczyx")]
    if any(one["output"] != after["input"] for one, after in pairwise(chain)):
        return None
    last = chain[-1]["output"]  # which the drafts of 0.6 gave as a bare name
    systems = image["coordinateSystems"]
    return next(
        (one["axes"] for one in systems if last in (one["name"], {"name": one["name"]})), None
    )


def _flattened(steps: Sequence[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    for step in steps:
        yield from _flattened(step["transformations"]) if "transformations" in step else [step]
