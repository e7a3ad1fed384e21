"""The network: a U-Net over the whole head, and a shallow one for the detail.

`Context` sees the whole grid in cells of 8 mm and more. It finds the brain and tells the kind of
image. `Detail` works on cells of 4 mm and has no normalisation over space, so it gives the same
answer on any part of the grid. Training runs it on a fifth of the grid, which halves a step's cost.
"""

import torch
from materials import CLASSES, KINDS
from torch import nn
from torch.nn import functional

FINE, COARSE = 32, (48, 80, 112)
"""The number of features at 4 mm, and at 8, 16 and 32 mm."""
OUTPUTS = len(CLASSES) + 1
"""For each voxel: the classes' logits, then the logit of lying in the second half of the brain."""
_LARGEST_SLOW_INPUT = 20480


def input_features(image):
    """(1, 2, *shape) from a normalised image: its brightness, and its contrast to its surroundings.

    The second does not depend on a bias field, and shows faint edges clearly.
    """
    mean = image
    for size in image.shape:
        apart = (torch.arange(size)[:, None] - torch.arange(size)).abs()
        window = (apart <= 2).to(image.dtype)
        mean = torch.tensordot(mean, window / window.sum(0), ([0], [0]))
    brightness = 3 * torch.log1p(image) - 1.6
    contrast = 2 * torch.tanh(4 * (image - mean) / (mean + 0.25))
    return torch.stack([brightness, contrast], dim=-1).permute(3, 0, 1, 2)[None]


