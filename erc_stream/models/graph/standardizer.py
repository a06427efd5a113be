"""Standardization of input features, whatever their units."""

import torch
from torch import Tensor, nn

_MIN_STD = 1e-3
_MAX_Z_SCORE = 5.0


class Standardizer(nn.Module):
    """Maps each of `size` features to a clamped z-score. A missing one (NaN) becomes 0.

    Values pass through asinh first, which keeps `mean` and `std` within the range of a bundle's float16.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, vectors: Tensor) -> None:
        """Set `mean` and `std` from `vectors`, [examples, size]."""
        values = vectors.asinh()
        mean = values.nanmean(dim=0)
        self.mean.copy_(mean.nan_to_num())
        self.std.copy_((values - mean).square().nanmean(dim=0).sqrt().nan_to_num().clamp(_MIN_STD))

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors.asinh() - self.mean) / self.std).nan_to_num().clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)
