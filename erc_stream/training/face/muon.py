"""The Muon optimizer (Jordan et al., 2024): SGD with orthogonalized momentum.

`torch.optim.Muon` takes only matrices and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.85
_A, _B, _C = 3.4445, -4.7750, 2.0315  # coefficients of the quintic Newton-Schulz iteration


class Muon:
    """Optimizes convolution `filters` at constant norm, since a batch norm follows each."""

    def __init__(self, filters: Iterable[Tensor]) -> None:
        self.momenta = {weight: torch.zeros_like(weight) for weight in filters}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Rotate each layer's weights by about `learning_rate` radians, and clear their gradient."""
        for weight, momentum in self.momenta.items():
            assert weight.grad is not None
            momentum.mul_(_MOMENTUM).add_(weight.grad)
            update = _orthogonalize_matrix(weight.grad.add(momentum, alpha=_MOMENTUM).flatten(1))
            weight_norm = weight.norm()
            weight.sub_(update.view(weight.shape) * (learning_rate * weight_norm / update.norm()))
            weight.mul_(weight_norm / weight.norm())
            weight.grad = None


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring the singular values of `matrix` near 1 by Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = _A * matrix + (_B * gram + _C * gram @ gram) @ matrix
    return matrix
