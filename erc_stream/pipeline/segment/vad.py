"""Frame-level voice activity detection (VAD) with WebRTC VAD and a noise-floor threshold."""

from collections.abc import Callable

import numpy as np
import webrtcvad

from erc_stream.media.audio import FULL_SCALE, Waveform
from erc_stream.pipeline.segment.audio_frames import NARROWBAND_RATE, Decibels

_MIN_LEVEL_DB = 14.0
_MIN_SNR_DB = 8.0
_NOISE_FLOOR_FRAMES = 100
_TARGET_NOISE_FLOOR_DB = 35.0
_MAX_GAIN_DB = 30.0


class WebRtcVad:
    """webrtcvad for one speaker. Its adaptive state cannot be stored; a new instance converges quickly."""

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(2)

    def classify_frames(self, frames: Waveform, levels: Decibels, previous_levels: Decibels) -> list[bool]:
        """Return whether each frame may be speech.

        Args:
            frames: The output of `preprocess_frames`.
            levels: Their levels in dB.
            previous_levels: The levels of the track's earlier frames, for the noise floor.
        """
        # The noise floor is the minimum level of the last two seconds, so a steady tone is its own floor.
        recent = previous_levels[-_NOISE_FLOOR_FRAMES:].tolist()
        recent = [0.0] * (_NOISE_FLOOR_FRAMES - len(recent)) + recent + levels.tolist()
        floor = min(recent[:_NOISE_FLOOR_FRAMES])
        gains, audible = [], []
        for index, peak in enumerate(np.abs(frames).max(axis=1).tolist()):
            level = recent[index + _NOISE_FLOOR_FRAMES]
            if index and recent[index - 1] == floor:  # the minimum has left the window
                floor = min(recent[index : index + _NOISE_FLOOR_FRAMES])
            floor = min(floor, level)
            # webrtcvad misses speech on quiet lines, so they are amplified to a typical noise floor.
            gain_db = min(max(_TARGET_NOISE_FLOOR_DB - floor, 0.0), _MAX_GAIN_DB)
            gains.append(min(10 ** (gain_db / 20), (FULL_SCALE - 1) / (peak + 1)))
            audible.append(level > max(floor + _MIN_SNR_DB, _MIN_LEVEL_DB))
        pcm = (frames * np.array(gains, np.float32)[:, None]).astype(np.int16).tobytes()
        is_speech, length = self._vad.is_speech, frames.shape[1]
        return [
            is_speech(pcm[first : first + 2 * length], NARROWBAND_RATE, length) and is_audible
            for first, is_audible in zip(range(0, len(pcm), 2 * length), audible, strict=True)
        ]


VadProvider = Callable[[str, int, str], WebRtcVad]
"""Returns the VAD of a conversation, epoch and speaker."""
