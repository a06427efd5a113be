"""Audio samples: G.711 and PCM decoding, int16 and float conversion, resampling and peak normalization."""

import numpy as np
import soxr
from numpy.typing import NDArray

Samples = NDArray[np.int16]
Waveform = NDArray[np.float32]

FULL_SCALE = 32_768
_MIN_PEAK_AMPLITUDE = 0.2


def _build_g711_tables() -> dict[str, Samples]:
    """Return lookup tables. A code is a sign, a 3-bit exponent and a 4-bit mantissa, XORed with a mask."""
    code = np.arange(256) ^ 0xFF
    magnitude = ((8 * (code & 15) + 132) << (code >> 4 & 7)) - 132
    mulaw = np.where(code & 128, -magnitude, magnitude)

    code = np.arange(256) ^ 0x55
    exponent, step = code >> 4 & 7, 16 * (code & 15) + 8
    magnitude = np.where(exponent == 0, step, (step + 256 << exponent) // 2)
    alaw = np.where(code & 128, magnitude, -magnitude)
    return {"mulaw": mulaw.astype("<i2"), "alaw": alaw.astype("<i2")}


_G711_TABLES = _build_g711_tables()


def decode_samples(data: bytes, encoding: str = "pcm16") -> Samples:
    """Decode mono `data`, whose `encoding` is `pcm16` (little-endian), `mulaw` or `alaw`."""
    if encoding == "pcm16":
        return np.frombuffer(data, "<i2")
    return _G711_TABLES[encoding].take(np.frombuffer(data, np.uint8))


def convert_to_pcm16(data: bytes, encoding: str) -> bytes:
    """Return `data`, in one of the encodings of `decode_samples`, as `pcm16`."""
    return data if encoding == "pcm16" else decode_samples(data, encoding).tobytes()


def to_waveform(samples: Samples) -> Waveform:
    """Scale int16 `samples` to floats in [-1, 1)."""
    return samples.astype(np.float32) / np.float32(FULL_SCALE)


def to_samples(waveform: Waveform) -> Samples:
    """Scale a float `waveform` to int16, with rounding and clipping."""
    samples: Samples = np.rint(waveform * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1).astype("<i2")
    return samples


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """Resample `samples` from `rate` to `new_rate`, both in Hz. The result is deterministic."""
    if rate == new_rate:
        return samples
    # soxr dithers integer output at random, and a replay has to give the same bytes.
    return to_samples(soxr.resample(to_waveform(samples), rate, new_rate))


def normalize_peak(samples: Samples) -> Waveform:
    """Return `samples` as a zero-mean waveform, amplified if its peak is under `_MIN_PEAK_AMPLITUDE`.

    The models were not trained on audio at lower levels.
    """
    waveform = to_waveform(samples)
    waveform -= waveform.mean()
    peak = max(float(np.abs(waveform).max()), 1e-3)
    return waveform * np.float32(max(_MIN_PEAK_AMPLITUDE / peak, 1.0))
