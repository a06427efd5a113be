"""Synthetic noise, signalling tones and music: negative examples, and backgrounds for speech."""

import numpy as np
from numpy.random import Generator

from erc_stream.media.audio import Waveform
from erc_stream.records.segments import SAMPLE_RATE

_TONE_FREQUENCIES_HZ = ((350, 440), (440, 480), (480, 620), (425,), (1_000,), (697, 1_209), (852, 1_477))


def generate_non_speech(sample_count: int, rng: Generator) -> Waveform:
    """A random sound of `sample_count` samples, with a standard deviation of 1."""
    generate = (_generate_noise, _generate_tones, _generate_music, _generate_music)[rng.integers(4)]
    waveform = generate(sample_count, rng)
    return waveform / np.float32(max(float(waveform.std()), 1e-6))


def _generate_noise(sample_count: int, rng: Generator) -> Waveform:
    """Coloured noise whose level drifts, like wind, breath or traffic."""
    size = 1 << sample_count.bit_length()
    spectrum = np.fft.rfft(rng.standard_normal(size, np.float32))
    noise = np.fft.irfft(spectrum / np.linspace(50, 8_000, len(spectrum)) ** rng.uniform(0, 1.5))
    gains = rng.random(rng.integers(2, 12)) ** rng.uniform(0, 4)
    envelope = np.interp(np.linspace(0, len(gains) - 1, sample_count), np.arange(len(gains)), gains)
    return np.array(noise[:sample_count] * envelope, np.float32)


def _generate_tones(sample_count: int, rng: Generator) -> Waveform:
    times = np.arange(sample_count, dtype=np.float32) / SAMPLE_RATE
    frequencies = np.array(_TONE_FREQUENCIES_HZ[rng.integers(len(_TONE_FREQUENCIES_HZ))], np.float32)
    cadence = times / rng.uniform(0.15, 3.0) % 1 < rng.uniform(0.3, 1.0)
    tones: Waveform = np.sin(2 * np.pi * frequencies[:, None] * times).sum(axis=0) * cadence
    return tones


def _generate_music(sample_count: int, rng: Generator) -> Waveform:
    """Three voices of decaying notes on a pentatonic scale, each with its own timbre."""
    music = np.zeros(sample_count, np.float32)
    beat_samples, root_hz = int(rng.uniform(0.15, 0.5) * SAMPLE_RATE), rng.uniform(80, 160)
    harmonics = np.arange(1, 7, dtype=np.float32)
    for octave in range(3):
        times = np.arange(beat_samples << 2 - octave, dtype=np.float32) / SAMPLE_RATE
        amplitudes, envelope = rng.random(6, np.float32) / harmonics, np.exp(-times * rng.uniform(0.5, 9))
        for start in range(0, sample_count, len(times)):
            frequency = float(root_hz * 2 ** (octave + rng.choice([0, 2, 4, 7, 9, 12]) / 12))
            note = amplitudes @ np.sin(2 * np.pi * frequency * harmonics[:, None] * times) * envelope
            music[start : start + len(times)] += note[: sample_count - start]
    return music
