"""The Whisper backend for a GPU: float16, a few padded shapes, and a CUDA graph for each decoder step."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from erc_stream.inference.cuda_graphs import CaptureFunction, CudaGraphPool
from erc_stream.inference.devices import get_serving_dtype
from erc_stream.media.audio import Waveform
from erc_stream.models.asr.arrays import Array
from erc_stream.models.asr.whisper.backend import DecoderSession
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint
from erc_stream.models.asr.whisper.mel import SAMPLES_PER_POSITION
from erc_stream.models.asr.whisper.pooling import POOLING_STRIDE
from erc_stream.models.asr.whisper.torch_decoder import DecoderBuckets, StaticDecoder
from erc_stream.models.asr.whisper.torch_model import TorchWhisperModel
from erc_stream.models.asr.whisper.torch_padding import list_buckets, round_to_bucket

# Lengths are multiples of 16, also after pooling. Attention would copy a mask of another length to align it.
_ROW_BUCKETS = 1, 4, 8, 16, 32, 64, 96
_WINDOW_BUCKETS = 128, 256, 512, 832  # in positions: the last holds the longest segment and its padding
_MAX_POSITIONS_WITH_TAIL = 1536  # that window, and the silent tail of a retry
_TOKEN_BUCKETS = (144,)  # the longest segment's token limit. Only a text that is scored can be longer
_MIN_BATCH_SIZE = 8  # a vocabulary's candidates are scored as one batch
_CACHE_MEMORY_FRACTION = 1 / 16


class TorchWhisperBackend:
    """A thread-safe `WhisperBackend`. On a GPU it runs every shape once, so that no call waits for that.

    Args:
        checkpoint: The model.
        device: `cuda:N`, or `cpu`, where the same code runs in float32 and without graphs.
        encoder_only: The decoder's cache and graphs take no memory unless they are used.
        capture: Replaces the device's way to capture a decoder step.

    Attributes:
        max_batch_size: The most sequences that `start_decoding` takes.
    """

    cache_key = None

    def __init__(
        self,
        checkpoint: WhisperCheckpoint,
        device: str,
        encoder_only: bool = False,
        capture: CaptureFunction | None = None,
    ) -> None:
        self._model = TorchWhisperModel(checkpoint, device, get_serving_dtype(device))
        self._last_layer, is_gpu = checkpoint.dimensions.encoder_layers, device != "cpu"
        memory_bytes = torch.cuda.get_device_properties(device).total_memory if is_gpu else np.inf
        buckets = choose_decoder_buckets(checkpoint, self._model.decoder.max_target_positions, memory_bytes)
        self._row_buckets, self.max_batch_size = buckets.row_counts, buckets.row_counts[-1]
        self._get_decoder = cache(partial(_create_decoder, self._model, checkpoint, buckets, capture))
        if not encoder_only:
            self._get_decoder()
        if is_gpu:
            self.warm_up_encoder()

    def warm_up_encoder(self) -> None:
        """Encode silence in every shape: CUDA loads kernels, and plans a transform, at their first use."""
        silence = np.zeros(SAMPLES_PER_POSITION * POOLING_STRIDE, np.float32)
        # The largest shape is first, so that the others reuse its memory.
        for shape in product(reversed(self._row_buckets), reversed(_WINDOW_BUCKETS)):
            self._model.encode([silence], [[self._last_layer]], shape)

    def encode(self, waveforms: Sequence[Waveform], layers: Sequence[Sequence[int]]) -> list[list[Tensor]]:
        row_count = round_to_bucket(len(waveforms), self._row_buckets)
        position_count = round_to_bucket(max(map(len, waveforms)) // SAMPLES_PER_POSITION, _WINDOW_BUCKETS)
        return self._model.encode(waveforms, layers, (row_count, position_count))

    def start_decoding(
        self, encoder_states: Sequence[Array], max_length: int
    ) -> AbstractContextManager[DecoderSession]:
        return self._get_decoder().start_session(list(map(torch.as_tensor, encoder_states)), max_length)


def _create_decoder(
    model: TorchWhisperModel,
    checkpoint: WhisperCheckpoint,
    buckets: DecoderBuckets,
    capture: CaptureFunction | None,
) -> StaticDecoder:
    device = model.decoder.device
    capture = capture or (
        CudaGraphPool(device).capture_function if device.type == "cuda" else lambda step: step
    )
    return StaticDecoder(model.decoder, checkpoint.generation_config.suppress_tokens, buckets, capture)


def choose_decoder_buckets(
    checkpoint: WhisperCheckpoint, max_token_count: int, memory_bytes: float
) -> DecoderBuckets:
    """Return the decoder's shapes for `checkpoint`, with as many rows as fit into a share of `memory_bytes`.

    `max_token_count` is the length of the decoder's position embeddings.
    """
    dimensions = checkpoint.dimensions
    stride = POOLING_STRIDE if checkpoint.is_pooled(dimensions.encoder_layers) else 1
    position_counts = [window // stride for window in _WINDOW_BUCKETS]
    if not checkpoint.adapter:
        position_counts.append(_MAX_POSITIONS_WITH_TAIL)
    position_bytes = 2 * dimensions.decoder_layers * dimensions.d_model * torch.float16.itemsize
    row_bytes = (position_counts[-1] + max_token_count) * position_bytes
    max_row_count = max(memory_bytes * _CACHE_MEMORY_FRACTION / row_bytes, _MIN_BATCH_SIZE)
    row_counts = [count for count in _ROW_BUCKETS if count <= max_row_count]
    return DecoderBuckets(row_counts, position_counts, list_buckets(_TOKEN_BUCKETS, max_token_count))
