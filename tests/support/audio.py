"""Test audio and audio chunks. A waveform is a float array at 16 kHz, unless a rate is given."""

from functools import cache

import av
import numpy as np
import soxr

from erc_stream import AudioChunk
from erc_stream.media.audio import decode_samples, to_samples, to_waveform
from tests.support.paths import SPEECH_DIRECTORY

TEST_SAMPLE_RATE = 16_000


@cache
def load_speech(name):
    with av.open(str(SPEECH_DIRECTORY / f"{name}.flac")) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    return to_waveform(samples)


def create_silence(seconds):
    return np.zeros(round(seconds * TEST_SAMPLE_RATE), np.float32)


def concatenate_audio(*parts):
    """Concatenate `parts`: speech clip names, durations of silence in seconds, and waveforms."""
    waveforms = (
        load_speech(part) if isinstance(part, str) else create_silence(part) if np.isscalar(part) else part
        for part in parts
    )
    return np.concatenate(list(waveforms)).astype(np.float32)


def create_noise(seconds, db, seed=0, band=(50, 8_000)):
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=round(seconds * TEST_SAMPLE_RATE)))
    frequencies_hz = np.linspace(0, TEST_SAMPLE_RATE / 2, len(spectrum))
    waveform = np.fft.irfft(
        spectrum * ((frequencies_hz >= band[0]) & (frequencies_hz <= band[1])),
        round(seconds * TEST_SAMPLE_RATE),
    )
    return (waveform / waveform.std() * 10 ** (db / 20)).astype(np.float32)


def add_noise(waveform, db=-60, seed=0):
    return waveform + create_noise(len(waveform) / TEST_SAMPLE_RATE, db, seed)


def create_tone(seconds, *frequencies_hz):
    time = np.arange(round(seconds * TEST_SAMPLE_RATE)) / TEST_SAMPLE_RATE
    return sum(0.15 * np.sin(2 * np.pi * frequency_hz * time) for frequency_hz in frequencies_hz)


def create_music(seconds, seed=0):
    """A plucked melody over chords, with a drum."""
    rng, beats = np.random.default_rng(seed), []
    decay = np.exp(-np.arange(TEST_SAMPLE_RATE * 3 // 10) / TEST_SAMPLE_RATE * 7)
    for beat in range(round(seconds / 0.3)):
        note = 262 * 2 ** (rng.choice([0, 2, 4, 5, 7, 9, 12]) / 12)
        root = 131 * 2 ** ([0, 5, 7, 0][beat // 8 % 4] / 12)
        melody = sum(create_tone(0.3, note * harmonic) / harmonic for harmonic in range(1, 6)) * decay
        drum = create_noise(0.3, -22, beat) * decay**4 * (beat % 2)
        beats.append(melody + 0.3 * create_tone(0.3, root, root * 1.26, root * 1.5) + drum)
    return concatenate_audio(*beats)


def encode_samples(samples, encoding):
    """Encode `samples` as PCM, or as the nearest G.711 codes."""
    if encoding == "pcm16":
        return samples.tobytes()
    values = decode_samples(bytes(range(256)), encoding).astype(int)
    codes = np.argsort(values)
    nearest = np.searchsorted((values[codes][1:] + values[codes][:-1]) / 2, samples)
    return codes[nearest].astype(np.uint8).tobytes()


def create_audio_chunks(
    waveform,
    speaker="caller",
    role="customer",
    start_seconds=0.0,
    rate=TEST_SAMPLE_RATE,
    encoding="pcm16",
    chunk_seconds=0.1,
    **fields,
):
    samples = to_samples(soxr.resample(waveform, TEST_SAMPLE_RATE, rate))
    chunk_size = round(chunk_seconds * rate)
    return [
        AudioChunk(
            **{"conversation": "call"} | fields,
            speaker=speaker,
            role=role,
            start=start_seconds + offset / rate,
            encoding=encoding,
            rate=rate,
            data=encode_samples(samples[offset : offset + chunk_size], encoding),
        )
        for offset in range(0, len(samples), chunk_size)
    ]


def interleave_chunks(*tracks):
    return sorted((chunk for track in tracks for chunk in track), key=lambda chunk: chunk.start)


def write_audio_file(path, waveform, rate, codec):
    """Write `waveform` as a mono file at `rate` Hz, and return `path`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(
            soxr.resample(waveform, TEST_SAMPLE_RATE, rate)[None], "flt", "mono"
        )
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
