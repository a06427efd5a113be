"""A high-pass filter against rumble: wind, engines and mains hum."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import FULL_SCALE, Samples, Waveform, to_samples
from erc_stream.records.segments import SAMPLE_RATE

CUTOFF_HZ = 180.0
_ORDER = 8  # 28 dB down at 120 Hz, with an impulse response that fits one frame

_LOW_BAND_BLOCK_SAMPLES = SAMPLE_RATE // 250  # the mean of a block passes what is under about 110 Hz
_BLOCKS_PER_WINDOW = 25  # 100 ms
_STEADY_RUMBLE_SHARE = 0.04
_TOTAL_RUMBLE_SHARE = 0.6


def build_windows(frames: Samples, previous_frame: Samples | None) -> Waveform:
    """Prefix each frame with the one before it, which is the filter's whole state.

    Args:
        frames: Consecutive frames of about 20 ms: [frames, samples].
        previous_frame: The frame before the first. None at a track's start.
    """
    count, length = frames.shape
    windows = np.empty((count, 2 * length), np.float32)
    windows[:, length:], windows[1:, :length] = frames, frames[:-1]
    if previous_frame is None:  # a point reflection continues the value and the slope
        windows[0, :length] = 2 * windows[0, length] - frames[0, ::-1]
    else:
        windows[0, :length] = previous_frame
    return windows


def filter_windows(windows: Waveform, rate: int) -> Waveform:
    """Filter the output of `build_windows` at `rate` Hz, by overlap-save.

    Each frame is computed independently, so the result does not depend on chunk lengths.
    """
    size = windows.shape[1]
    spectra = np.fft.rfft(windows, norm="ortho") * _compute_frequency_response(rate, size)
    filtered: Waveform = np.fft.irfft(spectra, norm="ortho")[:, size // 2 :]
    return filtered


def remove_rumble(samples: Samples) -> Samples:
    """Filter a 16 kHz utterance if it has rumble. Otherwise return it unchanged, with its fundamental."""
    if not _has_rumble(samples):
        return samples
    length = SAMPLE_RATE // 50
    frames = np.pad(samples, (0, -len(samples) % length), "edge").reshape(-1, length)
    filtered = filter_windows(build_windows(frames, None), SAMPLE_RATE)
    filtered[0] *= np.linspace(0, 1, length) ** 4  # the first frame has no history, and may click
    return to_samples(filtered.ravel()[: len(samples)] / FULL_SCALE)


def _has_rumble(samples: Samples) -> bool:
    """A low voice has power in the low band too, but not between its words, and not most of its power."""
    window_count = len(samples) // (_LOW_BAND_BLOCK_SAMPLES * _BLOCKS_PER_WINDOW)
    if not window_count:
        return False
    waveform = samples[: window_count * _BLOCKS_PER_WINDOW * _LOW_BAND_BLOCK_SAMPLES].astype(np.float32)
    waveform -= waveform.mean()
    low_band = waveform.reshape(window_count, _BLOCKS_PER_WINDOW, -1).mean(axis=2)
    low_powers, total_power = np.sort(np.square(low_band).mean(axis=1)), np.square(waveform).mean()
    return bool(
        low_powers[window_count // 10] > _STEADY_RUMBLE_SHARE * total_power
        or low_powers.mean() > _TOTAL_RUMBLE_SHARE * total_power
    )


@lru_cache(32)
def _compute_frequency_response(rate: int, size: int) -> NDArray[np.complex64]:
    """A Butterworth high-pass, by the bilinear transform, at the bins of a real FFT of `size` samples."""
    s = 1j * np.tan(np.pi * np.fft.rfftfreq(size))[:, None] / np.tan(np.pi * CUTOFF_HZ / rate)
    poles = np.exp(1j * np.pi * (2 * np.arange(_ORDER) + _ORDER + 1) / (2 * _ORDER))
    response: NDArray[np.complex64] = (s / (s - poles)).prod(axis=1).astype(np.complex64)
    return response
