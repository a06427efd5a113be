"""The features of 20 ms audio frames, and each track's recent history of them."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import Samples, Waveform, decode_samples
from erc_stream.pipeline.segment.highpass import build_windows, filter_windows
from erc_stream.pipeline.segment.state import SegmentState

FRAME_SECONDS = 0.02
NARROWBAND_RATE = 8_000
_NARROWBAND_LENGTH = round(NARROWBAND_RATE * FRAME_SECONDS)
_MATRIX_RATES = (8_000, 16_000)

# Levels are in decibels over one step of 16-bit audio, so full scale is 90.
LEVEL_ROW = np.dtype([("time", "<f8"), ("level", "<f4")])
LEVELS_KEY_PREFIX = "heard:"
LevelRows = NDArray[np.void]
Decibels = NDArray[np.float32]

BAND_EDGES_HZ = 50 * np.array(
    [4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 25, 28, 31, 35, 39, 44, 49, 55, 61, 68, 76]
)
BAND_COUNT = len(BAND_EDGES_HZ) - 1
_BAND_STEPS_PER_DB = 2  # band levels are stored in one byte each

_VOICE_LEVEL_FRAMES = 25
_LEVEL_HISTORY_FRAMES = 3_200  # over a minute, which is as far back as a resend may reach
_BAND_HISTORY_FRAMES = 1_650  # over the 30 s for which supplied text can claim its audio


def get_frame_length(rate: int) -> int:
    """Return the number of samples in one frame at `rate` Hz."""
    return round(rate * FRAME_SECONDS)


def preprocess_frames(samples: Samples, rate: int, previous_frame: Samples | None = None) -> Waveform:
    """High-pass filter the whole frames in `samples`, and resample them to 8 kHz: [frames, 160].

    Args:
        samples: At least one frame.
        rate: The sample rate in Hz.
        previous_frame: The frame before `samples`, which is the filter's state. None at a track's start.
    """
    length = get_frame_length(rate)
    if not (np.count_nonzero(samples) or previous_frame is None or np.count_nonzero(previous_frame)):
        return np.zeros((len(samples) // length, _NARROWBAND_LENGTH), np.float32)  # digital silence
    windows = build_windows(samples[: len(samples) // length * length].reshape(-1, length), previous_frame)
    if rate not in _MATRIX_RATES:
        return _filter_and_resample(windows, rate)
    frames: Waveform = np.vecmat(windows, _build_preprocessing_matrix(rate))
    return frames


def _filter_and_resample(windows: Waveform, rate: int) -> Waveform:
    # Each frame is resampled alone, which needs no further state.
    spectra = np.fft.rfft(filter_windows(windows, rate), norm="forward")[:, : _NARROWBAND_LENGTH // 2 + 1]
    return np.fft.irfft(spectra, norm="forward").astype(np.float32, copy=False)


@cache
def _build_preprocessing_matrix(rate: int) -> Waveform:
    """`_filter_and_resample` is linear, and for short frames one product is faster than its four FFTs."""
    return _filter_and_resample(np.eye(2 * get_frame_length(rate), dtype=np.float32), rate)


@cache
def _build_band_matrices() -> tuple[Waveform, Waveform]:
    """A windowed DFT with real and imaginary parts interleaved, and the sum of their squares by band."""
    edges = BAND_EDGES_HZ * _NARROWBAND_LENGTH // NARROWBAND_RATE
    window = np.sin(np.pi * (np.arange(_NARROWBAND_LENGTH) + 0.5) / _NARROWBAND_LENGTH)
    transform = np.fft.rfft(np.diag(window), norm="ortho")[:, edges[0] : edges[-1]]
    summation = np.eye(BAND_COUNT, dtype=np.float32).repeat(2 * np.diff(edges), axis=0)
    return np.ascontiguousarray(transform, np.complex64).view(np.float32), summation


def compute_levels_db(frames: Waveform) -> Decibels:
    """Return the power of each of the preprocessed `frames`, in dB over one 16-bit step."""
    levels: Decibels = 10 * np.log10(np.vecdot(frames, frames) / _NARROWBAND_LENGTH + 1)
    return levels


def _encode_band_levels(frames: Waveform) -> bytes:
    transform, summation = _build_band_matrices()
    powers = np.vecmat(np.square(np.vecmat(frames, transform)), summation)
    return bytes((np.log10(powers + 1) * (10 * _BAND_STEPS_PER_DB)).astype(np.uint8).tobytes())


class FrameHistory:
    """A view of one speaker's frame features in the state. Gaps have no rows: they show in the times."""

    def __init__(self, state: SegmentState, speaker: str) -> None:
        self._buffers = state.buffers
        self._levels_key, self._bands_key = LEVELS_KEY_PREFIX + speaker, f"bands:{speaker}"
        self._filter_key = f"filter:{speaker}"

    @property
    def level_rows(self) -> LevelRows:
        return np.frombuffer(self._buffers.get(self._levels_key, b""), LEVEL_ROW)

    def estimate_voice_level_db(self) -> float:
        """The level that the track's loudest half second exceeds. Fewer loud frames may be a click."""
        return float(np.sort(self.level_rows["level"])[-_VOICE_LEVEL_FRAMES:][0])

    def append_frames(
        self, samples: Samples, rate: int, times: NDArray[np.float64]
    ) -> tuple[Waveform, LevelRows]:
        """Add whole frames, which begin at `times`. Returns them preprocessed, with their rows."""
        length, previous_frame = get_frame_length(rate), self._buffers.get(self._filter_key)
        frames = preprocess_frames(samples, rate, decode_samples(previous_frame) if previous_frame else None)
        self._buffers[self._filter_key] = samples[-length:].tobytes()
        rows = np.empty(len(frames), LEVEL_ROW)
        rows["time"] = times
        rows["level"] = levels = compute_levels_db(frames)
        bands = _encode_band_levels(frames) if np.count_nonzero(levels) else bytes(len(frames) * BAND_COUNT)
        self._append_to_buffer(self._levels_key, rows.tobytes(), _LEVEL_HISTORY_FRAMES * LEVEL_ROW.itemsize)
        self._append_to_buffer(self._bands_key, bands, _BAND_HISTORY_FRAMES * BAND_COUNT)
        return frames, rows

    def reset_filter(self) -> None:
        self._buffers.pop(self._filter_key, None)

    def discard_band_levels(self) -> None:
        """Band levels are a coarse spectrogram, so a pause discards them like audio."""
        self._buffers.pop(self._bands_key, None)

    def get_band_levels(self, start: float, frame_count: int) -> Decibels:
        """[frame_count, bands] on a grid of frames from `start`. Only a missing frame has zeros."""
        bands = np.frombuffer(self._buffers.get(self._bands_key, b""), np.uint8).reshape(-1, BAND_COUNT)
        times = self.level_rows["time"]
        # The two buffers end at the same frame.
        known_count = min(len(bands), len(times))
        indices = np.rint((times[len(times) - known_count :] - start) / FRAME_SECONDS).astype(np.int64)
        selected = (indices >= 0) & (indices < frame_count)
        grid = np.zeros((frame_count, BAND_COUNT), np.float32)
        grid[indices[selected]] = bands[len(bands) - known_count :][selected] + 1
        return grid / _BAND_STEPS_PER_DB

    def _append_to_buffer(self, key: str, data: bytes, retained_bytes: int) -> None:
        """Trim only after a quarter more has accumulated, so that a store can mostly append."""
        stored = self._buffers.get(key, b"")
        if len(stored) > retained_bytes * 5 // 4:
            stored = stored[-retained_bytes:]
        self._buffers[key] = stored + data
