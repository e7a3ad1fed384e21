"""The Muon optimiser (Jordan et al. 2024), which needs far fewer steps here than Adam.

PyTorch's own takes only matrices, and works in bfloat16, which is slow on many CPUs.
"""

import torch

MOMENTUM, WEIGHT_DECAY = 0.93, 0.012
_POLYNOMIAL = 3.4445, -4.775, 2.0315
"""Applied five times, it takes any singular value from 0.003 to 1 to about 1."""


class Muon(torch.optim.Optimizer):
    """Steps along the momentum of each layer, with all its singular values set to about 1."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (w for w in group["params"] if w.grad is not None):
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(MOMENTUM).add_(weight.grad)
                ahead = weight.grad.add(velocity, alpha=MOMENTUM).movedim(1, -1)
                direction = orthogonalise(ahead.flatten(1)).reshape(ahead.shape).movedim(-1, 1)
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(direction, alpha=group["lr"])


def orthogonalise(matrix):
    """Newton-Schulz iterations, on the small Gram matrix so that the long side is used twice."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, (a, b, c) = matrix @ matrix.T, _POLYNOMIAL
    total = identity = torch.eye(len(matrix))
    for _ in range(5):
        factor = a * identity + b * gram + c * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrix
