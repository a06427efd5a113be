"""The interface of a Whisper runtime: run the encoder, and advance the decoder by one token."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from erc_stream.media.audio import Waveform
from erc_stream.models.asr.arrays import Array, get_array_library


class DecoderSession(Protocol):
    """The decoder's key-value cache for one batch of sequences."""

    @property
    def active_indices(self) -> Sequence[int]:
        """For each row of `step`, the index of its sequence. `drop_sequence` may reorder the rows."""

    def step(self, tokens: Sequence[int]) -> None:
        """Append one of `tokens` to each row."""

    def compute_logits(self) -> Array:
        """Return the next token's logits, [rows, vocabulary], after a `step` and before any `drop_sequence`.

        They are float32, on the backend's device, and the caller may modify them.
        """

    def select_tokens(self) -> Sequence[tuple[int, float]]:
        """Return `select_best_tokens` of each row of `compute_logits`, without the `suppress_tokens`.

        It is cheaper than those two calls, and may ignore tokens of negligible probability.
        """

    def drop_sequence(self, sequence_index: int) -> None:
        """Remove the finished sequence `sequence_index` from `active_indices`."""


class WhisperEncoder(Protocol):
    """An utterance's outputs depend neither on the others in its batch nor on their lengths."""

    @property
    def cache_key(self) -> str | None:
        """The key under which constant outputs are stored in the model cache, or None to recompute them."""

    def encode(
        self, waveforms: Sequence[Waveform], layers: Sequence[Sequence[int]]
    ) -> Sequence[Sequence[Array]]:
        """Return each waveform's encoder states: one [positions, width] per requested layer.

        Args:
            waveforms: 16 kHz audio that ends in silence.
            layers: For each waveform, its layers, counted from 1. The decoder takes the encoder's last
                layer. Layers above the highest requested one are not run. A layer for which the checkpoint's
                `is_pooled` is true has half the positions.
        """


class WhisperBackend(WhisperEncoder, Protocol):
    """An encoder and its decoder. A sequence's outputs do not depend on its batch either."""

    def start_decoding(
        self, encoder_states: Sequence[Array], max_length: int
    ) -> AbstractContextManager[DecoderSession]:
        """Start one sequence for each of `encoder_states`, of up to `max_length` tokens with the prompt."""


def select_best_tokens(logits: Any) -> tuple[Any, Any]:
    """Return the index of the maximum along the last axis of `logits`, and its log-probability, as arrays."""
    library = get_array_library(logits)
    maxima = library.amax(logits, axis=-1, keepdims=True)
    return logits.argmax(axis=-1), -library.log(library.exp(logits - maxima).sum(axis=-1))


def list_best_tokens(logits: Any) -> list[tuple[int, float]]:
    """Return `select_best_tokens` of each row of `logits` as Python numbers."""
    if isinstance(logits, np.ndarray):  # a whole batch's temporary arrays cause page faults
        return [(int(token), float(value)) for token, value in map(select_best_tokens, logits)]
    return list(zip(*(array.tolist() for array in select_best_tokens(logits)), strict=True))
