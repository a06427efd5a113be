"""The silent tail, which lets Whisper encode a window as short as the speech.

Whisper expects 30 s, and an utterance lasts about 3 s. On a shorter window its decoder loops, because it
emits end-of-text when it attends to silence. So only the speech is encoded, and a sample of the encoder's
states for 30 s of silence, computed once, is appended to its states.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from erc_stream.inference.model_cache import get_or_build_artifact
from erc_stream.media.audio import Waveform
from erc_stream.models.asr.arrays import Array, concatenate_arrays
from erc_stream.models.asr.whisper.backend import WhisperEncoder
from erc_stream.models.asr.whisper.exact_window import pad_to_positions
from erc_stream.records.segments import SAMPLE_RATE

_FULL_WINDOW_SAMPLES = 30 * SAMPLE_RATE


@dataclass(frozen=True)
class SilentTailConfig:
    """Lengths in encoder positions, of 20 ms each.

    Attributes:
        padding_positions: Silence that is encoded after the speech.
        min_window_positions: The shortest window. Below 200, a single word is often decoded twice.
        tail_positions: Precomputed silence that is appended to the encoder states.
        retry_tail_positions: The same for the retry of a text that repeats itself.
    """

    padding_positions: int = 25
    min_window_positions: int = 200
    tail_positions: int = 128
    retry_tail_positions: int = 700


class SilentTail:
    """Pads waveforms for the encoder of `backend`, and extends the states of its layer `last_layer`."""

    def __init__(self, config: SilentTailConfig, backend: WhisperEncoder, last_layer: int) -> None:
        self._config = config
        self._silence_states = _load_silence_states(backend, last_layer)

    def pad_waveform(self, waveform: Waveform) -> Waveform:
        """Return `waveform` padded with zeros to its window, a whole number of positions."""
        return pad_to_positions(waveform, self._config.padding_positions, self._config.min_window_positions)

    def extend_states(self, states: Array, *, is_retry: bool) -> Array:
        """Append to `states` evenly spaced silence from the rest of the 30 s, more of it if `is_retry`."""
        position_count = self._config.retry_tail_positions if is_retry else self._config.tail_positions
        last_position = len(self._silence_states) - 1
        positions = np.linspace(len(states), last_position, position_count).astype(np.int64).tolist()
        return concatenate_arrays([states, self._silence_states[positions]])


def _load_silence_states(backend: WhisperEncoder, layer: int) -> Array:
    def encode_silence() -> Array:
        return backend.encode([np.zeros(_FULL_WINDOW_SAMPLES, np.float32)], [[layer]])[0][0]

    def write_states(directory: Path) -> None:
        np.save(directory / "states.npy", encode_silence())

    if backend.cache_key is None:
        return encode_silence()
    directory = get_or_build_artifact(f"{backend.cache_key}-silence", write_states)
    states: Array = np.load(directory / "states.npy")
    return states
