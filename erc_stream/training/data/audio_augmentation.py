"""Audio augmentation: simulated rooms, microphones, noise and telephone codecs.

All parameters are sampled independently of the label, so level, noise and bandwidth cannot predict an
emotion. Inputs and outputs are 16 kHz.
"""

from io import BytesIO

import av
import numpy as np
import soxr
from numpy.random import Generator
from numpy.typing import NDArray

from erc_stream.media.audio import Samples, Waveform, resample, to_samples, to_waveform
from erc_stream.records.segments import SAMPLE_RATE

_FloatArray = NDArray[np.float64]

_NARROWBAND_RATE_HZ = 8_000
# (FFmpeg encoder, sample rate in Hz, bits per second). Two thirds are narrowband.
_CODECS = [
    ("pcm_mulaw", _NARROWBAND_RATE_HZ, 64_000),
    ("pcm_mulaw", _NARROWBAND_RATE_HZ, 64_000),
    ("pcm_mulaw", _NARROWBAND_RATE_HZ, 64_000),
    ("pcm_alaw", _NARROWBAND_RATE_HZ, 64_000),
    ("g726", _NARROWBAND_RATE_HZ, 24_000),
    ("libopus", _NARROWBAND_RATE_HZ, 8_000),
    ("g722", SAMPLE_RATE, 64_000),
    ("pcm_s16le", SAMPLE_RATE, 256_000),
    ("pcm_s16le", SAMPLE_RATE, 256_000),
]
# These codecs are muxed into NUT, and all others into WAV.
_NUT_CODECS = ("libopus", "libmp3lame")
_EQUALIZER_BANDS_HZ = np.array([0, 150, 300, 600, 1_200, 2_400, 4_800, 8_000])


def simulate_telephone_channel(samples: Samples) -> Samples:
    """Return `samples` after a noise-free 8 kHz mu-law channel, which is the evaluation condition."""
    return apply_codec_round_trip(samples, *_CODECS[0])


def scale_to_peak_db(waveform: Waveform, peak_db: float) -> Samples:
    """Scale `waveform` so that its peak is `peak_db` dBFS. A positive `peak_db` clips."""
    return to_samples(waveform * np.float32(10 ** (peak_db / 20) / max(float(np.abs(waveform).max()), 1e-6)))


def simulate_clean_channel(samples: Samples, rng: Generator) -> Samples:
    """Apply a random level to `samples` and, with probability 0.8, a noise-free telephone channel."""
    signal = scale_to_peak_db(to_waveform(samples), rng.uniform(-20, 0))
    return simulate_telephone_channel(signal) if rng.random() < 0.8 else signal


def simulate_random_channel(samples: Samples, rng: Generator) -> Samples:
    """Apply a random speed, equalizer, reverberation, noise, level and codec to `samples`."""
    signal = soxr.resample(to_waveform(samples), SAMPLE_RATE * rng.uniform(0.92, 1.08), SAMPLE_RATE, "LQ")
    fft_size = 1 << (len(signal) + SAMPLE_RATE // 2).bit_length()
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    spectrum = np.fft.rfft(signal, fft_size) * _sample_equalizer_gains(frequencies_hz, 3.0, rng)
    if rng.random() < 0.3:
        spectrum *= np.fft.rfft(_sample_impulse_response(rng), fft_size)
    if rng.random() < 0.35:  # high-pass filter, as in a handset
        spectrum /= np.sqrt(1 + (rng.uniform(150, 350) / frequencies_hz.clip(1)) ** 8)
    signal = np.fft.irfft(spectrum)[: len(signal)]
    if rng.random() < 0.3:
        signal = _apply_dynamic_gain(signal, rng.uniform(-0.5, 0.6))
    if rng.random() < 0.6:
        white_noise = np.fft.rfft(rng.standard_normal(fft_size, np.float32))
        noise = np.fft.irfft(
            white_noise
            * _sample_equalizer_gains(frequencies_hz, 6.0, rng)
            / (frequencies_hz + 100) ** rng.random()
        )[: len(signal)]
        signal = signal + noise * signal.std() / noise.std() * 10 ** (-rng.uniform(10, 40) / 20)
    peak_db = rng.uniform(0, 8) if rng.random() < 0.1 else rng.uniform(-22, 0)
    return apply_codec_round_trip(
        scale_to_peak_db(signal.astype(np.float32), peak_db), *_CODECS[rng.integers(len(_CODECS))]
    )


def _sample_equalizer_gains(
    frequencies_hz: NDArray[np.floating], std_db: float, rng: Generator
) -> _FloatArray:
    gains: _FloatArray = np.interp(
        frequencies_hz, _EQUALIZER_BANDS_HZ, 10 ** (rng.normal(0, std_db, len(_EQUALIZER_BANDS_HZ)) / 20)
    )
    return gains


def _sample_impulse_response(rng: Generator) -> Waveform:
    """Return a room impulse response: the direct path, then exponentially decaying noise."""
    length = int(rng.uniform(0.1, 0.5) * SAMPLE_RATE)
    response = rng.standard_normal(length) * np.logspace(0, -3, length)
    response *= 10 ** (-rng.uniform(3, 15) / 20) / np.linalg.norm(response)
    response[0] = 1.0
    return response.astype(np.float32)


def _apply_dynamic_gain(signal: _FloatArray, exponent: float) -> _FloatArray:
    """Simulate automatic gain control (`exponent` < 0) or noise suppression (`exponent` > 0)."""
    frame_length = SAMPLE_RATE // 20
    levels = np.array(
        [signal[start : start + frame_length].std() for start in range(0, len(signal), frame_length)]
    )
    gains = (levels / (signal.std() + 1e-9)).clip(0.05, 1.0) ** exponent
    shaped: _FloatArray = signal * np.interp(
        np.arange(len(signal)) / frame_length - 0.5, np.arange(len(gains)), gains
    )
    return shaped


def apply_codec_round_trip(samples: Samples, codec: str, sample_rate: int, bit_rate: int) -> Samples:
    """Encode and decode `samples`, and return the result at 16 kHz.

    The codec's delay and frame padding are not removed, so the result can be longer than the input.

    Args:
        samples: 16 kHz mono audio, not empty.
        codec: An FFmpeg encoder name, such as `pcm_mulaw`, `g722`, `libopus` or `libmp3lame`.
        sample_rate: The rate at which to encode, in Hz.
        bit_rate: The encoder's bit rate, in bits per second.
    """
    frame = av.AudioFrame.from_ndarray(resample(samples, SAMPLE_RATE, sample_rate)[None], "s16", "mono")
    frame.sample_rate, frame.pts = sample_rate, 0
    encoded = BytesIO()
    with av.open(encoded, "w", "nut" if codec in _NUT_CODECS else "wav") as container:
        stream = container.add_stream(codec, rate=sample_rate, layout="mono", bit_rate=bit_rate)
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    encoded.seek(0)
    with av.open(encoded, "r") as container:
        resampler = av.AudioResampler("s16", "mono")
        frames = [resampled for frame in container.decode(audio=0) for resampled in resampler.resample(frame)]
    decoded = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return resample(decoded, frames[0].sample_rate, SAMPLE_RATE)
