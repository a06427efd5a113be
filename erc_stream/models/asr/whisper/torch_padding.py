"""Pad a batch of sequences on a torch device, and round its sizes up to a few buckets."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def list_buckets(sizes: Iterable[int], max_size: int) -> list[int]:
    """Return the ascending `sizes` that are below `max_size`, and then `max_size`."""
    return [*(size for size in sizes if size < max_size), max_size]


def round_to_bucket(size: int, buckets: Iterable[int]) -> int:
    """Return the first of the ascending `buckets` that holds `size`, or `size` itself if none does."""
    return next((bucket for bucket in buckets if bucket >= size), size)


def upload_array(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Copy `array` to `device`, without waiting for the kernels that are queued there."""
    # CUDA stages pageable memory before the call returns, so `array` can be freed or changed at once.
    return torch.from_numpy(array).to(device, non_blocking=True)


def build_length_mask(lengths: Sequence[int], device: torch.device, width: int | None = None) -> Tensor:
    """Return [batch, `width` or max(lengths)], true where the column is below the row's length."""
    return upload_array(_build_host_mask(lengths, width or max(lengths)), device)


def pad_concatenated(values: Tensor, lengths: Sequence[int], row_count: int, width: int) -> Tensor:
    """Split `values`, [sum(lengths), size], into rows, and pad with zeros to [row_count, width, size].

    `pad_sequence` would launch one kernel per row.
    """
    indices = upload_array(np.flatnonzero(_build_host_mask(lengths, width)), values.device)
    padded = values.new_zeros(row_count * width, values.shape[1]).index_copy_(0, indices, values)
    return padded.view(row_count, width, -1)


def _build_host_mask(lengths: Sequence[int], width: int) -> NDArray[np.bool_]:
    return np.arange(width) < np.array(lengths)[:, None]
