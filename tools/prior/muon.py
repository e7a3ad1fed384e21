"""The Muon optimiser (Jordan et al. 2024), which needs far fewer steps here than Adam.

PyTorch's own takes only matrices, and works in bfloat16, which is slow on many CPUs.
"""

import torch
from torch.nn import functional

MOMENTUM, WEIGHT_DECAY = 0.93, 0.015
_POLYNOMIAL = 3.4445, -4.775, 2.0315
"""Applied five times, it takes any singular value from 0.003 to 1 to about 1."""


class Muon(torch.optim.Optimizer):
    """Steps along the momentum of each layer, with all its singular values set to about 1."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        [group] = self.param_groups
        matrices = []
        for weight in group["params"]:
            if not (state := self.state[weight]):
                state["velocity"] = torch.zeros_like(weight)
            velocity = state["velocity"].mul_(MOMENTUM).add_(weight.grad)
            matrices.append(weight.grad.add(velocity, alpha=MOMENTUM).movedim(1, -1).flatten(1))
        for weight, direction in zip(group["params"], orthogonalise(matrices), strict=True):
            direction = direction.reshape(weight.movedim(1, -1).shape).movedim(-1, 1)
            weight.addcmul_(direction.add(weight, alpha=WEIGHT_DECAY), group["lr"], value=-1)


def orthogonalise(matrices):
    """Newton-Schulz iterations, on the small Gram matrices of all layers at once."""
    is_tall = [len(matrix) > matrix.shape[1] for matrix in matrices]
    wide = [m.T if tall else m for m, tall in zip(matrices, is_tall, strict=True)]
    size, (a, b, c) = max(map(len, wide)), _POLYNOMIAL
    gram = torch.stack([functional.pad(m @ m.T, (0, size - len(m)) * 2) for m in wide])
    trace = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    identity = torch.eye(size, device=gram.device)
    gram, total = gram / trace, identity * trace.rsqrt()
    for _ in range(5):
        factor = a * identity + b * gram + c * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    results = [own[: len(m), : len(m)] @ m for own, m in zip(total, wide, strict=True)]
    return [m.T if tall else m for m, tall in zip(results, is_tall, strict=True)]
