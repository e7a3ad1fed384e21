"""How wrong the network is on one example."""

import numpy as np
import torch
from grid import SHAPE
from materials import CLASSES, KINDS
from materials import Material as M
from network import input_features, into_cells
from torch.nn import functional

CROP = np.array((12, 14, 12))
"""The part of the grid that `network.Detail` is trained on, in cells of 8 mm."""
COARSE_WEIGHT, KIND_WEIGHT, SIDE_WEIGHT = 0.6, 0.08, 0.2
SCORED_SHARE = 0.4
"""Of the crop's cells. Neighbours teach much the same, and the loss is costly."""
DICE_SMOOTHING = 10
"""In voxels. A structure that barely reaches into the crop then counts for little."""


def loss_of(network, example, rng):
    """The loss of an `examples.Example`, and each class's soft Dice (NaN if it is absent)."""
    features = input_features(torch.from_numpy(example.image))
    context, coarse, kind = network.context(features)
    loss, dice = 0, torch.full([len(CLASSES)], torch.nan)
    if example.kind:
        wanted = torch.tensor([KINDS.index(example.kind)])
        loss = KIND_WEIGHT * functional.cross_entropy(kind, wanted, label_smoothing=0.02)
    if example.classes is None:
        return loss, dice
    shares = _shares_of_cells(example.classes)
    logits = coarse[0].flatten(1).T
    loss = loss + COARSE_WEIGHT * (
        functional.cross_entropy(logits, shares) + _dice_loss(logits.softmax(1), shares, 1)[0] / 2
    )
    if example.to_midline is None:
        return loss, dice

    start = _choose_crop(rng, shares.numpy())
    cells, voxels = ([slice(n * a, n * b) for a, b in np.c_[start, start + CROP]] for n in (1, 4))
    chosen = torch.from_numpy(np.flatnonzero(rng.random(8 * CROP.prod()) < SCORED_SHARE))
    outputs = network.detail(features[:, :, *voxels], context[:, :, *cells], chosen).flatten(0, 1)
    classes = _of_cells(example.classes[*voxels], chosen).long()
    shares = torch.zeros(len(classes), len(CLASSES))
    shares.scatter_add_(1, classes, torch.full(classes.shape, 1 / 4))
    logs = outputs[:, :-1].log_softmax(1)
    dice_loss, dice = _dice_loss(logs.exp(), shares, DICE_SMOOTHING)
    side = torch.sigmoid(2 * _of_cells(example.to_midline[*voxels, None], chosen)[:, 0])
    side_loss = functional.binary_cross_entropy_with_logits(outputs[:, -1], side, 1 - shares[:, 0])
    return loss - (logs * shares).sum() / len(shares) + dice_loss + SIDE_WEIGHT * side_loss, dice


def _dice_loss(predicted, shares, smoothing):
    """With squares below the line, the loss is least where the prediction is the true share."""
    overlap, truth = (predicted * shares).sum(0), shares.square().sum(0)
    dice = (2 * overlap + smoothing) / (predicted.square().sum(0) + truth + smoothing)
    return 1 - dice.mean(), torch.where(truth > smoothing, dice.detach(), torch.nan)


def _shares_of_cells(classes):
    """(cells, classes): each class's share of each cell of 8 mm."""
    x, y, z = (n // 4 for n in SHAPE)
    first = len(CLASSES) * np.arange(x * y * z).reshape(x, 1, y, 1, z, 1)
    keys = first + classes[..., 0].reshape(x, 4, y, 4, z, 4)
    counts = np.bincount(keys.ravel(), minlength=x * y * z * len(CLASSES))
    return torch.from_numpy(counts.reshape(-1, len(CLASSES)) / 64).float()


def _choose_crop(rng, shares):
    """The first cell of a crop around the small structures, a lesion, or any part of the brain."""
    groups = [slice(M.hippocampus, M.white), slice(M.lesion, None), slice(M.csf, None)]
    weights = shares[:, groups[rng.choice(3, p=(0.4, 0.1, 0.5))]].sum(axis=1, dtype=float)
    weights += 1e-3 * (1 - shares[:, 0]) + 1e-9
    shape = np.array(SHAPE) // 4
    centre = np.unravel_index(rng.choice(len(weights), p=weights / weights.sum()), shape)
    return np.clip(centre - CROP // 2 + rng.integers(-1, 2, 3), 0, shape - CROP)


def _of_cells(array, chosen):
    """(voxels, n) from (x, y, z, n), in the order of `network.Detail`'s outputs."""
    cells = into_cells(torch.from_numpy(array).permute(3, 0, 1, 2)[None], 2)
    return cells[0].flatten(1).T[chosen].reshape(-1, array.shape[-1])
