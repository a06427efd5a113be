"""Halve the positions inside the encoder, which halves the cost of later layers and of cross-attention."""

from typing import Any

from erc_stream.models.asr.arrays import Array, get_array_library

POOLING_STRIDE = 2


def pool_positions(states: Any) -> Any:
    """Average pairs of positions in `states`, [..., positions, width]. An odd last one is dropped."""
    return (states[..., :-1:POOLING_STRIDE, :] + states[..., 1::POOLING_STRIDE, :]) / POOLING_STRIDE


def unpool_positions(states: Array, position_count: int) -> Array:
    """Repeat each position of the pooled `states`, and return the first `position_count`."""
    repeated: Array = get_array_library(states).stack([states] * POOLING_STRIDE, axis=1)
    return repeated.reshape(-1, states.shape[1])[:position_count]
