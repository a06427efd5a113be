"""Frozen linear layers that multiply in NumPy, for training on a CPU.

torch's MKL takes a slow path on AMD processors, where NumPy's OpenBLAS is about twice as fast.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn


class _FrozenMatmul(torch.autograd.Function):
    """`x @ weight.T` for `x` of shape [rows, inputs], with no gradient for `weight`."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        return torch.from_numpy(x.numpy(force=True) @ weight.numpy(force=True).T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        [weight] = context.saved_tensors
        return torch.from_numpy(gradients[0].numpy(force=True) @ weight.numpy(force=True)), None


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = _FrozenMatmul.apply(input.reshape(-1, self.in_features), self.weight)
        return cast(Tensor, rows).view(*input.shape[:-1], -1) + self.bias


def use_numpy_matmul(model: nn.Module) -> None:
    """Convert each frozen `nn.Linear` with a bias in `model`, which must be float32 and on the CPU."""
    for module in model.modules():
        if type(module) is nn.Linear and module.bias is not None and not module.weight.requires_grad:
            module.__class__ = _FrozenLinear
