"""How wrong each network is on a batch of examples.

An example is used several times, so each use changes it a little. `random` holds uniform numbers
for that, (n, RANDOM_NUMBERS). Nothing here branches on the data, so a GPU can replay all of it.
"""

import torch
from examples import UNKNOWN
from materials import KINDS
from materials import Material as M
from network import into_cells
from torch.nn import functional

RANDOM_NUMBERS = 12
KIND_WEIGHT, STRIPPED_WEIGHT, SIDE_WEIGHT = 0.2, 0.03, 0.2
DICE_SMOOTHING = 10
"""In voxels. A structure that is all but absent then counts for little."""
SCORED_CELLS, BACKGROUND_WEIGHT = 20_000, 0.12
"""Of 76,800. The loss is costly, so it is taken at a sample of cells, most of them in the head."""
TURNED_CHANCE, MOST_SHIFT = 0.5, 1


def segmenter_loss(network, batch, random):
    """The loss on `examples.CloseView`s, and each class's mean soft Dice where it is present."""
    is_mirrored = random[:, 0] < 0.5
    index = _moved(batch.image.shape[1:], is_mirrored, random[:, 2:5])
    image = _with_gamma(batch.image[index], random)
    features, whole = network.features(image, batch.size)
    classes = into_cells(batch.classes[index]).flatten(1, 3)
    right = into_cells(batch.right[index]).flatten(1, 3)
    right = torch.where(is_mirrored[:, None, None], 255 - right, right)
    weights = torch.where(classes.flatten(2).amax(dim=2) > 0, 1, BACKGROUND_WEIGHT)
    # The outline of the head matters, so the cells just outside it count as inside.
    weights = functional.max_pool3d(weights.reshape(features.shape[:4])[:, None], 3, 1, 1)
    draws = torch.rand_like(weights).flatten(1).log() / weights.flatten(1)
    chosen = draws.topk(SCORED_CELLS, sorted=False).indices[..., None]
    outputs = network.outputs(features.flatten(1, 3).take_along_dim(chosen, 1))
    outputs, whole = outputs.flatten(1, 2).float(), whole.float()
    classes = classes.take_along_dim(chosen[..., None], 1).flatten(1, 2).long()
    right = right.take_along_dim(chosen, 1).flatten(1) / 255

    logs = outputs[..., :-1].log_softmax(dim=2)
    shares = torch.zeros_like(logs).scatter_add_(2, classes, torch.full_like(logs[..., :4], 1 / 4))
    predicted, truth = logs.exp(), shares.square().sum(1)
    # With squares below the line, the loss is least where the prediction is the true share.
    overlap, total = (predicted * shares).sum(1), predicted.square().sum(1) + truth
    dice = (2 * overlap + DICE_SMOOTHING) / (total + DICE_SMOOTHING)
    sides = _binary(outputs[..., -1], right) * (1 - shares[..., 0])
    voxels = -(logs * shares).sum(2).mean(1) + 1 - dice[:, : M.missing].mean(1)
    is_labelled = batch.kind != KINDS.index("no MR")
    loss = ((voxels + SIDE_WEIGHT * sides.mean(1)) * is_labelled).mean()

    kinds = functional.cross_entropy(
        whole[:, :-1], batch.kind, ignore_index=UNKNOWN, reduction="none", label_smoothing=0.01
    )
    stripped = _binary(whole[:, -1], batch.is_stripped.float())
    is_present = (truth > DICE_SMOOTHING) & is_labelled[:, None]
    figures = torch.stack([(dice.detach() * is_present).sum(0), is_present.sum(0)])
    return loss + (KIND_WEIGHT * kinds + STRIPPED_WEIGHT * stripped).mean(), figures


def locator_loss(network, batch, random):
    """The loss on `examples.WideView`s, each turned, zoomed and moved at random, and its parts."""
    identity = torch.eye(3, device=random.device)
    signs = torch.where(random[:, 2:5] < 0.5, -1, 1)[..., None]
    is_turned = (random[:, 0] < TURNED_CHANCE)[:, None, None]
    turns = torch.where(is_turned, identity[random[:, 5:8].argsort()] * signs, identity)
    zooms = (0.24 * (random[:, 8, None, None] - 0.5)).exp()
    with torch.autocast(random.device.type, enabled=False):
        # `affine_grid` counts the axes from the last.
        maps = torch.cat([(turns * zooms).flip(1, 2), 0.2 * random[:, 9:, None] - 0.1], dim=2)
        pairs = torch.stack([_with_gamma(batch.image, random), batch.inside], dim=1)
        grid = functional.affine_grid(maps, pairs.shape, align_corners=False)
        pairs = functional.grid_sample(pairs, grid, align_corners=False)
        directions = batch.directions @ turns
    inside, vectors, is_brain = (output.float() for output in network(pairs[:, 0]))
    has_brain = directions.square().sum(dim=(1, 2)) / 2
    parts = torch.stack(
        [
            10 * _binary(inside, functional.avg_pool3d(pairs[:, 1:], 2)[:, 0]).mean(),
            0.3 * ((vectors - directions).square().sum(dim=(1, 2)) * has_brain).mean(),
            0.2 * _binary(is_brain, has_brain).mean(),
        ]
    )
    return parts.sum(), torch.stack([parts.detach(), torch.ones_like(parts)])


def _moved(shape, is_mirrored, random):
    """The index that mirrors some examples, and moves each by a few voxels against the cells."""
    shifts = (random * (2 * MOST_SHIFT + 1)).long() - MOST_SHIFT
    z, y, x = (
        (torch.arange(size, device=random.device) + shifts[:, axis, None]).clamp(0, size - 1)
        for axis, size in enumerate(shape)
    )
    x = torch.where(is_mirrored[:, None], x.flip(1), x)
    example = torch.arange(len(random), device=random.device)
    return example[:, None, None, None], z[:, :, None, None], y[:, None, :, None], x[:, None, None]


def _with_gamma(images, random):
    return images ** (0.5 * (random[:, 1, None, None, None] - 0.5)).exp()


def _binary(logits, targets):
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