def into_cells(features, size):
    """Put the voxels of each cube of `size`³ side by side, as the channels of one cell."""
    x, y, z = (n // size for n in features.shape[2:])
    cubes = features[0].permute(1, 2, 3, 0).reshape(x, size, y, size, z, size, -1)
    return cubes.permute(0, 2, 4, 1, 3, 5, 6).reshape(1, x, y, z, -1).permute(0, 4, 1, 2, 3)


def out_of_cells(cells):
    """Undo `into_cells` of size 2."""
    x, y, z = cells.shape[2:]
    cubes = cells[0].permute(1, 2, 3, 0).reshape(x, y, z, 2, 2, 2, -1)
    voxels = cubes.permute(0, 3, 1, 4, 2, 5, 6).reshape(1, 2 * x, 2 * y, 2 * z, -1)
    return voxels.permute(0, 4, 1, 2, 3)


class _Convolution(nn.Conv3d):
    """PyTorch gives one small input to a slow routine, so training makes a batch of its halves."""

    def forward(self, cells):
        half, is_odd = divmod(cells.shape[2], 2)
        if not self.training or is_odd or cells.shape[1:4].numel() > _LARGEST_SLOW_INPUT:
            return super().forward(cells)
        reach = self.padding[0]
        padded = functional.pad(cells.movedim(1, -1), (0, 0, 0, 0, 0, 0, reach, reach))
        halves = torch.cat([padded[:, : half + 2 * reach], padded[:, half:]]).movedim(-1, 1)
        result = functional.conv3d(halves, self.weight, self.bias, padding=(0, reach, reach))
        return result.movedim(1, -1).flatten(0, 1)[None].movedim(-1, 1)


def _layer(inputs, outputs, size=3, stride=1):
    """Each image is normalised by its own statistics, in training and in use."""
    kind = _Convolution if size == 3 else nn.Conv3d
    return nn.Sequential(
        kind(inputs, outputs, size, stride, (size - stride) // 2, bias=False),
        nn.BatchNorm3d(outputs, track_running_stats=False),
        nn.ReLU(inplace=True),
    )


class Context(nn.Module):
    """Gives features and class logits for each cell of 8 mm, and the logits of the image's kind."""

    def __init__(self):
        super().__init__()
        a, b, c = COARSE
        self.stem = nn.Sequential(_layer(128, 2 * a, 1), _layer(2 * a, a, 1))
        self.down = nn.ModuleList([_layer(a, b, 2, 2), _layer(b, c, 2, 2)])
        self.encode = nn.ModuleList([_layer(n, n) for n in COARSE])
        self.decode = nn.ModuleList([_layer(n, n) for n in COARSE])
        self.up = nn.ModuleList([nn.Conv3d(b, 8 * a, 1), nn.Conv3d(c, 8 * b, 1)])
        self.summary = nn.ModuleList([nn.Conv3d(n, 32, 1) for n in COARSE])
        self.whole = nn.Sequential(nn.Linear(96, 64), nn.LayerNorm(64), nn.ReLU())
        self.to_features = nn.Linear(64, a)
        self.kind_output = nn.Linear(64, len(KINDS))
        self.class_output = nn.Conv3d(a, len(CLASSES), 1)

    def forward(self, features):
        levels = [self.stem(into_cells(features, 4))]
        for level, encode in enumerate(self.encode):
            levels[level] = levels[level] + encode(levels[level])
            if level < len(self.down):
                levels.append(self.down[level](levels[level]))
        cells, summaries = None, []
        for level in reversed(range(len(levels))):
            cells = levels[level] + (0 if cells is None else out_of_cells(self.up[level](cells)))
            cells = cells + self.decode[level](cells)
            summaries.append(self.summary[level](cells).relu().mean(dim=(2, 3, 4)))
        whole = self.whole(torch.cat(summaries, dim=1))
        cells = cells + self.to_features(whole)[..., None, None, None]
        return cells, self.class_output(cells), self.kind_output(whole)


class Detail(nn.Module):
    """Gives (cells, 8, OUTPUTS) for `chosen` cells of 4 mm of any part of the grid, in C order."""

    def __init__(self):
        super().__init__()
        self.first = _Convolution(16, FINE, 3, padding=1)
        self.gate = nn.Conv3d(COARSE[0], FINE, 1)
        self.shift = nn.Conv3d(COARSE[0], 8 * FINE, 1)
        self.layers = nn.ModuleList([nn.Conv3d(FINE, FINE, 3, padding=1) for _ in range(2)])
        self.hidden = nn.Linear(FINE + 16, 2 * FINE)
        self.level_output = nn.Linear(2 * FINE, 8 * OUTPUTS)
        self.slope_output = nn.Linear(2 * FINE, 2 * OUTPUTS)

    def forward(self, features, context, chosen=slice(None)):
        voxels = into_cells(features, 2)
        # Whether brighter means whiter depends on the contrast, which only the context knows.
        gate = functional.interpolate(1 + self.gate(context) / 2, scale_factor=2)
        cells = (self.first(voxels) * gate + out_of_cells(self.shift(context)) / 2).relu()
        for layer in self.layers:
            cells = cells + layer(cells).relu()
        cells, voxels = (t[0].flatten(1).T[chosen] for t in (cells, voxels))
        cells = functional.rms_norm(cells, [FINE], eps=1e-3)
        hidden = self.hidden(torch.cat([cells, voxels], dim=1)).relu()
        levels = self.level_output(hidden).reshape(-1, 8, OUTPUTS)
        slopes = self.slope_output(hidden).reshape(-1, 2, OUTPUTS)
        return torch.baddbmm(levels, voxels.reshape(-1, 8, 2), slopes)


class Network(nn.Module):
    """Both parts, with their weights in the order in memory that is fastest on a CPU."""

    def __init__(self):
        super().__init__()
        self.context, self.detail = Context(), Detail()
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, image):
        """From a normalised image: the `OUTPUTS`, (OUTPUTS, *shape), and the kinds' logits."""
        features = input_features(image)
        context, _, kind = self.context(features)
        cells = self.detail(features, context).reshape(1, *(n // 2 for n in image.shape), -1)
        return out_of_cells(cells.permute(0, 4, 1, 2, 3))[0], kind[0]
