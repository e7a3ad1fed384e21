"""The two networks. Both take a batch of images in any units, in which 0 is no signal.

`Locator` sees a wide view at 6.6 mm, and finds the head's place, size and direction. `Segmenter`
sees a close view at 2 mm, and gives the classes. Both work on cells of 2³ voxels, whose voxels lie
side by side as channels. That costs far less than convolutions on the voxels themselves.
"""

from itertools import pairwise

import torch
from materials import CLASSES, KINDS
from torch import nn

OUTPUTS = len(CLASSES) + 1
"""For each voxel: the classes' logits, then the logit of lying in the right half of the brain."""
SUMMARY = 64
"""The number of features that describe a whole image."""


@torch.autocast("cuda", enabled=False)
def input_cells(images):
    """(n, 16, *cells) from (n, *voxels): the brightness, and its contrast to the surroundings.

    The second does not depend on a bias field, and shows faint edges clearly.
    """
    middle = images[:, *(slice(n // 4, 3 * n // 4) for n in images.shape[1:])].flatten(1)
    unit = middle.square().sum(1) / (middle.sum(1) + 1e-6) + 1e-6
    mean = images = (images / unit[:, None, None, None]).clamp(0, 4)
    for size in images.shape[1:]:
        index = torch.arange(size, device=images.device)
        window = ((index[:, None] - index).abs() <= 2).to(images.dtype)
        mean = mean.movedim(1, -1) @ (window / window.sum(0))
    brightness = 3 * torch.log(1 + images) - 1.6
    contrast = 2 * torch.tanh(4 * (images - mean) / (mean + 0.25))
    return torch.cat([into_cells(brightness), into_cells(contrast)], dim=-1).movedim(-1, 1)


def into_cells(voxels):
    """(n, *cells, 8, ...) from (n, *voxels, ...): the voxels of each cell, in C order."""
    n, z, y, x, *rest = voxels.shape
    cubes = voxels.reshape(n, z // 2, 2, y // 2, 2, x // 2, 2, -1)
    return cubes.permute(0, 1, 3, 5, 2, 4, 6, 7).reshape(n, z // 2, y // 2, x // 2, 8, *rest)


def _doubled(cells):
    """(n, channels, *2 cells) from (n, 8 channels, *cells)."""
    n, _, z, y, x = cells.shape
    cubes = cells.movedim(1, -1).reshape(n, z, y, x, 2, 2, 2, -1)
    return cubes.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(n, 2 * z, 2 * y, 2 * x, -1).movedim(-1, 1)


def _layer(inputs, outputs, size=3, stride=1):
    """Each image is normalised by its own statistics, which makes up for its contrast."""
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, size, stride, (size - stride) // 2, bias=False),
        nn.InstanceNorm3d(outputs, affine=True),
        nn.ReLU(),
    )


class _Residual(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.layers = nn.ModuleList([_layer(width, width) for _ in range(depth)])

    def forward(self, cells):
        for layer in self.layers:
            cells = cells + layer(cells)
        return cells


class _UNet(nn.Module):
    """Gives features for each cell, and the means of a few features over each level."""

    def __init__(self, widths, depths):
        super().__init__()
        self.down = nn.ModuleList([_layer(a, b, 2, 2) for a, b in pairwise(widths)])
        self.up = nn.ModuleList([nn.Conv3d(b, 8 * a, 1) for a, b in pairwise(widths)])
        self.encode = nn.ModuleList(map(_Residual, widths, depths))
        self.decode = nn.ModuleList(map(_Residual, widths, depths))
        self.pooled = nn.ModuleList([nn.Conv3d(width, 32, 1) for width in widths])
        self.n_means = 32 * len(widths)

    def forward(self, cells):
        levels = [self.encode[0](cells)]
        for down, encode in zip(self.down, self.encode[1:], strict=True):
            levels.append(encode(down(levels[-1])))
        cells, means = None, []
        for level in reversed(range(len(levels))):
            below = 0 if cells is None else _doubled(self.up[level](cells))
            cells = self.decode[level](levels[level] + below)
            means.append(self.pooled[level](cells).relu().flatten(2).mean(dim=2))
        return cells, torch.cat(means, dim=1)


def _summary(inputs):
    return nn.Sequential(nn.Linear(inputs, SUMMARY), nn.LayerNorm(SUMMARY), nn.ReLU())


class Locator(nn.Module):
    """Gives the logit of each cell's share inside the skull, (n, *cells); vectors to the top and to
    the front of the head, (n, 2, 3); and the logit that there is a brain, (n,)."""

    def __init__(self):
        super().__init__()
        self.stem, self.unet = _layer(16, 24), _UNet((24, 48, 64), (1, 1, 1))
        self.summary = _summary(self.unet.n_means)
        self.inside_output, self.whole_output = nn.Conv3d(24, 1, 1), nn.Linear(SUMMARY, 7)

    def forward(self, images):
        cells, means = self.unet(self.stem(input_cells(images)))
        whole = self.whole_output(self.summary(means))
        return self.inside_output(cells)[:, 0], whole[:, :6].reshape(-1, 2, 3), whole[:, 6]


class Segmenter(nn.Module):
    """A U-Net on cells of 8 mm and more gives the context, and a few layers at 4 mm the detail."""

    def __init__(self, fine=40, widths=(64, 96, 128)):
        super().__init__()
        self.stem = nn.Conv3d(16, fine, 3, padding=1)
        self.down, self.unet = _layer(fine, widths[0], 2, 2), _UNet(widths, (2, 2, 1))
        self.summary = _summary(self.unet.n_means + 1)
        self.whole_output = nn.Linear(SUMMARY, len(KINDS) + 1)
        self.to_context = nn.Linear(SUMMARY, widths[0])
        self.gate, self.shift = nn.Conv3d(widths[0], fine, 1), nn.Conv3d(widths[0], 8 * fine, 1)
        self.layers = nn.ModuleList([nn.Conv3d(fine, fine, 3, padding=1) for _ in range(2)])
        self.hidden = nn.Linear(fine + 16, 64)
        self.level_output = nn.Linear(64, 8 * OUTPUTS)
        self.slope_output = nn.Linear(64, 2 * OUTPUTS)

    def forward(self, images, sizes):
        """The `OUTPUTS`, (n, *cells, 8, OUTPUTS), and the logits of the kinds and of stripping."""
        cells, whole = self.features(images, sizes)
        return self.outputs(cells), whole

    def features(self, images, sizes):
        """The last features of each cell, (n, *cells, features), and the whole image's logits."""
        voxels = input_cells(images)
        stem = self.stem(voxels)
        context, means = self.unet(self.down(stem.relu()))
        summary = self.summary(torch.cat([means, 5 * sizes.log()[:, None]], dim=1))
        context = context + self.to_context(summary)[..., None, None, None]
        # Whether brighter means whiter depends on the contrast, which only the context knows.
        gate = _doubled((1 + self.gate(context) / 2).repeat(1, 8, 1, 1, 1))
        cells = (stem * gate + _doubled(self.shift(context)) / 2).relu()
        for layer in self.layers:
            cells = cells + layer(cells).relu()
        cells = torch.cat([cells, voxels.to(cells.dtype)], dim=1).movedim(1, -1)
        return cells, self.whole_output(summary)

    def last_hidden(self, features):
        """The last hidden layer, from any cells' features."""
        cells, voxels = features[..., :-16], features[..., -16:]
        cells = cells * (cells.square().mean(dim=-1, keepdim=True) + 1e-3).rsqrt().to(cells.dtype)
        return self.hidden(torch.cat([cells, voxels], dim=-1)).relu()

    def outputs(self, features):
        """(..., 8, OUTPUTS) from any cells' features. Each is linear in its voxel's two inputs."""
        hidden, voxels = self.last_hidden(features), features[..., -16:]
        slopes = self.slope_output(hidden).unflatten(-1, (2, 1, OUTPUTS))
        outputs = self.level_output(hidden).unflatten(-1, (8, OUTPUTS))
        outputs = outputs + voxels[..., :8, None] * slopes[..., 0, :, :]
        return outputs + voxels[..., 8:, None] * slopes[..., 1, :, :]
