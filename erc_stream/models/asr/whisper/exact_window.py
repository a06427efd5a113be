"""The encoder window of a model with a speech adapter: the speech, and a little padding."""

import numpy as np

from erc_stream.media.audio import Waveform
from erc_stream.models.asr.arrays import Array
from erc_stream.models.asr.whisper.mel import SAMPLES_PER_POSITION

_PADDING_POSITIONS = 10


def pad_to_positions(waveform: Waveform, padding_positions: int, min_positions: int = 0) -> Waveform:
    """Append `padding_positions` of zeros, or more, to fill a whole number of at least `min_positions`."""
    position_count = max(len(waveform) // SAMPLES_PER_POSITION + padding_positions, min_positions)
    return np.pad(waveform, (0, position_count * SAMPLES_PER_POSITION - len(waveform)))


class ExactWindow:
    """It has the interface of `SilentTail`, and appends no states."""

    def pad_waveform(self, waveform: Waveform) -> Waveform:
        return pad_to_positions(waveform, _PADDING_POSITIONS)

    def extend_states(self, states: Array, *, is_retry: bool) -> Array:
        return states
