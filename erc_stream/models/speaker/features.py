"""Log-mel features of the telephone band, so that wideband and 8 kHz audio give the same input."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from erc_stream.media.audio import Waveform

FEATURE_RATE_HZ = 8_000
HOP_SAMPLES = 80
BAND_COUNT = 48
_WINDOW_SAMPLES = 256
_BAND_RANGE_HZ = (100, 3_800)
_POWER_FLOOR = 1e-4  # 40 dB under the mean, which hides most differences in line noise

_LOWEST_MEL, _HIGHEST_MEL = np.log1p(np.array(_BAND_RANGE_HZ) / 700)
_BAND_EDGES_HZ = 700 * np.expm1(np.linspace(_LOWEST_MEL, _HIGHEST_MEL, BAND_COUNT + 2))
BAND_CENTERS_HZ = _BAND_EDGES_HZ[1:-1]
_BIN_FREQUENCIES_HZ = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / FEATURE_RATE_HZ)
_FILTERS = np.array(
    [
        np.interp(_BIN_FREQUENCIES_HZ, _BAND_EDGES_HZ[band : band + 3], [0, 1, 0])
        for band in range(BAND_COUNT)
    ],
    np.float32,
).T
_WINDOW = np.hanning(_WINDOW_SAMPLES).astype(np.float32)


def compute_mel_power(waveform: Waveform) -> NDArray[np.float32]:
    """Convert `waveform`, [..., samples] at `FEATURE_RATE_HZ`, to band powers, [..., frames, bands]."""
    padding = [(0, 0)] * (waveform.ndim - 1) + [(_WINDOW_SAMPLES // 2, _WINDOW_SAMPLES // 2)]
    windows = sliding_window_view(np.pad(waveform, padding), _WINDOW_SAMPLES, axis=-1)[..., ::HOP_SAMPLES, :]
    spectra = np.fft.rfft(windows * _WINDOW)
    # One product per frame is too small for NumPy's BLAS to start its busy-waiting threads.
    power: NDArray[np.float32] = np.vecmat(spectra.real**2 + spectra.imag**2, _FILTERS)
    return power


def compress_power(power: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the logarithm of `power`, [..., frames, bands], relative to its mean, so gain has no effect."""
    mean_power = power.mean(axis=(-2, -1), keepdims=True) + np.float32(1e-12)
    features: NDArray[np.float32] = np.log(power / mean_power + np.float32(_POWER_FLOOR)) / 4 + 1
    return features
